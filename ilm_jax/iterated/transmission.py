"""The steps of a generation. Each is a method that a subclass can override alone.

The sizes of B and A are traced, so that one program serves a whole scan. Their arrays therefore have
the fixed lengths in `self.capacity`, and only their first places count.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray, UInt32

from ilm_jax import draws
from ilm_jax.folds import map_rows, sum_rows, vmap_rows
from ilm_jax.hints import Measures
from ilm_jax.iterated import communities, history, origins
from ilm_jax.iterated.channel import misheard
from ilm_jax.iterated.fast.tables import Answers, every_code, through_table
from ilm_jax.iterated.fast.trainers import tuned
from ilm_jax.iterated.lessons import Pairs, Syllabus
from ilm_jax.iterated.networks import Agent
from ilm_jax.iterated.obversion import obvert
from ilm_jax.iterated.part_checks import checked_length, checked_signals
from ilm_jax.iterated.settings import ChainSettings
from ilm_jax.model import compiled, target_of

T = TypeVar("T")

# Each use of randomness has a stream of its own. A new one goes at the end, so that no old one changes.
WEIGHTS, TAUGHT, OBSERVED, ORDER, TUTORS, ORIGIN, SPEECH, CHANNEL, OVERHEARD = range(9)


class ChainState(NamedTuple):
    generation: Int[Array, ""]
    agents: Agent
    """This generation's agents, along a leading axis."""
    tutors: Agent
    """The generation before, which stability compares them with."""
    contact: origins.Origin | None = None
    """What generation 0 speaks, if that was drawn: two languages in contact, or a random one."""
    languages: UInt32[Array, "2 agent meaning"] | None = None
    """The tutors' and the agents' signals, if the last measurement left them for this one."""


class Transmission(ChainSettings):
    """How a language passes from one generation to the next."""

    @compiled
    def choose_meanings(self, key: PRNGKeyArray) -> UInt32[Array, "pair"]:
        """The bottleneck set B, drawn afresh for each pupil."""
        return self.draw_meanings(key, self.sizes().bottleneck, self.capacity.bottleneck)

    @compiled
    def choose_observations(
        self, key: PRNGKeyArray, taught: UInt32[Array, "pair"]
    ) -> UInt32[Array, "example"]:
        """The autoencoder's set A: a draw of its own, or else B's meanings again."""
        fresh = self.draw_meanings(key, self.sizes().auto_size, self.capacity.auto_size)
        return jnp.where(
            self.observes_what_is_taught(), jnp.pad(taught, (0, len(fresh)))[: len(fresh)], fresh
        )

    @compiled
    def speak(self, key: PRNGKeyArray, agent: Agent, meanings: UInt32[Array, "meaning"]) -> Array:
        """An agent's signals: what its encoder decides, or else the obversion of its decoder.

        Both teaching and the measures hear this.
        """
        if "encoder" in agent:
            return self.respond(["encoder"], agent, meanings)
        return obvert(self.networks()["decoder"], agent["decoder"], meanings, target_of(self))

    @compiled
    def understand(self, agent: Agent, signals: UInt32[Array, "signal"]) -> UInt32[Array, "signal"]:
        """The meanings that an agent's decoder takes from some signals."""
        return self.respond(["decoder"], agent, signals)

    def respond(self, route: Sequence[str], agent: Agent, codes: Array) -> Array:
        """Passes codes through some of an agent's networks in turn, and takes the last one's decision."""
        networks, (*earlier, last) = self.networks(), route

        def decide(x: Array) -> Array:
            for name in earlier:
                x = networks[name].outputs(agent[name], x)
            return networks[last].target.decide(networks[last].logits(agent[last], x))

        return Answers(decide, networks[route[0]].source).for_each(codes, target_of(self))

    @compiled
    def transmit(self, key: PRNGKeyArray, signals: UInt32[Array, "pair"]) -> UInt32[Array, "pair"]:
        """The signals as the pupil hears them. A mishearing lasts through all of its epochs."""
        return misheard(key, signals, self.signal_space, self.noise) if self.layout.has_noise else signals

    @compiled
    def naive_agent(self, key: PRNGKeyArray) -> Agent:
        """An untrained agent. The first tutors are these, and so are those of the bias correction."""
        networks, used = self.networks(), self.trained_networks()
        return {
            name: network.naive_weights(draws.substream(key, number))
            for number, (name, network) in enumerate(networks.items())
            if name in used
        }

    def new_pupil(self, key: PRNGKeyArray, tutor: Agent) -> Agent:
        """A pupil before it has learned anything. `tutor` is the agent whose place it will take."""
        return self.naive_agent(key)

    @compiled
    def train(
        self, key: PRNGKeyArray, pupil: Agent, taught: Pairs, observed: Pairs
    ) -> tuple[Agent, Measures]:
        """The pupil after learning its tasks, and diagnostics: its mean loss, by task and epoch."""
        rate = jnp.float32(0 if self.learning_rate is None else self.learning_rate)
        sizes = jax.tree.map(jnp.int32, self.sizes())
        syllabus = Syllabus(draws.key_words(key), taught, observed, sizes, rate, self.rate_decay)
        pupil, losses = tuned(self.learner().train, self.layout.is_wide, target_of(self))(pupil, syllabus)
        return pupil, {"loss": losses}

    @compiled
    def teach(self, key: PRNGKeyArray, state: ChainState, pupils: Agent) -> tuple[Agent, Measures]:
        """The agents in `state` teach a generation of pupils. Diagnostics are means over the pupils."""
        say = functools.partial(self.signals, state, key=draws.substream(key, 0, SPEECH))
        tutors_signals = communities.speech(say, self.agents, self.meaning_space)

        def teach_one(key: PRNGKeyArray, pupil: Agent, shares: Array) -> tuple[Agent, Measures, Array]:
            def heard(purpose: int, meanings: Array) -> Array:
                spoken = tutors_signals(draws.substream(key, TUTORS, purpose), shares, meanings)
                signals = self.transmit(draws.portable(key, CHANNEL, purpose), spoken)
                return checked_signals(signals, spoken, "transmit")

            meanings = self.choose_meanings(draws.portable(key, TAUGHT))
            meanings = checked_length(meanings, self.capacity, "bottleneck", "choose_meanings")
            taught, observed = Pairs(meanings, heard(TAUGHT, meanings)), Pairs(meanings[:1], None)
            if self.unsupervised_tasks():
                seen = self.choose_observations(draws.portable(key, OBSERVED), meanings)
                observed = Pairs(
                    checked_length(seen, self.capacity, "auto_size", "choose_observations"), None
                )
            if any("signals" in (task.source, task.target) for task in self.unsupervised_tasks()):
                overheard = self.overhear(draws.portable(key, OVERHEARD), heard(OBSERVED, observed.meanings))
                observed = observed._replace(signals=overheard)
            return *self.train(draws.portable(key, ORDER), pupil, taught, observed), meanings

        pupils, by_pupil, taught = self.each_agent(key, teach_one, pupils, self.contact_matrix())
        diagnostics = {name: sum_rows(values) / self.agents for name, values in by_pupil.items()}
        if self.keep_languages:
            count = functools.partial(
                history.times_taught, count=self.sizes().bottleneck, space=self.meaning_space
            )
            diagnostics["taught"] = jax.vmap(count)(self.meaning_of(taught))
        return pupils, diagnostics

    def overhear(self, key: PRNGKeyArray, spoken: UInt32[Array, "example"]) -> UInt32[Array, "example"]:
        """The signal autoencoder's examples, given the tutor's signals for the meanings in A."""
        return spoken

    @compiled
    def signals(
        self, state: ChainState, meanings: Array | None = None, key: PRNGKeyArray | None = None
    ) -> UInt32[Array, "agent meaning"]:
        """What each agent says for some meanings, or by default for all of them in order.

        Generation 0 speaks the initial language, if one is given.
        """
        codes = every_code(self.meaning_space) if meanings is None else meanings.astype(jnp.uint32)
        speech_key = jax.random.key(0) if key is None else key

        def speak(number: Array, agent: Agent) -> Array:
            return checked_signals(
                self.speak(draws.portable(speech_key, number), agent, codes), codes, "speak"
            )

        spoken = map_rows(speak, jnp.arange(self.agents), state.agents)
        if self.initial == "naive":
            return spoken

        def given() -> Array:
            return jnp.broadcast_to(self._first_signals(state, codes), spoken.shape)

        return lax.cond(state.generation == 0, given, lambda: spoken)

    @compiled
    def understood(self, agents: Agent, signals: UInt32[Array, "agent *signal"]) -> Array:
        """What each agent understands by its row of signals."""

        def understand(agent: Agent, heard: Array) -> Array:
            flat = through_table(functools.partial(self.understand, agent), self.signal_space, heard.ravel())
            return flat.reshape(heard.shape)

        return map_rows(understand, agents, signals)

    def _first_signals(self, state: ChainState, codes: Array) -> Array:
        # Only a random language tells the examples of one meaning apart.
        meanings = codes if self.initial == "random" else self.meaning_of(codes)
        if isinstance(self.initial, origins.GivenLanguage):
            return jnp.asarray(self.initial.signals)[meanings]
        assert state.contact is not None
        return origins.first_signals(state.contact, meanings, self.meaning_space, self.signal_space, self.mix)

    def draw_meanings(self, key: PRNGKeyArray, count: Array, capacity: int) -> UInt32[Array, "{capacity}"]:
        """`count` meanings, padded to `capacity`. They are distinct, unless some are commoner than others."""
        size, frequencies = self.meaning_space.size, self.meaning_frequencies()
        if frequencies is None:
            return draws.distinct(key, size, count, capacity)
        if self.frequencies or self.layout.all_have_zipf:
            return frequencies.draw(key, capacity)
        distinct = draws.distinct(key, size, jnp.minimum(count, min(size, capacity)), capacity)
        return jnp.where(self.draws_by_frequency(), frequencies.draw(key, capacity), distinct)

    def meaning_of(self, codes: Array) -> Array:
        """The meaning that each taught code is an example of. Bits and symbols are their own."""
        return codes

    def contact_matrix(self) -> Array:
        return communities.contact_matrix(self.contacts, self.agents, self.communities, self.cross_talk)

    def each_agent(self, key: PRNGKeyArray, function: Callable[..., T], *rows: object) -> T:
        """Maps a function over a generation. Each agent gets a key of its own, and its row of each tree."""
        return vmap_rows(
            lambda number, *own: function(draws.substream(key, number), *own), jnp.arange(self.agents), *rows
        )
