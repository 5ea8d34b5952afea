"""Array operations in the forms that XLA compiles well. Each does what its plain namesake does.

A fold is a reduction over a short leading axis, written out term by term. XLA fuses it into the loop
that makes its terms, which it will not do for `sum` or `max` on a CPU. Its order is also fixed, so its
rounding does not depend on the size of a batch.
"""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike

_LONGEST_UNROLLED = 64
_GROUP = 32

T = TypeVar("T")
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


def set_row(array: Array, index: Array | int, value: ArrayLike, axis: int = 0) -> Array:
    return lax.dynamic_update_index_in_dim(array, value, index, axis, allow_negative_indices=False)


def fold_rows(combine: Callable[[Array, Array], Array], array: Array) -> Array:
    return fold(combine, functools.partial(row, array), len(array))


def sum_rows(array: Array) -> Array:
    return fold_rows(jnp.add, array)


def divide(total: Array, count: Array | int) -> Array:
    """A true division. XLA would multiply by a shared divisor's rounded inverse, and n / n could miss 1."""
    # Choosing between equal values gives the divisor every axis that `total` has, under vmap too.
    divisor = jnp.full(total.shape, count, jnp.float32)
    ratio = total.astype(jnp.float32) / computed_once(jnp.where(total > 0, divisor, divisor))
    # A GPU multiplies by the inverse even so.
    return jnp.where((total == count) & (total > 0), 1, ratio)


def take(array: Array, places: Array) -> Array:
    """`array[places]`, for places that are known to lie inside it."""
    return array.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)


def put(array: Array, places: Array, values: ArrayLike, unique: bool = False) -> Array:
    """`array.at[places].set(values)`, for places that are known to lie inside it."""
    return array.at[places].set(
        values, mode="promise_in_bounds", wrap_negative_indices=False, unique_indices=unique
    )


def computed_once(value: T) -> T:
    """Stops XLA from computing a value again inside each loop that reads it."""
    return lax.optimization_barrier(value)


def map_rows(function: Callable[..., T], *trees: Any) -> T:
    """`lax.map` over several trees. One row alone needs no loop."""
    return _over_rows(lambda *rows: lax.map(lambda row: function(*row), rows), function, trees)


def vmap_rows(function: Callable[..., T], *trees: Any) -> T:
    """`vmap`. One row alone is passed as it is, which traces and compiles more quickly."""
    return _over_rows(jax.vmap(function), function, trees)


def _over_rows(mapped: Callable[..., T], function: Callable[..., T], trees: tuple[Any, ...]) -> T:
    if len(jax.tree.leaves(trees)[0]) > 1:
        return mapped(*trees)
    result = function(*jax.tree.map(lambda leaf: row(leaf, 0), trees))
    return jax.tree.map(lambda leaf: lax.expand_dims(jnp.asarray(leaf), [0]), result)
