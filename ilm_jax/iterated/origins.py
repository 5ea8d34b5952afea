"""First languages that are given, not spoken by a naive agent."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PRNGKeyArray, UInt32

from ilm_jax import draws
from ilm_jax.folds import fold


class Contact(NamedTuple):
    """Two random compositional languages, a and b, in contact (Bullock and Houghton, 2024)."""

    facts: Int[Array, "2 word"]
    """The fact that each word copies. A spare word of a long signal has a number of n or more."""
    flips: Bool[Array, "2 word"]
    key_words: UInt32[Array, "2"]
    """Decides which of the two gives each meaning its signal."""


def draw_contact(key: PRNGKeyArray, signal_n: int) -> Contact:
    order, flips, choice = (draws.substream(key, part) for part in range(3))
    return Contact(
        jnp.argsort(jax.random.bits(order, (2, signal_n), jnp.uint32), axis=1).astype(jnp.int32),
        jax.random.bits(flips, (2, signal_n), jnp.uint32) & 1 == 1,
        jax.random.key_data(choice),
    )


def parent_signals(contact: Contact, meanings: UInt32[Array, "meaning"]) -> UInt32[Array, "2 meaning"]:
    """The signals that a and b give."""
    facts, flips = contact.facts.astype(jnp.uint32), contact.flips.astype(jnp.uint32)

    def word(j: Array | int) -> Array:
        return (((meanings[None] >> facts[:, j, None]) & 1) ^ flips[:, j, None]) << j

    return fold(jnp.bitwise_or, word, facts.shape[1])


def mixed_signals(
    contact: Contact, mix: Array, meanings: UInt32[Array, "meaning"]
) -> UInt32[Array, "meaning"]:
    """Each meaning's signal from a with probability `mix`, or else from b, the same every time."""
    key = draws.as_philox(contact.key_words)
    level = jax.vmap(lambda meaning: jax.random.uniform(jax.random.fold_in(key, meaning), dtype=jnp.float32))(
        meanings
    )
    a, b = parent_signals(contact, meanings)
    return jnp.where(level < mix, a, b)
