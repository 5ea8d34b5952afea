"""Running one group's batches on a device: compiling once, packing the inputs, unpacking the outputs."""

import functools
import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, PyTree

from ilm_jax.compiling import guards
from ilm_jax.compiling.tracing import Program, Traced, leaf_names, programs, signature
from ilm_jax.errors import SettingError
from ilm_jax.numerics.keys import streams
from ilm_jax.run import chunk, command_cache
from ilm_jax.run.groups import PointGroup
from ilm_jax.run.machine import BatchShape
from ilm_jax.run.model_trace import ModelTrace, is_exact
from ilm_jax.store.manifest import DIVERGED, GroupRecord, Request
from ilm_jax.store.states import pack, unpack

_LARGEST_EXACT = 2**53


class Outcome(NamedTuple):
    states: np.ndarray
    reached: np.ndarray
    members: np.ndarray
    """For each record, its lineage's place in the batch."""
    times: np.ndarray
    records: dict[str, np.ndarray]
    seconds: float


class Engine:
    def __init__(
        self,
        group: PointGroup,
        group_record: GroupRecord,
        shape: BatchShape,
        request: Request,
        helpers: Executor,
    ):
        self.group, self.group_record, self.shape, self.request = group, group_record, shape, request
        self.labels = {name: recorded.labels for name, recorded in group.summary.record.items()}
        self._goal = request.goal if request.goal in self.labels else None
        self._helpers = helpers
        self._traced: ModelTrace | None = None
        self._baselines: Future[None] | None = None
        self._programs: dict[object, Callable[..., list[Array]]] = {}
        self._compiling = threading.Lock()

    def start(self) -> None:
        """Call this before `run`. It traces the model once, for both the baseline and the main program."""
        if self._baselines is None:
            # A command may find both on disk, and need no trace.
            self._traced = None if command_cache.is_open() else self.group.traced()
            # On the other cores, while the main program compiles.
            self._baselines = self._helpers.submit(
                self.group.add_baselines, self.group_record, self._helpers.map
            )

    @property
    def is_compiling(self) -> bool:
        return self._baselines is not None and not self._programs

    def release(self) -> None:
        self._traced, self._programs = None, {}

    def run(self, lineages: np.ndarray, states: np.ndarray, spans: list[chunk.Span], device: Any) -> Outcome:
        assert self._baselines is not None
        with self._compiling:
            if device not in self._programs:
                self._programs[device] = self._program(self.inputs(lineages, states, spans), device)
        self._baselines.result()
        inputs = jax.device_put(self.inputs(lineages, states, spans), device)
        started = time.perf_counter()
        arrays = jax.device_get(self._programs[device](*inputs))
        seconds = time.perf_counter() - started
        # The arrays are the states, the records by name, the times reached, and any failed checks.
        if messages := self.group.summary.messages:
            guards.raise_any(arrays.pop(), messages)
        reached = arrays.pop()

        layout, count = self.group_record.layout, len(lineages)
        by_path = {leaf.path: array[:count] for leaf, array in zip(layout, arrays, strict=False)}
        records = dict(zip(sorted(self.labels), arrays[len(layout) :], strict=True))
        rows, members = np.nonzero(~np.isnan(records[DIVERGED]))
        times = np.array([span.stop for span in spans])[rows]
        records = self._as_floats({name: values[rows, members] for name, values in records.items()}, times)
        return Outcome(pack(by_path, layout, count), reached[:count], members, times, records, seconds)

    def inputs(
        self, lineages: np.ndarray, states: np.ndarray, spans: list[chunk.Span]
    ) -> tuple[chunk.Lineages, chunk.Span, np.bool_]:
        """Pads to the program's fixed sizes, with copies of the last lineage and with empty spans."""
        lanes = np.arange(self.shape.width)
        member = np.minimum(lanes, len(lineages) - 1)
        points, replicates = np.divmod(lineages[member], self.request.replicates)
        places = np.searchsorted(self.group.points, points)
        keys = streams(self.request.seed, replicates.astype(np.int32))
        # The program is compiled before the baselines are known.
        means = [
            self.group_record.baselines.get(self.group_record.baseline_keys[place], {}) for place in places
        ]
        arrays: tuple[PyTree, ...] = (
            [leaf[places] for leaf in jax.tree.leaves(self.group.models)],
            keys._replace(seed_words=np.tile(keys.seed_words, (len(lanes), 1))),
            {
                name: np.array([one.get(name, np.nan) for one in means], np.float32)
                for name in self.group.summary.baseline_names
            },
            list(unpack(states[member], self.group_record.layout).values()),
            lanes < len(lineages),
        )
        start, stop, measured = np.array(
            spans + [chunk.Span(0, 0, False)] * (self.shape.spans - len(spans)), np.int32
        ).T
        return (
            chunk.Lineages(*arrays),
            chunk.Span(start, stop, measured == 1),
            np.bool_(self.request.stop_at_goal),
        )

    def trace(self, inputs: tuple[PyTree, ...]) -> Traced:
        """The whole program, for a batch."""
        traced = self._traced or self.group.traced()
        options = self._goal, bool(self.group.summary.messages), self.shape.measure_batch, self.shape.block
        with self.group.traces.context.tracing():
            return Traced(functools.partial(chunk.advance, traced, *options), *inputs)

    def _program(self, inputs: tuple[PyTree, ...], device: Any) -> Callable[..., list[Array]]:
        summary, batch = self.group.summary, (self.shape.measure_batch, self.shape.block)
        names = (*leaf_names(self.group.models), *(leaf.path for leaf in summary.layout))
        digests = *summary.digests.values(), summary.checks_digest
        key = (*digests, signature(*inputs), names, self._goal, *batch, device)

        def compile_it() -> Program:
            arguments = jax.device_put(inputs, device)
            if command_cache.is_open() and device.platform == "cpu" and self.group.is_cacheable:
                return command_cache.cached(
                    key, lambda: Program.to_pickle(self.trace(inputs), device, *arguments)
                )
            return Program(self.trace(inputs), device).compile(*arguments)

        return compile_it() if summary.calls_python else programs.get(key, compile_it)

    def _as_floats(self, records: dict[str, np.ndarray], times: np.ndarray) -> dict[str, np.ndarray]:
        """Gives integers the NaNs that floats already have."""
        for name, values in records.items():
            if not is_exact(values):
                continue
            if values.dtype.itemsize > 4 and ((values > _LARGEST_EXACT) | (values < -_LARGEST_EXACT)).any():
                raise SettingError(
                    f"The measure {name} is past 2^53, the largest exact integer: record two halves."
                )
            records[name] = values.astype(self.group.summary.record[name].variable.dtype)
            is_diagnostic = name in self.group.summary.diagnostic_names
            records[name][times == 0 if is_diagnostic else records[DIVERGED] == 1] = np.nan
        return records
