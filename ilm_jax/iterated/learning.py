"""How a pupil learns: gradient descent on one example at a time.

`Training.run` is the only training loop. To train many pupils at once, `fast/` replaces the small
operations at the foot of that class, and nothing else.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Float

from ilm_jax.folds import row
from ilm_jax.iterated.lessons import Pairs, Sizes, Syllabus, autoencoder_draws, epoch_order
from ilm_jax.iterated.networks import Agent, Network, Weights
from ilm_jax.iterated.objectives import Loss, LossFunction, Optimizer, at_rate, objective
from ilm_jax.iterated.spaces import Space


class Task(NamedTuple):
    """Something to learn: some networks, one after another, from one side of a pair to one side."""

    name: str
    networks: tuple[str, ...]
    source: str
    """"meanings" or "signals"."""
    target: str
    through: tuple[str, ...] = ()
    """Networks that the source and the target both pass through first. The task does not train them."""


DECODE = Task("decoder", ("decoder",), "signals", "meanings")
ENCODE = Task("encoder", ("encoder",), "meanings", "signals")
DESCRIBE = Task("autoencoder", ("encoder", "decoder"), "meanings", "meanings")
"""The paper's autoencoder: describe a meaning to oneself, and understand the description (Eq. 5)."""
OVERHEAR = Task("signal_autoencoder", ("decoder", "encoder"), "signals", "signals")
"""The autoencoder the other way round: understand an overheard signal, and say it again."""


@dataclasses.dataclass(frozen=True, eq=False)
class Learner:
    """How all of a model's pupils learn."""

    networks: Mapping[str, Network]
    supervised: tuple[Task, ...]
    """Each takes one step for each pair of B, in an order of its own."""
    unsupervised: tuple[Task, ...]
    """After those, each takes r steps on examples drawn from A."""
    capacity: Sizes
    """The largest sizes among the pupils that train together."""
    optimizer: Optimizer = "sgd"
    loss: Loss = "squared_error"
    rate_schedule: optax.Schedule | None = None
    shuffles_each_epoch: bool = True

    @property
    def tasks(self) -> tuple[Task, ...]:
        return self.supervised + self.unsupervised

    def trained_networks(self) -> dict[str, Network]:
        return {name: self.networks[name] for task in self.tasks for name in task.networks}


class Pupil(NamedTuple):
    """A pupil part of the way through its training."""

    weights: Agent
    optimizer_states: dict[str, optax.OptState]
    """Each network has its own."""
    losses: dict[str, Array]
    """Each task's total in this epoch."""
    log: Any
    """The totals of the epochs before."""
    active: Array | None = None
    """Among pupils that train together, those that have a step to take now."""


class Training:
    """One pupil's training."""

    def __init__(self, learner: Learner, syllabus: Syllabus):
        self.learner, self.syllabus = learner, syllabus

    def run(self, agent: Agent) -> tuple[Agent, Float[Array, "task epoch"]]:
        """The trained agent, and each task's total loss in each epoch."""

        def run_and_record(epoch: Array, pupil: Pupil) -> Pupil:
            pupil = self.run_epoch(epoch, pupil)
            log = self.record(pupil.log, epoch, [pupil.losses[task.name] for task in self.learner.tasks])
            return pupil._replace(log=log, losses=jax.tree.map(jnp.zeros_like, pupil.losses))

        pupil = self.repeat(self.syllabus.sizes.epochs, run_and_record, self.begin(agent))
        return pupil.weights, pupil.log

    def run_epoch(self, epoch: Array, pupil: Pupil) -> Pupil:
        """One pass over B. After each of its pairs come r steps on examples from A."""
        learner, sizes, rate = self.learner, self.syllabus.sizes, self.syllabus.rate_in(epoch)
        taught = self.shuffle(epoch * learner.shuffles_each_epoch)

        def run_iteration(iteration: Array, pupil: Pupil) -> Pupil:
            for number, task in enumerate(learner.supervised):
                pupil = self.learn(task, pupil, taught(number, iteration), rate)
            if not learner.unsupervised:
                return pupil

            def autoencode(example: Pairs, pupil: Pupil) -> Pupil:
                for task in learner.unsupervised:
                    pupil = self.learn(task, pupil, example, rate)
                return pupil

            return self.for_each(self.observe(epoch, iteration), sizes.auto_steps, autoencode, pupil)

        return self.repeat(sizes.bottleneck, run_iteration, pupil)

    def learn(self, task: Task, pupil: Pupil, pair: Pairs, rate: Array) -> Pupil:
        """One step of gradient descent on one example. The loss is recorded before the step."""
        networks = self.learner.networks
        route = [networks[name] for name in task.through + task.networks]
        space = route[-1].target

        def present(side: str, own_space: Space) -> Array:
            x = self.embed(own_space, getattr(pair, side))
            for name in task.through:
                x = self.probabilities(networks[name].target, self.logits(name, pupil.weights[name], x))
            return x

        source = present(task.source, route[0].source)
        target = source if task.target == task.source else present(task.target, space)
        terms, reads_logits = objective(self.learner.loss, space)

        def loss_of(weights: Agent) -> Array:
            x = source
            for name in task.networks:
                logits = self.logits(name, weights[name], x)
                x = self.probabilities(networks[name].target, logits)
            return self.mean_loss(terms, space, logits if reads_logits else x, target)

        loss, backward = jax.vjp(loss_of, {name: pupil.weights[name] for name in task.networks})
        (gradients,) = backward(jnp.ones_like(loss))
        for name in task.networks:
            pupil = self.update(pupil, name, gradients[name], rate)
        loss = loss if pupil.active is None else jnp.where(pupil.active, loss, 0)
        return pupil._replace(losses={**pupil.losses, task.name: pupil.losses[task.name] + loss})

    def descend(
        self, weights: Weights, state: optax.OptState, gradient: Weights, rate: Array
    ) -> tuple[Weights, optax.OptState]:
        """The optimiser's step for one network."""
        updates, state = self.optimizer(rate).update(gradient, state, weights)
        return optax.apply_updates(weights, updates), state

    def optimizer(self, rate: Array) -> optax.GradientTransformation:
        return at_rate(self.learner.optimizer, self.learner.rate_schedule or rate)

    def begin(self, agent: Agent) -> Pupil:
        rate = self.syllabus.learning_rate
        first_state = self.each_pupil(lambda weights, rate: self.optimizer(rate).init(weights))
        states = {name: first_state(weights, rate) for name, weights in agent.items()}
        losses = {task.name: jnp.zeros_like(rate) for task in self.learner.tasks}
        return Pupil(agent, states, losses, self.blank_log())

    # The small operations, as they are for one pupil alone.

    def each_pupil(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def repeat(self, count: Array, body: Callable[[Array, Pupil], Pupil], pupil: Pupil) -> Pupil:
        return lax.fori_loop(jnp.int32(0), count, body, pupil)

    def for_each(
        self,
        examples: Callable[[Array], Pairs],
        count: Array,
        body: Callable[[Pairs, Pupil], Pupil],
        pupil: Pupil,
    ) -> Pupil:
        """The autoencoder's steps, which end an iteration."""
        return self.repeat(count, lambda step, pupil: body(examples(step), pupil), pupil)

    def shuffle(self, epoch: Array) -> Callable[[int, Array], Pairs]:
        """An epoch's order, as a function from a supervised task's number and an iteration to a pair."""
        copies, longest = len(self.learner.supervised), self.syllabus.sizes.bottleneck.max()
        order = self.each_pupil(lambda own: epoch_order(own, epoch, copies, longest))(self.syllabus)
        return lambda task, iteration: jax.tree.map(lambda codes: row(codes[task], iteration), order)

    def observe(self, epoch: Array, iteration: Array) -> Callable[[Array], Pairs]:
        """An iteration's draws from A, as a function from the autoencoder's step to an example."""
        count = self.learner.capacity.auto_steps
        drawn = self.each_pupil(lambda own: autoencoder_draws(own, epoch, iteration, count))(self.syllabus)
        return lambda step: jax.tree.map(lambda codes: row(codes, step), drawn)

    def embed(self, space: Space, codes: Array) -> Array:
        return space.embed(codes)

    def logits(self, name: str, weights: Weights, x: Array) -> Array:
        return self.each_pupil(self.learner.networks[name].logits)(weights, x)

    def probabilities(self, space: Space, logits: Array) -> Array:
        return space.probabilities(logits)

    def mean_loss(self, terms: LossFunction, space: Space, outputs: Array, targets: Array) -> Array:
        return jnp.mean(terms(space.arranged(outputs), space.arranged(targets)))

    def update(self, pupil: Pupil, name: str, gradient: Weights, rate: Array) -> Pupil:
        weights, state = self.descend(pupil.weights[name], pupil.optimizer_states[name], gradient, rate)
        return with_network(pupil, name, weights, state)

    def blank_log(self) -> Any:
        shape = (len(self.learner.tasks), self.learner.capacity.epochs, *self.syllabus.learning_rate.shape)
        return jnp.zeros(shape, jnp.float32)

    def record(self, log: Any, epoch: Array, losses: list[Array]) -> Any:
        return log.at[:, epoch].set(jnp.stack(losses))


def with_network(pupil: Pupil, name: str, weights: Weights, state: optax.OptState) -> Pupil:
    return pupil._replace(
        weights={**pupil.weights, name: weights}, optimizer_states={**pupil.optimizer_states, name: state}
    )
