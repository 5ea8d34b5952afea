"""Compiles every model's program for an H100 and an A100, down to machine code, without either card.

It fails on a compile error, a spilled register, or a wait for the host inside a step or a measurement.
"""

import functools
import multiprocessing
import os
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import flax.linen as nn
import jax
import optax
from absl import app, flags
from jaxtyping import Array

import ilm_jax as ilm
from tools.absent_gpu import CARDS, aimed_at, compile_for, trace_chunk, trace_trial
from tools.compiled_code import Schedule, assemble, disassemble, inner_loop_length

_ONLY = flags.DEFINE_string("only", "", "Compile only the programs whose names contain this.")
_EVERY_KERNEL = flags.DEFINE_bool("every_kernel", False, "List XLA's own kernels too, one to a line.")

_COLUMNS = (
    *("program", "card", "batch", "GB", "warps", "registers", "instructions"),
    *("launches", "host waits", "kernels", "most registers", "spilled bytes"),
)
_LEGEND = """Compiled, and not run. Warps, registers and instructions are the fused kernel's, for one step of
gradient descent. Launches and host waits are for a generation, or for a step of the game. Waits
include those of a measurement. The last three columns cover every kernel in the program.
"""


class Residual(nn.Module):
    """A user's own module, which is no plain stack of layers."""

    @nn.compact
    def __call__(self, x: Array) -> Array:
        return x + nn.Dense(len(x))(nn.relu(nn.LayerNorm()(nn.Dense(16)(x))))


class Case(NamedTuple):
    model: ilm.Model
    kernel: str
    replicates: int = 1000


_FIG_7 = ilm.SemiSupervised(bottleneck=75, auto_size=225, epochs=30)
CASES = {
    "Fig. 7": Case(_FIG_7, "pallas", 50_000),
    "Fig. 7 under XLA": Case(_FIG_7, "xla", 50_000),
    "n 20, noise and Zipf": Case(_FIG_7.replace(n=20, hidden=30, noise=0.01, zipf=1.0), "pallas", 25),
    "obverter, n 20": Case(ilm.Obverter(n=20, measure_sample=0), "pallas", 25),
    "one-way, 4 agents, 3 values": Case(
        ilm.OneWay(n=5, values=3, loss="cross_entropy", agents=4, field_measures=True, keep_languages=True),
        "pallas",
    ),
    "a user's module": Case(_FIG_7.replace(encoder=Residual(), optimizer="adam"), "xla"),
    "images": Case(ilm.ImageModel(), "xla", 25),
    "category game": Case(ilm.CategoryGame(), "xla", 1260),
}
_DEMANDING = ilm.SemiSupervised(values=4, activation="gelu", loss="cross_entropy")
KERNELS = {
    "kernel alone: n 16": ilm.SemiSupervised(n=16),
    "kernel alone: a module, Adam, Huber": ilm.SemiSupervised(
        n=7, encoder=Residual(), optimizer="adam", loss=optax.huber_loss
    ),
    "kernel alone: 16 units, depth 3": _DEMANDING.replace(n=4, depth=3),
    "kernel alone: 32 units, depth 3": _DEMANDING.replace(n=8, depth=3),
    "kernel alone: 64 units": ilm.SemiSupervised(n=8, values=8),
}
"""Each is compiled as its trial would be. The last three reach the limits of what the kernel takes."""


def check(name: str, architecture: str, every_kernel: bool) -> tuple[list[str], bool]:
    """The lines to print, and whether the program passes."""
    card, cells = CARDS[architecture], dict[str, object](program=name, card=architecture)
    with tempfile.TemporaryDirectory() as scratch, aimed_at(card.name):
        folder, waits = Path(scratch), 0
        if name in KERNELS:
            model: ilm.Model = KERNELS[name]
            compile_for(card, *trace_trial(KERNELS[name]), folder)
        else:
            model = CASES[name].model
            traced, inputs, shape = trace_chunk(*CASES[name])
            size = compile_for(card, traced, inputs, folder)
            schedule = Schedule(next(folder.glob("*_gpu_after_optimizations.txt")).read_text())
            stepping, measuring = schedule.stepping(), schedule.measuring()
            waits = stepping.waits + measuring.waits
            cells |= {"batch": f"{shape.width:,}", "GB": f"{size / 1e9:.2f}", "host waits": waits}
            cells["launches"] = f"{stepping.launches // shape.block:,}"
        kernels = [kernel for ptx in sorted(folder.glob("*.ptx")) for kernel in assemble(ptx)]
        for kernel in kernels:
            if kernel.name.startswith("train_pupils") and isinstance(model, ilm.Chain):
                tasks = model.unsupervised_tasks() or model.supervised
                cells |= {"warps": kernel.warps, "registers": kernel.registers}
                cells["instructions"] = inner_loop_length(disassemble(kernel)) // len(tasks)
    spilled = sum(kernel.spilled_bytes for kernel in kernels)
    cells |= {"kernels": len(kernels), "most registers": max(kernel.registers for kernel in kernels)}
    cells["spilled bytes"] = spilled
    listed = [
        f"    {kernel.name}: {kernel.registers} registers, {kernel.spilled_bytes} bytes spilled"
        for kernel in kernels
        if every_kernel or kernel.spilled_bytes
    ]
    return [_row(*(cells.get(column, "") for column in _COLUMNS)), *listed], not (spilled or waits)


def _check_or_explain(name: str, architecture: str, every_kernel: bool) -> tuple[list[str], bool]:
    try:
        return check(name, architecture, every_kernel)
    except Exception:  # Each compiler has errors of its own.
        return [_row(name, architecture, "FAILED"), traceback.format_exc()], False


def _row(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def main(_: list[str]) -> None:
    names = [*CASES, *KERNELS]
    jobs = [(name, architecture) for name in names if _ONLY.value in name for architecture in CARDS]
    if not jobs:
        raise app.UsageError(f"--only matches none of: {'; '.join(names)}")
    print(f"jax {jax.__version__}", _LEGEND, _row(*_COLUMNS), _row(*["---"] * len(_COLUMNS)), sep="\n")
    # The workers must start neither a real card, nor from a cached program, which would leave no PTX.
    os.environ.update(JAX_PLATFORMS="cpu", JAX_ENABLE_COMPILATION_CACHE="false")
    failed = []
    workers = min(4, len(os.sched_getaffinity(0)))
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        outcomes = pool.map(
            functools.partial(_check_or_explain, every_kernel=_EVERY_KERNEL.value), *zip(*jobs, strict=True)
        )
        for (name, architecture), (lines, passes) in zip(jobs, outcomes, strict=True):
            print(*lines, sep="\n", flush=True)
            failed += [] if passes else [f"{name} ({architecture})"]
    if failed:
        raise SystemExit(f"These fail to compile, spill registers or wait for the host: {'; '.join(failed)}.")


if __name__ == "__main__":
    app.run(main)
