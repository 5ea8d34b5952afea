"""Choosing the transformation of `Learner.train` that suits the networks and the device."""

from collections.abc import Callable
from typing import Any

from ilm_jax.model import Target
from ilm_jax.numerics.accelerators import in_kernel, side_by_side
from ilm_jax.numerics.tiles import in_lanes, in_tiles
from ilm_jax.numerics.wide import one_at_a_time


def tuned(train: Callable[..., Any], is_wide: bool, hardware: Target) -> Callable[..., Any]:
    """The same function, which trains all the pupils of a `vmap` together."""
    if hardware.kernel == "pallas":
        return in_kernel(train, interpret=hardware.on_cpu)
    if hardware.on_cpu:
        return one_at_a_time(train) if is_wide else in_tiles(train)
    return side_by_side(train) if is_wide else in_lanes(train)
