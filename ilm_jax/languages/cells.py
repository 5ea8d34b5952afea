"""Making sense of one column's text: its distinct values, their order, and any numbers."""

import math
import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ilm_jax.errors import LanguageError
from ilm_jax.languages.sheets import Sheet

_NUMBER = re.compile(r"[-+\u2212]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
_MAYBE_THOUSANDS = re.compile(r"[-+\u2212]?[1-9]\d{0,2},\d{3}")


class Levels(NamedTuple):
    """A column's distinct values in their order, and each row's place among them."""

    labels: list[str]
    codes: np.ndarray


def levels(cells: Sequence[str]) -> Levels:
    """Ordered as numbers if all are numbers, and otherwise as text in which g2 comes before g10.

    >>> levels(["g10", "g2", "g10"]).labels, levels(["0.5", "-1", "0.25"]).labels
    (['g2', 'g10'], ['-1', '0.25', '0.5'])
    """
    composed = {cell: unicodedata.normalize("NFC", cell) for cell in set(cells)}
    labels = sorted(set(composed.values()))
    labels.sort(key=_number if are_numbers(labels) else _natural)
    place = {label: code for code, label in enumerate(labels)}
    code_of = {cell: place[label] for cell, label in composed.items()}
    return Levels(labels, np.fromiter(map(code_of.__getitem__, cells), np.intp, len(cells)))


def as_text(label: str) -> str:
    """With an apostrophe first, if a spreadsheet would otherwise run the label as a formula.

    >>> print(*map(as_text, ["=A1", "-ish", "-1", "plain"]))
    '=A1 '-ish -1 plain
    """
    return "'" * (label.startswith(tuple("=+-@\t\r")) and not are_numbers([label])) + label


def filled(sheet: Sheet, name: str) -> Levels:
    """A column that needs a value in every row."""
    if "" in sheet.columns[name]:
        where = sheet.where(sheet.columns[name].index(""))
        raise LanguageError(f"{where} has no {name}: fill it in, or remove the row.")
    return levels(sheet.columns[name])


def are_numbers(labels: Sequence[str]) -> bool:
    return all(_NUMBER.fullmatch(label) and math.isfinite(_number(label)) for label in labels)


def numbers(sheet: Sheet, name: str, column: Levels) -> np.ndarray:
    """The number that each of a column's labels stands for. A decimal comma is read as a point."""
    with_commas = [label for label in column.labels if "," in label]
    decimal_commas = any(not _MAYBE_THOUSANDS.fullmatch(label) for label in with_commas)
    for code, label in enumerate(column.labels):
        if not are_numbers([label]):
            problem = "is not a number: write it in digits alone"
        elif "," in label and not decimal_commas:
            problem = "could have a decimal or a thousands comma: write it without the comma"
        elif decimal_commas and _MAYBE_THOUSANDS.fullmatch(label.replace(".", ",")) and "." in label:
            problem = "could have a decimal or a thousands point, beside decimal commas: write it without one"
        else:
            continue
        raise LanguageError(
            f"{sheet.where(np.argmax(column.codes == code))}: the {name} {label!r} {problem}."
        )
    return np.array([_number(label) for label in column.labels])


def merged(column: Levels, values: np.ndarray) -> tuple[Levels, np.ndarray]:
    """Makes one level of labels that stand for the same number, and gives each level's number."""
    distinct, first, codes = np.unique(values, return_index=True, return_inverse=True)
    return Levels([column.labels[place] for place in first], codes[column.codes]), distinct


def _number(label: str) -> float:
    return float(label.replace(",", ".").replace("\u2212", "-"))


def _natural(label: str) -> str:
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), label.casefold())
