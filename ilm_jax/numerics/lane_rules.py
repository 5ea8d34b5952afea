"""How each of JAX's operations acts on arrays that have a last axis of lanes.

A rule takes the operation and its operands. Where it returns NotImplemented, `vmap` does the work.
"""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from ilm_jax.compiling.jaxprs import PRODUCTS
from ilm_jax.numerics.draws import philox
from ilm_jax.numerics.folds import Terms, fold, row
from ilm_jax.numerics.fusion import ELEMENTWISE, stored
from ilm_jax.numerics.graphs import Operation

Axes = Sequence[int]

_REDUCTIONS = {
    "reduce_sum": lax.add,
    "reduce_prod": lax.mul,
    "reduce_max": lax.max,
    "reduce_min": lax.min,
    "reduce_and": lax.bitwise_and,
    "reduce_or": lax.bitwise_or,
}
SUMS = {*PRODUCTS, *_REDUCTIONS}
_MOST_WRITTEN_OUT = 64


def rule_for(operation: Operation) -> Callable[..., Any] | None:
    if any(0 in value.shape for value in operation.inputs):
        return None
    general = (
        _elementwise if operation.name in ELEMENTWISE else _reduce if operation.name in _REDUCTIONS else None
    )
    return _RULES.get(operation.name, general)


def _elementwise(operation: Operation, *operands: Array) -> Array:
    shape = (*operation.outputs[0].shape, _width(operands))
    return operation(*(_broadcast(x, shape) for x in operands))


def _power(operation: Operation, base: Array, exponent: Array) -> Array:
    """`pow` is a library call for each lane, and Adam takes two at each step. `exp` is vectorised."""
    known = operation.inputs[0].constant
    if (
        not isinstance(known, np.ndarray)
        or known.ndim
        or not 0 < known < np.inf
        or known == 1
        or base.dtype != np.float32
    ):
        return _elementwise(operation, base, exponent)
    return lax.exp(exponent.astype(np.float32) * np.float32(math.log(known)))


def _reduce(operation: Operation, x: Array) -> Array:
    return fold(_REDUCTIONS[operation.name], *_terms(x, operation.params["axes"]))


def _argmax(operation: Operation, x: Array) -> Array:
    term, count = _terms(x, operation.params["axes"])
    largest = stored(fold(lax.max, term, count))

    def place_if_largest(place: Array | int) -> Array:
        is_largest = (term(place) == largest) | jnp.isnan(term(place))
        return jnp.where(is_largest, place, count - 1).astype(operation.outputs[0].dtype)

    return fold(lax.min, place_if_largest, count)


def _dot_general(operation: Operation, x: Array, y: Array, start: Array | None) -> Array:
    summed, batch = (tuple(map(tuple, axes)) for axes in operation.params["dimension_numbers"])
    dtype = operation.outputs[0].dtype
    return _product(x.astype(dtype), y.astype(dtype), start, summed, batch)


@functools.partial(jax.jit, static_argnums=(3, 4))
def _product(
    x: Array, y: Array, start: Array | None, summed: tuple[Axes, Axes], batch: tuple[Axes, Axes]
) -> Array:
    """`start` plus the product. Its axes are the batch's, then x's own, and then y's own."""
    (x_term, count), (y_term, _) = _terms(x, summed[0], batch[0]), _terms(y, summed[1], batch[1])
    x_sizes, y_sizes = x_term(0).shape[:-1], y_term(0).shape[len(batch[1]) : -1]
    shape = (*x_sizes, *y_sizes, _width([x, y] if start is None else [x, y, start]))
    x_axes, y_axes = (
        [*range(len(x_sizes)), len(shape) - 1],
        [*range(len(batch[1])), *range(len(x_sizes), len(shape))],
    )

    def term(i: Array | int) -> Array:
        return lax.broadcast_in_dim(x_term(i), shape, x_axes) * lax.broadcast_in_dim(y_term(i), shape, y_axes)

    return fold(lax.add, term, count, None if start is None else _broadcast(start, shape))


def _convolution(operation: Operation, x: Array, kernel: Array, start: Array | None) -> Any:
    """For each place in the kernel, a product over channels with a slice of x."""
    params, (output,) = operation.params, operation.outputs
    x_order, kernel_order, order = params["dimension_numbers"]
    x, kernel = x.transpose(*x_order, -1), kernel.transpose(*kernel_order, -1)
    places = list(itertools.product(*map(range, kernel.shape[2:-1])))
    is_grouped = params["feature_group_count"] * params["batch_group_count"] > 1
    if is_grouped or len(places) > _MOST_WRITTEN_OUT or not x.dtype == kernel.dtype == output.dtype:
        return NotImplemented
    padding = [(*ends, gap - 1) for ends, gap in zip(params["padding"], params["lhs_dilation"], strict=True)]
    x = stored(lax.pad(x, np.zeros((), x.dtype), [(0, 0, 0), (0, 0, 0), *padding, (0, 0, 0)]))
    sizes, strides, total = np.take(output.shape, order[2:]), params["window_strides"], start
    for place in places:
        first = np.multiply(place, params["rhs_dilation"])
        patch = lax.slice(
            x,
            (0, 0, *first, 0),
            (*x.shape[:2], *(first + (sizes - 1) * strides + 1), x.shape[-1]),
            (1, 1, *strides, 1),
        )
        total = _product(kernel[:, :, *place], patch, total, ((1,), (1,)), ((), ()))
    assert total is not None
    return jnp.swapaxes(total, 0, 1).transpose(*np.argsort(order), -1)


def _gather(operation: Operation, table: Array, places: Array) -> Any:
    """`table[places]`, as in `nn.Embed`."""
    numbers, mode = operation.params["dimension_numbers"], operation.params["mode"]
    row_shape = table.shape[1:-1]
    if not _picks_rows(numbers, table, places) or operation.params["slice_sizes"] != (1, *row_shape):
        return NotImplemented
    shape = (*operation.outputs[0].shape, _width([table, places]))
    if places.shape[-1] == 1:
        every_lane = numbers._replace(offset_dims=(*numbers.offset_dims, len(shape) - 1))
        return operation(
            table, places[..., 0], dimension_numbers=every_lane, slice_sizes=(1, *table.shape[1:])
        )
    places = lax.broadcast_in_dim(places[..., 0, :], shape, [*range(places.ndim - 2), len(shape) - 1])
    within_row = jnp.arange(table[0].size, dtype=places.dtype).reshape(table.shape[1:])
    flat = jnp.clip(places, 0, len(table) - 1) * table[0].size + _broadcast(within_row, shape)
    rows = jnp.ravel(table).at[flat].get(mode="promise_in_bounds", wrap_negative_indices=False)
    if mode != lax.GatherScatterMode.FILL_OR_DROP:
        return rows
    return jnp.where((places >= 0) & (places < len(table)), rows, operation.params["fill_value"])


def _scatter_add(operation: Operation, table: Array, places: Array, updates: Array) -> Any:
    """The gradient of `table[places]`. Each row of a small table selects the updates that are its own."""
    count = math.prod(places.shape[:-1])
    is_small = max(len(table), count) <= _MOST_WRITTEN_OUT and updates.size // updates.shape[-1] == (
        count * math.prod(table.shape[1:-1])
    )
    if not (is_small and _picks_rows(operation.params["dimension_numbers"], table, places)):
        return NotImplemented
    shape = (*table.shape[:-1], _width([table, places, updates]))
    places, updates = places.reshape(count, -1), stored(updates).reshape(count, *shape[1:-1], -1)
    if operation.params["mode"] == lax.GatherScatterMode.CLIP:
        places = jnp.clip(places, 0, len(table) - 1)
    rows = lax.broadcasted_iota(places.dtype, shape, 0)

    def term(i: Array | int) -> Array:
        return jnp.where(rows == _broadcast(row(places, i), shape), _broadcast(row(updates, i), shape), 0)

    return fold(lax.add, term, count, _broadcast(table, shape))


def _picks_rows(numbers: Any, table: Array, places: Array) -> bool:
    """Whether a gather or a scatter takes whole rows by their numbers, and leaves their axes last."""
    row_axes = tuple(range(places.ndim - 2, places.ndim + table.ndim - 4))
    return tuple(numbers) == (row_axes, (0,), (0,), (), ()) and places.itemsize >= 4 and table.size < 2**31


def _fold_in(operation: Operation, key: Array, label: Array) -> Any:
    """JAX would compute a key's two words side by side, which cannot be vectorised over lanes."""
    if key.ndim > 1 or label.ndim > 1 or str(jax.random.key_impl(key)) != "philox4x32":
        return NotImplemented
    return jax.random.wrap_key_data(_folded(jax.random.key_data(key), label), impl="philox4x32")


@jax.jit
def _folded(words: Array, label: Array) -> Array:
    first, second, label = _alike([words[:, 0], words[:, 1], label.astype(np.uint32)])
    return jnp.stack(list(map(stored, philox(first, second, 0 * label, 0 * label, 0 * label, label)[:2])), 1)


def _dynamic_slice(operation: Operation, x: Array, *starts: Array) -> Any:
    if _width(starts) > 1:
        return NotImplemented
    return operation(x, *_scalars(starts), slice_sizes=(*operation.params["slice_sizes"], x.shape[-1]))


def _dynamic_update_slice(operation: Operation, x: Array, update: Array, *starts: Array) -> Any:
    return NotImplemented if _width(starts) > 1 else operation(*_alike([x, update]), *_scalars(starts))


def _pad(operation: Operation, x: Array, filling: Array) -> Any:
    padding = [*operation.params["padding_config"], (0, 0, 0)]
    return NotImplemented if len(filling) > 1 else lax.pad(x, filling[0], padding)


def _slice(operation: Operation, x: Array) -> Array:
    starts, limits, strides = (
        operation.params[name] for name in ("start_indices", "limit_indices", "strides")
    )
    return lax.slice(x, (*starts, 0), (*limits, x.shape[-1]), strides and (*strides, 1))


def _reshape(operation: Operation, x: Array) -> Array:
    order = operation.params.get("dimensions") if operation.name == "reshape" else None
    return (x if order is None else x.transpose(*order, -1)).reshape(*operation.outputs[0].shape, x.shape[-1])


def _broadcast_in_dim(operation: Operation, x: Array) -> Array:
    shape, axes = operation.params["shape"], operation.params["broadcast_dimensions"]
    return lax.broadcast_in_dim(x, (*shape, x.shape[-1]), (*axes, len(shape)))


def _on_leading_axes(operation: Operation, *operands: Array) -> Any:
    return operation(*_alike(operands))


def _terms(x: Array, axes: Axes, first: Axes = ()) -> tuple[Terms, int]:
    """The slices of x along some axes, by number, and how many there are. Their `first` axes lead."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    order = [kept.index(axis) for axis in dict.fromkeys([*first, *kept])]

    def term(number: Any) -> Array:
        places, part = {}, x
        for axis in reversed(axes):
            number, places[axis] = divmod(number, x.shape[axis])
        for axis in sorted(axes, reverse=True):
            part = row(part, places[axis], axis)
        return lax.transpose(part, order)

    return term, math.prod(x.shape[axis] for axis in axes)


def _broadcast(x: Array, shape: tuple[int, ...]) -> Array:
    return lax.broadcast_in_dim(x, shape, range(len(shape) - x.ndim, len(shape)))


def _width(operands: Sequence[Array]) -> int:
    return max((x.shape[-1] for x in operands), default=1)


def _alike(operands: Sequence[Array]) -> list[Array]:
    return [_broadcast(x, (*x.shape[:-1], _width(operands))) for x in operands]


def _scalars(starts: Sequence[Array]) -> list[Any]:
    """The starts of a slice that takes every lane."""
    return [*(x.reshape(()) for x in starts), np.zeros((), starts[0].dtype if starts else np.int32)]


_RULES: dict[str, Callable[..., Any]] = {
    "argmax": _argmax,
    "broadcast_in_dim": _broadcast_in_dim,
    "conv_general_dilated": _convolution,
    "dot_general": _dot_general,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "gather": _gather,
    "optimization_barrier": lambda operation, *operands: list(operands),
    "pad": _pad,
    "pow": _power,
    "random_fold_in": _fold_in,
    "reshape": _reshape,
    "scatter-add": _scatter_add,
    "slice": _slice,
    "squeeze": _reshape,
    "transpose": lambda operation, x: x.transpose(*operation.params["permutation"], -1),
    **dict.fromkeys(("concatenate", "rev", "split", "stack", "unstack"), _on_leading_axes),
}
