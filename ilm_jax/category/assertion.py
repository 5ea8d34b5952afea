"""Which assertion a speaker makes.

The consonant mass function amounts to one level t, uniform on (0, 1): a hedged label is appropriate
if its appropriateness mu exceeds t, and its negation is otherwise. With Z(t) the total prior of what is
appropriate at t, an assertion's posterior is its prior times the integral of 1 / Z(t) over the levels
at which it is appropriate.

Arrays run [hedge, label, dialogue], with the hedges in the order very, plain, quite.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from ilm_jax.category.fast.bands import Bands
from ilm_jax.category.fast.choice import extremes, pick_among_best


class Assertion(NamedTuple):
    """What each speaker says: "very red", or "not quite blue"."""

    hedge: Int[Array, "dialogue"]
    """0 for very, 1 for no hedge, and 2 for quite."""
    negated: Bool[Array, "dialogue"]
    label: Int[Array, "dialogue"]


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
    mu: Float[ArrayLike, "3 label *dialogue"],
    pp: ArrayLike,
    pv: ArrayLike,
    pq: ArrayLike,
    candidates: tuple[Array, Array] | None = None,
) -> Float[Array, "2 3 some *dialogue"]:
    """P(assertion | point), for positive and then negated assertions, from the hedged labels' fits.

    It is given for every label, or for just some `candidates`: the fits of those to assert, and to negate.
    """
    shape, labels, pn = jnp.shape(mu), jnp.shape(mu)[1], jnp.subtract(1, pp)
    fits, weight = jnp.reshape(mu, (3, labels, -1)), hedge_priors(pv, pq) / labels

    def z(appropriate: list[Array]) -> Array:
        """Z(t), from how many labels are appropriate at t under each hedge."""
        return jnp.asarray(
            sum(weight[h] * (pp * count + pn * (labels - count)) for h, count in enumerate(appropriate))
        )

    inverse_z, (asserted, negated) = Bands(fits, z, z_above_all=pn), candidates or (fits, fits)
    likelihoods = jnp.concatenate([inverse_z.integral_below(asserted), inverse_z.integral_above(negated)])
    priors = jnp.concatenate([pp * weight, pn * weight])
    return (priors[:, None, None] * likelihoods).reshape(2, 3, -1, *shape[2:])


def choose_assertion(
    mu: Float[Array, "3 label dialogue"],
    pp: ArrayLike,
    pv: ArrayLike,
    pq: ArrayLike,
    luck: Float[Array, "dialogue"],
) -> Assertion:
    """The most probable assertion, and never one whose prior is 0. `luck`, on [0, 1), picks among ties."""
    # Within a hedge, only the best fitting labels can win as positives, and the worst as negations.
    best, worst = extremes(mu)
    has_prior = jnp.outer(jnp.array([pp, jnp.subtract(1, pp)]), hedge_priors(pv, pq)).reshape(6, 1) > 0
    scores = jnp.where(has_prior, posterior(mu, pp, pv, pq, (best, worst)).reshape(6, -1), -1)
    kind, label = pick_among_best(scores, jnp.concatenate([mu == best, mu == worst]), luck)
    return Assertion(kind % 3, kind >= 3, label)
