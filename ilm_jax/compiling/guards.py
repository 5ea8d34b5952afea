"""Checks on values that are known only while a compiled program runs.

A compiled program cannot raise an error. So `require` only leaves a mark in the trace, which JAX ignores.
`evaluate` honours the marks, and has one more result: the code of the first check that failed, or 0.
JAX's `checkify` is similar, but it cannot see inside `custom_vmap`, and it changes a trace's digest.
"""

import functools
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Literal, Primitive, jaxprs_in_params
from jax.interpreters import batching, mlir
from jaxtyping import Array, ArrayLike

from ilm_jax.compiling.jaxprs import called, equations, opened
from ilm_jax.errors import SettingError

PASSED = np.uint32(0)


def require(condition: ArrayLike, message: str) -> None:
    """Stops the run with this message, unless the condition holds in all its elements.

    Under `vmap`, both branches of a `cond` may be computed, and then both are checked. Under `grad`, a
    check may be dropped.
    """
    _require.bind(jnp.asarray(condition, bool), message=message)


def returned_array(value: Any, shape: tuple[int, ...], step: str, what: str, kinds: str = "iuf") -> Array:
    """What a step returned, if it is an array of this shape and of one of these NumPy kinds."""
    array = jnp.asarray(value) if hasattr(value, "dtype") or isinstance(value, list | tuple) else None
    if array is None or array.shape != shape or array.dtype.kind not in kinds:
        given = value if array is None else jax.typeof(array).str_short()
        numbers = "numbers" if "f" in kinds else "integers"
        raise SettingError(f"{step}() gave {given} for its {what}: return {numbers} of shape {list(shape)}.")
    return array


def _require_now(condition: Array, message: str) -> list[Array]:
    if not np.all(condition):
        raise SettingError(message)
    return []


_require = Primitive("require")
_require.multiple_results = True
_require.def_impl(_require_now)
_require.def_abstract_eval(lambda condition, message: [])
mlir.register_lowering(_require, lambda context, condition, message: [])
batching.primitive_batchers[_require] = lambda conditions, axes, message: (
    _require.bind(*conditions, message=message),
    [],
)


def messages_in(jaxpr: Any) -> dict[int, str]:
    """The message of every check in a trace, by its code."""
    messages = (equation.params["message"] for equation in equations(jaxpr) if equation.primitive is _require)
    return {_code(message): message for message in messages}


def raise_any(failures: ArrayLike, messages: Mapping[int, str]) -> None:
    for code in np.ravel(failures)[np.flatnonzero(failures)]:
        raise SettingError(messages[int(code)])


def evaluate(closed: Any, operands: Sequence[Any], failure: Any = PASSED) -> tuple[list[Any], Array]:
    """The results of a jaxpr, and the first failure: the one that is given, or else one of its own."""
    jaxpr, constants = opened(closed)
    values = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*constants, *operands), strict=True))

    def read(atoms: Sequence[Any]) -> list[Any]:
        return [atom.val if isinstance(atom, Literal) else values[atom] for atom in atoms]

    waiting: list[tuple[Array, str]] = []
    for equation in jaxpr.eqns:
        inputs = read(equation.invars)
        with equation.ctx.manager:
            if equation.primitive is _require:
                results: list[Any] = []
                waiting.append((inputs[0], equation.params["message"]))
            elif any(map(messages_in, jaxprs_in_params(equation.params))):
                results, failure = _look_inside(equation, inputs, _first_failure(failure, waiting))
                waiting = []
            else:
                results = _as_it_is(equation, inputs)
        values.update(zip(equation.outvars, results, strict=True))
    return read(jaxpr.outvars), _first_failure(failure, waiting)


def _first_failure(earlier: Any, checks: list[tuple[Array, str]]) -> Array:
    """All the conditions share one reduction. That is quicker to compile and to run than one each."""
    if not checks:
        return earlier
    places = [
        jnp.where(jnp.ravel(condition), len(checks), place) for place, (condition, _) in enumerate(checks)
    ]
    first = jnp.concatenate(places).min(initial=len(checks))
    codes = jnp.array([*(_code(message) for _, message in checks), PASSED], jnp.uint32)
    return jnp.where(earlier == PASSED, codes[first], earlier)


def _as_it_is(equation: JaxprEqn, operands: Sequence[Any]) -> list[Any]:
    results = equation.primitive.bind(*operands, **equation.primitive.get_bind_params(equation.params))
    return results if equation.primitive.multiple_results else [results]


def _look_inside(equation: JaxprEqn, operands: list[Any], failure: Any) -> tuple[list[Any], Array]:
    primitive, params = equation.primitive, equation.params
    if primitive is lax.cond_p:
        branches = [functools.partial(evaluate, branch) for branch in params["branches"]]
        return lax.switch(operands[0], branches, operands[1:], failure)
    if primitive is lax.while_p:
        return _while(operands, failure, **params)
    if primitive is lax.scan_p:
        return _scan(equation, operands, failure)
    inner = params["call"] if primitive.name == "custom_vmap_call" else called(equation)
    if inner is None:
        raise SettingError(f"A check cannot be made inside {primitive.name}: make it before or after.")
    results, failure = evaluate(inner, operands, failure)
    # A `custom_vmap` function must keep its rule. Of this second copy, XLA keeps what the checks need.
    return _as_it_is(equation, operands) if primitive.name == "custom_vmap_call" else results, failure


def _while(
    operands: list[Any], failure: Any, cond_jaxpr: Any, body_jaxpr: Any, cond_nconsts: int, body_nconsts: int
) -> tuple[list[Any], Array]:
    for_test, for_body = operands[:cond_nconsts], operands[cond_nconsts:][:body_nconsts]

    def tested(carry: list[Any], failure: Any) -> tuple[Array, list[Any], Array]:
        (goes_on,), failure = evaluate(cond_jaxpr, for_test + carry, failure)
        return goes_on, carry, failure

    def turn(last: tuple[Array, list[Any], Array]) -> tuple[Array, list[Any], Array]:
        goes_on, carry, failure = last
        new, failure = evaluate(body_jaxpr, for_body + carry, failure)
        # Under vmap the test has leading axes, and the members that have finished must stand still.
        choose = functools.reduce(lambda inner, _: jax.vmap(inner), range(jnp.ndim(goes_on)), lax.select)
        return tested([choose(goes_on, *pair) for pair in zip(new, carry, strict=True)], failure)

    first = tested(operands[cond_nconsts + body_nconsts :], failure)
    return lax.while_loop(lambda last: jnp.any(last[0]), turn, first)[1:]


def _scan(equation: JaxprEqn, operands: list[Any], failure: Any) -> tuple[list[Any], Array]:
    body = equation.params["jaxpr"]

    def count_whole(outside: Sequence[Any], inside: Sequence[Any]) -> int:
        """What is scanned over comes last, and has one axis fewer inside the loop."""
        return sum(atom.aval.ndim == aval.ndim for atom, aval in zip(outside, inside, strict=True))

    whole, carried = (
        count_whole(equation.invars, body.in_avals),
        count_whole(equation.outvars, body.out_avals),
    )
    constants, first = operands[: whole - carried], operands[whole - carried : whole]

    def turn(last: tuple[list[Any], Any], rows: list[Any]) -> tuple[tuple[list[Any], Array], list[Any]]:
        results, failure = evaluate(body, constants + last[0] + rows, last[1])
        return (results[:carried], failure), results[carried:]

    options = {name: equation.params[name] for name in ("length", "reverse", "unroll")}
    (last, failure), stacked = lax.scan(turn, (first, failure), operands[whole:], **options)
    return last + stacked, failure


def _code(message: str) -> int:
    return zlib.crc32(message.encode()) | 1
