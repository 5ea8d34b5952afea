"""Evaluating a trained agent on many codes: some of them, or every one.

Each function here takes plain code for one example, and runs it with the examples as lanes.
"""

import functools
import math
import weakref
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, UInt32

from ilm_jax.compiling.tracing import LruCache, Traced
from ilm_jax.iterated.spaces import Space, Symbols
from ilm_jax.model import Target
from ilm_jax.numerics.folds import computed_once, map_rows, take
from ilm_jax.numerics.graphs import Graph, Value
from ilm_jax.numerics.lanes import OverLanes

_CPU_BLOCK, _ACCELERATOR_BLOCK = 2**8, 2**20
"""A CPU wants a block of codes in its nearest cache. An accelerator wants few, large launches."""
_MOST_NARROW_WEIGHTS = 2**13
_SMALLEST_SPLIT = 2**12
_SAFE_EXPONENT = 80.0
_CODE = jax.ShapeDtypeStruct((), np.uint32)

_whole_spaces: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()
_additive: LruCache[bool] = LruCache(64)


def every_code(space: Space) -> UInt32[Array, "code"]:
    """All the codes in order. The very array is remembered, since a whole table has quicker methods."""
    codes = jnp.arange(space.size, dtype=jnp.uint32)
    _whole_spaces[id(codes)] = codes
    return codes


def is_every_code(codes: Array, space: Space) -> bool:
    return _whole_spaces.get(id(codes)) is codes and len(codes) == space.size


def through_table(function: Callable[[Array], Array], space: Space, codes: Array) -> Array:
    """`function(codes)`, looked up in a table of every code if that is the less work."""
    return take(function(every_code(space)), codes) if codes.size >= space.size else function(codes)


def symbols_by_position(space: Space, codes: UInt32[Array, "code"]) -> UInt32[Array, "position code"]:
    return OverLanes(space.symbols, _CODE)(codes)


def for_each_code(function: Callable[[Array], Array], codes: Array, hardware: Target) -> Array:
    """For a function from one code to a whole number."""
    block = min(codes.size, _CPU_BLOCK if hardware.on_cpu else _ACCELERATOR_BLOCK)
    return _in_blocks(OverLanes(function, _CODE), codes, block)


class Answers:
    """`answer(space.embed(code))` for a row of codes. The results have the codes along their last axis."""

    def __init__(self, answer: Callable[[Array], Any], space: Space):
        self._answer, self._space = answer, space
        self._from_units = OverLanes(answer, jax.eval_shape(space.embed, _CODE))
        products = [one for one in self._from_units.graph.operations if one.name == "dot_general"]
        largest = max((math.prod(value.shape) for one in products for value in one.inputs), default=0)
        self.is_wide = largest > _MOST_NARROW_WEIGHTS
        """True if products of matrices would beat sums that are written out term by term."""

    def __call__(self, codes: UInt32[Array, "code"]) -> Any:
        if self.is_wide:
            return jax.vmap(lambda code: self._answer(self._space.embed(code)), out_axes=-1)(codes)
        return self._from_units(computed_once(self._embed(codes)))

    def for_each(self, codes: Array, hardware: Target) -> Array:
        """For an answer that is one number, and codes of any shape, a block at a time."""
        if hardware.on_cpu and is_every_code(codes, self._space) and (table := self._by_halves()) is not None:
            return table
        # A product's rounding may depend on its size, which must then not depend on the number of codes.
        block = min(self._space.size, _CPU_BLOCK) if hardware.on_cpu else 4 * _CPU_BLOCK
        if not (hardware.on_cpu or self.is_wide):
            block = min(codes.size, _ACCELERATOR_BLOCK)
        return _in_blocks(self, codes, block)

    @functools.cached_property
    def _embed(self) -> OverLanes:
        return OverLanes(self._space.embed, _CODE)

    def _by_halves(self) -> Array | None:
        """A code is a high part plus a low part, so a first dense layer is a sum of two small tables."""
        space, graph, run = self._space, self._from_units.graph, self._from_units.run
        if self.is_wide or not isinstance(space, Symbols) or space.size < _SMALLEST_SPLIT:
            return None
        lows = space.base ** longest_within(_CPU_BLOCK, space)
        product, sums, sigmoid = _first_layer(graph)
        if product is None or not _is_additive(space, lows):
            return None
        low_units = self._embed(jnp.arange(lows, dtype=jnp.uint32))
        low = run(graph.up_to(product), low_units - low_units[:, :1])
        high = run(graph.up_to(sums), self._embed(jnp.arange(0, space.size, lows, dtype=jnp.uint32)))

        def table(start: Value, combine: Callable[[Array, Array], Array], high: Array, low: Array) -> Array:
            low, rest = computed_once(low), graph.onward_from(start)
            return lax.map(lambda one: run(rest, computed_once(combine(one[:, None], low))), high.T).ravel()

        def by_sums() -> Array:
            return table(sums, jnp.add, high, low)

        if sigmoid is None:
            return by_sums()

        def by_products() -> Array:
            # A sigmoid is 1 / (1 + exp(-high) exp(-low)), so each exponential is needed only once.
            return table(sigmoid, lambda high, low: 1 / (1 + high * low), jnp.exp(-high), jnp.exp(-low))

        return lax.cond(jnp.maximum(abs(high).max(), abs(low).max()) < _SAFE_EXPONENT, by_products, by_sums)


def longest_within(codes: int, space: Space) -> int:
    """The most positions that have no more than this many combinations, or else one."""
    return max(length for length in range(1, space.length + 1) if length == 1 or space.base**length <= codes)


def _in_blocks(function: Callable[[Array], Array], codes: Array, block: int) -> Array:
    blocks = jnp.pad(codes.ravel(), (0, -codes.size % block)).reshape(-1, block)
    return map_rows(function, blocks).ravel()[: codes.size].reshape(codes.shape)


def _first_layer(graph: Graph) -> tuple[Any, Any, Any]:
    """If the input goes only into a product with a matrix: that, the same plus a bias, and its sigmoid."""
    readers = graph.readers()

    def next_if(name: str, value: Value | None) -> Value | None:
        if value is None or len(readers[value]) != 1:
            return None
        (reader,) = readers[value]
        is_next = (
            reader.name == name and reader.inputs.count(value) == 1 and len(reader.outputs[0].shape) == 1
        )
        return reader.outputs[0] if is_next else None

    product = next_if("dot_general", graph.inputs[0])
    sums = next_if("add", product) or product
    return product, sums, next_if("logistic", sums)


def _is_additive(space: Space, lows: int) -> bool:
    """Whether embed(high + low) = embed(high) + embed(low) - embed(0). This tries every code."""
    embed = Traced(space.embed, _CODE)
    if any(isinstance(constant, jax.core.Tracer) for constant in embed.closed.consts):
        return False

    def holds_at(high: Array) -> Array:
        low_units, units = (
            OverLanes(embed, _CODE)(start + jnp.arange(lows, dtype=jnp.uint32)) for start in (0, high)
        )
        return (units - units[:, :1] == low_units - low_units[:, :1]).all()

    def try_all() -> bool:
        with jax.core.eval_context():
            return bool(
                jax.jit(lambda highs: lax.map(holds_at, highs).all())(
                    np.arange(0, space.size, lows, dtype=np.uint32)
                )
            )

    return _additive.get((embed.identify().digest, space.size, lows), try_all)
