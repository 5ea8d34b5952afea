"""The devices, threads and memory that a run may use, and the batches that fit in them."""

import contextlib
import dataclasses
import math
from typing import Any, NamedTuple

import jax
import loky
import psutil

from ilm_jax.compiling.inspection import VECTOR
from ilm_jax.errors import SettingError
from ilm_jax.run.groups import PointGroup
from ilm_jax.run.hosts import memory_groups_on_this_computer
from ilm_jax.settings.declaring import whole
from ilm_jax.store.manifest import Manifest, Request
from ilm_jax.store.states import state_bytes

_WORKERS_PER_ACCELERATOR = 2
"""So that one batch runs while the next is copied."""
_ASSUMED_DEVICE_BYTES = 8 * 2**30
_WIDEST = 2**16
_FIXED_ACCELERATOR_WIDTH = 1024
_FIXED_ACCELERATOR_BYTES = 2**30
"""A batch this large keeps an accelerator busy, so padding one further would only slow a small run."""
_CPU_BATCH_BYTES = 2**28
_PROCESS_BYTES = 2**28
_STATE_COPIES = 6
_CHUNK_RECORD_BYTES = 2**23
"""Of one lineage, in one call."""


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
    threads = loky.cpu_count() if threads is None else whole("threads", threads, 1, 4096)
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


def host_bytes() -> int:
    """This process's share of the free memory, or of what a container or a cluster's scheduler allows."""
    groups = memory_groups_on_this_computer()
    shares = [psutil.virtual_memory().available // len(groups)]
    for folder in (groups[0], *groups[0].parents):
        # Linux has two versions of control groups, which name these differently.
        for limit_name, used_name in (("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss")):
            with contextlib.suppress(OSError, ValueError):
                limit = int((folder / limit_name).read_text())
                usage = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                sharers = sum(group.is_relative_to(folder) for group in groups)
                shares.append((limit - int(usage.get(used_name, 0))) // sharers)
    return min(shares)


class BatchShape(NamedTuple):
    width: int
    """Lineages stepped together."""
    measure_batch: int
    """Lineages measured together. It never depends on the scan, so measures may sum in any order."""
    spans: int
    """The most measurements in one call."""
    bytes: int
    block: int = 1
    """Steps that an accelerator runs without waiting for the host."""


def batch_shape(group: PointGroup, replicates: int, span: int, machine: Machine) -> BatchShape:
    """`span` is the number of steps from one measurement to the next."""
    summary, hints = group.summary, group.hints
    record = 4 * sum(math.prod(map(len, recorded.labels)) for recorded in summary.record.values())
    spans = max(2, min(32 if machine.on_cpu else 8, _CHUNK_RECORD_BYTES // record))
    stepping = summary.step_bytes + _STATE_COPIES * state_bytes(summary.layout) + 3 * spans * record
    budget = _CPU_BATCH_BYTES if machine.on_cpu else machine.worker_bytes() // 2

    def fitting(most: int, each: int, budget: int) -> int:
        return min(most, 1 << max(1, budget // max(each, 1)).bit_length() - 1)

    def fixed(most_on_cpu: int, each: int) -> int:
        """A size that does not depend on the scan. A smaller batch is padded to it, so it is modest."""
        most = min(most_on_cpu, VECTOR) if machine.on_cpu else _FIXED_ACCELERATOR_WIDTH
        return fitting(most, each, min(budget, _FIXED_ACCELERATOR_BYTES))

    if summary.is_batch_invariant:
        widest = fitting(hints.cpu_batch if machine.on_cpu else _WIDEST, stepping, budget)
        width = _even_width(len(group.points) * replicates, widest, machine)
    else:
        width = fixed(hints.cpu_batch, stepping)
    measure_batch = fixed(1, summary.measure_bytes)
    # A span is cut into blocks of nearly equal length.
    block = 1 if machine.on_cpu else math.ceil(span / math.ceil(span / hints.quick_steps))
    return BatchShape(
        width, measure_batch, spans, width * stepping + measure_batch * summary.measure_bytes, block
    )


def _even_width(lineages: int, widest: int, machine: Machine) -> int:
    """The width that shares the lineages evenly among the workers."""
    # An accelerator is as quick with many lineages as with few, so it is not split among its workers.
    sharers = len(machine.workers if machine.on_cpu else set(machine.workers))
    even = math.ceil(lineages / (sharers * math.ceil(lineages / (sharers * widest))))
    # A few round widths let other scans reuse the program.
    return min(widest, 1 << (even - 1).bit_length() if even < VECTOR else even + -even % VECTOR)


def require_room_for_times(request: Request, points: int) -> None:
    """A bound that needs no tracing, so that an absurd request is refused at once."""
    _require(8 * points * request.replicates * (request.time_count + 4), 0, request, "at least ")


def require_room(manifest: Manifest, shapes: list[BatchShape], machine: Machine) -> None:
    request = manifest.request
    state = max(state_bytes(group.layout) for group in manifest.groups)
    points, cells = len(manifest.ids), len(manifest.cells)
    records = request.replicates * request.time_count * (manifest.record_bytes() + 8)
    # A save copies the records that are new, which may be all of them. The results hold states as text.
    results = (points + max(points, cells)) * records + cells * request.replicates * (
        _STATE_COPIES * state + 128
    )
    batch = max(shape.bytes for shape in shapes)
    if not machine.on_cpu and batch > machine.worker_bytes():
        raise SettingError(
            f"One lineage needs {_size(batch)} on the device, "
            f"which can give {_size(machine.worker_bytes())}: choose a smaller model."
        )
    lineages = points * request.replicates
    _require(results, batch * min(len(machine.workers), lineages) * machine.on_cpu, request, "")


def _require(results: int, work: int, request: Request, bound: str) -> None:
    needed, available = results + work + _PROCESS_BYTES, host_bytes()
    if needed <= available:
        return
    if results > work:
        remedy = (
            f"Lower `replicates` or `{request.clock}s`, raise `measure_every`, "
            "or split the scan into several runs."
        )
    else:
        remedy = "Lower `threads`, choose a smaller model, or sample its measures."
    raise SettingError(
        f"This run needs {bound}{_size(needed)} of memory, {_size(results)} of it for results, "
        f"and {_size(available)} is available. {remedy}"
    )


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB"
