import itertools

import jax
import numpy as np
import pytest

import ilm_jax as ilm
from ilm_jax.iterated.spaces import strings
from ilm_jax.iterated.variants import field_measures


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


@pytest.mark.parametrize(("values", "alphabet"), [(2, 2), (3, 4), (5, 2)])
def test_a_chains_measures_of_any_base_match_a_tables(values, alphabet):
    facts = np.array(list(itertools.product(range(values), repeat=3))).T
    rng = np.random.default_rng(values)
    words = np.where(
        rng.random(facts.shape) < 0.3, rng.integers(alphabet, size=facts.shape), facts % alphabet
    )
    words = np.concatenate([words, np.ones_like(words[:1])])
    scores = ilm.score(ilm.Language(words.T, values=values, alphabet=alphabet)).iloc[0]
    counts = np.einsum("fmv,wms->fvws", np.eye(values, dtype=int)[facts], np.eye(alphabet, dtype=int)[words])
    disentanglement = jax.jit(field_measures.positional_disentanglement)(counts)
    assert disentanglement == pytest.approx(scores["positional_disentanglement"], abs=1e-6)
    language = ilm.Language(words.T, values=values, alphabet=alphabet)
    similarity = jax.jit(field_measures.topographic_similarity, static_argnums=(3, 4))(
        jax.random.key(0),
        np.arange(values**3, dtype=np.uint32),
        language.signals,
        strings(3, values),
        strings(4, alphabet),
    )
    assert similarity == pytest.approx(scores["topographic_similarity"], abs=1e-6)
    assert 0.1 < similarity < 0.9 and 0.1 < disentanglement < 0.9
