"""What a pupil is shown, and in which order."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray, UInt32

from ilm_jax.numerics import draws
from ilm_jax.numerics.folds import take

AUTO_RATIO, AUTO_STEPS = 3, 20
"""The paper's |A| / |B| and r."""

# Orders take the even labels of a pupil's stream, and the autoencoder's draws the odd ones.
_ORDER, _AUTOENCODER, _DROPOUT = 0, 1, np.uint32(2**32 - 1)


class Pairs(NamedTuple):
    """Meanings, each with its signal. Where no task reads the signals, they are None."""

    meanings: Array
    signals: Any


class Sizes(NamedTuple):
    """How much there is to learn."""

    pairs: Any
    """|B|, the number of pairs that the tutor teaches."""
    epochs: Any
    auto_size: Any = 1
    """|A|, the number of examples that the autoencoder draws from."""
    auto_steps: Any = 1
    """r, the number of autoencoder steps for each pair."""

    @property
    def bottleneck(self) -> Any:
        """The paper's word for `pairs`."""
        return self.pairs


class Syllabus(NamedTuple):
    """One pupil's lesson, B and A, with the sizes, the rate and the key that it needs to train on it."""

    key_words: UInt32[Array, "2"]
    taught: Pairs
    """The bottleneck set B. Only the first `sizes.pairs` pairs count; the rest are padding."""
    observed: Pairs
    """The autoencoder's set A, likewise padded."""
    sizes: Sizes
    learning_rate: Array
    rate_decay: Array | float | None = None

    def rate_in(self, epoch: ArrayLike) -> Array:
        return self.learning_rate if self.rate_decay is None else self.learning_rate * self.rate_decay**epoch

    def key(self, *labels: ArrayLike) -> PRNGKeyArray:
        return draws.substream(draws.as_philox(self.key_words), *labels)

    def dropout_key(self, epoch: ArrayLike, iteration: ArrayLike, step: ArrayLike) -> PRNGKeyArray:
        return self.key(_DROPOUT, epoch, iteration, step)


class Batch(NamedTuple):
    """The examples of one step. Only the first `count` are real, since an epoch's last batch may be short."""

    pairs: Pairs
    count: Any

    def mean(self, values: Float[Array, "example"]) -> Array:
        if isinstance(self.count, int):
            return values.mean()
        return jnp.where(jnp.arange(len(values)) < self.count, values, 0).sum() / self.count


def epoch_order(syllabus: Syllabus, epoch: ArrayLike, copy: int, copies: int) -> Pairs:
    """B, shuffled. In each epoch there is an independent copy for each supervised task."""
    key = syllabus.key(_ORDER + 2 * (epoch * copies + copy))
    return _at(syllabus.taught, draws.shuffled(key, syllabus.sizes.pairs, len(syllabus.taught.meanings)))


def autoencoder_draws(syllabus: Syllabus, epoch: ArrayLike, iteration: ArrayLike, count: int) -> Pairs:
    """One iteration's draws from A, with replacement."""
    key = syllabus.key(_AUTOENCODER + 2 * epoch, iteration)
    return _at(syllabus.observed, draws.up_to(key, syllabus.sizes.auto_size - 1, count))


def batch_at(pairs: Pairs, number: Array, size: int, total: Array | None = None) -> Batch:
    """One of the batches into which the first `total` pairs fall, or by default all of them."""
    start = number * size
    if size == 1 or total is None:
        return Batch(
            jax.tree.map(
                lambda codes: lax.dynamic_slice(codes, [start], [size], allow_negative_indices=False), pairs
            ),
            size,
        )
    places = start + jnp.arange(size, dtype=jnp.int32)
    return Batch(_at(pairs, jnp.minimum(places, total - 1)), jnp.minimum(size, total - start))


def _at(pairs: Pairs, places: Array) -> Pairs:
    return jax.tree.map(lambda codes: take(codes, places), pairs)
