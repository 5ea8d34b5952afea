"""Running one call at a time on a CPU, for networks whose layers alone keep a core busy.

The time then goes in passes over large matrices. A step of SGD adds the outer product of two vectors to
one, and x @ (matrix + inputs.T @ steps) is cheap to compute from those vectors. So a loop holds such updates
back for a window of turns, and adds them in one pass. Meanwhile the matrix stays the same, so it can
multiply all of the window's examples at once.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax import lax
from jaxtyping import Array, Float, Int

from ilm_jax.compiling.jaxprs import PRODUCTS
from ilm_jax.numerics.folds import computed_once, fold, row, set_row
from ilm_jax.numerics.fusion import ELEMENTWISE
from ilm_jax.numerics.graphs import Graph, Operation, Value
from ilm_jax.numerics.primitives import Loop, transformation

WINDOW = 15
"""With one update from before the loop, these fill a vector register. Rounding depends on it."""
_LONGEST_WRITTEN_OUT = 16
"""A sum of no more terms is fused with its neighbours, which saves XLA a kernel."""


@transformation
def one_at_a_time(graph: Graph, operands: Sequence[Array], varies: Sequence[bool]) -> list[Array]:
    def run(own: list[Array]) -> list[Array]:
        rest = iter(own)
        inputs = [next(rest) if is_own else x for x, is_own in zip(operands, varies, strict=True)]
        return list(map(_plain, graph.run(inputs, _apply)))

    return lax.map(run, [x for x, is_own in zip(operands, varies, strict=True) if is_own])


class Outer(NamedTuple):
    """An outer product that has not been multiplied out."""

    left: Array
    right: Array


class Held(NamedTuple):
    """Updates that a matrix has not had yet. The steps past those `used` are zero."""

    inputs: Float[Array, "update row"]
    steps: Float[Array, "update column"]
    used: Int[Array, ""]

    def plus(self, update: Outer) -> "Held":
        inputs, steps = (
            set_row(self.inputs, self.used, update.left),
            set_row(self.steps, self.used, update.right),
        )
        return Held(inputs, steps, self.used + 1)


class Matrix(struct.PyTreeNode):
    """Some of a loop's state: `array`, which may be stored transposed, plus any updates."""

    array: Array
    shape: tuple[int, ...] = struct.field(pytree_node=False)
    updates: tuple[Outer, ...] = ()
    """Outside a window."""
    held: Held | None = None
    """Inside one."""


def _apply(operation: Operation, *operands: Any) -> Any:
    name, shape = operation.name, operation.outputs[0].shape
    matrices = [x for x in operands if isinstance(x, Matrix | Outer)]
    if name == "repeat":
        return _repeat(Loop.of(operation, *operands))
    if operation.is_outer_product and operation.inputs[0].dtype == operation.inputs[1].dtype:
        return Outer(*computed_once(operands))
    if _vector_place(operation) is not None and matrices:
        return _times_vector(operation, *operands)
    if (
        name == "add"
        and isinstance(matrix := operands[0], Matrix)
        and isinstance(update := operands[1], Outer)
    ):
        if matrix.held:
            return matrix.replace(held=matrix.held.plus(update))
        if _is_worth_holding(shape):
            return matrix.replace(updates=(*matrix.updates, update))
    if name in ELEMENTWISE and matrices and all(value.shape in (shape, ()) for value in operation.inputs):
        return Matrix(operation(*map(_as_stored, operands)), shape)
    # A CPU's products are float32 anyway, and jax 0.12 takes 50 times longer if it is told so.
    return operation(*map(_plain, operands), **({"precision": None} if name in PRODUCTS else {}))


def _repeat(loop: Loop) -> list[Any]:
    loop = loop._replace(captured=list(map(_plain, loop.captured)))
    updates = {place: count for place in range(len(loop.state)) if (count := _updates_a_turn(loop, place))}
    if updates:
        return _repeat_in_windows(loop, updates)

    def turn(number: Array, state: list[Any]) -> list[Any]:
        return list(map(_as_state, loop.body.run([*loop.captured, number, *state], _apply)))

    return lax.fori_loop(np.int32(0), loop.count, turn, list(map(_as_state, loop.state)))


def _repeat_in_windows(loop: Loop, updates: dict[int, int]) -> list[Any]:
    """`updates` says how many each of some places of the state takes in a turn."""
    body = _with_plain_products(loop, list(updates))
    first = list(map(_as_state, loop.state))
    for place, count in updates.items():
        first[place] = _holding(loop.state[place], count * WINDOW)

    def run_window(window: Array, state: list[Any]) -> list[Any]:
        captured = [*loop.captured, *(state[place].replace(held=None) for place in updates)]
        before, each_turn, step = loop._replace(body=body, captured=captured).stages()
        invariants, start = before.run(captured, _apply), window * WINDOW
        numbers = start + jnp.arange(WINDOW, dtype=np.int32)
        ahead = jax.vmap(lambda number: each_turn.run([*invariants, number], _apply_ahead))(numbers)
        ahead = computed_once(ahead)

        def turn(number: Array, state: list[Any]) -> list[Any]:
            new = step.run([*invariants, *(row(rows, number) for rows in ahead), *state], _apply)
            return [x if place in updates else _as_state(x) for place, x in enumerate(new)]

        state = lax.fori_loop(np.int32(0), jnp.minimum(loop.count - start, WINDOW), turn, state)
        return [_settled(x) if place in updates else x for place, x in enumerate(state)]

    # Even with no turns, the updates from before the loop must be settled.
    last = lax.fori_loop(np.int32(0), jnp.maximum(1, (loop.count + WINDOW - 1) // WINDOW), run_window, first)
    return [x.replace(held=None) if place in updates else x for place, x in enumerate(last)]


def _apply_ahead(operation: Operation, *operands: Any) -> Any:
    """Under `vmap`, a product with each of the window's vectors becomes one product of matrices."""
    if operation.name == "dot_general":
        return operation(
            *(_plain(x) if isinstance(x, Matrix) else computed_once(_plain(x)) for x in operands),
            precision=None,
        )
    return _plain(_apply(operation, *operands))


def _versions(loop: Loop, place: int) -> list[Value]:
    """A matrix of the state, and what it becomes with each outer product that a turn adds to it."""
    readers, makers, versions = loop.body.readers(), loop.body.makers(), [loop.state_inputs[place]]
    while adding := [
        reader
        for reader in readers[versions[-1]]
        if reader.name == "add" and (maker := makers.get(reader.inputs[1])) and maker.is_outer_product
    ]:
        versions.append(adding[0].outputs[0])
    return versions


def _updates_a_turn(loop: Loop, place: int) -> int:
    """It is 0 unless the place holds a large matrix, which a turn only updates and multiplies by vectors."""
    versions, readers = _versions(loop, place), loop.body.readers()
    uses = [reader for value in versions for reader in readers[value] if reader.outputs[0] not in versions]
    is_result = [value in versions for value in loop.body.outputs]
    if not _is_worth_holding(versions[0].shape) or any(_vector_place(use) is None for use in uses):
        return 0
    return len(versions) - 1 if loop.body.outputs[place] is versions[-1] and sum(is_result) == 1 else 0


def _with_plain_products(loop: Loop, places: list[int]) -> Graph:
    """The body, which now also captures these matrices without their held updates.

    Each product with one gains a third operand: the same product with that captured matrix.
    """
    bases = [dataclasses.replace(loop.state_inputs[place]) for place in places]
    base_of = {
        value: base for place, base in zip(places, bases, strict=True) for value in _versions(loop, place)
    }
    operations = []
    for operation in loop.body.operations:
        if operation.name == "dot_general" and base_of.keys() & operation.inputs:
            plain = dataclasses.replace(operation.outputs[0])
            inputs = [base_of.get(value, value) for value in operation.inputs]
            operations.append(dataclasses.replace(operation, inputs=inputs, outputs=[plain]))
            operation = dataclasses.replace(operation, inputs=[*operation.inputs, plain])
        operations.append(operation)
    cut = len(loop.captured)
    inputs = [*loop.body.inputs[:cut], *bases, *loop.body.inputs[cut:]]
    return Graph(inputs, operations, loop.body.outputs)


def _vector_place(operation: Operation) -> int | None:
    """Which operand is the vector, if this multiplies a matrix and a vector of one type."""
    if (
        operation.name != "dot_general"
        or len({value.dtype for value in (*operation.inputs, *operation.outputs)}) > 1
    ):
        return None
    ranks, (summed, _) = (
        [len(value.shape) for value in operation.inputs[:2]],
        operation.params["dimension_numbers"],
    )
    return ranks.index(1) if sorted(ranks) == [1, 2] and summed[0] else None


def _times_vector(operation: Operation, *operands: Any) -> Array:
    place = _vector_place(operation)
    assert place is not None
    vector, matrix = computed_once(operands[place]), operands[1 - place]
    (axis,) = operation.params["dimension_numbers"][0][1 - place]
    if len(operands) == 2:
        return _times(_as_stored(matrix), vector, axis ^ _is_transposed(operation.inputs[1 - place].shape))
    near, far = matrix.held[axis], matrix.held[1 - axis]
    return operands[2] + _times(far, _times(near, vector, axis=1), axis=0)


def _times(matrix: Array, vector: Array, axis: int) -> Array:
    if len(vector) <= _LONGEST_WRITTEN_OUT:
        return fold(jnp.add, lambda i: row(matrix, i, axis) * row(vector, i), len(vector))
    left, right = (matrix, vector) if axis else (vector, matrix)
    return jnp.matmul(left, right, precision=lax.Precision.DEFAULT)


def _holding(x: Any, room: int) -> Matrix:
    """With room for this many more updates."""
    matrix = x if isinstance(x, Matrix) else _as_state(x)
    blank = [jnp.zeros((room + len(matrix.updates), size), matrix.array.dtype) for size in matrix.shape]
    held = Held(blank[0], blank[1], jnp.int32(0))
    for update in matrix.updates:
        held = held.plus(update)
    return matrix.replace(updates=(), held=held)


def _settled(matrix: Matrix) -> Matrix:
    assert matrix.held
    inputs, steps, _ = matrix.held
    update = lambda i: _as_stored(Outer(row(inputs, i), row(steps, i)))  # noqa: E731
    array = fold(jnp.add, update, len(inputs), matrix.array)
    return matrix.replace(array=array, held=Held(inputs, jnp.zeros_like(steps), jnp.int32(0)))


def _as_stored(x: Any) -> Array:
    if isinstance(x, Outer):
        return jnp.outer(*(x[::-1] if _is_transposed((len(x.left), len(x.right))) else x))
    if isinstance(x, Matrix):
        return sum(map(_as_stored, x.updates), x.array)
    return x.T if _is_transposed(x.shape) else x


def _as_state(x: Any) -> Any:
    shape = (len(x.left), len(x.right)) if isinstance(x, Outer) else x.shape
    return Matrix(_as_stored(x), shape) if len(shape) == 2 else x


def _plain(x: Any) -> Any:
    if not isinstance(x, Matrix | Outer):
        return x
    matrix = _as_state(x)
    return matrix.array.T if _is_transposed(matrix.shape) else matrix.array


def _is_worth_holding(shape: tuple[int, ...]) -> bool:
    return len(shape) == 2 and 2 * (WINDOW + 1) * sum(shape) <= shape[0] * shape[1]


def _is_transposed(shape: tuple[int, ...]) -> bool:
    """The last axis fills the vector registers, so it should be the longer.

    But while held updates are added, that axis of them must stay in the nearest cache.
    """
    return len(shape) == 2 and (shape[0] < shape[1] if _is_worth_holding(shape) else shape[0] > shape[1])
