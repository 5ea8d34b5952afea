"""How far agents' labels differ (APD), and how far each agent's own labels overlap (ALO)."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from ilm_jax.category.labels import appropriateness, distance


def apd(
    prototypes: Float[ArrayLike, "agent label dimension"], bounds: Float[ArrayLike, "agent label"]
) -> Float[Array, ""]:
    """The mean Hausdorff distance between two agents' versions of a label, at their mean thresholds.

    >>> float(apd(jnp.array([[[0.0]], [[0.5]]]), jnp.array([[1.0], [1.5]])))
    0.75
    """
    return _mean_over_pairs(
        lambda gap, first, second: gap + abs(first - second) / 2,
        jnp.transpose(prototypes),
        jnp.transpose(bounds),
    )


def alo(
    prototypes: Float[ArrayLike, "agent label dimension"], bounds: Float[ArrayLike, "agent label"]
) -> Float[Array, ""]:
    """The mean, over pairs of one agent's labels, of the most that both can fit any one point.

    >>> float(alo(jnp.array([[[0.0], [0.5]]]), jnp.array([[1.0, 1.0]])))
    0.75
    """
    return _mean_over_pairs(
        lambda gap, first, second: appropriateness(gap, first + second),
        jnp.transpose(prototypes, (2, 0, 1)),
        jnp.asarray(bounds),
    )


def _mean_over_pairs(
    score: Callable[[Array, Array, Array], Array], prototypes: Array, bounds: Array
) -> Array:
    """Averages over unordered pairs along the last axis, a block at a time, in linear memory."""
    count = bounds.shape[-1]
    prototypes, bounds = lax.optimization_barrier((prototypes, bounds))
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
