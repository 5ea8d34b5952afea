"""Measuring a generation, and correcting for what naive agents would score.

Each function in `MEASURES` takes a `Generation`, and returns its results by name, or none if it does not
apply. The formulas are in `measures.py`.
"""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray, UInt32

from ilm_jax.hints import Measures
from ilm_jax.iterated import measures
from ilm_jax.iterated.checks.step_checks import CheckedSteps
from ilm_jax.iterated.fast.counting import count_pairs
from ilm_jax.iterated.fast.tables import every_code, through_table
from ilm_jax.iterated.generation import MEASURED_SPEECH, SAMPLE, ChainState, Generation, both_languages
from ilm_jax.iterated.networks import Agent
from ilm_jax.iterated.variants import communities, field_measures, frequencies, history, origins
from ilm_jax.numerics import draws
from ilm_jax.numerics.folds import map_rows

if TYPE_CHECKING:
    from ilm_jax.iterated.chain import Chain

XCS = ("expressivity", "compositionality", "stability")
"""A language is XCS if all three of these, once corrected, pass a threshold."""
DIMS: dict[str, tuple[str, ...]] = {
    f"{raw}agent_{name}": ("agent",) for raw in ("", "raw_") for name in XCS[:2]
}
NAIVE_PAIRS = 20


def measure(chain: "Chain", key: PRNGKeyArray, state: ChainState) -> Measures:
    meanings = measured_meanings(chain, key)
    tutors, agents = both_languages(chain, key, state, meanings)
    generation = Generation(chain, key, state, meanings, tutors, agents)
    return {name: value for one in MEASURES for name, value in one(generation).items()}


def measured_meanings(chain: "Chain", key: PRNGKeyArray) -> UInt32[Array, "meaning"]:
    """Every meaning, or a fresh sample of them."""
    if not chain.measure_sample:
        return every_code(chain.meaning_space)
    size = chain.measure_sample
    return draws.distinct(draws.substream(key, SAMPLE), chain.meaning_space.size, size, size)


def structure(now: Generation) -> Measures:
    """Expressivity and compositionality: their means and, in a community, each agent's."""
    by_agent = map_rows(functools.partial(_structure_of, now.chain, now.meanings), now.agent_signals)
    means = {f"raw_{name}": values.mean() for name, values in by_agent.items()}
    return means | {f"raw_agent_{name}": values for name, values in by_agent.items() if now.chain.agents > 1}


def stability(now: Generation) -> Measures:
    return {
        "raw_stability": now.against_tutors(
            lambda own: measures.stability(now.tutor_signals, own), now.agent_signals
        )
    }


def intelligibility(now: Generation) -> Measures:
    """Eq. 8. It is NaN for a model with no decoder."""
    if not now.chain.can_understand():
        return {"intelligibility": jnp.float32(jnp.nan)}
    return {
        "intelligibility": now.against_tutors(
            lambda pupil: _recovered(now, pupil, now.tutor_signals), now.state.agents
        )
    }


def round_trip(now: Generation) -> Measures:
    """Eq. 8 for an agent's own signals. It stands in for expressivity, which a sample cannot estimate."""
    if not (now.chain.measure_sample and now.chain.can_understand()):
        return {}
    mean = map_rows(functools.partial(_recovered, now), now.state.agents, now.agent_signals).mean()
    # A given first language has no decoder of its own.
    return {
        "round_trip": jnp.where((now.state.generation > 0) | (now.chain.initial == "naive"), mean, jnp.nan)
    }


MEASURES: tuple[Callable[[Generation], Measures], ...] = (
    structure,
    stability,
    intelligibility,
    round_trip,
    communities.agreement,
    field_measures.of_generation,
    frequencies.weighted_stability,
    history.languages,
    origins.similarities,
)


def naive_pair(chain: "Chain", pair: Array) -> Measures:
    """The raw measures of two naive agents, for the bias correction. They are the same for every seed."""
    key = draws.substream(draws.as_philox(np.zeros(2, np.uint32)), pair)
    meanings = measured_meanings(chain, key)

    def score(number: Array) -> tuple[Array, Measures]:
        agent = chain.naive_agent(draws.portable(key, number))
        signals = CheckedSteps(chain).speak(draws.portable(key, number, MEASURED_SPEECH), agent, meanings)
        return signals, _structure_of(chain, meanings, signals)

    (first, second), scores = lax.map(score, jnp.arange(1, 3))
    return {**scores, "stability": measures.stability(first, second)}


def corrected(raw: Measures, naive: Mapping[str, Array]) -> Measures:
    """Adds the corrected measures and, if expressivity is known, whether the language is XCS."""
    result = dict(raw)
    for name, y0 in naive.items():
        for scope in ("", "agent_"):
            if f"raw_{scope}{name}" in raw:
                result[scope + name] = measures.bias_corrected(raw[f"raw_{scope}{name}"], y0)
    if all(name in result for name in XCS):
        result["xcs"] = jnp.stack([result[name] > measures.XCS_THRESHOLD for name in XCS]).all(0)
    return result


def _structure_of(chain: "Chain", meanings: Array, signals: Array) -> Measures:
    counts = count_pairs(meanings, signals, chain.meaning_space, chain.signal_space)
    whole = (
        {} if chain.measure_sample else {"expressivity": measures.expressivity(signals, chain.signal_space)}
    )
    return {"compositionality": measures.compositionality(counts), **whole}


def _recovered(now: Generation, listener: Agent, signals: UInt32[Array, "*speaker meaning"]) -> Array:
    understand = functools.partial(CheckedSteps(now.chain).understand, listener)
    understood = through_table(understand, now.chain.signal_space, signals.ravel()).reshape(signals.shape)
    return measures.intelligibility(now.meanings, understood)
