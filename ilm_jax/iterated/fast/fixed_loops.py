"""Training on an accelerator, in loops whose lengths are known when the program is compiled.

After each turn of any other loop, XLA copies a flag from the GPU to the host, and waits for it.
"""

import functools

from jaxtyping import Array

from ilm_jax.iterated.fast.lanes import LaneTraining, SharedLoops
from ilm_jax.iterated.lessons import Sizes


class FixedLoops(SharedLoops):
    """One pupil's training. Under `vmap`, its products become batched matrix products."""

    @functools.cached_property
    def longest(self) -> Sizes:
        return self.learner.capacity

    def turns(self, count: Array) -> Array | int:
        """The longest for one of the syllabus's sizes. A loop of any other count still works, but waits."""
        sizes = zip(self.syllabus.sizes, self.longest, strict=True)
        return next((most for size, most in sizes if size is count), super().turns(count))


class FixedLanes(FixedLoops, LaneTraining):
    """Many pupils' training, with the tuned operations."""
