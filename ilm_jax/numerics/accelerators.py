"""Running calls side by side on an accelerator, in loops whose lengths are known when it compiles.

After each turn of any other loop, XLA copies a flag from a GPU to the host, and waits for it.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from ilm_jax.numerics.graphs import Graph, Operation, padded_shape
from ilm_jax.numerics.primitives import Loop, transformation


def _side_by_side(graph: Graph, operands: Sequence[Array], varies: Sequence[bool]) -> list[Array]:
    """Products become batched products of matrices."""
    return _each_call(graph, operands, varies, _fixed_loop)


side_by_side = transformation(_side_by_side, lambda graph: False)


def _in_kernel(
    graph: Graph, operands: Sequence[Array], varies: Sequence[bool], interpret: bool
) -> list[Array]:
    """Each loop inside an outermost one becomes a Pallas kernel, with a block of threads for each call."""
    from ilm_jax.numerics.gpu_kernel import launch

    outer_loop = functools.partial(_fixed_loop, inner_loop=functools.partial(launch, interpret=interpret))
    return _each_call(graph, operands, varies, outer_loop)


def _table_bytes(graph: Graph, is_outermost: bool = True) -> int:
    """A kernel is handed what all its turns need, such as their examples, padded to powers of two."""

    def of_loop(loop: Loop) -> int:
        inner = _table_bytes(loop.body, False)
        if is_outermost:
            return inner
        sizes = [math.prod(padded_shape(value.shape)) for value in loop.stages()[1].outputs]
        return loop.most * (inner + np.float32().nbytes * sum(sizes))

    return sum(of_loop(Loop.of(one, *one.inputs)) for one in graph.operations if one.name == "repeat")


in_kernel = transformation(_in_kernel, scratch_bytes=_table_bytes)


def _each_call(
    graph: Graph, operands: Sequence[Array], varies: Sequence[bool], loop: Callable[..., Any]
) -> list[Array]:
    axes = [0 if is_own else None for is_own in varies]
    return jax.vmap(lambda inputs: _run(graph, inputs, loop), [axes])(list(operands))


def _run(
    graph: Graph, inputs: Sequence[Array], loop: Callable[[Loop], Any], active: Any = True
) -> list[Array]:
    def apply(operation: Operation, *operands: Array) -> Any:
        if operation.name != "repeat":
            return operation(*operands)
        return loop(Loop.of(operation, jnp.where(active, operands[0], 0), *operands[1:]))

    return graph.run(inputs, apply)


def _fixed_loop(loop: Loop, inner_loop: Callable[[Loop], Any] | None = None) -> list[Array]:
    def turn(number: Array, state: list[Array]) -> list[Array]:
        active = number < loop.count
        new = _run(loop.body, [*loop.captured, number, *state], inner_loop or _fixed_loop, active)
        return [jnp.where(active, x, old) for x, old in zip(new, state, strict=True)]

    return lax.fori_loop(np.int32(0), np.int32(loop.most), turn, loop.state)
