"""How pupils learn: one example at a time, each pupil in its own lane.

The XLA path and the fused GPU kernel both run `train_lanes`. They differ only in where it reads its
examples and writes its losses.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array

from ilm_jax.folds import sum_rows
from ilm_jax.iterated.bits import unpack
from ilm_jax.iterated.lessons import Capacity, Pairs, Schedule
from ilm_jax.iterated.networks import Network, Weights, computed_once, padded_width

Agent = dict[str, Weights]
"""An agent's networks: its "encoder", its "decoder", or both."""


class Task(NamedTuple):
    """Something to train: a chain of networks, from one side of a pair to one side."""

    name: str
    networks: tuple[str, ...]
    source: str
    target: str


DECODE = Task("decoder", ("decoder",), "signals", "meanings")
ENCODE = Task("encoder", ("encoder",), "meanings", "signals")
DESCRIBE = Task("autoencoder", ("encoder", "decoder"), "meanings", "meanings")
OVERHEAR = Task("signal_autoencoder", ("decoder", "encoder"), "signals", "signals")


@dataclasses.dataclass(frozen=True)
class Learner:
    """The static description of a pupil's training."""

    n: int
    signal_n: int
    hidden: int
    supervised: tuple[Task, ...]
    unsupervised: tuple[Task, ...]
    capacity: Capacity
    optimizer: Any = optax.sgd
    loss: Callable[..., Any] = optax.squared_error
    in_registers: bool = False

    @property
    def tasks(self) -> tuple[Task, ...]:
        return self.supervised + self.unsupervised

    @property
    def is_standard(self) -> bool:
        """Whether it has the paper's optimiser and loss."""
        return self.optimizer is optax.sgd and self.loss is optax.squared_error

    def width(self, side: str) -> int:
        return self.n if side == "meanings" else self.signal_n

    def network(self, name: str) -> Network:
        return Network(self.hidden, self.signal_n if name == "encoder" else self.n, self.in_registers)


class Pupils(NamedTuple):
    networks: Agent
    optimizer_states: dict[str, Any]


class Epoch(NamedTuple):
    """Reads one epoch's examples, for every lane."""

    pair: Callable[[int, Array], Pairs]
    """(supervised task's number, iteration) -> the pair."""
    draws: Callable[[Array], Callable[[Array], Pairs]]
    """iteration -> (autoencoder step -> the draw from A)."""


def train_lanes(
    learner: Learner,
    networks: Agent,
    schedule: Schedule,
    read_epoch: Callable[[Array], Epoch],
    write_losses: Callable[[Any, Array, list[Array]], Any],
    log: Any,
) -> tuple[Agent, Any]:
    """A whole training. Loops run to the longest lane's length, and the shorter lanes sit out."""
    epochs, iterations, auto_steps = (
        schedule.epochs.max(),
        schedule.bottleneck.max(),
        schedule.auto_steps.max(),
    )
    rate = schedule.learning_rate

    def run_epoch(epoch: Array, carry: tuple[Pupils, Any]) -> tuple[Pupils, Any]:
        examples = read_epoch(epoch)

        def run_iteration(iteration: Array, carry: tuple[Pupils, dict]) -> tuple[Pupils, dict]:
            pupils, totals = carry
            active = (epoch < schedule.epochs) & (iteration < schedule.bottleneck)
            for number, task in enumerate(learner.supervised):
                pupils, loss = learn(learner, task, pupils, examples.pair(number, iteration), rate, active)
                totals = {**totals, task.name: totals[task.name] + loss}
            if not learner.unsupervised:
                return pupils, totals
            draw = examples.draws(iteration)
            own_steps = jnp.where(active, schedule.auto_steps, 0)

            def run_auto_step(step: Array, carry: tuple[Pupils, dict]) -> tuple[Pupils, dict]:
                pupils, totals = carry
                for task in learner.unsupervised:
                    pupils, loss = learn(learner, task, pupils, draw(step), rate, step < own_steps)
                    totals = {**totals, task.name: totals[task.name] + loss}
                return pupils, totals

            return lax.fori_loop(jnp.int32(0), auto_steps, run_auto_step, (pupils, totals))

        totals = {task.name: jnp.zeros_like(rate) for task in learner.tasks}
        pupils, totals = lax.fori_loop(jnp.int32(0), iterations, run_iteration, (carry[0], totals))
        return pupils, write_losses(carry[1], epoch, [totals[task.name] for task in learner.tasks])

    pupils, log = lax.fori_loop(jnp.int32(0), epochs, run_epoch, (enrol(learner, networks, rate), log))
    return pupils.networks, log


def enrol(learner: Learner, networks: Agent, rate: Array) -> Pupils:
    """Gives each network an optimiser state of its own."""
    start = _over_lanes(lambda weights, rate: _optimizer(learner, rate).init(weights))
    return Pupils(networks, {name: start(weights, rate) for name, weights in networks.items()})


def learn(
    learner: Learner, task: Task, pupils: Pupils, pair: Pairs, rate: Array, active: Array
) -> tuple[Pupils, Array]:
    """One optimiser step on one example in each active lane. Also returns the loss before the step."""

    def bits(side: str) -> Array:
        width = learner.width(side)
        padded = padded_width(width) if learner.in_registers else None
        return computed_once(unpack(getattr(pair, side), width, padded), learner.in_registers)

    source = bits(task.source)
    target = source if task.target == task.source else bits(task.target)

    def total_loss(networks: Agent) -> tuple[Array, Array]:
        output: Any = source
        for name in task.networks:
            output = learner.network(name).apply({"params": networks[name]}, output)
        terms = _over_lanes(learner.loss)(output, target).reshape(-1, len(rate))
        # Padded units have no loss, and do not count toward the mean.
        share = 1 / (learner.width(task.target) if learner.in_registers else len(terms))
        return terms.sum() * share, (terms.sum(0) if learner.in_registers else sum_rows(terms)) * share

    gradients, loss = jax.grad(total_loss, has_aux=True)(
        {name: pupils.networks[name] for name in task.networks}
    )
    networks, states = dict(pupils.networks), dict(pupils.optimizer_states)
    for name in task.networks:
        networks[name], states[name] = _update(
            learner, networks[name], states[name], gradients[name], rate, active
        )
    return Pupils(networks, states), jnp.where(active, loss, 0)


def _update(
    learner: Learner, weights: Weights, state: Any, gradient: Weights, rate: Array, active: Array
) -> tuple[Weights, Any]:
    def step(weights: Weights, state: Any, gradient: Weights, rate: Array) -> tuple[Any, Any]:
        updates, state = _optimizer(learner, rate).update(gradient, state, weights)
        return optax.apply_updates(weights, updates), state

    with jax.numpy_rank_promotion("allow"):
        if learner.optimizer is optax.sgd:
            # Plain SGD is elementwise and stateless, so a lane sits out at rate 0.
            return step(
                weights, state, gradient, computed_once(jnp.where(active, rate, 0), learner.in_registers)
            )
        # Another optimiser may take norms or count steps, so it must see one lineage at a time.
        stepped = _over_lanes(step)(weights, state, gradient, rate)
        return jax.tree.map(lambda new, old: jnp.where(active, new, old), stepped, (weights, state))


def _optimizer(learner: Learner, rate: Array) -> optax.GradientTransformation:
    return learner.optimizer(rate) if callable(learner.optimizer) else learner.optimizer


def _over_lanes(function: Callable[..., Any]) -> Callable[..., Any]:
    return jax.vmap(function, in_axes=-1, out_axes=-1)
