"""Drawing for a population, and reading and writing its labels."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ilm_jax.category.labels import Label, distance
from ilm_jax.numerics import draws
from ilm_jax.numerics.folds import computed_once, put, take

T = TypeVar("T")
Records = Float[Array, "agent label dimension+1"]
"""Each label's prototype and then its bound, side by side, so that a step moves them as one."""

_MOST_PACKED = 2**10
_MOST_NEARLY_SORTED = 2**16
_MOST_REBORN_TOGETHER = 256
_CARRY_BITS = 24


def uniform(key: PRNGKeyArray, *shape: int) -> Array:
    return draws.uniform(key, math.prod(shape)).reshape(shape)


def uniform_rows(key: PRNGKeyArray, rows: Int[Array, "row"], *shape: int) -> Array:
    """Some rows of a larger draw."""
    size = math.prod(shape)
    places = (rows.astype(jnp.uint32)[:, None] * size + jnp.arange(size, dtype=jnp.uint32)[None]).ravel()
    return computed_once(draws.uniform_at(key, computed_once(places))).reshape(len(rows), *shape)


def random_order(key: PRNGKeyArray, count: int) -> Int[Array, "{count}"]:
    """The order of some random numbers. Sorting one array is several times faster than sorting two."""
    bits = jax.random.bits(draws.substream(key), (count,), jnp.uint32)
    if count <= _MOST_PACKED:
        # For so few agents, 22 random bits suffice, and the others hold the agent's number.
        packed = bits * _MOST_PACKED | jnp.arange(count, dtype=jnp.uint32)
        return (lax.sort(packed, is_stable=False) % _MOST_PACKED).astype(jnp.int32)
    if count > _MOST_NEARLY_SORTED:
        return _argsort(bits)
    return lax.platform_dependent(computed_once(bits), cpu=_argsort_by_high_bits, default=_argsort)


def _argsort(bits: Array) -> Array:
    return jnp.argsort(bits).astype(jnp.int32)


def _argsort_by_high_bits(bits: Array) -> Array:
    """Sorts by as many bits as leave room for a place's number, and then mends the few near ties."""
    low = np.uint32(2 ** (len(bits) - 1).bit_length() - 1)
    order = lax.sort(bits & ~low | jnp.arange(len(bits), dtype=jnp.uint32), is_stable=False) & low

    def swap_neighbours(rows: Array, parity: int) -> Array:
        descends = (rows[0, :-1] > rows[0, 1:]) & (jnp.arange(len(bits) - 1) % 2 == parity)
        rows = jnp.where(
            jnp.pad(descends, (0, 1))[None],
            jnp.roll(rows, -1, 1),
            jnp.where(jnp.pad(descends, (1, 0))[None], jnp.roll(rows, 1, 1), rows),
        )
        return computed_once(rows)

    rows = lax.while_loop(
        lambda rows: (rows[0, :-1] > rows[0, 1:]).any(),
        lambda rows: swap_neighbours(swap_neighbours(rows, 0), 1),
        jnp.stack([take(bits, order), order]),
    )
    return rows[1].astype(jnp.int32)


def labels_of(records: Records, agents: Int[Array, "dialogue"]) -> Label:
    """All the labels of some agents: [label, dialogue]."""
    known = computed_once(take(records, agents).T)
    return Label(known[:-1], known[-1])


def one_label_of(records: Records, agents: Int[Array, "dialogue"], label: Int[Array, "dialogue"]) -> Label:
    known = computed_once(take(records.reshape(-1, records.shape[2]), agents * records.shape[1] + label).T)
    return Label(known[:-1], known[-1])


def with_labels(
    records: Records, agents: Int[Array, "dialogue"], label: Int[Array, "dialogue"], new: Label
) -> Records:
    """The records, with one label of each of these agents replaced. No agent may be named twice."""
    rows = computed_once(jnp.concatenate([new.prototype, new.bound[None]])).T
    flat = put(records.reshape(-1, records.shape[2]), agents * records.shape[1] + label, rows, unique=True)
    return flat.reshape(records.shape)


def distances(
    prototypes: Float[Array, "dimension label dialogue"], points: Float[Array, "dimension dialogue"]
) -> Array:
    return computed_once(distance(prototypes, points[:, None]))


def add_to_tally(tally: Int[Array, "2 kind"], kinds: Int[Array, "dialogue"]) -> Int[Array, "2 kind"]:
    """A tally has two rows, for units of 2^24 and for the rest, so that it cannot overflow."""
    high, low = tally
    low += (kinds[None] == jnp.arange(tally.shape[1])[:, None]).sum(1, dtype=jnp.int32)
    return jnp.stack([high + (low >> _CARRY_BITS), low & (2**_CARRY_BITS - 1)])


def tallied(tally: Int[Array, "2 kind"]) -> Float[Array, "kind"]:
    high, low = tally.astype(jnp.float32)
    return high * 2**_CARRY_BITS + low


def renew(
    is_due: Bool[Array, "agent"], reborn: Callable[[PRNGKeyArray, T, Array], T], key: PRNGKeyArray, state: T
) -> T:
    """`reborn` of the agents who are due, with as little drawing as possible for those who are not."""
    agents = len(is_due)

    def renew_all(last: tuple[Array, T]) -> tuple[Array, T]:
        # Tying the key to the loop's state stops XLA from drawing before the loop, at every step.
        own_key, is_due = computed_once((key, last[0]))
        return jnp.zeros_like(is_due), reborn(own_key, last[1], jnp.where(is_due, jnp.arange(agents), agents))

    def sparingly(is_due: Array, state: T) -> T:
        if agents > _MOST_REBORN_TOGETHER:
            # Someone is due at many steps, but seldom more than a few.
            most = 4 + agents // 1000
            flags, few = lax.top_k(is_due.astype(jnp.float32), most)
            are_few = is_due.sum() <= most
            state, is_due = (
                reborn(key, state, jnp.where((flags > 0) & are_few, few, agents)),
                is_due & ~are_few,
            )
        # This turns once at most. Under vmap, a cond would draw at every step, and then discard the draw.
        return lax.while_loop(lambda last: last[0].any(), renew_all, (is_due, state))[1]

    # A GPU would wait for the host to decide, and in its large batches someone is nearly always due.
    return lax.platform_dependent(is_due, state, cpu=sparingly, default=lambda *both: renew_all(both)[1])
