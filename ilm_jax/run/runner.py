"""The loop that keeps every worker busy, shows progress, saves, and answers signals."""

import contextlib
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np
from tqdm import tqdm

from ilm_jax.errors import Interrupted
from ilm_jax.run.engine import Outcome
from ilm_jax.run.queue import Job, Queue
from ilm_jax.store.ledger import Ledger

_POLL_SECONDS = 0.1
_GRACE_SECONDS = 1.0
"""How long a signal waits for the chunks in flight."""


def run(
    ledger: Ledger,
    queue: Queue,
    workers: list[Any],
    save: Callable[[], None] | None,
    save_seconds: float,
    progress: bool,
) -> None:
    idle = list(workers)
    running: dict[Future[Outcome], tuple[Job, Any]] = {}
    pool = ThreadPoolExecutor(len(workers), "ilm-worker")

    def work_left(lineages: np.ndarray) -> float:
        steps = np.where(ledger.finished(lineages), 0, ledger.request.length - ledger.reached[lineages])
        return float(steps @ queue.costs[lineages])

    def collect(done: set[Future[Outcome]]) -> None:
        for future in done:
            job, device = running.pop(future)
            outcome, before = future.result(), work_left(job.lineages)
            ledger.write(job.lineages[outcome.members], outcome.times, outcome.records, job.engine.labels)
            ledger.states[job.lineages, : outcome.states.shape[1]] = outcome.states
            ledger.reached[job.lineages] = outcome.reached
            queue.give_back(job, outcome.seconds)
            idle.append(device)
            bar.update(min(before - work_left(job.lineages), total - bar.n))

    total = work_left(np.arange(len(ledger.reached)))
    with (
        _progress_bar(total, progress) as bar,
        _deferred_signals(save is not None) as signals,
    ):
        last_save = time.monotonic()
        try:
            while not signals:
                while idle and (job := queue.take()):
                    device = idle.pop(0)
                    running[
                        pool.submit(
                            job.engine.run, job.lineages, ledger.states[job.lineages], job.spans, device
                        )
                    ] = job, device
                if not running:
                    break
                if save and time.monotonic() - last_save >= save_seconds:
                    save()
                    last_save = time.monotonic()
                collect(wait(running, _POLL_SECONDS, FIRST_COMPLETED).done)
            collect(wait(running, _GRACE_SECONDS).done)
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            # Whatever ended the loop, the finished work is worth keeping.
            if save:
                save()
    if signals:
        raise Interrupted("Stopped, and saved. Run the same command again to resume.", signals[0])


def _progress_bar(total: float, shown: bool) -> tqdm:
    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(
        total=total,
        disable=not (shown and total),
        leave=False,
        smoothing=0.05,
        mininterval=0.2 if watched else 10,
        bar_format="{percentage:3.0f}%|{bar:30}| {elapsed} so far, {remaining} left",
    )


@contextlib.contextmanager
def _deferred_signals(wanted: bool) -> Iterator[list[int]]:
    """Collects SIGINT and SIGTERM, so that the loop stops between chunks."""
    received: list[int] = []
    numbers = (
        (signal.SIGINT, signal.SIGTERM)
        if wanted and threading.current_thread() is threading.main_thread()
        else ()
    )
    previous = {
        number: signal.signal(number, lambda number, _: received.append(number)) for number in numbers
    }
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
