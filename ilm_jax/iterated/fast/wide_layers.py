"""A dense layer of one pupil, which may hold its updates back.

A step of SGD adds the outer product of an input and a step to the kernel. Holding those two vectors in
its place saves a pass over the kernel, and x @ (kernel + inputs.T @ steps) stays cheap to compute.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from flax import struct
from jax import lax
from jaxtyping import Array, Float, Int

from ilm_jax.folds import computed_once, fold, row
from ilm_jax.iterated.fast.recognise import Layer

_LONGEST_WRITTEN_OUT = 16
"""A sum of no more terms is fused with its neighbours, which saves XLA a kernel."""


class Held(NamedTuple):
    """Updates that the kernel has not had yet. The steps past those `used` are zero."""

    inputs: Float[Array, "update input"]
    steps: Float[Array, "update unit"]
    used: Int[Array, ""]


class WideLayer(struct.PyTreeNode):
    kernel: Array
    bias: Array
    held: Held | None
    is_transposed: bool = struct.field(pytree_node=False)

    @classmethod
    def of(cls, layer: Layer, updates: int) -> Self:
        """It has room for this many updates, if holding them would pay."""
        kernel = layer["kernel"]
        inputs, units = kernel.shape
        held = None
        if 0 < 2 * updates * (inputs + units) <= kernel.size:
            blank = (jnp.zeros((updates, width), kernel.dtype) for width in (inputs, units))
            held = Held(next(blank), next(blank), jnp.int32(0))
        # The last axis fills the vector registers. But while held updates are added, that axis of them
        # must stay in the nearest cache.
        is_transposed = units > inputs if held else inputs > units
        return cls(kernel.T if is_transposed else kernel, layer["bias"], held, is_transposed)

    def plain(self) -> Layer:
        return {"kernel": self.kernel.T if self.is_transposed else self.kernel, "bias": self.bias}

    def holding(self, x: Array, step: Array) -> "WideLayer":
        """With one more update held."""
        assert self.held
        inputs, steps, used = self.held
        inputs, steps = (
            lax.dynamic_update_index_in_dim(rows, new, used, 0, allow_negative_indices=False)
            for rows, new in ((inputs, x), (steps, step))
        )
        return self.replace(held=Held(inputs, steps, used + 1))

    def settled(self) -> "WideLayer":
        """With its held updates added to the kernel, in one pass."""
        if not self.held:
            return self
        inputs, steps, _ = self.held
        down, across = (steps, inputs) if self.is_transposed else (inputs, steps)
        kernel = fold(jnp.add, lambda i: row(down, i)[:, None] * row(across, i)[None], len(down), self.kernel)
        return self.replace(kernel=kernel, held=Held(inputs, jnp.zeros_like(steps), jnp.int32(0)))


@jax.custom_vjp
def dense(layer: WideLayer, x: Float[Array, "input"], product: Float[Array, "unit"] | None) -> Array:
    """`nn.Dense`. `product` is that of x and the kernel without its held updates, if that is known.

    If the layer holds its updates, the kernel's gradient is the outer product of the gradients given
    for `held.inputs[0]` and for `bias`.
    """
    z = _times(layer.kernel, x, axis=int(layer.is_transposed)) if product is None else product
    if layer.held:
        z += _times(layer.held.steps, _times(layer.held.inputs, x, axis=1), axis=0)
    return z + layer.bias


def _dense_backward(saved: tuple[WideLayer, Array], delta: Array) -> tuple[WideLayer, Array, None]:
    (layer, x), delta = saved, computed_once(delta)
    passed_back = _times(layer.kernel, delta, axis=int(not layer.is_transposed))
    if not layer.held:
        # Otherwise XLA may update the kernel before this has read it, and so have to copy it.
        delta, passed_back = computed_once((delta, passed_back))
        kernel = jnp.outer(delta, x) if layer.is_transposed else jnp.outer(x, delta)
        return layer.replace(kernel=kernel, bias=delta), passed_back, None
    passed_back += _times(layer.held.inputs, _times(layer.held.steps, delta, axis=1), axis=0)
    unchanged = jax.tree.map(lambda _: None, layer)
    held = unchanged.held._replace(inputs=jnp.broadcast_to(x, layer.held.inputs.shape))
    return unchanged.replace(bias=delta, held=held), passed_back, None


dense.defvjp(lambda layer, x, product: (dense(layer, x, product), (layer, x)), _dense_backward)


def _times(matrix: Array, vector: Array, axis: int) -> Array:
    """Contracts one of the matrix's axes with the vector."""
    if len(vector) <= _LONGEST_WRITTEN_OUT:
        return fold(jnp.add, lambda i: row(matrix, i, axis) * row(vector, i), len(vector))
    return matrix @ vector if axis else vector @ matrix
