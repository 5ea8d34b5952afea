"""Measuring a generation, and correcting for what naive agents would score."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray, UInt32

from ilm_jax import draws
from ilm_jax.folds import map_rows
from ilm_jax.hints import Measures, any_leaf
from ilm_jax.iterated import field_measures, history, measures
from ilm_jax.iterated.communities import agreements, community_measures
from ilm_jax.iterated.fast.counting import count_pairs
from ilm_jax.iterated.fast.tables import every_code
from ilm_jax.iterated.origins import Contact, parent_signals
from ilm_jax.iterated.transmission import ChainState, Transmission

XCS = ("expressivity", "compositionality", "stability")
DIMS: dict[str, tuple[str, ...]] = {
    f"{raw}agent_{name}": ("agent",) for raw in ("", "raw_") for name in XCS[:2]
}
NAIVE_PAIRS = 20
_SAMPLE, _PAIRS_OF_MEANINGS, _SPEECH, _COMMON_MEANINGS = range(4)
_LARGEST_WEIGHT = 1e30
"""Past this, a network's sums may overflow float32."""

Languages = UInt32[Array, "agent meaning"]


def measure(chain: Transmission, key: PRNGKeyArray, state: ChainState) -> Measures:
    """Means over the generation's agents. Each is compared with the tutors as often as it hears them."""
    meanings = measured_meanings(chain, key)
    before, now = state.languages if state.languages is not None else languages(chain, key, state, meanings)

    def as_heard(by_pupil_and_tutor: Array) -> Array:
        # Averaging the shortfall keeps perfect agreement at exactly 1.
        shares = jnp.expand_dims(chain.contact_matrix(), range(2, by_pupil_and_tutor.ndim))
        shortfall = (shares * (1 - by_pupil_and_tutor.astype(jnp.float32))).sum(1).mean(0)
        return jnp.where(state.generation > 0, 1 - shortfall, jnp.nan)

    by_agent = map_rows(lambda signals: _describe(chain, key, meanings, signals, chain.field_measures), now)
    result = {name: values.mean() for name, values in by_agent.items()}
    result["raw_stability"] = as_heard(agreements(now, before))
    result["intelligibility"] = jnp.float32(jnp.nan)
    if chain.can_understand():

        def recovered(signals: Array) -> Array:
            understood = chain.understood(state.agents, signals)
            return measures.share(understood == jnp.broadcast_to(meanings, understood.shape))

        result["intelligibility"] = as_heard(
            recovered(jnp.broadcast_to(before, (chain.agents, *before.shape)))
        )
        if chain.measure_sample:
            # A given first language has no decoder of its own.
            has_decoder = (state.generation > 0) | (chain.initial == "naive")
            result["round_trip"] = jnp.where(has_decoder, recovered(now).mean(), jnp.nan)
    if isinstance(state.contact, Contact):
        parents = parent_signals(state.contact, meanings, chain.meaning_space, chain.signal_space)
        result["similarity_a"], result["similarity_b"] = agreements(parents, now).mean(1)
    if (frequencies := chain.meaning_frequencies()) is not None:
        if chain.measure_sample:
            common = frequencies.draw(draws.substream(key, _COMMON_MEANINGS), chain.measure_sample)
            result["weighted_stability"] = as_heard(agreements(*languages(chain, key, state, common)[::-1]))
        else:
            result["weighted_stability"] = as_heard(agreements(now, before, frequencies.weights(meanings)))
    if chain.keep_languages:
        every_meaning = every_code(chain.meaning_space)
        whole = languages(chain, key, state, every_meaning) if chain.measure_sample else (before, now)
        result |= history.kept(whole[0], whole[1], chain.signal_space, as_heard)
    if chain.agents > 1:
        result |= community_measures(now, chain.communities)
        result |= {f"raw_agent_{name}": by_agent[f"raw_{name}"] for name in XCS if f"raw_{name}" in by_agent}
    return result


def measured_meanings(chain: Transmission, key: PRNGKeyArray) -> UInt32[Array, "meaning"]:
    """Every meaning, or a fresh sample of them."""
    if not chain.measure_sample:
        return every_code(chain.meaning_space)
    size = chain.measure_sample
    return draws.distinct(draws.substream(key, _SAMPLE), chain.meaning_space.size, size, size)


def languages(
    chain: Transmission,
    key: PRNGKeyArray,
    state: ChainState,
    meanings: Array,
    unless_known: Callable[[Array, Callable[[], Languages]], Languages] = lambda generation, speak: speak(),
) -> UInt32[Array, "2 agent meaning"]:
    """The tutors' signals, and then the agents'."""

    def of_generation(speakers: ChainState) -> Languages:
        speakers = speakers._replace(contact=state.contact)
        speech_key = draws.substream(key, _SPEECH, speakers.generation)
        return unless_known(speakers.generation, lambda: chain.signals(speakers, meanings, speech_key))

    both = jax.tree.map(lambda *weights: jnp.stack(weights), state.tutors, state.agents)
    return lax.map(of_generation, ChainState(state.generation - jnp.array([1, 0]), both, {}))


def _describe(
    chain: Transmission, key: PRNGKeyArray, meanings: Array, signals: Array, field: bool
) -> Measures:
    """The measures of one language alone."""
    spaces = chain.meaning_space, chain.signal_space
    counts = count_pairs(meanings, signals, *spaces)
    result = {"raw_compositionality": measures.compositionality(counts)}
    if not chain.measure_sample:
        result["raw_expressivity"] = measures.expressivity(signals, chain.signal_space)
    if field:
        result["topographic_similarity"] = field_measures.topographic_similarity(
            draws.substream(key, _PAIRS_OF_MEANINGS), meanings, signals, *spaces
        )
        result["positional_disentanglement"] = field_measures.positional_disentanglement(counts)
        result["simple_compositionality"] = measures.simple_compositionality(counts)
    return result


def naive_pair(chain: Transmission, pair: Array) -> Measures:
    """The raw measures of two naive agents, for the bias correction. They are the same for every seed."""
    key = draws.substream(draws.as_philox(np.zeros(2, np.uint32)), pair)
    meanings = measured_meanings(chain, key)

    def score(number: Array) -> tuple[Array, Measures]:
        agent = chain.naive_agent(draws.portable(key, number))
        signals = chain.speak(draws.portable(key, number, _SPEECH), agent, meanings).astype(jnp.uint32)
        return signals, _describe(chain, key, meanings, signals, field=False)

    (first, second), scores = lax.map(score, jnp.arange(1, 3))
    scores = {name.removeprefix("raw_"): values for name, values in scores.items()}
    return {**scores, "stability": measures.share(first == second)}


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


def diverged(chain: Transmission, state: ChainState) -> Array:
    return any_leaf(lambda weights: ~(abs(weights) < _LARGEST_WEIGHT), state.agents)
