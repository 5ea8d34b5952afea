"""A table in which each row is an utterance: some columns give its meaning, and others its signal."""

import itertools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from ilm_jax.errors import LanguageError, SettingError
from ilm_jax.languages import cells
from ilm_jax.languages.table import Language, digits_of

BLANK = -1
_FACT_KINDS = ("circular", "numeric")
_LISTS = (list, tuple, np.ndarray)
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
        return [*(_name_and_kind(text)[0] for text in self.meaning), *self.signal]


DIGIT_STRINGS = Columns(["meaning"], ["signal"])


class Fact(NamedTuple):
    """One column of the meanings."""

    name: str
    kind: str
    values: Sequence[object]
    """Its distinct values in order: numbers, unless its kind is plain."""
    codes: np.ndarray
    """Each row's place among them."""


class Utterances(NamedTuple):
    facts: list[Fact]
    meanings: np.ndarray
    """A number for each row's meaning. Its order is that of the facts' values."""
    forms: np.ndarray
    """The distinct signals in order: each is text, a tuple of symbols, or a row of digits."""
    signals: np.ndarray
    """Each row's place among them, or BLANK."""

    def lengths(self, rows: np.ndarray) -> np.ndarray:
        if self.forms.ndim == 2:
            return np.full(len(rows), self.forms.shape[1])
        return np.fromiter(map(len, self.forms[self.signals[rows]]), int, len(rows))

    def words(self, rows: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """The signals of rows that have one length, as a row of numbers for each word, and their symbols."""
        forms = self.forms[self.signals[rows]]
        if forms.ndim == 2:
            return forms.T, []
        codes, symbols = pd.factorize(np.fromiter(itertools.chain.from_iterable(forms), object), sort=True)
        return codes.reshape(len(rows), -1).T, list(symbols)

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
                f"{cells.where(table, row)}: the signal {form[:40]!r} has length {len(form)}, "
                f"where others have {usual}: {remedy}."
            )


def listed(setting: str, names: Names | None) -> list[str]:
    parts = [] if names is None else names.split(",") if isinstance(names, str) else names
    result = [name for part in parts if (name := str(part).strip())]
    if len({_name_and_kind(name)[0].casefold() for name in result}) < len(result):
        raise SettingError(f"`{setting}={','.join(result)}` names a column twice: name each once.")
    return result


def named_columns(meaning: Names | None, signal: Names | None) -> Columns | None:
    """The columns that the user named, if any."""
    named = Columns(listed("meaning", meaning), listed("signal", signal))
    if any(named) and not all(named):
        raise SettingError("`meaning` and `signal` go together: name the columns of both.")
    return named if all(named) else None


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


def utterances_in(table: pd.DataFrame, named: Columns | None) -> Utterances:
    """If no columns are named, they are those of a language file."""
    meaning, signal = named or language_columns(table.columns)
    facts = [_fact(table[name], kind) for name, kind in map(_name_and_kind, meaning)]
    is_one_string = [text.lower() for text in meaning] == DIGIT_STRINGS.meaning
    if is_one_string and not (named and any(str(value).strip("01") for value in facts[0].values)):
        facts = _fact_for_each_digit(table[meaning[0]])
    return Utterances(facts, combined([fact.codes for fact in facts]), *_signals(table[signal]))


def utterances_of(language: Language) -> Utterances:
    meanings = np.arange(len(language.signals))
    facts = [
        Fact(f"fact{place}", "plain", range(language.values), row)
        for place, row in enumerate(digits_of(meanings, language.n, language.values).T, 1)
    ]
    codes, signals = np.unique(language.signals, return_inverse=True)
    return Utterances(facts, meanings, digits_of(codes, language.signal_n, language.alphabet), signals)


def combined(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Numbers the combinations that occur in some columns of codes, with the first column highest."""
    result = columns[0]
    for codes in columns[1:]:
        result = np.unique(result * (int(codes.max()) + 1) + codes, return_inverse=True)[1]
    return result


def refuse_repeats(
    table: pd.DataFrame, keys: np.ndarray, describe: Callable[[int], str], remedy: str
) -> None:
    """Each row needs a key of its own. `describe` gives a row's meaning."""
    for row in np.flatnonzero(pd.Index(keys).duplicated())[:1]:
        earlier = cells.where(table, np.argmax(keys == keys[row]))
        raise LanguageError(
            f"{cells.where(table, row)} repeats the meaning {describe(row)} of {earlier}: {remedy}."
        )


def _name_and_kind(text: str) -> tuple[str, str]:
    """
    >>> _name_and_kind("Angle:circular"), _name_and_kind("Q1:shape")
    (('Angle', 'circular'), ('Q1:shape', 'plain'))
    """
    name, _, kind = text.rpartition(":")
    kind = kind.strip().lower()
    return (name.strip(), kind) if name and kind in _FACT_KINDS else (text, "plain")


def _fact(column: pd.Series, kind: str) -> Fact:
    levels = cells.levels(column)
    if kind == "plain":
        return Fact(str(column.name), kind, levels.values.tolist(), levels.codes)
    numbers = cells.numbers(levels.values)
    numbers = (numbers % 360).round(10) if kind == "circular" else numbers
    return Fact(str(column.name), kind, np.unique(numbers).tolist(), levels.by(numbers).codes)


def _fact_for_each_digit(column: pd.Series) -> list[Fact]:
    labels = cells.texts(column)
    width = max(map(len, labels))
    fault = (
        f"is not {width} digits. Keep digits as text, "
        "or name the columns of another table with `meaning` and `signal`"
    )
    cells.check(column, lambda label: None if len(label) == width and label.isdecimal() else fault)
    places = (np.unique(digits, return_inverse=True) for digits in np.array(labels)[:, None].view("U1").T)
    return [Fact(f"fact{i}", "plain", values.tolist(), codes) for i, (values, codes) in enumerate(places, 1)]


def _signals(columns: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    spoken = _spoken([columns[name] for name in columns])
    forms = sorted(filter(None, set(spoken)), key=tuple)
    code_of = {form: code for code, form in enumerate(forms)}
    codes = np.fromiter((code_of.get(form, BLANK) for form in spoken), np.intp, len(spoken))
    return np.fromiter(forms, object, len(forms)), codes


def _spoken(columns: list[pd.Series]) -> Sequence[Sequence[str]]:
    """Each row's symbols: those in several columns, or else a list's items, or a word's letters."""
    texts = list(map(cells.texts, columns))
    if len(columns) > 1:
        return [tuple(filter(None, row)) for row in zip(*texts, strict=True)]
    given = columns[0].tolist()
    if not any(issubclass(kind, _LISTS) for kind in set(map(type, given))):
        return texts[0]
    lists = (cell if isinstance(cell, _LISTS) else [text] for cell, text in zip(given, texts[0], strict=True))
    # A space may be one of a list's symbols.
    return [tuple(filter(None, (cells.text_of(item) or str(item) for item in items))) for items in lists]
