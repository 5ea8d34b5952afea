"""Reductions over a short leading axis, written out term by term.

XLA fuses these into the loop that makes their terms, which it will not do for `sum` or `max` on a
CPU. Their order is also fixed, so their rounding does not depend on the size of a batch.
"""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

_LONGEST_UNROLLED = 64
_GROUP = 32

Terms = Callable[[Array | int], Array]


def fold(
    combine: Callable[[Array, Array], Array], term: Terms, count: int, start: Array | None = None
) -> Array:
    """Combines `start`, `term(0)`, ..., `term(count - 1)` from the left."""
    # A long fold loops over groups of terms, so that it stays quick to compile.
    unrolled = count if count <= _LONGEST_UNROLLED else (count - 1) % _GROUP + 1
    head = functools.reduce(combine, ([] if start is None else [start]) + [term(i) for i in range(unrolled)])
    if unrolled == count:
        return head

    def add_group(group: Array, total: Array) -> Array:
        return functools.reduce(combine, [term(unrolled + group * _GROUP + i) for i in range(_GROUP)], total)

    return lax.fori_loop(0, (count - unrolled) // _GROUP, add_group, head)


def row(array: Array, index: Array | int, axis: int = 0) -> Array:
    """`array[index]` along an axis. This traces several times faster than indexing does."""
    if isinstance(index, int):
        return lax.index_in_dim(array, index, axis, keepdims=False)
    return lax.dynamic_index_in_dim(array, index, axis, keepdims=False, allow_negative_indices=False)


def fold_rows(combine: Callable[[Array, Array], Array], array: Array) -> Array:
    return fold(combine, functools.partial(row, array), len(array))


def sum_rows(array: Array) -> Array:
    return fold_rows(jnp.add, array)


def divide(total: Array, count: Array | int) -> Array:
    """A true division. XLA would multiply by a shared divisor's rounded inverse, and n / n could miss 1."""
    return total.astype(jnp.float32) / lax.optimization_barrier(jnp.full(total.shape, count, jnp.float32))
