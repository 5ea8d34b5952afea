"""Each meaning's cheapest signal, without ever holding the table of every meaning against every signal.

Costs are rounded to integers, on a grid finer than float32 can resolve their sum. Integers add in any
order, so the search for some meanings and the search for all agree exactly. They also leave room for a
signal's row number in their lowest bits, so one `minimum` finds the lowest cost and the first signal
that has it.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int32, UInt32

from ilm_jax.iterated.fast.tables import every_code, is_every_code, longest_within, symbols_by_position
from ilm_jax.iterated.spaces import Costs, Symbols
from ilm_jax.model import Target
from ilm_jax.numerics.folds import computed_once, fold, fold_rows, row, sum_rows, take

_ROW_BITS = 5
_MOST_ROWS = 2**_ROW_BITS
_CEILING = 2 ** (31 - _ROW_BITS) - 1
"""No winner costs this much, and two such costs with a row number fit in 32 bits."""
_WORST = np.uint32(2**32 - 1)
_COMBINATIONS_PER_GROUP = 16
_CHUNKS_A_LAUNCH = 32
_LARGEST_SELECTED_BASE = 4

CostsFrom = Callable[[Array, int], Costs]
"""(first signal, count) -> the integer costs of those signals."""


def cheapest_signals(
    costs: Callable[[Array], Costs], signal_count: int, space: Symbols, meanings: Array, hardware: Target
) -> Array:
    """For each meaning, the lowest signal that minimises `least` plus the `extra` of each of its facts.

    Here costs have the signals along their last axis.
    """
    scale = _scale(costs(jnp.arange(min(signal_count, _MOST_ROWS), dtype=jnp.uint32)), space)

    def on_grid(cost: Array) -> Array:
        return computed_once(jnp.rint(jnp.minimum(cost * scale, _CEILING)).astype(jnp.int32))

    def costs_from(first: Array, count: int) -> Costs:
        # Past the end, the last signal is repeated, and its copies lose every tie.
        signals = jnp.minimum(
            first.astype(jnp.uint32) + jnp.arange(count, dtype=jnp.uint32), signal_count - 1
        )
        return jax.tree.map(on_grid, costs(signals))

    if is_every_code(meanings, space) and space.length > 1:
        return _for_all(costs_from, signal_count, space, hardware.on_cpu)
    return _for_some(costs_from, signal_count, space, meanings.ravel(), hardware.on_cpu).reshape(
        meanings.shape
    )


def _for_some(
    costs_from: CostsFrom, signal_count: int, space: Symbols, meanings: Array, on_cpu: bool
) -> Array:
    lanes = min(signal_count, 2**7 if on_cpu else 2**14)
    rows = min(-(-signal_count // lanes), _MOST_ROWS)
    group_length = longest_within(_COMBINATIONS_PER_GROUP, space)

    def try_row(chunk: Array, number: Array, keys: Array) -> Array:
        costs = costs_from((chunk * rows + number) * lanes, lanes)
        total = costs.least[None]
        # A few facts have few combinations, so a table of those saves most of the additions.
        for start in range(0, space.length, group_length):
            extra = costs.extra[start : start + group_length]
            group = dataclasses.replace(space, length=len(extra))
            place_value = np.uint32(space.base ** (space.length - start - group.length))
            table = computed_once(_extras(extra, group, every_code(group)))
            total += take(table, meanings // place_value % np.uint32(group.size))
        return jnp.minimum(keys, _key(total) | number.astype(jnp.uint32))

    def try_chunk(chunk: Array) -> Array:
        worst = jnp.full((len(meanings), lanes), _WORST)
        return lax.fori_loop(0, rows, lambda number, keys: try_row(chunk, number, keys), worst)

    cost, line = _lowest(try_chunk, -(-signal_count // (rows * lanes)), rows, (len(meanings), lanes))
    return _first_lowest(cost, line * lanes + jnp.arange(lanes, dtype=jnp.uint32)[None], axis=1)[1]


def _for_all(costs_from: CostsFrom, signal_count: int, space: Symbols, on_cpu: bool) -> Array:
    """A cost is a part for the first facts plus a part for the last: one addition for each entry."""
    block_length = longest_within(2**16 if on_cpu else 2**20, space)
    low_length = min(space.length - 1, longest_within(2**8, space) if on_cpu else max(1, block_length // 2))
    low_facts = dataclasses.replace(space, length=low_length)
    high_facts = dataclasses.replace(space, length=space.length - low_length)
    highs = space.base ** (block_length - low_length)
    rows = min(signal_count, _MOST_ROWS)
    chunks = -(-signal_count // rows)

    def search_block(high_codes: Array) -> Array:
        def try_chunk(chunk: Array) -> Array:
            least, extra = costs_from(chunk * rows, rows)
            high = least[None] + _extras(extra[:-low_length], high_facts, high_codes)
            high = computed_once(_key(high) | jnp.arange(rows, dtype=jnp.uint32)[None])
            low = _extras(extra[-low_length:], low_facts, every_code(low_facts), signals_first=True)
            low = computed_once(_key(low))
            if not on_cpu:  # There, each row of the two tables would be copied out by a kernel of its own.
                return computed_once(fold_rows(jnp.minimum, high.T[:, :, None] + low[:, None]))
            return computed_once(
                fold(jnp.minimum, lambda i: row(high, i, 1)[:, None] + row(low, i)[None], rows)
            )

        together = 1 if on_cpu else min(chunks, _CHUNKS_A_LAUNCH)
        return _lowest(try_chunk, chunks, rows, (highs, low_facts.size), together)[1]

    return lax.map(search_block, every_code(high_facts).reshape(-1, highs)).ravel()


def _lowest(
    try_chunk: Callable[[Array], Array], chunks: int, rows: int, shape: tuple[int, ...], together: int = 1
) -> tuple[Array, Array]:
    """The lowest cost over all chunks, elementwise, and the first row that has it."""

    def best_of_chunk(chunk: Array) -> tuple[Array, Array]:
        keys = try_chunk(chunk)
        return keys >> _ROW_BITS, (chunk * rows).astype(jnp.uint32) + (keys & np.uint32(_MOST_ROWS - 1))

    def keep_better(best: tuple[Array, Array], found: tuple[Array, Array]) -> tuple[Array, Array]:
        cost, line = found
        return jnp.minimum(best[0], cost), jnp.where(cost < best[0], line, best[1])

    def take_turn(turn: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        if together == 1:
            return keep_better(best, best_of_chunk(turn))
        costs, lines = jax.vmap(best_of_chunk)(turn * together + jnp.arange(together))
        # One pass over the chunks' keys. Two reductions would also make XLA interleave the chunks in memory.
        return functools.reduce(keep_better, zip(costs, lines, strict=True), best)

    nothing_yet = jnp.full(shape, _WORST), jnp.zeros(shape, jnp.uint32)
    return lax.fori_loop(0, -(-chunks // together), take_turn, nothing_yet)


def _first_lowest(costs: Array, numbers: Array, axis: int) -> tuple[Array, Array]:
    lowest = costs.min(axis, keepdims=True)
    return lowest.squeeze(axis), jnp.where(costs == lowest, numbers, _WORST).min(axis)


def _scale(some: Costs, space: Symbols) -> Array:
    """Grid steps for each unit of cost. No meaning's best cost exceeds any one signal's worst."""
    least = jnp.maximum(some.least, space.length * np.float32(np.log(space.base)))
    worst = sum_rows(fold_rows(jnp.maximum, some.extra.swapaxes(0, 1))) + least
    return computed_once(0.99 * _CEILING / worst.min())


def _extras(
    extra: Int32[Array, "fact value signal"],
    facts: Symbols,
    codes: UInt32[Array, "code"],
    signals_first: bool = False,
) -> Array:
    """What each combination of these facts adds to each signal's cost: [code, signal], or the reverse."""
    values = computed_once(symbols_by_position(facts, codes))
    code_axis = int(signals_first)

    def of_fact(fact: Array | int) -> Array:
        by_value, value = row(extra, fact), row(values, fact)
        if facts.base > _LARGEST_SELECTED_BASE:
            return take(by_value, value).T if signals_first else take(by_value, value)
        value, chosen = jnp.expand_dims(value, 1 - code_axis), jnp.expand_dims(by_value[0], code_axis)
        for other in range(1, facts.base):
            chosen = jnp.where(value == other, jnp.expand_dims(by_value[other], code_axis), chosen)
        return chosen

    return fold(jnp.add, of_fact, len(extra))


def _key(cost: Array) -> Array:
    return jnp.minimum(cost, _CEILING).astype(jnp.uint32) << _ROW_BITS
