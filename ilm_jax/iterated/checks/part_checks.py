"""Refusing a user's own task or module before the run, if it does not fit the chain."""

import contextlib
import functools
from collections.abc import Iterator, Mapping

import flax.errors
import jax
import jax.numpy as jnp

from ilm_jax.errors import SettingError
from ilm_jax.iterated.learning import Learner, Task
from ilm_jax.iterated.lessons import Sizes
from ilm_jax.iterated.networks import Agent, Network, Weights
from ilm_jax.iterated.objectives import at_rate, mean_loss
from ilm_jax.iterated.spaces import Space


def known(sizes: list[Sizes]) -> list[Sizes]:
    if any(isinstance(size, jax.core.Tracer) for point in sizes for size in point):
        raise SettingError(
            "The sizes of a traced model are unknown: close over the model, "
            "or vmap over the result of stack()."
        )
    return sizes


def check_learner(learner: Learner, meanings: Space, signals: Space) -> Agent:
    """Returns the shapes of an agent's weights."""
    if len({task.name for task in learner.tasks}) < len(learner.tasks):
        raise SettingError("Two tasks share a name, under which their losses are recorded: rename one.")
    for task in learner.tasks:
        _check_task(task, learner.networks, {"meanings": meanings, "signals": signals})
    agent = {name: _check_module(name, network) for name, network in learner.trained_networks().items()}
    for task in learner.tasks:
        if not callable(task.loss):
            continue
        space = learner.networks[task.networks[-1]].target
        units = jax.ShapeDtypeStruct((space.width,), jnp.float32)
        with _refusing("`loss` must take one example's outputs and targets, and return numbers"):
            jax.eval_shape(functools.partial(mean_loss, task.loss, space), units, units)
    if not isinstance(learner.optimizer, str):
        with _refusing("`optimizer` must give an optax optimiser that needs only gradients and weights"):
            optimizer = at_rate(learner.optimizer, learner.rate_schedule or jnp.float32(1))
            for weights in agent.values():
                jax.eval_shape(
                    lambda weights: optimizer.update(weights, optimizer.init(weights), weights), weights
                )
    return agent


@contextlib.contextmanager
def _refusing(rule: str) -> Iterator[None]:
    try:
        yield
    except (flax.errors.FlaxError, TypeError, AttributeError, IndexError) as error:
        raise SettingError(f"{rule} ({str(error).splitlines()[0]}).") from error


def _check_task(task: Task, networks: Mapping[str, Network], sides: Mapping[str, Space]) -> None:
    names = (*task.through, *task.networks)
    if isinstance(task.networks, str) or not task.networks or not set(names) <= set(networks):
        raise SettingError(f"The task {task.name} needs a tuple of networks from {', '.join(networks)}.")
    if not {task.source, task.target} <= set(sides):
        raise SettingError(f'The source and target of the task {task.name} must be "meanings" or "signals".')
    end = networks[task.through[-1]].target if task.through else sides[task.target]
    given = [sides[task.source], *(networks[name].target for name in names)]
    needed = [*(networks[name].source for name in names), end]
    if [space.width for space in given] != [space.width for space in needed]:
        raise SettingError(
            f"The networks of the task {task.name} do not lead from {task.source} to {task.target}: "
            "reorder them."
        )


def _check_module(name: str, network: Network) -> Weights:
    x = jax.ShapeDtypeStruct((network.source.width,), jnp.float32)
    try:
        variables = jax.eval_shape(lambda: network.naive_variables(jax.random.key(0)))
        if others := sorted(set(variables) - {"params"}):
            raise SettingError(
                f"The {name} keeps {', '.join(others)} beside its params, and agents carry only params: "
                "use a layer without state, such as nn.LayerNorm in place of nn.BatchNorm."
            )
        logits = jax.eval_shape(network.logits, variables.get("params", {}), x)
    except flax.errors.InvalidRngError:
        raise SettingError(
            f"The {name} draws random numbers as it speaks, and gets a key only in training: draw from the "
            'stream "dropout" alone, and only if self.has_rng("dropout").'
        ) from None
    except (flax.errors.FlaxError, TypeError, AttributeError, IndexError) as error:
        raise SettingError(
            f"The {name} cannot be called on one example's {network.source.width} units "
            f"({str(error).splitlines()[0]}): make it a function of that vector alone. "
            "A recurrent cell needs a module around it."
        ) from error
    if logits.shape != (network.target.width,):
        raise SettingError(
            f"The {name} gives an output of shape {logits.shape}, and {network.target.width} logits are "
            f"needed: end it with nn.Dense({network.target.width})."
        )
    return variables.get("params", {})
