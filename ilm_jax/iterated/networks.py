"""The papers' network, written over a trailing axis of independent lineages ("lanes").

With the lane axis last, XLA vectorises across lineages. `vmap` and `nn.Dense` would not keep it there.
"""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from ilm_jax.folds import fold, row

Weights = dict[str, dict[str, Any]]
"""`{"hidden": layer, "output": layer}`, where a layer is `{"kernel": [in, out], "bias": [out]}`."""


def weighted_sum(
    kernel: Float[Array, "a b #lane"], x: Float[Array, "unit lane"], axis: int, bias: Array | None = None
) -> Float[Array, "other lane"]:
    """Contracts one of the kernel's two leading axes with `x`, in a fixed order."""
    return fold(jnp.add, lambda i: row(kernel, i, axis) * lax.expand_dims(row(x, i), [0]), len(x), bias)


def _contract(kernel: Array, x: Array, axis: int, in_registers: bool, bias: Array | None = None) -> Array:
    if not in_registers:
        return weighted_sum(kernel, x, axis, bias)
    # A GPU kernel cannot index a value that it holds in registers.
    total = (kernel * jnp.expand_dims(x, 1 - axis)).sum(axis)
    return total if bias is None else total + bias


def computed_once(x: Array, in_registers: bool = False) -> Array:
    """Stops XLA from computing `x` again inside each of its consumers."""
    return x if in_registers else lax.optimization_barrier(x)


def _activations(kernel: Array, bias: Array, x: Array, in_registers: bool) -> Array:
    return computed_once(jax.nn.sigmoid(_contract(kernel, x, 0, in_registers, bias)), in_registers)


def _forward(kernel: Array, bias: Array, x: Array, in_registers: bool) -> tuple[Array, tuple[Array, ...]]:
    y = _activations(kernel, bias, x, in_registers)
    return y, (kernel, x, y)


def _backward(in_registers: bool, saved: tuple[Array, ...], gradient: Array) -> tuple[Array, ...]:
    # Autodiff would turn each term of the unrolled sum into a padded copy of the kernel.
    kernel, x, y = saved
    delta = gradient * y * (1 - y)
    if not in_registers:
        # This divides by exactly 1. A plain `jax.jit` drops barriers, but never repeats a division.
        delta = computed_once(delta / jnp.maximum(y, 1))
    return x[:, None] * delta[None], delta, _contract(kernel, delta, 1, in_registers)


_sigmoid_layer = jax.custom_vjp(_activations, nondiff_argnums=(3,))
_sigmoid_layer.defvjp(_forward, _backward)


def padded_width(units: int) -> int:
    """The next power of two. A GPU kernel can hold arrays of no other size."""
    return 1 << (units - 1).bit_length()


class Layer(nn.Module):
    units: int
    in_registers: bool

    @nn.compact
    def __call__(self, x: Float[Array, "input lane"]) -> Float[Array, "unit lane"]:
        inputs, lanes = x.shape
        width = padded_width(self.units) if self.in_registers else self.units
        glorot = nn.initializers.glorot_uniform(in_axis=0, out_axis=1, batch_axis=2)
        kernel = self.param("kernel", glorot, (inputs, width, lanes), jnp.float32)
        bias = self.param("bias", nn.initializers.zeros, (width, lanes), jnp.float32)
        y = _sigmoid_layer(kernel, bias, x, self.in_registers)
        if width == self.units:
            return y
        # A padded sigmoid unit would output 0.5.
        return jnp.where(lax.broadcasted_iota(jnp.int32, y.shape, 0) < self.units, y, 0)


class Network(nn.Module):
    """One hidden layer, with sigmoids on both layers."""

    hidden: int
    outputs: int
    in_registers: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "input lane"]) -> Float[Array, "output lane"]:
        x = Layer(self.hidden, self.in_registers, name="hidden")(x)
        return Layer(self.outputs, self.in_registers, name="output")(x)


@functools.partial(jax.jit, static_argnums=(1, 2, 3), inline=True)
def naive_weights(key: PRNGKeyArray, inputs: int, hidden: int, outputs: int) -> Weights:
    """One untrained network: Glorot-uniform kernels and zero biases."""
    one_lane = Network(hidden, outputs).init(key, jnp.zeros((inputs, 1), jnp.float32))["params"]
    return jax.tree.map(lambda leaf: leaf[..., 0], one_lane)


def sizes(weights: Weights) -> tuple[int, int, int]:
    """A network's numbers of inputs, hidden units and outputs."""
    return (*weights["hidden"]["kernel"].shape, weights["output"]["kernel"].shape[1])
