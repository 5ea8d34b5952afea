"""What checkpoints cost, and the memory of a very wide scan."""

import tempfile
from typing import Any
from unittest import mock

from timing import Table, duration, seconds, start, whole_process

import ilm_jax as ilm
from ilm_jax.store.checkpoints import Checkpoints


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        flags = ["--model=semi_supervised", "--replicates=100000", "--generations=2", f"--out={scratch}/wide"]
        process = whole_process("-m", "ilm_jax", "run", *flags, cache=scratch)
        size = ilm.load(f"{scratch}/wide").nbytes / 1e9
        print(
            f"100,000 lineages, 2 generations: {duration(process.seconds)}, "
            f"peak {process.gigabytes:.2f} GB, results {size:.2f} GB"
        )

        saves: list[float] = []
        save = Checkpoints.save

        def timed_save(checkpoints: Any) -> None:
            saves.append(seconds(lambda: save(checkpoints)))

        with mock.patch.object(Checkpoints, "save", timed_save):
            total = seconds(
                lambda: ilm.simulate(
                    ilm.SemiSupervised(),
                    replicates=512,
                    generations=400,
                    out=f"{scratch}/long",
                    progress=False,
                )
            )
        table = Table("run", "each save, in order", "share of the run")
        table.add(duration(total), ", ".join(map(duration, saves)), f"{sum(saves) / total:.1%}")


if __name__ == "__main__":
    start(main)
