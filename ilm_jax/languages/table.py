"""A whole language, held as a table."""

import functools
import hashlib
from typing import TYPE_CHECKING, Any

import numpy as np

from ilm_jax.errors import LanguageError

if TYPE_CHECKING:
    import pandas as pd

LARGEST_N = 24
LONGEST_SIGNAL = 32


class Language:
    """A signal for every meaning, in the meanings' order.

    Give the signals as integers whose highest bit is the first word, or as one row of bits each.

    >>> language = Language([0b00, 0b10, 0b01, 0b11])
    >>> language["01"], language == Language([[0, 0], [1, 0], [0, 1], [1, 1]])
    ('10', True)
    """

    def __init__(self, signals: Any, signal_n: int | None = None, source: str | None = None):
        table = np.asarray(signals)
        count = len(table) if table.ndim in (1, 2) else 0
        if count < 2 or count & (count - 1) or count > 2**LARGEST_N:
            raise LanguageError(
                f"A language needs one signal for each of 2^n meanings, with n from 1 to {LARGEST_N}; "
                f"this table's shape is {table.shape}."
            )
        if (
            table.dtype.kind not in "biuf"
            or (table < 0).any()
            or (table.dtype.kind == "f" and (table % 1 != 0).any())
        ):
            raise LanguageError("Signals must be whole numbers of 0 or more, or rows of bits.")
        self.n = count.bit_length() - 1
        if table.ndim == 2:
            if (table > 1).any():
                raise LanguageError("A table with a row for each meaning may hold only 0 and 1.")
            signal_n = table.shape[1]
            table = functools.reduce(
                lambda code, word: code << 1 | word.astype(np.int64), table.T, np.zeros(count, np.int64)
            )
        needed = int(table.max()).bit_length()
        self.signal_n = max(self.n, needed) if signal_n is None else signal_n
        if not max(needed, 1) <= self.signal_n <= LONGEST_SIGNAL:
            raise LanguageError(
                f"Signals must fit in their {self.signal_n} words, and have at most {LONGEST_SIGNAL}."
            )
        self.signals = table.astype(np.uint32)
        self.signals.flags.writeable = False
        self.source = source
        """The file that it was read from, if any."""

    def __getitem__(self, meaning: str) -> str:
        return format(self.signals[int(meaning, 2)], f"0{self.signal_n}b")

    def to_frame(self) -> "pd.DataFrame":
        """The columns `meaning` and `signal`, as strings of bits."""
        import pandas as pd

        meanings = np.arange(len(self.signals))
        return pd.DataFrame(
            {"meaning": bit_strings(meanings, self.n), "signal": bit_strings(self.signals, self.signal_n)}
        )

    @functools.cached_property
    def _digest(self) -> str:
        return hashlib.sha256(bytes([self.signal_n]) + self.signals.astype("<u4").tobytes()).hexdigest()[:16]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Language) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return f"language {self._digest}"


def as_language(table: Any) -> Language:
    return table if isinstance(table, Language) else Language(table)


def bit_strings(codes: np.ndarray, width: int) -> np.ndarray:
    bits = np.unpackbits(codes.astype(">u4").view(np.uint8).reshape(-1, 4), axis=1)[:, 32 - width :]
    return (bits + ord("0")).view(f"S{width}")[:, 0].astype(str)
