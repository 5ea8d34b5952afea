"""Reading and writing whole languages.

A language file has the columns `meaning` and `signal`, each a string of digits, or a column for each fact
and each word. Its alphabet is never guessed from its signals, so that a stray digit is always refused.
"""

import csv
import math
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ilm_jax.atomic import replacing
from ilm_jax.errors import LanguageError, SettingError
from ilm_jax.languages import table
from ilm_jax.languages.complete import complete_language
from ilm_jax.languages.sheets import Sheet, naming_file, read_sheet
from ilm_jax.languages.table import Language, LanguageLike, as_language
from ilm_jax.languages.utterances import Names, listed, name_and_kind

_STRINGS = (["meaning"], ["signal"])
_FACT = re.compile(r"(?:#\s*)?(?:fact|f|meaning|m)[ _.]?(\d+)", re.IGNORECASE)
_WORD = re.compile(r"(?:#\s*)?(?:word|w|signal|s)[ _.]?(\d+)", re.IGNORECASE)
_ROWS_AT_ONCE = 2**16
_AS_NUMBER = re.compile(r"\d+[.,]\d*(e\+?\d+)?|\d+e\+?\d+|\d{1,3}([., ]\d{3})+", re.IGNORECASE)
_KEEP_AS_TEXT = (
    "A spreadsheet may have read the bits as a number: format the columns as text, and save it again."
)


class _Side(NamedTuple):
    """The meanings or the signals of a file."""

    codes: np.ndarray
    width: int


def read_language(
    path: str | os.PathLike[str],
    *,
    meaning: Names | None = None,
    signal: Names | None = None,
    alphabet: int | None = None,
) -> Language:
    """Reads a language. Its rows may come in any order, and other columns are ignored.

    Args:
        meaning, signal: The columns of an experimenters' table, as `score` takes them.
        alphabet: How many symbols there are, if the file does not say.
    """
    named = named_columns(meaning, signal)
    alphabet = None if alphabet is None else table.checked_base("alphabet", alphabet)
    with naming_file(path):
        if named is None or tuple([name.lower() for name in side] for side in named) == _STRINGS:
            language = _from_language_file(path, alphabet)
        else:
            sheet = read_sheet(path, lambda _: [name_and_kind(text)[0] for text in named[0]] + named[1])
            language = complete_language(sheet, *named, alphabet)
            language.source_columns = {"meaning": ",".join(named[0]), "signal": ",".join(named[1])}
    language.source = os.path.abspath(os.path.expanduser(path))
    return language


def write_language(language: LanguageLike, path: str | os.PathLike[str]) -> None:
    """Writes a language in the form that `read_language` reads, replacing any file there."""
    language = as_language(language)
    with replacing(Path(path).expanduser()) as draft, draft.open("w", newline="") as file:
        # Quotes tell readers that strings of bits are text.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        file.write(",".join(language.columns(slice(0))) + "\n")
        for start in range(0, len(language.signals), _ROWS_AT_ONCE):
            columns = language.columns(slice(start, start + _ROWS_AT_ONCE))
            writer.writerows(zip(*(column.tolist() for column in columns.values()), strict=True))


def named_columns(meaning: Names | None, signal: Names | None) -> tuple[list[str], list[str]] | None:
    """The columns that the user named, or None for those of a language file."""
    named = listed("meaning", meaning), listed("signal", signal)
    if any(named) and not all(named):
        raise SettingError("`meaning` and `signal` go together: name the columns of both.")
    return named if all(named) else None


def language_columns(header: Sequence[str]) -> tuple[list[str], list[str]]:
    """The columns that hold a language file's meanings, and those that hold its signals."""
    facts, words = _numbered(_FACT, header), _numbered(_WORD, header)
    has_strings = {"meaning", "signal"} <= {name.lower() for name in header}
    return (facts, words) if facts and words and not has_strings else _STRINGS


def fact_columns(header: Sequence[str]) -> list[str]:
    """The columns that hold a table's meanings, in either of a language file's forms, if it has any."""
    return ["meaning"] if "meaning" in map(str.lower, header) else _numbered(_FACT, header)


def rows_in_order(sheet: Sheet, facts: list[str]) -> np.ndarray:
    """The row of each meaning in turn."""
    values = _values(sheet, facts)
    return _order(sheet, _read_side(sheet, facts, values, "meaning"), values)


def _numbered(form: re.Pattern[str], header: Sequence[str]) -> list[str]:
    numbers = {name: int(match[1]) for name in header if (match := form.fullmatch(name))}
    return sorted(numbers, key=numbers.__getitem__)


def _from_language_file(path: str | os.PathLike[str], alphabet: int | None) -> Language:
    def choose(header: Sequence[str]) -> list[str]:
        facts, words = language_columns(header)
        stated = (facts, words) != _STRINGS and "alphabet" in map(str.lower, header)
        return [*facts, *words, *["alphabet"] * stated]

    sheet = read_sheet(path, choose)
    facts, words = language_columns(list(sheet.columns))
    values = _values(sheet, facts)
    meanings = _read_side(sheet, facts, values, "meaning")
    alphabet = alphabet or _stated_alphabet(sheet) or values
    signals = _read_side(sheet, words, alphabet, "signal")
    order = _order(sheet, meanings, values)
    return Language(signals.codes[order], signals.width, values=values, alphabet=alphabet)


def _values(sheet: Sheet, facts: list[str]) -> int:
    """The base in which a whole language has about as many rows as these. One stray digit cannot raise it."""
    columns = [sheet.columns[name] for name in facts]
    if facts == ["meaning"]:
        n, symbols = max(Counter(map(len, columns[0])).most_common(1)[0][0], 1), set("".join(columns[0]))
    else:
        n, symbols = len(facts), set().union(*columns)
    largest = max(map(_symbol, symbols), default=0)
    return max(2, min(largest + 1, round(len(sheet.numbers) ** (1 / n))))


def _stated_alphabet(sheet: Sheet) -> int | None:
    cells = sheet.columns.get("alphabet", [])
    for row, cell in enumerate(cells):
        if cell != cells[0] or not 2 <= _symbol(cell) <= table.MOST_CODES:
            raise LanguageError(
                f"{sheet.where(row)} has the alphabet {cell[:40]!r}: give every row the same, 2 or more."
            )
    return _symbol(cells[0]) if cells else None


def _read_side(sheet: Sheet, names: list[str], base: int, side: str) -> _Side:
    for name in names:
        if "" in sheet.columns[name]:
            where = sheet.where(sheet.columns[name].index(""))
            raise LanguageError(f"{where} has no {name}: give every row one.")
    longest = table.longest_code(base, table.MOST_MEANINGS if side == "meaning" else table.MOST_CODES)
    advice = ", or give a larger `alphabet`" * (side == "signal")
    if names == [side]:
        return _read_strings(sheet, side, base, longest, advice)
    if len(names) > longest:
        raise LanguageError(f"the {side} has {len(names)} columns, and at most {longest} are allowed.")
    return _Side(
        table.codes_of((_read_symbols(sheet, name, base, advice) for name in names), base), len(names)
    )


def _read_symbols(sheet: Sheet, name: str, base: int, advice: str) -> np.ndarray:
    cells = sheet.columns[name]
    symbols = {cell: _symbol(cell) for cell in dict.fromkeys(cells)}
    for cell, symbol in symbols.items():
        if not 0 <= symbol < base:
            raise LanguageError(
                f"{sheet.where(cells.index(cell))}: {name} has the stray value {cell[:40]!r}. "
                f"Use only {table.symbols_below(base)}{advice}. "
                "For a table of other symbols, name its columns with `meaning` and `signal`."
            )
    return np.fromiter(map(symbols.__getitem__, cells), np.int64, len(cells))


def _symbol(cell: str) -> int:
    """The whole number in a cell, which NumPy writes as 1.000e+00, or else -1."""
    try:
        number = float(cell)
    except ValueError:
        return -1
    return int(number) if math.isfinite(number) and number.is_integer() else -1


def _read_strings(sheet: Sheet, side: str, base: int, longest: int, advice: str) -> _Side:
    cells, allowed = sheet.columns[side], "0123456789"[:base]
    unit = "bits" if base == 2 else "digits"
    for row, cell in enumerate(cells):
        if stray := cell.strip(allowed):
            remedy = f"Use only {table.symbols_below(len(allowed))}{advice * (stray[0].isdecimal())}."
            raise LanguageError(
                f"{sheet.where(row)}: the {side} {cell[:40]!r} has the stray character {stray[0]!r}. "
                + (_KEEP_AS_TEXT if _AS_NUMBER.fullmatch(cell) else remedy)
            )
        if len(cell) > longest:
            raise LanguageError(
                f"{sheet.where(row)}: the {side} has {len(cell)} {unit}, and at most {longest} are allowed."
            )
    widths = Counter(map(len, cells))
    if len(widths) > 1:
        # Read as numbers, digits lose every leading zero.
        shortened = all(cell == "0" or cell[0] != "0" for cell in cells)
        expected = max(widths) if shortened else widths.most_common(1)[0][0]
        row = next(row for row, cell in enumerate(cells) if len(cell) != expected)
        raise LanguageError(
            f"{sheet.where(row)}: the {side} {cells[row]} does not have {expected} {unit}, as others do. "
            + (_KEEP_AS_TEXT if len(cells[row]) < expected else f"Give every {side} the same length.")
        )
    digits = np.frombuffer("".join(cells).encode(), np.uint8).reshape(len(cells), -1)
    return _Side(table.codes_of((column - ord("0") for column in digits.T), base), len(cells[0]))


def _order(sheet: Sheet, meanings: _Side, values: int) -> np.ndarray:
    """The row of each meaning, which must have just one."""

    def shown(code: int) -> str:
        digits = table.digits_of(np.array([code]), meanings.width, values)[0]
        return (" " * (values > 10)).join(map(str, digits))

    found, rows, inverse = np.unique(meanings.codes, return_index=True, return_inverse=True)
    if len(found) < len(inverse):
        row = np.argmax(rows[inverse] != np.arange(len(inverse)))
        raise LanguageError(
            f"{sheet.where(row)} repeats the meaning {shown(meanings.codes[row])} "
            f"of {sheet.where(rows[inverse[row]])}: keep one."
        )
    if len(found) < values**meanings.width:
        missing = int((found == np.arange(len(found))).sum())
        where = f"after {sheet.where(rows[missing - 1])}" if missing else f"before {sheet.where(0)}"
        raise LanguageError(
            f"the meaning {shown(missing)} is missing, {where}: "
            f"all {values**meanings.width} meanings need a row."
        )
    return rows
