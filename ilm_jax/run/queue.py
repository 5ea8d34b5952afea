"""Which lineages run next, and how far.

Lineages are sorted by cost into cohorts, which finish one after another, so that a checkpoint holds
only a few states. Within a cohort, those at the same time are batched afresh for every chunk, so
that stopped lineages leave no idle lanes.
"""

import math
from typing import NamedTuple

import numpy as np

from ilm_jax.run.chunk import Span
from ilm_jax.run.engine import Engine
from ilm_jax.store.ledger import NOT_STARTED, Ledger

_CHUNK_SECONDS = (0.4, 6.0)
"""Long enough to hide the cost of a call, and short enough that a signal wastes little."""
_FEW_STEPS = 6
"""Within a chunk, a measurement can reuse the work of the one before."""
_BATCHES_PER_WORKER = 16
_GROWTH = 8
_SPANS_BETWEEN_REGROUPING = 4
_MOST_COMPILING = 4
"""Each takes a few hundred megabytes."""
_MOST_OPEN = 40
"""A program holds up to a thousand memory mappings, and Linux allows a process 65,530."""


class Job(NamedTuple):
    engine: Engine
    cohort: int
    lineages: np.ndarray
    spans: list[Span]


class Queue:
    def __init__(self, ledger: Ledger, engines: list[Engine], workers: int, host: int, hosts: int):
        self._ledger = ledger
        self.costs = np.zeros(len(ledger.reached))
        """The relative cost of each lineage's steps, or 0 if it is not this host's to run."""
        self._engines: list[Engine] = []
        self._waiting: dict[tuple[int, int], np.ndarray] = {}
        self._stops: dict[tuple[int, int], int] = {}
        self._pace: dict[Engine, tuple[float, int]] = {}
        self._unfinished: dict[Engine, int] = {}
        self._open: set[Engine] = set()
        for engine in engines:
            lineages = ledger.lineages(engine.group.points)
            self.costs[lineages[host::hosts]] = np.repeat(engine.group.costs, ledger.request.replicates)[
                host::hosts
            ]
            lineages = self._by_cost(lineages[host::hosts])
            lineages = lineages[~ledger.finished(lineages)]
            self._unfinished[engine] = len(lineages)
            size = engine.shape.width * workers * _BATCHES_PER_WORKER
            for start in range(0, len(lineages), size):
                self._engines.append(engine)
                self._add(len(self._engines) - 1, lineages[start : start + size])

    def take(self) -> Job | None:
        if (key := self._next()) is None:
            return None
        cohort, time = key
        engine, waiting = self._engines[cohort], self._waiting.pop(key)
        count = math.ceil(len(waiting) / math.ceil(len(waiting) / engine.shape.width))
        if count < len(waiting):
            self._waiting[key] = waiting[count:]
        if key not in self._stops:
            self._stops[key] = self._choose_stop(cohort, time, self.costs[waiting[0]])
        return Job(engine, cohort, waiting[:count], self._spans(time, self._stops[key]))

    def give_back(self, job: Job, seconds: float) -> None:
        steps = max(1, job.spans[-1].stop - job.spans[0].start)
        self._pace[job.engine] = (seconds / (steps * self.costs[job.lineages[0]]), steps)
        finished = self._ledger.finished(job.lineages)
        self._add(job.cohort, job.lineages[~finished])
        self._unfinished[job.engine] -= finished.sum()
        if not self._unfinished[job.engine]:
            self._open.remove(job.engine)
            job.engine.release()

    def _next(self) -> tuple[int, int] | None:
        """The earliest cohort that can run. A worker compiles a later one rather than wait for a program."""
        compiling = sum(engine.is_compiling for engine in self._open)
        may_open = compiling < _MOST_COMPILING and len(self._open) < _MOST_OPEN
        for key in sorted(self._waiting):
            engine = self._engines[key[0]]
            if not engine.is_compiling if engine in self._open else may_open:
                self._open.add(engine)
                return key
        return None

    def _add(self, cohort: int, lineages: np.ndarray) -> None:
        times = self._ledger.reached[lineages]
        for time in np.unique(times).tolist():
            already = self._waiting.get((cohort, time), lineages[:0])
            self._waiting[cohort, time] = self._by_cost(np.concatenate([already, lineages[times == time]]))

    def _by_cost(self, lineages: np.ndarray) -> np.ndarray:
        return lineages[np.argsort(-self.costs[lineages], kind="stable")]

    def _choose_stop(self, cohort: int, time: int, cost: float) -> int:
        engine, request = self._engines[cohort], self._ledger.request
        steps = 1
        if engine in self._pace:
            seconds_per_cost, last_steps = self._pace[engine]
            step_seconds = seconds_per_cost * cost
            seconds = np.clip(_FEW_STEPS * step_seconds, *_CHUNK_SECONDS)
            steps = int(np.clip(round(seconds / step_seconds), 1, _GROWTH * last_steps))
        spans = engine.shape.spans - 1
        if request.stop_at_goal:
            spans = min(spans, _SPANS_BETWEEN_REGROUPING)
        # Stop where others of the cohort wait, to join them.
        joins = [later for other, later in self._waiting if other == cohort and later > time]
        start = max(time, 0)
        return min(
            start + steps + -steps % engine.shape.block,
            (start // request.measure_every + spans) * request.measure_every,
            request.length,
            *joins,
        )

    def _spans(self, time: int, stop: int) -> list[Span]:
        measured = self._ledger.times[self._ledger.records_by(time) : self._ledger.records_by(stop)].tolist()
        stops = measured if stop in measured else [*measured, stop]
        starts = [0 if time == NOT_STARTED else time, *stops]
        return [Span(start, end, end in measured) for start, end in zip(starts, stops, strict=False)]
