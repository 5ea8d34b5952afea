"""What a model may tell the driver, beyond its three functions. All of it is optional."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from ilm_jax.settings.declaring import impossible

Measures = dict[str, Array]


class Baseline(NamedTuple):
    """Constants that correct the measures, such as what a naive agent would score."""

    draws: int
    sample: Callable[..., Measures]
    """(model, number) -> one draw's values. The results hold each one's mean, as `naive_<name>`."""
    apply: Callable[..., Measures]
    """(measures, means) -> the measures to record."""


class Report(NamedTuple):
    """What `Model.report` returns: the words that go with its numbers."""

    labels: Mapping[str, Sequence[str | float]] = {}
    """Labels along the dimensions in `Model.dims`. The others count from 0."""
    attributes: Mapping[str, Mapping[str, str]] = {}
    """Attributes for the results' variables."""
    notes: tuple[str, ...] = ()
    """What a user should be told before the run starts."""
    attachments: Callable[[], dict[str, str]] = dict
    """Makes named texts to keep with the results. `attachment(lineage, name)` reads one back."""


class Memo(NamedTuple):
    """Arrays in which one measurement leaves work for the next. Results must not depend on them."""

    blank: Callable[..., PyTree]
    """(model, the shapes of a state) -> the memo before any measurement."""
    attach: Callable[..., tuple[PyTree, PyTree]]
    """(model, state, memo) -> the state as `measure` will get it, and the next memo."""


def any_leaf(test: Callable[[Array], Array], tree: PyTree) -> Array:
    """Whether any number in a pytree passes the test."""
    return test(jnp.concatenate([jnp.ravel(leaf).astype(float) for leaf in jax.tree.leaves(tree)])).any()


def _only_xla(model: object, device: object, requested: str) -> str:
    if requested == "pallas":
        raise impossible("kernel", requested, "auto or xla, since this model has no fused kernel")
    return "xla"


@dataclasses.dataclass(frozen=True)
class Hints:
    """What `Model.hints` returns: ways to run faster. Only the choice of a kernel may change the rounding.

    Change some of a parent's with `dataclasses.replace`. Points that share their static settings share
    their hints, apart from `cost`. So a hint that is a function must read the settings from its first
    argument, which is the model, and not from `self`.
    """

    cost: float = 1
    """The relative cost of a step. Lineages of like cost share a batch."""
    cpu_batch: int = 16
    """How many lineages one core should step together."""
    quick_steps: int = 1
    """How many steps an accelerator takes in a fraction of a second. It runs so many without the host."""
    idle: Callable[..., PyTree] = lambda model, flag: model
    """(model, flag) -> the model, made cheap to step where the flag says that its result is discarded."""
    choose_kernel: Callable[..., str] = _only_xla
    """(model, device, requested) -> the kernel that will step it there: "xla" or "pallas"."""
    memo: Memo | None = None
