"""What a pupil minimises, and how: the losses and optimisers, by name or as functions."""

import inspect
from collections.abc import Callable
from typing import TypeAlias

import jax.numpy as jnp
import optax
from jaxtyping import Array

from ilm_jax.iterated.spaces import Space

LossFunction = Callable[[Array, Array], Array]
"""From one example's outputs and targets to a number, or to terms whose mean is the loss."""
Loss = str | LossFunction
OptimizerAtRate = Callable[[Array | optax.Schedule], optax.GradientTransformation]
Optimizer: TypeAlias = str | OptimizerAtRate | optax.GradientTransformation

LOSSES = ("squared_error", "cross_entropy")
OPTIMIZERS = ("sgd", "adam", "adamw", "adamax", "adagrad", "amsgrad", "lion", "nadam", "radam", "rmsprop")
"""Each is the optax function of that name."""


def mean_loss(loss: Loss, space: Space, logits: Array, targets: Array) -> Array:
    """One example's loss: the mean over its output units.

    As in optax, a loss whose first parameter is named `logits` is given logits. Others get probabilities.
    """
    named = {"squared_error": optax.squared_error, "cross_entropy": space.cross_entropy}
    terms = named[loss] if isinstance(loss, str) else loss
    outputs = logits if _first_parameter(terms) == "logits" else space.probabilities(logits)
    return jnp.mean(terms(space.arranged(outputs), space.arranged(targets)))


def at_rate(optimizer: Optimizer, rate: Array | optax.Schedule) -> optax.GradientTransformation:
    """The optimiser with this learning rate. A ready-made one has its own."""
    if isinstance(optimizer, optax.GradientTransformation):
        return optimizer
    return getattr(optax, optimizer)(rate) if isinstance(optimizer, str) else optimizer(rate)


def _first_parameter(function: Callable[..., Array]) -> str | None:
    try:
        return next(iter(inspect.signature(function).parameters), None)
    except ValueError:  # Some built-in functions have no signature.
        return None
