"""Tracing and compiling the driver's own program for a card that is not here."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies
from jaxtyping import PyTree

import ilm_jax as ilm
from ilm_jax.compiling import tracing
from ilm_jax.compiling.compiler import adapted, compiler_options
from ilm_jax.iterated.fast.kernel_choice import TRIAL_PUPILS, trial
from ilm_jax.numerics.accelerators import in_kernel
from ilm_jax.run import chunk
from ilm_jax.run.engine import Engine
from ilm_jax.run.grid import make_grid
from ilm_jax.run.machine import BatchShape, Machine
from ilm_jax.run.plan import Scan, make_groups, make_plan
from ilm_jax.store.manifest import Request
from ilm_jax.store.states import state_bytes


class Card(NamedTuple):
    """NVIDIA's published figures."""

    name: str
    compute_capability: int
    cores: int
    fpus_per_core: int
    shared_kilobytes: int
    l2_megabytes: int
    gigabytes_a_second: int
    gigahertz: float


CARDS = {
    "sm_90": Card("NVIDIA H100 80GB HBM3", 9, 132, 128, 228, 50, 3352, 1.98),
    "sm_80": Card("NVIDIA A100-SXM4-80GB", 8, 108, 64, 164, 40, 2039, 1.41),
}


@dataclasses.dataclass(frozen=True)
class Accelerator:
    """All that planning asks of a device. JAX takes three quarters of an 80 GB card."""

    platform: str = "gpu"
    device_kind: str = "absent"
    compute_capability: str = "9.0"

    def memory_stats(self) -> dict[str, int]:
        return {"bytes_limit": 60 * 2**30}


class Chunk(NamedTuple):
    traced: tracing.Traced
    inputs: PyTree
    shape: BatchShape


def trace_chunk(model: ilm.Model, kernel: str, replicates: int, platform: str = "gpu") -> Chunk:
    """What `simulate` would run there, with this kernel."""
    request = Request(
        model.clock, model.default_length, model.default_measure_every, replicates, 0, model.goal, False
    )
    scan = Scan(make_grid(model, {}), request, Machine([Accelerator(platform)] * 2), kernel)
    plan = make_plan(scan, [group.placed(platform, kernel) for group in make_groups(scan)], [0])
    (group,), (facts,), (shape,) = plan.groups, plan.manifest.groups, plan.shapes
    engine = Engine(group, facts, shape, request, mock.Mock())
    states = np.zeros((1, state_bytes(facts.layout)), np.uint8)
    inputs = engine.inputs(np.arange(1), states, [chunk.Span(0, 1, True)])
    return Chunk(engine.trace(inputs), inputs, shape)


def trace_trial(chain: ilm.Chain) -> tuple[tracing.Traced, PyTree]:
    """The fused half of the trial that `kernel=auto` makes, and its inputs."""
    return tracing.Traced(trial(chain.learner(), in_kernel, interpret=False), TRIAL_PUPILS), (TRIAL_PUPILS,)


@contextlib.contextmanager
def aimed_at(kind: str, platform: str = "cuda") -> Iterator[None]:
    """Within this, Pallas lowers its kernels for that kind of device."""
    device = jax.sharding.AbstractDevice(kind, 1 if platform == "tpu" else None, platform)
    axes = (jax.sharding.AxisType.Auto,)
    with jax.sharding.use_abstract_mesh(
        jax.sharding.AbstractMesh((1,), ("device",), axes, abstract_device=device)
    ):
        yield


def lower_chunk(model: ilm.Model, kernel: str, platform: str) -> str:
    """The program as StableHLO, which needs no plugin."""
    kind, lowering = ("TPU v5", "tpu") if platform == "tpu" else (CARDS["sm_90"].name, "cuda")
    with aimed_at(kind, lowering):
        traced, inputs, _ = trace_chunk(model, kernel, 1000, platform)
        program = functools.partial(
            jax.core.eval_jaxpr, adapted(traced.closed.jaxpr, platform), traced.closed.consts
        )
        return (
            jax.jit(program).trace(*jax.tree.leaves(inputs)).lower(lowering_platforms=(lowering,)).as_text()
        )


def compile_for(card: Card, traced: tracing.Traced, inputs: PyTree, folder: Path) -> int:
    """Leaves the optimised program and its PTX in the folder. Returns the bytes that it would take."""
    device = topologies.get_topology_desc(
        "card", "cuda", target_config=_config(card), topology="1x1x1"
    ).devices[0]

    def placed(array: Any, *_: object) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(
            array.shape, array.dtype, sharding=jax.sharding.SingleDeviceSharding(device)
        )

    dumping = {"xla_dump_to": str(folder), "xla_dump_emitter_re": "^ptx$"}
    options = compiler_options("gpu") | dumping
    with mock.patch.multiple(tracing, _device_copy=placed, compiler_options=lambda _: options):
        program = tracing.Program(traced, device).compile(*jax.tree.map(placed, inputs))
    memory = program._run.memory_analysis()
    return memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes


def _config(card: Card) -> str:
    """XLA's `GpuTargetConfigProto`."""
    return f"""
        gpu_device_info {{
            cuda_compute_capability {{ major: {card.compute_capability} minor: 0 }}
            core_count: {card.cores} fpus_per_core: {card.fpus_per_core} clock_rate_ghz: {card.gigahertz}
            threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
            registers_per_core_limit: 65536 registers_per_block_limit: 65536 driver_version: "12.9.0"
            block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
            shared_memory_per_block: 49152 shared_memory_per_core: {card.shared_kilobytes * 2**10}
            shared_memory_per_block_optin: {(card.shared_kilobytes - 1) * 2**10}
            l2_cache_size: {card.l2_megabytes * 2**20} device_memory_size: {79 * 2**30}
            memory_bandwidth: {card.gigabytes_a_second * 10**9}
        }}
        platform_name: "CUDA" device_description_str: "{card.name}"
        runtime_version {{ major: 12 minor: 9 }} dnn_version_info {{ major: 9 minor: 22 }}
    """
