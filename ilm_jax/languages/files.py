"""Language files: a CSV with the columns `meaning` and `signal`, each a string of bits."""

import csv
import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ilm_jax.atomic import replacing
from ilm_jax.errors import LanguageError
from ilm_jax.languages.table import LARGEST_N, LONGEST_SIGNAL, Language, as_language

_COLUMNS = ("meaning", "signal")
_SEPARATORS = ",;\t| "
_ROWS_AT_ONCE = 2**16
_AS_NUMBER = re.compile(r"\d+[.,]\d*(e\+?\d+)?|\d+e\+?\d+|\d{1,3}([., ]\d{3})+", re.IGNORECASE)
_KEEP_AS_TEXT = (
    "A spreadsheet may have read the bits as a number: format the columns as text, and save it again."
)


class _Column(NamedTuple):
    name: str
    codes: list[int]
    widths: list[int]


def read_language(path: str | os.PathLike[str]) -> Language:
    """Reads a language. Its rows may come in any order, and other columns are ignored."""
    lines: list[int] = []
    meanings, signals = columns = [_Column(name, [], []) for name in _COLUMNS]
    try:
        with open(path, encoding="utf-8-sig", newline="") as file:
            for line, cells in _rows(file):
                lines.append(line)
                for column, cell in zip(columns, cells, strict=True):
                    column.codes.append(_parse(line, column.name, cell))
                    column.widths.append(len(cell))
        if not lines:
            raise LanguageError("there are no rows below the header.")
        n, signal_n = (_common_width(column, lines) for column in columns)
        return Language(_in_order(meanings.codes, signals.codes, lines, n), signal_n, os.path.abspath(path))
    except OSError as error:
        raise LanguageError(f"Cannot read the language file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise LanguageError(f"{path} is not UTF-8 text: save it as CSV UTF-8.") from None
    except (LanguageError, csv.Error) as error:
        raise LanguageError(f"{path}: {error}") from None


def write_language(language: Any, path: str | os.PathLike[str]) -> None:
    """Writes a language in the form that `read_language` reads, replacing any file there."""
    language = as_language(language)
    with replacing(Path(path).expanduser()) as draft, draft.open("w", newline="") as file:
        # Quotes tell readers that strings of bits are text.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        file.write(",".join(language.columns(slice(0))) + "\n")
        for start in range(0, len(language.signals), _ROWS_AT_ONCE):
            columns = language.columns(slice(start, start + _ROWS_AT_ONCE))
            writer.writerows(zip(*(column.tolist() for column in columns.values()), strict=True))


def _rows(file: Iterator[str]) -> Iterator[tuple[int, list[str]]]:
    """Each pair's line number and cells."""
    header_line, separator, header = _find_header(file)
    places = [header.index(name) for name in _COLUMNS]
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
    for row in reader:
        line, cells = header_line + reader.line_num, [cell.strip() for cell in row]
        if any(cells[len(header) :]):
            raise LanguageError(f"line {line} has more cells than the header: remove the extra ones.")
        if any(cells):
            yield line, [cells[place] if place < len(cells) else "" for place in places]


def _find_header(file: Iterator[str]) -> tuple[int, str, list[str]]:
    """The first line that names both columns, with the separator under which it does."""
    for line, text in enumerate(file, 1):
        for separator in _SEPARATORS:
            header = [
                cell.strip().lower()
                for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
            ]
            # Split at spaces, a title could name both columns too.
            if set(_COLUMNS) <= set(header) and (separator != " " or set(header) <= {*_COLUMNS, ""}):
                if any(header.count(name) > 1 for name in _COLUMNS):
                    raise LanguageError(
                        f"line {line} names a column twice: keep one meaning and one signal column."
                    )
                return line, separator, header
    raise LanguageError("no line names the columns: put the header meaning,signal above the rows.")


def _parse(line: int, name: str, cell: str) -> int:
    if not cell:
        raise LanguageError(f"line {line} has no {name}: give every row both a meaning and a signal.")
    if cell.strip("01"):
        advice = _KEEP_AS_TEXT if _AS_NUMBER.fullmatch(cell) else "Use only 0 and 1."
        raise LanguageError(
            f"line {line}: the {name} {cell[:40]!r} has the stray character {cell.strip('01')[0]!r}. {advice}"
        )
    longest = LARGEST_N if name == "meaning" else LONGEST_SIGNAL
    if len(cell) > longest:
        raise LanguageError(
            f"line {line}: the {name} has {len(cell)} bits, and at most {longest} are allowed."
        )
    return int(cell, 2)


def _common_width(column: _Column, lines: list[int]) -> int:
    widths = Counter(column.widths)
    if len(widths) == 1:
        return column.widths[0]
    longest = max(widths)
    # Read as numbers, bits lose every leading zero.
    shortened = all(
        width == max(code.bit_length(), 1) for code, width in zip(column.codes, column.widths, strict=True)
    )
    expected = longest if shortened else widths.most_common(1)[0][0]
    odd = next(place for place, width in enumerate(column.widths) if width != expected)
    advice = _KEEP_AS_TEXT if column.widths[odd] < expected else f"Give every {column.name} the same length."
    bits = format(column.codes[odd], f"0{column.widths[odd]}b")
    raise LanguageError(
        f"line {lines[odd]}: the {column.name} {bits} does not have {expected} bits, as others do. {advice}"
    )


def _in_order(meanings: list[int], signals: list[int], lines: list[int], n: int) -> np.ndarray:
    line_of: dict[int, int] = {}
    for meaning, line in zip(meanings, lines, strict=True):
        if line_of.setdefault(meaning, line) != line:
            raise LanguageError(
                f"line {line} repeats the meaning {meaning:0{n}b} of line {line_of[meaning]}: keep one."
            )
    if len(line_of) < 2**n:
        missing = next(meaning for meaning in range(2**n) if meaning not in line_of)
        where = f"after line {line_of[missing - 1]}" if missing else f"before line {lines[0]}"
        raise LanguageError(
            f"the meaning {missing:0{n}b} is missing, {where}: all {2**n} meanings need a signal."
        )
    return np.array(signals)[np.argsort(meanings)]
