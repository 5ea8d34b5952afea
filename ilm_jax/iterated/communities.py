"""Generations of several agents: who learns from whom, and how far they agree."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from ilm_jax import draws
from ilm_jax.errors import SettingError
from ilm_jax.iterated.measures import share

CONTACTS = ("everyone", "ring", "communities")
_SHARE_STEPS = 2**24


def checked_matrix(contacts: Any, agents: int) -> tuple[tuple[float, ...], ...]:
    """A user's contact matrix, in a hashable form."""
    try:
        matrix = np.asarray(contacts, float)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.shape != (agents, agents):
        raise SettingError(
            f"`contacts` must be one of {', '.join(CONTACTS)}, "
            f"or a {agents} by {agents} matrix for `agents={agents}`."
        )
    if not (np.isfinite(matrix).all() and (matrix >= 0).all() and (matrix.sum(1) > 0).all()):
        raise SettingError("`contacts` needs finite weights of 0 or more, with a positive one in every row.")
    return tuple(map(tuple, matrix.tolist()))


def same_community(agents: int, communities: int) -> np.ndarray:
    """Communities are runs of consecutive agents, as equal in size as they can be."""
    home = np.arange(agents) * communities // agents
    return home[:, None] == home[None]


def contact_matrix(
    contacts: Any, agents: int, communities: int, cross_talk: Any
) -> Float[Array, "pupil tutor"]:
    """The share of each pupil's examples that comes from each tutor."""

    def shares(weights: Any) -> Array:
        weights = np.asarray(weights, float)
        return jnp.asarray(weights / weights.sum(1, keepdims=True), jnp.float32)

    if contacts == "communities" and communities > 1:
        inside = same_community(agents, communities)
        return jnp.where(inside, (1 - cross_talk) * shares(inside), cross_talk * shares(~inside))
    if contacts == "ring":
        return shares(sum(np.roll(np.eye(agents), offset, 1) for offset in (-1, 0, 1)) > 0)
    return shares(np.ones((agents, agents)) if isinstance(contacts, str) else contacts)


def draw_tutors(key: PRNGKeyArray, shares: Float[Array, "tutor"], count: int) -> Int[Array, "example"]:
    # Whole-number weights, so that a tutor with no share is never drawn.
    ends = jnp.rint(shares * _SHARE_STEPS).astype(jnp.uint32).cumsum()
    return jnp.searchsorted(ends, draws.up_to(key, ends[-1] - 1, count), side="right")


def agreements(
    first: UInt32[Array, "first meaning"], second: UInt32[Array, "second meaning"]
) -> Float[Array, "first second"]:
    """The share of meanings to which each pair of languages gives the same signal."""
    return lax.map(lambda language: share(language[None] == second), first)


def community_measures(languages: UInt32[Array, "agent meaning"], communities: int) -> dict[str, Array]:
    agreement = agreements(languages, languages)
    inside = same_community(len(languages), communities)
    others = ~np.eye(len(languages), dtype=bool)
    return {
        "agreement_within": agreement.mean(where=inside & others),
        "agreement_between": agreement.mean(where=~inside),
        "distinct_languages": (~jnp.tril(agreement == 1, -1).any(1)).sum(),
    }
