"""A chain of generations: tutors teach a bottleneck of pairs to naive pupils, who become the tutors.

`transmission.py` has the steps of a generation, `learning.py` the training, and `models.py` the
paper's three models.
"""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from ilm_jax import draws
from ilm_jax.baseline import baseline_means
from ilm_jax.hints import Hints, Measures
from ilm_jax.iterated import history, origins, scoring
from ilm_jax.iterated.fast.planning import chain_hints
from ilm_jax.iterated.networks import Agent
from ilm_jax.iterated.transmission import ORIGIN, WEIGHTS, ChainState, Transmission
from ilm_jax.model import compiled


class Chain(Transmission):
    """What the iterated learning models share. A model lists the tasks that its pupils train on."""

    goal = "xcs"
    dims: ClassVar[dict[str, tuple[str, ...]]] = {
        "loss": ("network", "epoch"),
        **scoring.DIMS,
        **history.DIMS,
    }

    @compiled
    def init(self, key: PRNGKeyArray) -> ChainState:
        """Generation 0: the first tutors."""
        agents = self.each_agent(key, lambda key: self.naive_agent(draws.portable(key, WEIGHTS)))
        contact = origins.draw_origin(draws.substream(key, 0, ORIGIN), self.initial, self.signal_space)
        return ChainState(jnp.int32(0), agents, agents, contact)

    @compiled
    def step(self, key: PRNGKeyArray, state: ChainState) -> tuple[ChainState, Measures]:
        """One generation: new pupils are taught, and take their tutors' places."""

        def new_pupil(key: PRNGKeyArray, tutor: Agent) -> Agent:
            return self.new_pupil(draws.portable(key, WEIGHTS), tutor)

        pupils, diagnostics = self.teach(key, state, self.each_agent(key, new_pupil, state.agents))
        # A diverged tutor's signals mean nothing, so its lineage must not seem to recover.
        diverged = scoring.diverged(self, state)
        pupils = jax.tree.map(lambda weights: jnp.where(diverged, jnp.nan, weights), pupils)
        return state._replace(
            generation=state.generation + 1, agents=pupils, tutors=state.agents
        ), diagnostics

    @compiled
    def measure(self, key: PRNGKeyArray, state: ChainState) -> Measures:
        """The raw measures. The key matters only if they are sampled, or if speech is random."""
        return scoring.measure(self, key, state)

    def baseline(self) -> dict[str, float]:
        """The mean raw measures of naive agents of these sizes: the y0 of the bias correction."""
        return baseline_means(self)

    def hints(self) -> Hints:
        return chain_hints(self)
