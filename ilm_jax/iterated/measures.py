"""The paper's measures of a language, as pure functions of its signals."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import entr
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt32

from ilm_jax.folds import divide, sum_rows
from ilm_jax.iterated.fast.counting import Counts, count_distinct
from ilm_jax.iterated.spaces import Space

XCS_THRESHOLD = 0.95
_ROUNDING = 1e-6
"""Entropies this close are taken to be tied."""


def share(flags: Bool[Array, "*batch meaning"]) -> Float[Array, "*batch"]:
    """The share of meanings for which something holds. Stability and Eq. 8 are both such shares."""
    return divide(flags.sum(-1, dtype=jnp.int32), flags.shape[-1])


def expressivity(signals: UInt32[Array, "meaning"], signal_space: Space) -> Float[Array, ""]:
    """Distinct signals over the number of meanings (Eq. 9)."""
    return divide(count_distinct(signals, signal_space), len(signals))


def compositionality(counts: Counts) -> Float[Array, ""]:
    """Eq. 12-14: each fact picks its lowest-entropy word, and each word counts only for its best fact."""
    n, _, signal_n, _ = counts.shape
    eligible = _telling_words(counts) if signal_n > n else jnp.ones(signal_n, bool)
    word, entropy = _best_words(counts, eligible)
    kept = jnp.where(word[None] == jnp.arange(signal_n)[:, None], entropy[None], 1).min(1)
    return divide(sum_rows(1 - kept), min(n, signal_n))


def simple_compositionality(counts: Counts) -> Float[Array, ""]:
    """Eq. 11, in which one word may serve many facts."""
    return 1 - _best_words(counts, jnp.ones(counts.shape[2], bool))[1].mean()


def bias_corrected(value: Float[ArrayLike, "..."], naive: Float[ArrayLike, "..."]) -> Float[Array, "..."]:
    """(y - y0) / (1 - y0): 0 for a naive agent's value, and 1 for a perfect one.

    >>> float(bias_corrected(0.625, 0.25))
    0.5
    """
    return 1 - (1 - jnp.asarray(value)) / (1 - jnp.asarray(naive))


def binary_entropy(count: ArrayLike, total: ArrayLike) -> Float[Array, "..."]:
    """In bits. With nothing counted, nothing is known, and the entropy is 1."""
    p = jnp.where(jnp.asarray(total) > 0, jnp.float32(count) / jnp.maximum(jnp.float32(total), 1), 0.5)
    return jnp.minimum((entr(p) + entr(1 - p)) / np.float32(np.log(2)), 1)


def conditional_entropy(counts: Counts) -> Float[Array, "fact word"]:
    """H(word | fact), as a share of the most that a word's entropy can be."""
    by_value = counts.sum(3, keepdims=True)
    entropies = entr(counts / jnp.maximum(by_value, 1)).sum(3) / np.float32(np.log(counts.shape[3]))
    return jnp.minimum((by_value[..., 0] * entropies).sum(1) / by_value[..., 0].sum(1), 1)


def information(counts: Counts) -> Float[Array, "fact word"]:
    """The mutual information of each fact and word, on the scale of `conditional_entropy`."""
    return conditional_entropy(counts.sum(1, keepdims=True)) - conditional_entropy(counts)


def _is_binary(counts: Counts) -> bool:
    return counts.shape[1] == counts.shape[3] == 2


def _best_words(counts: Counts, eligible: Array) -> tuple[Int[Array, "fact"], Float[Array, "fact"]]:
    """Each fact's lowest-entropy word, the first on a tie, and that entropy."""
    if not _is_binary(counts):
        entropy = jnp.where(eligible[None], conditional_entropy(counts), 2)
        return (entropy <= entropy.min(1, keepdims=True) + _ROUNDING).argmax(1), entropy.min(1)
    # The paper takes a word's entropy over the meanings whose fact is 1. That rises with the count of
    # the word's rarer symbol, and comparing integers cannot round a tie apart.
    when_true = counts[:, 1]
    total = when_true[:, 0].sum(1)
    rarer = jnp.where(eligible[None], when_true.min(2), total[:, None] + 1)
    return rarer.argmin(1), binary_entropy(rarer.min(1), total)


def _telling_words(counts: Counts) -> Bool[Array, "word"]:
    """The n words that count when a signal has more: each fact's most telling, then the next best.

    A spare word that never changes has entropy 0 given any fact, so every fact would pick it.
    """
    n, _, signal_n, _ = counts.shape
    if _is_binary(counts):
        rate = counts[..., 1] / jnp.maximum(counts.sum(3), 1)
        telling = abs(rate[:, 1] - rate[:, 0])
    else:
        telling = information(counts)
    merit = telling.max(0) + 2 * jnp.zeros(signal_n).at[telling.argmax(1)].set(1)
    return jnp.zeros(signal_n, bool).at[jnp.argsort(-merit, stable=True)[:n]].set(True)
