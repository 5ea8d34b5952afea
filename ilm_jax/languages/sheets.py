"""Finding named columns in a table: a text file as people really save it, or a DataFrame."""

import array
import contextlib
import csv
import itertools
import operator
import os
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, NamedTuple, SupportsIndex, TypeAlias

from ilm_jax.errors import LanguageError

if TYPE_CHECKING:
    import pandas as pd

_SEPARATORS = ",;\t| "
_MOST_LINES_ABOVE = 1000
_MOST_LISTED = 60

Chooser: TypeAlias = Callable[[Sequence[str]], Sequence[str]]
"""Given a table's header, names the columns to read."""


class Sheet(NamedTuple):
    """The chosen columns' cells, and what to call each row in a message."""

    columns: dict[str, list[str]]
    numbers: Sequence[object]
    row_word: str = "line"
    originals: "Mapping[str, pd.Series]" = MappingProxyType({})
    """The same columns with their own types, if they came from a DataFrame."""

    def where(self, row: SupportsIndex) -> str:
        return f"{self.row_word} {self.numbers[operator.index(row)]}"


class _Header(NamedTuple):
    line: int
    separator: str
    names: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.names))


@contextlib.contextmanager
def naming_file(path: str | os.PathLike[str]) -> Iterator[None]:
    """Puts a file's name in the message of anything that goes wrong with reading it."""
    try:
        yield
    except OSError as error:
        raise LanguageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise LanguageError(f"{path} is not UTF-8 text: save it as CSV UTF-8.") from None
    except (LanguageError, csv.Error) as error:
        raise LanguageError(f"{path}: {error}") from None


def read_sheet(path: str | os.PathLike[str], choose: Chooser) -> Sheet:
    """Reads the chosen columns of a delimited text file. Every cell stays text."""
    with open(os.path.expanduser(path), encoding="utf-8-sig", newline="") as file:
        top = list(itertools.islice(file, _MOST_LINES_ABOVE))
        header = _find_header(top, choose)
        names = [name or f"column {place}" for place, name in enumerate(header.names, 1)]
        places = {name: place_of(name, names, f"line {header.line}") for name in choose(names)}
        columns: dict[str, list[str]] = {name: [] for name in places}
        lines = array.array("q")
        for line, cells in _rows(itertools.chain(top[header.line :], file), header):
            lines.append(line)
            for name, place in places.items():
                columns[name].append(cells[place])
    if not lines:
        raise LanguageError("there are no rows below the header.")
    return Sheet(columns, lines)


def place_of(name: str, header: Sequence[str], where: str) -> int:
    """A column's place. Letter case matters only where it tells two columns apart."""
    places = [place for place, cell in enumerate(header) if _folded(cell) == _folded(name)]
    if not places:
        raise _missing(name, header)
    exact = [place for place in places if header[place] == name]
    if len(places) > 1 and len(exact) != 1:
        raise LanguageError(f"{where} names a column twice: keep one {name} column.")
    return (exact or places)[0]


def _missing(name: str, header: Sequence[str]) -> LanguageError:
    names = [cell[:40] for cell in header if cell]
    listed = ", ".join(names[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED)
    remedy = (
        ": put the header meaning,signal above the rows, or name other columns with `meaning` and `signal`"
    )
    return LanguageError(
        f"no column is named {name!r}{remedy * (name in ('meaning', 'signal'))}. "
        + (f"Its columns are: {listed}." if names else "It is empty.")
    )


def _folded(name: str) -> str:
    # NumPy writes "# " before a header.
    return unicodedata.normalize("NFC", name).strip().lstrip("#").strip().casefold()


def _find_header(lines: list[str], choose: Chooser) -> _Header:
    """The line that names every chosen column or, for the message that says it does not, the likeliest."""
    candidates = list(_ways_to_split(lines))

    def names_all(header: _Header) -> bool:
        return set(map(_folded, choose(header.names))) <= set(map(_folded, header.names))

    # Split at spaces, a title could name the columns too, among its other words.
    for spaced in (False, True):
        matches = [one for one in candidates if (one.separator == " ") == spaced and names_all(one)]
        if matches and spaced:
            return min(matches, key=lambda header: header.filled)
        if matches:
            # A title that lists the columns may stand straight above a header that has more of them.
            near = [header for header in matches if header.line <= matches[0].line + 2]
            return max(near, key=lambda header: header.filled)
    shapes = Counter((header.separator, len(header.names)) for header in candidates if header.filled > 1)
    return max(
        candidates,
        key=lambda header: (shapes[header.separator, len(header.names)], header.filled),
        default=_Header(0, ",", []),
    )


def _ways_to_split(lines: list[str]) -> Iterator[_Header]:
    for (line, text), separator in itertools.product(enumerate(lines, 1), _SEPARATORS):
        text = text.removeprefix("# ") if separator == " " else text
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
        if any(names := [cell.strip() for cell in cells]):
            yield _Header(line, separator, [names[0].removeprefix("# "), *names[1:]])


def _rows(lines: Iterator[str], header: _Header) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number, and a cell for every column."""
    width, line = len(header.names), header.line
    has_letters = any(map(str.isalpha, "".join(header.names)))
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True)
    for row in reader:
        first_line, line = line + 1, header.line + reader.line_num
        cells = [cell.strip() for cell in row]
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
