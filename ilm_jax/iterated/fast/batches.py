"""Training one pupil, with a `vmap` rule that trains many in tiles of lanes."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ilm_jax.folds import divide, row
from ilm_jax.iterated.learning import Agent, Epoch, Learner, train_lanes
from ilm_jax.iterated.lessons import Pairs, Syllabus, autoencoder_draws, epoch_order

BatchTrainer = Callable[[Learner, Agent, Syllabus], tuple[Agent, Array]]
"""Trains pupils along a leading axis, and returns their summed losses: [pupil, task, epoch]."""

_FEWEST_LANES = 16


def train(
    learner: Learner, trainer: BatchTrainer, agent: Agent, syllabus: Syllabus
) -> tuple[Agent, Float[Array, "task epoch"]]:
    """The trained pupil, and each task's mean loss by epoch: NaN past the pupil's own epochs."""

    @jax.custom_batching.custom_vmap
    def train_batch(agents: Agent, syllabi: Syllabus) -> tuple[Agent, Array]:
        return trainer(learner, agents, syllabi)

    @train_batch.def_vmap
    def merge_batches(size: int, batched: Any, *arguments: Any) -> tuple[Any, Any]:
        def flatten(is_batched: bool, leaf: Array) -> Array:
            leaf = leaf if is_batched else jnp.broadcast_to(leaf, (size, *leaf.shape))
            return leaf.reshape(-1, *leaf.shape[2:])

        results = train_batch(*jax.tree.map(flatten, tuple(batched), arguments))
        results = jax.tree.map(lambda leaf: leaf.reshape(size, -1, *leaf.shape[1:]), results)
        return results, jax.tree.map(lambda _: True, results)

    batch_of_one = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], (agent, syllabus))
    agent, totals = jax.tree.map(lambda leaf: leaf[0], train_batch(*batch_of_one))
    bottleneck, epochs, auto_steps, _ = syllabus.schedule
    steps = [1] * len(learner.supervised) + [auto_steps] * len(learner.unsupervised)
    means = divide(totals, jnp.array(steps, jnp.float32)[:, None] * bottleneck)
    return agent, jnp.where(jnp.arange(totals.shape[1])[None] < epochs, means, jnp.nan)


def train_together(learner: Learner, agents: Agent, syllabi: Syllabus) -> tuple[Agent, Array]:
    """Trains all the pupils as one tile, with XLA."""
    longest = syllabi.schedule.bottleneck.max()

    def read_epoch(epoch: Array) -> Epoch:
        order = jax.vmap(lambda one: epoch_order(one, epoch, len(learner.supervised), longest), out_axes=-1)(
            syllabi
        )

        def draws(iteration: Array) -> Callable[[Array], Pairs]:
            count = learner.capacity.auto_steps
            drawn = jax.vmap(lambda one: autoencoder_draws(one, epoch, iteration, count), out_axes=-1)(
                syllabi
            )
            return lambda step: jax.tree.map(lambda codes: row(codes, step), drawn)

        return Epoch(lambda task, i: jax.tree.map(lambda codes: row(codes[task], i), order), draws)

    networks, totals = train_lanes(
        learner,
        jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), agents),
        syllabi.schedule,
        read_epoch,
        lambda log, epoch, losses: log.at[:, epoch].set(jnp.stack(losses)),
        jnp.zeros((len(learner.tasks), learner.capacity.epochs, len(syllabi.key_words)), jnp.float32),
    )
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), (networks, totals))


def cpu_lanes(n: int, hidden: int) -> int:
    """The most lanes whose weights stay in a core's cache."""
    return 64 if n * hidden <= 600 else 32 if n * hidden <= 2000 else _FEWEST_LANES


def train_in_tiles(learner: Learner, agents: Agent, syllabi: Syllabus) -> tuple[Agent, Array]:
    """Trains the pupils one tile after another, as suits a CPU."""
    count = len(syllabi.key_words)
    lanes = min(count + -count % _FEWEST_LANES, cpu_lanes(learner.n, learner.hidden))
    tiles = jax.tree.map(
        lambda leaf: leaf.reshape(-1, lanes, *leaf.shape[1:]), pad_batch((agents, syllabi), lanes)
    )
    trained = lax.map(lambda tile: train_together(learner, *tile), tiles)
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], trained)


def pad_batch(batch: Any, multiple: int) -> Any:
    """Pads with pupils that have nothing to learn, up to a multiple of a tile's lanes."""

    def pad(leaf: Array) -> Array:
        return jnp.pad(leaf, [(0, -len(leaf) % multiple)] + [(0, 0)] * (leaf.ndim - 1))

    agents, syllabi = jax.tree.map(pad, batch)
    return agents, syllabi._replace(auto_size=jnp.maximum(syllabi.auto_size, 1))
