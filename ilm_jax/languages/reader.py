"""The one reader of users' tables. It gives the columns that the caller chooses, a row to an utterance."""

import contextlib
import csv
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ilm_jax.errors import LanguageError, SettingError
from ilm_jax.languages import cells
from ilm_jax.languages.options import FilePath, Reading
from ilm_jax.languages.sheets import Chooser, folded, read_sheet

_FILE_COLUMNS = ("file", "source_file")
_MAYBE_MISSING = ("NA", "N/A", "#N/A", "<NA>", "NaN", "NULL")
_PLACEHOLDER = re.compile(r"\{(\w+)\}")


def read_table(
    source: pd.DataFrame | FilePath | Sequence[FilePath], choose: Chooser, reading: Reading
) -> pd.DataFrame:
    """The chosen columns, under the names that they were chosen by, without the empty rows.

    A file's cells stay text, and its name is the column `file`. A name such as Form.{generation} stacks
    Form.0, Form.1, ... into one column, and adds the column `generation`. The index says where each row
    came from, for `cells.where`.
    """
    if isinstance(source, pd.DataFrame):
        return _read_one(source, None, choose, reading)
    if isinstance(source, str | os.PathLike):
        return _read_one(Path(source).expanduser(), Path(source).name, choose, reading)
    if (
        not isinstance(source, Sequence)
        or not source
        or not all(isinstance(one, str | os.PathLike) for one in source)
    ):
        raise LanguageError(
            f"This {type(source).__name__} is not a table: give a DataFrame, a path or paths."
        )
    paths = [Path(os.path.abspath(os.path.expanduser(path))) for path in source]
    folder = os.path.commonpath([path.parent for path in paths])
    tables: dict[tuple[str, str], pd.DataFrame] = {}
    for path in paths:
        with naming_file(name := path.relative_to(folder).as_posix()):
            table = _read_one(path, name, choose, reading)
            if any(name == other for other, _ in tables):
                raise LanguageError("it is given twice: name each file once.")
        tables[name, table.index.name] = table
    return pd.concat(tables)


def placeholders(names: Iterable[str]) -> list[str]:
    """
    >>> placeholders(["Shape", "Form.{generation}", "Seen.{generation}"])
    ['generation']
    """
    found = list(dict.fromkeys(_PLACEHOLDER.findall(" ".join(names))))
    if len(found) > 1:
        raise SettingError(f"A table is stacked in one way only: use {{{found[0]}}} in every column's name.")
    return found


@contextlib.contextmanager
def naming_file(path: FilePath) -> Iterator[None]:
    """Puts the file's name in the message of anything that goes wrong with reading it."""
    try:
        yield
    except OSError as error:
        raise LanguageError(f"Cannot read {path}: {error.strerror}.") from None
    except (LanguageError, csv.Error) as error:
        raise LanguageError(f"{path}: {error}") from None


def _read_one(
    source: pd.DataFrame | Path, file: str | None, choose: Chooser, reading: Reading
) -> pd.DataFrame:
    def stored(header: Sequence[str]) -> list[str]:
        """The columns that the table itself must have."""
        names, of_file = choose(header), set(_FILE_COLUMNS if file else ()) - set(map(folded, header))
        added = {*map(folded, placeholders(names)), *of_file}
        own = (name for name in names if folded(name) not in added)
        return [column for name in own for column in _numbered(name, header).values() or [name]]

    header, table = read_sheet(source, stored, reading)
    if table.empty:
        raise LanguageError("the table has no rows.")
    table = pd.DataFrame({name: _without_missing(table[name], reading.missing) for name in table}, copy=False)
    names = choose(header)
    table = table.assign(
        **{name: file for name in names if name not in table and folded(name) in _FILE_COLUMNS}
    )
    return _stacked(table, names, header) if placeholders(names) else table


def _numbered(name: str, header: Sequence[str]) -> dict[str, str]:
    """The columns that a name with a placeholder stands for, by the number in each."""
    if not (found := _PLACEHOLDER.search(name)):
        return {}
    before, after = (re.escape(part) for part in (name[: found.start()], name[found.end() :]))
    matches = (re.fullmatch(rf"{before}(\d+){after}", column, re.IGNORECASE) for column in header)
    return {match[1]: match[0] for match in matches if match}


def _stacked(wide: pd.DataFrame, names: Sequence[str], header: list[str]) -> pd.DataFrame:
    """One generation under another. Where one lacks a column, as the first lacks Seen.0, that is blank."""
    (counter,), columns = placeholders(names), {name: _numbered(name, header) for name in names}

    def column(name: str, number: str) -> pd.Series | str:
        if folded(name) == folded(counter):
            return number
        return wide.get(columns[name].get(number), "") if columns[name] else wide[name]

    numbers = sorted(set().union(*columns.values()), key=int)
    return pd.concat(
        pd.DataFrame({name: column(name, number) for name in [*names, counter]}, wide.index)
        for number in numbers
    )


def _without_missing(column: pd.Series, missing: str | None) -> pd.Series:
    """Blanks the cells that are marked as missing. Until the user says how, a likely mark is refused."""
    if missing == "none" or (missing is None and column.dtype.kind != "O"):
        return column
    marks = _MAYBE_MISSING if missing is None else [mark.strip() for mark in missing.split(",")]
    texts = column if pd.api.types.is_string_dtype(column) else pd.Series(cells.texts(column))
    is_marked = texts.isin(marks).to_numpy()
    for row in np.flatnonzero(is_marked)[: int(missing is None)]:
        raise LanguageError(
            f"{cells.where(column, row)}: the {column.name} {texts.iloc[row]} may mark a missing answer. "
            f"Say `missing={texts.iloc[row]}` if it does, or `missing=none` if it is text."
        )
    return column.mask(is_marked) if is_marked.any() else column
