"""Label semantics: how well a label fits a point, and how a listener changes one that does not.

A label is a prototype and a bound b; its threshold is uniform between 0 and b. A hedge scales the
threshold. Coordinates run along the first axis, and any further axes broadcast.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from ilm_jax.numerics.folds import sum_rows


class Label(NamedTuple):
    prototype: Float[Array, "dimension ..."]
    bound: Float[Array, "..."]


def distance(
    first: Float[ArrayLike, "dimension ..."], second: Float[ArrayLike, "dimension ..."]
) -> Float[Array, "..."]:
    return jnp.sqrt(sum_rows(jnp.square(jnp.subtract(first, second))))


def appropriateness(
    distance: ArrayLike, bound: ArrayLike, scale: ArrayLike = 1.0, negated: ArrayLike = False
) -> Float[Array, "..."]:
    """The chance that a point this far from the prototype lies inside the hedged threshold, or outside.

    >>> [float(appropriateness(0.25, 1.0, scale)) for scale in (0.5, 1.0, 2.0)]  # very, plain, quite
    [0.5, 0.75, 0.875]
    """
    # A label that has shrunk to its prototype still fits that point.
    relative = jnp.where(jnp.equal(distance, 0), 0, jnp.divide(distance, jnp.multiply(scale, bound)))
    inside = jnp.maximum(0.0, 1 - relative)
    return jnp.where(negated, 1 - inside, inside)


def listener_update(
    prototype: Float[ArrayLike, "dimension ..."],
    bound: ArrayLike,
    point: Float[ArrayLike, "dimension ..."],
    weight: ArrayLike,
    scale: ArrayLike = 1.0,
    negated: ArrayLike = False,
) -> Label:
    """The label after hearing it asserted of a point, by a speaker of this weight.

    If the assertion fits less than `weight`, the label changes until it fits exactly that well: by
    the expectation of rescaling alone and moving alone, each where it is the smaller change.

    >>> prototype, bound = listener_update(jnp.zeros(1), 1.0, jnp.ones(1), weight=0.5)
    >>> float(prototype[0]), float(bound)
    (0.25, 1.5)
    """
    gap = distance(prototype, point)
    changes = (appropriateness(gap, bound, scale, negated) < weight) & (gap > 0)
    target = jnp.where(negated, weight, jnp.subtract(1, weight)) * scale
    rescales = jnp.minimum(1, target)
    pull = jnp.where(changes, (1 - rescales) * (1 - target * bound / jnp.where(changes, gap, 1)), 0)
    new_bound = jnp.where(changes, gap / jnp.maximum(1, target) + (1 - rescales) * bound, bound)
    return Label(jnp.add(prototype, pull[None] * jnp.subtract(point, prototype)), new_bound)
