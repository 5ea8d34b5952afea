"""The paper's network, and how any flax module takes its place."""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping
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
Vector = Float[Array, "unit"]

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
        return self.naive_variables(key).get("params", {})

    def naive_variables(self, key: PRNGKeyArray) -> Mapping[str, Any]:
        """All that the module keeps. An agent carries only its "params"."""
        x, target = (jnp.zeros(space.width, jnp.float32) for space in (self.source, self.target))
        with _module_context(is_training=False):
            return self.module.init({"params": key}, x, *self._second_argument(target))

    def logits(
        self,
        weights: Weights,
        x: Vector,
        dropout_key: PRNGKeyArray | None = None,
        target: Vector | None = None,
    ) -> Vector:
        """Only training gives a key for dropout. A module that takes a second argument gets `target`."""
        streams = {} if dropout_key is None else {"dropout": dropout_key}
        with _module_context(is_training=dropout_key is not None):
            return jnp.asarray(
                self.module.apply({"params": weights}, x, *self._second_argument(target), rngs=streams)
            )

    def outputs(self, weights: Weights, x: Vector, dropout_key: PRNGKeyArray | None = None) -> Vector:
        """The probabilities that it passes on to another network."""
        return self.target.probabilities(self.logits(weights, x, dropout_key))

    def _second_argument(self, target: Vector | None) -> tuple[Vector | None, ...]:
        """A parameter with a default of its own, as in `scale=1`, is not asking for a target."""
        second = list(inspect.signature(type(self.module).__call__).parameters.values())[2:3]
        return tuple(
            target
            for one in second
            if one.kind is one.POSITIONAL_OR_KEYWORD and one.default in (None, one.empty)
        )


@contextlib.contextmanager
def _module_context(is_training: bool) -> Iterator[None]:
    """Full float32 products, NumPy's usual broadcasting, and `nn.Dropout` on only in training."""

    def switch_dropout(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        if not isinstance(context.module, nn.Dropout) or context.method_name != "__call__":
            return call(*args, **kwargs)
        if not is_training:
            return args[0] if args else kwargs["inputs"]
        is_unset = context.module.deterministic is None and len(args) < 2
        return call(*args, **({"deterministic": False} if is_unset else {}) | kwargs)

    with (
        jax.default_matmul_precision("highest"),
        jax.numpy_rank_promotion("allow"),
        nn.intercept_methods(switch_dropout),
    ):
        yield
