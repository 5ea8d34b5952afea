"""Choosing the way to train that suits the networks and the device."""

import functools
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ilm_jax.compiler import COMPILES_LOOPS_WHOLE
from ilm_jax.folds import divide
from ilm_jax.iterated.fast import batches, modules, whole_loops, wide
from ilm_jax.iterated.fast.fixed_loops import FixedLanes, FixedLoops
from ilm_jax.iterated.fast.layout import FEWEST_LANES, Layout
from ilm_jax.iterated.learning import Learner, Training
from ilm_jax.iterated.lessons import Syllabus
from ilm_jax.iterated.networks import ACTIVATIONS, FLOAT32, MLP, Agent
from ilm_jax.model import Target


def train(
    learner: Learner, agent: Agent, syllabus: Syllabus, hardware: Target
) -> tuple[Agent, Float[Array, "task epoch"]]:
    """The trained pupil, and each task's mean loss by epoch: NaN past the pupil's own epochs."""
    agent, totals = _trainer(learner, agent, syllabus, hardware)(agent, syllabus)
    bottleneck, epochs, _, auto_steps = syllabus.sizes
    steps = [1] * len(learner.supervised) + [auto_steps] * len(learner.unsupervised)
    means = divide(totals, jnp.array(steps, jnp.float32)[:, None] * bottleneck)
    return agent, jnp.where(jnp.arange(totals.shape[1])[None] < epochs, means, jnp.nan)


def _trainer(learner: Learner, agent: Agent, syllabus: Syllabus, hardware: Target) -> Callable[..., Any]:
    layout = cast(Layout, hardware.padding)
    if layout.is_wide or _reads_traced_settings(learner, agent, syllabus):
        if not hardware.on_cpu:
            return lambda agent, syllabus: FixedLoops(learner, syllabus).run(agent)
        training = wide.WideTraining if layout.is_wide and wide.can_train(learner) else Training

        def alone(agent: Agent, syllabus: Syllabus) -> tuple[Agent, Array]:
            # At the "highest" precision, jax 0.12 multiplies a matrix and a vector 50 times more slowly.
            with jax.default_matmul_precision(FLOAT32):
                return training(learner, syllabus).run(agent)

        return _one_at_a_time(alone)
    trainer: batches.BatchTrainer = functools.partial(batches.train_together, training=FixedLanes)
    if hardware.kernel == "pallas":
        from ilm_jax.iterated.fast.kernel import train_fused

        trainer = functools.partial(train_fused, interpret=hardware.on_cpu)
    elif hardware.on_cpu:
        trainer = _in_tiles(learner, layout) if layout.are_stacks else modules.train_modules
    return functools.partial(batches.train_in_batch, learner, trainer)


def _in_tiles(learner: Learner, layout: Layout) -> batches.BatchTrainer:
    """A loop that is compiled whole is quickest at the narrowest tile. Otherwise width hides the dispatch."""
    is_tuned = isinstance(learner.loss, str) and isinstance(learner.optimizer, str)
    if is_tuned and not learner.rate_schedule and whole_loops.is_needed_and_works():
        # Without an autoencoder, most of the dispatch is the shuffle's, which is outside that loop.
        lanes = FEWEST_LANES if learner.unsupervised else layout.cpu_lanes
        return functools.partial(
            batches.train_in_tiles, most_lanes=lanes, training=whole_loops.WholeLoopTraining
        )
    lanes = FEWEST_LANES if is_tuned and COMPILES_LOOPS_WHOLE else layout.cpu_lanes
    return functools.partial(batches.train_in_tiles, most_lanes=lanes)


def _reads_traced_settings(learner: Learner, agent: Agent, syllabus: Syllabus) -> bool:
    """Whether a user's module, loss or optimiser captures a number that differs between lineages.

    Lanes share one learner, so they could not give each pupil its own value.
    """
    networks = [network.module for network in learner.networks.values()]
    named = isinstance(learner.loss, str) and isinstance(learner.optimizer, str) and not learner.rate_schedule
    if named and all(
        type(module) is MLP and module.activation in ACTIVATIONS.values() for module in networks
    ):
        return False
    traced = jax.make_jaxpr(lambda agent, syllabus: Training(learner, syllabus).run(agent))(agent, syllabus)
    return any(isinstance(constant, jax.core.Tracer) for constant in traced.consts)


def _one_at_a_time(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function, with a `vmap` rule that loops. Arrays that it captures are passed in, not copied."""

    def call(*arguments: Any) -> Any:
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        evaluate = jax.custom_batching.sequential_vmap(
            lambda constants, leaves: jax.core.eval_jaxpr(traced.jaxpr, constants, *leaves)
        )
        return jax.tree.unflatten(
            jax.tree.structure(shapes), evaluate(traced.consts, jax.tree.leaves(arguments))
        )

    return call
