"""Looking inside one lineage of a scan. Keywords choose it, as in `bottleneck=50, replicate=3`."""

from typing import Any

import jax
import xarray as xr

from ilm_jax.category.game import CategoryGame, Population
from ilm_jax.errors import SettingError
from ilm_jax.iterated.learning import Agent
from ilm_jax.keys import streams
from ilm_jax.languages.scores import language_of
from ilm_jax.languages.table import Language
from ilm_jax.results.selection import last_state, one_lineage, setting_of
from ilm_jax.settings import whole


def last_agent(result: xr.Dataset, agent: int = 0, **where: Any) -> Agent:
    """The networks of an agent of the last generation that a chain reached."""
    return _member(last_state(result, **where), "agents", agent)


def last_tutor(result: xr.Dataset, agent: int = 0, **where: Any) -> Agent:
    """The networks of an agent of the generation before."""
    state = last_state(result, **where)
    if state.get("generation") == 1 and setting_of(one_lineage(result, where), "initial") != "naive":
        raise SettingError("This tutor is the initial language, which has no networks.")
    return _member(state, "tutors", agent)


def _member(state: dict[str, Any], generation: str, agent: int) -> Agent:
    if generation not in state:
        raise SettingError("These results are not of an iterated learning model, so they hold no languages.")
    agent = whole("agent", agent, 0, len(jax.tree.leaves(state[generation])[0]) - 1)
    return jax.tree.map(lambda weights: weights[agent], state[generation])


def last_language(result: xr.Dataset, agent: int = 0, **where: Any) -> Language:
    """The language of `last_agent`."""
    if one_lineage(result, where)["diverged"]:
        raise SettingError("This lineage diverged, so it has no language: choose another.")
    return language_of(last_agent(result, agent, **where))


def populations(result: xr.Dataset, **where: Any) -> tuple[Population, Population]:
    """A game's population at its first step and at its last."""
    lineage = one_lineage(result, where)
    state = last_state(lineage)
    if set(state) != set(Population._fields):
        raise SettingError("These results are not of the category game, so they hold no population.")
    game = CategoryGame(**{name: setting_of(lineage, name) for name in ("agents", "labels", "dimensions")})
    first = game.init(streams(int(result.attrs["seed"]), setting_of(lineage, "replicate")).init())
    return jax.device_get(first), Population(**state)
