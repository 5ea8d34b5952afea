"""The paper's measures of a language, as pure functions of its signals."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import entr
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt32

from ilm_jax.folds import divide, fold, row, sum_rows
from ilm_jax.iterated.bits import every_code, unpack

XCS_THRESHOLD = 0.95
_LARGEST_UNSPLIT = 12


class Counts(NamedTuple):
    """How many meanings have a fact, a word in their signal, or both."""

    both: Int[Array, "fact word"]
    facts: Int[Array, "fact 1"]
    words: Int[Array, "1 word"]
    meanings: int


def count_pairs(
    meanings: UInt32[Array, "pair"], signals: UInt32[Array, "pair"], n: int, signal_n: int
) -> Counts:
    facts, words = unpack(meanings, n), unpack(signals, signal_n)
    return Counts(_tally(facts, words), _total(facts)[:, None], _total(words)[None], len(meanings))


def count_table(signals: UInt32[Array, "meaning"], signal_n: int) -> Counts:
    """`count_pairs` of a whole language, at a cost per meaning that is linear in n."""
    n = len(signals).bit_length() - 1
    if n <= _LARGEST_UNSPLIT:
        return count_pairs(every_code(n), signals, n, signal_n)
    grid = signals.reshape(2 ** (n // 2), -1)
    both = []
    for summed in (grid.T, grid):
        words = _column_counts(summed, signal_n)
        bits = summed.shape[1].bit_length() - 1
        both.append(_tally(unpack(every_code(bits), bits), words))
    return Counts(
        jnp.concatenate(both), jnp.full((n, 1), len(signals) // 2), _total(words)[None], len(signals)
    )


def _column_counts(grid: Array, signal_n: int) -> Array:
    shifts = jnp.arange(signal_n - 1, -1, -1).astype(jnp.uint32)[:, None]
    return fold(jnp.add, lambda i: (row(grid, i)[None] >> shifts) & 1, len(grid)).astype(jnp.float32)


def _tally(facts: Array, words: Array) -> Array:
    # Exact: float32 holds whole numbers up to 2^24.
    return jnp.matmul(facts, words.T, precision=lax.Precision.HIGHEST).astype(jnp.int32)


def _total(bits: Array) -> Array:
    return bits.astype(jnp.int32).sum(1)


def share(flags: Bool[Array, "*batch meaning"]) -> Float[Array, "*batch"]:
    """Counts in integers, so the result does not depend on the order of the sum."""
    return divide(flags.sum(-1, dtype=jnp.int32), flags.shape[-1])


def expressivity(signals: UInt32[Array, "meaning"], signal_n: int) -> Float[Array, ""]:
    """Distinct signals over the number of meanings (Eq. 9)."""
    if 2**signal_n <= 16 * len(signals):
        used = (
            jnp.zeros(2**signal_n, bool)
            .at[signals]
            .set(True, mode="promise_in_bounds", wrap_negative_indices=False)
        )
        distinct = used.sum(dtype=jnp.int32)
    else:
        distinct = 1 + (jnp.diff(jnp.sort(signals)) != 0).sum(dtype=jnp.int32)
    return distinct.astype(jnp.float32) / len(signals)


def binary_entropy(count: ArrayLike, total: ArrayLike) -> Float[Array, "..."]:
    """In bits. With nothing counted, nothing is known, and the entropy is 1."""
    p = jnp.where(jnp.asarray(total) > 0, jnp.float32(count) / jnp.maximum(jnp.float32(total), 1), 0.5)
    return jnp.minimum((entr(p) + entr(1 - p)) / np.float32(np.log(2)), 1)


def _best_words(counts: Counts, eligible: Array) -> tuple[Array, Array]:
    """Each fact's lowest-entropy word, the first on a tie, and that entropy."""
    # Entropy rises with the minority's size, and integers cannot round a tie apart.
    minority = jnp.where(
        eligible[None], jnp.minimum(counts.both, counts.facts - counts.both), counts.meanings
    )
    return minority.argmin(1), binary_entropy(minority.min(1), counts.facts[:, 0])


def compositionality(counts: Counts) -> Float[Array, ""]:
    """Eq. 12-14: each fact picks its best word, and each word counts only for its best fact."""
    n, signal_n = counts.both.shape
    word, entropy = _best_words(counts, _telling_words(counts) if signal_n > n else jnp.ones(signal_n, bool))
    kept = jnp.where(word[None] == jnp.arange(signal_n)[:, None], entropy[None], 1).min(1)
    return divide(sum_rows(1 - kept), n)


def _telling_words(counts: Counts) -> Array:
    """The n words that count when a signal has more: each fact's most telling, then the next best.

    A spare word that never changes has entropy 0 given any fact, so every fact would pick it.
    """
    n, signal_n = counts.both.shape
    given_true = counts.both / jnp.maximum(counts.facts, 1)
    given_false = (counts.words - counts.both) / jnp.maximum(counts.meanings - counts.facts, 1)
    contrast = abs(given_true - given_false)
    merit = contrast.max(0) + 2 * jnp.zeros(signal_n).at[contrast.argmax(1)].set(1)
    return jnp.zeros(signal_n, bool).at[jnp.argsort(-merit, stable=True)[:n]].set(True)


def simple_compositionality(counts: Counts) -> Float[Array, ""]:
    """Eq. 11, in which one word may serve many facts."""
    return 1 - _best_words(counts, jnp.ones(counts.both.shape[1], bool))[1].mean()


def bias_corrected(value: Float[ArrayLike, "..."], naive: Float[ArrayLike, "..."]) -> Float[Array, "..."]:
    """(y - y0) / (1 - y0): 0 for a naive agent's value, and 1 for a perfect one.

    >>> float(bias_corrected(0.625, 0.25))
    0.5
    """
    return 1 - (1 - jnp.asarray(value)) / (1 - jnp.asarray(naive))
