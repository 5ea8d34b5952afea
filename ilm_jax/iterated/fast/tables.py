"""Evaluating one trained network on many inputs: some codes, or all of them."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, UInt32

from ilm_jax.iterated.bits import every_code, pack, unpack
from ilm_jax.iterated.networks import Weights, computed_once, sizes, weighted_sum

_SMALLEST_SPLIT = 12
_SAFE_EXPONENT = 80.0


def logits(weights: Weights, codes: UInt32[Array, "code"]) -> Float[Array, "output code"]:
    """The output layer before its sigmoid."""
    bits = computed_once(unpack(codes, sizes(weights)[0]))
    hidden = computed_once(jax.nn.sigmoid(_affine(weights["hidden"], bits)))
    return computed_once(_affine(weights["output"], hidden))


def threshold(weights: Weights, codes: UInt32[Array, "code"], on_cpu: bool) -> UInt32[Array, "code"]:
    """The network's outputs as codes. An output above 0.5 is a logit above 0."""
    block = min(len(codes), 2 ** _block_bits(on_cpu))
    blocks = jnp.pad(codes, (0, -len(codes) % block)).reshape(-1, block)
    return lax.map(lambda some: pack(logits(weights, some) > 0), blocks).ravel()[: len(codes)]


def threshold_all(weights: Weights, on_cpu: bool) -> UInt32[Array, "code"]:
    """`threshold` of every input, in order.

    An input is high bits plus low bits, so a hidden unit is 1 / (1 + exp(-high) exp(-low)), and the
    exponentials need be taken only once for each half.
    """
    inputs = sizes(weights)[0]

    def directly() -> Array:
        return threshold(weights, every_code(inputs), on_cpu)

    if inputs < _SMALLEST_SPLIT or not on_cpu:
        return directly()
    low_bits = _block_bits(on_cpu)
    high_bits = inputs - low_bits
    kernel, bias = weights["hidden"]["kernel"], weights["hidden"]["bias"]
    high = _affine({"kernel": kernel[:high_bits], "bias": bias}, unpack(every_code(high_bits), high_bits))
    low = weighted_sum(kernel[high_bits:, :, None], unpack(every_code(low_bits), low_bits), 0)

    def by_halves() -> Array:
        low_factor = computed_once(jnp.exp(-low))

        def block(high_factor: Array) -> Array:
            hidden = computed_once(1 / (1 + high_factor[:, None] * low_factor))
            return pack(computed_once(_affine(weights["output"], hidden)) > 0)

        return lax.map(block, jnp.exp(-high.T)).ravel()

    return lax.cond(jnp.maximum(abs(high).max(), abs(low).max()) < _SAFE_EXPONENT, by_halves, directly)


def _affine(layer: dict[str, Array], x: Array) -> Array:
    return weighted_sum(layer["kernel"][:, :, None], x, 0, layer["bias"][:, None])


def _block_bits(on_cpu: bool) -> int:
    """A CPU wants a block in its nearest cache. An accelerator wants few, large launches."""
    return 8 if on_cpu else 20
