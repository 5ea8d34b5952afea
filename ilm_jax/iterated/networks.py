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
            return self.module.init({"params": key}, x, **self._arguments(target, is_training=False))

    def logits(
        self,
        weights: Weights,
        x: Vector,
        dropout_key: PRNGKeyArray | None = None,
        target: Vector | None = None,
    ) -> Vector:
        """Only training gives a key for dropout, and only a supervised step gives the target."""
        streams = {} if dropout_key is None else {"dropout": dropout_key}
        arguments = self._arguments(target, is_training=bool(streams))
        with _module_context(is_training=bool(streams)):
            return jnp.asarray(self.module.apply({"params": weights}, x, rngs=streams, **arguments))

    def outputs(self, weights: Weights, x: Vector, dropout_key: PRNGKeyArray | None = None) -> Vector:
        """The probabilities that it passes on to another network."""
        return self.target.probabilities(self.logits(weights, x, dropout_key))

    def _arguments(self, target: Vector | None, is_training: bool) -> dict[str, Any]:
        """What the module takes beside its input: the target, and flax's usual flags for training."""
        by_name = {
            "target": target,
            "train": is_training,
            "training": is_training,
            "deterministic": not is_training,
        }
        parameters = list(inspect.signature(type(self.module).__call__).parameters.values())[2:]
        arguments = {one.name: by_name[one.name] for one in parameters if one.name in by_name}
        for second in parameters[: "target" not in arguments]:
            # One with a default of its own, as in `scale=1`, is not asking for the target.
            if second.kind is second.POSITIONAL_OR_KEYWORD and second.default in (None, second.empty):
                arguments.setdefault(second.name, target)
        return arguments


@contextlib.contextmanager
def _module_context(is_training: bool) -> Iterator[None]:
    """Full float32 products, NumPy's usual broadcasting, and dropout only in training."""

    def switch_dropout(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        layer = context.module
        if (
            not isinstance(layer, nn.Dropout | nn.MultiHeadDotProductAttention)
            or context.method_name != "__call__"
        ):
            return call(*args, **kwargs)
        given = inspect.signature(call).bind(*args, **kwargs)
        if isinstance(layer, nn.Dropout) and not is_training:
            return given.arguments["inputs"]
        if layer.deterministic is None and given.arguments.get("deterministic") is None:
            given.arguments["deterministic"] = not is_training
        return call(*given.args, **given.kwargs)

    with (
        jax.default_matmul_precision("highest"),
        jax.numpy_rank_promotion("allow"),
        nn.intercept_methods(switch_dropout),
    ):
        yield
