"""A loop as one Pallas kernel, whose state stays in a GPU's registers.

XLA first computes all that does not depend on the state, such as each turn's example. The kernel evaluates
the rest of the graph, under Triton's rules: each axis is padded to a power of two, and no value is indexed.
The padding may hold anything, so each sum masks it. An operation with no rule raises Unsupported.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jaxtyping import Array

from ilm_jax.numerics.fusion import ELEMENTWISE
from ilm_jax.numerics.graphs import Operation, Unsupported, Value, padded_shape
from ilm_jax.numerics.primitives import Loop

# These limits were found by compiling. `make check-cuda` holds some networks that reach them.
_LARGEST_ARRAY_PER_WARP, _STATE_PER_WARP = 256, 1024
_MOST_MATRICES = {1: 12, 2: 14, 4: 14, 8: 8, 16: 4}
"""In the state, by the number of warps."""


def launch(loop: Loop, interpret: bool) -> list[Array]:
    """The loop's last state."""
    stages = _Stages(loop)
    warps = _warps(stages)
    # With every other matrix transposed, the threads that compute a unit also hold its next weights.
    matrices = [place for place, x in enumerate(loop.state) if x.ndim == 2]

    def turned(state: Sequence[Array]) -> list[Array]:
        return [x.T if place in matrices[1::2] else x for place, x in enumerate(state)]

    def kernel(tables: Any, before: list[Any], after: list[Any]) -> None:
        last = stages.run(tables, (), turned([ref[...] for ref in before]))
        for ref, x in zip(after, turned(last), strict=True):
            ref[...] = x

    first = turned(list(map(_padded, loop.state)))
    (last,) = pl.pallas_call(
        kernel,
        out_shape=[[jax.ShapeDtypeStruct(x.shape, x.dtype) for x in first]],
        interpret=interpret,
        compiler_params=None if interpret else _triton_params(warps),
        name="train_pupils",
    )(stages.tables(loop.count, *loop.captured), first)
    return [lax.slice(x, [0] * x.ndim, old.shape) for x, old in zip(turned(last), loop.state, strict=True)]


class _Stages:
    """A loop's body, cut into what XLA computes beforehand and the step that the kernel takes."""

    def __init__(self, loop: Loop):
        self.most, self.state = loop.most, loop.state_inputs
        self.before, self.each_turn, self.step = loop.stages()
        self.given = self.step.inputs[: -len(self.state)]
        loops = [operation for operation in self.step.operations if operation.name == "repeat"]
        self.inner = {operation: _Stages(Loop.of(operation, *operation.inputs)) for operation in loops}
        read = {value for one in self.step.operations for value in one.inputs[len(self._passed(one)) :]}
        self.loaded = [value for value in self.given if value in read or value in self.step.outputs]
        if any(
            value not in self.given and value.constant is None for one in loops for value in self._passed(one)
        ):
            raise Unsupported("an inner loop depends on the outer one's state")

    def tables(self, count: Array, *captured: Array) -> Any:
        """What the kernel loads. Those values that differ between turns have a row for each."""
        invariants = self.before.run(captured)
        fixed = dict(zip(self.given, invariants, strict=False))

        def one_turn(number: Array) -> Any:
            own = dict(zip(self.given[len(fixed) :], self.each_turn.run([*invariants, number]), strict=True))
            inner = [
                stages.tables(
                    *((fixed | own).get(value, value.constant) for value in self._passed(operation))
                )
                for operation, stages in self.inner.items()
            ]
            return [_padded(own[value]) for value in self.loaded if value in own], inner

        rows = jax.vmap(one_turn)(jnp.arange(self.most, dtype=np.int32))
        return (
            jnp.minimum(count, self.most),
            [_padded(fixed[value]) for value in self.loaded if value in fixed],
            rows,
        )

    def run(self, tables: Any, index: tuple[Array, ...], state: list[Array]) -> list[Array]:
        """Inside the kernel. `index` has the numbers of the outer loops' turns."""
        count, fixed, (rows, inner_tables) = tables
        invariants = [ref[(*index, ...)] for ref in fixed]

        def turn(number: Array, state: list[Array]) -> list[Array]:
            here = (*index, number)
            loaded = dict(zip(self.loaded, [*invariants, *(ref[(*here, ...)] for ref in rows)], strict=True))
            inner = dict(zip(self.inner, inner_tables, strict=True))

            def apply(operation: Operation, *operands: Array) -> Any:
                if operation in inner:
                    own = list(operands[-len(operation.outputs) :])
                    return self.inner[operation].run(inner[operation], here, own)
                return _in_registers(operation, *operands)

            return self.step.run([*map(loaded.get, self.given), *state], apply, jnp.asarray)

        return lax.fori_loop(np.int32(0), count[(*index, ...)], turn, state)

    def operations(self) -> Iterator[Operation]:
        for operation in self.step.operations:
            yield from self.inner[operation].operations() if operation in self.inner else [operation]

    def _passed(self, operation: Operation) -> list[Value]:
        """An inner loop's count, and what it captures."""
        return operation.inputs[: -len(operation.outputs)] if operation.name == "repeat" else []


def _in_registers(operation: Operation, *operands: Array) -> Array:
    name, params, shape = operation.name, operation.params, padded_shape(operation.outputs[0].shape)
    if name in ELEMENTWISE:
        return operation(*(jnp.broadcast_to(x, shape) for x in operands))
    if name == "dot_general":
        return _product(operation, *operands)
    x, sizes = operands[0], operation.inputs[0].shape
    if name == "transpose":
        return operation(x)
    if name == "broadcast_in_dim":
        return lax.broadcast_in_dim(x, shape, params["broadcast_dimensions"])
    if name == "reduce_sum":
        return _masked(x, sizes, params["axes"], 0).sum(params["axes"])
    if name == "reduce_max" and operation.inputs[0].is_float:
        return _masked(x, sizes, params["axes"], -np.inf).max(params["axes"])
    if name == "squeeze" or (name == "reshape" and params["dimensions"] is None):
        return _reshaped(x, sizes, operation.outputs[0].shape)
    raise Unsupported(f"it has no rule for {name}")


def _product(operation: Operation, *operands: Array) -> Array:
    summed, batch = operation.params["dimension_numbers"]
    # Each operand's axes are named, and the product has them in the order of the larger one's.
    names = [
        [
            ("summed", summed[side].index(axis)) if axis in summed[side]
            else ("batch", batch[side].index(axis)) if axis in batch[side]
            else (("left", "right")[side], axis)
            for axis in range(x.ndim)
        ]
        for side, x in enumerate(operands)
    ]  # fmt: skip
    sizes = {
        name: size
        for own, value in zip(names, operation.inputs, strict=True)
        for name, size in zip(own, value.shape, strict=True)
    }
    order = list(dict.fromkeys(name for own in sorted(names, key=len, reverse=True) for name in own))
    shape = tuple(sizes[name] for name in order)

    def aligned(x: Array, own: list[tuple[str, int]]) -> Array:
        places = [order.index(name) for name in own]
        return lax.broadcast_in_dim(lax.transpose(x, np.argsort(places)), padded_shape(shape), sorted(places))

    axes = tuple(place for place, (kind, _) in enumerate(order) if kind == "summed")
    total = _masked(
        math.prod(map(aligned, operands[1:], names[1:]), start=aligned(operands[0], names[0])), shape, axes, 0
    )
    kept = [name for name in order if name[0] != "summed"]
    return lax.transpose(total.sum(axes) if axes else total, [kept.index(name) for name in sorted(kept)])


def _reshaped(x: Array, old: tuple[int, ...], new: tuple[int, ...]) -> Array:
    if math.prod(new) == 1:
        return jnp.broadcast_to(x.sum() if old else x, new)
    if [size for size in old if size > 1] == [size for size in new if size > 1] or x.size == math.prod(old):
        return x.reshape(padded_shape(new))
    # Padding lies between the rows, so each element picks out its source by their place in row-major order.
    shape, axes = (*x.shape, *padded_shape(new)), tuple(range(len(old)))

    def place(sizes: tuple[int, ...], first_axis: int) -> Any:
        strides = [math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))]
        return sum(
            lax.broadcasted_iota(np.int32, shape, first_axis + k) * step for k, step in enumerate(strides)
        )

    x = lax.broadcast_in_dim(_masked(x, old, axes, 0), shape, axes)
    return jnp.where(place(old, 0) == place(new, len(old)), x, 0).sum(axes)


def _masked(x: Array, sizes: tuple[int, ...], axes: Sequence[int], blank: float) -> Array:
    for axis in axes:
        if sizes[axis] < x.shape[axis]:
            x = jnp.where(
                lax.broadcasted_iota(np.int32, x.shape, axis) < sizes[axis], x, jnp.asarray(blank, x.dtype)
            )
    return x


def _warps(stages: _Stages) -> int:
    """The fewest groups of 32 threads whose registers hold the state and a step's work."""

    def size(value: Value) -> int:
        return math.prod(padded_shape(value.shape))

    def work(operation: Operation) -> int:
        old, new = operation.inputs[0], operation.outputs[0]
        is_picked = operation.name == "reshape" and size(old) > math.prod(old.shape)
        return size(old) * size(new) if is_picked else max(map(size, (*operation.inputs, new)))

    matrices = [size(value) for value in stages.state if len(value.shape) > 1]
    needed = max(
        max(map(work, stages.operations())) / _LARGEST_ARRAY_PER_WARP, sum(matrices) / _STATE_PER_WARP
    )
    for count, most in _MOST_MATRICES.items():
        if count >= needed and len(matrices) <= most:
            return count
    raise Unsupported("these networks are too large for a GPU's registers")


def _triton_params(warps: int) -> Any:
    from jax.experimental.pallas import triton

    return triton.CompilerParams(num_warps=warps, num_stages=1)


def _padded(x: Array) -> Array:
    return (
        jnp.pad(x, [(0, more - size) for size, more in zip(x.shape, padded_shape(x.shape), strict=True)])
        if x.ndim
        else x
    )
