"""Dense layers and activations over a trailing axis of "lanes": independent pupils, or many examples.

With the lane axis last, XLA fills a core's vector registers with lanes. `vmap` would not keep it there.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ilm_jax.folds import computed_once, fold, fold_rows, row, sum_rows
from ilm_jax.iterated.fast.recognise import same_program
from ilm_jax.iterated.networks import Activation
from ilm_jax.iterated.spaces import Space

Lanes = Float[Array, "unit lane"]

_BACKWARD_FROM_OUTPUT: dict[Activation, Callable[[Array, Array], Array]] = {
    # The divisor is exactly 1. A plain `jax.jit` drops barriers, but it never repeats a division.
    jax.nn.sigmoid: lambda gradient, y: gradient * y * (1 - y) / jnp.maximum(y, 1),
    jnp.tanh: lambda gradient, y: gradient * (1 - y * y),
    jax.nn.relu: lambda gradient, y: jnp.where(y > 0, gradient, 0),
}
"""With these, the backward pass needs only the activation's output, which saves storing its input."""


def weighted_sum(kernel: Float[Array, "a b #lane"], x: Lanes, axis: int, bias: Array | None = None) -> Lanes:
    """Contracts one of the kernel's two leading axes with `x`, in a fixed order."""
    return fold(jnp.add, lambda i: row(kernel, i, axis) * lax.expand_dims(row(x, i), [0]), len(x), bias)


@jax.custom_vjp
def dense(kernel: Float[Array, "input unit lane"], bias: Lanes, x: Lanes) -> Lanes:
    """`nn.Dense` in each lane. Autodiff would turn each term of its sum into a padded copy of the kernel."""
    return weighted_sum(kernel, x, 0, bias)


def _dense_backward(saved: tuple[Array, Array], delta: Lanes) -> tuple[Array, Array, Array]:
    (kernel, x), delta = saved, computed_once(delta)
    return x[:, None] * delta[None], delta, weighted_sum(kernel, delta, 1)


dense.defvjp(lambda kernel, bias, x: (weighted_sum(kernel, x, 0, bias), (kernel, x)), _dense_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def activate(activation: Activation, z: Lanes) -> Lanes:
    """An elementwise function, computed once however many sums read it."""
    return computed_once(activation(z))


def _activate_forward(activation: Activation, z: Lanes) -> tuple[Lanes, Lanes]:
    if activation in _BACKWARD_FROM_OUTPUT:
        return (computed_once(activation(z)),) * 2
    z = computed_once(z)
    return computed_once(activation(z)), z


def _activate_backward(activation: Activation, saved: Lanes, gradient: Lanes) -> tuple[Lanes]:
    if activation in _BACKWARD_FROM_OUTPUT:
        return (_BACKWARD_FROM_OUTPUT[activation](gradient, saved),)
    return jax.vjp(activation, saved)[1](gradient)


activate.defvjp(_activate_forward, _activate_backward)


@jax.custom_vjp
def stored(x: Lanes) -> Lanes:
    """`computed_once` in the forward pass only."""
    return computed_once(x)


stored.defvjp(lambda x: (computed_once(x), None), lambda _, gradient: (gradient,))


@jax.custom_vjp
def softmax(z: Float[Array, "position symbol lane"]) -> Float[Array, "position symbol lane"]:
    z = computed_once(z)
    odds = computed_once(jnp.exp(z - fold_rows(jnp.maximum, z.swapaxes(0, 1))[:, None]))
    return computed_once(odds / sum_rows(odds.swapaxes(0, 1))[:, None])


def _softmax_backward(y: Array, gradient: Array) -> tuple[Array]:
    weighted = computed_once(gradient * y)
    return (weighted - y * sum_rows(weighted.swapaxes(0, 1))[:, None],)


softmax.defvjp(lambda z: (softmax(z),) * 2, _softmax_backward)


def has_sigmoid_outputs(space: Space) -> bool:
    return same_program(space.probabilities, jax.nn.sigmoid, _two_examples(space))


def probabilities(space: Space, logits: Lanes) -> Lanes:
    """`space.probabilities`, tuned if it is a sigmoid or a softmax."""
    if has_sigmoid_outputs(space):
        return activate(jax.nn.sigmoid, logits)

    def each_position(function: Callable[[Array], Array], logits: Array) -> Array:
        return function(space.arranged(logits)).reshape(logits.shape)

    stock = functools.partial(each_position, functools.partial(jax.nn.softmax, axis=1))
    if space.arranged(logits).ndim == 3 and same_program(space.probabilities, stock, _two_examples(space)):
        return each_position(softmax, logits)
    return stored(space.probabilities(stored(logits)))


def _two_examples(space: Space) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((space.width, 2), jnp.float32)
