"""Which assertion a speaker makes.

The consonant mass function amounts to one level t, uniform on (0, 1): a hedged label is appropriate
if its appropriateness exceeds t, and its negation is otherwise. With Z(t) the total prior of what is
appropriate at t, an assertion's posterior is its prior times the integral of 1 / Z(t) over the levels
at which it is appropriate.

Arrays run [hedge, label, ...], with the hedges in the order very, plain, quite.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float, Int

from ilm_jax.folds import fold, fold_rows, row, sum_rows

_MOST_COMPARED_PAIRWISE = 192
_TIE = 1 - 2e-6
"""Posteriors within this ratio differ only by rounding."""


class _Bands(NamedTuple):
    """The levels from 0 to 1, cut at each appropriateness. Z is constant within a band."""

    top: Float[Array, "band ..."]
    integral: Float[Array, "band ..."]
    """Of 1 / Z, over the band."""
    highest_integral: Float[Array, "..."]
    """Over the band above every appropriateness."""


def consonant_mass(mu: Float[ArrayLike, "label"]) -> tuple[Int[Array, "label"], Float[Array, "label+1"]]:
    """The labels from most to least appropriate, and the mass of the first 0, 1, 2, ... of them.

    >>> order, mass = consonant_mass(jnp.array([0.25, 0.75]))
    >>> order.tolist(), mass.tolist()
    ([1, 0], [0.25, 0.5, 0.25])
    """
    order = jnp.argsort(jnp.negative(mu))
    return order, -jnp.diff(jnp.asarray(mu)[order], prepend=1, append=0)


def hedge_priors(pv: ArrayLike, pq: ArrayLike) -> Float[Array, "3"]:
    plain = 1 - jnp.add(pv, pq)
    # Rounding must not give the plain label a prior when pv + pq = 1.
    return jnp.array([pv, jnp.where(plain < 2e-7, 0, plain), pq], jnp.float32)


def posterior(
    mu: Float[ArrayLike, "3 label"], pp: ArrayLike, pv: ArrayLike, pq: ArrayLike
) -> Float[Array, "2 3 label"]:
    """P(assertion | point), for positive and then negated assertions, from the hedged labels' fits."""
    mu = jnp.asarray(mu)[..., None]
    levels = mu.reshape(-1, 1)
    priors = hedge_priors(pv, pq) / mu.shape[1]
    bands = _bands(mu, priors, pp)
    prior = jnp.repeat(priors, mu.shape[1])[:, None]
    both = [pp * prior * _below(bands, levels), jnp.subtract(1, pp) * prior * _above(bands, levels)]
    return jnp.stack(both).reshape(2, *mu.shape[:2])


def choose_assertion(
    mu: Float[Array, "3 label dialogue"],
    pp: ArrayLike,
    pv: ArrayLike,
    pq: ArrayLike,
    luck: Float[Array, "dialogue"],
) -> tuple[Int[Array, "dialogue"], Int[Array, "dialogue"]]:
    """The most probable assertion's kind (3 * negated + hedge) and label.

    `luck`, uniform on [0, 1), picks evenly among ties.
    """
    labels = mu.shape[1]
    priors = hedge_priors(pv, pq) / labels
    bands = _bands(mu, priors, pp)
    # Within a hedge, only the best fitting labels can win as positives, and the worst as negations.
    best, worst = (_once(fold(pick, lambda i: row(mu, i, 1), labels)) for pick in (jnp.maximum, jnp.minimum))
    prior = jnp.concatenate([pp * priors, jnp.subtract(1, pp) * priors])[:, None]
    scores = jnp.where(
        prior > 0, prior * jnp.concatenate([_once(_below(bands, best)), _once(_above(bands, worst))]), -1
    )
    scores = _once(scores)
    holders = _once(jnp.concatenate([mu == best[:, None], mu == worst[:, None]]).astype(jnp.int32))
    winners = scores >= _TIE * fold_rows(jnp.maximum, scores)[None]
    tied = _once(jnp.where(winners, fold(jnp.add, lambda i: row(holders, i, 1), labels), 0))
    total = sum_rows(tied)
    kind, place = _once(_locate(tied, jnp.minimum((luck * total).astype(jnp.int32), total - 1)))
    own_holders = _once(
        fold(jnp.add, lambda k: jnp.where((kind == k)[None], row(holders, k), 0), len(holders))
    )
    return kind, _locate(own_holders, place)[0]


def _locate(counts: Array, place: Array) -> tuple[Array, Array]:
    """Which row holds the item at a place, if each row holds so many items, and the place within it."""

    def advance(found: tuple[Array, Array], count: Array) -> tuple[Array, Array]:
        index, left = found
        return index + (left >= count), left - count

    start = (jnp.zeros_like(place), place)
    index, _ = fold(advance, lambda i: row(counts, i), len(counts), start)  # type: ignore[arg-type]
    return index, place - fold(jnp.add, lambda i: jnp.where(i < index, row(counts, i), 0), len(counts))


def _bands(mu: Array, priors: Array, pp: ArrayLike) -> _Bands:
    hedges, labels = mu.shape[:2]
    top = _once(mu.reshape(hedges * labels, -1))
    if len(top) <= _MOST_COMPARED_PAIRWISE:
        # Comparing all pairs vectorises across dialogues, where sorting does not. Positive floats
        # sort as their bits do, and doubling those leaves room to break ties.
        ordinal = _once(2 * lax.bitcast_convert_type(top, jnp.uint32))

        def drop_to(i: Array | int) -> Array:
            # A higher level wraps round to a huge drop. Of equal levels, only the first is any higher.
            return ordinal - row(ordinal, i)[None] - (i >= jnp.arange(len(top))[:, None]).astype(jnp.uint32)

        def count_reaching(hedge: int) -> Array:
            return fold(
                jnp.add, lambda i: (row(top, hedge * labels + i)[None] >= top).astype(jnp.float32), labels
            )

        drop = fold(jnp.minimum, drop_to, len(top))
        bottom = _once(
            jnp.where(drop < ordinal, lax.bitcast_convert_type((ordinal - drop) >> 1, jnp.float32), 0)
        )
        reaching = [count_reaching(hedge) for hedge in range(hedges)]
    else:
        hedge_of = lax.broadcasted_iota(jnp.int32, top.shape, 0) // labels
        top, hedge_of = lax.sort_key_val(top, hedge_of, 0)
        bottom = jnp.pad(top[:-1], [(1, 0), (0, 0)])
        reaching = [
            lax.cumsum((hedge_of == hedge).astype(jnp.float32), 0, reverse=True) for hedge in range(hedges)
        ]
    z = sum(
        priors[hedge] * (pp * count + jnp.subtract(1, pp) * (labels - count))
        for hedge, count in enumerate(reaching)
    )
    return _Bands(
        top, _once(_ratio(top - bottom, z)), _ratio(1 - fold_rows(jnp.maximum, top), jnp.subtract(1, pp))
    )


def _ratio(width: Array, z: ArrayLike) -> Array:
    """Z is 0 only where nothing that can be asserted is appropriate."""
    return jnp.where(jnp.greater(z, 0), width / z, 0)


def _below(bands: _Bands, levels: Array) -> Array:
    return fold(
        jnp.add,
        lambda i: jnp.where(row(bands.top, i)[None] <= levels, row(bands.integral, i)[None], 0),
        len(bands.top),
    )


def _above(bands: _Bands, levels: Array) -> Array:
    start = jnp.broadcast_to(bands.highest_integral, levels.shape)
    return fold(
        jnp.add,
        lambda i: jnp.where(row(bands.top, i)[None] > levels, row(bands.integral, i)[None], 0),
        len(bands.top),
        start,
    )


_once = lax.optimization_barrier
