"""Generations of several agents: who learns from whom, and how far they agree."""

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from ilm_jax.hints import Measures
from ilm_jax.iterated import measures
from ilm_jax.iterated.generation import Generation, Languages
from ilm_jax.numerics import draws
from ilm_jax.numerics.folds import map_rows, vmap_rows

if TYPE_CHECKING:
    from ilm_jax.iterated.chain import Chain

T = TypeVar("T")

CONTACTS = ("everyone", "ring", "communities")
Contacts = str | Sequence[Sequence[float]]
"""One of those names, or a matrix with a row of weights on the tutors for each pupil."""

_SHARE_STEPS = 2**24
_LARGEST_SHARED_TABLE, _USUAL_PAIRS = 2**10, 64
_MOST_ASKING_TOGETHER = 8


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


def for_each_pupil(
    chain: "Chain", draw_lesson: Callable[..., T], keys: PRNGKeyArray, say: Callable[..., Languages]
) -> T:
    """`draw_lesson(key, ask_tutors)` for each pupil. `ask_tutors(key, meanings)` draws a tutor for each.

    `say` gives every tutor's signals, for some meanings or by default for all.
    """
    agents, space = chain.agents, chain.meaning_space
    # A community teaches more pairs than a small language has.
    is_small = space.examples == space.size <= max(_LARGEST_SHARED_TABLE, _USUAL_PAIRS * agents)
    tables = say() if agents > 1 and is_small else None

    def ask_tutors(shares: Array, key: PRNGKeyArray, meanings: Array) -> Array:
        if agents == 1:
            return say(meanings)[0]
        tutors = draw_tutors(key, shares, len(meanings))
        return (
            say(meanings)[tutors, jnp.arange(len(meanings))] if tables is None else tables[tutors, meanings]
        )

    # Without tables each pupil asks every tutor, so many pupils must take turns to keep memory linear.
    each = map_rows if tables is None and agents > _MOST_ASKING_TOGETHER else vmap_rows
    return each(
        lambda key, shares: draw_lesson(key, functools.partial(ask_tutors, shares)),
        keys,
        chain.contact_matrix(),
    )


def agreement(now: Generation) -> Measures:
    return community_measures(now.agent_signals, now.chain.communities) if now.chain.agents > 1 else {}


def community_measures(languages: Languages, communities: int) -> Measures:
    """The stability between agents of one community and of two, and how many languages there are."""
    stability = lax.map(functools.partial(measures.stability, languages), languages)
    inside, others = same_community(len(languages), communities), ~np.eye(len(languages), dtype=bool)
    identical = lax.map(lambda language: (language[None] == languages).all(1), languages)
    return {
        "agreement_within": stability.mean(where=inside & others),
        "agreement_between": stability.mean(where=~inside),
        "distinct_languages": (~jnp.tril(identical, -1).any(1)).sum().astype(jnp.float32),
    }
