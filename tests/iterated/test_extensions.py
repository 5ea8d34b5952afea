"""The autoencoder's direction, communities, long signals, and a user's first language."""

import jax
import numpy as np
import pytest
from support import assert_same_numbers, simulate

import ilm_jax as ilm
from ilm_jax.iterated.variants import communities

FIG_4 = ilm.Obverter(bottleneck=50)


@pytest.mark.slow
def test_the_autoencoders_direction_decides_what_is_trained():
    model = ilm.SemiSupervised(bottleneck=75, epochs=30)
    result = simulate(model, {"autoencoder": ["none", "signal", "both"]}, replicates=10, generations=15)
    result = result.isel(generation=-1)
    trained = result["loss"].isel(replicate=0, epoch=0).sel(network=["autoencoder", "signal_autoencoder"])
    assert trained.notnull().values.tolist() == [[False, False], [False, True], [True, True]]
    # Only an autoencoder of meanings resists collapse.
    assert (result["expressivity"].mean("replicate") > 0.1).values.tolist() == [False, False, True]


@pytest.mark.slow
def test_a_pupil_who_hears_only_its_own_tutor_follows_the_plain_chain():
    plain = simulate(FIG_4, generations=5)
    apart = simulate(
        FIG_4.replace(agents=3, contacts=[[2, 0, 0], [1, 0, 0], [0, 0, 1]], communities=2), generations=5
    )
    assert_same_numbers(apart["raw_agent_compositionality"].isel(agent=0), plain["raw_compositionality"])

    now = [ilm.last_language(apart, agent) for agent in range(3)]
    before = [ilm.language_of(ilm.last_tutor(apart, agent)) for agent in (0, 0, 2)]
    last = apart.isel(replicate=0, generation=-1)
    assert last["raw_stability"].item() == pytest.approx(np.mean(list(map(ilm.stability, now, before))))
    assert last["agreement_within"].item() == ilm.stability(now[0], now[1])
    assert last["agreement_between"].item() == pytest.approx(
        np.mean([ilm.stability(now[2], other) for other in now[:2]])
    )
    assert last["distinct_languages"] == len(set(now))


@pytest.mark.slow
def test_communities_stay_apart_without_talk_and_merge_with_it():
    model = ilm.SemiSupervised(n=6, bottleneck=40, auto_steps=10, agents=4, communities=2)
    last = (
        simulate(model, {"cross_talk": [0, 0.5]}, replicates=8, generations=30)
        .isel(generation=-1)
        .mean("replicate")
    )
    assert (last["agreement_within"] > 0.7).all()
    assert last["agreement_between"][0] < 0.1 and last["agreement_between"][1] > 0.7
    assert last["distinct_languages"][0] >= 2


@pytest.mark.slow
def test_a_community_too_large_to_tabulate_hears_the_right_tutors():
    model = ilm.OneWay(n=11, bottleneck=64, agents=2, contacts=[[0, 1], [1, 0]])
    result = simulate(model, replicates=1, generations=1)
    for pupil in range(2):
        heard, unheard = (
            ilm.language_of(ilm.last_tutor(result, tutor)).signals for tutor in (1 - pupil, pupil)
        )
        signals = ilm.last_language(result, pupil).signals
        assert np.bitwise_count(signals ^ heard).mean() < 1 < np.bitwise_count(signals ^ unheard).mean()


def test_contact_matrices_and_the_tutors_drawn_from_them():
    np.testing.assert_allclose(communities.contact_matrix("ring", 5, 1, None)[0], [1 / 3, 1 / 3, 0, 0, 1 / 3])
    np.testing.assert_allclose(
        communities.contact_matrix("communities", 5, 2, 0.1)[0], [0.3, 0.3, 0.3, 0.05, 0.05], rtol=1e-6
    )
    tutors = communities.draw_tutors(jax.random.key(0), np.float32([0, 0.25, 0, 0.75, 0]), 20_000)
    assert set(tutors.tolist()) == {1, 3}
    assert np.mean(tutors == 1) == pytest.approx(0.25, abs=0.01)


@pytest.mark.slow
def test_a_given_language_with_long_signals_is_taught_and_scored():
    language = ilm.Language([meaning << 1 | 0b10000000 for meaning in range(64)])
    model = ilm.SemiSupervised(n=6, hidden=10, bottleneck=48, initial=language, field_measures=True)
    result = simulate(model, replicates=4, generations=2)
    assert result.attrs["signal_n"] == 8
    perfect = [
        "expressivity",
        "compositionality",
        "topographic_similarity",
        "positional_disentanglement",
        "simple_compositionality",
    ]
    np.testing.assert_allclose(result[perfect].sel(generation=0).to_dataarray(), 1, atol=1e-6)
    assert result["stability"].sel(generation=1).median() == 1
    assert language in [ilm.last_language(result, replicate=replicate) for replicate in range(4)]
