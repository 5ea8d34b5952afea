"""What `keep_languages` records of each measured generation."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
from jaxtyping import Array, UInt32

from ilm_jax.hints import Measures
from ilm_jax.iterated.fast.tables import every_code
from ilm_jax.iterated.generation import Generation

if TYPE_CHECKING:
    from ilm_jax.iterated.chain import Chain

DIMS: dict[str, tuple[str, ...]] = {
    "language": ("agent", "meaning"),
    "taught": ("agent", "meaning"),
    "meaning_stability": ("meaning",),
}
_MOST_COUNTED = 2**16 - 1


def times_taught(chain: "Chain", codes: UInt32[Array, "pupil pair"]) -> Measures:
    """How many of each pupil's pairs are about each meaning."""
    if not chain.keep_languages:
        return {}
    space, is_real = chain.meaning_space, jnp.arange(codes.shape[1]) < chain.sizes().pairs
    times = jax.vmap(lambda own: jnp.zeros(space.size, jnp.int32).at[space.meaning_of(own)].add(is_real))(
        codes
    )
    return {"taught": jnp.minimum(times, _MOST_COUNTED).astype(jnp.uint16)}


def languages(now: Generation) -> Measures:
    """The languages themselves, and each meaning's stability."""
    if not now.chain.keep_languages:
        return {}
    now = now.at(every_code(now.chain.meaning_space)) if now.chain.measure_sample else now
    return {
        "language": now.agent_signals.astype(
            jnp.uint16 if now.chain.signal_space.size <= 2**16 else jnp.uint32
        ),
        "meaning_stability": now.against_tutors(
            lambda own: own[None] == now.tutor_signals, now.agent_signals
        ),
    }
