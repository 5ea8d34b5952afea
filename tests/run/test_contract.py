"""What every model promises."""

import jax
import numpy as np
import pytest
from support import Walk, assert_same_numbers, simulate

import ilm_jax as ilm
from ilm_jax.run import engine

# Each model, with traced settings to scan. The first value of each is the model's own.
CASES = {
    "semi_supervised": (
        ilm.SemiSupervised(n=6, bottleneck=12, epochs=4, auto_steps=3, learning_rate=5.0),
        {"bottleneck": [12, 40], "epochs": [4, 6], "auto_steps": [3, 5], "learning_rate": [5.0, 1.0]},
    ),
    "obverter": (ilm.Obverter(n=7, bottleneck=20), {"bottleneck": [20, 100, 3]}),
    "one_way": (ilm.OneWay(n=5, hidden=9, bottleneck=7), {"bottleneck": [7, 32]}),
    "game": (
        ilm.CategoryGame(agents=21, labels=4, pp=0.5, pv=0.2, age_step=0.1),
        {"pp": [0.5, 0.0, 1.0], "pv": [0.2, 1.0]},
    ),
    "a user's": (Walk(drift=0.1), {"drift": [0.1, 2.0]}),
}
each_model = pytest.mark.parametrize(("model", "sweep"), CASES.values(), ids=CASES)


def run(model, sweep=None, **options):
    return simulate(model, sweep, **{f"{model.clock}s": 6, "measure_every": 1, "seed": 3, **options})


@each_model
@pytest.mark.tuned
@pytest.mark.slow
def test_a_lineage_is_the_same_alone_and_in_a_scan_that_compiles_once(model, sweep, monkeypatch):
    traced, trace = [], engine.Engine.trace
    monkeypatch.setattr(engine.Engine, "trace", lambda *arguments: traced.append(1) or trace(*arguments))
    scan = run(model, sweep, replicates=37, threads=2)
    assert len(traced) <= 1
    assert not scan["diverged"].any()

    alone = run(model, replicates=1)
    point = scan.isel(dict.fromkeys(sweep, 0))
    assert_same_numbers(point.sel({dim: alone[dim] for dim in alone.indexes}), alone)
    assert len(set(point["last_state"].values)) == 37
    assert not run(model, replicates=1, seed=4)["last_state"].equals(alone["last_state"])


@each_model
@pytest.mark.tuned
@pytest.mark.slow
def test_measuring_less_often_changes_nothing(model, sweep):
    always, seldom = run(model, replicates=1), run(model, replicates=1, measure_every=4)
    assert seldom[model.clock].values.tolist() == [0, 4, 6]
    timed = [name for name, values in always.data_vars.items() if model.clock in values.dims]
    assert_same_numbers(
        always[[*timed, "last_state"]].sel({model.clock: [0, 4, 6]}), seldom[[*timed, "last_state"]]
    )


@pytest.mark.parametrize("name", ["obverter", "game", "a user's"])
@pytest.mark.tuned
@pytest.mark.slow
def test_a_users_own_loop_follows_the_same_lineage(name):
    model, streams = CASES[name][0], ilm.streams(3, 0)

    def lineage(streams):
        return jax.lax.scan(
            lambda state, time: model.step(streams.step(time), state),
            model.init(streams.init()),
            np.arange(1, 7),
        )[0]

    state = jax.jit(lineage)(streams)
    stored = ilm.last_state(run(model, replicates=1))
    for path, leaf in jax.tree.leaves_with_path(state):
        expected = stored
        for part in jax.tree_util.keystr(path, simple=True, separator="/").split("/"):
            expected = expected[part]
        np.testing.assert_allclose(leaf, expected, atol=1e-3)
