"""An experimenters' table: a row for each utterance, with columns for its meaning and its signal."""

import functools
import itertools
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from ilm_jax.errors import LanguageError, SettingError
from ilm_jax.languages import cells
from ilm_jax.languages.sheets import Sheet
from ilm_jax.languages.table import Language, digits_of

KINDS = ("circular", "numeric")
BLANK = -1
_LISTS = (list, tuple, np.ndarray)

Names: TypeAlias = str | Sequence[str]
"""Some columns, as a list or with commas between them."""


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
        spoken = list(itertools.chain.from_iterable(forms))
        symbols = sorted(set(spoken))
        code_of = {symbol: code for code, symbol in enumerate(symbols)}
        codes = np.fromiter(map(code_of.__getitem__, spoken), np.int32, len(spoken))
        return codes.reshape(len(rows), -1).T, symbols

    def describe(self, codes: Sequence[int]) -> str:
        """The meaning whose facts have these codes, for a message."""
        return ", ".join(
            f"{fact.name}={fact.values[code]}" for fact, code in zip(self.facts, codes, strict=True)
        )

    def refuse_repeats(self, rows: np.ndarray, sheet: Sheet, remedy: str) -> None:
        rows = np.sort(rows)
        _, first, inverse = np.unique(self.meanings[rows], return_index=True, return_inverse=True)
        if len(first) < len(rows):
            earlier = rows[first[inverse]]
            place = np.argmax(earlier != rows)
            meaning = self.describe([fact.codes[rows[place]] for fact in self.facts])
            raise LanguageError(
                f"{sheet.where(rows[place])} repeats the meaning of {sheet.where(earlier[place])} "
                f"({meaning}): {remedy}."
            )

    def refuse_unequal_lengths(self, rows: np.ndarray, sheet: Sheet, remedy: str) -> None:
        lengths = self.lengths(rows)
        usual = np.bincount(lengths, minlength=1).argmax()
        if (lengths != usual).any():
            row = rows[lengths != usual].min()
            form = self.forms[self.signals[row]]
            raise LanguageError(
                f"{sheet.where(row)}: the signal {form[:40]!r} has length {len(form)}, "
                f"where others have {usual}: {remedy}."
            )


def listed(setting: str, names: Names | None) -> list[str]:
    """The names of some columns."""
    if names is None:
        return []
    parts = names.split(",") if isinstance(names, str) else names
    result = [name for part in parts if (name := str(part).strip())]
    if len({name_and_kind(name)[0].casefold() for name in result}) < len(result):
        raise SettingError(f"`{setting}={','.join(result)}` names a column twice: name each once.")
    return result


def name_and_kind(text: str) -> tuple[str, str]:
    """
    >>> name_and_kind("Angle:circular"), name_and_kind("Q1:shape")
    (('Angle', 'circular'), ('Q1:shape', 'plain'))
    """
    name, _, kind = text.rpartition(":")
    kind = kind.strip().lower()
    return (name.strip(), kind) if name and kind in KINDS else (text, "plain")


def utterances_in(
    sheet: Sheet, meaning: Sequence[str], signal: Sequence[str], named: bool = True
) -> Utterances:
    """`named` is whether the user chose the columns. If not, they are a language file's."""
    facts = [_fact(sheet, *name_and_kind(text)) for text in meaning]
    if [(fact.name.lower(), fact.kind) for fact in facts] == [("meaning", "plain")]:
        is_bits = not any(cell.strip("01") for cell in sheet.columns[facts[0].name])
        facts = _digits(facts[0], sheet) if is_bits or not named else facts
    return Utterances(facts, combined([fact.codes for fact in facts]), *_signals(sheet, signal))


def utterances_of(language: Language, meanings: np.ndarray) -> Utterances:
    """A row for each of some meanings of a simulated language."""
    digits = digits_of(meanings, language.n, language.values).T
    facts = [
        Fact(f"fact{place}", "plain", range(language.values), row) for place, row in enumerate(digits, 1)
    ]
    codes, signals = np.unique(language.signals[meanings], return_inverse=True)
    return Utterances(facts, meanings, digits_of(codes, language.signal_n, language.alphabet), signals)


def combined(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Numbers the combinations that occur in some columns of codes, with the first column highest."""
    result = columns[0]
    for codes in columns[1:]:
        result = np.unique(result * (int(codes.max()) + 1) + codes, return_inverse=True)[1]
    return result


def _fact(sheet: Sheet, name: str, kind: str) -> Fact:
    column = cells.filled(sheet, name)
    if kind == "plain":
        values: Sequence[object] = column.labels
        if name in sheet.originals:
            values = sheet.originals[name].iloc[np.unique(column.codes, return_index=True)[1]].tolist()
        return Fact(name, kind, values, column.codes)
    numbers = cells.numbers(sheet, name, column)
    column, numbers = cells.merged(column, (numbers % 360).round(10) if kind == "circular" else numbers)
    return Fact(name, kind, numbers.tolist(), column.codes)


def _digits(column: Fact, sheet: Sheet) -> list[Fact]:
    """The `meaning` column of a language file holds a digit for each fact."""
    labels = [str(label) for label in column.values]
    width = max(map(len, labels))
    for code, label in enumerate(labels):
        if len(label) < width or not label.isdecimal():
            raise LanguageError(
                f"{sheet.where(np.argmax(column.codes == code))}: the meaning {label} is not {width} digits. "
                "Keep digits as text, or name the columns of another table with `meaning` and `signal`."
            )
    places = [cells.levels([label[place] for label in labels]) for place in range(width)]
    return [
        Fact(f"fact{number}", "plain", digit.labels, digit.codes[column.codes])
        for number, digit in enumerate(places, 1)
    ]


def _signals(sheet: Sheet, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    spoken = _spoken(sheet, names)
    forms = sorted(filter(None, set(spoken)), key=tuple)
    code_of = {form: code for code, form in enumerate(forms)}
    codes = np.fromiter((code_of.get(form, BLANK) for form in spoken), np.intp, len(spoken))
    return np.fromiter(forms, object, len(forms)), codes


def _spoken(sheet: Sheet, names: Sequence[str]) -> Sequence[Sequence[str]]:
    """One column holds words or lists of symbols. Each of several columns holds a symbol, or nothing."""
    composed = functools.partial(unicodedata.normalize, "NFC")
    rows: Iterable[Iterable[object]] = zip(*(sheet.columns[name] for name in names), strict=True)
    if len(names) == 1:
        given = sheet.originals[names[0]].tolist() if sheet.originals else []
        if not any(issubclass(kind, _LISTS) for kind in set(map(type, given))):
            return list(map(composed, sheet.columns[names[0]]))
        rows = (cell if isinstance(cell, _LISTS) else text for cell, text in zip(given, rows, strict=True))
    return [tuple(filter(None, (composed(str(symbol)) for symbol in row))) for row in rows]
