"""What a pupil is shown, and in which order."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, UInt32

from ilm_jax import draws
from ilm_jax.folds import take

_ORDER, _AUTOENCODER = range(2)


class Pairs(NamedTuple):
    """Meanings, each with its signal. Where no task reads the signals, they are None."""

    meanings: Array
    signals: Any


class Sizes(NamedTuple):
    """How much there is to learn."""

    bottleneck: Any
    """|B|, the number of pairs that the tutor teaches."""
    epochs: Any
    auto_size: Any = 1
    """|A|, the number of examples that the autoencoder draws from."""
    auto_steps: Any = 1
    """r, the number of autoencoder steps for each pair."""


class Syllabus(NamedTuple):
    """All that one pupil's training depends on, beside its first weights."""

    key_words: UInt32[Array, "2"]
    taught: Pairs
    """The bottleneck set B. Only the first `sizes.bottleneck` pairs count; the rest are padding."""
    observed: Pairs
    """The autoencoder's set A, likewise padded."""
    sizes: Sizes
    learning_rate: Array
    rate_decay: Array | float | None = None

    def rate_in(self, epoch: ArrayLike) -> Array:
        return self.learning_rate if self.rate_decay is None else self.learning_rate * self.rate_decay**epoch


def epoch_order(syllabus: Syllabus, epoch: ArrayLike, copies: int, longest: ArrayLike) -> Pairs:
    """Independent shuffles of B, one for each supervised task: [copy, place].

    The work stops at `longest`, which is at least the bottleneck.
    """

    def one_copy(copy: Array) -> Pairs:
        key = draws.substream(draws.as_philox(syllabus.key_words), _ORDER + 2 * (epoch * copies + copy))
        order = draws.shuffled(key, syllabus.sizes.bottleneck, len(syllabus.taught.meanings), longest)
        return jax.tree.map(lambda codes: take(codes, order), syllabus.taught)

    return jax.vmap(one_copy)(jnp.arange(copies))


def autoencoder_draws(syllabus: Syllabus, epoch: ArrayLike, iteration: ArrayLike, count: int) -> Pairs:
    """One iteration's draws from A, with replacement."""
    key = draws.substream(draws.as_philox(syllabus.key_words), _AUTOENCODER + 2 * epoch, iteration)
    places = draws.up_to(key, syllabus.sizes.auto_size - 1, count)
    return jax.tree.map(lambda codes: take(codes, places), syllabus.observed)
