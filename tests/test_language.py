import numpy as np
import pytest

import ilm_jax as ilm


def test_a_binary_language_keeps_the_digest_that_stored_runs_know_it_by():
    assert repr(ilm.Language([1, 0, 6, 3])) == "language f5d9ab89b6b5f24c"


def test_codes_count_in_the_alphabets_base_with_the_first_word_highest():
    rows = np.random.default_rng(0).integers(7, size=(9, 3))
    language = ilm.Language(rows, values=3, alphabet=7)
    assert (language.n, language.signal_n, language.values, language.alphabet) == (2, 3, 3, 7)
    assert language.signals.tolist() == [int("".join(map(str, row)), 7) for row in rows]
    assert language[2, 1] == tuple(rows[7])
    assert language["21"] == "".join(map(str, rows[7]))
    assert ilm.Language(range(144), values=12)["11 3"] == "11 3"


def test_languages_are_equal_only_in_the_same_bases():
    codes = range(16)
    kinds = [(2, 2), (4, 2), (2, 4), (4, 4), (16, 4)]
    assert len({ilm.Language(codes, 4, values=v, alphabet=a) for v, a in kinds * 2}) == len(kinds)
    assert ilm.Language(codes, values=4) == ilm.Language(codes, 2, "a.csv", values=4, alphabet=4)


def test_signals_may_be_shorter_than_meanings_or_fill_32_bits():
    assert ilm.Language(range(9), 1, values=3, alphabet=9).signal_n == 1
    assert ilm.Language([[65535, 65535], [0, 1]], alphabet=2**16).signals.tolist() == [2**32 - 1, 1]


@pytest.mark.parametrize(
    ("signals", "options", "words"),
    [
        (range(8), {"values": 3}, r"3\^n meanings"),
        ([[0], [1], [3]], {"values": 3}, "only 0 to 2"),
        ([0, 1, 9], {"values": 3, "signal_n": 2}, "fit in their 2 words"),
        (np.zeros((3, 21)), {"values": 3}, "at most 20, .* 32 bits"),
        ([0, 1], {"values": 1}, "values=1"),
        ([0, 1], {"alphabet": 2.5}, "alphabet=2.5"),
        ([[0], [1, 1]], {}, "differ in length"),
    ],
)
def test_an_impossible_language_is_refused_with_the_cause(signals, options, words):
    with pytest.raises(ilm.LanguageError, match=words):
        ilm.Language(signals, **options)
