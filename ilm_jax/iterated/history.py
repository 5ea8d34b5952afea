"""What `keep_languages` records of each measured generation."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, UInt16, UInt32

from ilm_jax.hints import Measures
from ilm_jax.iterated.spaces import Space

DIMS: dict[str, tuple[str, ...]] = {
    "language": ("agent", "meaning"),
    "taught": ("agent", "meaning"),
    "meaning_stability": ("meaning",),
}
_MOST_COUNTED = 2**16 - 1


def times_taught(meanings: UInt32[Array, "pair"], count: ArrayLike, space: Space) -> UInt16[Array, "meaning"]:
    """How many of a pupil's first `count` pairs are about each meaning."""
    times = jnp.zeros(space.size, jnp.int32).at[meanings].add(jnp.arange(len(meanings)) < count)
    return jnp.minimum(times, _MOST_COUNTED).astype(jnp.uint16)


def kept(
    before: UInt32[Array, "tutor meaning"],
    now: UInt32[Array, "pupil meaning"],
    signal_space: Space,
    as_heard: Callable[[Array], Array],
) -> Measures:
    """The languages themselves, and each meaning's stability."""
    narrowest = jnp.uint16 if signal_space.size <= 2**16 else jnp.uint32
    return {"language": now.astype(narrowest), "meaning_stability": as_heard(now[:, None] == before[None])}
