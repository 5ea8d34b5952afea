"""How far signals mirror meanings: the correlation of their distances, and its Mantel test."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ilm_jax.iterated import field_measures

MOST_PERMUTATIONS = 10**6
LARGEST_SEED = 2**32 - 1
MOST_FOR_MANTEL = 2**10
_MOST_PLACES_KEPT = 2**23
_MOST_CELLS_AT_ONCE = 2**20
# Sums of the same fractions, taken in another order, differ by less than this share.
_ROUNDING = 1e-12

Pairs: TypeAlias = tuple[np.ndarray, np.ndarray]
Distance: TypeAlias = Callable[[np.ndarray, Pairs], np.ndarray]
"""Given some rows of a table, and pairs of places among those rows, the distance within each pair."""


class Structure(NamedTuple):
    topographic_similarity: float = 0.0
    mantel_z: float = 0.0
    mantel_p: float = 1.0


class Shuffles:
    """Ways to deal the signals of `size` rows among them afresh. Groups of that size can share them."""

    def __init__(self, size: int, count: int, orders: Callable[[], Iterator[np.ndarray]]):
        self.size, self.count, self._orders = size, count, orders
        self.pairs: Pairs = np.triu_indices(size, 1)

    @classmethod
    def seeded(cls, size: int, count: int, seed: int) -> "Shuffles":
        def orders() -> Iterator[np.ndarray]:
            rng = np.random.default_rng(seed)
            return (rng.permutation(size) for _ in range(count))

        return cls(size, count, orders)

    def products(self, fixed: np.ndarray, dealt: np.ndarray) -> np.ndarray:
        """For each shuffle, the sum over pairs of one distance times the other, with that one shuffled."""
        square = self._square(dealt)
        if self.count * len(fixed) <= _MOST_PLACES_KEPT:
            return np.vecdot(square.take(self._places), fixed)
        upper = np.triu(self._square(fixed))
        return np.array([np.einsum("ij,ij", upper, square[order].take(order, 1)) for order in self._orders()])

    @functools.cached_property
    def _places(self) -> np.ndarray:
        """Where in a square of distances each shuffle finds each pair."""
        orders = np.array(list(self._orders()), np.intp)
        return orders.take(self.pairs[0], 1) * self.size + orders.take(self.pairs[1], 1)

    def _square(self, distances: np.ndarray) -> np.ndarray:
        square = np.zeros((self.size, self.size))
        square[self.pairs] = distances
        return square + square.T


def structure(
    rows: np.ndarray, distances: Sequence[Distance], ranked: bool, shuffles: Shuffles, seed: int
) -> Structure:
    """Of some rows, given the distances between meanings and between signals.

    Where the shuffles are of fewer rows, the Mantel test takes a seeded sample of that many.
    """
    if len(rows) < 3:
        return Structure()

    def scored(rows: np.ndarray, pairs: Pairs) -> list[np.ndarray]:
        return [_standard_scores(distance(rows, pairs), ranked) for distance in distances]

    if len(rows) == shuffles.size:
        return _mantel_test(shuffles, *scored(rows, shuffles.pairs))
    rng = np.random.default_rng(seed)
    test = _mantel_test(shuffles, *scored(rng.choice(rows, shuffles.size, replace=False), shuffles.pairs))
    return test._replace(topographic_similarity=_correlation(*scored(rows, _pairs(len(rows), rng))))


def disentanglement(facts: np.ndarray, words: np.ndarray) -> float:
    """Positional disentanglement, from a row of values for each fact and a row of symbols for each word."""
    # Given a fact that never varies, a word's entropy is simply H(word).
    facts = np.concatenate([np.zeros_like(facts[:1]), facts])
    fact, word = np.divmod(np.arange(len(facts) * len(words)), len(words))
    at_once = max(1, _MOST_CELLS_AT_ONCE // words.shape[1])
    blocks = [slice(start, start + at_once) for start in range(0, len(fact), at_once)]
    entropies = [_conditional_entropies(facts[fact[block]], words[word[block]]) for block in blocks]
    table = np.concatenate(entropies).reshape(len(facts), -1)
    return float(field_measures.disentanglement(table[0], table[1:]))


def _conditional_entropies(facts: np.ndarray, words: np.ndarray) -> np.ndarray:
    """H(word | fact), row by row. It counts only what occurs, since a fact may have very many values."""
    values, symbols = int(facts.max()) + 1, int(words.max()) + 1
    cells = (np.arange(len(facts))[:, None] * values + facts) * symbols + words
    found, counts = np.unique(cells, return_counts=True)
    row_and_value = found // symbols
    runs = np.concatenate([[0], (row_and_value[1:] != row_and_value[:-1]).cumsum()])
    terms = field_measures.entropy_terms(counts, np.bincount(runs, counts)[runs], words.shape[1])
    return np.bincount(row_and_value // values, terms)


def _pairs(size: int, rng: np.random.Generator) -> Pairs:
    if size <= field_measures.MOST_FOR_ALL_PAIRS:
        first, second = np.triu_indices(size, 1)
        return first.astype(np.int32), second.astype(np.int32)
    first = rng.integers(size, size=field_measures.SAMPLED_PAIRS)
    return first, (first + rng.integers(1, size, len(first))) % size


def _standard_scores(distances: np.ndarray, ranked: bool) -> np.ndarray:
    order = distances.argsort()
    levels, counts = _ties(distances[order] / (abs(distances).max() or 1))
    values = field_measures.mean_ranks(counts) if ranked else levels
    scores = np.empty(len(distances))
    scores[order] = field_measures.standardised(values, counts).repeat(counts)
    return scores


def _ties(ordered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct values among ascending ones, and how many times each occurs."""
    bounds = np.flatnonzero(np.concatenate([[True], ordered[1:] - ordered[:-1] > _ROUNDING, [True]]))
    return ordered[bounds[:-1]], bounds[1:] - bounds[:-1]


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return min(1.0, max(-1.0, float(np.einsum("p,p", first, second)) / len(first)))


def _mantel_test(shuffles: Shuffles, meanings: np.ndarray, signals: np.ndarray) -> Structure:
    """The p-value is one-sided, and counts the language itself among the shuffles."""
    if not (meanings.any() and signals.any()):
        return Structure()
    observed = _correlation(meanings, signals)
    chance = shuffles.products(meanings, signals) / len(meanings)
    spread = chance.std()
    z = float((observed - chance.mean()) / spread) if spread > _ROUNDING else 0.0
    as_high = int((chance >= observed - _ROUNDING).sum())
    return Structure(observed, z, (as_high + 1) / (shuffles.count + 1))
