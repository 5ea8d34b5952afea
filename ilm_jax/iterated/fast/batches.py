"""Training a batch of pupils, and the `vmap` rule that gathers single pupils into one."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ilm_jax.folds import computed_once
from ilm_jax.iterated.fast.lanes import LaneTraining
from ilm_jax.iterated.fast.layout import FEWEST_LANES
from ilm_jax.iterated.learning import Learner
from ilm_jax.iterated.lessons import Syllabus
from ilm_jax.iterated.networks import Agent

BatchTrainer = Callable[[Learner, Agent, Syllabus], tuple[Agent, Array]]
"""Trains pupils along a leading axis, and returns their summed losses: [pupil, task, epoch]."""


def train_in_batch(
    learner: Learner, trainer: BatchTrainer, agent: Agent, syllabus: Syllabus
) -> tuple[Agent, Float[Array, "task epoch"]]:
    """Trains one pupil. Under any number of `vmap`s, the trainer gets all the pupils as one batch."""
    # Drawn apart from their move into lanes, a pupil's weights share their kernels with the first tutor's.
    batch_of_one = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], (computed_once(agent), syllabus))
    return jax.tree.map(lambda leaf: leaf[0], _merging_batches(learner, trainer)(*batch_of_one))


def _merging_batches(learner: Learner, trainer: BatchTrainer) -> Callable[[Agent, Syllabus], Any]:
    @jax.custom_batching.custom_vmap
    def train_batch(agents: Agent, syllabi: Syllabus) -> tuple[Agent, Array]:
        return trainer(learner, agents, syllabi)

    @train_batch.def_vmap
    def merge(size: int, batched: Any, *arguments: Any) -> tuple[Any, Any]:
        def flatten(is_batched: bool, leaf: Array) -> Array:
            leaf = leaf if is_batched else jnp.broadcast_to(leaf, (size, *leaf.shape))
            return leaf.reshape(-1, *leaf.shape[2:])

        results = train_batch(*jax.tree.map(flatten, tuple(batched), arguments))
        results = jax.tree.map(lambda leaf: leaf.reshape(size, -1, *leaf.shape[1:]), results)
        return results, jax.tree.map(lambda _: True, results)

    return train_batch


def train_together(
    learner: Learner, agents: Agent, syllabi: Syllabus, training: type[LaneTraining] = LaneTraining
) -> tuple[Agent, Array]:
    """Trains all the pupils as one tile of lanes."""
    agents, syllabi = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), (agents, syllabi))
    trained = training(learner, syllabi).run(agents)
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), trained)


def train_in_tiles(
    learner: Learner,
    agents: Agent,
    syllabi: Syllabus,
    most_lanes: int = 64,
    training: type[LaneTraining] = LaneTraining,
) -> tuple[Agent, Array]:
    """Trains the pupils one tile after another, so that a tile's weights stay in a core's cache."""
    count = len(syllabi.key_words)
    lanes = min(count + -count % FEWEST_LANES, most_lanes)
    tiles = jax.tree.map(
        lambda leaf: leaf.reshape(-1, lanes, *leaf.shape[1:]), pad_batch((agents, syllabi), lanes)
    )
    trained = lax.map(lambda tile: train_together(learner, tile[0], tile[1], training), tiles)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], trained)


def pad_batch(batch: tuple[Agent, Syllabus], multiple: int) -> tuple[Agent, Syllabus]:
    """Pads with pupils that have nothing to learn, up to a multiple of a tile's lanes."""

    def pad(leaf: Array) -> Array:
        return jnp.pad(leaf, [(0, -len(leaf) % multiple)] + [(0, 0)] * (leaf.ndim - 1))

    agents, syllabi = jax.tree.map(pad, batch)
    sizes = syllabi.sizes._replace(auto_size=jnp.maximum(syllabi.sizes.auto_size, 1))
    return agents, syllabi._replace(sizes=sizes)
