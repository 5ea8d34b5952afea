"""First languages that are given or drawn, and not spoken by a naive agent."""

from typing import NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray, UInt32

from ilm_jax import draws
from ilm_jax.folds import fold, row
from ilm_jax.iterated.spaces import Bits, Space

ORIGINS = ("naive", "random", "contact")


@runtime_checkable
class GivenLanguage(Protocol):
    """What a chain needs of a `Language`."""

    n: int
    signal_n: int
    values: int
    alphabet: int
    signals: np.ndarray


class Holistic(NamedTuple):
    """A language that gives each meaning a signal at random."""

    key_words: UInt32[Array, "2"]


class Contact(NamedTuple):
    """Two random compositional languages, a and b, in contact (Bullock and Houghton, 2024)."""

    facts: Int[Array, "2 word"]
    """The fact that each word says. Both are counted from the last. A spare word's is n or more."""
    flips: Bool[Array, "2 word"] | None
    """For bits, whether each word negates its fact."""
    key_words: UInt32[Array, "2"]
    """Decides which of the two gives each meaning its signal."""
    symbols: Int[Array, "2 word value"] | None = None
    """For a larger alphabet, the symbol by which each word says each value."""


Origin = Holistic | Contact


def draw_origin(key: PRNGKeyArray, initial: object, signals: Space) -> Origin | None:
    if initial == "random":
        return Holistic(draws.key_words(key))
    if initial != "contact":
        return None

    def random_bits(part: int, *shape: int) -> Array:
        return jax.random.bits(draws.substream(key, part), (2, signals.length, *shape), jnp.uint32)

    facts, choice = jnp.argsort(random_bits(0)).astype(jnp.int32), draws.key_words(draws.substream(key, 2))
    if signals.base == 2:
        return Contact(facts, random_bits(1) & 1 == 1, choice)
    return Contact(facts, None, choice, jnp.argsort(random_bits(1, signals.base)).astype(jnp.int32))


def first_signals(
    origin: Origin, meanings: Array, meaning_space: Space, signal_space: Space, mix: float | None
) -> Array:
    """Generation 0's signals. A meaning gets the same one every time that it is asked for."""
    keys = jax.vmap(lambda meaning: jax.random.fold_in(draws.as_philox(origin.key_words), meaning))(meanings)
    if isinstance(origin, Holistic):
        return jax.vmap(lambda key: draws.up_to(key, np.uint32(signal_space.size - 1), 1)[0])(keys)
    assert mix is not None
    a, b = parent_signals(origin, meanings, meaning_space, signal_space)
    return jnp.where(jax.vmap(lambda key: jax.random.uniform(key, dtype=jnp.float32))(keys) < mix, a, b)


def parent_signals(
    contact: Contact, meanings: UInt32[Array, "meaning"], meaning_space: Space, signal_space: Space
) -> UInt32[Array, "2 meaning"]:
    """The signals that a and b give."""
    facts, words = contact.facts.astype(jnp.uint32), signal_space.length
    if isinstance(meaning_space, Bits) and contact.flips is not None:
        flips = contact.flips.astype(jnp.uint32)
        return fold(
            jnp.bitwise_or,
            lambda j: (((meanings[None] >> facts[:, j, None]) & 1) ^ flips[:, j, None]) << j,
            words,
        )
    # A spare word always says the value 0.
    values = jnp.pad(meaning_space.symbols(meanings).T[::-1], [(0, words - meaning_space.length), (0, 0)])

    def word(j: Array | int) -> Array:
        said = values[row(facts, j, 1)]
        if contact.symbols is not None:
            said = jnp.take_along_axis(row(contact.symbols, j, 1), said, axis=1)
        elif contact.flips is not None:
            said ^= contact.flips[:, j, None]
        return said.astype(jnp.uint32) * np.uint32(signal_space.base) ** j

    return fold(jnp.add, word, words)
