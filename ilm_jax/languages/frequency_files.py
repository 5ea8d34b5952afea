"""Reading how often each meaning comes up."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ilm_jax.errors import LanguageError
from ilm_jax.iterated.frequencies import Frequencies
from ilm_jax.languages import cells
from ilm_jax.languages.files import rows_by_digits
from ilm_jax.languages.reader import FilePath, naming_file, read_table
from ilm_jax.languages.utterances import numbered_columns

_WEIGHT_NAMES = ("frequency", "frequencies", "freq", "weight", "weights", "count", "counts")
_MEANING_NAME = re.compile(r"meanings?([ _.]?(id|number|index|code))?", re.IGNORECASE)


def read_frequencies(path: FilePath) -> Frequencies:
    """Reads a weight for each meaning, for the setting `frequencies`.

    The file is a table with a `frequency` column, and with the meanings as a language file has them.
    If the weights stand alone, as in a bare list or a .npy array, they are in the meanings' order.
    """
    file = Path(path).expanduser()
    with naming_file(path):
        weights = _weights_in_array(file) if file.suffix.lower() == ".npy" else _weights_in_text(file)
    return Frequencies(weights, os.path.abspath(file))


def _weights_in_array(file: Path) -> np.ndarray:
    try:
        return np.load(file, allow_pickle=False).astype(np.float64, casting="same_kind")
    except (ValueError, TypeError, EOFError, AttributeError):
        raise LanguageError("this is not an array of numbers: save one with numpy.save.") from None


def _weights_in_text(file: Path) -> np.ndarray:
    bare = _bare_list(file.read_text(encoding="utf-8-sig"))
    table = read_table(file, _choose_weights) if bare is None else bare
    name, *others = table.columns
    weights = cells.numbers(table[name])
    for row in np.flatnonzero(weights < 0)[:1]:
        raise LanguageError(f"{cells.where(table, row)} has a negative {name}: use 0 or more.")
    if meaning := _meaning_columns(others):
        labels = table[meaning[0]].tolist()
        if len(meaning) == 1 and set(labels) == set(map(str, range(len(labels)))):
            return weights[np.argsort(list(map(int, labels)))]
        return weights[rows_by_digits(table[meaning])[0]]
    if unknown := [other for other in others if any(table[other])]:
        raise LanguageError(
            f"beside {name} it has {', '.join(unknown)}, which may be the meanings: give each meaning's "
            f"number or digits in a column named meaning, or keep {name} alone, in the meanings' order."
        )
    return weights


def _bare_list(text: str) -> pd.DataFrame | None:
    """Numbers without a header: one to a line, or all on one line."""
    lines = {number: line.strip() for number, line in enumerate(text.splitlines(), 1) if line.strip(" \t,;")}
    entries, numbers = list(lines.values()), list(lines)
    if not entries or not cells.are_numbers(re.split(r"[,;|\s]+", entries[0].strip(",;"))[:1]):
        return None
    if len(entries) == 1:
        # Between numbers that something else separates, a comma is a decimal one.
        separator = r"\s*;\s*|\s*,?\s+" if re.search(r"[;\s]", entries[0]) else ","
        entries = re.split(separator, entries[0].rstrip(",;"))
        numbers *= len(entries)
    elif all(re.search(r"[,;|\s]", entry) for entry in entries):
        raise LanguageError(
            f"it has no header, and {entries[0][:40]!r} on line {numbers[0]} could be several columns: put a "
            "header such as meaning,frequency above the rows, or one number to a line, with a decimal point."
        )
    return pd.DataFrame({"frequency": entries}, pd.Index(numbers, name="line"))


def _choose_weights(header: Sequence[str]) -> list[str]:
    """The weights, and then the meanings or else every other column."""
    weights = next((name for usual in _WEIGHT_NAMES for name in header if name.lower() == usual), "frequency")
    return [weights, *(_meaning_columns(header) or header)]


def _meaning_columns(header: Sequence[str]) -> list[str]:
    return sorted(filter(_MEANING_NAME.fullmatch, header), key=len)[:1] or numbered_columns(header).meaning
