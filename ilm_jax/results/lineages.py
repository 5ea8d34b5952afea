"""Looking inside one lineage of a scan. Keywords choose it, as in `bottleneck=50, replicate=3`."""

from typing import Any

import jax
import numpy as np
import xarray as xr

from ilm_jax.category.game import OWN_START, CategoryGame, Population
from ilm_jax.errors import SettingError
from ilm_jax.iterated.networks import Agent
from ilm_jax.iterated.speakers import EXPORTED, LanguageSizes, Speaker, exported_speaker, speaker_of
from ilm_jax.languages.language import Language
from ilm_jax.languages.spoken import StoredAgent, as_language, every_signal, library_model
from ilm_jax.numerics.keys import streams
from ilm_jax.results.images import image_speaker, images_of
from ilm_jax.results.last_languages import stored_signals
from ilm_jax.results.selection import (
    attachment,
    last_state,
    one_lineage,
    require_last_time,
    run_fact,
    settings_of,
)
from ilm_jax.settings.declaring import whole

_SPEECH_SETTINGS = (*LanguageSizes._fields, "hidden", "depth", "activation")


def last_agent(result: xr.Dataset, agent: int = 0, **where: Any) -> Agent:
    """An agent of the last generation that a chain reached: each of its networks' `params`, by name."""
    return _member(one_lineage(result, where), "agents", agent)


def last_tutor(result: xr.Dataset, agent: int = 0, **where: Any) -> Agent:
    """Likewise, an agent of the generation before."""
    lineage = one_lineage(result, where)
    if last_state(lineage).get("generation") == 1 and settings_of(lineage)["initial"] != "naive":
        raise SettingError("This tutor is the initial language, which has no networks.")
    return _member(lineage, "tutors", agent)


def last_language(result: xr.Dataset, agent: int = 0, **where: Any) -> Language:
    """The language of `last_agent`."""
    lineage = one_lineage(result, where)
    return as_language(last_signals(lineage, agent), sizes_of(lineage))


def sizes_of(point: xr.Dataset) -> LanguageSizes:
    settings = settings_of(point)
    return LanguageSizes(*(int(settings[name]) for name in LanguageSizes._fields))


def last_signals(lineage: xr.Dataset, agent: int) -> np.ndarray:
    """For every meaning that there is: as the run stored them, or else spoken again."""
    if lineage["diverged"]:
        raise SettingError("This lineage diverged, so it has no language: choose another.")
    if (stored := stored_signals(lineage)) is None:
        return every_signal(last_agent(lineage, agent))
    require_last_time(lineage)
    return stored[whole("agent", agent, 0, len(stored) - 1)]


def populations(
    result: xr.Dataset, game: CategoryGame | None = None, **where: Any
) -> tuple[Population, Population]:
    """A game's population at its first step and at its last.

    The first is drawn again, which needs the `game` itself if it has newborns of its own.
    """
    lineage = one_lineage(result, where)
    state = last_state(lineage)
    if set(state) != set(Population._fields):
        raise SettingError("These results are not of the category game, so they hold no population.")
    if game is None and attachment(lineage, OWN_START):
        raise SettingError("This game draws its own first population: pass it to populations(), as game=.")
    sizes = {name: settings_of(lineage)[name] for name in ("agents", "labels", "dimensions")}
    replicate = lineage["seed_replicate" if "seed_replicate" in lineage.coords else "replicate"].item()
    key = streams(int(run_fact(lineage, "seed")), replicate).init()
    return jax.device_get((game or CategoryGame()).replace(**sizes).init(key)), Population(**state)


def _member(lineage: xr.Dataset, generation: str, agent: int) -> Agent:
    state = last_state(lineage)
    if generation not in state:
        raise SettingError("These results are not of an iterated learning model, so they hold no languages.")
    agent = whole("agent", agent, 0, len(jax.tree.leaves(state[generation])[0]) - 1)
    weights = jax.tree.map(lambda weights: weights[agent], state[generation])
    return StoredAgent(weights, _speaker(lineage, weights))


def _speaker(lineage: xr.Dataset, weights: Agent) -> Speaker:
    settings = settings_of(lineage)
    if exported := attachment(lineage, EXPORTED):
        return exported_speaker(exported, settings)
    if images := images_of(lineage):
        return image_speaker(images, settings)
    return speaker_of(library_model(weights, **{name: settings[name] for name in _SPEECH_SETTINGS}))
