"""The game: agents pair up, assert, update their labels, age, and are reborn.

Each of those steps is a method that a subclass can override alone. A step handles all the dialogues of
one round together, along the last axis of its arrays.
"""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ilm_jax.category import checks
from ilm_jax.category.assertion import Assertion, choose_assertion
from ilm_jax.category.fast import population as fast
from ilm_jax.category.labels import Label, appropriateness, listener_update
from ilm_jax.category.measures import alo, apd
from ilm_jax.category.settings import GameSettings
from ilm_jax.compiling.guards import require
from ilm_jax.compiling.tracing import Traced
from ilm_jax.hints import Hints, Measures, Report
from ilm_jax.model import compiled
from ilm_jax.numerics import draws
from ilm_jax.numerics.folds import take
from ilm_jax.numerics.keys import streams

ASSERTIONS = ["very", "plain", "quite", "not very", "not plain", "not quite"]
OWN_START = "own_start"
"""Marks the results of a subclass whose first population this class could not draw again."""
YOUNGEST, OLDEST = 0.2, 0.8
"""The weights at which an agent is born and reborn."""
_LEAST_BOUND, _GREATEST_BOUND = 0.5, 2.0
_PAIRING, _DIALOGUES, _BIRTHS, _AGES, _UPDATES = range(5)

Points = Float[Array, "dimension dialogue"]


class Population(NamedTuple):
    labels: Float[Array, "agent label dimension+1"]
    """Each label's prototype, and then its bound."""
    first_weights: Float[Array, "agent"]
    ages: Int[Array, "agent"]
    """Counted in steps, since adding a tiny `age_step` to a weight would round away."""
    tally: Int[Array, "2 6"]
    """How many assertions of each kind have been made: in units of 2^24, and the rest."""

    @property
    def prototypes(self) -> Float[Array, "agent label dimension"]:
        return self.labels[..., :-1]

    @property
    def bounds(self) -> Float[Array, "agent label"]:
        return self.labels[..., -1]


class CategoryGame(GameSettings):
    """Lewis and Lawry's game. The number of labels and the hedges' scales are our choices."""

    name = "category_game"
    clock = "step"
    default_length = 10_000
    default_measure_every = 100
    default_replicates = 20
    dims: ClassVar[dict[str, tuple[str, ...]]] = {"assertions": ("assertion",)}

    @compiled
    def init(self, key: PRNGKeyArray) -> Population:
        weights = jax.random.uniform(
            draws.substream(key, _AGES), (self.agents,), jnp.float32, YOUNGEST, OLDEST
        )
        labels = self._newborns(key, jnp.arange(self.agents))
        return Population(labels, weights, jnp.zeros(self.agents, jnp.int32), jnp.zeros((2, 6), jnp.int32))

    @compiled
    def step(self, key: PRNGKeyArray, population: Population) -> tuple[Population, Measures]:
        """One dialogue for each pair of agents. Then all grow older, and the oldest are reborn."""
        speakers, listeners = checks.pairs(self.pair_agents(draws.portable(key, _PAIRING)), self.agents)
        count, points_key = len(speakers), draws.portable(key, _DIALOGUES)
        points = checks.points(self.draw_points(points_key, count), self.dimensions, count)
        said = self.make_assertions(_twin(points_key), fast.labels_of(population.labels, speakers), points)
        said = checks.assertions(said, self.labels, count)
        named = fast.one_label_of(population.labels, listeners, said.label)
        weight = take(checks.weights(self.weights(population), self.agents), speakers)
        updated = checks.updated(
            self.update(draws.portable(key, _UPDATES), named, points, said, weight), named
        )
        population = population._replace(
            labels=fast.with_labels(population.labels, listeners, said.label, updated),
            ages=population.ages + 1,
            tally=fast.add_to_tally(population.tally, 3 * said.negated + said.hedge),
        )
        is_old = self.weights(population) >= OLDEST
        population = fast.renew(is_old, self._reborn, key, population)
        require(
            ~is_old | (self.weights(population) < OLDEST),
            f"weights() gives a newborn {OLDEST} or more, which is the weight at which an agent is reborn, "
            f"so none would outlive a step: keep a newborn's below {OLDEST}.",
        )
        return population, {}

    @compiled
    def measure(self, key: PRNGKeyArray, population: Population) -> Measures:
        """APD, ALO, and each kind's share of all the assertions so far."""
        made = fast.tallied(population.tally)
        return {
            "apd": apd(population.prototypes, population.bounds),
            "alo": alo(population.prototypes, population.bounds),
            "assertions": made / made.sum(),
        }

    @compiled
    def pair_agents(self, key: PRNGKeyArray) -> tuple[Int[Array, "dialogue"], Int[Array, "dialogue"]]:
        """The speakers, and their listeners. No agent listens twice. If the number is odd, one sits out."""
        order, count = fast.random_order(key, self.agents), self.agents // 2
        return order[:count], order[count : 2 * count]

    def draw_points(self, key: PRNGKeyArray, count: int) -> Points:
        """What each pair talks about: a uniform point of the cube."""
        return self._dialogue_draws(key, count)[:-1]

    @compiled
    def make_assertions(self, key: PRNGKeyArray, labels: Label, points: Points) -> Assertion:
        """Each speaker's most probable assertion about its point. Its `labels` run [label, dialogue]."""
        gaps = fast.distances(labels.prototype, points)
        mu = appropriateness(
            gaps[None], labels.bound[None], checks.scales(self.hedge_scales())[:, None, None]
        )
        luck = self._dialogue_draws(_twin(key), points.shape[1])[-1]
        return choose_assertion(mu, self.pp, self.pv, self.pq, luck)

    @compiled
    def update(
        self, key: PRNGKeyArray, label: Label, points: Points, said: Assertion, weight: Array
    ) -> Label:
        """Each listener's version of the label that was named, after hearing a speaker of this weight."""
        return listener_update(*label, points, weight, take(self.hedge_scales(), said.hedge), said.negated)

    @compiled
    def newborn_labels(
        self, key: PRNGKeyArray, agents: Int[Array, "agent"]
    ) -> Float[Array, "agent label dimension+1"]:
        """The labels that these agents would have if born now: a prototype, and then a bound."""
        drawn = fast.uniform_rows(key, agents, self.labels, self.dimensions + 1)
        is_bound = (jnp.arange(self.dimensions + 1) == self.dimensions)[None, None]
        return jnp.where(is_bound, _LEAST_BOUND + (_GREATEST_BOUND - _LEAST_BOUND) * drawn, drawn)

    def weights(self, population: Population) -> Float[Array, "agent"]:
        """How much each agent's word counts. It grows with age."""
        return population.first_weights + population.ages.astype(jnp.float32) * jnp.float32(self.age_step)

    def hedge_scales(self) -> Float[Array, "3"]:
        return jnp.array([self.very_scale, 1, self.quite_scale], jnp.float32)

    def hints(self) -> Hints:
        records = self.agents * self.labels
        return Hints(cost=records, cpu_batch=max(1, 4000 // records), quick_steps=max(1, 10**6 // records))

    def report(self) -> Report:
        def attachments() -> dict[str, str]:
            usual = CategoryGame(agents=self.agents, labels=self.labels, dimensions=self.dimensions)
            is_usual = type(self) is CategoryGame or _init_digest(self) == _init_digest(usual)
            return {} if is_usual else {OWN_START: "yes"}

        return Report(labels={"assertion": ASSERTIONS}, attachments=attachments)

    def _dialogue_draws(self, key: PRNGKeyArray, count: int) -> Float[Array, "dimension+1 dialogue"]:
        """Each dialogue's point, and then its tie-breaker."""
        return fast.uniform(key, self.dimensions + 1, count)

    def _newborns(self, key: PRNGKeyArray, agents: Int[Array, "agent"]) -> Array:
        labels = self.newborn_labels(draws.portable(key, _BIRTHS), agents)
        return checks.newborns(labels, (len(agents), self.labels, self.dimensions + 1))

    def _reborn(self, key: PRNGKeyArray, population: Population, agents: Int[Array, "agent"]) -> Population:
        """These agents start again. A number past the last agent's is ignored."""
        newborn = self._newborns(key, jnp.minimum(agents, self.agents - 1))
        return population._replace(
            labels=population.labels.at[agents].set(newborn, mode="drop"),
            first_weights=population.first_weights.at[agents].set(YOUNGEST, mode="drop"),
            ages=population.ages.at[agents].set(0, mode="drop"),
        )


def _init_digest(game: CategoryGame) -> str:
    return Traced(lambda keys: game.init(keys.init()), streams(0, 0)).identify().digest


def _twin(key: PRNGKeyArray) -> PRNGKeyArray:
    """A key with an independent stream. The twin of that key is this one again."""
    return jax.random.wrap_key_data(~draws.key_words(key), impl="threefry2x32")
