"""A chain of generations: tutors teach a bottleneck of pairs to naive pupils, who become the tutors.

Each step of a generation is a method that a subclass can override alone. `learning.py` has the training,
`scoring.py` the measures, and `models.py` the paper's three models.

B is the set of pairs that a tutor teaches, and A the set of meanings for the autoencoder. Their sizes are
inputs of the compiled program, so that one serves a whole scan. Their arrays therefore have the fixed
lengths in `self.capacity`, and only their first places count.
"""

import functools
from collections.abc import Callable, Sequence
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray, UInt32

from ilm_jax.baseline import baseline_means
from ilm_jax.hints import Baseline, Hints, Measures, Report, any_leaf
from ilm_jax.iterated import scoring, speakers
from ilm_jax.iterated.checks import notes
from ilm_jax.iterated.checks.step_checks import CheckedSteps
from ilm_jax.iterated.fast import planning
from ilm_jax.iterated.fast.tables import Answers, every_code
from ilm_jax.iterated.generation import ChainState, Languages
from ilm_jax.iterated.lessons import Pairs, Syllabus
from ilm_jax.iterated.networks import Agent
from ilm_jax.iterated.obversion import obvert
from ilm_jax.iterated.settings import ChainSettings
from ilm_jax.iterated.variants import communities, history, origins
from ilm_jax.model import compiled, target_of
from ilm_jax.numerics import draws
from ilm_jax.numerics.folds import map_rows, sum_rows, vmap_rows

# Each use of randomness has a stream of its own. A new one goes at the end, so that no old one changes.
WEIGHTS, TAUGHT, OBSERVED, ORDER, TUTORS, ORIGIN, SPEECH, CHANNEL, OVERHEARD = range(9)
_LARGEST_WEIGHT = 1e30
"""Past this, a network's sums may overflow float32."""


class Chain(ChainSettings):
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
        agents = vmap_rows(lambda key: self.naive_agent(draws.portable(key, WEIGHTS)), self.agents_keys(key))
        return ChainState(jnp.int32(0), agents, agents, origins.draw(self, draws.substream(key, 0, ORIGIN)))

    @compiled
    def step(self, key: PRNGKeyArray, state: ChainState) -> tuple[ChainState, Measures]:
        """One generation: new pupils are taught, and take their tutors' places."""

        def new_pupil(key: PRNGKeyArray, tutor: Agent) -> Agent:
            return CheckedSteps(self).new_pupil(draws.portable(key, WEIGHTS), tutor)

        pupils, diagnostics = self.teach(
            key, state, vmap_rows(new_pupil, self.agents_keys(key), state.agents)
        )
        # A diverged tutor's signals mean nothing, so its lineage must not seem to recover.
        diverged = self.has_diverged(state)
        pupils = jax.tree.map(lambda weights: jnp.where(diverged, jnp.nan, weights), pupils)
        return state._replace(
            generation=state.generation + 1, agents=pupils, tutors=state.agents
        ), diagnostics

    @compiled
    def measure(self, key: PRNGKeyArray, state: ChainState) -> Measures:
        """The raw measures. The key matters only if they are sampled, or if speech is random."""
        return scoring.measure(self, key, state)

    # A pupil's lesson.

    @compiled
    def teach(self, key: PRNGKeyArray, state: ChainState, pupils: Agent) -> tuple[Agent, Measures]:
        """The agents in `state` teach a generation of pupils. Diagnostics are means over the pupils."""
        keys = self.agents_keys(key)
        say = functools.partial(self.signals, state, key=draws.substream(key, 0, SPEECH))
        taught, observed = communities.for_each_pupil(self, self.draw_lesson, keys, say)

        def train(key: PRNGKeyArray, pupil: Agent, taught: Pairs, observed: Pairs) -> tuple[Agent, Measures]:
            return CheckedSteps(self).train(draws.portable(key, ORDER), pupil, taught, observed)

        pupils, by_pupil = vmap_rows(train, keys, pupils, taught, observed)
        diagnostics = {name: sum_rows(values) / self.agents for name, values in by_pupil.items()}
        return pupils, diagnostics | history.times_taught(self, taught.meanings)

    def draw_lesson(self, key: PRNGKeyArray, ask_tutors: Callable[..., Array]) -> tuple[Pairs, Pairs]:
        """What one pupil learns from: the pairs of the bottleneck B, and the autoencoder's set A."""
        steps = CheckedSteps(self)

        def hear(purpose: int, meanings: Array) -> Array:
            spoken = ask_tutors(draws.substream(key, TUTORS, purpose), meanings)
            return steps.transmit(draws.portable(key, CHANNEL, purpose), spoken)

        meanings = steps.choose_meanings(draws.portable(key, TAUGHT))
        seen, overheard = meanings[:1], None  # Placeholders, for a model with no autoencoder.
        if self.unsupervised_tasks():
            seen = steps.choose_observations(draws.portable(key, OBSERVED), meanings)
        if any("signals" in (task.source, task.target) for task in self.unsupervised_tasks()):
            overheard = steps.overhear(draws.portable(key, OVERHEARD), hear(OBSERVED, seen))
        return Pairs(meanings, hear(TAUGHT, meanings)), Pairs(seen, overheard)

    @compiled
    def choose_meanings(self, key: PRNGKeyArray) -> UInt32[Array, "pair"]:
        """The bottleneck set B, drawn afresh for each pupil."""
        return self.draw_meanings(key, self.sizes().pairs, self.capacity.pairs)

    @compiled
    def choose_observations(
        self, key: PRNGKeyArray, taught: UInt32[Array, "pair"]
    ) -> UInt32[Array, "example"]:
        """The autoencoder's set A: a draw of its own, or else B's meanings again."""
        fresh = self.draw_meanings(key, self.sizes().auto_size, self.capacity.auto_size)
        return jnp.where(
            self.observes_what_is_taught(), jnp.pad(taught, (0, len(fresh)))[: len(fresh)], fresh
        )

    def draw_meanings(self, key: PRNGKeyArray, count: Array, capacity: int) -> UInt32[Array, "{capacity}"]:
        """`count` meanings, padded to `capacity`. They are distinct, unless some are commoner than others."""
        size, frequencies = self.meaning_space.size, self.meaning_frequencies()
        distinct = draws.distinct(key, size, jnp.minimum(count, min(size, capacity)), capacity)
        if frequencies is None:
            return distinct
        return jnp.where(self.draws_by_frequency(), frequencies.draw(key, capacity), distinct)

    @compiled
    def transmit(self, key: PRNGKeyArray, signals: UInt32[Array, "pair"]) -> UInt32[Array, "pair"]:
        """The signals as the pupil hears them. A mishearing lasts through all of its epochs."""
        return self.signal_space.misheard(key, signals, self.noise)

    def overhear(self, key: PRNGKeyArray, spoken: UInt32[Array, "example"]) -> UInt32[Array, "example"]:
        """The signal autoencoder's examples, given the tutor's signals for the meanings in A."""
        return spoken

    @compiled
    def train(
        self, key: PRNGKeyArray, pupil: Agent, taught: Pairs, observed: Pairs
    ) -> tuple[Agent, Measures]:
        """The pupil after learning its tasks, and diagnostics: its mean loss, by task and epoch."""
        rate = jnp.float32(0 if self.learning_rate is None else self.learning_rate)
        sizes = jax.tree.map(jnp.int32, self.sizes())
        syllabus = Syllabus(draws.key_words(key), taught, observed, sizes, rate, self.rate_decay)
        # This is Learner.train, run at once for all the pupils of the enclosing vmaps.
        pupil, losses = planning.for_all_pupils(self.learner().train, self)(pupil, syllabus)
        return pupil, {"loss": losses}

    # Agents.

    @compiled
    def naive_agent(self, key: PRNGKeyArray) -> Agent:
        """An untrained agent. The first tutors are these, and so are those of the bias correction."""
        return {
            name: network.naive_weights(draws.substream(key, number))
            for number, (name, network) in enumerate(self.networks().items())
            if name in self.trained_networks()
        }

    def new_pupil(self, key: PRNGKeyArray, tutor: Agent) -> Agent:
        """A pupil before it has learned anything. `tutor` is the agent whose place it will take."""
        return self.naive_agent(key)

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
    def signals(
        self, state: ChainState, meanings: Array | None = None, key: PRNGKeyArray | None = None
    ) -> Languages:
        """What each agent says for some meanings, or by default for all of them in order.

        Generation 0 speaks the initial language, if one is given.
        """
        codes = every_code(self.meaning_space) if meanings is None else meanings.astype(jnp.uint32)
        speech_key = jax.random.key(0) if key is None else key

        def speak(number: Array, agent: Agent) -> Array:
            return CheckedSteps(self).speak(draws.portable(speech_key, number), agent, codes)

        return origins.at_first(self, state, codes, map_rows(speak, jnp.arange(self.agents), state.agents))

    def tutors_signals(
        self, state: ChainState, meanings: Array | None = None, key: PRNGKeyArray | None = None
    ) -> Languages:
        """Likewise, what their tutors said. At generation 1 that is the initial language, if one is given."""
        return self.signals(state.of_tutors(), meanings, key)

    def agents_keys(self, key: PRNGKeyArray) -> PRNGKeyArray:
        """A key for each agent of a generation."""
        return vmap_rows(functools.partial(draws.substream, key), jnp.arange(self.agents))

    # What the driver asks.

    def has_diverged(self, state: ChainState) -> Array:
        return any_leaf(lambda weights: ~(abs(weights) < _LARGEST_WEIGHT), state.agents)

    def bias_correction(self) -> Baseline:
        return Baseline(scoring.NAIVE_PAIRS, scoring.naive_pair, scoring.corrected)

    def baseline(self) -> dict[str, float]:
        """The mean raw measures of naive agents of these sizes: the y0 of the bias correction."""
        return baseline_means(self)

    def report(self) -> Report:
        labels: dict[str, Sequence[str | float]] = {
            "network": [task.name for task in self.tasks()],
            "epoch": range(1, self.capacity.epochs + 1),
        }
        return Report(
            labels, notes.attributes(self), notes.before_the_run(self), lambda: speakers.attachments(self)
        )

    def hints(self) -> Hints:
        return planning.hints(self)
