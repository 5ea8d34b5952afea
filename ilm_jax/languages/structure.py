"""How far signals mirror meanings: their distances, and the Mantel test of those."""

import math
import numbers
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Hamming, Levenshtein

from ilm_jax.errors import SettingError
from ilm_jax.iterated.variants import field_measures
from ilm_jax.languages.facts import Fact
from ilm_jax.languages.utterances import Utterances
from ilm_jax.settings.declaring import impossible, one_of, whole

MOST_FOR_MANTEL = 2**10
_SIGNAL_DISTANCES: dict[str, Callable[..., float]] = {
    "edit": Levenshtein.normalized_distance,
    "raw_edit": Levenshtein.distance,
    "hamming": Hamming.distance,
}
_MOST_PLACES_KEPT = 2**23
_AT_ONCE = 2**16
"""How many numbers are worked on together, where all of them would not fit in the processor's cache."""
_ROUNDING = 1e-12
"""Sums of the same fractions, taken in another order, differ by less than this share."""

Pairs: TypeAlias = tuple[np.ndarray, np.ndarray]
UsersDistance: TypeAlias = Callable[..., float]
"""A function of two signals, or of two meanings."""


class Structure(NamedTuple):
    topographic_similarity: float = 0.0
    mantel_z: float = 0.0
    mantel_p: float = 1.0


class Comparison:
    """Compares a table's meanings with its signals, by the choices that `score` documents.

    A distance takes some rows of the table, and pairs of places among those rows.
    """

    def __init__(
        self,
        utterances: Utterances,
        distance: str | UsersDistance = "hamming",
        meaning_distance: UsersDistance | None = None,
        correlation: str = "spearman",
        permutations: int = 999,
        seed: int = 0,
    ):
        if meaning_distance is not None and not callable(meaning_distance):
            raise impossible("meaning_distance", meaning_distance, "a function of two meanings")
        self.utterances, self.meaning_distance = utterances, meaning_distance
        self.distance = distance if callable(distance) else one_of("distance", distance, _SIGNAL_DISTANCES)
        self.ranked = one_of("correlation", correlation, ("spearman", "pearson")) == "spearman"
        self.permutations = whole("permutations", permutations, 1, 10**6)
        self.seed = whole("seed", seed, 0, 2**32 - 1)
        self._shuffles = _Shuffles(0, 0, 0)

    def structure(self, rows: np.ndarray) -> Structure:
        """The Mantel test. Of many rows it takes a seeded sample, though the similarity is of them all."""
        if not self.utterances.facts:
            return Structure(np.nan, np.nan, np.nan)
        if len(rows) <= MOST_FOR_MANTEL:
            return self._mantel_test(rows)
        test = self._mantel_test(
            np.random.default_rng(self.seed).choice(rows, MOST_FOR_MANTEL, replace=False)
        )
        return test._replace(topographic_similarity=self.similarity(rows))

    def similarity(self, rows: np.ndarray) -> float:
        """Topographic similarity: the correlation of the two distances, over all pairs or a seeded sample."""
        if len(rows) <= field_measures.MOST_FOR_ALL_PAIRS:
            return _correlation(*self._standard_scores(rows, np.triu_indices(len(rows), 1)))
        rng = np.random.default_rng(self.seed)
        rng.choice(rows, MOST_FOR_MANTEL, replace=False)  # The Mantel test's sample comes first.
        first = rng.integers(len(rows), size=field_measures.SAMPLED_PAIRS)
        second = (first + rng.integers(1, len(rows), len(first))) % len(rows)
        return _correlation(*self._standard_scores(rows, (first, second)))

    def between_meanings(self, rows: np.ndarray, pairs: Pairs) -> np.ndarray:
        facts = self.utterances.facts
        if self.meaning_distance is None:
            categories = [fact.codes[rows] for fact in facts if fact.kind == "plain"]
            quantities = (_between_values(fact, rows, pairs) for fact in facts if fact.kind != "plain")
            return sum(quantities, _differing(categories, len(rows), pairs))
        _, first, codes = np.unique(self.utterances.meanings[rows], return_index=True, return_inverse=True)
        columns = self.utterances.columns
        meanings = [tuple(column.values[column.codes[row]] for column in columns) for row in rows[first]]
        return _users_distances("meaning_distance", self.meaning_distance, meanings, codes, pairs)

    def between_signals(self, rows: np.ndarray, pairs: Pairs) -> np.ndarray:
        signals, (first, second) = self.utterances.signals[rows], pairs
        if callable(self.distance):
            distinct, codes = np.unique(signals, return_inverse=True)
            items = list(map(self.utterances.spelled, self.utterances.forms[distinct].tolist()))
            return _users_distances("distance", self.distance, items, codes, pairs)
        scorer, forms = _SIGNAL_DISTANCES[self.distance], self.utterances.forms[signals]
        if forms.ndim == 2 and self.distance == "hamming":
            return _differing(list(forms.T.copy()), len(rows), pairs)
        if len(forms) ** 2 <= 4 * len(first):
            every = forms.tolist()
            return process.cdist(every, every, scorer=scorer, dtype=np.float64)[first, second]
        parts = ((forms[first[part]].tolist(), forms[second[part]].tolist()) for part in _parts(len(first)))
        return np.concatenate([process.cpdist(*part, scorer=scorer, dtype=np.float64) for part in parts])

    def _standard_scores(self, rows: np.ndarray, pairs: Pairs) -> list[np.ndarray]:
        distances = (self.between_meanings, self.between_signals)
        return [_standardised(distance(rows, pairs), self.ranked) for distance in distances]

    def _mantel_test(self, rows: np.ndarray) -> Structure:
        """The p-value is one-sided, and counts the language itself among the shuffles."""
        if len(rows) < 3:
            return Structure()
        if self._shuffles.size != len(rows):
            self._shuffles = _Shuffles(len(rows), self.permutations, self.seed)
        meanings, signals = self._standard_scores(rows, self._shuffles.pairs)
        if not (meanings.any() and signals.any()):
            return Structure()
        observed, chance = _correlation(meanings, signals), self._shuffles.correlations(meanings, signals)
        spread = chance.std()
        z = float((observed - chance.mean()) / spread) if spread > _ROUNDING else 0.0
        as_high = int((chance >= observed - _ROUNDING).sum())
        return Structure(observed, z, (as_high + 1) / (len(chance) + 1))


class _Shuffles:
    """Ways to deal the signals of `size` rows among them afresh. Groups of that size share them."""

    def __init__(self, size: int, count: int, seed: int):
        self.size, self._count, self._seed = size, count, seed
        self.pairs: Pairs = np.triu_indices(size, 1)
        self._places = None
        """If few enough to keep: where in a square of distances each shuffle finds each pair."""
        if 0 < count * len(self.pairs[0]) <= _MOST_PLACES_KEPT:
            orders = np.array(list(self._orders()))
            self._places = orders.take(self.pairs[0], 1) * size + orders.take(self.pairs[1], 1)

    def correlations(self, meanings: np.ndarray, signals: np.ndarray) -> np.ndarray:
        """For each shuffle, from the standard scores of each pair's two distances."""
        fixed, dealt = np.zeros((2, self.size, self.size))
        dealt[self.pairs] = dealt.T[self.pairs] = signals
        if self._places is not None:
            return np.vecdot(dealt.take(self._places), meanings) / len(meanings)
        fixed[self.pairs] = meanings
        # A band of rows at a time, leaving out the zeros below the diagonal.
        bands = [(band, fixed[band, band.start :].copy()) for band in _parts(self.size, self.size)]
        sums = [
            sum(
                np.einsum("ij,ij", part, dealt[order[band]].take(order[band.start :], 1))
                for band, part in bands
            )
            for order in self._orders()
        ]
        return np.array(sums) / len(meanings)

    def _orders(self) -> Iterator[np.ndarray]:
        rng = np.random.default_rng(self._seed)
        return (rng.permutation(self.size) for _ in range(self._count))


def _differing(columns: list[np.ndarray], size: int, pairs: Pairs) -> np.ndarray:
    """In how many of the columns, which have `size` rows, each pair differs."""
    # Where most pairs are wanted, it is quicker to compare them all than to look each one up.
    as_square = size**2 <= 4 * len(pairs[0])
    total = np.zeros((size, size) if as_square else len(pairs[0]), np.min_scalar_type(len(columns)))
    for column in columns:
        narrow = column.astype(np.min_scalar_type(column.max()))
        unlike = narrow[:, None] != narrow if as_square else narrow.take(pairs[0]) != narrow.take(pairs[1])
        total += unlike.view(np.uint8)
    return total[pairs] if as_square else total


def _between_values(fact: Fact, rows: np.ndarray, pairs: Pairs) -> np.ndarray:
    codes, values = fact.codes[rows], np.asarray(fact.values, float)
    gap = abs(values[codes][pairs[0]] - values[codes][pairs[1]])
    return np.minimum(gap, 360 - gap) / 180 if fact.kind == "circular" else gap / (np.ptp(values) or 1)


def _users_distances(
    setting: str, function: UsersDistance, items: list, codes: np.ndarray, pairs: Pairs
) -> np.ndarray:
    """Calls the function once for each distinct pair of items. `codes` says which item each row has."""

    def checked(pair: int) -> float:
        one, other = (items[code] for code in divmod(pair, len(items)))
        value = function(one, other)
        if not isinstance(value, numbers.Real | np.bool_) or not math.isfinite(value):
            raise SettingError(
                f"`{setting}` gave {value!r} for {one!r} and {other!r}: return a finite number."
            )
        return float(value)

    distinct, inverse = np.unique(codes[pairs[0]] * len(items) + codes[pairs[1]], return_inverse=True)
    return np.fromiter(map(checked, map(int, distinct)), float, len(distinct))[inverse]


def _standardised(distances: np.ndarray, ranked: bool) -> np.ndarray:
    """The distances or their ranks, with a mean of 0 and a variance of 1. Rounding breaks no tie."""
    if distances.dtype.kind == "u":
        counts = np.bincount(distances)
        levels, places = np.arange(len(counts)), distances
    else:
        ascending = np.sort(distances)
        scale = max(-ascending[0], ascending[-1]) or 1
        is_new = ascending[1:] - ascending[:-1] > _ROUNDING * scale
        bounds = np.flatnonzero(np.concatenate([[True], is_new, [True]]))
        lowest, counts = ascending[bounds[:-1]], bounds[1:] - bounds[:-1]
        levels, places = lowest / scale, lowest[1:].searchsorted(distances, "right")
    return field_measures.standardised(field_measures.mean_ranks(counts) if ranked else levels, counts)[
        places
    ]


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return min(1.0, max(-1.0, float(np.einsum("p,p", first, second)) / len(first)))


def _parts(count: int, width: int = 1) -> list[slice]:
    """Cuts up so many items, each of `width` numbers."""
    step = max(1, _AT_ONCE // width)
    return [slice(start, start + step) for start in range(0, count, step)]
