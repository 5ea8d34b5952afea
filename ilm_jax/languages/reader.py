"""The one reader of users' tables: text files as people really save them, and DataFrames.

It finds the columns that the caller chooses, and leaves their meaning to the caller.
"""

import array
import contextlib
import csv
import itertools
import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from ilm_jax.errors import LanguageError
from ilm_jax.languages.cells import texts

_SEPARATORS = ",;\t| "
_MOST_LINES_ABOVE_HEADER = 1000
_MOST_COLUMNS_LISTED = 60

FilePath: TypeAlias = str | os.PathLike[str]
Chooser: TypeAlias = Callable[[Sequence[str]], Sequence[str]]
"""Given a table's header, names the columns to read."""


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.names))


def read_table(source: pd.DataFrame | FilePath, choose: Chooser) -> pd.DataFrame:
    """The chosen columns, under the names that they were chosen by, without the empty rows.

    A file's cells stay text. The index says where each row came from, as in "line 7", for messages.
    """
    table = _read_frame(source, choose) if isinstance(source, pd.DataFrame) else _read_text(source, choose)
    if table.empty:
        raise LanguageError("the table has no rows.")
    return table


@contextlib.contextmanager
def naming_file(path: FilePath) -> Iterator[None]:
    """Puts the file's name in the message of anything that goes wrong with reading it."""
    try:
        yield
    except OSError as error:
        raise LanguageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise LanguageError(f"{path} is not UTF-8 text: save it as CSV UTF-8.") from None
    except (LanguageError, csv.Error) as error:
        raise LanguageError(f"{path}: {error}") from None


def _read_frame(frame: pd.DataFrame, choose: Chooser) -> pd.DataFrame:
    """A named level of the index counts as a column."""
    in_index = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.assign(**{str(name): frame.index.get_level_values(name) for name in in_index})
    places = _places(list(map(str, frame.columns)), choose, "the header")
    table = frame.iloc[:, list(places.values())].set_axis(list(places), axis=1)
    empty = np.ones(len(table), bool)
    for name in places:
        empty[empty] = [not text for text in texts(table[name][empty])]
    return table.set_axis(frame.index.to_flat_index().rename("row"))[~empty]


def _read_text(path: FilePath, choose: Chooser) -> pd.DataFrame:
    with open(os.path.expanduser(path), encoding="utf-8-sig", newline="") as file:
        top = list(itertools.islice(file, _MOST_LINES_ABOVE_HEADER))
        header = _find_header(top, choose)
        names = [name or f"column {place}" for place, name in enumerate(header.names, 1)]
        places = _places(names, choose, f"line {header.line}")
        columns: dict[str, list[str]] = {name: [] for name in places}
        lines = array.array("q")
        for line, cells in _rows(itertools.chain(top[header.line :], file), header):
            lines.append(line)
            for name, place in places.items():
                columns[name].append(cells[place])
    return pd.DataFrame(columns, pd.Index(np.asarray(lines), name="line"))


def _places(header: list[str], choose: Chooser, where: str) -> dict[str, int]:
    """Where each chosen column is. Letter case matters only where it tells two columns apart."""
    places = {}
    for name in choose(header):
        alike = [place for place, cell in enumerate(header) if _folded(cell) == _folded(name)]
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


def _folded(name: str) -> str:
    # NumPy writes "# " before a header.
    return unicodedata.normalize("NFC", name).strip().lstrip("#").strip().casefold()


def _find_header(lines: list[str], choose: Chooser) -> _Header:
    """The line, and the separator, that give every chosen column."""
    candidates = list(_ways_to_split(lines))
    matches = [
        one for one in candidates if set(map(_folded, choose(one.names))) <= set(map(_folded, one.names))
    ]
    if delimited := [header for header in matches if header.separator != " "]:
        # A title that lists the columns may stand straight above a header that has more of them.
        near = [header for header in delimited if header.line <= delimited[0].line + 2]
        return max(near, key=lambda header: header.filled)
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


def _rows(lines: Iterator[str], header: _Header) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number, and a cell for every column."""
    width, line = len(header.names), header.line
    has_letters = any(map(str.isalpha, "".join(header.names)))
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
    for row in reader:
        first_line, line = line + 1, header.line + reader.line_num
        cells = list(map(str.strip, row))
        if line > first_line and any(_holds_a_row(cell, header) for cell in row):
            raise LanguageError(f"line {first_line} opens a quotation that runs over other rows: close it.")
        if any(cells[width:]):
            raise LanguageError(f"line {line} has more cells than the header: remove the extra ones.")
        # Files that were joined end to end repeat their header.
        if not any(cells) or (has_letters and cells == header.names):
            continue
        if header.separator == " " and sum(map(bool, cells)) < header.filled:
            raise LanguageError(
                f"line {line} has too few cells, and spaces cannot show which is blank: separate with commas."
            )
        yield line, cells + [""] * (width - len(cells))


def _holds_a_row(cell: str, header: _Header) -> bool:
    return any(part.count(header.separator) >= len(header.names) - 1 for part in cell.splitlines()[1:])
