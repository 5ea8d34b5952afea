"""Integrating 1 / Z(t), where Z is constant between one label's appropriateness and the next."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from ilm_jax.numerics.folds import computed_once, fold, fold_rows, row

_MOST_COMPARED_PAIRWISE = 192


class Bands:
    """The levels from 0 to 1, cut into bands at each appropriateness."""

    def __init__(
        self,
        mu: Float[Array, "hedge label dialogue"],
        z: Callable[[list[Array]], Array],
        z_above_all: ArrayLike,
    ):
        hedges, labels = mu.shape[:2]
        cut = _cut_by_comparing if hedges * labels <= _MOST_COMPARED_PAIRWISE else _cut_by_sorting
        self._tops, bottoms, reaching = cut(computed_once(mu.reshape(hedges * labels, -1)), labels)
        self._integrals = computed_once(_ratio(self._tops - bottoms, z(reaching)))
        self._highest_integral = _ratio(1 - fold_rows(jnp.maximum, self._tops), z_above_all)

    def integral_below(self, levels: Float[Array, "*some dialogue"]) -> Array:
        """From 0 up to each level, which must be one of the appropriatenesses."""
        return self._sum_where(jnp.less_equal, levels, None)

    def integral_above(self, levels: Float[Array, "*some dialogue"]) -> Array:
        return self._sum_where(jnp.greater, levels, self._highest_integral)

    def _sum_where(
        self, compare: Callable[[Array, Array], Array], levels: Array, start: Array | None
    ) -> Array:
        rows = levels.reshape(-1, levels.shape[-1])

        def band(i: Array | int) -> Array:
            return jnp.where(compare(row(self._tops, i)[None], rows), row(self._integrals, i)[None], 0)

        first = None if start is None else jnp.broadcast_to(start, rows.shape)
        return computed_once(fold(jnp.add, band, len(self._tops), first)).reshape(levels.shape)


def _cut_by_comparing(tops: Array, labels: int) -> tuple[Array, Array, list[Array]]:
    """Each band's top and bottom and, for each hedge, how many labels reach its top.

    Comparing all pairs vectorises across dialogues, and sorting does not.
    """
    # Positive floats are in the same order as their bits. Doubling those leaves room to break ties.
    ordinal = computed_once(2 * lax.bitcast_convert_type(tops, jnp.uint32))

    def drop_to(i: Array | int) -> Array:
        # The subtraction is unsigned, so a level above this one gives a huge drop and is never the nearest.
        # Among equal levels, one band gets the whole width and the others get none.
        return ordinal - row(ordinal, i)[None] - (i >= jnp.arange(len(tops))[:, None]).astype(jnp.uint32)

    def count_reaching(first: int) -> Array:
        return fold(jnp.add, lambda i: (row(tops, first + i)[None] >= tops).astype(jnp.float32), labels)

    drop = fold(jnp.minimum, drop_to, len(tops))
    bottoms = jnp.where(drop < ordinal, lax.bitcast_convert_type((ordinal - drop) >> 1, jnp.float32), 0)
    return tops, computed_once(bottoms), list(map(count_reaching, range(0, len(tops), labels)))


def _cut_by_sorting(tops: Array, labels: int) -> tuple[Array, Array, list[Array]]:
    tops, hedge_of = lax.sort_key_val(tops, lax.broadcasted_iota(jnp.int32, tops.shape, 0) // labels, 0)
    hedges = range(len(tops) // labels)
    reaching = [lax.cumsum((hedge_of == hedge).astype(jnp.int32), 0, reverse=True) for hedge in hedges]
    return tops, jnp.pad(tops[:-1], [(1, 0), (0, 0)]), [count.astype(jnp.float32) for count in reaching]


def _ratio(width: Array, z: ArrayLike) -> Array:
    """Z is 0 only where nothing that can be asserted is appropriate."""
    return jnp.where(jnp.greater(z, 0), width / z, 0)
