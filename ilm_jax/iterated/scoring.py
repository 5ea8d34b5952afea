"""Measuring a generation, and correcting for what naive agents would score."""

from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray

from ilm_jax import draws
from ilm_jax.hints import Measures
from ilm_jax.iterated import field_measures, measures
from ilm_jax.iterated.agents import decode, encode, naive_agent
from ilm_jax.iterated.bits import every_code
from ilm_jax.iterated.communities import agreements, community_measures
from ilm_jax.iterated.origins import parent_signals

if TYPE_CHECKING:
    from ilm_jax.iterated.chain import Chain, ChainState

XCS = ("expressivity", "compositionality", "stability")
PER_AGENT = tuple(f"{raw}agent_{name}" for raw in ("", "raw_") for name in XCS[:2])
ESTIMATED = (
    *(
        f"{raw}{name}"
        for raw in ("", "raw_")
        for name in ("compositionality", "agent_compositionality", "stability")
    ),
    *("intelligibility", "round_trip", "similarity_a", "similarity_b"),
    *("agreement_within", "agreement_between", "distinct_languages"),
    *("simple_compositionality", "positional_disentanglement", "topographic_similarity"),
)
NAIVE_PAIRS = 20
_BASELINE_SEED = 0


class Memo(NamedTuple):
    """The languages last measured, which are the tutors' one generation later."""

    generation: Array
    languages: Array


def measure(chain: "Chain", key: PRNGKeyArray, state: "ChainState") -> Measures:
    """Means over the generation's agents. Each is compared with tutors as often as it hears them."""
    sample = _sample(key, chain.n, chain.measure_sample)
    meanings = every_code(chain.n) if sample is None else sample
    before, now = spoken(chain, state, sample) if state.languages is None else state.languages

    def as_heard(by_pupil_and_tutor: Array) -> Array:
        # Averaging the shortfall keeps perfect agreement at exactly 1.
        shortfall = (chain.contact_matrix() * (1 - by_pupil_and_tutor)).sum(1).mean()
        return jnp.where(state.generation > 0, 1 - shortfall, jnp.nan)

    def describe(signals: Array) -> Measures:
        return _describe(key, sample, signals, chain.n, chain.signal_n, chain.field_measures)

    by_agent = lax.map(describe, now)
    result = {name: values.mean() for name, values in by_agent.items()}
    result["raw_stability"] = as_heard(agreements(now, before))
    result["intelligibility"] = jnp.float32(jnp.nan)
    if "decoder" in state.agents:

        def understood(pupil: tuple[Any, Array]) -> Array:
            heard = before if sample is None else jnp.concatenate([before, pupil[1][None]])
            return measures.share(decode(pupil[0], heard, chain.on_cpu) == meanings[None])

        shares = lax.map(understood, (state.agents, now))
        result["intelligibility"] = as_heard(shares[:, : chain.agents])
        if sample is not None:
            # A given first language has no decoder of its own.
            own_decoder = (state.generation > 0) | (chain.initial == "naive")
            result["round_trip"] = jnp.where(own_decoder, shares[:, -1].mean(), jnp.nan)
    if state.contact is not None:
        result["similarity_a"], result["similarity_b"] = agreements(
            parent_signals(state.contact, meanings), now
        ).mean(1)
    if chain.agents > 1:
        result |= community_measures(now, chain.communities)
        result |= {f"raw_agent_{name}": by_agent[f"raw_{name}"] for name in XCS if f"raw_{name}" in by_agent}
    return result


def spoken(chain: "Chain", state: "ChainState", sample: Array | None, memo: Memo | None = None) -> Array:
    """The tutors' signals and then the agents': [2, agent, meaning]."""

    def one_generation(speakers: tuple[Array, Any]) -> Array:
        generation, agents = speakers

        def speak() -> Array:
            return lax.map(lambda agent: chain.speak(state, generation, agent, sample), agents)

        return (
            speak()
            if memo is None
            else lax.cond(memo.generation == generation, lambda: memo.languages, speak)
        )

    both = jax.tree.map(lambda *weights: jnp.stack(weights), state.tutors, state.agents)
    return lax.map(one_generation, (state.generation - jnp.array([1, 0]), both))


def _sample(key: PRNGKeyArray, n: int, size: int) -> Array | None:
    return draws.distinct(draws.substream(key, 0), n, size, size) if size else None


def _describe(
    key: PRNGKeyArray, sample: Array | None, signals: Array, n: int, signal_n: int, field: bool
) -> Measures:
    """The measures of one language alone."""
    result = {}
    if sample is None:
        counts = measures.count_table(signals, signal_n)
        result["raw_expressivity"] = measures.expressivity(signals, signal_n)
    else:
        counts = measures.count_pairs(sample, signals, n, signal_n)
    result["raw_compositionality"] = measures.compositionality(counts)
    if field:
        meanings = every_code(n) if sample is None else sample
        result["topographic_similarity"] = field_measures.topographic_similarity(
            draws.substream(key, 1), meanings, signals
        )
        result["positional_disentanglement"] = field_measures.positional_disentanglement(
            field_measures.joint_counts(counts)
        )
        result["simple_compositionality"] = measures.simple_compositionality(counts)
    return result


def corrected(raw: Measures, baseline: dict[str, Any]) -> Measures:
    """Adds the corrected measures and, if expressivity is known, whether the language is XCS."""
    result = dict(raw)
    for name, naive in baseline.items():
        for scope in ("", "agent_"):
            if f"raw_{scope}{name}" in raw:
                result[scope + name] = measures.bias_corrected(raw[f"raw_{scope}{name}"], naive)
    if "expressivity" in result:
        result["xcs"] = jnp.stack([result[name] > measures.XCS_THRESHOLD for name in XCS]).all(0)
    return result


def naive_pair(chain: "Chain", pair: Array) -> Measures:
    """The raw measures of two naive agents. They are the same for every seed."""
    learner, sample_size, on_cpu = chain.learner(), chain.measure_sample, chain.on_cpu
    key = draws.substream(draws.as_philox(np.array([0, _BASELINE_SEED], np.uint32)), pair)
    sample = _sample(key, learner.n, sample_size)

    def score(number: Array) -> tuple[Array, Measures]:
        signals = encode(naive_agent(draws.substream(key, number), learner), sample, on_cpu)
        return signals, _describe(key, sample, signals, learner.n, learner.signal_n, False)

    (first, second), scores = lax.map(score, jnp.arange(1, 3))
    scores = {name.removeprefix("raw_"): values for name, values in scores.items()}
    return {**scores, "stability": measures.share(first == second)}
