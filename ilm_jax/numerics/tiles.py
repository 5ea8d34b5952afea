"""Running all the calls of a function over lanes, however many `vmap`s they come from."""

from collections.abc import Sequence

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from ilm_jax.numerics.folds import computed_once
from ilm_jax.numerics.fusion import can_compile_whole, compiled_whole
from ilm_jax.numerics.graphs import Graph
from ilm_jax.numerics.lanes import Lanes, rounds_alike_at_any_width, shared
from ilm_jax.numerics.primitives import transformation

TILE = 16
"""Calls that run together. 16 float32s fill one AVX-512 register, or two AVX2 ones."""
_MOST_ALONE = 2
"""With at most this many calls, or pupils, one at a time is quicker: a layer's units fill the register."""


@transformation
def in_tiles(graph: Graph, operands: Sequence[Array], varies: Sequence[bool]) -> list[Array]:
    """For a CPU: one tile of lanes after another, so that its weights stay in cache."""
    own = [x for x, is_own in zip(operands, varies, strict=True) if is_own]
    calls = len(own[0])
    # Outside a single kernel, XLA's exponential of one number may differ from that of a vector.
    is_alone = calls <= _MOST_ALONE and rounds_alike_at_any_width(graph) and can_compile_whole()
    width = 1 if is_alone else TILE

    def as_tiles(x: Array) -> Array:
        # Spare lanes hold zeros, so their loops have no turns.
        x = jnp.pad(x, [(0, -calls % width)] + [(0, 0)] * (x.ndim - 1))
        return jnp.moveaxis(x.reshape(len(x) // width, width, *x.shape[1:]), 1, -1)

    def run_tile(tile: list[Array]) -> list[Array]:
        rest = iter(tile)
        inputs = [next(rest) if is_own else shared(x) for x, is_own in zip(operands, varies, strict=True)]
        return compiled_whole(lambda *inputs: Lanes(width).results(graph, inputs), *inputs)

    # The barrier hides constants, such as a fixed count, with which XLA would round otherwise.
    results = lax.map(run_tile, computed_once(list(map(as_tiles, own))))
    return [jnp.moveaxis(x, -1, 1).reshape(len(x) * width, *x.shape[1:-1])[:calls] for x in results]


def _in_one_tile(graph: Graph, operands: Sequence[Array], varies: Sequence[bool]) -> list[Array]:
    """For an accelerator: all the calls at once."""
    inputs = [
        jnp.moveaxis(x, 0, -1) if is_own else shared(x) for x, is_own in zip(operands, varies, strict=True)
    ]
    lanes = Lanes(max(x.shape[-1] for x in inputs), on_cpu=False)
    return [jnp.moveaxis(x, -1, 0) for x in lanes.results(graph, inputs)]


in_one_tile = transformation(_in_one_tile, rounds_alike_at_any_width)
