"""A mean over all pairs, in memory that grows only with the number of items."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from ilm_jax.category.labels import distance
from ilm_jax.numerics.folds import computed_once


def mean_over_pairs(score: Callable[[Array, Array, Array], Array], prototypes: Array, bounds: Array) -> Array:
    """The mean of score(distance, one bound, the other), over unordered pairs along the last axis."""
    count = bounds.shape[-1]
    prototypes, bounds = computed_once((prototypes, bounds))
    wrapped = [jnp.concatenate([values, values], -1) for values in (prototypes, bounds)]

    def at_offset(offset: Array) -> Array:
        other_prototypes, other_bounds = (
            lax.dynamic_slice_in_dim(values, offset, count, -1) for values in wrapped
        )
        # The offset that goes half way round meets each of its pairs twice.
        return score(distance(prototypes, other_prototypes), bounds, other_bounds).sum() * jnp.where(
            2 * offset == count, 0.5, 1
        )

    totals = lax.map(at_offset, jnp.arange(1, count // 2 + 1))
    return totals.sum() / (bounds.size * (count - 1) / 2)
