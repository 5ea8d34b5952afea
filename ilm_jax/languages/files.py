"""Reading and writing whole languages.

A language file has the columns `meaning` and `signal`, each a string of digits, or a column for each fact
and each word. Its alphabet is never guessed from its signals, so that a stray digit is always refused.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ilm_jax.errors import LanguageError, SettingError
from ilm_jax.languages import cells
from ilm_jax.languages.language import (
    MOST_CODES,
    MOST_MEANINGS,
    Language,
    LanguageLike,
    as_language,
    checked_base,
    codes_of,
    digits_of,
    longest_code,
    symbols_below,
)
from ilm_jax.languages.options import FilePath, Reading, Source
from ilm_jax.languages.reader import naming_file, read_table
from ilm_jax.languages.signals import BLANK
from ilm_jax.languages.utterances import (
    DIGIT_STRINGS,
    Columns,
    Names,
    language_columns,
    named_columns,
    numbered_columns,
    unrepeated,
    utterances_in,
)
from ilm_jax.store.atomic import replacing

_ROWS_AT_ONCE = 2**16
_WRITTEN_AS_NUMBER = re.compile(r"\d+[.,]\d*(e\+?\d+)?|\d+e\+?\d+|\d{1,3}([., ]\d{3})+", re.IGNORECASE)
_KEEP_AS_TEXT = "A spreadsheet may have read it as a number: format the columns as text, and save it again"


def read_language(
    path: FilePath,
    *,
    meaning: Names | None = None,
    signal: Names | None = None,
    alphabet: int | None = None,
    **options: object,
) -> Language:
    """Reads a language. Its rows may come in any order, and other columns are ignored.

    Args:
        meaning, signal: The columns of an experimenters' table, as `score` takes them.
        alphabet: How many symbols there are, if the file does not say.
        options: How the table is written, as for `score`.
    """
    named, reading = named_columns(meaning, signal), Reading.of(**options)
    alphabet = None if alphabet is None else checked_base("alphabet", alphabet)
    cuts_signals = reading.end or reading.split
    if not named.meaning if named else cuts_signals:
        raise SettingError("To read a language from a table of words, name both `meaning` and `signal`.")
    with naming_file(path):
        if named is None or (
            [name.lower() for name in named.names] == DIGIT_STRINGS.names and not cuts_signals
        ):
            language = _language_of_digits(read_table(path, _choose_digits, reading), alphabet, reading)
        else:
            language = _language_of_words(
                read_table(path, lambda _: named.names, reading), named, alphabet, reading
            )
    columns = (
        {side: ",".join(names) for side, names in named._asdict().items()} if named else {"signal": None}
    )
    language.source = Source.of(path, reading, **columns)
    return language


def write_language(language: LanguageLike, path: FilePath) -> None:
    """Writes a language in the form that `read_language` reads, replacing any file there."""
    language = as_language(language)
    with replacing(Path(path).expanduser()) as draft, draft.open("w", newline="") as file:
        # Quotes tell readers that strings of bits are text.
        writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
        file.write(",".join(language.columns(slice(0))) + "\n")
        for start in range(0, len(language.signals), _ROWS_AT_ONCE):
            columns = language.columns(slice(start, start + _ROWS_AT_ONCE))
            writer.writerows(zip(*(column.tolist() for column in columns.values()), strict=True))


def _language_of_words(
    table: pd.DataFrame, named: Columns, alphabet: int | None, reading: Reading
) -> Language:
    """Numbers each column's values in their order, and the signals' symbols in theirs."""
    utterances = utterances_in(table, named, reading)
    sizes = {fact.name: len(fact.values) for fact in utterances.facts}
    values = min(sizes.values())
    if values < max(2, *sizes.values()) or values ** len(sizes) > MOST_MEANINGS:
        found = ", ".join(f"{name} has {size}" for name, size in sizes.items())
        raise LanguageError(
            "a chain's facts all have the same number of values, at least 2, and make at most "
            f"{MOST_MEANINGS:,} meanings, but {found}: keep the rows of equally many values in each column."
        )
    rows = _rows_in_order(
        table, [fact.codes for fact in utterances.facts], values, reading, utterances.describe
    )
    for row in rows[utterances.signals[rows] == BLANK][:1]:
        raise LanguageError(f"{cells.where(table, row)} has no signal: a chain needs one for every meaning.")
    utterances.require_one_length(table, rows, "a chain needs signals of one length")
    words, symbols = utterances.words(rows)
    alphabet = alphabet or max(len(symbols), 2)
    if alphabet < len(symbols):
        raise LanguageError(f"its signals use {len(symbols)} symbols: raise `alphabet={alphabet}` to that.")
    if len(words) > (longest := longest_code(alphabet, MOST_CODES)):
        raise LanguageError(
            f"its signals are {len(words)} symbols long, and with an alphabet of {alphabet} a chain's "
            f"32-bit codes hold at most {longest}: put each syllable in a column, and name those in `signal`."
        )
    # Symbols that are already numbers of the alphabet keep them.
    numbers = np.array([_digit(symbol) for symbol in symbols])
    is_numbered = list(map(str, numbers)) == symbols and 0 <= numbers.min() <= numbers.max() < alphabet
    return Language(
        (numbers if is_numbered else cells.ranks(symbols))[words].T, values=values, alphabet=alphabet
    )


def _choose_digits(header: Sequence[str]) -> list[str]:
    columns = language_columns(header)
    states_alphabet = columns != DIGIT_STRINGS and "alphabet" in map(str.lower, header)
    return columns.names + ["alphabet"] * states_alphabet


def _language_of_digits(table: pd.DataFrame, alphabet: int | None, reading: Reading) -> Language:
    meaning, signal = language_columns(table.columns)
    table = table.drop_duplicates(meaning, keep="last") if reading.repeats else table
    rows, values = rows_by_digits(table[meaning], reading)
    if alphabet is None and "alphabet" in table:
        alphabet = _digit(first := cells.text_of(table["alphabet"].iloc[0]))
        fault = "is not allowed: give every row the same, 2 or more"
        cells.check(table["alphabet"], lambda cell: None if cell == first and _digit(cell) >= 2 else fault)
    alphabet = checked_base("alphabet", alphabet or values)
    words = _digits(table[signal], alphabet, MOST_CODES, ", or give a larger `alphabet`")
    return Language(codes_of(words, alphabet)[rows], len(words), values=values, alphabet=alphabet)


def rows_by_digits(meanings: pd.DataFrame, reading: Reading) -> tuple[np.ndarray, int]:
    """The row of each meaning in turn, and how many values a fact has."""
    if _are_strings(meanings):
        strings = cells.filled(meanings.iloc[:, 0])
        n, symbols = max(Counter(map(len, strings)).most_common(1)[0][0], 1), set("".join(strings))
    else:
        n, symbols = (
            meanings.shape[1],
            {cell for name in meanings for cell in cells.filled(cells.distinct(meanings[name]).values)},
        )
    # A whole language has values^n rows, so one stray digit cannot raise the count of values.
    values = max(2, min(max(map(_digit, symbols), default=0) + 1, round(len(meanings) ** (1 / n))))
    facts, gap = _digits(meanings, values, MOST_MEANINGS), " " * (values > 10)
    return _rows_in_order(meanings, facts, values, reading, lambda digits: gap.join(map(str, digits))), values


def _rows_in_order(
    table: pd.DataFrame,
    facts: list[np.ndarray],
    values: int,
    reading: Reading,
    describe: Callable[[list[int]], str],
) -> np.ndarray:
    """The row of each meaning in turn, which must have just one."""

    def shown(code: int) -> str:
        return describe(digits_of(np.array([code]), len(facts), values)[0].tolist())

    codes = codes_of(facts, values)
    rows = unrepeated(table, codes, reading, lambda row: shown(codes[row]), "keep one row for each meaning")
    rows = rows[np.argsort(codes[rows])]
    if len(rows) < (count := values ** len(facts)):
        missing = int((codes[rows] == np.arange(len(rows))).sum())
        place = f", after {cells.where(table, rows[missing - 1])}" if missing else ""
        raise LanguageError(
            f"the meaning {shown(missing)} is missing{place}: it has {len(rows):,} of the {count:,} "
            "meanings, and all need a row."
        )
    return rows


def _are_strings(columns: pd.DataFrame) -> bool:
    """True for one column of strings of digits, and False for a column for each digit."""
    return not any(numbered_columns(columns.columns))


def _digits(columns: pd.DataFrame, base: int, most_codes: int, advice: str = "") -> list[np.ndarray]:
    """The meanings or the signals of a language file, as an array for each fact or word."""
    if _are_strings(columns):
        digits = _digits_in_strings(columns.iloc[:, 0], min(base, 10), advice)
    else:
        digits = [_digits_in_column(columns[name], base, advice) for name in columns]
    if len(digits) > (longest := longest_code(base, most_codes)):
        raise LanguageError(
            f"{cells.where(columns, 0)}: there are {len(digits)} digits from the {columns.columns[0]} on, "
            f"and at most {longest} are allowed."
        )
    return digits


def _digits_in_column(column: pd.Series, base: int, advice: str) -> np.ndarray:
    levels = cells.levels(column)
    fault = (
        f"is a stray value. Use only {symbols_below(base)}{advice}. "
        "For a table of other symbols, name its columns with `meaning` and `signal`"
    )
    cells.check(levels.values, lambda cell: None if 0 <= _digit(cell) < base else fault)
    return np.array(list(map(_digit, cells.texts(levels.values))))[levels.codes]


def _digits_in_strings(column: pd.Series, base: int, advice: str) -> list[np.ndarray]:
    strings, allowed = cells.filled(column), "0123456789"[:base]
    widths = Counter(map(len, strings))
    # Read as numbers, strings lose every leading zero, so only the longest are whole.
    shortened = all(string == "0" or string[0] != "0" for string in strings)
    width = max(widths) if shortened else widths.most_common(1)[0][0]

    def stray_character(string: str) -> str | None:
        if not (stray := string.strip(allowed)):
            return None
        remedy = f"Use only {symbols_below(base)}{advice * stray[0].isdecimal()}"
        is_number = _WRITTEN_AS_NUMBER.fullmatch(string)
        return f"has the stray character {stray[0]!r}. {_KEEP_AS_TEXT if is_number else remedy}"

    def wrong_length(string: str) -> str | None:
        remedy = _KEEP_AS_TEXT if len(string) < width else "Give them all the same length"
        return None if len(string) == width else f"does not have {width} digits, as others do. {remedy}"

    joined = "".join(strings)
    if len(widths) > 1 or joined.strip(allowed):
        cells.check(column, stray_character)
        cells.check(column, wrong_length)
    return list(np.frombuffer(joined.encode(), np.uint8).reshape(-1, width).T - ord("0"))


def _digit(cell: str) -> int:
    """The whole number in a cell, which NumPy writes as 1.000e+00, or else -1."""
    try:
        number = float(cell)
    except ValueError:
        return -1
    return int(number) if number.is_integer() else -1
