"""The devices, threads and memory that a run may use."""

import contextlib
import dataclasses
import os
from pathlib import Path
from typing import Any

import jax
import psutil

from ilm_jax.errors import SettingError
from ilm_jax.settings import whole

_WORKERS_PER_ACCELERATOR = 2
"""So that one batch runs while the next is copied."""
_ASSUMED_DEVICE_BYTES = 8 * 2**30


@dataclasses.dataclass(frozen=True)
class Machine:
    workers: list[Any]
    """The device that each thread drives. XLA runs a loop on one core, so a CPU gets a thread a core."""

    @property
    def device(self) -> Any:
        return self.workers[0]

    @property
    def on_cpu(self) -> bool:
        return self.device.platform == "cpu"

    def worker_bytes(self) -> int:
        """An accelerator's memory for one worker's batch."""
        limit = (self.device.memory_stats() or {}).get("bytes_limit", _ASSUMED_DEVICE_BYTES)
        return int(0.8 * limit) // _WORKERS_PER_ACCELERATOR


def make_machine(device_count: int | None, threads: int | None) -> Machine:
    threads = _cores() if threads is None else whole("threads", threads, 1, 4096)
    if device_count is not None:
        device_count = whole("device_count", device_count, 1, 1024)
        # A CPU can be split into devices only before JAX starts.
        if device_count > 1:
            with contextlib.suppress(RuntimeError):
                jax.config.update("jax_num_cpu_devices", device_count)
    devices = jax.local_devices()
    if device_count is not None and device_count > len(devices):
        raise SettingError(
            f"`device_count={device_count}` is not allowed: JAX has {len(devices)} here, so use at most that."
        )
    devices = devices[:device_count]
    count = (
        max(threads, len(devices))
        if devices[0].platform == "cpu"
        else _WORKERS_PER_ACCELERATOR * len(devices)
    )
    return Machine([devices[worker % len(devices)] for worker in range(count)])


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def host_bytes() -> int:
    """Free memory, or less if a container or a cluster's scheduler sets a lower limit."""
    limits = [psutil.virtual_memory().available]
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            root, name = ("memory", "memory.limit_in_bytes") if controllers else ("", "memory.max")
            if controllers in ("", "memory"):
                for folder in (Path(group), *Path(group).parents):
                    with contextlib.suppress(OSError, ValueError):
                        limits.append(
                            int(Path("/sys/fs/cgroup", root, folder.relative_to("/"), name).read_text())
                        )
    return min(limits)
