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
from absl import app, flags
from jaxtyping import Array

import ilm_jax as ilm
from tools.absent_gpu import CARDS, aimed_at, compile_for, trace_chunk
from tools.compiled_code import Schedule, assemble, disassemble, inner_loop_length

_ONLY = flags.DEFINE_string("only", "", "Compile only the programs whose names contain this.")
_EVERY_KERNEL = flags.DEFINE_bool("every_kernel", False, "List XLA's own kernels too, one to a line.")

_COLUMNS = (
    "program",
    "card",
    "lineages a batch",
    "GB",
    "kernels",
    "most registers",
    "spilled bytes",
    "fused kernel: warps",
    "registers",
    "instructions a step",
    "launches a step",
    "waits a step",
    "waits a measurement",
)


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
    "n 16, noise and Zipf": Case(_FIG_7.replace(n=16, noise=0.01, zipf=1.0), "pallas"),
    "Fig. 9, n 20": Case(ilm.SemiSupervised(n=20, hidden=30, bottleneck=200, epochs=30), "pallas", 25),
    "obverter, n 20": Case(ilm.Obverter(n=20, measure_sample=0), "pallas", 25),
    "one-way, 4 agents, 3 values": Case(
        ilm.OneWay(n=5, values=3, loss="cross_entropy", agents=4, field_measures=True), "pallas"
    ),
    "a user's module": Case(_FIG_7.replace(encoder=Residual(), optimizer="adam"), "xla"),
    "category game": Case(ilm.CategoryGame(), "xla", 1260),
}


def check(name: str, architecture: str, every_kernel: bool) -> tuple[list[str], bool]:
    """The lines to print, and whether the program passes."""
    (model, kernel_name, replicates), card = CASES[name], CARDS[architecture]
    with tempfile.TemporaryDirectory() as scratch, aimed_at(card.name):
        traced, inputs, shape = trace_chunk(model, kernel_name, replicates)
        folder = Path(scratch)
        size = compile_for(card, traced, inputs, folder)
        kernels = [kernel for ptx in sorted(folder.glob("*.ptx")) for kernel in assemble(ptx)]
        fused: list[object] = ["", "", ""]
        if kernel_name == "pallas":
            (kernel,) = (kernel for kernel in kernels if kernel.name.startswith("train_pupils"))
            learner = model.learner()  # type: ignore[attr-defined]
            steps = len(learner.unsupervised or learner.supervised)
            fused = [kernel.warps, kernel.registers, inner_loop_length(disassemble(kernel)) // steps]
        (module,) = folder.glob("*_gpu_after_optimizations.txt")
        schedule = Schedule(module.read_text())
    stepping, measuring = schedule.stepping(), schedule.measuring()
    spilled = sum(kernel.spilled_bytes for kernel in kernels)
    row = _row(
        *(name, architecture, f"{shape.width:,}", f"{size / 1e9:.2f}"),
        *(len(kernels), max(kernel.registers for kernel in kernels), spilled, *fused),
        *(f"{stepping.launches // shape.block:,}", stepping.waits, measuring.waits),
    )
    listed = [
        f"    {kernel.name}: {kernel.registers} registers, {kernel.spilled_bytes} bytes spilled"
        for kernel in kernels
        if every_kernel or kernel.spilled_bytes
    ]
    return [row, *listed], not (spilled or stepping.waits or measuring.waits)


def _check_or_explain(name: str, architecture: str, every_kernel: bool) -> tuple[list[str], bool]:
    try:
        return check(name, architecture, every_kernel)
    except Exception:  # Each compiler has errors of its own.
        return [_row(name, architecture, "FAILED"), traceback.format_exc()], False


def _row(*cells: object) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def main(_: list[str]) -> None:
    jobs = [(name, architecture) for name in CASES if _ONLY.value in name for architecture in CARDS]
    if not jobs:
        raise app.UsageError(f"--only matches none of: {'; '.join(CASES)}")
    print(
        f"jax {jax.__version__}. Compiled, and not run.\n",
        _row(*_COLUMNS),
        _row(*["---"] * len(_COLUMNS)),
        sep="\n",
    )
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
