"""Warm generations beside those of an earlier commit, in alternating processes."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from absl import flags
from own_networks import MODULES
from timing import Table, check_out, generation_seconds, start

import ilm_jax as ilm

_COMMIT = flags.DEFINE_string("commit", "da5f612", "The commit to compare with.")
_ONLY = flags.DEFINE_multi_string("only", [], "Time only the runs with these labels.")
_ONE = flags.DEFINE_string("one", None, "Print the time of this run, with whichever ilm_jax is on the path.")
_PAPER = ilm.SemiSupervised(bottleneck=75)
_RUNS: dict[str, tuple[ilm.Model, int, int]] = {
    "semi-supervised, n = 8": (_PAPER, 128, 10),
    "semi-supervised, n = 16": (ilm.SemiSupervised(n=16, bottleneck=160), 32, 6),
    "semi-supervised, n = 20": (ilm.SemiSupervised(n=20, hidden=30, bottleneck=185), 32, 2),
    "Obverter, n = 8": (ilm.Obverter(bottleneck=50), 128, 150),
    "Obverter, n = 16": (ilm.Obverter(n=16), 4, 4),
    "one-way, n = 10": (ilm.OneWay(n=10), 128, 100),
    "images": (ilm.ImageModel(epochs=5), 2, 2),
    "one lineage, n = 16": (ilm.SemiSupervised(n=16, bottleneck=160), 1, 10),
    "one lineage, n = 20": (ilm.SemiSupervised(n=20, hidden=30, bottleneck=185), 1, 4),
    "Adam": (_PAPER.replace(optimizer="adam"), 64, 6),
    "cross-entropy": (_PAPER.replace(loss="cross_entropy", learning_rate=0.5), 64, 10),
    **{
        label: (
            _PAPER.replace(encoder=MODULES[label], decoder=MODULES[label], learning_rate=0.1, epochs=5),
            64,
            4,
        )
        for label in ("residual, normalised", "GRU", "LSTM")
    },
    "the game": (ilm.CategoryGame(hedges="very"), 32, 3000),
}
"""A model, its replicates and its length."""


def seconds_with(source: Path, label: str) -> float:
    command = [sys.executable, __file__, f"--one={label}"]
    return float(subprocess.check_output(command, env={**os.environ, "PYTHONPATH": str(source)}))


def main() -> None:
    if _ONE.value:
        model, replicates, length = _RUNS[_ONE.value]
        return print(*generation_seconds([model], replicates, length, rounds=2))
    table = Table("a step of one lineage", _COMMIT.value, "now", "times faster")
    with tempfile.TemporaryDirectory() as scratch:
        sources = check_out(_COMMIT.value, scratch), Path(__file__).resolve().parent.parent
        for label in _ONLY.value or _RUNS:
            table.compare([label], *(seconds_with(source, label) for source in sources))


if __name__ == "__main__":
    start(main)
