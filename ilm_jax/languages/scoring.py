"""Scoring any language: an experimenters' table, group by group, or a simulated one."""

import contextlib
import os
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ilm_jax.errors import LanguageError, SettingError, tell
from ilm_jax.languages import cells, disentanglement
from ilm_jax.languages.files import read_language
from ilm_jax.languages.language import Language
from ilm_jax.languages.options import FilePath, Reading
from ilm_jax.languages.reader import naming_file, placeholders, read_table
from ilm_jax.languages.signals import BLANK
from ilm_jax.languages.structure import MOST_FOR_MANTEL, Comparison, UsersDistance
from ilm_jax.languages.utterances import (
    Names,
    Utterances,
    combined,
    language_columns,
    listed,
    named_columns,
    unrepeated,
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
    table: pd.DataFrame | Language | FilePath | Sequence[FilePath],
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
    **options: Any,
) -> pd.DataFrame:
    """Measures a language, or each of many. The result has a row for each group.

    Args:
        table: A DataFrame, a file or a list of files with a row for each utterance, or a `Language`.
        meaning: The columns that describe a meaning. `Angle:circular` is in degrees, `Size:numeric` is a
            quantity, `image:parts` is a file's name that holds the facts, and any other is a category, or a
            list of them. Without any, rows correspond by their order. A language file's need no naming.
        signal: One column of words or lists, or several columns of symbols. `Form.{generation}` stands
            for a column for each generation.
        by: The columns that tell groups apart, such as the chain and the generation.
        along: The column along which each group is compared with the one before.
        distance: Between signals: "edit", "raw_edit", "hamming", or a function of two signals.
            The default is "edit" for named columns, and otherwise "hamming".
        meaning_distance: A function of two meanings, each a tuple of its columns' values.
        correlation: "spearman" or "pearson".
        permutations: Shuffles in the Mantel test.
        seed: Seeds them, and the pairs sampled from a large group.
        options: How the table is written: missing, end, split, repeats, case, encoding and sheet.

    >>> words = pd.DataFrame({"shape": list("oxox"), "size": list("ssll"), "word": ["ka", "ki", "mu", "mi"]})
    >>> score(words, meaning="shape,size", signal="word")["topographic_similarity"].round(3).item()
    0.707
    """
    named, reading = named_columns(meaning, signal), Reading.of(**options)
    by, along = _grouping(by, along, placeholders(named.names if named else []))
    distance = ("edit" if named else "hamming") if distance is None else distance
    choices = distance, meaning_distance, correlation, permutations, seed
    is_language = not (named or by or reading.end or reading.split)
    if isinstance(table, str | os.PathLike) and is_language:
        table = read_language(table, **options)
    if isinstance(table, Language):
        if not is_language:
            raise SettingError("A Language has no columns: drop the arguments that describe them.")
        rows = np.arange(len(table.signals))
        return _measure(Comparison(utterances_of(table), *choices), [Group(rows, rows[:0], rows[:0])])
    with naming_file(table) if isinstance(table, str | os.PathLike) else contextlib.nullcontext():
        table = read_table(table, lambda header: (named or language_columns(header)).names + by, reading)
        comparison = Comparison(utterances_in(table, named, reading), *choices)
        return _score_groups(table, comparison, by, along, reading)


def _grouping(by: Names | None, along: str | None, stacked: list[str]) -> tuple[list[str], str | None]:
    """`along`, and the generations of a wide table, also tell groups apart, whether or not `by` says so."""
    names: dict[str, str] = {}
    along = None if along is None else str(along).strip()
    for name in [*listed("by", by), *([] if along is None else [along]), *stacked]:
        names.setdefault(name.casefold(), name)
    return list(names.values()), None if along is None else names[along.casefold()]


def _score_groups(
    table: pd.DataFrame, comparison: Comparison, by: list[str], along: str | None, reading: Reading
) -> pd.DataFrame:
    utterances = comparison.utterances
    columns = {
        name: (_generations if name == along else cells.levels)(table[name], reading.case) for name in by
    }
    chains = combined([np.zeros(len(table), int), *(columns[name].codes for name in by if name != along)])
    keys = chains if along is None else combined([chains, columns[along].codes])
    if not utterances.facts:
        if reading.repeats:
            raise SettingError("`repeats` needs to know which rows have one meaning: name it with `meaning`.")
        utterances = utterances._replace(meanings=_places_in_groups(table, keys, chains))
        comparison.utterances = utterances
    rows = np.arange(len(table))
    if along is not None or reading.repeats:
        rows = unrepeated(
            table,
            combined([keys, utterances.meanings]),
            reading,
            lambda row: utterances.describe(fact.codes[row] for fact in utterances.facts),
            "`along` compares one signal for each, so keep one, add a column to `by`",
        )
    groups = _split(utterances, rows, keys, chains)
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


def _places_in_groups(table: pd.DataFrame, keys: np.ndarray, chains: np.ndarray) -> np.ndarray:
    """Where no column gives the meanings, each row's place in its group stands for one."""
    sizes = np.bincount(keys)[keys]
    first_sizes = pd.Series(sizes).groupby(chains).transform("first").to_numpy()
    for row in np.flatnonzero(sizes != first_sizes)[:1]:
        raise LanguageError(
            f"the group from {cells.where(table, row)} has {sizes[row]} rows, and the first in its chain has "
            f"{first_sizes[row]}, so they cannot correspond by their order: name a column with `meaning`."
        )
    return pd.Series(keys).groupby(keys).cumcount().to_numpy()


def _generations(column: pd.Series, case: str | None) -> cells.Levels:
    levels = cells.in_time_order(column, case)
    labels = cells.texts(levels.values)
    has_order = getattr(column.dtype, "ordered", False) or cells.are_numbers(labels)
    if not has_order and len({re.sub(r"\d+", "", label) for label in labels}) > 1:
        order = ", ".join(labels[:12]) + ", ..." * (len(labels) > 12)
        tell(f"{column.name} is text, so its order is alphabetical: {order}. Number it for another order.")
    return levels


def _split(utterances: Utterances, kept: np.ndarray, keys: np.ndarray, chains: np.ndarray) -> list[Group]:
    """A group for each key, in order."""
    ordered = kept[np.lexsort((utterances.signals[kept], utterances.meanings[kept], keys[kept]))]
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
            "expressivity": len(pd.unique(comparison.utterances.signals[rows])) / max(len(rows), 1),
            **comparison.structure(rows)._asdict(),
        }

    if any(len(group.rows) > MOST_FOR_MANTEL for group in groups):
        tell(f"In a larger group, the Mantel test is of {MOST_FOR_MANTEL:,} sampled rows.")
    if len(facts := comparison.utterances.facts) == 1:
        is_category = facts[0].kind == "plain" and comparison.meaning_distance is None
        tell(
            f"{facts[0].name} is the only fact, so disentanglement is undefined"
            + (
                ", and all meanings are equally far apart. If it holds several facts, add :parts."
                if is_category
                else "."
            )
        )
    # In order of size, so that groups of one size share their shuffles.
    by_size = sorted(range(len(groups)), key=lambda place: len(groups[place].rows))
    measured = {place: measure(groups[place]) for place in by_size}
    answered = [group.rows for group in groups]
    return pd.DataFrame([measured[place] for place in range(len(groups))]).assign(
        positional_disentanglement=disentanglement.by_positions(comparison.utterances, answered),
        bag_of_symbols_disentanglement=disentanglement.by_counts(comparison.utterances, answered),
    )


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
