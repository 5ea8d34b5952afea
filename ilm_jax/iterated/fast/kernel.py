"""One Pallas kernel that runs a pupil's whole training, with its weights in a GPU's registers."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jaxtyping import Array

from ilm_jax.iterated.fast.batches import pad_batch
from ilm_jax.iterated.learning import Agent, Epoch, Learner, train_lanes
from ilm_jax.iterated.lessons import Pairs, Syllabus, autoencoder_draws, epoch_order
from ilm_jax.iterated.networks import padded_width

_WEIGHTS_PER_WARP = 256
"""Of each layer. Small networks share a warp, and large ones spread over several."""


def train_fused(
    learner: Learner, agents: Agent, syllabi: Syllabus, *, interpret: bool
) -> tuple[Agent, Array]:
    """Trains pupils along a leading axis, a few to each program of one kernel launch."""
    learner = dataclasses.replace(learner, in_registers=True)
    layer = padded_width(learner.signal_n) * padded_width(learner.hidden)
    lanes, count = max(1, _WEIGHTS_PER_WARP // layer), len(syllabi.key_words)
    padded_agents, syllabi = pad_batch((agents, syllabi), lanes)
    weights = jax.tree.map(_to_lanes, padded_agents)
    inputs = (syllabi.schedule, *jax.vmap(lambda syllabus: _all_lessons(learner, syllabus))(syllabi))
    losses = jax.ShapeDtypeStruct(
        (len(syllabi.key_words), len(learner.tasks), learner.capacity.epochs), jnp.float32
    )

    def kernel(weight_refs: Any, input_refs: Any, trained_refs: Any, loss_ref: Any) -> None:
        schedule_refs, order_refs, draw_refs = input_refs

        def read(refs: Any, *index: Any) -> Any:
            return jax.tree.map(lambda ref: ref[(slice(None), *index)], refs)

        def read_epoch(epoch: Array) -> Epoch:
            return Epoch(
                lambda task, iteration: read(order_refs, epoch, task, iteration),
                lambda iteration: lambda step: read(draw_refs, epoch, iteration, step),
            )

        def write_losses(_: None, epoch: Array, totals: list[Array]) -> None:
            for task, total in enumerate(totals):
                loss_ref[:, task, epoch] = total

        trained, _ = train_lanes(
            learner, read(weight_refs), read(schedule_refs), read_epoch, write_losses, None
        )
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


def _to_lanes(leaf: Array) -> Array:
    padding = [(0, padded_width(size) - size) for size in leaf.shape[1:]]
    return jnp.moveaxis(jnp.pad(leaf, [(0, 0), *padding]), 0, -1)


def _from_lanes(leaf: Array, like: Array) -> Array:
    return jnp.moveaxis(leaf, -1, 0)[tuple(slice(size) for size in like.shape)]
