"""What is settled once for a whole batch of chains: the lengths of its arrays, and the way to train it."""

import math
from typing import NamedTuple

import jax

from ilm_jax.iterated.learning import Learner
from ilm_jax.iterated.lessons import Sizes
from ilm_jax.model import Target

_LARGEST_IN_LANES = 2**12
"""With a layer of this many weights, a pupil takes as long alone as it does in a full tile of lanes."""


class Layout(NamedTuple):
    capacity: Sizes
    weights: int
    """How many an agent has."""
    is_wide: bool
    """True if a layer is wide enough to train one pupil at a time."""
    has_noise: bool
    """If no lineage has any, the program leaves the channel out."""
    has_zipf: bool
    all_have_zipf: bool

    def allowing_any(self, *settings: str) -> "Layout":
        """The layout for lineages whose values of these settings are not known."""
        layout = self._replace(has_noise=True) if "noise" in settings else self
        return layout._replace(has_zipf=True, all_have_zipf=False) if "zipf" in settings else layout


def lay_out(
    learner: Learner, sizes: list[Sizes], noises: list[float], zipfs: list[float], hardware: Target
) -> Layout:
    bottleneck, epochs, auto_size, auto_steps = (
        max(1, *map(int, column)) for column in zip(*sizes, strict=True)
    )
    # Round sizes let a run with a slightly different bottleneck reuse the compiled program.
    # An accelerator's loops run over the padding too, so it gets less.
    unit = padded_width(bottleneck) if hardware.on_cpu else max(1, padded_width(bottleneck) // 16)
    capacity = Sizes(bottleneck + -bottleneck % unit, epochs, padded_width(auto_size), auto_steps)
    networks = learner.trained_networks().values()
    shapes = [jax.eval_shape(network.naive_weights, jax.random.key(0)) for network in networks]
    counts = [math.prod(leaf.shape) for leaf in jax.tree.leaves(shapes)]
    return Layout(
        capacity,
        sum(counts),
        max(counts, default=0) > _LARGEST_IN_LANES,
        _any(noises),
        _any(zipfs),
        all(isinstance(zipf, float) and zipf > 0 for zipf in zipfs),
    )


def _any(values: list[float]) -> bool:
    return any(isinstance(value, jax.core.Tracer) or value > 0 for value in values)


def padded_width(units: int) -> int:
    """The next power of two."""
    return 1 << (units - 1).bit_length()
