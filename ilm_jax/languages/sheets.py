"""Finding some columns in one text file as people really save it, a workbook, JSON records or a DataFrame."""

import array
import contextlib
import csv
import functools
import io
import itertools
import json
import operator
import re
import unicodedata
import warnings
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from ilm_jax.errors import LanguageError
from ilm_jax.languages.cells import text_of, texts
from ilm_jax.languages.options import Reading

WORKBOOKS, RECORDS = (".xlsx", ".xlsm"), (".json", ".jsonl", ".ndjson")
_OTHER_WORKBOOKS = (".xls", ".xlsb", ".ods", ".numbers")
NOT_TEXT = WORKBOOKS + RECORDS + _OTHER_WORKBOOKS
_SEPARATORS = ",;\t| "
_MOST_LINES_ABOVE_HEADER = 1000
_MOST_COLUMNS_LISTED = 60
_QUOTED_OR_STRESSED = re.compile(
    r"""(?<![^\t\r\n]) *(?:"(?:[^"]|"")*+"|("[^\t\r\n]*[^"\s])) *(?![^\t\r\n])"""
)

Chooser: TypeAlias = Callable[[Sequence[str]], Sequence[str]]
"""Given a table's header, names the columns to read."""
Rows: TypeAlias = Iterable[tuple[int, list[str]]]
"""Each row's number, and its cells."""


class Sheet(NamedTuple):
    header: list[str]
    chosen: pd.DataFrame


class _Header(NamedTuple):
    line: int
    separator: str
    """Empty in a workbook."""
    names: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.names))


def read_sheet(source: pd.DataFrame | Path, choose: Chooser, reading: Reading) -> Sheet:
    if isinstance(source, pd.DataFrame):
        return _read_frame(source, choose, "row")
    if source.suffix.lower() in _OTHER_WORKBOOKS:
        raise LanguageError("this kind of workbook cannot be read: save it as .xlsx or CSV.")
    if source.suffix.lower() in WORKBOOKS:
        return _read_workbook(source, choose, reading.sheet)
    with text_lines(source, reading) as lines:
        if source.suffix.lower() in RECORDS:
            return _read_frame(_records("".join(lines), source.suffix.lower() != ".json"), choose, "record")
        top = list(itertools.islice(lines, _MOST_LINES_ABOVE_HEADER))
        header = _find_header(list(_ways_to_split(top)), choose)
        return _collect(_split(itertools.chain(top[header.line :], lines), header), header, choose, "line")


@contextlib.contextmanager
def text_lines(path: Path, reading: Reading) -> Iterator[Iterator[str]]:
    try:
        with path.open(encoding=reading.encoding or "utf-8", newline="") as file:
            yield itertools.chain([file.readline().removeprefix("\ufeff")], file)
    except UnicodeError:
        raise LanguageError(
            f"this is not {reading.encoding or 'UTF-8'} text: save it as CSV UTF-8, or say what it is, "
            "as with `encoding=cp1252` or `encoding=utf-16`."
        ) from None


def _read_frame(frame: pd.DataFrame, choose: Chooser, unit: str) -> Sheet:
    """A named level of the index counts as a column."""
    in_index = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.assign(**{str(name): frame.index.get_level_values(name) for name in in_index})
    header = list(map(str, frame.columns))
    places = _places(header, choose, "the header")
    table = frame.iloc[:, list(places.values())].set_axis(list(places), axis=1)
    # In a lone column, an empty row is a blank cell.
    empty = np.full(len(table), len(places) > 1)
    for name in places:
        empty[empty] = [not text for text in texts(table[name][empty])]
    return Sheet(header, table.set_axis(frame.index.to_flat_index().rename(unit))[~empty])


def _records(text: str, one_to_a_line: bool) -> pd.DataFrame:
    """Numbers stay text, and a field inside another is named as in response.word."""
    if one_to_a_line:
        text = "[" + re.sub(r"\}(?=\s*\n\s*\{)", "},", text) + "]"
    try:
        records = json.loads(text, parse_int=str, parse_float=str)
    except json.JSONDecodeError as error:
        remedy = "mend it or, if it has a record on each line, name it .jsonl"
        raise LanguageError(f"line {error.lineno} is not JSON ({error.msg}): {remedy}.") from None
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise LanguageError('this is not a list of records: save it as [{"shape": "ring", "word": "ka"}].')
    is_nested = dict in {type(value) for record in records for value in record.values()}
    frame = pd.json_normalize(records) if is_nested else pd.DataFrame(records)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def _read_workbook(path: Path, choose: Chooser, title: str | None) -> Sheet:
    """Reads the sheet with that title, or else the only one that has the columns."""
    import openpyxl

    def rows(name: str) -> Rows:
        book[name].reset_dimensions()  # Some programs state them wrongly.
        for line, row in enumerate(book[name].values, 1):
            yield line, ["" if cell is None else text_of(cell) for cell in row]

    def header(name: str) -> _Header:
        top = itertools.islice(rows(name), _MOST_LINES_ABOVE_HEADER)
        return _find_header([_Header(line, "", cells) for line, cells in top if any(cells)], choose)

    try:
        # openpyxl warns of the styles and charts that it leaves out.
        with path.open("rb") as file, warnings.catch_warnings(action="ignore", category=UserWarning):
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            titles = [sheet.title for sheet in book.worksheets]
            headers = {name: header(name) for name in titles if title in (None, name.strip())}
            suitable = [name for name in headers if _has_columns(headers[name], choose)] or list(headers)[:1]
            if len(suitable) != 1:
                raise LanguageError(
                    f"choose one of its sheets with `sheet`: {', '.join(suitable or titles)}."
                )
            found = headers[suitable[0]]
            return _collect(itertools.islice(rows(suitable[0]), found.line, None), found, choose, "row")
    except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError):
        raise LanguageError("this is not a whole Excel workbook: save it again, as .xlsx or CSV.") from None


def _places(header: list[str], choose: Chooser, where: str) -> dict[str, int]:
    """Where each chosen column is. Letter case matters only where it tells two columns apart."""
    places = {}
    for name in choose(header):
        alike = [place for place, cell in enumerate(header) if folded(cell) == folded(name)]
        found = [place for place in alike if header[place] == name] or alike
        if len(found) > 1:
            raise LanguageError(f"{where} names a column twice: keep one {name} column.")
        if not found:
            raise _no_column(name, header)
        places[name] = found[0]
    return places


def _no_column(name: str, header: list[str]) -> LanguageError:
    names = ", ".join(cell[:40] for cell in header[:_MOST_COLUMNS_LISTED])
    names += ", ..." * (len(header) > _MOST_COLUMNS_LISTED)
    remedy = "put the header meaning,signal above the rows, or name other columns with `meaning` and `signal`"
    return LanguageError(
        f"no column is named {name!r}{f': {remedy}' * (name in ('meaning', 'signal'))}. "
        + (f"Its columns are: {names}." if names else "It is empty.")
    )


def folded(name: str) -> str:
    # NumPy writes "# " before a header.
    return unicodedata.normalize("NFC", name).strip().lstrip("#").strip().casefold()


def _has_columns(header: _Header, choose: Chooser) -> bool:
    return set(map(folded, choose(header.names))) <= set(map(folded, header.names))


def _find_header(candidates: list[_Header], choose: Chooser) -> _Header:
    """The line, and the separator, that give every chosen column."""
    matches = []
    for place, header in enumerate(candidates):
        if not _has_columns(header, choose):
            continue
        if header.separator != " ":
            # A title that lists the columns may stand straight above a header that has more of them.
            near = (one for one in candidates[place:] if one.line <= header.line + 2 and one.separator != " ")
            return max((one for one in near if _has_columns(one, choose)), key=lambda one: one.filled)
        matches.append(header)
    if matches:
        # Split at spaces, a title could name the columns too, among its other words.
        return min(matches, key=lambda header: header.filled)
    # The message will list the columns of the likeliest header: the first line with the commonest shape.
    shapes = Counter((header.separator, len(header.names)) for header in candidates if header.filled > 1)
    return max(
        candidates,
        key=lambda header: (shapes[header.separator, len(header.names)], header.filled),
        default=_Header(0, ",", []),
    )


def _ways_to_split(lines: list[str]) -> Iterator[_Header]:
    for (line, text), separator in itertools.product(enumerate(lines, 1), _SEPARATORS):
        cells = next(csv.reader([text.removeprefix("# ")], delimiter=separator, skipinitialspace=True), [])
        if any(names := [cell.strip() for cell in cells]):
            yield _Header(line, separator, [names[0].removeprefix("# "), *names[1:]])


def _split(lines: Iterable[str], header: _Header) -> Rows:
    def escaped(cell: re.Match[str]) -> str:
        return '"' + cell[1].replace('"', '""') + '"' if cell[1] else cell[0]

    if header.separator == "\t":
        # Here a quotation mark that does not enclose its cell is text, such as X-SAMPA's mark of stress.
        text = "".join(lines)
        lines = io.StringIO(_QUOTED_OR_STRESSED.sub(escaped, text) if '"' in text else text, newline="")
    padding = re.compile(rf'" +(?=[{header.separator}\r\n]|$)')
    unpadded = (padding.sub('"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(unpadded, delimiter=header.separator, skipinitialspace=True, strict=True)
    line = header.line
    try:
        for row in reader:
            first_line, line = line + 1, header.line + reader.line_num
            if line > first_line and any(_holds_a_row(cell, header) for cell in row):
                raise LanguageError(
                    f"line {first_line} opens a quotation that runs over other rows: close it."
                )
            yield line, row
    except csv.Error:
        raise LanguageError(
            f"line {line + 1} opens a quotation that does not end with its cell: close it there or, "
            "if the mark is part of a word, separate the columns with tabs."
        ) from None


def _collect(rows: Rows, header: _Header, choose: Chooser, unit: str) -> Sheet:
    names = [name or f"column {place}" for place, name in enumerate(header.names, 1)]
    places = _places(names, choose, f"{unit} {header.line}")
    width, suspects, is_spaced = len(names), ("", header.names[0]), header.separator == " "
    # itemgetter gives a tuple only of two or more.
    chosen = operator.itemgetter(*places.values(), *[0] * (len(places) < 2))
    # Cells that recur share one string, which saves most of the memory.
    stripped = functools.lru_cache(2**12)(str.strip)
    lines, cells, last_filled = array.array("q"), list[str](), 0
    for line, row in rows:
        if len(row) != width or row[0].strip() in suspects or is_spaced:
            row = _evened(row, header, f"{unit} {line}")
            # In a lone column, an empty row is a blank cell, unless it comes after the last.
            if not row and header.filled > 1:
                continue
        lines.append(line)
        cells.extend(map(stripped, chosen(row or [""] * width)))
        last_filled = len(lines) if row else last_filled
    columns = {name: pd.Series(cells[start :: max(len(places), 2)]) for start, name in enumerate(places)}
    table = pd.DataFrame(columns, copy=False).set_axis(pd.Index(np.asarray(lines), name=unit))
    return Sheet(names, table.iloc[:last_filled])


def _evened(row: list[str], header: _Header, where: str) -> list[str]:
    """A cell for every column, or none if the row holds no data."""
    cells, width = list(map(str.strip, row)), len(header.names)
    # A workbook's cells cannot slip into the wrong column, so notes beside its table do no harm.
    if any(cells[width:]) and header.separator:
        raise LanguageError(f"{where} has more cells than the header: remove the extra ones.")
    cells = cells[:width] + [""] * (width - len(cells))
    # Files that were joined end to end repeat their header.
    if not any(cells) or (cells == header.names and any(map(str.isalpha, "".join(cells)))):
        return []
    if header.separator == " " and sum(map(bool, cells)) < header.filled:
        raise LanguageError(
            f"{where} has too few cells, and spaces cannot show which is blank: separate with commas."
        )
    return cells


def _holds_a_row(cell: str, header: _Header) -> bool:
    return any(part.count(header.separator) >= len(header.names) - 1 for part in cell.splitlines()[1:])
