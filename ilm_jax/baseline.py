"""The means that a model's `Hints.baseline` asks for."""

from collections.abc import Callable, Iterable

import jax
import numpy as np

from ilm_jax import compiler
from ilm_jax.hints import Measures
from ilm_jax.model import Model, prepared

Mapper = Callable[[Callable[[int], Measures], Iterable[int]], Iterable[Measures]]


def baseline_means(model: Model, mapper: Mapper = map) -> dict[str, float]:
    """The mean of each value over all the draws. Pass a thread pool's `map` to use several cores."""
    model = prepared(model)
    baseline = model.hints().baseline
    if baseline is None:
        return {}
    sample = compiler.jit(lambda model, number: baseline.sample(model, number))
    sample(model, 0)
    draws = list(mapper(lambda number: jax.device_get(sample(model, number)), range(baseline.draws)))
    return {name: float(np.mean([draw[name] for draw in draws], dtype=np.float64)) for name in draws[0]}
