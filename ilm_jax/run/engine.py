"""Running one group's batches on a device: compiling once, packing the inputs, unpacking the outputs."""

import threading
import time
from concurrent.futures import Executor, Future
from typing import Any, NamedTuple

import jax
import numpy as np

from ilm_jax.baseline import baseline_means
from ilm_jax.compiler import compiler_options
from ilm_jax.keys import streams
from ilm_jax.run import chunk
from ilm_jax.run.groups import Group, pack_states, unpack_states
from ilm_jax.run.sizing import BatchShape
from ilm_jax.store.manifest import GroupFacts, Request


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
        self, group: Group, facts: GroupFacts, shape: BatchShape, request: Request, helpers: Executor
    ):
        self.group, self.facts, self.shape, self.request = group, facts, shape, request
        self.labels = {dim: labels for dims in group.record.values() for dim, labels in dims.items()}
        self._helpers = helpers
        self._baseline: Future[dict[str, float]] | None = None
        self._programs: dict[Any, Any] = {}
        self._compiling = threading.Lock()

    def run(self, lineages: np.ndarray, states: np.ndarray, spans: list[chunk.Span], device: Any) -> Outcome:
        batch, schedule = jax.device_put(self.inputs(lineages, states, spans), device)
        stop_at_goal = np.bool_(self.request.stop_at_goal)
        with self._compiling:
            if self.facts.baseline is None and self._baseline is None:
                self._baseline = self._start_baseline()
            if device not in self._programs:
                blank = self.group.blank_baseline()
                self._programs[device] = _compile(
                    self.group.advance,
                    (batch, schedule, blank, stop_at_goal),
                    self.shape.measure_batch,
                    device,
                )
        if self._baseline is not None:
            self.facts.baseline = self._baseline.result()
        baseline = {name: np.float32(value) for name, value in (self.facts.baseline or {}).items()}

        started = time.perf_counter()
        new_states, records, reached = jax.device_get(
            self._programs[device](batch, schedule, baseline, stop_at_goal)
        )
        seconds = time.perf_counter() - started
        rows, members = np.nonzero(~np.isnan(records[chunk.DIVERGED]))
        times = np.array([span.stop for span in spans])[rows]
        records = {name: values[rows, members] for name, values in records.items()}
        count = len(lineages)
        return Outcome(
            pack_states(jax.tree.leaves(new_states))[:count],
            reached[:count],
            members,
            times,
            records,
            seconds,
        )

    def inputs(
        self, lineages: np.ndarray, states: np.ndarray, spans: list[chunk.Span]
    ) -> tuple[chunk.Batch, chunk.Span]:
        """Pads to the program's fixed sizes, with copies of the last lineage and with empty spans."""
        lanes = np.arange(self.shape.width)
        member = np.minimum(lanes, len(lineages) - 1)
        points, replicates = np.divmod(lineages[member], self.request.replicates)
        places = np.searchsorted(self.group.points, points)
        keys = streams(self.request.seed, replicates.astype(np.int32))
        batch = chunk.Batch(
            jax.tree.map(lambda leaf: leaf[places], self.group.models),
            keys._replace(seed_words=np.tile(keys.seed_words, (len(lanes), 1))),
            jax.tree.unflatten(
                jax.tree.structure(self.group.state), unpack_states(states[member], self.group.layout)
            ),
            lanes < len(lineages),  # type: ignore[arg-type]
        )
        start, stop, measured = np.array(
            spans + [chunk.Span(0, 0, False)] * (self.shape.spans - len(spans)), np.int32
        ).T
        return batch, chunk.Span(start, stop, measured == 1)

    def _start_baseline(self) -> Future[dict[str, float]]:
        """Computes it on the other cores while the main program compiles."""
        return self._helpers.submit(baseline_means, self.group.model, self._helpers.map)


def _compile(advance: Any, arguments: tuple[Any, ...], measure_batch: int, device: Any) -> Any:
    return advance.lower(*arguments, measure_batch=measure_batch).compile(compiler_options(device.platform))
