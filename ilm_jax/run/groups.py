"""Points of a scan that share their static settings, and so one compiled program."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import cast

import jax
import numpy as np
from jaxtyping import Array, PyTree

from ilm_jax.baseline import Mapper, Means, Sampler, settings_digest
from ilm_jax.compiling.tracing import (
    LruCache,
    Program,
    TraceContext,
    Traced,
    call_afresh,
    path_name,
    signature,
)
from ilm_jax.errors import SettingError
from ilm_jax.hints import Hints, Report
from ilm_jax.model import (
    Model,
    form_of,
    is_built_in,
    is_released,
    model_name,
    static_part,
    target_of,
    unstacked,
    with_target,
)
from ilm_jax.run.command_cache import cached, is_open
from ilm_jax.run.model_trace import ModelTrace, TraceSummary, explaining_tracers, summarise_trace, trace_model
from ilm_jax.store.manifest import GroupRecord

_second_traces: LruCache[dict[str, str]] = LruCache(1024)


class TraceCache:
    """Those of one call of `simulate`. Nothing traced before it is trusted."""

    def __init__(self) -> None:
        self.context = TraceContext()
        self.summaries: dict[Hashable, TraceSummary] = {}
        self.recent: LruCache[ModelTrace] = LruCache(8)
        """They take megabytes each, and are quick to make again."""


@dataclasses.dataclass
class PointGroup:
    points: np.ndarray
    """Their numbers in the scan."""
    models: Model
    """All of them, stacked."""
    traces: TraceCache

    @functools.cached_property
    def model(self) -> Model:
        """The first of them."""
        return unstacked(self.models, 0)

    @functools.cached_property
    def hints(self) -> Hints:
        return self.model.hints()

    @functools.cached_property
    def report(self) -> Report:
        return self.model.report()

    @functools.cached_property
    def costs(self) -> np.ndarray:
        costs = [unstacked(self.models, place).hints().cost for place in range(len(self.points))]
        return np.maximum(np.array(costs, float), 1e-9)

    @property
    def summary(self) -> TraceSummary:
        if self._key not in self.traces.summaries:
            self.traces.summaries[self._key] = cached(self._description(), self._fresh_summary)
        return self.traces.summaries[self._key]

    def traced(self) -> ModelTrace:
        return self.traces.recent.get(self._key, self._trace)

    def digests(self) -> dict[str, str]:
        """Of everything that decides these points' results."""
        return self.summary.digests | {"stack": settings_digest(self.models, self.summary.used)}

    def placed(self, platform: str, kernel: str) -> "PointGroup":
        target = target_of(self.models)
        if (target.platform, target.kernel) == (platform, kernel):
            return self
        return dataclasses.replace(self, models=with_target(self.models, platform=platform, kernel=kernel))

    def attachments(self) -> dict[str, str]:
        key = (description := self._description()) and (description, repr(self.model), "attachments")
        with self.traces.context.tracing():
            return dict(cached(key, self.report.attachments))

    def call(self, function: Callable[..., Array], *arguments: PyTree) -> np.ndarray:
        """Runs a function of these models, compiled. A later command need not trace it again."""
        description, device = self._description(), jax.local_devices()[0]
        if not (is_open() and description and self.is_cacheable and device.platform == "cpu"):
            return np.asarray(call_afresh(function, *arguments))
        key = description, function.__qualname__, signature(*arguments)
        program = cached(key, lambda: Program.to_pickle(Traced(function, *arguments), device, *arguments))
        return np.asarray(program(*arguments)[0])

    def baseline_keys(self) -> list[str]:
        """For each point, a name that is the same for those with the same baseline."""
        used, places = self.summary.used_by_baseline, range(len(self.points))
        if not settings_digest(self.models, used):
            return [""] * len(places)
        return [settings_digest(self._member(place), used) for place in places]

    def add_baselines(self, group_record: GroupRecord, mapper: Mapper = map) -> None:
        """Computes those that are still missing."""
        missing = {
            key: place
            for place, key in enumerate(group_record.baseline_keys)
            if key not in group_record.baselines
        }
        sampler = functools.cache(lambda: cast(Sampler, self.traced().sampler))

        def means(key: str, place: int) -> Means:
            digest = self.summary.digests["baseline"]
            return cached((digest, key), lambda: sampler().means(self._member(place), mapper))

        if self.summary.baseline_names:
            group_record.baselines = group_record.baselines | {
                key: means(key, place) for key, place in missing.items()
            }

    def _member(self, place: int) -> Model:
        return jax.tree.map(lambda leaf: leaf[place], self.models)

    @functools.cached_property
    def _key(self) -> Hashable:
        return form_of(self._member(0)), signature(self._member(0))

    @property
    def is_cacheable(self) -> bool:
        """Whether its program is worth keeping whole, and depends only on what the cache's keys cover."""
        return is_built_in(self.model) and not (self.summary.has_large_constants or self.summary.calls_python)

    def _description(self) -> object:
        """All that the trace depends on beside the code, if every static setting is a word or a number."""
        structure = static_part(self.models)
        is_plain = all(value is None or type(value) in (str, int, float, bool) for value in structure.values)
        if not (is_plain and is_built_in(self.model)):
            return None
        return type(self.models), is_released(self.model), structure, signature(self._member(0))

    def _fresh_summary(self) -> TraceSummary:
        self.traced()
        return self.traces.summaries[self._key]

    def _trace(self) -> ModelTrace:
        traced, now = self._trace_in(self.traces.context)
        others = [self.traces.summaries.setdefault(self._key, now).digests]
        if not is_released(self.model):
            # A draw from NumPy would be made once, and then be a constant. A second trace shows that.
            others.append(
                _second_traces.get(str(now.digests), lambda: self._trace_in(TraceContext())[1].digests)
            )
        if any(digests != now.digests for digests in others):
            raise SettingError(
                f"{model_name(self.model)} computes something else each time that it is traced: "
                "take all its randomness from the key, and leave its code alone during a run."
            )
        return traced

    def _trace_in(self, context: TraceContext) -> tuple[ModelTrace, TraceSummary]:
        with context.tracing(), explaining_tracers():
            traced = trace_model(self.model, self._member(0))
            return traced, summarise_trace(traced, self.model, self.report)


def make_group(
    models: Sequence[Model], points: Sequence[int], platform: str, traces: TraceCache
) -> PointGroup:
    """`models` are resolved already."""
    members = [with_target(models[point], platform=platform, is_resolved=True) for point in points]
    stacked = jax.tree.map_with_path(_numeric, type(members[0]).stack(members))
    return PointGroup(np.array(points), with_target(stacked, platform=platform, kernel="xla"), traces)


def _numeric(path: tuple[object, ...], leaf: np.ndarray) -> np.ndarray:
    leaf, name = np.asarray(leaf), path_name(path)
    is_whole = leaf.dtype.kind in "iu" or all(isinstance(value, int) for value in leaf.flat)
    if not is_whole and leaf.dtype.kind not in "bf":
        raise SettingError(f"The setting `{name}` is not a number: declare it with static=True.")
    dtype = jax.dtypes.canonicalize_dtype(int if leaf.dtype == object else leaf.dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        for value in leaf[(leaf < limits.min) | (leaf > limits.max)][:1]:
            raise SettingError(
                f"`{name}={value}` is too large for a traced integer, which stops at {limits.max}: "
                "make the setting a float, or declare it with static=True."
            )
    # A number too large for float32 becomes infinite, and is reported as divergence.
    with np.errstate(over="ignore"):
        return leaf.astype(dtype)
