"""Making a language that can start a chain out of an experimenters' table."""

import itertools
from collections.abc import Sequence

import numpy as np

from ilm_jax.errors import LanguageError
from ilm_jax.languages import cells, table
from ilm_jax.languages.sheets import Sheet
from ilm_jax.languages.utterances import BLANK, Utterances, utterances_in


def complete_language(
    sheet: Sheet, meaning: Sequence[str], signal: Sequence[str], alphabet: int | None
) -> table.Language:
    """Numbers each column's values in their order, and the signals' symbols in theirs."""
    utterances = utterances_in(sheet, meaning, signal)
    rows = np.arange(len(utterances.signals))
    utterances.refuse_repeats(
        rows, sheet, "a chain starts from one signal for each, so keep one generation of one chain"
    )
    values = _common_values(utterances)
    _refuse_gaps(utterances, values)
    _refuse_unequal_signals(utterances, sheet)
    words, symbols = utterances.words(np.argsort(utterances.meanings))
    if alphabet is not None and alphabet < len(symbols):
        raise LanguageError(f"its signals use {len(symbols)} symbols: raise `alphabet={alphabet}` to that.")
    alphabet = alphabet or max(len(symbols), 2)
    longest = table.longest_code(alphabet, table.MOST_CODES)
    if len(words) > longest:
        raise LanguageError(
            f"its signals are {len(words)} symbols long, and with an alphabet of {alphabet} a chain's "
            f"32-bit codes hold at most {longest}: put each syllable in a column, and name those in `signal`."
        )
    digits = all(symbol.isdecimal() and symbol == str(int(symbol)) for symbol in symbols)
    if digits and max(map(int, symbols)) < alphabet:
        numbers = np.array(list(map(int, symbols)))
    else:
        numbers = cells.levels(symbols).codes
    return table.Language(numbers[words].T, values=values, alphabet=alphabet)


def _common_values(utterances: Utterances) -> int:
    sizes = {fact.name: len(fact.values) for fact in utterances.facts}
    if len(set(sizes.values())) > 1 or min(sizes.values()) < 2:
        found = ", ".join(f"{name} has {size}" for name, size in sizes.items())
        raise LanguageError(
            f"a chain's facts all have the same number of values, at least 2, but {found}: "
            "keep the rows of equally many values in each column."
        )
    return min(sizes.values())


def _refuse_gaps(utterances: Utterances, values: int) -> None:
    n, count = len(utterances.facts), len(utterances.signals)
    if count < values**n:
        present = set(zip(*(fact.codes.tolist() for fact in utterances.facts), strict=True))
        missing = next(codes for codes in itertools.product(range(values), repeat=n) if codes not in present)
        raise LanguageError(
            f"it has {count} of the {values**n} meanings, and lacks ({utterances.describe(missing)}): "
            "a chain needs a signal for every one."
        )


def _refuse_unequal_signals(utterances: Utterances, sheet: Sheet) -> None:
    if BLANK in utterances.signals:
        where = sheet.where(np.argmax(utterances.signals == BLANK))
        raise LanguageError(f"{where} has no signal: a chain needs one for every meaning.")
    utterances.refuse_unequal_lengths(
        np.arange(len(utterances.signals)), sheet, "a chain needs signals of one length"
    )
