"""The facts of a table's meanings: one in each column, or several in a list or in a file's name."""

import functools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ilm_jax.errors import LanguageError
from ilm_jax.languages import cells, lists

_KINDS = ("circular", "numeric", "parts", "plain")
_FOLDERS_AND_EXTENSION = re.compile(r"^.*[/\\]|\.[A-Za-z]\w{1,3}$")
_BITS = {"0": False, "1": True, "False": False, "True": True}


class Fact(NamedTuple):
    name: str
    kind: str
    """circular, numeric, or plain for a category."""
    values: Sequence[object]
    """Its distinct values in order: numbers, unless its kind is plain."""
    codes: np.ndarray
    """Each row's place among them."""


def name_and_kind(text: str) -> tuple[str, str | None]:
    """
    >>> name_and_kind("Angle:circular"), name_and_kind("Q1:shape")
    (('Angle', 'circular'), ('Q1:shape', None))
    """
    name, _, kind = text.rpartition(":")
    kind = kind.strip().lower()
    return (name.strip(), kind) if name and kind in _KINDS else (text, None)


def facts_in(table: pd.DataFrame, meaning: list[str], case: str | None) -> tuple[list[Fact], list[Fact]]:
    """The named columns as they stand, and the facts in them."""
    columns, facts = [], []
    for name, kind in map(name_and_kind, meaning):
        whole = cells.distinct(table[name])
        labels = cells.filled(whole.values)
        if kind == "parts":
            rows, remedy = name_parts(labels), "name every file in the same way"
        elif _holds_lists(labels, kind):
            remedy = f"give every row a whole list, or name the column as {name}:plain"
            rows = _items(whole.values, labels, remedy)
        else:
            columns.append(_fact(table[name], kind, case))
            facts.append(columns[-1])
            continue
        columns.append(Fact(name, "plain", whole.values.tolist(), whole.codes))
        parts = part_columns(rows, whole.values, remedy).add_prefix(f"{name} ")
        found = _from_one_hot([_fact(parts[part], kind, case) for part in parts])
        facts += [fact._replace(codes=fact.codes[whole.codes]) for fact in found]
    return columns, _from_one_hot(facts)


def name_parts(paths: list[str]) -> list[Sequence[str]]:
    """Cuts files' names at underscores or, if none has any, at hyphens, or else at commas or spaces.

    >>> name_parts(["../films/cross_dark-red_spin.gif"]), name_parts(["ring-red.png"])
    ([['cross', 'dark-red', 'spin']], [['ring', 'red']])
    """
    names = [_FOLDERS_AND_EXTENSION.sub("", path) for path in paths]
    separator = next((mark for mark in "_-," if any(mark in name for name in names)), None)
    return [name.split(separator) for name in names]


def part_columns(rows: list[Sequence[str]], wholes: pd.Series, remedy: str) -> pd.DataFrame:
    """The columns part1, part2, ..., from the parts of each cell, which must have equally many."""
    usual = Counter(map(len, rows)).most_common(1)[0][0]
    for place, row in enumerate(rows):
        if len(row) != usual or not row:
            raise LanguageError(
                f"{cells.where(wholes, place)}: the {wholes.name} {cells.text_of(wholes.iloc[place])[:60]!r} "
                f"has {len(row)} parts, where others have {usual}: {remedy}."
            )
    return pd.DataFrame(rows, wholes.index, [f"part{place + 1}" for place in range(usual)])


def fact_for_each_digit(column: pd.Series) -> list[Fact]:
    labels = cells.texts(column)
    width = max(map(len, labels))
    fault = (
        f"is not {width} digits. Keep digits as text, "
        "or name the columns of another table with `meaning` and `signal`"
    )
    cells.check(column, lambda label: None if len(label) == width and label.isdecimal() else fault)
    places = (np.unique(digits, return_inverse=True) for digits in np.array(labels)[:, None].view("U1").T)
    return _from_one_hot(
        [Fact(f"fact{i}", "plain", values.tolist(), codes) for i, (values, codes) in enumerate(places, 1)]
    )


def _holds_lists(labels: list[str], kind: str | None) -> bool:
    """0,5 is a number with a decimal comma. A quantity may be 1 200, so its lists need brackets."""
    if kind is None:
        return lists.are_lists(labels) and not cells.are_numbers(labels)
    return kind != "plain" and lists.are_lists(label for label in labels if label.endswith(("]", ")")))


def _items(wholes: pd.Series, labels: list[str], remedy: str) -> list[Sequence[str]]:
    cells.check(wholes, lambda label: None if lists.is_list(label) else f"is not a list: {remedy}")
    value_of = functools.cache(lists.value_of)
    return [tuple(map(value_of, lists.items(label))) for label in labels]


def _fact(column: pd.Series, kind: str | None, case: str | None) -> Fact:
    if kind not in ("circular", "numeric"):
        levels = cells.levels(column, case)
        return Fact(str(column.name), "plain", levels.values.tolist(), levels.codes)
    levels = cells.levels(column)
    numbers = cells.numbers(levels.values)
    numbers = (numbers % 360).round(10) if kind == "circular" else numbers
    return Fact(str(column.name), kind, np.unique(numbers).tolist(), levels.by(numbers).codes)


def _from_one_hot(facts: list[Fact]) -> list[Fact]:
    """If these are bits that fall into blocks, with one 1 in each block of every row, a block is one fact."""
    if len(facts) < 3 or any(fact.kind != "plain" or len(fact.values) > 2 for fact in facts):
        return facts
    bits = [[_BITS.get(cells.whole_number(str(value))) for value in fact.values] for fact in facts]
    if any(None in values for values in bits):
        return facts
    hot = np.column_stack([np.array(values)[fact.codes] for values, fact in zip(bits, facts, strict=True)])
    if np.ptp(hot.sum(1)) or not hot.any():
        return facts
    ones = hot.nonzero()[1].reshape(len(hot), -1).T
    if (ones.max(1)[:-1] >= ones.min(1)[1:]).any():
        return facts
    blocks = (np.unique(places, return_inverse=True) for places in ones)
    return [
        Fact(f"fact{i}", "plain", [facts[j].name for j in used], codes)
        for i, (used, codes) in enumerate(blocks, 1)
    ]
