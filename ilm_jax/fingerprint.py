"""A digest of what a jaxpr computes.

Each value is named by a hash of the operation that makes it and of its operands' names. So the names
of variables and functions, the order of independent lines, and where `jax.jit` is used all drop out.
"""

import dataclasses
import enum
import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

_CALLS = {"jit", "pjit", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call", "checkpoint"}
"""These only call a jaxpr. Any derivative that matters has been taken by the time that we see them."""
_COSMETIC = {"name", "debug_info", "metadata", "origin", "in_tree", "out_tree"}


def hashed(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]


def array_bytes(array: Any) -> np.ndarray:
    """An array's content, without a copy if it is contiguous."""
    if isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def array_digest(array: Any) -> str:
    kind = array.dtype if hasattr(array, "dtype") else type(array)
    return hashed(str(kind), np.shape(array), hashlib.sha256(array_bytes(array).data).hexdigest())


class Fingerprinter:
    def __init__(self) -> None:
        self.calls_python = False
        """Whether the jaxpr has a callback, which its digest says nothing about."""
        self._in_batching_rule = False

    def outputs(
        self, jaxpr: Jaxpr, constants: Sequence[object], inputs: Sequence[str], effects: str = ""
    ) -> tuple[list[str], str]:
        """The names of the outputs, given those of the inputs, and a name for all its side effects."""
        names = dict(zip(jaxpr.invars, inputs, strict=True))
        names |= zip(jaxpr.constvars, map(array_digest, constants), strict=False)

        def name(atom: Any) -> str:
            if isinstance(atom, Literal):
                return array_digest(np.asarray(atom.val, atom.aval.dtype))  # type: ignore[attr-defined]
            return names.get(atom, "constant")

        for equation in jaxpr.eqns:
            operation, operands = equation.primitive.name, list(map(name, equation.invars))
            self.calls_python |= "callback" in operation or operation.startswith("debug")
            if operation in _CALLS:
                called = equation.params.get("call_jaxpr") or equation.params["jaxpr"]
                results, effects = self.outputs(*_opened(called), operands, effects)
            else:
                whole = hashed(operation, operands, self._details(equation))
                if any("Debug" not in type(effect).__name__ for effect in equation.effects):
                    whole = effects = hashed(whole, effects)
                results = [f"{whole}.{place}" for place in range(len(equation.outvars))]
            names |= zip(equation.outvars, results, strict=True)
        return list(map(name, jaxpr.outvars)), effects

    def _details(self, equation: JaxprEqn) -> list[object]:
        details = [self._describe(equation.params)]
        operation = equation.primitive.name
        if operation == "custom_vmap_call" and not self._in_batching_rule:
            details.append(self._batching_rule(equation))
        if operation in ("random_bits", "random_split") and "fry" in str(equation.invars[0].aval):
            # This changes the numbers, but is read only when the jaxpr is compiled.
            details.append(jax.config.values["jax_threefry_partitionable"])
        return details

    def _batching_rule(self, equation: JaxprEqn) -> object:
        """What a `custom_vmap` function does under `vmap`, which is Python until it is traced."""
        shapes: list[Any] = [atom.aval for atom in equation.invars]
        closed_over = equation.params["in_tree"].children()[0].num_leaves
        axes = [None if place < closed_over else 0 for place in range(len(shapes))]
        pair = [
            jax.ShapeDtypeStruct((2,) * (axis == 0) + shape.shape, shape.dtype)
            for shape, axis in zip(shapes, axes, strict=True)
        ]
        call = jax.vmap(lambda *operands: equation.primitive.bind(*operands, **equation.params), axes)
        # A rule often calls its own function again.
        self._in_batching_rule = True
        described = self._describe(jax.make_jaxpr(call)(*pair))
        self._in_batching_rule = False
        return described

    def _describe(self, value: Any) -> object:
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, int | float | str | enum.Enum | np.dtype):
            return value
        if isinstance(value, Jaxpr | ClosedJaxpr):
            jaxpr, constants = _opened(value)
            inputs = [f"input {place}" for place in range(len(jaxpr.invars))]
            return hashed(self.outputs(jaxpr, constants, inputs))
        if isinstance(value, tuple | list):
            return list(map(self._describe, value))
        if isinstance(value, Mapping):
            return [
                (key, self._describe(value[key])) for key in sorted(value, key=str) if key not in _COSMETIC
            ]
        if isinstance(value, set | frozenset):
            return sorted(str(self._describe(member)) for member in value)
        if isinstance(value, np.ndarray | jax.Array):
            return array_digest(value)
        if callable(value) and not isinstance(value, type):
            return "function"
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            return self._describe(
                {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            )
        return re.sub(r"0x[0-9a-f]+", "", repr(value))


def _opened(jaxpr: Any) -> tuple[Jaxpr, Sequence[object]]:
    return getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ())
