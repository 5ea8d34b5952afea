"""Finding the best assertion in every dialogue at once, and breaking ties evenly."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ilm_jax.numerics.folds import computed_once, fold, fold_rows, row, sum_rows

_TIE = 1 - 2e-6
"""Scores within this ratio differ only by rounding."""


def extremes(mu: Float[Array, "hedge label dialogue"]) -> tuple[Array, Array]:
    """The largest and the smallest over the labels, keeping that axis."""
    largest, smallest = (
        fold(pick, lambda i: row(mu, i, 1), mu.shape[1]) for pick in (jnp.maximum, jnp.minimum)
    )
    return computed_once(largest)[:, None], computed_once(smallest)[:, None]


def pick_among_best(
    scores: Float[Array, "kind dialogue"],
    holders: Bool[Array, "kind label dialogue"],
    luck: Float[Array, "dialogue"],
) -> tuple[Int[Array, "dialogue"], Int[Array, "dialogue"]]:
    """One kind and label, uniformly among all the labels that hold the score of a best kind."""
    scores, holds = computed_once(scores), computed_once(holders.astype(jnp.int32))
    is_best = scores >= _TIE * fold_rows(jnp.maximum, scores)[None]
    tied = computed_once(jnp.where(is_best, fold(jnp.add, lambda i: row(holds, i, 1), holds.shape[1]), 0))
    total = sum_rows(tied)
    kind, place = computed_once(_locate(tied, jnp.minimum((luck * total).astype(jnp.int32), total - 1)))
    of_that_kind = fold(jnp.add, lambda k: jnp.where((kind == k)[None], row(holds, k), 0), len(holds))
    return computed_once((kind, _locate(computed_once(of_that_kind), place)[0]))


def _locate(counts: Array, place: Array) -> tuple[Array, Array]:
    """If each row holds so many items, the row that holds the item at a place, and its place there."""

    def advance(found: tuple[Array, Array], count: Array) -> tuple[Array, Array]:
        index, left = found
        return index + (left >= count), left - count

    start = (jnp.zeros_like(place), place)
    index, _ = fold(advance, lambda i: row(counts, i), len(counts), start)  # type: ignore[arg-type]
    return index, place - fold(jnp.add, lambda i: jnp.where(i < index, row(counts, i), 0), len(counts))
