"""A table in which each row is an utterance: some columns give its meaning, and others its signal."""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from ilm_jax.errors import LanguageError, SettingError
from ilm_jax.languages import cells
from ilm_jax.languages.facts import Fact, fact_for_each_digit, facts_in, name_and_kind
from ilm_jax.languages.language import Language, digits_of
from ilm_jax.languages.options import Reading
from ilm_jax.languages.signals import signals_in

_FACT = re.compile(r"(?:#\s*)?(?:fact|f|meaning|m)[ _.]?(\d+)", re.IGNORECASE)
_WORD = re.compile(r"(?:#\s*)?(?:word|w|signal|s)[ _.]?(\d+)", re.IGNORECASE)

Names: TypeAlias = str | Sequence[str]
"""Some columns, as a list or with commas between them."""


class Columns(NamedTuple):
    """Where a table keeps its meanings and its signals. A name may end in a kind, as Size:numeric does."""

    meaning: list[str]
    signal: list[str]

    @property
    def names(self) -> list[str]:
        return [*(name_and_kind(text)[0] for text in self.meaning), *self.signal]


DIGIT_STRINGS = Columns(["meaning"], ["signal"])


class Utterances(NamedTuple):
    facts: list[Fact]
    """There are none if rows correspond only by their order."""
    columns: list[Fact]
    """The meanings' columns as they were given, before any was taken apart into facts."""
    meanings: np.ndarray
    """A number for each row's meaning. Its order is that of the facts' values."""
    forms: np.ndarray
    """The distinct signals in order: each is a row of digits, or text with a character for each symbol."""
    signals: np.ndarray
    """Each row's place among them, or BLANK."""
    spelled: Callable[[Any], Sequence] = tuple
    """Gives a form as the user knows it: a word, or a tuple of symbols."""

    def lengths(self, rows: np.ndarray) -> np.ndarray:
        if self.forms.ndim == 2:
            return np.full(len(rows), self.forms.shape[1])
        return np.fromiter(map(len, self.forms[self.signals[rows]]), int, len(rows))

    def symbols(self, rows: np.ndarray) -> np.ndarray:
        """A number for each symbol of these rows' signals, end to end."""
        forms = self.forms[self.signals[rows]]
        if forms.ndim == 2:
            return forms.ravel()
        return np.frombuffer("".join(forms).encode("utf-32-le", "surrogatepass"), "<u4")

    def words(self, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """A table's signals of one length, as a row of numbers for each word, and the symbols for those."""
        used, codes = np.unique(self.symbols(rows), return_inverse=True)
        return codes.reshape(len(rows), -1).T, [self.spelled(chr(number))[0] for number in used]

    def describe(self, codes: Iterable[int]) -> str:
        """The meaning whose facts have these codes, for a message."""
        parts = (f"{fact.name}={fact.values[code]}" for fact, code in zip(self.facts, codes, strict=True))
        return f"({', '.join(parts)})"

    def require_one_length(self, table: pd.DataFrame, rows: np.ndarray, remedy: str) -> None:
        lengths = self.lengths(rows)
        usual = np.bincount(lengths, minlength=1).argmax()
        if (lengths != usual).any():
            row = rows[lengths != usual].min()
            form = self.forms[self.signals[row]]
            raise LanguageError(
                f"{cells.where(table, row)}: the signal {self.spelled(form[:40])!r} has length {len(form)}, "
                f"where others have {usual}: {remedy}."
            )


def listed(setting: str, names: Names | None) -> list[str]:
    parts = [] if names is None else names.split(",") if isinstance(names, str) else names
    result = [name for part in parts if (name := str(part).strip())]
    if len({name_and_kind(name)[0].casefold() for name in result}) < len(result):
        raise SettingError(f"`{setting}={','.join(result)}` names a column twice: name each once.")
    return result


def named_columns(meaning: Names | None, signal: Names | None) -> Columns | None:
    """The columns that the user named, if any."""
    named = Columns(listed("meaning", meaning), listed("signal", signal))
    if named.meaning and not named.signal:
        raise SettingError("`meaning` and `signal` go together: name the columns of both.")
    return named if named.signal else None


def language_columns(header: Iterable[str]) -> Columns:
    """Those of a language file: two strings of digits, or else a column for each fact and each word."""
    has_strings = {"meaning", "signal"} <= set(map(str.lower, header))
    columns = numbered_columns(header)
    return columns if all(columns) and not has_strings else DIGIT_STRINGS


def numbered_columns(header: Iterable[str]) -> Columns:
    """Those with names such as fact1 and word1, in the order of their numbers."""

    def matching(form: re.Pattern[str]) -> list[str]:
        numbers = {name: int(match[1]) for name in header if (match := form.fullmatch(name))}
        return sorted(numbers, key=numbers.__getitem__)

    return Columns(matching(_FACT), matching(_WORD))


def utterances_in(table: pd.DataFrame, named: Columns | None, reading: Reading) -> Utterances:
    """If no columns are named, they are those of a language file."""
    meaning, signal = named or language_columns(table.columns)
    columns, facts = facts_in(table, meaning, reading.case)
    is_one_string = [text.lower() for text in meaning] == DIGIT_STRINGS.meaning and len(facts) == 1
    if is_one_string and not (named and any(str(value).strip("01") for value in columns[0].values)):
        columns = facts = fact_for_each_digit(table[meaning[0]])
    meanings = combined([np.zeros(len(table), int), *(fact.codes for fact in facts)])
    return Utterances(facts, columns, meanings, *signals_in(table[signal], reading))


def utterances_of(language: Language) -> Utterances:
    meanings = np.arange(len(language.signals))
    facts = [
        Fact(f"fact{place}", "plain", range(language.values), row)
        for place, row in enumerate(digits_of(meanings, language.n, language.values).T, 1)
    ]
    codes, signals = np.unique(language.signals, return_inverse=True)
    return Utterances(facts, facts, meanings, digits_of(codes, language.signal_n, language.alphabet), signals)


def combined(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Numbers the combinations that occur in some columns of codes, with the first column highest."""
    result = columns[0]
    for codes in columns[1:]:
        result = pd.factorize(result * (int(codes.max()) + 1) + codes, sort=True)[0]
    return result


def unrepeated(
    table: pd.DataFrame, keys: np.ndarray, reading: Reading, describe: Callable[[int], str], remedy: str
) -> np.ndarray:
    """One row for each key, which may recur only if the user said so. `describe` gives a row's meaning."""
    if reading.repeats == "last":
        return np.flatnonzero(~pd.Index(keys).duplicated("last"))
    for row in np.flatnonzero(pd.Index(keys).duplicated())[:1]:
        earlier = cells.where(table, np.argmax(keys == keys[row]))
        raise LanguageError(
            f"{cells.where(table, row)} repeats the meaning {describe(int(row))} of {earlier}: {remedy}, "
            "or say `repeats=last`."
        )
    return np.arange(len(keys))
