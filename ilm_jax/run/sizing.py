"""How wide batches are, and whether a scan fits in memory at all."""

import math
from typing import NamedTuple

from ilm_jax.errors import SettingError
from ilm_jax.run.groups import Group, state_bytes
from ilm_jax.run.machine import Machine, host_bytes
from ilm_jax.store.manifest import Manifest, Request

_VECTOR = 16
_WIDEST = 2**16
_FIXED_ACCELERATOR_WIDTH = 1024
_CPU_BATCH_BYTES = 2**28
_PROCESS_BYTES = 2**28
_STATE_COPIES = 6


class BatchShape(NamedTuple):
    width: int
    """Lineages stepped together."""
    measure_batch: int
    """Lineages measured together."""
    spans: int
    """The most measurements in one call."""
    bytes: int


def batch_shape(group: Group, replicates: int, machine: Machine) -> BatchShape:
    spans = 32 if machine.on_cpu else 8
    stepping, measuring = group.hints.step_bytes, group.hints.measure_bytes
    record = 4 * sum(math.prod(map(len, dims.values())) for dims in group.record.values())
    stepping += _STATE_COPIES * state_bytes(group.layout) + 3 * spans * record
    budget = _CPU_BATCH_BYTES if machine.on_cpu else machine.worker_bytes() // 2
    invariant = group.hints.batch_invariant
    preferred = (
        group.hints.cpu_batch if machine.on_cpu else _WIDEST if invariant else _FIXED_ACCELERATOR_WIDTH
    )
    fitting = max(1, budget // stepping)
    width = min(preferred, 1 << fitting.bit_length() - 1)
    if invariant:
        lineages = len(group.points) * replicates
        # An accelerator is as quick with many lineages as with few, so it is not split among its workers.
        sharers = len(machine.workers if machine.on_cpu else set(machine.workers))
        even = math.ceil(lineages / (sharers * math.ceil(lineages / (sharers * width))))
        # A few round widths let other scans reuse the program.
        width = min(width, 1 << (even - 1).bit_length() if even < _VECTOR else even + -even % _VECTOR)
    measure_batch = 1 if machine.on_cpu else max(1, min(width, budget // max(measuring, 1)))
    return BatchShape(width, measure_batch, spans, width * stepping + measure_batch * measuring)


def require_room_for_times(request: Request, points: int) -> None:
    """A bound that needs no tracing, so that an absurd request is refused at once."""
    _require(8 * points * request.replicates * (request.time_count + 4), 0, request, "at least ")


def require_room(manifest: Manifest, shapes: list[BatchShape], machine: Machine) -> None:
    request = manifest.request
    state = max(state_bytes(group.layout) for group in manifest.groups)
    # Cells that share a point are copied out of it at the end.
    copies = len(manifest.points) + len(manifest.cells) * (len(manifest.cells) > len(manifest.points))
    results = copies * request.replicates * (request.time_count * (manifest.record_bytes() + 8) + state + 64)
    batch = max(shape.bytes for shape in shapes)
    if not machine.on_cpu and batch > machine.worker_bytes():
        raise SettingError(
            f"One lineage needs {_size(batch)} on the device, "
            f"which can give {_size(machine.worker_bytes())}: choose a smaller model."
        )
    lineages = len(manifest.points) * request.replicates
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
