"""Making sense of one column from `read_table`: its text, its distinct values, and any numbers."""

import math
import operator
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, SupportsIndex

import numpy as np
import pandas as pd

from ilm_jax.errors import LanguageError

_NUMBER = re.compile(r"[-+\u2212]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_FLOAT = re.compile(r"-?\d+\.\d*(e[-+]\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")


class Levels(NamedTuple):
    """A column's distinct values in order, and each row's place among them."""

    values: pd.Series
    codes: np.ndarray

    def by(self, keys: np.ndarray | pd.Series) -> "Levels":
        """Ordered afresh by a key for each value. Those with one key, such as 2 and 2.0, become one."""
        _, first, codes = np.unique(keys, return_index=True, return_inverse=True)
        return Levels(self.values.iloc[first], codes[self.codes])


def distinct(cells: pd.Series) -> Levels:
    """In the order in which they first occur."""
    # A column of objects may hold lists, which cannot be hashed.
    may_hold_lists = cells.dtype == object and not pd.api.types.is_string_dtype(cells)
    codes, _ = pd.factorize(
        np.array(texts(cells), object) if may_hold_lists else cells, use_na_sentinel=False
    )
    is_first = np.diff(np.maximum.accumulate(codes), prepend=-1) > 0
    return Levels(cells[is_first], codes)


def levels(cells: pd.Series, case: str | None = "keep") -> Levels:
    """Of a column that needs a value in every row. Cells with the same text are one value.

    `case` says whether so are those that are only written differently. If it is None, they are refused.
    """
    found = distinct(cells)
    labels = filled(found.values)
    if case == "keep":
        return found.by(ranks(labels))
    spelling: dict[str, str] = {}
    usual = [spelling.setdefault(_plainest(text), text) for text in labels]
    for place in () if case == "ignore" else np.flatnonzero(list(map(operator.ne, labels, usual)))[:1]:
        raise LanguageError(
            f"the {cells.name} is {usual[place]!r} on {where(found.values, labels.index(usual[place]))}, and "
            f"{labels[place]!r} on {where(found.values, place)}: say `case=ignore` if they are one value, "
            "or `case=keep` if they are two."
        )
    return found.by(ranks(usual))


def in_time_order(cells: pd.Series, case: str | None = "keep") -> Levels:
    """Of a column of generations, in which 2 and 2.0 are one, and an ordered categorical keeps its order."""
    found = levels(cells)
    if getattr(cells.dtype, "ordered", False):
        return found.by(found.values.cat.codes)
    return found.by(numbers(found.values)) if are_numbers(texts(found.values)) else levels(cells, case)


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
    # NumPy would print only the ends of a long array.
    return unicodedata.normalize("NFC", str(cell.tolist() if isinstance(cell, np.ndarray) else cell).strip())


def texts(cells: pd.Series) -> list[str]:
    """A missing value is a blank."""
    values = cells.to_numpy(object, na_value="")
    # Plain text, which is the usual case, needs only the quickest part of text_of.
    is_plain = pd.api.types.infer_dtype(values, skipna=False) == "string" and "".join(values).isascii()
    return list(map(str.strip if is_plain else text_of, values))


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
    """A row as the user knows it, such as "line 7", or "line 7 of anna.csv" among several files."""
    label = table.index[int(row)]
    if isinstance(table.index, pd.MultiIndex):
        return f"{label[1]} {label[2]} of {label[0]}"
    return f"{table.index.name} {label}"


def as_text(label: str) -> str:
    """With an apostrophe first, if a spreadsheet would otherwise run the label as a formula.

    >>> print(*map(as_text, ["=A1", "-ish", "-1", "plain"]))
    '=A1 '-ish -1 plain
    """
    return "'" * (label.startswith(tuple("=+-@\t\r")) and not are_numbers([label])) + label


def whole_number(text: str) -> str:
    """Writes 2.0, 2. and 2.000e+00 as 2, and leaves other text as it is."""
    return text_of(float(text)) if _FLOAT.fullmatch(text) and float(text).is_integer() else text


def _plainest(label: str) -> str:
    """Without differences of case or width, a last full stop, or a whole number's decimals."""
    return whole_number(unicodedata.normalize("NFKC", label).casefold().removesuffix("."))


def _number(label: str) -> float:
    return float(label.replace(",", ".").replace("\u2212", "-"))


def _padded(label: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), label.casefold())
