"""One Pallas kernel that runs a pupil's whole training, with its weights in a GPU's registers."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jaxtyping import Array

from ilm_jax.iterated.fast.batches import pad_batch
from ilm_jax.iterated.fast.lanes import LaneTraining
from ilm_jax.iterated.fast.layout import padded_width
from ilm_jax.iterated.learning import Learner
from ilm_jax.iterated.lessons import Pairs, Syllabus, autoencoder_draws, epoch_order
from ilm_jax.iterated.networks import Activation, Agent
from ilm_jax.iterated.objectives import LossFunction
from ilm_jax.iterated.spaces import Space

_WEIGHTS_PER_WARP = 256
"""How many of a layer's weights one warp holds. Small layers share a warp, and large ones take several."""


class _RegisterTraining(LaneTraining):
    """Inside the kernel, every width is padded to a power of two, and a value cannot be indexed."""

    def __init__(
        self, learner: Learner, syllabus: Syllabus, order_refs: Pairs, draw_refs: Pairs, loss_ref: Any
    ):
        super().__init__(learner, syllabus)
        self._order_refs, self._draw_refs, self._loss_ref = order_refs, draw_refs, loss_ref

    def shuffle(self, epoch: Array) -> Callable[[int, Array], Pairs]:
        return lambda task, iteration: _read(self._order_refs, epoch, task, iteration)

    def observe(self, epoch: Array, iteration: Array) -> Callable[[Array], Pairs]:
        return lambda step: _read(self._draw_refs, epoch, iteration, step)

    def embed(self, space: Space, codes: Array) -> Array:
        padded = dataclasses.replace(space, length=padded_width(space.length))  # type: ignore[type-var]
        return _without_padding(padded.embed(codes << (padded.length - space.length)), space.width)

    def keep(self, x: Array) -> Array:
        return x

    def dense(self, kernel: Array, bias: Array, x: Array) -> Array:
        return (kernel * x[:, None]).sum(0) + bias

    def activate(self, activation: Activation, z: Array, units: int) -> Array:
        return _without_padding(activation(z), units)

    def probabilities(self, space: Space, logits: Array) -> Array:
        return _without_padding(space.probabilities(logits), space.width)

    def mean_loss(self, terms: LossFunction, space: Space, outputs: Array, targets: Array) -> Array:
        return _without_padding(terms(outputs, targets), space.width).sum(0) * (1 / space.width)

    def blank_log(self) -> None:
        return None

    def record(self, log: None, epoch: Array, losses: list[Array]) -> None:
        for task, total in enumerate(losses):
            self._loss_ref[:, task, epoch] = total


def train_fused(
    learner: Learner, agents: Agent, syllabi: Syllabus, *, interpret: bool
) -> tuple[Agent, Array]:
    """Trains pupils along a leading axis, a few to each program of one kernel launch."""
    count = len(syllabi.key_words)
    layer = max(_to_lanes(leaf).size // count for leaf in jax.tree.leaves(agents))
    lanes = max(1, _WEIGHTS_PER_WARP // layer)
    padded_agents, syllabi = pad_batch((agents, syllabi), lanes)
    weights = jax.tree.map(_to_lanes, padded_agents)
    numbers = syllabi._replace(key_words=None, taught=None, observed=None)  # type: ignore[arg-type]
    inputs = (numbers, *jax.vmap(lambda syllabus: _all_lessons(learner, syllabus))(syllabi))
    losses = jax.ShapeDtypeStruct(
        (len(syllabi.key_words), len(learner.tasks), learner.capacity.epochs), jnp.float32
    )

    def kernel(weight_refs: Any, input_refs: Any, trained_refs: Any, loss_ref: Any) -> None:
        number_refs, order_refs, draw_refs = input_refs
        training = _RegisterTraining(learner, _read(number_refs), order_refs, draw_refs, loss_ref)
        trained, _ = training.run(_read(weight_refs))
        for ref, values in zip(jax.tree.leaves(trained_refs), jax.tree.leaves(trained), strict=True):
            ref[...] = values

    def last_axis(array: Any) -> pl.BlockSpec:
        return pl.BlockSpec((*array.shape[:-1], lanes), lambda tile: (0,) * (array.ndim - 1) + (tile,))

    def first_axis(array: Any) -> pl.BlockSpec:
        return pl.BlockSpec((lanes, *array.shape[1:]), lambda tile: (tile,) + (0,) * (array.ndim - 1))

    weight_specs = jax.tree.map(last_axis, weights)
    trained, totals = pl.pallas_call(
        kernel,
        out_shape=(jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), weights), losses),
        grid=(len(syllabi.key_words) // lanes,),
        in_specs=(weight_specs, jax.tree.map(first_axis, inputs)),
        out_specs=(weight_specs, first_axis(losses)),
        interpret=interpret,
        compiler_params=None if interpret else _triton_params(max(1, layer // _WEIGHTS_PER_WARP)),
        name="train_pupils",
    )(weights, inputs)
    return jax.tree.map(_from_lanes, trained, agents), totals[:count]


def _triton_params(warps: int) -> Any:
    from jax.experimental.pallas import triton

    return triton.CompilerParams(num_warps=warps, num_stages=1)


def _all_lessons(learner: Learner, syllabus: Syllabus) -> tuple[Pairs, Pairs | None]:
    """The examples that the XLA path draws as it goes, drawn beforehand."""
    bottleneck, epochs, _, auto_steps = learner.capacity

    def one_epoch(epoch: Array) -> tuple[Pairs, Pairs | None]:
        order = epoch_order(syllabus, epoch, len(learner.supervised), bottleneck)
        if not learner.unsupervised:
            return order, None
        return order, jax.vmap(lambda i: autoencoder_draws(syllabus, epoch, i, auto_steps))(
            jnp.arange(bottleneck)
        )

    return jax.vmap(one_epoch)(jnp.arange(epochs))


def _read(refs: Any, *index: Any) -> Any:
    return jax.tree.map(lambda ref: ref[(slice(None), *index)], refs)


def _without_padding(x: Array, units: int) -> Array:
    """A padded sigmoid unit would otherwise give 0.5."""
    return x if len(x) == units else jnp.where(lax.broadcasted_iota(jnp.int32, x.shape, 0) < units, x, 0)


def _to_lanes(leaf: Array) -> Array:
    padding = [(0, padded_width(size) - size) for size in leaf.shape[1:]]
    return jnp.moveaxis(jnp.pad(leaf, [(0, 0), *padding]), 0, -1)


def _from_lanes(leaf: Array, like: Array) -> Array:
    return jnp.moveaxis(leaf, -1, 0)[tuple(slice(size) for size in like.shape)]
