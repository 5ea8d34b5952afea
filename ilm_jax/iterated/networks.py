"""The paper's network, and how any flax module takes its place."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ilm_jax.iterated.spaces import Space

Weights = dict[str, Any]
"""A module's `params`. The paper's network has a kernel and a bias for its "hidden" and "output" layers."""
Agent = dict[str, Weights]
"""The weights of an agent's networks, by name: its "encoder", its "decoder", or both."""
Activation = Callable[[Array], Array]

FLOAT32 = "F32_F32_F32"
ACTIVATIONS: dict[str, Activation] = {
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "leaky_relu": jax.nn.leaky_relu,
    "gelu": jax.nn.gelu,
    "silu": jax.nn.silu,
}


class MLP(nn.Module):
    """A multilayer perceptron, from one example's vector to logits.

    The paper's has one hidden layer of sigmoids. Weights start Glorot-uniform, and biases at zero.
    """

    hidden: int
    outputs: int
    depth: int = 1
    activation: Activation = ACTIVATIONS["sigmoid"]

    @nn.compact
    def __call__(self, x: Float[Array, "input"]) -> Float[Array, "output"]:
        glorot = nn.initializers.glorot_uniform()
        for layer in range(1, self.depth + 1):
            name = "hidden" if layer == 1 else f"hidden_{layer}"
            x = self.activation(nn.Dense(self.hidden, kernel_init=glorot, name=name)(x))
        return nn.Dense(self.outputs, kernel_init=glorot, name="output")(x)


@dataclasses.dataclass(frozen=True, eq=False)
class Network:
    """A flax module that maps one space to another. An agent both learns and speaks through it."""

    module: nn.Module
    source: Space
    target: Space

    def naive_weights(self, key: PRNGKeyArray) -> Weights:
        with module_context():
            return self.module.init(key, jnp.zeros(self.source.width, jnp.float32)).get("params", {})

    def logits(self, weights: Weights, x: Float[Array, "input"]) -> Float[Array, "output"]:
        with module_context():
            return jnp.asarray(self.module.apply({"params": weights}, x))


@contextlib.contextmanager
def module_context() -> Iterator[None]:
    """Full float32 products, which a GPU does not give by default, and NumPy's usual broadcasting."""
    # Where a caller has asked for float32 by its other name, it has its reason.
    asked = jax.config.values["jax_default_matmul_precision"]
    with (
        jax.default_matmul_precision(asked if asked == FLOAT32 else "highest"),
        jax.numpy_rank_promotion("allow"),
    ):
        yield
