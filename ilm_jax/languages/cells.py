"""Making sense of one column from `read_table`: its text, its distinct values, and any numbers."""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, SupportsIndex

import numpy as np
import pandas as pd

from ilm_jax.errors import LanguageError

_NUMBER = re.compile(r"[-+\u2212]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")


class Levels(NamedTuple):
    """A column's distinct values in order, and each row's place among them."""

    values: pd.Series
    codes: np.ndarray

    def by(self, keys: np.ndarray | pd.Series) -> "Levels":
        """Ordered afresh by a key for each value. Those with one key, such as 2 and 2.0, become one."""
        _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
        return Levels(self.values.iloc[first], codes[self.codes])


def levels(cells: pd.Series) -> Levels:
    """Of a column that needs a value in every row. Cells with the same text are one value."""
    # A column of objects may hold lists, which cannot be hashed.
    hashable = np.array(texts(cells), object) if cells.dtype == object else cells
    codes, _ = pd.factorize(hashable, use_na_sentinel=False)
    distinct = cells[~pd.Index(codes).duplicated()]
    return Levels(distinct, codes).by(ranks(filled(distinct)))


def in_time_order(cells: pd.Series) -> Levels:
    """Of a column of generations, in which 2 and 2.0 are one, and an ordered categorical keeps its order."""
    found = levels(cells)
    if getattr(cells.dtype, "ordered", False):
        return found.by(found.values.cat.codes)
    return found.by(numbers(found.values)) if are_numbers(texts(found.values)) else found


def ranks(labels: Sequence[str]) -> np.ndarray:
    """Each label's place: in the order of numbers if all are numbers, or else with g2 before g10.

    >>> ranks(["g10", "g2"]).tolist(), ranks(["0.5", "-1", "0.25"]).tolist()
    ([1, 0], [2, 0, 1])
    """
    key = _number if are_numbers(labels) else _padded
    places = {label: place for place, label in enumerate(sorted(sorted(set(labels)), key=key))}
    return np.array([places[label] for label in labels])


def text_of(cell: object) -> str:
    """Without the spaces around it, and with each accented letter spelled one way."""
    # In a DataFrame, one missing value turns a column of whole numbers into floats.
    if isinstance(cell, float) and cell.is_integer():
        return f"{cell:.0f}"
    return unicodedata.normalize("NFC", str(cell).strip())


def texts(cells: pd.Series) -> list[str]:
    """A missing value is a blank."""
    return list(map(text_of, cells.to_numpy(object, na_value="")))


def filled(cells: pd.Series) -> list[str]:
    """The texts of a column that needs a value in every row."""
    if "" in (result := texts(cells)):
        raise LanguageError(
            f"{where(cells, result.index(''))} has no {cells.name}: fill it in, or remove the row."
        )
    return result


def numbers(cells: pd.Series) -> np.ndarray:
    """A comma is a decimal one, if some cell shows that it cannot mark thousands."""
    labels = filled(cells)
    decimal_commas = any("," in label and not _MAYBE_THOUSANDS.fullmatch(label) for label in labels)
    doubtful, mark = (".", "point, beside decimal commas") if decimal_commas else (",", "comma")

    def fault(label: str) -> str | None:
        if not are_numbers([label]):
            return "is not a number: write it in digits alone"
        if doubtful in label and _MAYBE_THOUSANDS.fullmatch(label):
            return f"could have a decimal or a thousands {mark}: write it without one"
        return None

    check(cells, fault)
    return np.array(list(map(_number, labels)))


def are_numbers(labels: Iterable[str]) -> bool:
    return all(_NUMBER.fullmatch(label) and math.isfinite(_number(label)) for label in labels)


def check(cells: pd.Series, fault: Callable[[str], str | None]) -> None:
    """Refuses the first cell of which `fault` says what is wrong."""
    labels = texts(cells)
    for label in dict.fromkeys(labels):
        if found := fault(label):
            raise LanguageError(
                f"{where(cells, labels.index(label))}: the {cells.name} {label[:40]!r} {found}."
            )


def where(table: pd.DataFrame | pd.Series, row: SupportsIndex) -> str:
    """A row as the user knows it, such as "line 7"."""
    return f"{table.index.name} {table.index[int(row)]}"


def as_text(label: str) -> str:
    """With an apostrophe first, if a spreadsheet would otherwise run the label as a formula.

    >>> print(*map(as_text, ["=A1", "-ish", "-1", "plain"]))
    '=A1 '-ish -1 plain
    """
    return "'" * (label.startswith(tuple("=+-@\t\r")) and not are_numbers([label])) + label


def _number(label: str) -> float:
    return float(label.replace(",", ".").replace("\u2212", "-"))


def _padded(label: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), label.casefold())
