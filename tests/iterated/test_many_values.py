"""Facts with many values, and words from an alphabet."""

import jax
import numpy as np
import pytest
import reference
from hypothesis import given, strategies as st
from pupils import random_weights
from support import assert_agrees, assert_same_numbers, simulate

import ilm_jax as ilm


def random_agent(model, scale):
    networks = model.learner().trained_networks()
    return {
        name: random_weights(network, place, scale) for place, (name, network) in enumerate(networks.items())
    }


def log_probabilities(weights, source, target):
    """[input code, position, symbol], in NumPy."""
    x = reference.embedded(np.arange(source.size), source.length, source.base)
    return reference.symbol_log_probabilities(reference.logits(reference.layers(weights), x), target.base)


@pytest.mark.parametrize(
    ("n", "values", "signal_n", "alphabet"),
    [(3, 3, 3, 4), (1, 7, 2, 3), (4, 2, 3, 5), (3, 5, 9, 2), (2, 20, 3, 17), (11, 3, 4, 3)],
)
def test_obversion_matches_brute_force(n, values, signal_n, alphabet):
    model = ilm.Obverter(n=n, values=values, signal_n=signal_n, alphabet=alphabet, hidden=7, bottleneck=2)
    meanings = np.unique(np.linspace(0, values**n - 1, 400).astype(int))
    for scale in (1, 30):
        agent = random_agent(model, scale)
        by_fact = log_probabilities(agent["decoder"], model.signal_space, model.meaning_space)
        scores = by_fact[:, np.arange(n), reference.digits(meanings, n, values)].sum(2).T
        signals = ilm.language_of(agent, model).signals[meanings]
        assert (scores.max(1) - scores[np.arange(len(meanings)), signals]).max() < 1e-5 * scale
        np.testing.assert_array_equal(ilm.encode(agent, meanings, model), signals)
    assert not ilm.language_of(jax.tree.map(np.zeros_like, agent), model).signals.any()


@pytest.mark.parametrize(
    ("n", "values", "alphabet", "activation"),
    [(3, 3, 4, "sigmoid"), (8, 3, 3, "sigmoid"), (6, 5, 2, "sigmoid")],
)
def test_an_encoder_says_the_likeliest_symbols_and_is_scored_as_numpy_does(n, values, alphabet, activation):
    model = ilm.OneWay(n=n, values=values, alphabet=alphabet, activation=activation)
    agent = random_agent(model, 1)
    by_word = log_probabilities(agent["encoder"], model.meaning_space, model.signal_space)
    language = ilm.language_of(agent, model)
    words = reference.digits(language.signals, n, alphabet)
    assert (by_word.max(2) - np.take_along_axis(by_word, words[..., None], 2)[..., 0]).max() < 1e-4
    facts = reference.digits(np.arange(values**n), n, values)
    assert ilm.compositionality(language) == pytest.approx(
        reference.many_valued_compositionality(facts, words, alphabet), abs=1e-5
    )
    assert ilm.expressivity(language) == pytest.approx(len(set(language.signals)) / values**n)
    assert not ilm.language_of(jax.tree.map(np.zeros_like, agent), model).signals.any()


@given(st.lists(st.integers(0, 15), min_size=27, max_size=27))
def test_compositionality_of_short_signals_matches_numpy_through_ties(signals):
    expected = reference.many_valued_compositionality(
        reference.digits(np.arange(27), 3, 3), reference.digits(signals, 2, 4), 4
    )
    assert ilm.compositionality(ilm.Language(signals, 2, values=3, alphabet=4)) == pytest.approx(
        expected, abs=1e-5
    )


@given(st.permutations(range(5)), st.lists(st.permutations(range(6)), min_size=3, max_size=3))
def test_a_word_for_each_fact_scores_1_whatever_its_symbols_and_spare_words(order, symbols):
    facts = reference.digits(np.arange(64), 3, 4).T
    words = [np.array(choice)[fact] for choice, fact in zip(symbols, facts, strict=True)]
    table = np.array([*words, 0 * facts[0] + 5, (facts[0] + facts[1]) % 2]).T[:, order]
    language = ilm.Language(table, values=4, alphabet=6)
    assert (ilm.expressivity(language), ilm.compositionality(language)) == (1, 1)


def test_a_training_step_descends_the_squared_error_of_a_softmax():
    model = ilm.OneWay(n=2, values=3, alphabet=4, bottleneck=1, epochs=1, learning_rate=1.0)
    agent, pair = random_agent(model, 1), ilm.Pairs(np.uint32([5]), np.uint32([14]))
    trained, diagnostics = model.train(jax.random.key(0), agent, pair, pair)

    def loss(network):
        z = reference.logits(network, reference.embedded([5], 2, 3))
        return np.mean(
            (np.exp(reference.symbol_log_probabilities(z, 4)).ravel() - reference.embedded(14, 2, 4)) ** 2
        )

    network = reference.layers(agent["encoder"])
    assert diagnostics["loss"].item() == pytest.approx(loss(network), abs=1e-6)
    for weights, after in zip(
        jax.tree.leaves(network), jax.tree.leaves(reference.layers(trained["encoder"])), strict=True
    ):
        for place in np.ndindex(weights.shape):
            before, start = weights[place], loss(network)
            weights[place] += 1e-7
            slope, weights[place] = (loss(network) - start) / 1e-7, before
            assert after[place] == pytest.approx(before - slope, abs=1e-5)


@pytest.mark.parametrize(
    ("settings", "replicates", "figures"),
    [
        (
            {"n": 4, "values": 4, "bottleneck": 80},
            64,
            {3: [(0.846, 0.132), (0.589, 0.21)], 10: [(0.99, 0.04), (0.973, 0.09)]},
        ),
        (
            {"n": 3, "values": 3, "alphabet": 4, "hidden": 12, "bottleneck": 14},
            48,
            {3: [(0.933, 0.084), (0.626, 0.216)], 10: [(0.979, 0.07), (0.878, 0.167)]},
        ),
    ],
)
@pytest.mark.slow
def test_chains_agree_with_an_independent_implementation(settings, replicates, figures):
    result = simulate(ilm.SemiSupervised(**settings), replicates=32, generations=10)
    for generation, both in figures.items():
        for name, (mean, sd) in zip(("raw_expressivity", "raw_stability"), both, strict=True):
            assert_agrees(result[name].sel(generation=generation), mean, sd, replicates)


@pytest.mark.slow
def test_a_community_in_contact_is_measured_as_its_languages_are():
    model = ilm.Obverter(
        n=3, values=3, alphabet=4, signal_n=4, agents=2, initial="contact", field_measures=True
    )
    result = simulate(model, {"mix": [1.0, 0.0]}, replicates=3, generations=2)
    first = result.sel(generation=0)
    np.testing.assert_allclose(
        first[["raw_expressivity", "raw_compositionality", "positional_disentanglement"]].to_dataarray(),
        1,
        atol=1e-6,
    )
    assert (first["similarity_a"].sel(mix=1) == 1).all() and (first["similarity_b"].sel(mix=0) == 1).all()
    assert first["similarity_b"].sel(mix=1).max() < 0.5
    last, languages = (
        result.sel(mix=1, generation=2, replicate=0),
        [ilm.last_language(result, agent, mix=1) for agent in range(2)],
    )
    assert last["agreement_within"].item() == pytest.approx(ilm.stability(*languages))
    for name in ("topographic_similarity", "positional_disentanglement"):
        assert last[name].item() == pytest.approx(
            np.mean([ilm.score(one)[name].item() for one in languages]), abs=1e-5
        )


@pytest.mark.slow
def test_sampled_measures_estimate_the_exact_ones_and_leave_the_chain_alone():
    model = ilm.SemiSupervised(n=6, values=3, epochs=8, auto_steps=8)
    result = simulate(model, {"measure_sample": [0, 400]}, replicates=4, generations=3).sel(generation=3)
    exact, sampled = (result.isel(measure_sample=place) for place in range(2))
    assert_same_numbers(exact["loss"], sampled["loss"])
    for name in ("raw_stability", "raw_compositionality", "intelligibility"):
        assert abs(exact[name] - sampled[name]).max() < 0.06


def test_too_few_signals_are_announced_with_what_can_be_scored(capsys):
    result = simulate(ilm.OneWay(n=4, signal_n=1, alphabet=4, initial="random"), replicates=2, generations=1)
    assert (
        "expressivity can reach 0.25" in (note := capsys.readouterr().err)
        and "compositionality of 0.5" in note
    )
    assert result["raw_expressivity"].max() == 0.25
    assert ilm.compositionality(ilm.Language(np.arange(16) // 4, 1, alphabet=4)) == pytest.approx(0.5)
