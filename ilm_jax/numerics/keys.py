"""A lineage's random keys, which depend on the seed and the replicate number alone."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import PRNGKeyArray

from ilm_jax.numerics import draws

LARGEST_SEED = 2**63 - 1


class Streams(NamedTuple):
    """The keys that the driver hands to a model. With them, your own loop follows the same lineage."""

    seed_words: Any
    replicate: Any

    def init(self) -> PRNGKeyArray:
        return self._key(0)

    def step(self, time: Any) -> PRNGKeyArray:
        """For the step that leads to this time: 1 for the first."""
        return self._key(2 * time)

    def measure(self, time: Any) -> PRNGKeyArray:
        return self._key(2 * time + 1)

    def _key(self, label: Any) -> PRNGKeyArray:
        return draws.portable(draws.as_philox(self.seed_words), self.replicate, label)


def streams(seed: int, replicate: Any) -> Streams:
    return Streams(np.array(divmod(seed, 2**32), np.uint32), replicate)
