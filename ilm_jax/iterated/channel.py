"""The noisy channel between a tutor and its pupil."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, PRNGKeyArray, UInt32

from ilm_jax import draws
from ilm_jax.iterated.spaces import Symbols


def misheard(
    key: PRNGKeyArray, signals: UInt32[Array, "pair"], space: Symbols, noise: ArrayLike
) -> UInt32[Array, "pair"]:
    """Each word is heard, with probability `noise`, as one of the other symbols, uniformly."""
    count = len(signals) * space.length

    def by_word(drawn: Array) -> Array:
        # A pair's draws lie together, so that they do not depend on how many pairs follow it.
        return drawn.reshape(len(signals), space.length)

    slips = by_word(draws.uniform(draws.substream(key, 0), count) < noise)
    offsets = (
        1 if space.base == 2 else 1 + by_word(draws.up_to(draws.substream(key, 1), space.base - 2, count))
    )
    words = space.symbols(signals)
    return space.code(jnp.where(slips, (words + offsets) % space.base, words))
