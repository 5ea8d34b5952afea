"""A check that fails in a live lineage stops the run, wherever it is made."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from support import Applier, Counter, simulate

import ilm_jax as ilm
from ilm_jax.compiling.guards import require
from ilm_jax.compiling.tracing import call_afresh

pytestmark = pytest.mark.tiny


def doubled(x):
    require(x < 5, "too large")
    return 2 * x


def in_a_while(x):
    return lax.while_loop(lambda both: both[0] < x, lambda both: (both[0] + 1, doubled(x)), (0.0, x))[1]


def in_a_rule(x):
    function = jax.custom_batching.custom_vmap(doubled)
    function.def_vmap(lambda size, batched, xs: (doubled(xs), True))
    return function(x)


PLACES = {
    "jit": jax.jit(doubled),
    "scan": lambda x: lax.scan(lambda total, y: (total + doubled(x * y), y), 0.0, jnp.arange(2.0))[0],
    "while": in_a_while,
    "cond": lambda x: lax.cond(x > 0, doubled, lambda x: doubled(x + 9), x),
    "vmap": lambda x: jax.vmap(doubled)(jnp.stack([0 * x, x]))[1],
    "vmap of while": lambda x: jax.vmap(in_a_while)(jnp.stack([0 * x, x])).sum(),
    "checkpoint": jax.checkpoint(doubled),
    "custom_vmap": in_a_rule,
}


@pytest.mark.parametrize("function", PLACES.values(), ids=PLACES)
def test_a_check_is_honoured_inside_any_transformation(function):
    assert call_afresh(function, np.float32(3)) == 6
    with pytest.raises(ilm.SettingError, match="too large"):
        call_afresh(function, np.float32(7))


class Checked(Counter):
    """Each check fails at the total that its setting gives."""

    goal = "xcs"
    bad_start: float = -1.0
    bad_step: float = -1.0
    bad_measure: float = -1.0
    diverges: float = -1.0
    arrives: float = -1.0

    def init(self, key):
        require(self.bad_start != 0, "in init")
        return 0.0

    def step(self, key, state):
        require((state != self.bad_step) & ~jnp.isnan(state), "in step")
        return jnp.where(state == self.diverges, jnp.nan, state + self.amount), {}

    def measure(self, key, state):
        require((state != self.bad_measure) & ~jnp.isnan(state), "in measure")
        return {"total": state, "xcs": state == self.arrives}


@pytest.mark.parametrize(
    ("name", "total", "message"),
    [("bad_start", 0.0, "in init"), ("bad_step", 2.0, "in step"), ("bad_measure", 4.0, "in measure")],
)
def test_a_failure_at_one_point_and_one_time_stops_the_run(name, total, message):
    with pytest.raises(ilm.SettingError, match=message):
        simulate(Checked(), {name: [-1.0, total]}, replicates=1, generations=8, measure_every=4)


def test_a_lineage_that_has_diverged_or_stopped_fails_no_check():
    sweep = {("diverges", "arrives", "bad_step"): [(1.0, -1.0, -1.0), (-1.0, 4.0, 4.0), (-2.0, -1.0, -1.0)]}
    with pytest.warns(ilm.IlmWarning, match="1 of 3 lineages diverged"):
        result = simulate(Checked(), sweep, replicates=1, generations=8, measure_every=4, stop_at_xcs=True)
    assert result["total"].max("generation").values.ravel().tolist() == [0, 4, 8]


def test_nothing_after_a_failure_is_saved(tmp_path):
    for _ in range(2):
        with pytest.raises(ilm.SettingError, match="in step"):
            simulate(Checked(bad_step=2.0), replicates=1, generations=8, out=tmp_path)


def test_a_changed_check_is_not_hidden_by_an_earlier_program():
    def limited(limit):
        return Applier(function=lambda total: require(total < limit, "too large") or total + 1)

    assert simulate(limited(9), replicates=1, generations=3)["total"][0, -1] == 3
    with pytest.raises(ilm.SettingError, match="too large"):
        simulate(limited(1), replicates=1, generations=3)


def test_a_plain_call_is_checked_at_once():
    with pytest.raises(ilm.SettingError, match="in step"):
        Checked(bad_step=2.0).step(None, 2.0)


def test_the_earliest_failure_is_the_one_reported():
    def several(x):
        require(x[:2] < 9, "holds")
        require(x < 3, "the cause")
        require(x[:2] < 0, "an effect")
        require(x > 0, "another effect")

    with pytest.raises(ilm.SettingError, match="the cause"):
        call_afresh(several, np.arange(4))
