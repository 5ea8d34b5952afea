"""The loop that keeps every worker busy, shows progress, and saves."""

import sys
import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, wait

import numpy as np
from tqdm import tqdm

from ilm_jax.errors import tell
from ilm_jax.numerics.threads import Threads
from ilm_jax.run.engine import Engine, Outcome
from ilm_jax.run.hosts import Team
from ilm_jax.run.plan import Plan
from ilm_jax.run.queue import Job, Queue
from ilm_jax.store.ledger import Ledger

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 1.0
"""How long a signal waits for the chunks in flight."""
_LOG_SECONDS = (10, 600)
"""The shortest and longest gaps between lines of progress in a log file."""


def run(
    plan: Plan,
    ledger: Ledger,
    team: Team,
    progress: bool,
    save: Callable[[], None] = lambda: None,
    save_seconds: float = float("inf"),
) -> None:
    """Runs this host's unfinished lineages, until they are done or the team is told to stop."""
    workers = plan.machine.workers
    # Each worker may wait on a baseline, which takes one helper and maps over the rest.
    helpers = Threads(len(workers) + 1)
    pool = Threads(len(workers))
    parts = zip(plan.groups, plan.manifest.groups, plan.shapes, strict=True)
    engines = [
        Engine(group, group_record, shape, ledger.request, helpers) for group, group_record, shape in parts
    ]
    queue = Queue(ledger, engines, len(workers), team.host, team.size)
    idle = list(workers)
    running: dict[Future[Outcome], tuple[Job, object]] = {}

    def work_left(lineages: np.ndarray) -> float:
        return float(ledger.steps_left(lineages) @ queue.costs[lineages])

    def collect(done: set[Future[Outcome]]) -> None:
        for future in done:
            job, device = running.pop(future)
            outcome, before = future.result(), work_left(job.lineages)
            ledger.write(job.lineages[outcome.members], outcome.times, outcome.records, job.engine.labels)
            ledger.states[job.lineages, : outcome.states.shape[1]] = outcome.states
            ledger.reached[job.lineages] = outcome.reached
            queue.give_back(job, outcome.seconds)
            idle.append(device)
            meter.add(before - work_left(job.lineages))

    meter = _Meter(work_left(np.arange(len(ledger.reached))), progress)
    last_save = time.monotonic()
    try:
        while not team.stop_signal():
            while idle and (job := queue.take()):
                job.engine.start()
                device, states = idle.pop(0), ledger.states[job.lineages]
                running[pool.submit(job.engine.run, job.lineages, states, job.spans, device)] = job, device
            if not running:
                break
            if time.monotonic() - last_save >= save_seconds:
                save()
                last_save = time.monotonic()
            # A worker may be idle only because a program is not ready yet.
            collect(wait(running, _POLL_SECONDS / (5 if idle else 1), FIRST_COMPLETED).done)
        collect(wait(running, _GRACE_SECONDS).done)
    finally:
        meter.close()
        for executor in (pool, helpers):
            executor.shutdown()
        # Whatever ended the loop, the finished work is worth keeping.
        save()


class _Meter:
    """A bar where someone is watching, and whole lines, ever more seldom, in a log file."""

    def __init__(self, total: float, shown: bool):
        watched = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._total, self._done, self._logs = total, 0.0, shown and not watched
        self._started = time.monotonic()
        self._next_line: float = _LOG_SECONDS[0]
        self._bar = tqdm(
            total=total,
            disable=not (shown and watched and total),
            leave=False,
            smoothing=0.05,
            mininterval=0.2,
            bar_format="{percentage:3.0f}%|{bar:30}| {elapsed} so far, {remaining} left",
        )

    def add(self, work: float) -> None:
        work = min(work, self._total - self._done)
        self._done += work
        self._bar.update(work)
        elapsed = time.monotonic() - self._started
        if self._logs and elapsed >= self._next_line:
            line = "{percentage:.0f}% done: {elapsed} so far, {remaining} left"
            tell(tqdm.format_meter(self._done, self._total, elapsed, bar_format=line))
            self._next_line = elapsed + float(np.clip(elapsed / 10, *_LOG_SECONDS))

    def close(self) -> None:
        self._bar.close()
