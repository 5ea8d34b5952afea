"""Obversion: e(m) = argmax over s of P(m | s), without ever holding the table of all P(m | s).

With z the decoder's logits for s, the cost -log P(m | s) is a floor, sum(log(1 + exp(-|z|))), plus
|z_i| for each fact i on which m disagrees with the sign of z_i.

Costs are rounded to integers, on a grid finer than float32 can resolve sum(|z|). Integers add in any
order, so `obvert` and `obvert_all` agree exactly. They also leave room for a signal's row number in
their lowest bits, so one `minimum` finds the lowest cost and the lowest signal that has it.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int32, UInt32

from ilm_jax.folds import fold, row, sum_rows
from ilm_jax.iterated.bits import every_code, unpack
from ilm_jax.iterated.fast.tables import logits
from ilm_jax.iterated.networks import Weights, computed_once, sizes

_ROW_BITS = 5
_ROW_MASK = np.uint32(2**_ROW_BITS - 1)
_CEILING = 2 ** (31 - _ROW_BITS) - 1
"""No winner costs this much, and two such costs with a row number fit in 32 bits."""
_WORST = np.uint32(2**32 - 1)
_FACTS_PER_GROUP = 4
_CHUNKS_A_LAUNCH = 32


class _Costs(NamedTuple):
    """Some signals' decoder outputs, on the integer grid."""

    floor: Int32[Array, "signal"]
    logits: Int32[Array, "fact signal"]


def obvert(decoder: Weights, meanings: UInt32[Array, "meaning"], on_cpu: bool) -> UInt32[Array, "meaning"]:
    """The signals for some meanings, in time proportional to their number times that of all signals."""
    signal_n, _, n = sizes(decoder)
    scale = _scale(decoder)
    lanes = 2 ** min(signal_n, 7 if on_cpu else 14)
    rows = min(2**signal_n // lanes, 2**_ROW_BITS)

    def try_row(chunk: Array, number: Array, keys: Array) -> Array:
        costs = _costs(decoder, scale, (chunk * rows + number) * lanes, lanes)
        total = costs.floor[None]
        # A few facts have few combinations, so a table of those saves most of the additions.
        for start in range(0, n, _FACTS_PER_GROUP):
            group = costs.logits[start : start + _FACTS_PER_GROUP]
            table = computed_once(_penalties(group, every_code(len(group))))
            combination = (meanings >> (n - start - len(group))) & (len(table) - 1)
            total += table.at[combination].get(mode="promise_in_bounds", wrap_negative_indices=False)
        return jnp.minimum(keys, _key(total) | number.astype(jnp.uint32))

    def try_chunk(chunk: Array) -> Array:
        worst = jnp.full((len(meanings), lanes), _WORST)
        return lax.fori_loop(0, rows, lambda number, keys: try_row(chunk, number, keys), worst)

    cost, line = _lowest(try_chunk, 2**signal_n // (rows * lanes), rows, (len(meanings), lanes))
    signals = line * lanes + jnp.arange(lanes, dtype=jnp.uint32)[None]
    return _first_lowest(cost, signals, axis=1)[1]


def obvert_all(decoder: Weights, on_cpu: bool) -> UInt32[Array, "meaning"]:
    """The whole language. A cost is a high-facts part plus a low-facts part: one addition an entry."""
    signal_n, _, n = sizes(decoder)
    scale = _scale(decoder)
    block_bits = min(n, 16 if on_cpu else 20)
    low_bits = min(n - 1, 8) if on_cpu else block_bits // 2
    highs = 2 ** (block_bits - low_bits)
    rows = 2 ** min(signal_n, _ROW_BITS)

    def obvert_block(high_codes: Array) -> Array:
        def try_chunk(chunk: Array) -> Array:
            costs = _costs(decoder, scale, chunk * rows, rows)
            high = costs.floor[None] + _penalties(costs.logits[:-low_bits], high_codes)
            high = computed_once(_key(high) | jnp.arange(rows, dtype=jnp.uint32)[None])
            low = computed_once(
                _key(_penalties(costs.logits[-low_bits:], every_code(low_bits), signals_first=True))
            )
            return computed_once(
                fold(jnp.minimum, lambda i: row(high, i, 1)[:, None] + row(low, i)[None], rows)
            )

        chunks = 2**signal_n // rows
        together = 1 if on_cpu else min(chunks, _CHUNKS_A_LAUNCH)
        return _lowest(try_chunk, chunks, rows, (highs, 2**low_bits), together)[1]

    return lax.map(obvert_block, every_code(n - low_bits).reshape(-1, highs)).ravel()


def _lowest(
    try_chunk: Callable[[Array], Array], chunks: int, rows: int, shape: tuple[int, ...], together: int = 1
) -> tuple[Array, Array]:
    """The lowest cost over all chunks, elementwise, and the first row that has it."""

    def best_of_chunk(chunk: Array) -> tuple[Array, Array]:
        keys = try_chunk(chunk)
        return keys >> _ROW_BITS, (chunk * rows).astype(jnp.uint32) + (keys & _ROW_MASK)

    def keep_better(turn: Array, best: tuple[Array, Array]) -> tuple[Array, Array]:
        if together == 1:
            cost, line = best_of_chunk(turn)
        else:
            cost, line = _first_lowest(
                *jax.vmap(best_of_chunk)(turn * together + jnp.arange(together)), axis=0
            )
        return jnp.minimum(best[0], cost), jnp.where(cost < best[0], line, best[1])

    return lax.fori_loop(
        0, chunks // together, keep_better, (jnp.full(shape, _WORST), jnp.zeros(shape, jnp.uint32))
    )


def _first_lowest(costs: Array, numbers: Array, axis: int) -> tuple[Array, Array]:
    lowest = costs.min(axis, keepdims=True)
    return lowest.squeeze(axis), jnp.where(costs == lowest, numbers, _WORST).min(axis)


def _scale(decoder: Weights) -> Array:
    """Grid steps per unit of cost. No meaning's best cost exceeds any one signal's worst."""
    z = logits(decoder, every_code(min(sizes(decoder)[0], _ROW_BITS)))
    return computed_once(0.99 * _CEILING / (sum_rows(abs(z)).min() + len(z) * np.float32(np.log(2))))


def _costs(decoder: Weights, scale: Array, first: Array, count: int) -> _Costs:
    z = logits(decoder, first.astype(jnp.uint32) + jnp.arange(count, dtype=jnp.uint32))
    factors = computed_once(1 + jnp.exp(-abs(z)))
    floor = jnp.log(fold(jnp.multiply, lambda i: row(factors, i), len(z)))

    def on_grid(x: Array) -> Array:
        return computed_once(jnp.rint(jnp.clip(x * scale, -_CEILING, _CEILING)).astype(jnp.int32))

    return _Costs(on_grid(floor), on_grid(z))


def _penalties(
    z: Int32[Array, "fact signal"], codes: UInt32[Array, "code"], signals_first: bool = False
) -> Array:
    """What each combination of these facts pays for disagreeing with each signal."""
    bits = computed_once(unpack(codes, len(z)).astype(jnp.int32))
    code_axis = int(signals_first)

    def penalty(fact: Array | int) -> Array:
        logit = jnp.expand_dims(row(z, fact), code_axis)
        return jnp.maximum(logit, 0) - (logit & -jnp.expand_dims(row(bits, fact), 1 - code_axis))

    return fold(jnp.add, penalty, len(z))


def _key(cost: Array) -> Array:
    return jnp.minimum(cost, _CEILING).astype(jnp.uint32) << _ROW_BITS
