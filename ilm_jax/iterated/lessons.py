"""What a pupil is shown, and in which order."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, UInt32

from ilm_jax import draws

_ORDER, _AUTOENCODER = range(2)


class Pairs(NamedTuple):
    meanings: Any
    signals: Any


class Capacity(NamedTuple):
    """Static bounds on the traced sizes, to which arrays are padded."""

    bottleneck: int
    epochs: int
    auto_size: int = 1
    auto_steps: int = 1


class Schedule(NamedTuple):
    """The traced numbers that govern a pupil's training."""

    bottleneck: Any
    epochs: Any
    auto_steps: Any
    learning_rate: Any


class Syllabus(NamedTuple):
    """All that one pupil's training depends on, beside its first weights."""

    key_words: UInt32[Array, "2"]
    taught: Pairs
    """The bottleneck set B."""
    observed: Pairs
    """The autoencoder's set A. Its signals are None unless they are trained on."""
    auto_size: Any
    schedule: Schedule


def epoch_order(syllabus: Syllabus, epoch: Array, copies: int, longest: Array | int) -> Pairs:
    """Independent shuffles of B, one for each supervised network: [copy, place]."""

    def one_copy(copy: Array) -> Pairs:
        key = draws.substream(draws.as_philox(syllabus.key_words), _ORDER + 2 * (epoch * copies + copy))
        order = draws.shuffled(key, syllabus.schedule.bottleneck, len(syllabus.taught.meanings), longest)
        return _take(syllabus.taught, order)

    return jax.vmap(one_copy)(jnp.arange(copies))


def autoencoder_draws(syllabus: Syllabus, epoch: Array, iteration: Array, count: int) -> Pairs:
    """One iteration's draws from A, with replacement."""
    key = draws.substream(draws.as_philox(syllabus.key_words), _AUTOENCODER + 2 * epoch, iteration)
    return _take(syllabus.observed, draws.up_to(key, syllabus.auto_size - 1, count))


def _take(pairs: Pairs, places: Array) -> Pairs:
    return jax.tree.map(
        lambda codes: codes.at[places].get(mode="promise_in_bounds", wrap_negative_indices=False), pairs
    )
