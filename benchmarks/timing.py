"""Timing, and printing one table."""

import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
from absl import app, logging

import ilm_jax as ilm
from ilm_jax.run import runner

# A process inherits its parent's peak memory, so a small one starts it.
_LAUNCHER = """
import resource, subprocess, sys
code = subprocess.run(sys.argv[1:], capture_output=True).returncode
print(code, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Process(NamedTuple):
    seconds: float
    gigabytes: float


def start(main: Callable[[], None]) -> None:
    logging.set_verbosity(logging.WARNING)
    app.run(lambda _: main())


def warm_seconds(work: Callable[[], Any], repeats: int = 3) -> float:
    """The quickest of some runs, after one that compiles."""
    jax.block_until_ready(work())
    return min(seconds(work) for _ in range(repeats))


def seconds(work: Callable[[], Any]) -> float:
    started = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - started


def simulate_seconds(model: ilm.Model, repeats: int = 3, **options: Any) -> float:
    """A whole warm call, from planning to the Dataset."""
    return warm_seconds(lambda: ilm.simulate(model, progress=False, **options), repeats)


def generation_seconds(
    models: Sequence[ilm.Model], lineages: int, generations: int, rounds: int = 3, **options: Any
) -> list[float]:
    """For each model, a generation of one lineage with its measures, but without planning and tracing.

    The models take turns, so that a slow spell of the machine's falls on them all.
    """
    spent: list[float] = []
    run = runner.run
    with mock.patch.object(runner, "run", lambda *given: spent.append(seconds(lambda: run(*given)))):
        for model in [*models] * (1 + rounds):
            options[f"{model.clock}s"] = generations
            ilm.simulate(model, replicates=lineages, progress=False, **options)
    return (np.reshape(spent, (-1, len(models))).min(0) / (lineages * generations)).tolist()


def whole_process(*arguments: str, cache: str, status: int = 0, cwd: Path | None = None) -> Process:
    """Runs Python with these arguments, and with its compilation cache in a given folder."""
    started = time.perf_counter()
    environment = {**os.environ, "JAX_COMPILATION_CACHE_DIR": cache}
    command = [sys.executable, "-S", "-c", _LAUNCHER, sys.executable, *arguments]
    code, peak = map(int, subprocess.check_output(command, env=environment, cwd=cwd).split())
    if code != status:
        raise RuntimeError(f"{' '.join(arguments)} exited with {code}")
    return Process(time.perf_counter() - started, peak * (1 if sys.platform == "darwin" else 1024) / 1e9)


def check_out(commit: str, folder: str) -> Path:
    """Unpacks another commit of this repository into a folder."""
    archive = subprocess.check_output(["git", "archive", commit], cwd=Path(__file__).parent.parent)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return Path(folder)


class Table:
    """Prints Markdown, a row at a time."""

    def __init__(self, *columns: str):
        device = jax.local_devices()[0].device_kind
        print(
            f"\njax {jax.__version__}, Python {platform.python_version()}, {os.cpu_count()} cores, {device}\n"
        )
        self.add(*columns)
        self.add(*["---"] * len(columns))

    def add(self, *cells: Any) -> None:
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)

    def compare(self, labels: Sequence[str], baseline: float, ours: float) -> None:
        ratio = baseline / ours
        self.add(*labels, duration(baseline), duration(ours), f"{ratio:,.{1 + (ratio < 3)}f}")


def duration(seconds: float) -> str:
    unit, scale = next(
        pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 0)) if seconds >= pair[1]
    )
    value = seconds / (scale or 1e-9)
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"
