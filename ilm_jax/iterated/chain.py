"""A chain of generations: tutors teach a bottleneck of pairs to naive pupils, who become the tutors."""

import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, PRNGKeyArray, UInt32

from ilm_jax import draws
from ilm_jax.baseline import Mapper, baseline_means
from ilm_jax.folds import sum_rows
from ilm_jax.hints import Baseline, Hints, Measures, Memo, any_leaf
from ilm_jax.iterated import communities, origins, scoring
from ilm_jax.iterated.agents import encode, naive_agent
from ilm_jax.iterated.bits import every_code
from ilm_jax.iterated.fast import batches as training
from ilm_jax.iterated.fast.kernel_choice import choose_kernel
from ilm_jax.iterated.learning import OVERHEAR, Agent, Learner, Task
from ilm_jax.iterated.lessons import Pairs, Schedule, Syllabus
from ilm_jax.iterated.settings import ChainSettings
from ilm_jax.languages.table import Language
from ilm_jax.model import compiled, target_of

_WEIGHTS, _TAUGHT, _OBSERVED, _ORDER, _TUTORS, _CONTACT = range(6)
_LARGEST_SHARED_TABLE = 10
_LARGEST_MEMO = 2**20
_NO_GENERATION = -2
_LARGEST_WEIGHT = 1e30
"""Past this, a network's sums may overflow float32."""


class ChainState(NamedTuple):
    generation: Int[Array, ""]
    agents: Agent
    """This generation's agents, along a leading axis."""
    tutors: Agent
    """The generation before, which stability compares them with."""
    contact: origins.Contact | None
    languages: UInt32[Array, "2 agent meaning"] | None = None
    """The tutors' and the agents' tables, only while they are being measured."""


class Chain(ChainSettings):
    """What the iterated learning models share. A model names the tasks that its pupils train on."""

    supervised: ClassVar[tuple[Task, ...]]
    goal = "xcs"
    dims: ClassVar[dict[str, tuple[str, ...]]] = {
        "loss": ("network", "epoch"),
        **dict.fromkeys(scoring.PER_AGENT, ("agent",)),
    }

    def unsupervised(self) -> tuple[Task, ...]:
        return ()

    def observations(self, key: PRNGKeyArray, taught: UInt32[Array, "pair"]) -> tuple[Array, Any, Any]:
        """The autoencoder's meanings, their number, and its steps in each iteration."""
        return taught[:1], 1, 0

    @compiled
    def init(self, key: PRNGKeyArray) -> ChainState:
        """Generation 0: the first tutors."""
        agents, contact = self._each_agent(key, self._naive_agent), None
        if self.initial == "contact":
            contact = origins.draw_contact(draws.substream(key, 0, _CONTACT), self.signal_n)
        return ChainState(jnp.int32(0), agents, agents, contact)

    @compiled
    def step(self, key: PRNGKeyArray, state: ChainState) -> tuple[ChainState, Measures]:
        """One generation, and its pupils' mean loss by network and epoch."""
        learner = self.learner()
        pupils, syllabi = self._each_agent(key, self._enrol)
        teach = functools.partial(self._teach, key, state)
        syllabi = syllabi._replace(taught=teach(_TAUGHT, syllabi.taught.meanings))
        if OVERHEAR in learner.tasks:
            syllabi = syllabi._replace(observed=teach(_OBSERVED, syllabi.observed.meanings))
        train = functools.partial(training.train, learner, self._trainer())
        pupils, losses = jax.vmap(train)(pupils, syllabi)
        # A diverged tutor's signals mean nothing, so its lineage must not seem to recover.
        diverged = self.diverged(state)
        pupils = jax.tree.map(lambda weights: jnp.where(diverged, jnp.nan, weights), pupils)
        state = ChainState(state.generation + 1, pupils, state.agents, state.contact)
        return state, {"loss": sum_rows(losses) / self.agents}

    @compiled
    def measure(self, key: PRNGKeyArray, state: ChainState) -> Measures:
        """The raw measures. The key matters only if they are sampled."""
        return scoring.measure(self, key, state)

    @compiled
    def signals(
        self, state: ChainState, meanings: UInt32[Array, "meaning"] | None = None
    ) -> UInt32[Array, "agent meaning"]:
        """What each agent says for some meanings, or by default for all of them in order."""
        return lax.map(lambda agent: self.speak(state, state.generation, agent, meanings), state.agents)

    def speak(self, state: ChainState, generation: Array, agent: Agent, meanings: Array | None) -> Array:
        """An agent's signals. Those of generation 0 come from the initial language, if one is given."""
        spoken = encode(agent, meanings, self.on_cpu)
        if self.initial == "naive":
            return spoken
        meanings = every_code(self.n) if meanings is None else meanings

        def given() -> Array:
            if isinstance(self.initial, Language):
                return jnp.asarray(self.initial.signals)[meanings]
            assert state.contact is not None
            return origins.mixed_signals(state.contact, self.mix, meanings)

        return lax.cond(generation == 0, given, lambda: spoken)

    def learner(self) -> Learner:
        return Learner(
            self.n,
            self.signal_n,
            self.hidden,
            self.supervised,
            self.unsupervised(),
            self.capacity,
            self.optimizer,
            self.loss,
        )

    def contact_matrix(self) -> Array:
        return communities.contact_matrix(self.contacts, self.agents, self.communities, self.cross_talk)

    def _each_agent(self, key: PRNGKeyArray, function: Callable[..., Any], *arrays: Array) -> Any:
        """Maps a function over the agents, each with a key of its own and its row of each array."""
        keys = jax.vmap(functools.partial(draws.substream, key))(jnp.arange(self.agents))
        return jax.vmap(function)(keys, *arrays)

    def _naive_agent(self, key: PRNGKeyArray) -> Agent:
        return naive_agent(draws.substream(key, _WEIGHTS), self.learner())

    def _enrol(self, key: PRNGKeyArray) -> tuple[Agent, Syllabus]:
        """A naive pupil, and the meanings that it will meet."""
        taught = draws.distinct(
            draws.substream(key, _TAUGHT), self.n, self.bottleneck, self.capacity.bottleneck
        )
        observed, auto_size, auto_steps = self.observations(draws.substream(key, _OBSERVED), taught)
        rate = 0 if self.learning_rate is None else self.learning_rate
        schedule = Schedule(
            jnp.int32(self.bottleneck), jnp.int32(self.epochs), jnp.int32(auto_steps), jnp.float32(rate)
        )
        order = jax.random.key_data(draws.substream(key, _ORDER))
        syllabus = Syllabus(order, Pairs(taught, None), Pairs(observed, None), jnp.int32(auto_size), schedule)
        return self._naive_agent(key), syllabus

    def _teach(
        self, key: PRNGKeyArray, state: ChainState, purpose: int, meanings: UInt32[Array, "pupil pair"]
    ) -> Pairs:
        """Pairs each meaning with the signal of a tutor drawn for it. Only these meanings are encoded."""
        if self.agents == 1:
            return Pairs(meanings, self.signals(state, meanings[0]))
        tutors = self._each_agent(
            key,
            lambda key, shares: communities.draw_tutors(
                draws.substream(key, _TUTORS, purpose), shares, meanings.shape[1]
            ),
            self.contact_matrix(),
        )
        # A community teaches more pairs than a small language has.
        if self.signal_n <= _LARGEST_SHARED_TABLE:
            return Pairs(meanings, self.signals(state)[tutors, meanings])
        spoken = self.signals(state, meanings.ravel())
        return Pairs(meanings, jnp.take_along_axis(spoken, tutors.reshape(1, -1), 0).reshape(meanings.shape))

    def _trainer(self) -> training.BatchTrainer:
        if target_of(self).kernel == "pallas":
            from ilm_jax.iterated.fast.kernel import train_fused

            return functools.partial(train_fused, interpret=self.on_cpu)
        return training.train_in_tiles if self.on_cpu else training.train_together

    def hints(self) -> Hints:
        kind, (step_bytes, measure_bytes) = type(self), self.workspace()
        return Hints(
            cost=self.cost(),
            cpu_batch=self.cpu_batch(),
            batch_invariant=self.batch_invariant(),
            step_bytes=step_bytes,
            measure_bytes=measure_bytes,
            labels=self.coordinates(),
            attributes=self.annotations(),
            notes=tuple(self.notes()),
            goal_obstacle=self.why_no_goal(),
            diverged=kind.diverged,
            idle=kind.resting,
            choose_kernel=lambda model, device, requested: choose_kernel(model.learner(), device, requested),
            baseline=Baseline(scoring.NAIVE_PAIRS, scoring.naive_pair, scoring.corrected),
            memo=Memo(kind.blank_memo, kind.recall),
        )

    def why_no_goal(self) -> str | None:
        if self.measure_sample:
            return (
                f"expressivity needs exact measures: use `measure_sample=0`, up to `n={self.largest_exact_n}`"
            )
        return None

    def diverged(self, state: ChainState) -> Array:
        return any_leaf(lambda weights: ~(abs(weights) < _LARGEST_WEIGHT), state.agents)

    def baseline(self, mapper: Mapper = map) -> dict[str, float]:
        """The mean raw measures of naive agents of these sizes: the y0 of the bias correction."""
        return baseline_means(self, mapper)

    def coordinates(self) -> dict[str, list[Any]]:
        return {
            "network": [task.name for task in self.learner().tasks],
            "epoch": list(range(1, self.capacity.epochs + 1)),
        }

    def notes(self) -> list[str]:
        notes = []
        if self.measure_sample:
            could_be_exact = self.table_bits(self.n, self.signal_n) <= self.largest_exact_n
            notes.append(
                f"At n = {self.n}, measures are estimated from {self.measure_sample} meanings"
                f"{' (`measure_sample=0` is exact)' * could_be_exact}, and expressivity is not recorded."
            )
        if self.measures_are_slow():
            notes.append(
                "Measures are slow at this size. The bias correction takes 40 of them before the first "
                "generation, and `measure_every` spaces out the rest."
            )
        return notes

    def measures_are_slow(self) -> bool:
        """Whether one agent's take a good part of a second."""
        return (self.measure_sample or 2**self.n) > 2**22

    def annotations(self) -> dict[str, dict[str, str]]:
        estimated = scoring.ESTIMATED if self.measure_sample else ()
        return {name: {"estimate": "from measure_sample meanings"} for name in estimated}

    def cost(self) -> float:
        bottleneck, epochs, _, auto_steps = self.sizes()
        return bottleneck * epochs * auto_steps * self.agents * self.signal_n * self.hidden

    def batch_invariant(self) -> bool:
        # An accelerator may take a mean over agents in another order.
        return self.learner().is_standard and (self.on_cpu or self.agents == 1)

    def resting(self, rests: Array) -> Self:
        return self.replace(epochs=jnp.where(rests, 0, self.epochs))

    def cpu_batch(self) -> int:
        return max(1, training.cpu_lanes(self.signal_n, self.hidden) // self.agents)

    def workspace(self) -> tuple[int, int]:
        bottleneck, epochs, auto_size, auto_steps = self.capacity
        examples, meanings = bottleneck + auto_size, self.measure_sample or 2**self.n
        per_agent = (64 + 8 * self.agents) * examples + 64 * self.hidden * self.signal_n
        measuring = (16 * self.agents + 8) * meanings + 8 * (self.n + self.signal_n) * self.measure_sample
        if self._keeps_memo():
            per_agent += 12 * meanings
        if target_of(self).kernel == "pallas":
            per_agent += 24 * epochs * bottleneck * (auto_steps + 4)
        if self.field_measures:
            measuring += 2**24
        if not self.on_cpu:
            # An accelerator evaluates networks in large blocks.
            per_agent += 4 * examples * (self.hidden + 2 * self.signal_n)
            measuring += 8 * min(meanings, 2**20) * (self.hidden + self.n)
        return self.agents * per_agent, measuring

    def _keeps_memo(self) -> bool:
        return self.on_cpu and not self.measure_sample and self.agents * 2**self.n <= _LARGEST_MEMO

    def blank_memo(self) -> scoring.Memo | None:
        if not self._keeps_memo():
            return None
        return scoring.Memo(jnp.int32(_NO_GENERATION), jnp.zeros((self.agents, 2**self.n), jnp.uint32))

    def recall(self, state: ChainState, memo: scoring.Memo | None) -> tuple[ChainState, scoring.Memo | None]:
        """Saves tabulating each language twice: once as a pupil's, and again as a tutor's."""
        if memo is None:
            return state, None
        languages = scoring.spoken(self, state, None, memo)
        return state._replace(languages=languages), scoring.Memo(state.generation, languages[1])
