"""Checks on what each step of the game returns, so that a user's own cannot give nonsense unnoticed."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ilm_jax.category.assertion import Assertion
from ilm_jax.category.labels import Label
from ilm_jax.compiling.guards import require, returned_array
from ilm_jax.errors import SettingError


def pairs(returned: Any, agents: int) -> tuple[Array, Array]:
    speakers, listeners = _parts(returned, "pair_agents", "speakers", "listeners")
    shape = np.shape(listeners)[:1] or (agents // 2,)
    speakers = _below(agents, speakers, shape, "pair_agents", "speakers")
    listeners = _below(agents, listeners, shape, "pair_agents", "listeners")
    times = jnp.zeros(agents, jnp.int32).at[listeners].add(1)
    require(times <= 1, "pair_agents() made an agent listen twice in one step: name each listener once.")
    return speakers, listeners


def points(returned: Any, dimensions: int, count: int) -> Array:
    return _finite(returned, (dimensions, count), "draw_points", "points")


def assertions(returned: Any, labels: int, count: int) -> Assertion:
    hedge, negated, label = _parts(returned, "make_assertions", *Assertion._fields)
    return Assertion(
        _below(3, hedge, (count,), "make_assertions", "hedges"),
        _below(2, negated, (count,), "make_assertions", "negations", "biu").astype(bool),
        _below(labels, label, (count,), "make_assertions", "labels"),
    )


def updated(returned: Any, before: Label) -> Label:
    """A NaN is no mistake here: the lineage is then reported as diverged."""
    prototype, bound = _parts(returned, "update", *Label._fields)
    prototype = returned_array(prototype, before.prototype.shape, "update", "prototypes").astype(jnp.float32)
    bound = returned_array(bound, before.bound.shape, "update", "bounds").astype(jnp.float32)
    require(~(bound < 0), "update() gave a negative bound: keep each at 0 or more.")
    return Label(prototype, bound)


def newborns(returned: Any, shape: tuple[int, int, int]) -> Array:
    labels = _finite(returned, shape, "newborn_labels", "labels")
    require(labels[..., -1] >= 0, "newborn_labels() gave a negative bound: keep each at 0 or more.")
    return labels


def weights(returned: Any, agents: int) -> Array:
    return _finite(returned, (agents,), "weights", "weights")


def scales(returned: Any) -> Array:
    values = _finite(returned, (3,), "hedge_scales", "scales")
    require(values > 0, "hedge_scales() gave a scale of 0 or less: make each positive.")
    return values


def _parts(returned: Any, step: str, *names: str) -> Any:
    has_rows = isinstance(returned, tuple | list) or np.ndim(returned) > 0
    if not has_rows or len(returned) != len(names):
        raise SettingError(f"{step}() must return {len(names)} arrays: ({', '.join(names)}).")
    return returned


def _finite(value: Any, shape: tuple[int, ...], step: str, what: str) -> Array:
    array = returned_array(value, shape, step, what).astype(jnp.float32)
    require(jnp.isfinite(array), f"{step}() gave NaN or infinity among its {what}: return finite numbers.")
    return array


def _below(limit: int, value: Any, shape: tuple[int, ...], step: str, what: str, kinds: str = "iu") -> Array:
    array = returned_array(value, shape, step, what, kinds).astype(jnp.int32)
    require((array >= 0) & (array < limit), f"{step}() gave {what} out of range: use 0 to {limit - 1}.")
    return array
