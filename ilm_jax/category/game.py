"""The game: agents pair up, assert, update their labels, age, and are reborn."""

import math
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ilm_jax import draws
from ilm_jax.category.assertion import choose_assertion
from ilm_jax.category.labels import appropriateness, distance, listener_update
from ilm_jax.category.measures import alo, apd
from ilm_jax.errors import SettingError
from ilm_jax.hints import Hints, Measures
from ilm_jax.model import Model, compiled, target_of
from ilm_jax.settings import one_of, real, setting, whole

HEDGES = {"none": (0.0, 0.0), "very": (0.7, 0.1), "quite": (0.1, 0.7)}
"""The paper's three settings of (pv, pq)."""
ASSERTIONS = ["very", "plain", "quite", "not very", "not plain", "not quite"]
YOUNGEST, OLDEST = 0.2, 0.8
_LEAST_BOUND, _GREATEST_BOUND = 0.5, 2.0
_CARRY_BITS = 24
_MOST_PACKED = 2**10
_PAIRING, _DIALOGUES, _BIRTHS, _AGES = range(4)


class Population(NamedTuple):
    labels: Float[Array, "agent label dimension+1"]
    """Each label's prototype, then its bound: one record, which a step moves as one."""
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


class CategoryGame(Model):
    """Lewis and Lawry's game. The number of labels and the hedges' scales are our choices."""

    name = "category_game"
    clock = "step"
    default_length = 10_000
    default_measure_every = 100
    default_replicates = 20
    dims: ClassVar[dict[str, tuple[str, ...]]] = {"assertions": ("assertion",)}

    agents: int = setting(100, "Agents in the population.", static=True)
    labels: int = setting(10, "Labels that each agent has.", static=True)
    dimensions: int = setting(3, "Dimensions of the conceptual space.", static=True)
    pp: Any = setting(0.56, "The prior of a positive assertion.")
    pv: Any = setting(None, "The prior of the hedge 'very'. Default: 0.")
    pq: Any = setting(None, "The prior of the hedge 'quite'. Default: 0.")
    hedges: Any = setting(None, "A preset for pv and pq: none, very or quite.")
    very_scale: Any = setting(0.5, "What 'very' multiplies a threshold by.")
    quite_scale: Any = setting(2.0, "What 'quite' multiplies a threshold by.")
    age_step: Any = setting(1e-4, "How much an agent's weight grows in a step.")

    def resolve(self) -> Self:
        pv, pq = (0 if prior is None else prior for prior in (self.pv, self.pq))
        if self.hedges is not None:
            if self.pv is not None or self.pq is not None:
                raise SettingError("`hedges` is a preset for `pv` and `pq`: give it or them, not both.")
            pv, pq = HEDGES[one_of("hedges", self.hedges, HEDGES)]
        pv, pq = real("pv", pv, 0, 1), real("pq", pq, 0, 1)
        if isinstance(pv, float) and isinstance(pq, float) and pv + pq > 1 + 1e-7:
            raise SettingError(
                f"`pv={pv}` and `pq={pq}` are not allowed together: their sum may be at most 1."
            )
        return self.replace(
            agents=whole("agents", self.agents, 2, 10**6),
            labels=whole("labels", self.labels, 2, 10**4),
            dimensions=whole("dimensions", self.dimensions, 1, 1000),
            pp=real("pp", self.pp, 0, 1),
            pv=pv,
            pq=pq,
            hedges=None,
            very_scale=real("very_scale", self.very_scale, 0, 1, above=True),
            quite_scale=real("quite_scale", self.quite_scale, 1),
            age_step=real("age_step", self.age_step, 0),
        )

    @compiled
    def init(self, key: PRNGKeyArray) -> Population:
        weights = jax.random.uniform(
            draws.substream(key, _AGES), (self.agents,), jnp.float32, YOUNGEST, OLDEST
        )
        return Population(
            self._new_labels(key), weights, jnp.zeros(self.agents, jnp.int32), jnp.zeros((2, 6), jnp.int32)
        )

    @compiled
    def step(self, key: PRNGKeyArray, population: Population) -> tuple[Population, Measures]:
        """One dialogue for every pair of agents. If their number is odd, one sits out."""
        speakers, listeners = self._pairs(draws.substream(key, _PAIRING))
        drawn = _uniform(draws.substream(key, _DIALOGUES), (self.dimensions + 1, len(speakers)))
        points, luck = drawn[:-1], drawn[-1]
        scales = jnp.array([self.very_scale, 1, self.quite_scale], jnp.float32)

        known = lax.optimization_barrier(_take(population.labels, speakers).T)
        gaps = lax.optimization_barrier(distance(known[:-1], points[:, None]))
        mu = appropriateness(gaps[None], known[-1][None], scales[:, None, None])
        kind, label = lax.optimization_barrier(choose_assertion(mu, self.pp, self.pv, self.pq, luck))

        records = population.labels.reshape(-1, self.dimensions + 1)
        named = listeners * self.labels + label
        heard = lax.optimization_barrier(_take(records, named).T)
        weight = _take(self.weights(population), speakers)
        prototype, bound = listener_update(
            heard[:-1], heard[-1], points, weight, _take(scales, kind % 3), kind >= 3
        )
        updated = lax.optimization_barrier(jnp.concatenate([prototype, bound[None]])).T
        records = records.at[named].set(
            updated, unique_indices=True, mode="promise_in_bounds", wrap_negative_indices=False
        )

        high, low = population.tally
        low += (kind[None] == jnp.arange(len(ASSERTIONS))[:, None]).sum(1, dtype=jnp.int32)
        tally = jnp.stack([high + (low >> _CARRY_BITS), low & (2**_CARRY_BITS - 1)])
        population = Population(
            records.reshape(population.labels.shape), population.first_weights, population.ages + 1, tally
        )
        return self._rebirth(key, population), {}

    @compiled
    def measure(self, key: PRNGKeyArray, population: Population) -> Measures:
        """APD, ALO, and each kind's share of all the assertions so far."""
        high, low = population.tally.astype(jnp.float32)
        made = high * 2**_CARRY_BITS + low
        return {
            "apd": apd(population.prototypes, population.bounds),
            "alo": alo(population.prototypes, population.bounds),
            "assertions": made / made.sum(),
        }

    def weights(self, population: Population) -> Float[Array, "agent"]:
        return population.first_weights + population.ages.astype(jnp.float32) * jnp.float32(self.age_step)

    def _pairs(self, key: PRNGKeyArray) -> Int[Array, "2 dialogue"]:
        if self.agents <= _MOST_PACKED:
            # Sorting one array is several times faster than sorting two, and 22 random bits suffice.
            bits = jax.random.bits(key, (self.agents,), jnp.uint32)
            order = (
                lax.sort(bits * _MOST_PACKED | jnp.arange(self.agents, dtype=jnp.uint32), is_stable=False)
                % _MOST_PACKED
            )
        else:
            order = jnp.argsort(jax.random.bits(key, (self.agents,), jnp.uint32))
        return order[: self.agents // 2 * 2].astype(jnp.int32).reshape(2, -1)

    def _new_labels(self, key: PRNGKeyArray) -> Array:
        shape = (self.agents, self.labels, self.dimensions + 1)
        drawn = _uniform(draws.substream(key, _BIRTHS), shape)
        is_bound = lax.broadcasted_iota(jnp.int32, shape, 2) == self.dimensions
        return jnp.where(is_bound, _LEAST_BOUND + (_GREATEST_BOUND - _LEAST_BOUND) * drawn, drawn)

    def _rebirth(self, key: PRNGKeyArray, population: Population) -> Population:
        def due(population: Population) -> Array:
            return self.weights(population) >= OLDEST

        def renew(population: Population) -> Population:
            # Tying the key to the loop's state stops XLA from drawing before the loop, at every step.
            own_key, old = lax.optimization_barrier((key, due(population)))
            return population._replace(
                labels=jnp.where(old[:, None, None], self._new_labels(own_key), population.labels),
                first_weights=jnp.where(old, YOUNGEST, population.first_weights),
                ages=jnp.where(old, 0, population.ages),
            )

        # This runs at most once. Under vmap, a cond would draw new labels at every step.
        return lax.while_loop(lambda population: due(population).any(), renew, population)

    def hints(self) -> Hints:
        labels = self.agents * self.labels
        return Hints(
            cost=labels,
            cpu_batch=max(1, 4000 // labels),
            # An accelerator may sum APD and ALO in another order.
            batch_invariant=target_of(self).on_cpu,
            step_bytes=labels * (16 * self.dimensions + 96),
            measure_bytes=labels * 16 * (self.dimensions + 1),
            labels={"assertion": ASSERTIONS},
        )


def _uniform(key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    """Drawn flat, since XLA vectorises only along the last axis."""
    return lax.optimization_barrier(jax.random.uniform(key, (math.prod(shape),), jnp.float32)).reshape(shape)


def _take(array: Array, places: Array) -> Array:
    return array.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False)
