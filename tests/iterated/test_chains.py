import jax
import numpy as np
import optax
import pytest
import reference
from support import assert_same_numbers, simulate

import ilm_jax as ilm
from ilm_jax.iterated.scoring import measured_meanings

XCS = ("expressivity", "compositionality", "stability")
FIG_4 = ilm.Obverter(bottleneck=50)


def test_recorded_measures_are_those_of_the_last_tutor_and_pupil():
    result = simulate(FIG_4, generations=8)
    pupil, last = ilm.last_agent(result, replicate=2), result.sel(replicate=2, generation=8)
    now, before = ilm.language_of(pupil).signals, ilm.language_of(ilm.last_tutor(result, replicate=2)).signals
    heard = reference.logits(reference.layers(pupil["decoder"]), reference.bits(before, 8)) > 0
    assert (
        last["intelligibility"]
        == (heard == reference.bits(np.arange(256), 8)).all(1).mean()
        == ilm.intelligibility(before, pupil)
    )
    for name, raw in zip(
        XCS, (len(set(now)) / 256, reference.compositionality(now, 8), np.mean(now == before)), strict=True
    ):
        naive = result.attrs[f"naive_{name}"]
        assert last[f"raw_{name}"].item() == pytest.approx(raw, abs=1e-6)
        assert last[name].item() == pytest.approx((raw - naive) / (1 - naive), abs=1e-6)
    first = result.sel(generation=0)
    assert all(first[name].isnull().all() for name in ("stability", "intelligibility", "loss"))


def test_stopping_at_xcs_cuts_each_lineage_short_and_marks_the_others():
    whole, stopped = (simulate(FIG_4, generations=25, stop_at_xcs=stop) for stop in (False, True))
    is_xcs = (whole[list(XCS)].to_dataarray() > 0.95).all("variable")
    first = is_xcs.idxmax("generation").where(is_xcs.any("generation"))
    assert 0 < first.count() < 25
    for result in (whole, stopped):
        np.testing.assert_array_equal(result["xcs_generation"], first)
        np.testing.assert_array_equal(result["reached_xcs"], first.notnull())
    assert_same_numbers(
        stopped["stability"], whole["stability"].where(whole["generation"] <= first.fillna(25))
    )
    replicate = int(first.argmin("replicate"))
    assert ilm.last_state(stopped, replicate=replicate)["generation"] == first.min()
    assert np.isnan(ilm.generations_to_xcs(stopped)["mean"])


@pytest.mark.parametrize("measure_every", [1, 5])
def test_divergence_is_reported_and_not_scored(measure_every):
    with pytest.warns(ilm.IlmWarning, match="12 of 24 lineages diverged"):
        result = simulate(
            FIG_4, {"learning_rate": [1, 1e38]}, replicates=12, generations=5, measure_every=measure_every
        )
    sound, broken = result.isel(learning_rate=0), result.isel(learning_rate=1)
    assert broken["diverged"].all() and not sound["diverged"].any()
    assert broken["expressivity"].sel(generation=slice(1, None)).isnull().all()
    assert sound["expressivity"].notnull().all()
    with pytest.raises(ilm.SettingError, match="diverged"):
        ilm.last_language(broken)


@pytest.mark.slow
def test_scans_over_model_and_size_fill_in_each_points_defaults():
    result = simulate(ilm.Obverter(bottleneck=50), {"model": ["obverter", "one_way"]}, generations=3)
    assert result["learning_rate"].values.tolist() == [1, 5]
    assert result["loss"].isel(generation=1, replicate=0, epoch=0).notnull().values.tolist() == [
        [True, False],
        [False, True],
    ]
    assert_same_numbers(result["stability"].isel(model=0), simulate(FIG_4, generations=3)["stability"])
    result = simulate(ilm.Obverter(), {"n": [4, 8]}, generations=3)
    assert (result["bottleneck"].values.tolist(), result["hidden"].values.tolist()) == ([8, 56], [4, 8])
    assert len(ilm.last_language(result, n=4).signals) == 16


@pytest.mark.slow
def test_the_smallest_models_run():
    chain = simulate(ilm.OneWay(n=2), replicates=1, generations=1)
    z = reference.logits(reference.layers(ilm.last_agent(chain)["encoder"]), reference.bits(np.arange(4), 2))
    assert chain["raw_expressivity"][0, 1] == len(np.unique(z > 0, axis=0)) / 4
    game = simulate(ilm.CategoryGame(agents=2, labels=2, dimensions=1), replicates=1, steps=9)
    first, second = ilm.populations(game)[1].labels
    assert game["apd"][0, -1].item() == pytest.approx((abs(first - second) @ [1, 0.5]).mean(), abs=1e-6)


@pytest.mark.slow
def test_a_ready_made_optimiser_trains():
    result = simulate(
        ilm.Obverter(n=5, bottleneck=20, optimizer=optax.adam(0.05)), replicates=2, generations=1
    )
    loss = result["loss"].sel(generation=1)
    assert (loss.sel(epoch=20) < 0.6 * loss.sel(epoch=1)).all()


def test_stacked_models_can_be_vmapped_and_unstacked_tracers_are_refused():
    models = ilm.OneWay.stack([ilm.OneWay(n=4, bottleneck=4, epochs=epochs) for epochs in (1, 3)])
    key = jax.random.key(0)
    loss = ilm.jit(jax.vmap(lambda model: model.step(key, model.init(key))[1]["loss"]))(models)
    assert np.isnan(loss[:, 0]).tolist() == [[False, True, True], [False] * 3]
    with pytest.raises(ilm.SettingError, match="stack"):
        jax.jit(lambda model: model.init(key))(ilm.OneWay())


@pytest.mark.slow
def test_sampled_measures_estimate_the_exact_ones_at_n_16():
    model = ilm.SemiSupervised(n=16, bottleneck=160, auto_size=480, epochs=30)
    exact, sampled = (
        simulate(model.replace(measure_sample=size), replicates=8, generations=5) for size in (0, 1024)
    )
    assert_same_numbers(exact["last_state"], sampled["last_state"])
    assert "expressivity" not in sampled and "xcs_generation" not in sampled
    for name in ("raw_stability", "intelligibility", "raw_compositionality"):
        assert "estimate" in sampled[name].attrs and not exact[name].attrs
        error = (sampled[name] - exact[name]).sel(generation=slice(2, None))
        assert abs(error).max() < 0.07 and abs(error.mean()) < 0.01
    assert (sampled["round_trip"] <= exact["raw_expressivity"] + 0.05).all()
    agent = ilm.last_agent(exact)
    assert sampled["round_trip"][0, -1].item() == pytest.approx(
        ilm.intelligibility(ilm.language_of(agent), agent), abs=0.05
    )


@pytest.mark.parametrize(
    "model",
    [ilm.SemiSupervised(n=32, bottleneck=40, epochs=2), ilm.Obverter(n=17, bottleneck=40, epochs=2)],
    ids=["32", "17"],
)
@pytest.mark.slow
def test_a_large_n_picks_sampled_measures_and_says_so(model, capsys):
    result = simulate(model, replicates=1, generations=2)
    assert "estimated from 1024 meanings" in capsys.readouterr().err
    # The sample that the last measurement drew, scored from the agents' own signals.
    meanings = np.asarray(measured_meanings(model.resolve(), ilm.streams(0, 0).measure(2)))
    now, before = (ilm.encode(agent(result), meanings) for agent in (ilm.last_agent, ilm.last_tutor))
    assert len(set(meanings)) == 1024 and meanings.max() > 0.99 * 2**model.n
    assert result["raw_stability"][0, 2] == np.mean(now == before)
    expected = reference.compositionality(now, model.n, meanings)
    assert result["raw_compositionality"][0, 2].item() == pytest.approx(expected, abs=1e-5)


def test_the_default_bottleneck_always_leaves_some_meanings_out():
    models = [ilm.SemiSupervised(n=3, values=3), ilm.SemiSupervised(n=5), ilm.Obverter(n=5), ilm.OneWay(n=8)]
    assert [model.resolve().bottleneck for model in models] == [13, 16, 30, 72]
