"""Reading how often each meaning comes up."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ilm_jax.errors import LanguageError
from ilm_jax.iterated.frequencies import Frequencies
from ilm_jax.languages import cells
from ilm_jax.languages.files import fact_columns, rows_in_order
from ilm_jax.languages.sheets import Sheet, naming_file, read_sheet

_NAMES = ("frequency", "frequencies", "freq", "weight", "weights", "count", "counts")


def read_frequencies(path: str | os.PathLike[str]) -> Frequencies:
    """Reads a weight for each meaning, for the setting `frequencies`.

    The file is a table with a `frequency` column, and with the meanings as a language file has them.
    If the weights stand alone, as in a bare list or a .npy array, they are in the meanings' order.
    """
    file = Path(path).expanduser()
    with naming_file(path):
        weights = _from_array(file) if file.suffix.lower() == ".npy" else _from_text(file)
    return Frequencies(weights, os.path.abspath(file))


def _from_array(file: Path) -> np.ndarray:
    try:
        return np.load(file, allow_pickle=False).astype(np.float64, casting="same_kind")
    except (ValueError, TypeError, EOFError, AttributeError):
        raise LanguageError("this is not an array of numbers: save one with numpy.save.") from None


def _from_text(file: Path) -> np.ndarray:
    sheet = _bare_list(file.read_text(encoding="utf-8-sig")) or read_sheet(file, _choose)
    name, *others = sheet.columns
    facts = fact_columns(others)
    if not facts and (unknown := [other for other in others if any(sheet.columns[other])]):
        raise LanguageError(
            f"beside {name} it has {', '.join(unknown)}, which may be the meanings: give each meaning's "
            f"number or digits in a column named meaning, or keep {name} alone, in the meanings' order."
        )
    column = cells.filled(sheet, name)
    weights = cells.numbers(sheet, name, column)[column.codes]
    if (weights < 0).any():
        raise LanguageError(f"{sheet.where(np.argmax(weights < 0))} has a negative {name}: use 0 or more.")
    if not facts:
        return weights
    places = {str(code): code for code in range(len(weights))}
    if len(facts) == 1 and set(sheet.columns[facts[0]]) == set(places):
        return weights[np.argsort([places[cell] for cell in sheet.columns[facts[0]]])]
    return weights[rows_in_order(sheet, facts)]


def _bare_list(text: str) -> Sheet | None:
    """Numbers without a header: one to a line, or all on one line."""
    lines = {number: line.strip() for number, line in enumerate(text.splitlines(), 1) if line.strip(" \t,;")}
    if not lines or not cells.are_numbers(re.split(r"[,;|\s]+", lines[min(lines)].strip(",;"))[:1]):
        return None
    if len(lines) == 1:
        ((number, line),) = lines.items()
        # Between numbers that something else separates, a comma is a decimal one.
        entries = re.split(r"\s*;\s*|\s*,?\s+" if re.search(r"[;\s]", line) else ",", line.rstrip(",;"))
        return Sheet({"frequency": entries}, [number] * len(entries))
    if all(re.search(r"[,;|\s]", line) for line in lines.values()):
        raise LanguageError(
            f"it has no header, and {lines[min(lines)][:40]!r} on line {min(lines)} could be several columns: "
            "put a header such as meaning,frequency above the rows, or write one number to a line, "
            "with a decimal point."
        )
    return Sheet({"frequency": list(lines.values())}, list(lines))


def _choose(header: Sequence[str]) -> list[str]:
    """The weights, and then the meanings or else every other column."""
    named = [name for name in header if name.lower() in _NAMES]
    weights = min(named, key=lambda name: _NAMES.index(name.lower()), default=_NAMES[0])
    return [weights, *(fact_columns(header) or [name for name in header if name != weights])]
