"""Warm runs beside the same runs of an earlier commit, in alternating processes."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from absl import flags
from timing import Table, check_out, start

_COMMIT = flags.DEFINE_string("commit", "e143d92", "The commit to compare with.")
_CALLS = {
    "semi-supervised, n = 8": "SemiSupervised(bottleneck=75, epochs=30), replicates=128, generations=10",
    "the same, 25 replicates": "SemiSupervised(bottleneck=75, epochs=30), replicates=25, generations=20",
    "semi-supervised, n = 16": "SemiSupervised(n=16, bottleneck=160), replicates=32, generations=8",
    "Obverter, n = 8": "Obverter(bottleneck=50), replicates=128, generations=300",
    "Obverter, n = 14": "Obverter(n=14), replicates=8, generations=40",
    "one-way, n = 10": "OneWay(n=10), replicates=128, generations=200",
    "the game": "CategoryGame(hedges='very'), replicates=32, steps=10_000",
}
# A call of one step has all the overhead of a long one, so the difference is the simulation alone.
_SCRIPT = """
import time, ilm_jax as ilm
def seconds(model, **options):
    started = time.perf_counter()
    ilm.simulate(model, progress=False, **options)
    return time.perf_counter() - started
def net_seconds(model, **options):
    short = min(seconds(model, **options | {{model.clock + "s": 1}}) for _ in range(3))
    return min(seconds(model, **options) for _ in range(2)) - short
print(net_seconds(ilm.{call}))
"""


def net_seconds(source: Path, call: str) -> float:
    command = [sys.executable, "-c", _SCRIPT.format(call=call)]
    return float(subprocess.check_output(command, cwd=source, env={**os.environ, "PYTHONPATH": str(source)}))


def main() -> None:
    table = Table("run", _COMMIT.value, "now", "times faster")
    with tempfile.TemporaryDirectory() as scratch:
        sources = check_out(_COMMIT.value, scratch), Path(__file__).resolve().parent.parent
        for label, call in _CALLS.items():
            table.compare([label], *(net_seconds(source, call) for source in sources))


if __name__ == "__main__":
    start(main)
