"""The paper's measures of a language, as pure functions of its signals."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import entr
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt32

from ilm_jax.iterated.fast.counting import Counts, count_distinct
from ilm_jax.iterated.spaces import Space
from ilm_jax.numerics.folds import divide, sum_rows

XCS_THRESHOLD = 0.95
_ROUNDING = 1e-6
"""Entropies this close are taken to be tied."""


def share(flags: Bool[Array, "*batch meaning"]) -> Float[Array, "*batch"]:
    """The share of meanings for which something holds."""
    return divide(flags.sum(-1, dtype=jnp.int32), flags.shape[-1])


def stability(
    signals: UInt32[Array, "*batch meaning"], others: UInt32[Array, "meaning"]
) -> Float[Array, "*batch"]:
    """The share of meanings to which two languages give the same signal. The paper's figures plot it as s."""
    return share(signals == jnp.broadcast_to(others, signals.shape))


def intelligibility(
    meanings: UInt32[Array, "meaning"], understood: UInt32[Array, "*batch meaning"]
) -> Float[Array, "*batch"]:
    """The share of meanings that a listener recovers from a speaker's signals (Eq. 8)."""
    return share(understood == jnp.broadcast_to(meanings, understood.shape))


def expressivity(signals: UInt32[Array, "meaning"], signal_space: Space) -> Float[Array, ""]:
    """Distinct signals over the number of meanings (Eq. 9)."""
    return divide(count_distinct(signals, signal_space), len(signals))


def compositionality(counts: Counts) -> Float[Array, ""]:
    """Eq. 12-14: each fact picks its lowest-entropy word, and each word counts only for its best fact.

    c = 1 - the mean, over words, of the lowest entropy among the facts that picked it, or of 1 if none did.
    Say that two facts both pick word 0, with entropies 0 and 0.4. Then c = 1 - (0 + 1) / 2.
    """
    n, _, signal_n, _ = counts.shape
    table = _entropies(counts)
    eligible = _telling_words(table.telling) if signal_n > n else jnp.ones(signal_n, bool)
    word, entropy = table.lowest(eligible)
    kept = jnp.where(word[None] == jnp.arange(signal_n)[:, None], entropy[None], 1).min(1)
    return divide(sum_rows(1 - kept), min(n, signal_n))


def simple_compositionality(counts: Counts) -> Float[Array, ""]:
    """Eq. 11, in which one word may serve many facts."""
    return 1 - _entropies(counts).entropy.min(1).mean()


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


class _Entropies(NamedTuple):
    """For each fact and word."""

    entropy: Float[Array, "fact word"]
    """The paper's h: 0 if the fact fixes the word, and 1 if it says nothing about it."""
    order: Array
    """It rises with the entropy. Those within `_ROUNDING` of each other are tied."""
    telling: Float[Array, "fact word"]
    """How much the word changes with the fact."""

    def lowest(self, eligible: Bool[Array, "word"]) -> tuple[Int[Array, "fact"], Float[Array, "fact"]]:
        """Each fact's lowest-entropy word, the first on a tie, and that entropy."""
        order, entropy = (jnp.where(eligible[None], table, jnp.inf) for table in (self.order, self.entropy))
        return (order <= order.min(1, keepdims=True) + _ROUNDING).argmax(1), entropy.min(1)


def _entropies(counts: Counts) -> _Entropies:
    """The paper defines h only for binary facts and words. For any others we take H(word | fact)."""
    if counts.shape[1::2] != (2, 2):
        entropy = conditional_entropy(counts)
        return _Entropies(entropy, entropy, information(counts))
    # The paper takes a word's entropy over the meanings whose fact is 1. That rises with the count of
    # the word's rarer symbol, and comparing whole numbers cannot round a tie apart.
    rarer, rate = counts[:, 1].min(2), counts[..., 1] / jnp.maximum(counts.sum(3), 1)
    entropy = binary_entropy(rarer, counts[:, 1].sum(2))
    return _Entropies(entropy, rarer.astype(jnp.float32), abs(rate[:, 1] - rate[:, 0]))


def _telling_words(telling: Float[Array, "fact word"]) -> Bool[Array, "word"]:
    """The n words that count when a signal has more: each fact's most telling, then the next best.

    A spare word that never changes has entropy 0 given any fact, so every fact would pick it.
    """
    n, signal_n = telling.shape
    merit = telling.max(0) + 2 * jnp.zeros(signal_n).at[telling.argmax(1)].set(1)
    return jnp.zeros(signal_n, bool).at[jnp.argsort(-merit, stable=True)[:n]].set(True)
