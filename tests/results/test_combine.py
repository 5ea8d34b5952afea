"""Joining runs."""

import jax
import numpy as np
import pytest
import xarray as xr
from support import ROOT, Applier, Counter, Walk, simulate

import ilm_jax as ilm
from ilm_jax.cli.main import dispatch

pytestmark = pytest.mark.tiny


def walk(model=None, sweep=None, **options):
    return simulate(model or Walk(), sweep, **{"replicates": 3, "generations": 9} | options)


def assert_same_trees(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


def saved(result, folder):
    result.to_netcdf(folder / "combined.nc")
    return ilm.load(folder / "combined.nc")


def test_runs_keep_their_own_settings_states_and_lengths(tmp_path):
    runs = {
        "short": walk(seed=1, generations=4, replicates=2),
        "wide": walk(Walk(walkers=3), measure_every=3),
        "other": walk(Counter(amount=2)),
    }
    result = saved(ilm.combine(runs), tmp_path)
    assert result["run"].values.tolist() == list(runs) and result["seed"].values.tolist() == [1, 0, 0]
    np.testing.assert_array_equal(result["walkers"], [2, 3, np.nan])
    assert result["skipped"].sum("replicate").values.tolist() == [1, 0, 0]
    for label, run in runs.items():
        assert_same_trees(ilm.last_state(result, run=label, replicate=1), ilm.last_state(run, replicate=1))
        for name in set(run.data_vars) - {"last_state"}:
            np.testing.assert_array_equal(result[name].sel(run=label).sel(run[name].coords), run[name])
    with pytest.raises(ilm.SettingError, match="skipped"):
        ilm.last_state(result, run="short", replicate=2)

    _, _, short, wide, other = ilm.summarise(result).splitlines()
    assert "4.000 (0.000)" in short and " of 2" in short and "9.000 (0.000)" in wide and "18.000" in other
    lines = ilm.plot(result, measures=["steps"]).axes[0].lines
    assert [line.get_xdata().tolist() for line in lines[:2]] == [[0, 1, 2, 3, 4], [0, 3, 6, 9]]
    times = ilm.generations_to_xcs(result)
    for label in ("short", "wide"):
        for name, alone in ilm.generations_to_xcs(runs[label]).items():
            np.testing.assert_allclose(times[name].sel(run=label), alone)


def test_scans_join_on_their_axes():
    scan, single = walk(sweep={"drift": [2.0, 0.0]}), walk(Walk(drift=1.0), stop_at_xcs=True)
    result = ilm.combine({"scan": scan, "single": single, "blind": walk(Counter())}, along="study")
    assert result["diverged"].dims == ("study", "drift", "replicate")
    assert result["skipped"].all("replicate").values.tolist() == [[0, 1, 0], [1, 0, 1], [0, 0, 0]]
    np.testing.assert_array_equal(result["move"].sel(study="scan", drift=[2, 0]), scan["move"])
    assert_same_trees(ilm.last_state(result, study="single", drift=1), ilm.last_state(single))
    rows = ilm.summarise(result).splitlines()
    assert "9.000 (0.000)" in rows[4] and f"{single['last_generation'].mean():.3f}" in rows[6]
    assert "3 points skipped" in ilm.plot(result).get_suptitle()


def test_seeds_pool_as_more_replicates(tmp_path):
    first, second = walk(seed=1), walk(seed=2, replicates=2)
    result = saved(ilm.combine([first, second]), tmp_path)
    assert result["replicate"].values.tolist() == [0, 1, 2, 3, 4] and result.attrs["replicates"] == 5
    assert result["seed"].values.tolist() == [1, 1, 1, 2, 2]
    np.testing.assert_array_equal(result["position"], np.concatenate([first["position"], second["position"]]))
    assert_same_trees(ilm.last_state(result, replicate=4), ilm.last_state(second, replicate=1))
    assert "5 replicates" in ilm.summarise(result)
    assert ilm.combine([result, walk(seed=3)])["seed_replicate"].values.tolist() == [0, 1, 2, 0, 1, 0, 1, 2]
    beside = ilm.combine({"pool": result, "one": first})
    assert beside["seed_replicate"].sel(run="one").values.tolist()[:3] == [0, 1, 2]


def test_runs_of_edited_code_pool_only_if_the_user_vouches(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first, edited = (walk(Applier(function=lambda x, k=k: x + k), seed=k, out=str(k)) for k in (1, 2))
    with pytest.raises(ilm.SettingError, match=r"an edit has changed the step.*same_model"):
        dispatch(["plot", "1", "2", "--pool"])
    dispatch(["plot", "1", "2", "--pool", "--same_model"])
    pooled = saved(ilm.combine([first, edited], same_model=True), tmp_path)
    assert "an edit" in pooled.attrs["same_model"] and pooled.sizes["replicate"] == 6
    with pytest.raises(ilm.SettingError, match="an edit"):
        ilm.combine([pooled, walk(Applier(function=lambda x: x + 1), seed=3)])


class Named(Counter):
    """Its settings are unused, so that only they tell two runs apart."""

    kernel_size: int = 1
    seed_fraction: float = 0.5
    naive_share: float = 0.5
    data_version: int = 1
    kernel: int = 1
    seed: int = 1
    initial: object = ilm.setting(None, static=True)


@pytest.mark.parametrize(
    "name", ["kernel_size", "seed_fraction", "naive_share", "data_version", "kernel", "seed"]
)
def test_no_setting_may_differ_in_a_pool_whatever_it_is_called(name):
    assert ilm.combine([walk(Named()), walk(Named(), seed=1)]).sizes["replicate"] == 6
    with pytest.raises(ilm.SettingError, match=f"differ in {name}"):
        ilm.combine([walk(Named()), walk(Named(**{name: 2}), seed=1)], same_model=True)


def test_files_of_one_name_pool_only_if_they_hold_the_same():
    first, again, other = (
        walk(Named(initial=ilm.Language(signals, source=f"{seed}/language.csv")), seed=seed)
        for seed, signals in enumerate([[0, 1], [0, 1], [1, 0]])
    )
    assert ilm.combine([first, again]).attrs["initial"] == "language.csv"
    with pytest.raises(ilm.SettingError, match="content of initial"):
        ilm.combine([first, other], same_model=True)


def test_a_point_pools_with_the_same_point_of_another_scan():
    scan = walk(sweep={"note": ["other", "plain"], "drift": [0.1, 0.2]})
    assert ilm.combine([scan.sel(note="plain", drift=0.1), walk(seed=1)]).sizes["replicate"] == 6


def test_what_cannot_be_joined_is_refused():
    run = walk()
    game = ilm.load(ROOT / "tests/fixtures/version_2/game")
    for runs, along, words in [
        ([run, walk(replicates=2)], None, "seed=0"),
        ([ilm.combine([run, walk(seed=1)]), walk(seed=1)], None, "seed=1"),
        ([run, walk(Walk(drift=0.2), seed=1)], None, "differ in drift"),
        ([run, walk(seed=1, generations=4)], None, "differ in generation"),
        ({"a": run, "b": game}, None, "different clocks"),
        ({"a": run, "b": run}, "drift", "already use the name drift"),
        ({"a": run.sel(generation=3)}, None, "afterwards"),
        ({}, None, "takes results"),
    ]:
        with pytest.raises(ilm.SettingError, match=words):
            ilm.combine(runs, along)


@pytest.mark.tuned
@pytest.mark.slow
def test_chains_of_other_models_and_formats_still_speak(tmp_path):
    class Loud(ilm.OneWay):
        def speak(self, key, agent, meanings):
            return super().speak(key, agent, meanings) | 1

    runs = {
        "old": ilm.load(ROOT / "tests/fixtures/version_1/chain"),
        "own": simulate(
            Loud(n=3, epochs=1, keep_languages=True, loss="cross_entropy"), replicates=2, generations=3
        ),
    }
    old = {axis: runs["old"][axis].values[0] for axis in runs["old"]["diverged"].dims}
    runs["old"] = runs["old"].sel(old)
    result = saved(ilm.combine(runs), tmp_path)
    for label, run in runs.items():
        np.testing.assert_array_equal(
            ilm.last_language(result, run=label).signals, ilm.last_language(run).signals
        )
        assert result["naive_stability"].sel(run=label) == {**run.attrs, **run.coords}["naive_stability"]
    np.testing.assert_array_equal(
        ilm.language_at(result, 1, run="own").signals, ilm.language_at(runs["own"], 1).signals
    )
    assert result["loss_setting"].sel(run="own") == "cross_entropy"


def test_a_pooled_game_draws_each_first_population_from_its_own_seed():
    game = ilm.load(ROOT / "tests/fixtures/version_2/game")
    game = game.isel({axis: 0 for axis in game["diverged"].dims if axis != "replicate"})
    other = game.assign_attrs(seed=99)
    pooled = ilm.combine([game, other])
    assert_same_trees(ilm.populations(pooled, replicate=game.sizes["replicate"]), ilm.populations(other))


def test_the_command_compares_and_pools_folders(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runs = [walk(seed=seed, out=f"{seed}/run") for seed in (1, 2)]
    dispatch(["plot", "1/run", "2/run", "--format=svg"])
    assert "2/run" in (tmp_path / "comparison.svg").read_text() and "1/run" in capsys.readouterr().out
    dispatch(["plot", "1/run", "2/run", "--pool", "--out=pool.png"])
    mean = xr.concat([run["move"] for run in runs], "replicate").isel(generation=-1).mean()
    assert f"{mean:.3f}" in capsys.readouterr().out
    for flags, words in [(["1/run"], "twice"), (["2/run", "--labels=a"], "2 different names")]:
        with pytest.raises(ilm.SettingError, match=words):
            dispatch(["plot", "1/run", *flags])
