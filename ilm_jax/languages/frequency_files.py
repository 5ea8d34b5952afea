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

_NAMES = ("frequency", "frequencies", "freq", "weight", "count")


def read_frequencies(path: str | os.PathLike[str]) -> Frequencies:
    """Reads a weight for each meaning, for the setting `frequencies`.

    The file is a table with a `frequency` column, and with the meanings as a language file has them.
    Without those, as in a bare list of numbers or a .npy array, the rows are in the meanings' order.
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
    name, *facts = sheet.columns
    column = cells.filled(sheet, name)
    weights = cells.numbers(sheet, name, column)[column.codes]
    if (weights < 0).any():
        raise LanguageError(f"{sheet.where(np.argmax(weights < 0))} has a negative {name}: use 0 or more.")
    if not facts:
        return weights
    places = {str(code): code for code in range(len(weights))}
    if facts == ["meaning"] and set(sheet.columns["meaning"]) == set(places):
        return weights[np.argsort([places[cell] for cell in sheet.columns["meaning"]])]
    return weights[rows_in_order(sheet, facts)]


def _bare_list(text: str) -> Sheet | None:
    """Numbers without a header: one to a line, or all on one line."""
    lines = {number: line.strip() for number, line in enumerate(text.splitlines(), 1) if line.strip(" \t,;")}
    entries = [
        (number, cell)
        for number, line in lines.items()
        for cell in (re.split(r"\s*[,;\s]\s*", line) if len(lines) == 1 else [line])
    ]
    if not entries or not cells.are_numbers([entries[0][1]]):
        return None
    return Sheet({"frequency": [cell for _, cell in entries]}, [number for number, _ in entries])


def _choose(header: Sequence[str]) -> list[str]:
    named = [name for name in header if name.lower() in _NAMES]
    return [min(named, key=lambda name: _NAMES.index(name.lower()), default=_NAMES[0]), *fact_columns(header)]
