"""Measures of structure that other work on emergent languages reports.

The formulas take NumPy or JAX arrays, so that chains and experimenters' tables are scored alike.
"""

import dataclasses
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, Integer, PRNGKeyArray

from ilm_jax.hints import Measures
from ilm_jax.iterated import measures
from ilm_jax.iterated.fast.counting import count_pairs
from ilm_jax.iterated.generation import PAIRS_OF_MEANINGS, Generation
from ilm_jax.iterated.spaces import Space, Symbols
from ilm_jax.numerics import draws
from ilm_jax.numerics.folds import map_rows

MOST_FOR_ALL_PAIRS = 2**12
SAMPLED_PAIRS = 2**20
# Two codes of 32 bits differ in 0 to 32 places.
_DISTANCES = 33

Numbers = TypeVar("Numbers", Array, np.ndarray)


def entropy_terms(counts: Numbers, among: Numbers | int, total: Numbers | int) -> Numbers:
    """The terms of H(word | fact): each count of a symbol is `among` the meanings with one value of the fact.

    With `among` equal to `total`, they sum to H(word).

    >>> float(entropy_terms(np.array([2, 2]), 4, 4).sum())
    1.0
    """
    xp = counts.__array_namespace__()
    share = xp.where(counts > 0, counts / xp.maximum(among, 1), 1)
    return -(counts / total) * xp.log2(share)


def disentanglement(entropy: Numbers, remaining: Numbers) -> Numbers:
    """How much more each varying word tells about one fact than about any other (Chaabouni et al., 2020).

    It takes H(word) for each word, and H(word | fact) with a row for each fact. It is 0 if no word varies,
    and NaN if there is only one fact.
    """
    xp = entropy.__array_namespace__()
    if len(remaining) < 2:
        return xp.asarray(xp.nan, dtype=entropy.dtype)
    information = xp.sort(entropy[None] - remaining, axis=0)
    varies = entropy > 0
    gaps = xp.where(varies, (information[-1] - information[-2]) / xp.where(varies, entropy, 1), 0)
    return gaps.sum() / xp.maximum(varies.sum(), 1)


def mean_ranks(counts: Numbers) -> Numbers:
    """The ranks of ascending values that occur so many times each. Tied values share their mean rank.

    >>> mean_ranks(np.array([1, 2, 1])).tolist()
    [1.0, 2.5, 4.0]
    """
    return (2 * counts.cumsum() - counts + 1) / 2


def standardised(values: Numbers, counts: Numbers) -> Numbers:
    """Distinct values, which occur so many times each, moved to a mean of 0 and a variance of 1.

    A correlation is the mean product of two such. Values that never vary become 0, and so does it.
    """
    xp = values.__array_namespace__()
    shares = counts / xp.maximum(counts.sum(), 1)
    centred = values - (shares * values).sum()
    varies = (counts > 0).sum() > 1
    return xp.where(varies, centred / xp.sqrt(xp.where(varies, (shares * centred**2).sum(), 1)), 0)


def positional_disentanglement(counts: Int[Array, "fact value word symbol"]) -> Float[Array, ""]:
    """From how many meanings have each value of each fact together with each symbol of each word."""
    symbols, with_value = counts[0].sum(0), counts.sum(3, keepdims=True)
    total = symbols[0].sum()
    # Division on a GPU can leave a word that never changes a trace of entropy.
    entropy = jnp.where(symbols.max(1) < total, entropy_terms(symbols, total, total).sum(1), 0)
    return disentanglement(entropy, entropy_terms(counts, with_value, total).sum((1, 3)))


@dataclasses.dataclass(frozen=True)
class Bags(Symbols):
    """Signals without their order. Position k holds how many of a signal's words are the symbol k."""

    signals: Symbols

    def symbols(self, codes: Array) -> Array:
        return jax.nn.one_hot(self.signals.symbols(codes), self.length, dtype=jnp.uint32).sum(-2, jnp.uint32)


def topographic_similarity(
    key: PRNGKeyArray,
    meanings: Integer[Array, "pair"],
    signals: Integer[Array, "pair"],
    meaning_space: Space,
    signal_space: Space,
) -> Float[Array, ""]:
    """Spearman's correlation of the Hamming distances between meanings and between their signals.

    The result is 0 if either distance never varies.
    """
    count, sides = len(meanings), ((meaning_space, meanings), (signal_space, signals))

    def add_pairs(histogram: Array, first: Array, second: Array) -> Array:
        apart = [space.distance(codes[first], codes[second]) for space, codes in sides]
        return histogram.at[apart[0] * _DISTANCES + apart[1]].add(1)

    histogram = jnp.zeros(_DISTANCES**2, jnp.int32)
    if count <= MOST_FOR_ALL_PAIRS:
        # Every ordered pair: counting each unordered pair twice leaves the correlation as it is.
        places = jnp.arange(count)
        histogram = lax.fori_loop(
            1, count, lambda gap, so_far: add_pairs(so_far, places, jnp.roll(places, gap)), histogram
        )
    else:
        first = draws.up_to(draws.substream(key, 0), count - 1, SAMPLED_PAIRS)
        gap = 1 + draws.up_to(draws.substream(key, 1), count - 2, SAMPLED_PAIRS)
        histogram = add_pairs(histogram, first, (first + gap) % count)
    histogram = histogram.reshape(_DISTANCES, _DISTANCES)
    down, across = (
        standardised(mean_ranks(counts), counts) for counts in (histogram.sum(1), histogram.sum(0))
    )
    return jnp.clip((down[:, None] * histogram * across[None]).sum() / histogram.sum(), -1, 1)


def of_generation(now: Generation) -> Measures:
    """What `field_measures` records: those above, and the paper's Eq. 11."""
    if not now.chain.field_measures:
        return {}
    key, words = draws.substream(now.key, PAIRS_OF_MEANINGS), now.chain.signal_space
    spaces, bags = (now.chain.meaning_space, words), Bags(words.base, words.length + 1, words)

    def of_language(signals: Array) -> Measures:
        counts = count_pairs(now.meanings, signals, *spaces)
        return {
            "topographic_similarity": topographic_similarity(key, now.meanings, signals, *spaces),
            "positional_disentanglement": positional_disentanglement(counts),
            "bag_of_symbols_disentanglement": positional_disentanglement(
                count_pairs(now.meanings, signals, spaces[0], bags)
            ),
            "simple_compositionality": measures.simple_compositionality(counts),
        }

    return {name: values.mean() for name, values in map_rows(of_language, now.agent_signals).items()}
