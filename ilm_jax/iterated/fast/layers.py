"""Dense layers and activations over a trailing axis of "lanes": independent pupils, or many examples.

With the lane axis last, XLA fills a core's vector registers with lanes. `vmap` would not keep it there.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ilm_jax.folds import fold, fold_rows, row, sum_rows
from ilm_jax.iterated.fast.recognise import same_program
from ilm_jax.iterated.networks import Activation
from ilm_jax.iterated.spaces import Space

Lanes = Float[Array, "unit lane"]

_BACKWARD_FROM_OUTPUT: dict[Activation, Callable[[Array, Array], Array]] = {
    jax.nn.sigmoid: lambda gradient, y: gradient * y * (1 - y),
    jnp.tanh: lambda gradient, y: gradient * (1 - y * y),
    jax.nn.relu: lambda gradient, y: jnp.where(y > 0, gradient, 0),
}
"""With these, the backward pass needs only the activation's output, which saves storing its input."""


def kept(x: Array) -> Array:
    """Divides by exactly 1, since XLA stores the result of a division instead of computing it again.

    A barrier would say so more plainly, but a plain `jax.jit` drops barriers, and older whole-loop
    emitters fail on them.
    """
    return x / jnp.maximum(jnp.minimum(x, 1), 1)


def weighted_sum(kernel: Float[Array, "a b #lane"], x: Lanes, axis: int, bias: Array | None = None) -> Lanes:
    """Contracts one of the kernel's two leading axes with `x`, in a fixed order."""
    return fold(jnp.add, lambda i: row(kernel, i, axis) * lax.expand_dims(row(x, i), [0]), len(x), bias)


@jax.custom_vjp
def dense(kernel: Float[Array, "input unit lane"], bias: Lanes, x: Lanes) -> Lanes:
    """`nn.Dense` in each lane. Autodiff would turn each term of its sum into a padded copy of the kernel."""
    return weighted_sum(kernel, x, 0, bias)


def _dense_backward(saved: tuple[Array, Array], delta: Lanes) -> tuple[Array, Array, Array]:
    (kernel, x), delta = saved, kept(delta)
    return x[:, None] * delta[None], delta, weighted_sum(kernel, delta, 1)


dense.defvjp(lambda kernel, bias, x: (weighted_sum(kernel, x, 0, bias), (kernel, x)), _dense_backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def activate(activation: Activation, z: Lanes) -> Lanes:
    """An elementwise function, computed once however many sums read it."""
    return _activated(activation, z)


def _activated(activation: Activation, z: Lanes) -> Lanes:
    # A sigmoid ends in a division already.
    return activation(z) if activation is jax.nn.sigmoid else kept(activation(z))


def _activate_forward(activation: Activation, z: Lanes) -> tuple[Lanes, Lanes]:
    if activation in _BACKWARD_FROM_OUTPUT:
        return (_activated(activation, z),) * 2
    z = kept(z)
    return _activated(activation, z), z


def _activate_backward(activation: Activation, saved: Lanes, gradient: Lanes) -> tuple[Lanes]:
    if activation in _BACKWARD_FROM_OUTPUT:
        return (_BACKWARD_FROM_OUTPUT[activation](gradient, saved),)
    return jax.vjp(activation, saved)[1](gradient)


activate.defvjp(_activate_forward, _activate_backward)


@jax.custom_vjp
def stored(x: Lanes) -> Lanes:
    """`kept` in the forward pass only."""
    return kept(x)


stored.defvjp(lambda x: (kept(x), None), lambda _, gradient: (gradient,))


@jax.custom_vjp
def softmax(z: Float[Array, "position symbol lane"]) -> Float[Array, "position symbol lane"]:
    z = kept(z)
    odds = kept(jnp.exp(z - fold_rows(jnp.maximum, z.swapaxes(0, 1))[:, None]))
    return odds / sum_rows(odds.swapaxes(0, 1))[:, None]


def _softmax_backward(y: Array, gradient: Array) -> tuple[Array]:
    weighted = kept(gradient * y)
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
