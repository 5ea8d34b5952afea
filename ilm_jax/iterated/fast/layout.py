"""What is settled once for a whole batch of chains: the lengths of its arrays, and the way to train it."""

import math
from typing import NamedTuple

import jax

from ilm_jax.iterated.fast.recognise import as_stack
from ilm_jax.iterated.learning import Learner
from ilm_jax.iterated.lessons import Sizes

FEWEST_LANES = 16


class Layout(NamedTuple):
    capacity: Sizes
    weights: int
    """How many an agent has."""
    are_stacks: bool
    """Whether each network is a plain stack of dense layers, for which there are tuned operations."""
    is_wide: bool
    """Whether one pupil is work enough for a core's vector registers."""
    cpu_lanes: int
    """The most pupils whose weights stay in a core's cache together."""


def lay_out(learner: Learner, sizes: list[Sizes]) -> Layout:
    bottleneck, epochs, auto_size, auto_steps = (
        max(1, *map(int, column)) for column in zip(*sizes, strict=True)
    )
    # Round sizes let a run with a slightly different bottleneck reuse the compiled program.
    capacity = Sizes(padded_width(bottleneck), epochs, padded_width(auto_size), auto_steps)
    networks = learner.trained_networks().values()
    shapes = [jax.eval_shape(network.naive_weights, jax.random.key(0)) for network in networks]
    counts = [math.prod(leaf.shape) for leaf in jax.tree.leaves(shapes)]
    stacks = list(map(as_stack, networks))
    is_wide = all(stacks) and any(stack.is_wide for stack in stacks if stack)
    largest = max(counts, default=0)
    lanes = 1 if is_wide else 64 if largest <= 600 else 32 if largest <= 2000 else FEWEST_LANES
    return Layout(capacity, sum(counts), all(stacks), is_wide, lanes)


def padded_width(units: int) -> int:
    """The next power of two."""
    return 1 << (units - 1).bit_length()
