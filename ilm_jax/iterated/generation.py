"""What a chain carries from one generation to the next, and what its measures see of that."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray, UInt32

from ilm_jax.iterated.networks import Agent
from ilm_jax.numerics import draws
from ilm_jax.numerics.folds import map_rows

if TYPE_CHECKING:
    from ilm_jax.iterated.chain import Chain

Languages = UInt32[Array, "agent meaning"]
"""Each agent's signal for each of some meanings."""

# Each use of a measurement's key has a stream of its own.
SAMPLE, PAIRS_OF_MEANINGS, MEASURED_SPEECH, COMMON_MEANINGS = range(4)


class ChainState(NamedTuple):
    generation: Int[Array, ""]
    agents: Agent
    """This generation's agents, along a leading axis."""
    tutors: Agent
    """The generation before, which stability compares them with."""
    contact: dict[str, Array] | None = None
    """What generation 0 speaks, if that was drawn: two languages in contact, or a random one."""
    cached_languages: "tuple[ChainState, Array] | None" = None
    """(state, `both_languages`), if `fast/` knows those. It is ignored once another field is replaced."""

    def of_tutors(self) -> Self:
        """The state whose agents are this one's tutors."""
        return self._replace(generation=self.generation - 1, agents=self.tutors, cached_languages=None)


class Generation(NamedTuple):
    """A state, with what its tutors and its agents say for the meanings that are being measured."""

    chain: "Chain"
    key: PRNGKeyArray
    state: ChainState
    meanings: UInt32[Array, "meaning"]
    tutor_signals: Languages
    agent_signals: Languages

    def at(self, meanings: Array) -> Self:
        """The same generation, asked for other meanings."""
        tutors, agents = both_languages(
            self.chain, self.key, self.state._replace(cached_languages=None), meanings
        )
        return self._replace(meanings=meanings, tutor_signals=tutors, agent_signals=agents)

    def against_tutors(self, compare: Callable[..., Array], pupils: object) -> Array:
        """The mean of `compare(pupil)`, which has a row for each tutor, as often as each pupil hears each.

        It is NaN at generation 0, which has no tutors. Pupils take turns, so memory is linear in agents.
        """

        def shortfall(shares: Array, pupil: object) -> Array:
            # Averaging the shortfall keeps perfect agreement at exactly 1.
            missed = 1 - compare(pupil).astype(jnp.float32)
            return (jnp.expand_dims(shares, range(1, missed.ndim)) * missed).sum(0)

        mean = 1 - map_rows(shortfall, self.chain.contact_matrix(), pupils).mean(0)
        return jnp.where(self.state.generation > 0, mean, jnp.nan)


def both_languages(chain: "Chain", key: PRNGKeyArray, state: ChainState, meanings: Array) -> Array:
    """The tutors' languages, and then the agents'. One loop serves both, so that speech compiles once."""

    if state.cached_languages and all(
        old is new for old, new in zip(state.cached_languages[0][:-1], state, strict=False)
    ):
        return state.cached_languages[1]

    def speak(speakers: ChainState) -> Languages:
        return chain.signals(speakers, meanings, draws.substream(key, MEASURED_SPEECH, speakers.generation))

    return lax.map(speak, tutors_and_agents(state))


def tutors_and_agents(state: ChainState) -> ChainState:
    """Two states along a leading axis, which hold only what speaking needs."""
    both = (one._replace(tutors={}, cached_languages=None) for one in (state.of_tutors(), state))
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *both)
