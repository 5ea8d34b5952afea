"""Generations of several agents: who learns from whom, and how far they agree."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, UInt32

from ilm_jax import draws
from ilm_jax.iterated.measures import share
from ilm_jax.iterated.spaces import Space, Symbols

CONTACTS = ("everyone", "ring", "communities")
Contacts = str | Sequence[Sequence[float]]
"""One of those names, or a matrix with a row of weights on the tutors for each pupil."""

_SHARE_STEPS = 2**24
_LARGEST_SHARED_TABLE, _USUAL_PAIRS = 2**10, 64


def same_community(agents: int, communities: int) -> np.ndarray:
    """Communities are runs of consecutive agents, as equal in size as they can be."""
    home = np.arange(agents) * communities // agents
    return home[:, None] == home[None]


def contact_matrix(
    contacts: Contacts, agents: int, communities: int, cross_talk: ArrayLike | None
) -> Float[Array, "pupil tutor"]:
    """The share of each pupil's examples that comes from each tutor."""

    def shares(weights: object) -> Array:
        weights = np.asarray(weights, float)
        return jnp.asarray(weights / weights.sum(1, keepdims=True), jnp.float32)

    if contacts == "communities" and communities > 1:
        assert cross_talk is not None
        inside = same_community(agents, communities)
        return jnp.where(inside, (1 - cross_talk) * shares(inside), cross_talk * shares(~inside))
    if contacts == "ring":
        return shares(sum(np.roll(np.eye(agents), offset, 1) for offset in (-1, 0, 1)) > 0)
    return shares(np.ones((agents, agents)) if isinstance(contacts, str) else contacts)


def draw_tutors(key: PRNGKeyArray, shares: Float[Array, "tutor"], count: int) -> Int[Array, "example"]:
    # Whole-number weights, so that a tutor with no share is never drawn.
    ends = jnp.rint(shares * _SHARE_STEPS).astype(jnp.uint32).cumsum()
    return jnp.searchsorted(ends, draws.up_to(key, ends[-1] - 1, count), side="right")


def speech(
    say: Callable[..., UInt32[Array, "tutor meaning"]], agents: int, meaning_space: Space
) -> Callable[[PRNGKeyArray, Array, Array], Array]:
    """A function from a key, a pupil's shares and some meanings to the signals of a tutor drawn for each.

    `say` gives every tutor's signals, for some meanings or by default for all.
    """
    # A community teaches more pairs than a small language has.
    is_small = meaning_space.size <= max(_LARGEST_SHARED_TABLE, _USUAL_PAIRS * agents)
    tables = say() if agents > 1 and is_small and isinstance(meaning_space, Symbols) else None

    def signals(key: PRNGKeyArray, shares: Array, meanings: Array) -> Array:
        if agents == 1:
            return say(meanings)[0]
        tutors = draw_tutors(key, shares, len(meanings))
        return (
            say(meanings)[tutors, jnp.arange(len(meanings))] if tables is None else tables[tutors, meanings]
        )

    return signals


def agreements(
    first: UInt32[Array, "first meaning"],
    second: UInt32[Array, "second meaning"],
    weights: Float[Array, "meaning"] | None = None,
) -> Float[Array, "first second"]:
    """The share of meanings, or of their weight, to which each pair of languages gives the same signal."""
    if weights is None:
        return lax.map(lambda language: share(language[None] == second), first)
    return (
        1
        - lax.map(lambda language: ((language[None] != second) * weights[None]).sum(1), first) / weights.sum()
    )


def community_measures(languages: UInt32[Array, "agent meaning"], communities: int) -> dict[str, Array]:
    agreement = agreements(languages, languages)
    identical = lax.map(lambda language: (language[None] == languages).all(1), languages)
    inside = same_community(len(languages), communities)
    others = ~np.eye(len(languages), dtype=bool)
    return {
        "agreement_within": agreement.mean(where=inside & others),
        "agreement_between": agreement.mean(where=~inside),
        "distinct_languages": (~jnp.tril(identical, -1).any(1)).sum().astype(jnp.float32),
    }
