"""What a trace shows about how it may be batched: whether its rounding could change, and its memory."""

from collections.abc import Iterable, Mapping
from typing import Any

import jax.numpy as jnp
from jax.extend.core import JaxprEqn, Var, jaxprs_in_params

from ilm_jax.compiling.jaxprs import LINEAR_ALGEBRA, PRODUCTS, called, opened, platform_branch

VECTOR = 16
"""The floats in a CPU's widest register."""
_APPROXIMATE = frozenset(
    """acos acosh asin asinh atan atan2 atanh bessel_i0e bessel_i1e cbrt cos cosh digamma erf erf_inv erfc exp
    exp2 expm1 igamma igammac lgamma log log1p logistic polygamma pow rsqrt sin sinh tan tanh
    zeta""".split()  # noqa: SIM905
)
_STORING = ("optimization_barrier", "sort", "top_k", "scatter", "gather", "reduce", "arg", "cum")
_FREE_ORDER = {
    *("reduce", "reduce_sum", "reduce_prod", "reduce_window", "reduce_window_sum", "select_and_scatter_add"),
    *("cumsum", "cumprod", "cumlogsumexp", "scatter-add", "scatter-sub", "scatter-mul", "ragged_dot_general"),
    *("fft", "ffi_call", "pallas_call", *PRODUCTS, *LINEAR_ALGEBRA),
}


def is_batch_invariant(jaxpr: Any, on_cpu: bool) -> bool:
    """True if XLA has no choice of rounding to make, which could depend on the size of the batch.

    A primitive that makes those choices itself says so, with the parameter `batch_invariant=True`.
    """
    makers = {atom: equation.primitive.name for equation in jaxpr.eqns for atom in equation.outvars}
    return not any(
        _leaves_a_choice(equation, makers, on_cpu)
        or not all(is_batch_invariant(inner, on_cpu) for inner in jaxprs_in_params(equation.params))
        for equation in jaxpr.eqns
        if equation.params.get("batch_invariant") is not True
    )


def _leaves_a_choice(equation: JaxprEqn, makers: Mapping[Var, str], on_cpu: bool) -> bool:
    floats = [aval for aval in _arrays(equation.outvars) if jnp.issubdtype(aval.dtype, jnp.inexact)]
    if not floats:
        return False
    name, size = equation.primitive.name, floats[0].size
    operands = [makers.get(atom) if isinstance(atom, Var) else None for atom in equation.invars]
    if name in _FREE_ORDER:
        # Terms may be added in any order, unless there is only one.
        return name != "reduce_sum" or _arrays(equation.invars)[0].size > size
    if not on_cpu:
        return False
    if name in _APPROXIMATE or (name == "div" and operands[1] == "sqrt"):
        # The elements that do not fill a vector may go to another approximation.
        return size % VECTOR > 0
    # Either product may be fused with the sum, and a number on its own is not treated as one in a batch is.
    return name in ("add", "sub") and size == 1 and operands == ["mul", "mul"]


def peak_bytes(jaxpr: Any, on_cpu: bool) -> int:
    """Roughly the most that its intermediate arrays hold at one time."""
    unfused = [equation for equation in jaxpr.eqns if not _is_fused(equation)]
    touched = [*jaxpr.outvars, *(atom for one in unfused for atom in (*one.invars, *one.outvars))]
    stored = {atom for atom in touched if isinstance(atom, Var)} - {*jaxpr.invars, *jaxpr.constvars}
    alive: set[Var] = set()
    peak = 0
    # Going backwards, an array comes alive at its last use, and is gone before the line that makes it.
    for equation in reversed(jaxpr.eqns):
        alive |= {atom for atom in (*equation.invars, *equation.outvars) if isinstance(atom, Var)} & stored
        if not _is_fused(equation):
            branch = platform_branch(equation, on_cpu)
            inner = [opened(branch)[0]] if branch else jaxprs_in_params(equation.params)
            inside = max((peak_bytes(one, on_cpu) for one in inner), default=0)
            inside = (inside + equation.params.get("scratch_bytes", 0)) * equation.params.get("calls", 1)
            peak = max(peak, _bytes(alive) + inside)
        alive -= {*equation.outvars}
    return max(peak, _bytes({atom for atom in jaxpr.outvars if isinstance(atom, Var)} & stored))


def _is_fused(equation: JaxprEqn) -> bool:
    """True if XLA can compute it within the loop that reads it, and so need store nothing."""
    name, inner = equation.primitive.name, list(jaxprs_in_params(equation.params))
    if called(equation):
        return all(_is_fused(one) for jaxpr in inner for one in jaxpr.eqns)
    return not (inner or name in _FREE_ORDER or name.startswith(_STORING))


def _arrays(atoms: Iterable[Any]) -> list[Any]:
    return [atom.aval for atom in atoms if hasattr(atom.aval, "dtype")]


def _bytes(atoms: Iterable[Any]) -> int:
    return sum(aval.size * aval.dtype.itemsize for aval in _arrays(atoms))
