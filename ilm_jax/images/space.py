"""Images as a space: a code is a row of the data.

The codes below `size` are the meanings, which look like their prototypes. Those above are the examples.
"""

import dataclasses

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PRNGKeyArray, UInt32

from ilm_jax.compiling.guards import require
from ilm_jax.images.data import Images
from ilm_jax.iterated.spaces import Bits, Codes, Space, Units
from ilm_jax.numerics import draws


@dataclasses.dataclass(frozen=True)
class Pictures(Space):
    """One sigmoid unit for each pixel."""

    data: Images

    @property
    def size(self) -> int:
        return len(self.data.facts)

    @property
    def length(self) -> int:  # type: ignore[override]
        return self.data.facts.shape[1]

    @property
    def base(self) -> int:  # type: ignore[override]
        return int(self.data.facts.max()) + 1

    @property
    def width(self) -> int:
        return self.data.width

    @property
    def examples(self) -> int:
        return self.size + int(self.data.counts.sum())

    def meaning_of(self, codes: Codes) -> Codes:
        owner = jnp.searchsorted(self.data.starts, codes.astype(jnp.int32), side="right") - 1
        return jnp.where(codes < self.size, codes, owner.astype(jnp.uint32))

    def symbols(self, codes: Codes) -> UInt32[Array, "*example position"]:
        return jnp.take(self.data.facts, self.meaning_of(codes), axis=0).astype(jnp.uint32)

    def embed(self, codes: Codes) -> Units:
        return jnp.take(self.data.rows, codes, axis=0, mode="clip")

    def probabilities(self, logits: Units) -> Units:
        return jax.nn.sigmoid(logits)

    def decide(self, logits: Units) -> Codes:
        """The meaning whose prototype is nearest, in squared error."""
        prototypes = self.embed(jnp.arange(self.size))
        overlap = jnp.tensordot(
            self.probabilities(logits), prototypes, (-1, -1), precision=lax.Precision.HIGHEST
        )
        distance = jnp.broadcast_to(jnp.square(prototypes).sum(-1), overlap.shape) - 2 * overlap
        return distance.argmin(-1).astype(jnp.uint32)

    def arranged(self, units: Units) -> Array:
        return units

    def cross_entropy(self, logits: Array, targets: Array) -> Array:
        return Bits(self.width).cross_entropy(logits, targets)

    def draw_from(
        self, key: PRNGKeyArray, meanings: Array, listed: Array | int, count: Array | int, capacity: int
    ) -> UInt32[Array, "{capacity}"]:
        """`count` examples, without replacement, from all those of the first `listed` of some meanings."""
        counts = jnp.where(jnp.arange(len(meanings)) < listed, jnp.take(self.data.counts, meanings), 0)
        ends = counts.cumsum()
        require(
            count <= ends[-1],
            "More images are wanted than their meanings have: lower `pairs` or `auto_size`.",
        )
        places = draws.distinct(key, ends[-1], count, capacity).astype(jnp.int32)
        owners = jnp.searchsorted(ends, places, side="right")
        first_rows = jnp.take(self.data.starts, meanings[owners])
        return (first_rows + places - (ends - counts)[owners]).astype(jnp.uint32)

    def draw_one_of_each(self, key: PRNGKeyArray, meanings: UInt32[Array, "meaning"]) -> Codes:
        places = draws.up_to(key, jnp.take(self.data.counts, meanings) - 1, len(meanings))
        return jnp.take(self.data.starts, meanings).astype(jnp.uint32) + places
