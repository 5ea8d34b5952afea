import jax
import numpy as np
import optax
import pandas as pd
import pytest
import xarray as xr
from support import Walk, assert_same_numbers, python, simulate

import ilm_jax as ilm
from ilm_jax.compiling import compiler
from ilm_jax.run.grid import make_grid


def test_a_scan_has_a_dimension_for_each_axis_and_pads_ragged_measures():
    result = simulate(
        Walk(), {"drift": [0, 100], "walkers": [2, 3]}, replicates=4, generations=70, measure_every=20
    )
    assert result["position"].dims == ("drift", "walkers", "replicate", "generation", "walker")
    assert result["generation"].values.tolist() == [0, 20, 40, 60, 70]
    assert (result["steps"] == result["generation"]).all()
    assert abs(result["position"].sel(walker=0) - result["drift"] * result["generation"]).max() < 50
    assert result["position"].sel(walker=2).isnull().all(
        ["drift", "replicate", "generation"]
    ).values.tolist() == [True, False]
    assert ilm.last_state(result, drift=0, walkers=3, replicate=1)["steps"] == 70


def test_axes_can_vary_together_or_follow_from_others():
    paired = simulate(Walk(), {("drift", "walkers"): [(0.5, 2), (1.0, 3)]}, generations=3)
    derived = simulate(
        Walk(), {"drift": [0.5, 1.0], "walkers": lambda drift: int(2 * drift + 1)}, generations=3
    )
    xr.testing.assert_identical(paired, derived)
    assert (paired["walkers"].dims, paired["walkers"].values.tolist()) == (("drift",), [2, 3])


def test_settings_that_vary_together_may_repeat_the_first():
    result = simulate(Walk(), {("drift", "walkers"): [(0.5, 2), (0.5, 3), (1.0, 2)]}, generations=3)
    assert result["drift"].values.tolist() == ["0.5, 2", "0.5, 3", "1.0, 2"]
    assert result["drift_value"].values.tolist() == [0.5, 0.5, 1]
    assert result["walkers"].values.tolist() == [2, 3, 2]


def test_computed_settings_wait_for_those_that_they_need():
    sweep = {"n": [8, 10], "epochs": lambda bottleneck: 1000 // bottleneck, "bottleneck": lambda n: 2 * n}
    assert [point.epochs for point in make_grid(ilm.Obverter(), sweep).points] == [62, 50]
    with pytest.raises(ilm.SettingError, match="give one of them values"):
        make_grid(ilm.Obverter(), sweep | {"bottleneck": lambda epochs: epochs})


def test_a_setting_may_share_its_name_with_a_measure():
    class Echo(Walk):
        def measure(self, key, state):
            return {"drift": self.drift}

    result = simulate(Echo(), {"drift": [1.0, 2.0]}, replicates=1, generations=1)
    assert (result["drift"] == result["drift_setting"]).all()


def test_many_lineages_run_in_batches_and_threads_change_nothing():
    first, second = (
        simulate(Walk(), replicates=1100, generations=40, threads=threads, stop_at_xcs=True)
        for threads in (1, 3)
    )
    assert_same_numbers(first, second)
    assert len(np.unique(first["position"].sel(generation=0), axis=0)) == 1100


def test_stopped_lineages_cost_no_more_time(steps_run):
    result = simulate(Walk(), {"drift": [1.0, -9.0]}, replicates=20, generations=300, stop_at_xcs=True)
    assert not result["reached_xcs"].sel(drift=-9).all() and result["reached_xcs"].sel(drift=1).all()
    assert sum(steps_run) <= result["last_generation"].sum() + 40 * 4


def test_the_files_hold_the_results_and_labels_stay_text(tmp_path):
    result = simulate(
        Walk(), {"note": ["=1+1", r"$\oops$"]}, replicates=3, generations=9, stop_at_xcs=True, out=tmp_path
    )
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "results.nc"), result)
    assert {path.name for path in tmp_path.iterdir()} == {
        "results.nc",
        "results.csv",
        "summary.png",
        "flags.txt",
        "checkpoints",
    }
    table = pd.read_csv(tmp_path / "results.csv")
    assert set(table["note"]) == {"'=1+1", r"$\oops$"}
    np.testing.assert_array_equal(
        np.float32(table["position_1"]), result["position"].sel(walker=1).to_series().dropna()
    )


@pytest.mark.parametrize(
    ("model", "sweep", "options", "words"),
    [
        (Walk(), {"speed": [1]}, {}, "`speed` is not a setting"),
        (Walk(), {"drift": []}, {}, "empty"),
        (Walk(), {"drift": [1, 1]}, {}, "repeats"),
        (Walk(), {("drift", "walkers"): [(1, 2), (1, 3), (1, 2)]}, {}, "repeats"),
        (Walk(), {"drift": 3}, {}, "a list of values"),
        (Walk(), {"drift": range(10**12)}, {}, "limit is 100,000"),
        (Walk(), {"drift": ["fast"]}, {}, "use a number"),
        (Walk(), None, {"steps": 3}, "use `generations`"),
        (Walk(), None, {"replicates": 10**9, "generations": 10**6}, r"needs at least [\d,.]+ GB"),
        (Walk(walkers=10**5), None, {"replicates": 10**5}, r"needs [\d,.]+ GB .* Lower `replicates`"),
        (Walk(), None, {"hosts": ilm.Hosts()}, "same `out`"),
        (Walk, None, {}, "Expected a model"),
        (ilm.Obverter(), {"auto_steps": [1, 2]}, {}, "not a setting of obverter"),
        (ilm.Obverter(optimizer=optax.adam(0.1)), {"learning_rate": [1, 2]}, {}, "would do nothing"),
        (ilm.Obverter(agents=2, contacts=[[1, 0], [0, 0]]), None, {}, "positive one in every row"),
        (ilm.Obverter(initial=ilm.Language(range(16))), None, {}, "needs `n=4`"),
        (ilm.CategoryGame(), None, {"stop_at_xcs": True}, "no such goal"),
    ],
)
def test_a_bad_call_is_refused_before_anything_runs(model, sweep, options, words, no_compiling):
    with pytest.raises(ilm.SettingError, match=words):
        simulate(model, sweep, **options)


def test_a_compiler_option_that_jax_drops_costs_only_speed(monkeypatch):
    known = compiler.compiler_options("cpu")
    monkeypatch.setitem(compiler._CPU_OPTIONS, "xla_cpu_no_such_option", True)
    assert compiler.compiler_options("cpu") == known != {}
    assert jax.jit(ilm.jit(lambda x: x + 1))(1) == ilm.jit(lambda x: x + 1)(1) == 2


def test_importing_has_no_side_effects_and_models_import_no_io():
    script = """
import logging, sys, jax
settings = dict(jax.config.values)
import ilm_jax as ilm
ilm.SemiSupervised, ilm.CategoryGame
print(sorted({"matplotlib", "orbax.checkpoint", "xarray"} & set(sys.modules)))
[getattr(ilm, name) for name in ilm.__all__]
from absl import flags
from jax._src import xla_bridge
changed = [name for name, value in settings.items() if jax.config.values[name] != value]
print(changed, logging.root.handlers, xla_bridge.backends_are_initialized(), flags.FLAGS.is_parsed())
"""
    assert python("-c", script).splitlines() == ["[]", "[] [] False False"]
