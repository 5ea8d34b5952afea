"""The means that a model's `bias_correction` asks for."""

import functools
from collections.abc import Callable, Iterable

import jax
import loky
import numpy as np
from jaxtyping import Array

from ilm_jax.compiling.fingerprint import array_digest, hashed
from ilm_jax.compiling.tracing import LruCache, Program, TraceContext, Traced, path_name
from ilm_jax.hints import Baseline
from ilm_jax.model import Model, prepared
from ilm_jax.numerics.threads import Threads

Means = dict[str, float]
Mapper = Callable[[Callable[[int], list[Array]], Iterable[int]], Iterable[list[Array]]]

_known: LruCache[Means] = LruCache(4096)


def baseline_means(model: Model) -> Means:
    """The mean of each value over all the draws."""
    model = prepared(model)
    baseline = model.bias_correction()
    if baseline is None:
        return {}
    with TraceContext().tracing():
        sampler = Sampler(baseline, model)
    with Threads(loky.cpu_count()) as pool:
        return sampler.means(model, pool.map)


class Sampler:
    """A baseline, traced. It serves every model that differs from this one only in traced settings."""

    def __init__(self, baseline: Baseline, model: Model):
        self._draws, self._example = baseline.draws, model
        self._traced = Traced(baseline.sample, model, np.int32(0))
        self.names = sorted(self._traced.shapes)
        fingerprint = self._traced.identify()
        self.fingerprint = fingerprint._replace(digest=hashed(fingerprint.digest, baseline.draws))

    def means(self, model: Model, mapper: Mapper) -> Means:
        def compute() -> Means:
            program = self._program
            draws = mapper(
                lambda number: jax.device_get(program(model, np.int32(number))), range(self._draws)
            )
            by_name = zip(self.names, zip(*draws, strict=True), strict=True)
            return {name: float(np.mean(values, dtype=np.float64)) for name, values in by_name}

        digest, used, calls_python = self.fingerprint
        return (
            compute() if calls_python else dict(_known.get((digest, settings_digest(model, used)), compute))
        )

    @functools.cached_property
    def _program(self) -> Program:
        return Program(self._traced).compile(self._example, np.int32(0))


def settings_digest(model: Model, used: frozenset[str]) -> str:
    """Of those traced settings that a function of the model uses. It is empty if there are none."""
    leaves = [(path_name(path), leaf) for path, leaf in jax.tree.leaves_with_path((model,))]
    values = sorted((name, array_digest(leaf)) for name, leaf in leaves if name in used)
    return hashed(values) if values else ""
