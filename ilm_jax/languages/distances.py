"""How far apart two utterances' meanings are, and how far apart their signals."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Hamming, Levenshtein

from ilm_jax.errors import SettingError
from ilm_jax.languages.structure import Distance, Pairs
from ilm_jax.languages.utterances import Fact, Utterances

SIGNAL_DISTANCES: dict[str, Callable[..., float]] = {
    "edit": Levenshtein.normalized_distance,
    "raw_edit": Levenshtein.distance,
    "hamming": Hamming.distance,
}
_PAIRS_AT_ONCE = 2**16

UsersDistance: TypeAlias = Callable[..., float]
"""A function of two signals, or of two meanings."""


def between_meanings(utterances: Utterances, function: UsersDistance | None) -> Distance:
    """The sum of the facts' distances or, with a function, its value for two tuples of facts."""
    if function is not None:
        return _users(
            "meaning_distance",
            function,
            utterances.meanings,
            lambda row: tuple(fact.values[fact.codes[row]] for fact in utterances.facts),
        )
    parts = [_between_values(fact) for fact in utterances.facts]
    return lambda rows, pairs: sum((part(rows, pairs) for part in parts), np.zeros(len(pairs[0])))


def between_signals(utterances: Utterances, choice: str | UsersDistance) -> Distance:
    forms, signals = utterances.forms, utterances.signals
    if callable(choice):
        return _users(
            "distance",
            choice,
            signals,
            lambda row: forms[signals[row]] if forms.ndim == 1 else tuple(forms[signals[row]].tolist()),
        )
    scorer = SIGNAL_DISTANCES[choice]

    def distance(rows: np.ndarray, pairs: Pairs) -> np.ndarray:
        first, second = pairs
        spoken = forms[signals[rows]]
        if len(rows) ** 2 <= 4 * len(first):
            every = spoken.tolist()
            return process.cdist(every, every, scorer=scorer, dtype=np.float64)[pairs]
        result = np.empty(len(first))
        for start in range(0, len(first), _PAIRS_AT_ONCE):
            part = slice(start, start + _PAIRS_AT_ONCE)
            ones, others = spoken[first[part]].tolist(), spoken[second[part]].tolist()
            result[part] = process.cpdist(ones, others, scorer=scorer, dtype=np.float64)
        return result

    return distance


def _between_values(fact: Fact) -> Distance:
    values = np.array(fact.values if fact.kind != "plain" else [], float)
    whole_range = (np.ptp(values) if len(values) else 0) or 1

    def distance(rows: np.ndarray, pairs: Pairs) -> np.ndarray:
        codes = fact.codes[rows]
        if fact.kind == "plain":
            return codes[pairs[0]] != codes[pairs[1]]
        gap = abs(values[codes][pairs[0]] - values[codes][pairs[1]])
        return np.minimum(gap, 360 - gap) / 180 if fact.kind == "circular" else gap / whole_range

    return distance


def _users(
    setting: str, function: UsersDistance, codes: np.ndarray, item_at: Callable[[int], Sequence[object]]
) -> Distance:
    """Calls the function once for each distinct pair, where rows with one code hold the same item."""

    def checked(one: object, other: object) -> float:
        value = function(one, other)
        if not isinstance(value, numbers.Real | np.bool_) or not math.isfinite(value):
            raise SettingError(
                f"`{setting}` gave {value!r} for {one!r} and {other!r}: return a finite number."
            )
        return float(value)

    def distance(rows: np.ndarray, pairs: Pairs) -> np.ndarray:
        _, first_rows, kinds = np.unique(codes[rows], return_index=True, return_inverse=True)
        items = [item_at(row) for row in rows[first_rows]]
        distinct, inverse = np.unique(kinds[pairs[0]] * len(items) + kinds[pairs[1]], return_inverse=True)
        values = (checked(items[pair // len(items)], items[pair % len(items)]) for pair in map(int, distinct))
        return np.fromiter(values, float, len(distinct))[inverse]

    return distance
