"""Scoring any language: an experimenters' table, group by group, or a simulated one."""

import contextlib
import functools
import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ilm_jax.errors import LanguageError, SettingError, tell
from ilm_jax.languages import distances, files, structure
from ilm_jax.languages.distances import UsersDistance
from ilm_jax.languages.frames import sheet_of
from ilm_jax.languages.groups import Group, split
from ilm_jax.languages.sheets import Sheet, naming_file, read_sheet
from ilm_jax.languages.table import Language
from ilm_jax.languages.utterances import (
    Names,
    Utterances,
    listed,
    name_and_kind,
    utterances_in,
    utterances_of,
)
from ilm_jax.settings import impossible, one_of, whole

CORRELATIONS = ("spearman", "pearson")


class Method(NamedTuple):
    """The user's choices, checked."""

    distance: str | UsersDistance
    meaning_distance: UsersDistance | None
    ranked: bool
    permutations: int
    seed: int


def score(
    table: pd.DataFrame | Language | str | os.PathLike[str],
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
    named = files.named_columns(meaning, signal)
    method = Method(
        distance if callable(distance) else _distance_name(distance, "edit" if named else "hamming"),
        meaning_distance,
        one_of("correlation", correlation, CORRELATIONS) == "spearman",
        whole("permutations", permutations, 1, structure.MOST_PERMUTATIONS),
        whole("seed", seed, 0, structure.LARGEST_SEED),
    )
    if meaning_distance is not None and not callable(meaning_distance):
        raise impossible("meaning_distance", meaning_distance, "a function of two meanings")
    by, along = _grouping(by, along)
    if isinstance(table, str | os.PathLike) and not (named or by):
        table = files.read_language(table)
    if isinstance(table, Language):
        if named or by:
            raise SettingError("A Language has no columns: drop `meaning`, `signal`, `by` and `along`.")
        rows = np.arange(len(table.signals))
        return pd.DataFrame(_measure(utterances_of(table, rows), [Group(rows, rows[:0], {})], method))
    if not isinstance(table, pd.DataFrame | str | os.PathLike):
        raise LanguageError(f"Cannot score a {type(table).__name__}: give a DataFrame, a path or a Language.")
    with contextlib.nullcontext() if isinstance(table, pd.DataFrame) else naming_file(table):
        return _score_table(table, named, by, along, method)


def _score_table(
    table: pd.DataFrame | str | os.PathLike[str],
    named: tuple[list[str], list[str]] | None,
    by: list[str],
    along: str | None,
    method: Method,
) -> pd.DataFrame:
    def choose(header: Sequence[str]) -> list[str]:
        meaning, signal = named or files.language_columns(header)
        return [*(name_and_kind(text)[0] for text in meaning), *signal, *by]

    sheet = sheet_of(table, choose) if isinstance(table, pd.DataFrame) else read_sheet(table, choose)
    meaning, signal = named or files.language_columns(list(sheet.columns))
    utterances = utterances_in(sheet, meaning, signal, named is not None)
    groups = split(sheet, utterances, by, along)
    for before, group in zip([groups[0], *groups], groups, strict=False):
        if along is not None:
            remedy = "`along` compares one signal for each, so keep one, or add a column to `by`"
            utterances.refuse_repeats(group.every_row, sheet, remedy)
        if method.distance == "hamming":
            compared = np.concatenate([group.rows, before.rows]) if group.follows else group.rows
            utterances.refuse_unequal_lengths(
                compared, sheet, "use `distance=edit`, since hamming needs one length"
            )
    scores = pd.DataFrame(_measure(utterances, groups, method))
    if along is not None:
        scores = scores.join(pd.DataFrame(_transmission(utterances, groups, method)))
    # A group's column keeps its name, unless a measure has it.
    titles = {name: name + "_group" * (name in scores) for name in by}
    for place, name in enumerate(by):
        scores.insert(place, titles[name], _labels(sheet, groups, name))
    if along is not None:
        scores.attrs["along"] = titles[along]
    return scores


def _distance_name(distance: str | None, default: str) -> str:
    return one_of("distance", default if distance is None else distance, distances.SIGNAL_DISTANCES)


def _grouping(by: Names | None, along: str | None) -> tuple[list[str], str | None]:
    """The column `along` also tells groups apart, whether or not `by` says so."""
    names = listed("by", by)
    if along is None:
        return names, None
    along = str(along).strip()
    along = next((name for name in names if name.casefold() == along.casefold()), along)
    return names + [along] * (along not in names), along


def _labels(sheet: Sheet, groups: list[Group], name: str) -> "pd.Series | list[str]":
    if name not in sheet.originals:
        return [group.labels[name] for group in groups]
    return sheet.originals[name].iloc[[group.every_row[0] for group in groups]].reset_index(drop=True)


def _measure(utterances: Utterances, groups: list[Group], method: Method) -> list[dict[str, float]]:
    both_distances = (
        distances.between_meanings(utterances, method.meaning_distance),
        distances.between_signals(utterances, method.distance),
    )
    shuffles_of = functools.lru_cache(1)(
        lambda size: structure.Shuffles.seeded(size, method.permutations, method.seed)
    )

    def measure(group: Group) -> dict[str, float]:
        rows = group.rows
        shuffles = shuffles_of(min(len(rows), structure.MOST_FOR_MANTEL))
        return {
            "size": len(rows),
            "blank": len(group.blank_rows),
            "expressivity": len(np.unique(utterances.signals[rows])) / max(len(rows), 1),
            **structure.structure(rows, both_distances, method.ranked, shuffles, method.seed)._asdict(),
            "positional_disentanglement": _disentanglement(utterances, rows),
        }

    if any(len(group.rows) > structure.MOST_FOR_MANTEL for group in groups):
        tell(f"In a larger group, the Mantel test is of {structure.MOST_FOR_MANTEL:,} sampled rows.")
    # In order of size, so that groups of one size share their shuffles.
    by_size = sorted(range(len(groups)), key=lambda place: len(groups[place].rows))
    measured = {place: measure(groups[place]) for place in by_size}
    return [measured[place] for place in range(len(groups))]


def _disentanglement(utterances: Utterances, rows: np.ndarray) -> float:
    if not len(rows):
        return 0.0
    if np.ptp(utterances.lengths(rows)):
        return np.nan
    facts = np.array([fact.codes[rows] for fact in utterances.facts])
    return structure.disentanglement(facts, utterances.words(rows)[0])


def _transmission(utterances: Utterances, groups: list[Group], method: Method) -> list[dict[str, float]]:
    """Each group against the one before, over the meanings to which both gave a signal."""
    distance = distances.between_signals(utterances, method.distance)

    def compare(before: Group, group: Group) -> dict[str, float]:
        taught = before.rows if group.follows else group.rows[:0]
        _, first, second = np.intersect1d(
            utterances.meanings[taught], utterances.meanings[group.rows], True, return_indices=True
        )
        if not len(first):
            return {"compared": 0, "stability": np.nan, "transmission_error": np.nan}
        rows, pairs = np.concatenate([taught, group.rows]), (first, len(taught) + second)
        signals = utterances.signals[rows]
        return {
            "compared": len(first),
            "stability": np.mean(signals[pairs[0]] == signals[pairs[1]]),
            "transmission_error": distance(rows, pairs).mean(),
        }

    return list(map(compare, [groups[0], *groups], groups))
