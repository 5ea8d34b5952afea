"""Reading how often each meaning comes up."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ilm_jax.errors import LanguageError
from ilm_jax.iterated.variants.frequencies import Frequencies
from ilm_jax.languages import cells
from ilm_jax.languages.files import rows_by_digits
from ilm_jax.languages.options import FilePath, Reading, Source
from ilm_jax.languages.reader import naming_file, read_table
from ilm_jax.languages.sheets import NOT_TEXT, text_lines
from ilm_jax.languages.utterances import numbered_columns

_WEIGHT_NAMES = ("frequency", "frequencies", "freq", "weight", "weights", "count", "counts")
_MEANING_NAME = re.compile(r"meanings?([ _.]?(id|number|index|code))?", re.IGNORECASE)


def read_frequencies(path: FilePath, **options: object) -> Frequencies:
    """Reads a weight for each meaning, for the setting `frequencies`.

    The file is a table with a `frequency` column, and with the meanings as a language file has them.
    If the weights stand alone, as in a bare list or a .npy array, they are in the meanings' order.
    The options say how the table is written, as for `score`.
    """
    file, reading = Path(path).expanduser(), Reading.of(**options)
    with naming_file(path):
        weights = (
            _weights_in_array(file) if file.suffix.lower() == ".npy" else _weights_in_table(file, reading)
        )
    return Frequencies(weights, Source.of(file, reading))


def _weights_in_array(file: Path) -> np.ndarray:
    try:
        return np.load(file, allow_pickle=False).astype(np.float64, casting="same_kind")
    except (ValueError, TypeError, EOFError, AttributeError):
        raise LanguageError("this is not an array of numbers: save one with numpy.save.") from None


def _weights_in_table(file: Path, reading: Reading) -> np.ndarray:
    bare = None
    if file.suffix.lower() not in NOT_TEXT:
        with text_lines(file, reading) as lines:
            bare = _bare_list(list(lines))
    table = read_table(file, _choose_weights, reading) if bare is None else bare
    name, *others = table.columns
    if (meaning := _meaning_columns(others)) and reading.repeats:
        table = table.drop_duplicates(meaning, keep="last")
    weights = cells.numbers(table[name])
    for row in np.flatnonzero(weights < 0)[:1]:
        raise LanguageError(f"{cells.where(table, row)} has a negative {name}: use 0 or more.")
    if meaning:
        labels = cells.texts(table[meaning[0]])
        if len(meaning) == 1 and set(labels) == set(map(str, range(len(labels)))):
            return weights[np.argsort(list(map(int, labels)))]
        return weights[rows_by_digits(table[meaning], reading)[0]]
    if unknown := [other for other in others if any(cells.texts(table[other]))]:
        raise LanguageError(
            f"beside {name} it has {', '.join(unknown)}, which may be the meanings: give each meaning's "
            f"number or digits in a column named meaning, or keep {name} alone, in the meanings' order."
        )
    return weights


def _bare_list(text: list[str]) -> pd.DataFrame | None:
    """Numbers without a header: one to a line, or all on one line."""
    lines = {number: line.strip() for number, line in enumerate(text, 1) if line.strip(' \t\r\n,;"')}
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
    table = pd.DataFrame({"frequency": entries}, pd.Index(numbers, name="line"))
    # An empty line among them is a weight that was left blank.
    return table.reindex(pd.RangeIndex(numbers[0], numbers[-1] + 1, name="line")) if len(lines) > 1 else table


def _choose_weights(header: Sequence[str]) -> list[str]:
    """The weights, and then the meanings or else every other column."""
    weights = next((name for usual in _WEIGHT_NAMES for name in header if name.lower() == usual), "frequency")
    return [weights, *(_meaning_columns(header) or header)]


def _meaning_columns(header: Sequence[str]) -> list[str]:
    return sorted(filter(_MEANING_NAME.fullmatch, header), key=len)[:1] or numbered_columns(header).meaning
