"""The symbols of a table's signals: a word's letters, a list's items, or the cells of several columns.

Each signal is held as text with one character for each symbol, which is small, and quick to compare.
"""

import itertools
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ilm_jax.errors import LanguageError, tell
from ilm_jax.languages import cells, lists
from ilm_jax.languages.options import Reading

BLANK = -1
_INNER_LISTS = re.compile(r"\][\s,]*\[")


class Signals(NamedTuple):
    """The fields of `Utterances` with these names."""

    forms: np.ndarray
    signals: np.ndarray
    spelled: Callable[[str], Sequence[str]]


class _Coded(NamedTuple):
    texts: list[str]
    symbols: list[str] | None
    """What the character with each number stands for. None if each stands for itself."""
    is_list: bool = True


def signals_in(columns: pd.DataFrame, reading: Reading) -> Signals:
    found = [cells.distinct(columns[name]) for name in columns]
    if len(found) > 1:
        if reading.split:
            raise LanguageError("`split` cuts up one column of signals, and here are several: drop it.")
        by_column = [np.array(cells.texts(values), object)[codes] for values, codes in found]
        coded = _coded((filter(None, row) for row in zip(*by_column, strict=True)), cells.whole_number)
        codes = np.arange(len(columns))
    else:
        (values, codes), labels = found[0], cells.texts(found[0].values)
        coded = _listed(values, labels, reading.split) or _letters(labels)
    texts, symbols, is_list = coded
    spoken = np.fromiter(map(bool, texts), bool, len(texts))
    if reading.end is not None:
        texts = _before_end(coded, reading.end)
    # A signal that ends at once is empty, but it is still an answer.
    answers = np.array(texts, object)[spoken]
    order = np.array(sorted(range(len(answers)), key=answers.tolist().__getitem__), int)
    ascending = answers[order]
    is_new = np.append(True, ascending[1:] != ascending[:-1])[: len(order)]
    places = np.full(len(texts), BLANK)
    places[np.flatnonzero(spoken)[order]] = is_new.cumsum() - 1

    def spelled(form: str) -> Sequence[str]:
        items = form if symbols is None else [symbols[ord(mark)] for mark in form]
        return tuple(items) if is_list else "".join(items)

    return Signals(ascending[is_new], places[codes], spelled)


def _listed(values: pd.Series, labels: list[str], split: str | None) -> _Coded | None:
    """If the cells are lists, or `split` makes them so."""
    if split == "none":
        return None
    given = values.tolist()
    if {list, tuple, np.ndarray} & set(map(type, given)):
        rows = (
            cell if isinstance(cell, list | tuple | np.ndarray) else [label] * bool(label)
            for cell, label in zip(given, labels, strict=True)
        )
        # A space may be one of a list's symbols.
        return _coded((filter(None, (cells.text_of(item) or str(item) for item in row)) for row in rows), str)
    if lists.are_lists(labels) and (split is None or any(label.endswith(("]", ")")) for label in labels)):
        fault = "is not a flat list, as others are: mend it, or say `split=none` to read letters"
        cells.check(
            values, lambda text: None if lists.is_list(text) and not _INNER_LISTS.search(text) else fault
        )
        return _coded(map(lists.items, labels), lists.value_of)
    if split is None:
        return None
    separator = None if split == "space" else split
    return _coded((filter(None, map(str.strip, label.split(separator))) for label in labels), str)


def _letters(words: list[str]) -> _Coded:
    """A letter is a grapheme cluster: a character with all of its diacritics."""
    if not (joined := "".join(words)).isascii():
        import regex

        if regex.search(r"\P{Grapheme_Cluster_Break=Other}", joined):
            return _coded(map(regex.compile(r"\X").findall, words), str)._replace(is_list=False)
    return _Coded(words, None, is_list=False)


def _coded(signals: Iterable[Iterable[str]], symbol_of: Callable[[str], str]) -> _Coded:
    """Numbers the symbols in their order. `symbol_of` says which one each item is."""
    marks: dict[str, str] = defaultdict(map(chr, itertools.count()).__next__)
    try:
        texts = ["".join(map(marks.__getitem__, signal)) for signal in signals]
    except ValueError:
        raise LanguageError(f"its signals use over {sys.maxunicode:,} symbols: use fewer.") from None
    found = list(map(symbol_of, marks))
    number_of = {symbol: number for number, symbol in enumerate(sorted(set(found)))}
    renumbered = [number_of[symbol] for symbol in found]
    return _Coded([text.translate(renumbered) for text in texts], list(number_of))


def _before_end(coded: _Coded, end: str) -> list[str]:
    end = cells.text_of(end)
    mark = end if coded.symbols is None else chr(coded.symbols.index(end)) if end in coded.symbols else ""
    if not mark or not any(mark in text for text in coded.texts):
        tell(f"No signal has the symbol of `end={end}`, so none was cut short.")
        return coded.texts
    return [text.partition(mark)[0] for text in coded.texts]
