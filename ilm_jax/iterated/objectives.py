"""What a pupil minimises, and how: the losses and optimisers, by name or as functions."""

import inspect
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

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


class Objective(NamedTuple):
    terms: LossFunction
    reads_logits: bool


def objective(loss: Loss, space: Space) -> Objective:
    """A loss on a space. As in optax, one whose first parameter is named `logits` is given logits."""
    named: dict[str, LossFunction] = {
        "squared_error": optax.squared_error,
        "cross_entropy": space.cross_entropy,
    }
    terms = named[loss] if isinstance(loss, str) else loss
    try:
        first_parameter = next(iter(inspect.signature(terms).parameters), None)
    except ValueError:  # Some built-in functions have no signature.
        first_parameter = None
    return Objective(terms, first_parameter == "logits")


def at_rate(optimizer: Optimizer, rate: Array | optax.Schedule) -> optax.GradientTransformation:
    """The optimiser with this learning rate. A ready-made one has its own."""
    if isinstance(optimizer, optax.GradientTransformation):
        return optimizer
    return getattr(optax, optimizer)(rate) if isinstance(optimizer, str) else optimizer(rate)
