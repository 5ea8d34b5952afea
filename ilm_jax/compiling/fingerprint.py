"""A digest of what a jaxpr computes.

Each value is named by a hash of the operation that makes it and of its operands' names. So the names
of variables and functions, the order of independent lines, and where `jax.jit` is used all drop out.
"""

import dataclasses
import enum
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, Literal

from ilm_jax.compiling.jaxprs import called, opened

_COSMETIC = {"name", "debug_info", "metadata", "origin", "in_tree", "out_tree", "scratch_bytes"}
_READ_ELSEWHERE = {"impl", "rule", "computation"}
"""Functions in these parameters have a name beside them, or a jaxpr, or are traced by `_batching_rule`."""
_KEY_HANDLING = {"random_seed", "random_wrap", "random_unwrap", "random_fold_in", "random_clone"}
_UNREADABLE = "unreadable-"


def hashed(*parts: object) -> str:
    """As a NaN spreads through arithmetic, a digest is unreadable if any of its parts is."""
    text = repr(parts)
    return _UNREADABLE * (_UNREADABLE in text) + hashlib.sha256(text.encode()).hexdigest()[:24]


def is_readable(digest: str) -> bool:
    """False if the result depends on Python that the jaxpr does not show. Then equality proves nothing."""
    return not digest.startswith(_UNREADABLE)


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
        """Whether the jaxpr prints, calls back, or holds other Python that its digest cannot show."""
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
            self.calls_python |= operation.startswith("debug")
            if operation == "check" and equation.params["debug"]:
                continue  # It does nothing outside `checkify`.
            if inner := called(equation):
                results, effects = self.outputs(*opened(inner), operands, effects)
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
        draws = operation.startswith("random_") and operation not in _KEY_HANDLING
        if draws and "fry" in str(equation.invars[0].aval):
            # This option changes the numbers. JAX keeps it with the equation, not among its parameters.
            with equation.ctx.manager:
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

    def _describe(self, value: Any, parameter: str = "") -> object:
        if isinstance(value, np.generic):
            return value.item()
        if value is None or isinstance(value, int | float | str | enum.Enum | np.dtype):
            return value
        if isinstance(value, Jaxpr | ClosedJaxpr):
            jaxpr, constants = opened(value)
            inputs = [f"input {place}" for place in range(len(jaxpr.invars))]
            return hashed(self.outputs(jaxpr, constants, inputs))
        if isinstance(value, tuple | list):
            return [self._describe(member, parameter) for member in value]
        if isinstance(value, Mapping):
            return [
                (key, self._describe(value[key], key))
                for key in sorted(value, key=str)
                if key not in _COSMETIC
            ]
        if isinstance(value, set | frozenset):
            return sorted(str(self._describe(member)) for member in value)
        if isinstance(value, np.ndarray | jax.Array):
            return array_digest(value)
        if type(value).__module__.startswith("jax._src.numpy"):
            return repr(value)  # From jax 0.12, searchsorted is one operation with options.
        is_function = callable(value) and not isinstance(value, type)
        if is_function and parameter in _READ_ELSEWHERE:
            return "function"
        if dataclasses.is_dataclass(value) and not callable(value):
            return self._describe(
                {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            )
        if is_function or " at 0x" in repr(value):
            self.calls_python = True
            return _UNREADABLE
        return repr(value)
