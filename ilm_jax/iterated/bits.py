"""Meanings and signals are unsigned integers. The first fact or word is the highest bit."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, UInt32

from ilm_jax.folds import fold, row


def unpack(codes: UInt32[Array, "lane"], width: int, padded: int | None = None) -> Float[Array, "bit lane"]:
    """Each code's bits as a column of zeros and ones, with zeros below them up to `padded` rows."""
    shift = width - 1 - lax.broadcasted_iota(jnp.int32, (padded or width, len(codes)), 0)
    bits = (codes[None] >> jnp.maximum(shift, 0).astype(jnp.uint32)) & 1
    return (jnp.where(shift >= 0, bits, 0) if padded else bits).astype(jnp.int32).astype(jnp.float32)


def pack(bits: Bool[Array, "bit lane"]) -> UInt32[Array, "lane"]:
    width = len(bits)
    return fold(
        jnp.bitwise_or,
        lambda i: jnp.where(row(bits, i), np.uint32(1 << (width - 1 - i)), np.uint32(0)),
        width,
    )


def every_code(width: int) -> UInt32[Array, "code"]:
    return jnp.arange(2**width, dtype=jnp.uint32)
