"""Reading and editing jaxprs, which are JAX's record of the operations that a function performs."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
from jax.extend.core import ClosedJaxpr, Jaxpr, JaxprEqn, jaxprs_in_params

LINEAR_ALGEBRA = {
    *("cholesky", "eig", "eigh", "geqp3", "geqrf", "hessenberg", "householder_product", "lu", "ormqr"),
    *("qr", "schur", "svd", "triangular_solve", "tridiagonal", "tridiagonal_solve"),
}
PRODUCTS = {"dot_general", "conv_general_dilated"}
_CALLS = {"jit", "closed_call", "custom_jvp_call", "custom_vjp_call", "remat2"}


def opened(jaxpr: Any) -> tuple[Jaxpr, Sequence[Any]]:
    """A jaxpr and its constants, whether or not it is a closed one."""
    return getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ())


def called(equation: JaxprEqn) -> Any:
    """The jaxpr that an operation merely calls, or None. Gradients are taken before we see a trace."""
    is_call = equation.primitive.name in _CALLS
    return equation.params.get("call_jaxpr") or equation.params["jaxpr"] if is_call else None


def platform_branch(equation: Any, on_cpu: bool) -> Any:
    """The branch that a `lax.platform_dependent(cpu=..., default=...)` takes. Otherwise None."""
    platforms = equation.params.get("branches_platforms") or ()
    for wanted in [("cpu",), None] if on_cpu else [None]:
        if wanted in platforms and set(platforms) <= {("cpu",), None}:
            return equation.params["branches"][platforms.index(wanted)]
    return None


def equations(jaxpr: Any) -> Iterator[JaxprEqn]:
    """All the operations, with those inside loops and calls."""
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


def edited(value: Any, edit: Callable[[JaxprEqn], JaxprEqn]) -> Any:
    """A jaxpr with each of its operations edited. What needs no edit stays the same object."""
    if isinstance(value, Jaxpr):
        new = [edit(_with_edited_params(equation, edit)) for equation in value.eqns]
        return value if _are_same(new, value.eqns) else value.replace(eqns=new)
    if isinstance(value, ClosedJaxpr):
        inner = edited(value.jaxpr, edit)
        return value if inner is value.jaxpr else value.replace(jaxpr=inner)
    if isinstance(value, tuple) and not _are_same(new := [edited(item, edit) for item in value], value):
        return getattr(type(value), "_make", tuple)(new)
    return value


def replaced(equation: JaxprEqn, function: Callable[..., Any]) -> JaxprEqn:
    """An operation that calls the function, with this one's operands and results."""
    (call,) = jax.make_jaxpr(jax.jit(function))(*(atom.aval for atom in equation.invars)).eqns
    return call.replace(invars=equation.invars, outvars=equation.outvars)


def _with_edited_params(equation: JaxprEqn, edit: Callable[[JaxprEqn], JaxprEqn]) -> JaxprEqn:
    params = {name: edited(value, edit) for name, value in equation.params.items()}
    return (
        equation if _are_same(params.values(), equation.params.values()) else equation.replace(params=params)
    )


def _are_same(first: Any, second: Any) -> bool:
    return all(one is other for one, other in zip(first, second, strict=True))
