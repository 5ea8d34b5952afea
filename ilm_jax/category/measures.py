"""How far agents' labels differ (APD), and how far each agent's own labels overlap (ALO)."""

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from ilm_jax.category.fast.pairs import mean_over_pairs
from ilm_jax.category.labels import appropriateness


def apd(
    prototypes: Float[ArrayLike, "agent label dimension"], bounds: Float[ArrayLike, "agent label"]
) -> Float[Array, ""]:
    """The mean Hausdorff distance between two agents' versions of a label, at their mean thresholds.

    >>> float(apd(jnp.array([[[0.0]], [[0.5]]]), jnp.array([[1.0], [1.5]])))
    0.75
    """
    return mean_over_pairs(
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
    return mean_over_pairs(
        lambda gap, first, second: appropriateness(gap, first + second),
        jnp.transpose(prototypes, (2, 0, 1)),
        jnp.asarray(bounds),
    )
