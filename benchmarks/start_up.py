"""Whole commands beside those of an earlier commit, with nothing cached and then again."""

import tempfile
from pathlib import Path

import numpy as np
from absl import flags
from timing import Table, check_out, start, whole_process

_COMMIT = flags.DEFINE_string("commit", "da5f612", "The commit to compare with.")
_ROUNDS = flags.DEFINE_integer("rounds", 2, "How many times to run each. The quickest counts.")
_COMMANDS = {
    "the demo": "run --n=8 --bottleneck=75 --auto_size=225 --epochs=30",
    "eight static points": "run --n=8 --hidden=5:12 --generations=2",
    "an Obverter at n = 11": "run --model=obverter --n=11 --hidden=13 --replicates=7",
}


def cold_and_again(source: Path, command: str) -> list[float]:
    with tempfile.TemporaryDirectory() as scratch:
        arguments = "-m", "ilm_jax", *command.split()
        return [
            whole_process(*arguments, f"--out={scratch}/{run}", cache=f"{scratch}/cache", cwd=source).seconds
            for run in range(2)
        ]


def main() -> None:
    table = Table("command", "cache", _COMMIT.value, "now", "times faster")
    with tempfile.TemporaryDirectory() as scratch:
        sources = check_out(_COMMIT.value, scratch), Path(__file__).resolve().parent.parent
        for source in sources:  # So that Python has compiled both.
            whole_process("-m", "compileall", "-q", "ilm_jax", cache=scratch, cwd=source)
        for label, command in _COMMANDS.items():
            rounds = [[cold_and_again(source, command) for source in sources] for _ in range(_ROUNDS.value)]
            for cache, times in zip(("empty", "filled"), np.min(rounds, 0).T, strict=True):
                table.compare([label, cache], *times)


if __name__ == "__main__":
    start(main)
