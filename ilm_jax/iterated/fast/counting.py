"""Counting over a language. Counts are integers, so they do not depend on the order of a sum."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, UInt32

from ilm_jax.iterated.fast.tables import every_code, is_every_code, symbols_by_position
from ilm_jax.iterated.spaces import Bits, Space, Symbols
from ilm_jax.numerics.folds import fold, put, row

Counts = Int[Array, "fact value word symbol"]
"""How many meanings have this value of a fact, and this symbol as a word of their signal."""

_LARGEST_UNSPLIT = 2**12


def count_pairs(meanings: Array, signals: Array, meaning_space: Space, signal_space: Space) -> Counts:
    is_large_table = is_every_code(meanings, meaning_space) and len(meanings) > _LARGEST_UNSPLIT
    if is_large_table and isinstance(meaning_space, Symbols):
        return _count_by_halves(signals, meaning_space, signal_space)
    words = _indicators(signal_space, signals)
    return _tally(meaning_space, meanings, words, 1)


def count_distinct(signals: UInt32[Array, "meaning"], signal_space: Space) -> Int[Array, ""]:
    if signal_space.size <= 16 * len(signals):
        return put(jnp.zeros(signal_space.size, bool), signals, True).sum(dtype=jnp.int32)
    return 1 + (jnp.diff(jnp.sort(signals)) != 0).sum(dtype=jnp.int32)


def _count_by_halves(signals: Array, meaning_space: Symbols, signal_space: Space) -> Counts:
    """Sums out the last facts to count the first, and the reverse. A meaning's cost is then linear in n."""
    first = dataclasses.replace(meaning_space, length=meaning_space.length // 2)
    last = dataclasses.replace(meaning_space, length=meaning_space.length - first.length)
    grid = signals.reshape(first.size, last.size)

    def add_in_turn(rows: Array) -> Array:
        def words(i: Array | int) -> Array:
            return _indicators(signal_space, row(rows, i))

        if isinstance(signal_space, Bits):
            return fold(jnp.add, words, len(rows))
        # Unrolled, these larger terms would be slow to compile.
        return lax.fori_loop(1, len(rows), lambda i, total: total + words(i), words(0))

    def add_at_once(rows: Array) -> Array:
        return jax.vmap(functools.partial(_indicators, signal_space))(rows).sum(0, dtype=jnp.int32)

    def count(facts: Symbols, rows: Array) -> Counts:
        totals = lax.platform_dependent(rows, cpu=add_in_turn, default=add_at_once)
        return _tally(facts, every_code(facts), totals, len(rows))

    return jnp.concatenate([count(first, grid.T), count(last, grid)])


def _indicators(space: Space, codes: Array) -> Int[Array, "position nonzero code"]:
    """Where each symbol but 0 occurs. The count of 0 is whatever is left over."""
    symbols = symbols_by_position(space, codes)[:, None]
    found = (
        symbols if space.base == 2 else symbols == jnp.arange(1, space.base, dtype=jnp.uint32)[None, :, None]
    )
    return found.astype(jnp.int32)


def _tally(space: Space, meanings: Array, words: Int[Array, "word nonzero code"], each: int) -> Counts:
    """Each of `meanings` stands for `each` pairs, whose symbols `words` has counted."""
    facts = _indicators(space, meanings)
    # Exact: float32 holds whole numbers up to 2^24.
    both = jnp.einsum(
        "ivc,jsc->ivjs", facts.astype(jnp.float32), words.astype(jnp.float32), precision=lax.Precision.HIGHEST
    ).astype(jnp.int32)
    both = jnp.concatenate([words.sum(-1)[None, None] - both.sum(1, keepdims=True), both], 1)
    by_value = each * jnp.concatenate([len(meanings) - facts.sum((1, 2))[:, None], facts.sum(2)], 1)
    return jnp.concatenate([by_value[:, :, None, None] - both.sum(3, keepdims=True), both], 3)
