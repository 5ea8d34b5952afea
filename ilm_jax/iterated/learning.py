"""How a pupil learns: gradient descent on its tasks.

This is the only training code. It is written for one pupil, and `numerics/` runs it for many: on a CPU,
usually through `tiles.py`.
"""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray

from ilm_jax.iterated import lessons
from ilm_jax.iterated.lessons import Batch, Pairs, Sizes, Syllabus
from ilm_jax.iterated.networks import Agent, Network
from ilm_jax.iterated.objectives import Loss, Optimizer, at_rate, mean_loss
from ilm_jax.numerics.folds import divide, set_row, vmap_rows
from ilm_jax.numerics.primitives import repeat


class Task(NamedTuple):
    """A task says which networks to train, on what input, towards what target.

    `DECODE` trains the decoder to map signals to meanings.
    """

    name: str
    networks: tuple[str, ...]
    """The input passes through these in turn."""
    source: str
    """The side of a pair that is the input: "meanings" or "signals"."""
    target: str
    through: tuple[str, ...] = ()
    """Networks that the input and the target both pass through first. The task does not train them."""
    loss: Loss | None = None
    """By default, the model's."""


DECODE = Task("decoder", ("decoder",), "signals", "meanings")
ENCODE = Task("encoder", ("encoder",), "meanings", "signals")
DESCRIBE = Task("autoencoder", ("encoder", "decoder"), "meanings", "meanings")
"""The paper's autoencoder: describe a meaning to oneself, and understand the description (Eq. 5)."""
OVERHEAR = Task("signal_autoencoder", ("decoder", "encoder"), "signals", "signals")
"""The autoencoder the other way round: understand an overheard signal, and say it again."""


class Training(NamedTuple):
    """The state of a pupil's training, part of the way through."""

    weights: Agent
    optimizer_states: dict[str, optax.OptState]
    """Each network has its own."""
    losses: dict[str, Array]
    """Each task's total in this epoch."""


@dataclasses.dataclass(frozen=True, eq=False)
class Learner:
    """How all of a model's pupils learn."""

    networks: Mapping[str, Network]
    supervised: tuple[Task, ...]
    """Each takes one step for each pair of B, in an order of its own."""
    unsupervised: tuple[Task, ...]
    """After each such pair, each of these takes r steps on examples drawn from A."""
    capacity: Sizes
    """The largest sizes among the pupils that train together."""
    optimizer: Optimizer = "sgd"
    rate_schedule: optax.Schedule | None = None
    batch_size: int = 1
    shuffles_each_epoch: bool = True

    @property
    def tasks(self) -> tuple[Task, ...]:
        return self.supervised + self.unsupervised

    def trained_networks(self) -> dict[str, Network]:
        return {name: self.networks[name] for task in self.tasks for name in task.networks}

    def train(self, agent: Agent, syllabus: Syllabus) -> tuple[Agent, Float[Array, "task epoch"]]:
        """The trained agent, and each task's mean loss in each epoch: NaN past the pupil's own epochs."""
        optimizer = at_rate(self.optimizer, self.rate_schedule or syllabus.learning_rate)
        no_losses = {task.name: jnp.float32(0) for task in self.tasks}
        pupil = Training(agent, {name: optimizer.init(weights) for name, weights in agent.items()}, no_losses)

        def run_and_record(epoch: Array, so_far: tuple[Training, Array]) -> tuple[Training, Array]:
            pupil = self.run_epoch(so_far[0], syllabus, epoch)
            totals = jnp.stack([pupil.losses[task.name] for task in self.tasks])
            log = set_row(so_far[1], epoch, totals, axis=1)
            return pupil._replace(losses=no_losses), log

        log = jnp.full((len(self.tasks), self.capacity.epochs), jnp.nan, jnp.float32)
        pupil, log = repeat(syllabus.sizes.epochs, self.capacity.epochs, run_and_record, (pupil, log))
        return pupil.weights, divide(log, self._examples_in_an_epoch(syllabus.sizes)[:, None])

    def run_epoch(self, pupil: Training, syllabus: Syllabus, epoch: Array) -> Training:
        """One pass over B. After each of its pairs come r steps on examples from A."""
        sizes, size, rate = syllabus.sizes, self.batch_size, syllabus.rate_in(epoch)
        orders = [
            lessons.epoch_order(syllabus, epoch * self.shuffles_each_epoch, copy, len(self.supervised))
            for copy in range(len(self.supervised))
        ]

        def run_iteration(iteration: Array, pupil: Training) -> Training:
            for task, order in zip(self.supervised, orders, strict=True):
                batch = lessons.batch_at(order, iteration, size, sizes.pairs)
                pupil = self.learn(task, pupil, batch, rate, syllabus.dropout_key(epoch, iteration, 0))
            if not self.unsupervised:
                return pupil
            drawn = lessons.autoencoder_draws(syllabus, epoch, iteration, self.capacity.auto_steps * size)

            def autoencode(step: Array, pupil: Training) -> Training:
                batch, key = (
                    lessons.batch_at(drawn, step, size),
                    syllabus.dropout_key(epoch, iteration, 1 + step),
                )
                for task in self.unsupervised:
                    pupil = self.learn(task, pupil, batch, rate, key)
                return pupil

            return repeat(sizes.auto_steps, self.capacity.auto_steps, autoencode, pupil)

        return repeat(self._iterations(sizes), self._iterations(self.capacity), run_iteration, pupil)

    def learn(self, task: Task, pupil: Training, batch: Batch, rate: Array, key: PRNGKeyArray) -> Training:
        """One step of gradient descent, on one example or the mean of a few."""
        keys = jax.random.split(jax.random.fold_in(key, self.tasks.index(task)), self.batch_size)

        def batch_loss(trained: Agent) -> Array:
            agent = pupil.weights | trained
            return batch.mean(vmap_rows(lambda *example: self.loss(task, agent, *example), batch.pairs, keys))

        loss, gradients = jax.value_and_grad(batch_loss)(
            {name: pupil.weights[name] for name in task.networks}
        )
        optimizer = at_rate(self.optimizer, self.rate_schedule or rate)
        weights, states = dict(pupil.weights), dict(pupil.optimizer_states)
        for name, gradient in gradients.items():
            updates, states[name] = optimizer.update(gradient, states[name], weights[name])
            weights[name] = optax.apply_updates(weights[name], updates)
        total = pupil.losses[task.name] + (loss * batch.count).astype(jnp.float32)
        return Training(weights, states, pupil.losses | {task.name: total})

    def loss(self, task: Task, agent: Agent, pair: Pairs, key: PRNGKeyArray) -> Array:
        """The task's loss on one example."""
        route = [self.networks[name] for name in task.through + task.networks]

        def present(side: str, is_input: bool) -> Array:
            x = (route[0].source if is_input else route[-1].target).embed(getattr(pair, side))
            for name in task.through:
                x = self.networks[name].outputs(lax.stop_gradient(agent[name]), x)
            return x

        x = present(task.source, True)
        target = x if task.target == task.source else present(task.target, False)
        *earlier, last = task.networks
        for place, name in enumerate(earlier, 1):
            x = self.networks[name].outputs(agent[name], x, jax.random.fold_in(key, place))
        logits = route[-1].logits(agent[last], x, key, target if task in self.supervised else None)
        return mean_loss(task.loss or "squared_error", route[-1].target, logits, target)

    def _iterations(self, sizes: Sizes) -> int:
        return (sizes.pairs + self.batch_size - 1) // self.batch_size

    def _examples_in_an_epoch(self, sizes: Sizes) -> Float[Array, "task"]:
        observed = jnp.float32(self._iterations(sizes) * self.batch_size) * sizes.auto_steps
        return jnp.stack(
            [jnp.float32(sizes.pairs) if task in self.supervised else observed for task in self.tasks]
        )
