"""Random draws whose values do not depend on how far their arrays are padded.

Element i of every draw depends only on the key and on i. The generator is Philox, which XLA fuses
into one loop, and which ignores JAX's global Threefry settings.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, Integer, PRNGKeyArray, UInt32

from ilm_jax.numerics.folds import computed_once, put, row, set_row, take

_LOW_HALF = np.uint32(0xFFFF)
_PHILOX_FACTORS = np.uint32(0xD2511F53), np.uint32(0xCD9E8D57)
_PHILOX_STEPS = np.uint32(0x9E3779B9), np.uint32(0xBB67AE85)


def as_philox(words: UInt32[ArrayLike, "2"]) -> PRNGKeyArray:
    return jax.random.wrap_key_data(jnp.asarray(words), impl="philox4x32")


def key_words(key: PRNGKeyArray) -> UInt32[Array, "2"]:
    """Any JAX key, as the two words that identify its stream."""
    return jax.random.key_data(key)[-2:]


def substream(key: PRNGKeyArray, *labels: Integer[ArrayLike, ""]) -> PRNGKeyArray:
    """An independent Philox stream for each sequence of labels."""
    key = as_philox(key_words(key))
    for label in labels:
        # Between barriers, all of these are the same kernel, which XLA compiles once.
        words, label = computed_once((key_words(key), jnp.asarray(label).astype(jnp.uint32)))
        key = as_philox(computed_once(key_words(jax.random.fold_in(as_philox(words), label))))
    return key


def portable(key: PRNGKeyArray, *labels: Integer[ArrayLike, ""]) -> PRNGKeyArray:
    """`substream` as a Threefry key, which every sampler in `jax.random` accepts. Users' code gets these."""
    return jax.random.wrap_key_data(key_words(substream(key, *labels)), impl="threefry2x32")


def up_to(key: PRNGKeyArray, top: Integer[ArrayLike, "..."], count: int) -> UInt32[Array, "{count}"]:
    """Uniform integers from 0 to `top` inclusive, which may be as large as 2^32 - 1."""
    bits = jax.random.bits(substream(key), (count,), jnp.uint32)
    top = jnp.asarray(top).astype(jnp.uint32)
    # The high word of bits * (top + 1), from 16-bit halves.
    bits_high, bits_low = bits >> 16, bits & _LOW_HALF
    span_high, span_low = top >> 16, (top & _LOW_HALF) + 1
    middle = bits_high * span_low + (bits_low * span_low >> 16)
    carry = (bits_low * span_high + (middle & _LOW_HALF)) >> 16
    # The barrier keeps this vectorised when a gather consumes it.
    return computed_once(bits_high * span_high + (middle >> 16) + carry)


def uniform(key: PRNGKeyArray, count: int) -> Float[Array, "{count}"]:
    """Uniform on [0, 1). Reshape it afterwards, since XLA vectorises a draw only along its last axis."""
    return computed_once(jax.random.uniform(substream(key), (count,), jnp.float32))


def uniform_at(key: PRNGKeyArray, places: Integer[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Some elements of a `uniform` draw, at no cost for the others. JAX can draw only a stream's start."""
    counter = places.astype(jnp.uint32)
    first_key, second_key = key_words(key)
    a, b, c, d = philox(first_key, second_key, 0 * counter, counter, 0 * counter, 0 * counter)
    return ((a ^ b ^ c ^ d) >> 9).astype(jnp.int32).astype(jnp.float32) * 2.0**-23


def philox(first_key: Array, second_key: Array, a: Array, b: Array, c: Array, d: Array) -> tuple[Array, ...]:
    """Philox-4x32-10 (Salmon et al., 2011): four random words, from two of a key and four of a counter."""
    for _ in range(10):
        a, b, c, d = (
            lax.mulhi(_PHILOX_FACTORS[1], c) ^ b ^ first_key,
            _PHILOX_FACTORS[1] * c,
            lax.mulhi(_PHILOX_FACTORS[0], a) ^ d ^ second_key,
            _PHILOX_FACTORS[0] * a,
        )
        first_key, second_key = first_key + _PHILOX_STEPS[0], second_key + _PHILOX_STEPS[1]
    return a, b, c, d


def distinct(
    key: PRNGKeyArray, size: int | Integer[Array, ""], count: Integer[ArrayLike, ""], capacity: int
) -> UInt32[Array, "{capacity}"]:
    """A uniform subset of the numbers below `size`, in the first `count` places.

    This is Floyd's algorithm, whose cost does not depend on `size`. Place i draws a number up to
    `first + i`, and takes `first + i` itself if the draw is already in the set.
    """
    largest = np.uint32(size - 1) if isinstance(size, int) else (size - 1).astype(jnp.uint32)
    place = jnp.arange(capacity, dtype=jnp.uint32)
    first = largest - jnp.asarray(count).astype(jnp.uint32) + 1
    top = jnp.minimum(first + place, largest)
    drawn = up_to(key, top, capacity)

    in_order, origin = lax.sort_key_val(drawn, place, is_stable=True)
    repeats = jnp.zeros(capacity, bool).at[origin[1:]].set(in_order[1:] == in_order[:-1], unique_indices=True)
    # A draw also collides with an earlier place's top, if that place took it.
    earlier = jnp.where((drawn >= first) & (drawn < top), drawn - first, place)
    collided = take(repeats, _chain_ends(jnp.where(repeats, place, earlier)))
    return jnp.where(collided, top, drawn)


def shuffled(key: PRNGKeyArray, count: Integer[ArrayLike, ""], capacity: int) -> Int[Array, "{capacity}"]:
    """A uniform order of the numbers below `count`, in the first `count` places (Fisher-Yates)."""
    place = jnp.arange(capacity, dtype=jnp.int32)
    partner = jnp.where(place < count, up_to(key, place, capacity).astype(jnp.int32), place)
    return lax.platform_dependent(partner, jnp.int32(count), cpu=_insert_in_turn, default=_insert_at_once)


def _insert_in_turn(partner: Array, count: Array) -> Array:
    """Each number takes its partner's place, and what was there moves to the number's own."""

    def insert(i: Array, order: Array) -> Array:
        place = row(partner, i)
        return set_row(set_row(order, i, row(order, place)), place, i)

    return lax.fori_loop(jnp.int32(1), count, insert, jnp.arange(len(partner), dtype=jnp.int32))


def _insert_at_once(partner: Array, _: Array) -> Array:
    """The same order without a loop, each turn of which would make a GPU wait for the host."""
    place = jnp.arange(len(partner), dtype=jnp.int32)
    in_order, origin = lax.sort_key_val(partner, place, is_stable=True)
    # A number displaces the last one before it with the same partner, or else what that partner displaced.
    before = jnp.where(in_order[1:] == in_order[:-1], origin[:-1], -1)
    displaced = jnp.where(partner == place, place, put(jnp.full_like(place, -1), origin[1:], before, True))
    displaced = take(displaced, _chain_ends(jnp.where(displaced < 0, partner, place)))
    last_to_arrive = jnp.full_like(place, -1).at[partner].max(place)
    return jnp.where(last_to_arrive < 0, displaced, last_to_arrive)


def _chain_ends(links: Array) -> Array:
    """Follows each link to a place that links to itself. Every turn doubles the distance covered."""
    turns = (len(links) - 1).bit_length()
    return lax.fori_loop(0, turns, lambda _, links: computed_once(take(links, links)), links, unroll=True)
