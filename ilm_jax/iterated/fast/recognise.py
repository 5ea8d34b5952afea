"""Finding out whether a tuned operation computes the same thing as a plain one.

The test is that both trace to the same program. So a user's module of stock dense layers is tuned
like the library's own, and an edit to a plain definition turns its tuning off instead of being ignored.
"""

import functools
import itertools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import flax.errors
import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array

from ilm_jax.iterated.networks import ACTIVATIONS, Activation, Network, Weights, module_context

Layer = dict[str, Array]
"""A dense layer's "kernel" and "bias"."""

_MOST_NARROW_WEIGHTS = 2**13


class Stack(NamedTuple):
    """Dense layers, one after another, with an elementwise activation between each and the next."""

    paths: tuple[tuple[str, ...], ...]
    """Where each layer is among the module's weights."""
    widths: tuple[int, ...]
    """Of the input, and then of each layer."""
    activation: Activation

    @property
    def is_wide(self) -> bool:
        """Whether matrix products would beat sums that are written out term by term."""
        return max(inputs * units for inputs, units in itertools.pairwise(self.widths)) > _MOST_NARROW_WEIGHTS

    def layers(self, weights: Weights) -> list[Layer]:
        return [functools.reduce(lambda node, name: node[name], path, weights) for path in self.paths]


_stacks: weakref.WeakKeyDictionary[Network, Stack | None] = weakref.WeakKeyDictionary()


def as_stack(network: Network) -> Stack | None:
    if network not in _stacks:
        _stacks[network] = _find_stack(network)
    return _stacks[network]


def same_program(first: Callable[..., Any], second: Callable[..., Any], *arguments: Any) -> bool:
    return _program(first, *arguments) == _program(second, *arguments)


def _program(function: Callable[..., Any], *arguments: Any) -> str:
    return str(jax.make_jaxpr(lambda *arguments: function(*arguments))(*arguments))


def _find_stack(network: Network) -> Stack | None:
    called: list[nn.Dense] = []

    def note_dense(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
        if type(context.module) is nn.Dense and context.method_name == "__call__":
            called.append(context.module)
        return call(*args, **kwargs)

    weights = jax.eval_shape(lambda: network.naive_weights(jax.random.key(0)))
    x = jax.ShapeDtypeStruct((network.source.width,), jnp.float32)
    with nn.intercept_methods(note_dense):
        program = _program(network.logits, weights, x)
    paths = tuple(dense.path for dense in called)
    if not called or len(set(paths)) < len(paths) or not all(dense.use_bias for dense in called):
        return None
    widths = (network.source.width, *(dense.features for dense in called))
    for activation in ACTIVATIONS.values():
        stack = Stack(paths, widths, activation)
        try:
            if _program(functools.partial(_stock_logits, stack), weights, x) == program:
                return stack
        except flax.errors.FlaxError:  # The layers do not fit end to end.
            return None
    return None


def _stock_logits(stack: Stack, weights: Weights, x: Array) -> Array:
    with module_context():
        for number, layer in enumerate(stack.layers(weights)):
            x = stack.activation(x) if number else x
            x = jnp.asarray(nn.Dense(stack.widths[number + 1]).apply({"params": layer}, x))
    return x
