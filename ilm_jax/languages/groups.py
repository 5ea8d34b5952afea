"""Splitting a table's rows into groups, and finding the group before each."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ilm_jax.errors import tell
from ilm_jax.languages import cells
from ilm_jax.languages.sheets import Sheet
from ilm_jax.languages.utterances import BLANK, Utterances, combined


class Group(NamedTuple):
    rows: np.ndarray
    """Those with a response, ordered by meaning and signal, so that the file's order cannot matter."""
    blank_rows: np.ndarray
    labels: dict[str, str]
    follows: bool = False
    """Whether the group listed before it is of the same chain."""

    @property
    def every_row(self) -> np.ndarray:
        return np.concatenate([self.rows, self.blank_rows])


def split(sheet: Sheet, utterances: Utterances, by: Sequence[str], along: str | None) -> list[Group]:
    """The groups in order: chain by chain, and along each."""
    columns = {name: cells.filled(sheet, name) for name in by if name != along}
    chains = combined(
        [np.zeros(len(utterances.signals), np.intp), *(column.codes for column in columns.values())]
    )
    keys = chains
    if along is not None:
        columns[along] = _generations(sheet, along)
        keys = combined([chains, columns[along].codes])
    ordered = np.lexsort((utterances.signals, utterances.meanings, keys))
    groups, last_chain = [], None
    for rows in np.split(ordered, np.flatnonzero(np.diff(keys[ordered])) + 1):
        blank, chain = utterances.signals[rows] == BLANK, chains[rows[0]]
        labels = {name: columns[name].labels[columns[name].codes[rows[0]]] for name in by}
        groups.append(Group(rows[~blank], rows[blank], labels, chain == last_chain))
        last_chain = chain
    return groups


def _generations(sheet: Sheet, name: str) -> cells.Levels:
    column = cells.filled(sheet, name)
    original = sheet.originals.get(name)
    if original is not None and getattr(original.dtype, "ordered", False):
        ranks = np.zeros(len(column.labels), int)
        ranks[column.codes] = original.cat.codes
        return cells.merged(column, ranks)[0]
    if cells.are_numbers(column.labels):
        return cells.merged(column, cells.numbers(sheet, name, column))[0]
    if len({re.sub(r"\d+", "", label) for label in column.labels}) > 1:
        order = ", ".join(column.labels[:12]) + ", ..." * (len(column.labels) > 12)
        tell(f"{name} is not numeric, so its order is alphabetical: {order}. Number it for another order.")
    return column
