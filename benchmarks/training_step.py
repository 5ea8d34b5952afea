"""One training step of 16 lineages on one core, against vectorised C. It needs a C compiler."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
from timing import Table, duration, start, warm_seconds

import ilm_jax as ilm

LINEAGES, PAIRS, EPOCHS, STEPS_A_PAIR = 16, 100, 10, 22


def c_seconds(n: int, hidden: int) -> float:
    source = Path(__file__).parent / "baselines" / "training.c"
    with tempfile.TemporaryDirectory() as scratch:
        sizes = [f"-DFACTS={n}", f"-DHIDDEN={hidden}"]
        subprocess.run(
            ["cc", "-O3", "-march=native", "-ffp-contract=fast", *sizes, source, "-o", f"{scratch}/step"],
            check=True,
        )
        return float(subprocess.check_output(f"{scratch}/step").split()[0])


def our_seconds(n: int, hidden: int) -> float:
    """Whole generations, so this includes drawing the examples and recording the losses."""
    model, keys = ilm.SemiSupervised(n, PAIRS, hidden, EPOCHS), jax.random.split(jax.random.key(0), LINEAGES)
    step, states = ilm.jit(jax.vmap(model.step)), ilm.jit(jax.vmap(model.init))(keys)
    return warm_seconds(lambda: step(keys, states), 10) / (LINEAGES * PAIRS * EPOCHS * STEPS_A_PAIR)


def main() -> None:
    if not shutil.which("cc"):
        sys.exit("This benchmark needs a C compiler, as cc.")
    table = Table("n, hidden", "C, a lineage-step", "ours", "times slower")
    for n, hidden in ((8, 8), (11, 13), (16, 16), (20, 30)):
        c, ours = c_seconds(n, hidden), our_seconds(n, hidden)
        table.add(f"{n}, {hidden}", duration(c), duration(ours), f"{ours / c:.1f}")


if __name__ == "__main__":
    start(main)
