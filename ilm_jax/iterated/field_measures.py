"""Measures of structure that other work on emergent languages reports."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

from ilm_jax import draws
from ilm_jax.iterated.measures import Counts, binary_entropy

MOST_FOR_ALL_PAIRS = 2**12
SAMPLED_PAIRS = 2**20
_DISTANCES = 33


def positional_disentanglement(counts: Counts) -> Float[Array, ""]:
    """How much more each varying word tells about one fact than about any other (Chaabouni et al., 2020).

    It is 0 if no word varies.
    """
    entropy = binary_entropy(counts.words, counts.meanings)
    true_share = counts.facts.astype(jnp.float32) / counts.meanings
    remaining = true_share * binary_entropy(counts.both, counts.facts) + (1 - true_share) * binary_entropy(
        counts.words - counts.both, counts.meanings - counts.facts
    )
    # The row of zeros stands in for the second fact of a one-fact language.
    information = jnp.sort(jnp.concatenate([entropy - remaining, jnp.zeros_like(entropy)]), 0)
    varies = (counts.words[0] > 0) & (counts.words[0] < counts.meanings)
    gaps = jnp.where(varies, (information[-1] - information[-2]) / entropy[0], 0)
    return gaps.sum() / jnp.maximum(varies.sum(), 1)


def topographic_similarity(
    key: PRNGKeyArray, meanings: UInt32[Array, "pair"], signals: UInt32[Array, "pair"]
) -> Float[Array, ""]:
    """Spearman's correlation of the Hamming distances between meanings and between their signals.

    It is 0 if either distance never varies.
    """
    count = len(meanings)

    def add_pairs(histogram: Array, first: Array, second: Array) -> Array:
        apart = [lax.population_count(codes[first] ^ codes[second]) for codes in (meanings, signals)]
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
    return _spearman(histogram.reshape(_DISTANCES, _DISTANCES))


def _spearman(histogram: Array) -> Array:
    """From a table of how often each pair of values occurs. Tied values share their mean rank."""
    total = histogram.sum()
    margins = histogram.sum(1), histogram.sum(0)
    ranks = [(2 * margin.cumsum() - margin - total).astype(jnp.float32) / total for margin in margins]
    spreads = [(margin * rank**2).sum() for margin, rank in zip(margins, ranks, strict=True)]
    covariance = (ranks[0][:, None] * histogram * ranks[1][None]).sum()
    spread = jnp.sqrt(spreads[0] * spreads[1])
    return jnp.where(spread > 0, jnp.clip(covariance / spread, -1, 1), 0)


def mantel_p(
    key: PRNGKeyArray, meanings: UInt32[Array, "pair"], signals: UInt32[Array, "pair"], permutations: int
) -> Float[Array, ""]:
    """The chance that signals dealt to meanings at random are at least as topographic as these."""

    def similarity(number: Array) -> Array:
        dealt = jax.random.permutation(jax.random.fold_in(key, number), signals)
        return topographic_similarity(key, meanings, jnp.where(number == 0, signals, dealt))

    similarities = lax.map(similarity, jnp.arange(permutations + 1))
    return (similarities >= similarities[0] - 1e-6).mean()
