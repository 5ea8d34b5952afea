import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference
from hypothesis import given, strategies as st
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr
from support import random_network

import ilm_jax as ilm
from ilm_jax.iterated.measures import share

languages = st.lists(st.integers(0, 15), min_size=16, max_size=16)


def noisy_language(n, noise):
    rng = np.random.default_rng(n)
    return np.where(rng.random(2**n) < noise, rng.integers(2**n, size=2**n), np.arange(2**n) >> 1 | 1)


@given(languages, languages)
def test_the_papers_measures_match_numpy(first, second):
    assert ilm.expressivity(first) == len(set(first)) / 16
    assert ilm.compositionality(first) == pytest.approx(reference.compositionality(first, 4), abs=1e-6)
    assert ilm.simple_compositionality(first) == pytest.approx(
        1 - reference.entropies(first, 4).min(1).mean(), abs=1e-6
    )
    assert ilm.stability(first, second) == sum(a == b for a, b in zip(first, second, strict=True)) / 16
    assert (
        ilm.intelligibility(first, second)
        == sum(second[signal] == meaning for meaning, signal in enumerate(first)) / 16
    )


@pytest.mark.parametrize("n", [8, 15])
def test_large_tables_match_numpy(n):
    for signals in (noisy_language(n, 0.3), ilm.language_of({"encoder": random_network(2, n, n, n)}).signals):
        assert ilm.compositionality(signals) == pytest.approx(
            reference.compositionality(signals, n), abs=1e-6
        )
        assert ilm.expressivity(signals) == len(set(signals)) / 2**n


@given(st.permutations(range(4)), st.lists(st.booleans(), min_size=4, max_size=4))
def test_a_permutation_with_flips_is_perfect(order, flips):
    table = (reference.bits(np.arange(16), 4)[:, order] == 1) ^ np.array(flips)
    for measure in (
        ilm.compositionality,
        ilm.simple_compositionality,
        ilm.positional_disentanglement,
        ilm.topographic_similarity,
    ):
        assert measure(table) == pytest.approx(1, abs=1e-6)


@given(
    st.permutations(range(7)),
    st.lists(st.sampled_from(["zero", "one", "copy", "or", "xor"]), min_size=3, max_size=3),
)
def test_a_perfect_language_scores_1_whatever_its_spare_words_do(order, kinds):
    facts = reference.bits(np.arange(16), 4).astype(int).T
    spare = {
        "zero": 0 * facts[0],
        "one": 0 * facts[0] + 1,
        "copy": facts[2],
        "or": facts[0] | facts[1],
        "xor": facts[0] ^ facts[3],
    }
    table = np.array([*facts, *(spare[kind] for kind in kinds)]).T[:, order]
    assert (ilm.expressivity(table), ilm.compositionality(table)) == (1, 1)


def test_perfect_agreement_is_exactly_1_for_any_sample_size():
    assert (ilm.jit(share)(jnp.ones((20, 41), bool)) == 1).all()


def test_expressivity_of_very_long_signals():
    assert ilm.expressivity([2**32 - 1, 5, 5, 0]) == 0.75


def test_a_constant_language_has_documented_values():
    constant = [9] * 16
    assert (
        ilm.expressivity(constant),
        ilm.compositionality(constant),
        ilm.simple_compositionality(constant),
    ) == (1 / 16, 1 / 4, 1)
    assert ilm.positional_disentanglement(constant) == 0
    assert ilm.mantel_test(constant, 99) == (0, 1)


def test_copying_one_fact_is_disentangled_but_not_expressive():
    copies = [0] * 8 + [15] * 8
    assert (ilm.positional_disentanglement(copies), ilm.expressivity(copies)) == (pytest.approx(1), 1 / 8)


@given(languages.filter(lambda signals: len(set(signals)) > 1))
def test_the_fields_measures_match_numpy_and_scipy(signals):
    expected = spearmanr(
        *(pdist(reference.bits(codes, 4), "hamming") for codes in (np.arange(16), signals))
    ).statistic
    assert ilm.topographic_similarity(signals) == pytest.approx(expected, abs=1e-5)
    assert ilm.positional_disentanglement(signals) == pytest.approx(
        reference.positional_disentanglement(signals, 4), abs=1e-5
    )


def test_sampled_pairs_estimate_topographic_similarity():
    signals = noisy_language(13, 0.3)
    first, second = np.random.default_rng(0).integers(2**13, size=(2, 10**6))
    expected = spearmanr(
        np.bitwise_count(first ^ second), np.bitwise_count(signals[first] ^ signals[second])
    ).statistic
    assert ilm.topographic_similarity(signals) == pytest.approx(expected, abs=0.005)
    assert ilm.topographic_similarity(signals, seed=1) != ilm.topographic_similarity(signals)


def test_the_mantel_test_is_seeded_and_calibrated():
    assert ilm.mantel_test(np.arange(16), 99).p_value == pytest.approx(0.01)
    rng = np.random.default_rng(0)
    shuffles = [rng.permutation(16) for _ in range(200)]
    p_values = np.array([ilm.mantel_test(signals, 99, seed).p_value for seed, signals in enumerate(shuffles)])
    assert 0.43 < p_values.mean() < 0.58
    assert (p_values <= 0.05).mean() < 0.1
    assert ilm.mantel_test(shuffles[0], 99, 0).p_value == p_values[0]


@pytest.mark.parametrize(
    "table", [[], [0, 1, 2], [0, -1], [0.5, 1], [[0, 2], [1, 1]], ["0", "1"], [0, 2**32]]
)
def test_what_is_not_a_language_is_refused(table):
    with pytest.raises(ilm.LanguageError):
        ilm.expressivity(table)


@pytest.mark.slow
@pytest.mark.parametrize("n", [1, 3])
def test_a_chain_records_the_disentanglements_that_a_table_gets(n):
    language = ilm.Language(np.random.default_rng(0).integers(0, 3, (3**n, 4)), values=3, alphabet=3)
    model = ilm.OneWay(n=n, values=3, bottleneck=2, initial=language, field_measures=True)
    recorded = model.measure(jax.random.key(0), model.init(jax.random.key(0)))
    for name in ("positional_disentanglement", "bag_of_symbols_disentanglement"):
        np.testing.assert_allclose(recorded[name], getattr(ilm, name)(language), atol=1e-5)
        assert np.isnan(recorded[name]) == (n == 1)
