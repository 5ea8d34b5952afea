"""Meanings that come up unequally often: by Zipf's law, or by a user's own table.

Neither kind of draw touches every meaning.
"""

import functools
import hashlib
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray, UInt32

from ilm_jax.hints import Measures
from ilm_jax.iterated.generation import COMMON_MEANINGS, Generation
from ilm_jax.numerics import draws
from ilm_jax.numerics.folds import sum_rows

_LISTED_RANKS = 32
_LEADING_BITS = 10
"""How many of a rank's bits a float32 draw can be trusted to set evenly."""


class Zipf(NamedTuple):
    """Meaning number k, from 0, has the weight (k + 1)^-exponent."""

    size: int
    exponent: Array | float

    def weights(self, meanings: UInt32[Array, "meaning"]) -> Float[Array, "meaning"]:
        return jnp.exp(-self.exponent * jnp.log(meanings.astype(jnp.float32) + 1))

    def draw(self, key: PRNGKeyArray, count: int) -> UInt32[Array, "{count}"]:
        """With replacement. The commonest meanings' weights are listed, and the rest are integrated."""
        listed = min(self.size, _LISTED_RANKS)
        weights = self.weights(jnp.arange(listed, dtype=jnp.uint32))
        ends = sum_rows(jnp.triu(jnp.broadcast_to(weights[:, None], (listed, listed))))
        tail_weight, tail = self._tail(key, count) if self.size > listed else (0, np.uint32(listed - 1))
        level = draws.uniform(draws.substream(key, 0), count) * (ends[-1] + tail_weight)
        place = sum_rows((level[None] >= ends[:, None]).astype(jnp.uint32))
        return jnp.where(place < listed, place, tail)

    def _tail(self, key: PRNGKeyArray, count: int) -> tuple[Array, Array]:
        """The total weight of the meanings that are not listed, and draws from among them.

        Rank r has almost exactly the weight that x^-exponent has from r - 1/2 to r + 1/2.
        """
        start = _LISTED_RANKS + 0.5
        power = 1 - jnp.asarray(self.exponent)
        power = jnp.where(abs(power) < 1e-6, 1e-6, power)
        growth = jnp.expm1(power * np.float32(np.log((self.size + 0.5) / start)))
        x = start * jnp.exp(jnp.log1p(draws.uniform(draws.substream(key, 1), count) * growth) / power)
        largest = np.uint32(self.size - 1)
        meanings = jnp.clip(jnp.minimum(x - 0.5, 2.0**32 - 256).astype(jnp.uint32), _LISTED_RANKS, largest)
        if self.size > 2**_LEADING_BITS:
            # Neighbours this far out have all but equal weights, so the remaining bits are uniform.
            low = np.uint32(2**32 - 1) >> jnp.minimum(lax.clz(meanings) + _LEADING_BITS, 32)
            first = meanings & ~low
            meanings = first + draws.up_to(draws.substream(key, 2), jnp.minimum(low, largest - first), count)
        return jnp.exp(power * np.float32(np.log(start))) * growth / power, meanings


class Frequencies:
    """A weight for each meaning, in the meanings' order. Only their ratios matter."""

    def __init__(self, weights: np.ndarray, source: str | None = None):
        self.table = np.array(weights, np.float64)
        self.table.flags.writeable = False
        self.source = source
        """The file that they were read from, if any."""

    def weights(self, meanings: UInt32[Array, "meaning"]) -> Float[Array, "meaning"]:
        return jnp.asarray(self._shares)[meanings]

    def draw(self, key: PRNGKeyArray, count: int) -> UInt32[Array, "{count}"]:
        """With replacement, by a binary search of the running total. A weight of 0 is never drawn."""
        level = draws.up_to(key, self._ends[-1] - 1, count)
        return jnp.searchsorted(self._ends, level, side="right", method="scan_unrolled").astype(jnp.uint32)

    @functools.cached_property
    def fault(self) -> str | None:
        """Why these cannot be frequencies, if they cannot."""
        for problem, found in {
            "is missing or infinite": ~np.isfinite(self.table),
            "is negative": self.table < 0,
        }.items():
            if found.any():
                return f"{problem} for meaning {np.argmax(found)}"
        return None if self.table.any() else "is all zero"

    @functools.cached_property
    def _shares(self) -> np.ndarray:
        return (self.table / self.table.max()).astype(np.float32)

    @functools.cached_property
    def _ends(self) -> np.ndarray:
        totals = (self.table / self.table.max()).cumsum()
        return np.rint(totals / totals[-1] * (2**32 - 1)).astype(np.uint32)

    @functools.cached_property
    def _digest(self) -> str:
        return hashlib.sha256(self.table.astype("<f8").tobytes()).hexdigest()[:16]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Frequencies) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return f"frequencies {self._digest}"


def weighted_stability(now: Generation) -> Measures:
    """Stability, with each meaning counted as often as it comes up."""
    if (frequencies := now.chain.meaning_frequencies()) is None:
        return {}
    if sample := now.chain.measure_sample:
        now, weights = (
            now.at(frequencies.draw(draws.substream(now.key, COMMON_MEANINGS), sample)),
            jnp.ones(sample),
        )
    else:
        weights = frequencies.weights(now.meanings)

    def agreement(own: Array) -> Array:
        return 1 - ((own[None] != now.tutor_signals) * weights[None]).sum(1) / weights.sum()

    return {"weighted_stability": now.against_tutors(agreement, now.agent_signals)}
