"""A whole language, held as a table."""

import functools
import hashlib
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ilm_jax.errors import LanguageError

if TYPE_CHECKING:
    import pandas as pd

LARGEST_N = 24
LONGEST_SIGNAL = 32
MOST_MEANINGS = 2**LARGEST_N
MOST_CODES = 2**LONGEST_SIGNAL
_ROWS_PRINTED = 16


class Language:
    """A signal for every meaning, in the meanings' order.

    A meaning is n facts with `values` values each, and a signal is `signal_n` words from an `alphabet`,
    which is as large as `values` unless given. Codes count in those bases, with the first fact or word
    highest. Give the signals as codes, or as one row of symbols each.

    >>> language = Language([0b00, 0b10, 0b01, 0b11])
    >>> language["01"], language == Language([[0, 0], [1, 0], [0, 1], [1, 1]])
    ('10', True)
    >>> print(Language([1, 0]))
    meaning signal
    0 1
    1 0
    >>> Language([[0, 11], [5, 0], [1, 1]], values=3, alphabet=12).signals.tolist()
    [11, 60, 13]
    """

    def __init__(
        self,
        signals: ArrayLike,
        signal_n: int | None = None,
        source: str | None = None,
        *,
        values: int = 2,
        alphabet: int | None = None,
    ):
        self.values = checked_base("values", values)
        self.alphabet = self.values if alphabet is None else checked_base("alphabet", alphabet)
        table = _whole_numbers(signals)
        count = len(table) if table.ndim in (1, 2) else 0
        self.n = round(math.log(max(count, 1), self.values))
        if not 1 < count == self.values**self.n <= MOST_MEANINGS:
            raise LanguageError(
                f"A language needs one signal for each of {self.values}^n meanings, and has at most "
                f"2^{LARGEST_N} of them; this table's shape is {table.shape}."
            )
        largest = int(table.max(initial=0))
        if table.ndim == 2:
            if largest >= self.alphabet:
                raise LanguageError(
                    f"A table with a row for each meaning may hold only {symbols_below(self.alphabet)}, "
                    "unless it is given a larger `alphabet`."
                )
            signal_n = needed = table.shape[1]
        else:
            needed = next(width for width in range(largest + 1) if self.alphabet**width > largest)
        self.signal_n = max(self.n, needed) if signal_n is None else int(signal_n)
        if not max(needed, 1) <= self.signal_n <= longest_code(self.alphabet, MOST_CODES):
            raise LanguageError(
                f"Signals must fit in their {self.signal_n} words, and have at most "
                f"{longest_code(self.alphabet, MOST_CODES)}, so that their codes fit {LONGEST_SIGNAL} bits."
            )
        self.signals = (codes_of(table.T, self.alphabet) if table.ndim == 2 else table).astype(np.uint32)
        self.signals.flags.writeable = False
        self.source = source
        """The file that it was read from, if any."""

    @property
    def is_binary(self) -> bool:
        return self.values == self.alphabet == 2

    def __getitem__(self, meaning: str | Sequence[int]) -> str | tuple[int, ...]:
        """A meaning's signal. Digits give digits, which are spaced if the alphabet is larger than 10."""
        spaced = isinstance(meaning, str) and (" " in meaning or self.values > 10)
        facts = [int(fact) for fact in (str(meaning).split() if spaced else meaning)]
        if len(facts) != self.n or not all(0 <= fact < self.values for fact in facts):
            raise LanguageError(f"{meaning!r} is not {self.n} facts, each from 0 to {self.values - 1}.")
        place = codes_of(np.array(facts)[:, None], self.values)
        words = digits_of(self.signals[place], self.signal_n, self.alphabet)[0].tolist()
        return (
            (" " * (self.alphabet > 10)).join(map(str, words)) if isinstance(meaning, str) else tuple(words)
        )

    def columns(self, rows: slice = slice(None)) -> dict[str, np.ndarray]:
        """Some rows of the language's file, by column."""
        meanings, signals = np.arange(*rows.indices(len(self.signals))), self.signals[rows]
        facts = digits_of(meanings, self.n, self.values)
        words = digits_of(signals, self.signal_n, self.alphabet)
        if self.is_binary:
            return {"meaning": _bit_strings(facts), "signal": _bit_strings(words)}
        stated = {} if self.alphabet == self.values else {"alphabet": np.full(len(meanings), self.alphabet)}
        return symbol_columns(facts, words) | stated

    def to_frame(self) -> "pd.DataFrame":
        """`meaning` and `signal` as strings of bits or, unless it is binary, a column for each digit."""
        import pandas as pd

        return pd.DataFrame(self.columns())

    @functools.cached_property
    def _digest(self) -> str:
        # Stored runs know a binary language by a digest that has no bases in it.
        bases = b"" if self.is_binary else f"{self.values} {self.alphabet} ".encode()
        content = bases + bytes([self.signal_n]) + self.signals.astype("<u4").tobytes()
        return hashlib.sha256(content).hexdigest()[:16]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Language) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return f"language {self._digest}"

    def __str__(self) -> str:
        rows = self.columns(slice(_ROWS_PRINTED))
        lines = [" ".join(rows), *(" ".join(map(str, row)) for row in zip(*rows.values(), strict=True))]
        rest = len(self.signals) - _ROWS_PRINTED
        return "\n".join(lines + [f"and {rest:,} more, which to_frame() gives"] * (rest > 0))


LanguageLike: TypeAlias = Language | ArrayLike


def as_language(table: LanguageLike) -> Language:
    return table if isinstance(table, Language) else Language(table)


def symbol_columns(facts: np.ndarray, words: np.ndarray) -> dict[str, np.ndarray]:
    """The columns fact1, fact2, ..., word1, ..., from a row of facts and a row of words for each meaning."""
    sides = {"fact": facts.astype(np.int64), "word": words.astype(np.int64)}
    return {f"{side}{k}": column for side, rows in sides.items() for k, column in enumerate(rows.T, 1)}


def digits_of(codes: np.ndarray, width: int, base: int) -> np.ndarray:
    """A row of digits for each code, the highest first."""
    digits = np.empty((len(codes), width), np.min_scalar_type(base - 1))
    rest = codes.astype(np.int64)
    for place in reversed(range(width)):
        rest, digits[:, place] = np.divmod(rest, base)
    return digits


def codes_of(digits: Iterable[np.ndarray], base: int) -> np.ndarray:
    """Codes from their digits: an array of all the highest ones, then of the next, and so on."""
    return functools.reduce(
        lambda code, digit: code * base + digit.astype(np.int64), digits, np.zeros(1, int)
    )


def longest_code(base: int, most_codes: int) -> int:
    """How many digits a code may have, if there may be only so many codes."""
    return next(width for width in range(most_codes + 1) if base ** (width + 1) > most_codes)


def symbols_below(base: int) -> str:
    return "0 and 1" if base == 2 else f"0 to {base - 1}"


def checked_base(name: str, base: object) -> int:
    if not isinstance(base, numbers.Integral) or not 2 <= int(base) <= MOST_CODES:
        raise LanguageError(f"`{name}={base}` is not allowed: use a whole number from 2 to 2^32.")
    return int(base)


def _whole_numbers(signals: ArrayLike) -> np.ndarray:
    try:
        table = np.asarray(signals)
    except ValueError:
        raise LanguageError(
            "The rows of symbols differ in length: give every signal as many words."
        ) from None
    kind = table.dtype.kind
    if kind not in "biuf" or (table < 0).any() or (kind == "f" and (table % 1 != 0).any()):
        raise LanguageError("Signals must be whole numbers of 0 or more, or rows of such symbols.")
    return table


def _bit_strings(bits: np.ndarray) -> np.ndarray:
    return (bits + ord("0")).view(f"S{bits.shape[1]}")[:, 0].astype(str)
