"""Scoring any language: an experimenters' table, group by group, or a simulated one."""

import contextlib
import os
import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from ilm_jax.errors import LanguageError, SettingError, tell
from ilm_jax.languages import cells
from ilm_jax.languages.files import read_language
from ilm_jax.languages.reader import FilePath, naming_file, read_table
from ilm_jax.languages.structure import MOST_FOR_MANTEL, Comparison, UsersDistance, disentanglement
from ilm_jax.languages.table import Language
from ilm_jax.languages.utterances import (
    BLANK,
    Names,
    Utterances,
    combined,
    language_columns,
    listed,
    named_columns,
    refuse_repeats,
    utterances_in,
    utterances_of,
)


class Group(NamedTuple):
    rows: np.ndarray
    """Those with a response, ordered by meaning and signal, so that the file's order cannot matter."""
    blank_rows: np.ndarray
    rows_before: np.ndarray
    """The rows of the group before it in its chain, if there is one."""


def score(
    table: pd.DataFrame | Language | FilePath,
    meaning: Names | None = None,
    signal: Names | None = None,
    *,
    by: Names | None = None,
    along: str | None = None,
    distance: str | UsersDistance | None = None,
    meaning_distance: UsersDistance | None = None,
    correlation: str = "spearman",
    permutations: int = 999,
    seed: int = 0,
) -> pd.DataFrame:
    """Measures a language, or each of many. The result has a row for each group.

    Args:
        table: A DataFrame or a file with a row for each utterance, or a `Language`.
        meaning: The columns that describe a meaning. `Angle:circular` is in degrees, `Size:numeric` is a
            quantity, and any other is a category. A language file's columns need no naming.
        signal: One column of text, or several columns of symbols.
        by: The columns that tell groups apart, such as the chain and the generation.
        along: The column along which each group is compared with the one before.
        distance: Between signals: "edit", "raw_edit", "hamming", or a function of two signals.
            The default is "edit" for named columns, and otherwise "hamming".
        meaning_distance: A function of two meanings, each a tuple of its columns' values.
        correlation: "spearman" or "pearson".
        permutations: Shuffles in the Mantel test.
        seed: Seeds them, and the pairs sampled from a large group.

    >>> words = pd.DataFrame({"shape": list("oxox"), "size": list("ssll"), "word": ["ka", "ki", "mu", "mi"]})
    >>> score(words, meaning="shape,size", signal="word")["topographic_similarity"].round(3).item()
    0.707
    """
    named, (by, along) = named_columns(meaning, signal), _grouping(by, along)
    distance = ("edit" if named else "hamming") if distance is None else distance
    choices = distance, meaning_distance, correlation, permutations, seed
    if isinstance(table, str | os.PathLike) and not (named or by):
        table = read_language(table)
    if isinstance(table, Language):
        if named or by:
            raise SettingError("A Language has no columns: drop `meaning`, `signal`, `by` and `along`.")
        rows = np.arange(len(table.signals))
        return _measure(Comparison(utterances_of(table), *choices), [Group(rows, rows[:0], rows[:0])])
    if not isinstance(table, pd.DataFrame | str | os.PathLike):
        raise LanguageError(f"Cannot score a {type(table).__name__}: give a DataFrame, a path or a Language.")
    with contextlib.nullcontext() if isinstance(table, pd.DataFrame) else naming_file(table):
        table = read_table(table, lambda header: (named or language_columns(header)).names + by)
        return _score_groups(table, Comparison(utterances_in(table, named), *choices), by, along)


def _grouping(by: Names | None, along: str | None) -> tuple[list[str], str | None]:
    """The column `along` also tells groups apart, whether or not `by` says so."""
    names = listed("by", by)
    if along is None:
        return names, None
    along = str(along).strip()
    along = next((name for name in names if name.casefold() == along.casefold()), along)
    return names + [along] * (along not in names), along


def _score_groups(
    table: pd.DataFrame, comparison: Comparison, by: list[str], along: str | None
) -> pd.DataFrame:
    utterances = comparison.utterances
    columns = {name: (_generations if name == along else cells.levels)(table[name]) for name in by}
    chains = keys = combined(
        [np.zeros(len(table), int), *(columns[name].codes for name in by if name != along)]
    )
    if along is not None:
        keys = combined([chains, columns[along].codes])
        refuse_repeats(
            table,
            combined([keys, utterances.meanings]),
            lambda row: utterances.describe(fact.codes[row] for fact in utterances.facts),
            "`along` compares one signal for each, so keep one, or add a column to `by`",
        )
    groups = _split(utterances, keys, chains)
    if comparison.distance == "hamming":
        for group in groups:
            compared = np.concatenate([group.rows, group.rows_before])
            utterances.require_one_length(
                table, compared, "use `distance=edit`, since hamming needs one length"
            )

    scores = _measure(comparison, groups)
    if along is not None:
        scores = scores.join(pd.DataFrame([_transmission(comparison, group) for group in groups]))
    # A group's column keeps its name, unless a measure has it.
    titles = {name: name + "_group" * (name in scores) for name in by}
    first_rows = np.unique(keys, return_index=True)[1]
    for place, (name, (values, codes)) in enumerate(columns.items()):
        scores.insert(place, titles[name], values.iloc[codes[first_rows]].reset_index(drop=True))
    if along is not None:
        scores.attrs["along"] = titles[along]
    return scores


def _generations(column: pd.Series) -> cells.Levels:
    levels = cells.in_time_order(column)
    labels = cells.texts(levels.values)
    has_order = getattr(column.dtype, "ordered", False) or cells.are_numbers(labels)
    if not has_order and len({re.sub(r"\d+", "", label) for label in labels}) > 1:
        order = ", ".join(labels[:12]) + ", ..." * (len(labels) > 12)
        tell(f"{column.name} is text, so its order is alphabetical: {order}. Number it for another order.")
    return levels


def _split(utterances: Utterances, keys: np.ndarray, chains: np.ndarray) -> list[Group]:
    """A group for each key, in order."""
    ordered = np.lexsort((utterances.signals, utterances.meanings, keys))
    groups: list[Group] = []
    last_chain = None
    for rows in np.split(ordered, np.flatnonzero(np.diff(keys[ordered])) + 1):
        blank, chain = utterances.signals[rows] == BLANK, chains[rows[0]]
        groups.append(Group(rows[~blank], rows[blank], groups[-1].rows if chain == last_chain else rows[:0]))
        last_chain = chain
    return groups


def _measure(comparison: Comparison, groups: list[Group]) -> pd.DataFrame:
    def measure(group: Group) -> dict[str, float]:
        rows = group.rows
        return {
            "size": len(rows),
            "blank": len(group.blank_rows),
            "expressivity": len(np.unique(comparison.utterances.signals[rows])) / max(len(rows), 1),
            **comparison.structure(rows)._asdict(),
            "positional_disentanglement": disentanglement(comparison.utterances, rows),
        }

    if any(len(group.rows) > MOST_FOR_MANTEL for group in groups):
        tell(f"In a larger group, the Mantel test is of {MOST_FOR_MANTEL:,} sampled rows.")
    # In order of size, so that groups of one size share their shuffles.
    by_size = sorted(range(len(groups)), key=lambda place: len(groups[place].rows))
    measured = {place: measure(groups[place]) for place in by_size}
    return pd.DataFrame([measured[place] for place in range(len(groups))])


def _transmission(comparison: Comparison, group: Group) -> dict[str, float]:
    """A group against the one before, over the meanings to which both gave a signal."""
    meanings, before = comparison.utterances.meanings, group.rows_before
    _, first, second = np.intersect1d(meanings[before], meanings[group.rows], True, return_indices=True)
    if not len(first):
        return {"compared": 0, "stability": np.nan, "transmission_error": np.nan}
    rows, pairs = np.concatenate([before, group.rows]), (first, len(before) + second)
    signals = comparison.utterances.signals[rows]
    return {
        "compared": len(first),
        "stability": np.mean(signals[pairs[0]] == signals[pairs[1]]),
        "transmission_error": comparison.between_signals(rows, pairs).mean(),
    }
