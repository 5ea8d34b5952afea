"""Evaluating one trained network on many inputs: some codes, or every code."""

import dataclasses
import weakref
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, UInt32

from ilm_jax.folds import computed_once, take
from ilm_jax.iterated.fast.layers import weighted_sum
from ilm_jax.iterated.fast.recognise import Layer, Stack, as_stack
from ilm_jax.iterated.networks import Network, Weights
from ilm_jax.iterated.spaces import Space, Symbols
from ilm_jax.model import Target

Logits = Float[Array, "unit code"]
Decide = Callable[[Logits], UInt32[Array, "code"]]

_CPU_BLOCK, _ACCELERATOR_BLOCK = 2**8, 2**20
"""A CPU wants a block of codes in its nearest cache. An accelerator wants few, large launches."""
_SMALLEST_SPLIT = 2**12
_SAFE_EXPONENT = 80.0

_whole_spaces: weakref.WeakValueDictionary[int, Array] = weakref.WeakValueDictionary()


def every_code(space: Space) -> UInt32[Array, "code"]:
    """All the codes in order. The very array is remembered, since a whole table has quicker methods."""
    codes = jnp.arange(space.size, dtype=jnp.uint32)
    _whole_spaces[id(codes)] = codes
    return codes


def is_every_code(codes: Array, space: Space) -> bool:
    return _whole_spaces.get(id(codes)) is codes and len(codes) == space.size


def logits_of(network: Network, weights: Weights, x: Float[Array, "input code"]) -> Logits:
    """`network.logits` of each column."""
    stack = as_stack(network)
    if stack is None or stack.is_wide:
        return jax.vmap(network.logits, (None, -1), -1)(weights, x)
    first, *later = stack.layers(weights)
    z = _affine(first, computed_once(x))
    return _from_hidden(stack, later, stack.activation(z)) if later else computed_once(z)


def decide_each(network: Network, weights: Weights, codes: Array, decide: Decide, hardware: Target) -> Array:
    """`decide` of the network's logits for each code, a block at a time."""
    if is_every_code(codes, network.source) and _can_split(network, hardware):
        return _by_halves(network, weights, decide)
    return _in_blocks(network, weights, codes, decide, hardware.on_cpu)


def through_table(function: Callable[[Array], Array], space: Space, codes: Array) -> Array:
    """`function(codes)`, looked up in a table of every code if that is the less work."""
    return take(function(every_code(space)), codes) if codes.size >= space.size else function(codes)


def _in_blocks(network: Network, weights: Weights, codes: Array, decide: Decide, on_cpu: bool) -> Array:
    stack = as_stack(network)
    block = min(codes.size, _CPU_BLOCK if on_cpu else _ACCELERATOR_BLOCK)
    if stack is None or stack.is_wide:
        # A matrix product's rounding may depend on its size, which must then not depend on the padding.
        block = _CPU_BLOCK // 2 if on_cpu else 4 * _CPU_BLOCK
    blocks = jnp.pad(codes.ravel(), (0, -codes.size % block)).reshape(-1, block)
    decided = lax.map(lambda some: decide(logits_of(network, weights, network.source.embed(some))), blocks)
    return decided.ravel()[: codes.size].reshape(codes.shape)


def _can_split(network: Network, hardware: Target) -> bool:
    space, stack = network.source, as_stack(network)
    if not (hardware.on_cpu and type(space).__module__ == Symbols.__module__):
        return False
    return space.size >= _SMALLEST_SPLIT and stack is not None and len(stack.paths) > 1 and not stack.is_wide


def _by_halves(network: Network, weights: Weights, decide: Decide) -> Array:
    """An input is its first facts beside its last, so the first layer is a sum of two small tables."""
    space, stack = network.source, as_stack(network)
    assert isinstance(space, Symbols) and stack is not None
    first, *later = stack.layers(weights)
    last_facts = dataclasses.replace(space, length=longest_within(_CPU_BLOCK, space))
    first_facts = dataclasses.replace(space, length=space.length - last_facts.length)
    high_kernel, low_kernel = first["kernel"][: first_facts.width], first["kernel"][first_facts.width :]
    high = _affine({**first, "kernel": high_kernel}, first_facts.embed(every_code(first_facts)))
    low = weighted_sum(low_kernel[:, :, None], last_facts.embed(every_code(last_facts)), 0)

    def table(hidden: Callable[[Array, Array], Array], high: Array, low: Array) -> Array:
        low = computed_once(low)
        return lax.map(lambda one: decide(_from_hidden(stack, later, hidden(one[:, None], low))), high.T)

    def by_sums() -> Array:
        return table(lambda high, low: stack.activation(high + low), high, low)

    def by_products() -> Array:
        # A sigmoid is 1 / (1 + exp(-high) exp(-low)), so each exponential is needed only once.
        return table(lambda high, low: 1 / (1 + high * low), jnp.exp(-high), jnp.exp(-low))

    if stack.activation is not jax.nn.sigmoid:
        return by_sums().ravel()
    return lax.cond(
        jnp.maximum(abs(high).max(), abs(low).max()) < _SAFE_EXPONENT, by_products, by_sums
    ).ravel()


def longest_within(codes: int, space: Space) -> int:
    """The most positions that have no more than this many combinations, or else one."""
    return max(length for length in range(1, space.length + 1) if length == 1 or space.base**length <= codes)


def _from_hidden(stack: Stack, later: list[Layer], hidden: Array) -> Logits:
    for layer in later[:-1]:
        hidden = stack.activation(_affine(layer, computed_once(hidden)))
    return computed_once(_affine(later[-1], computed_once(hidden)))


def _affine(layer: Layer, x: Array) -> Array:
    return weighted_sum(layer["kernel"][:, :, None], x, 0, layer["bias"][:, None])
