"""Whole generations, with sampling and measures, against plain JAX, Numba and PyTorch."""

import functools
import importlib.util
from typing import Any

from baselines import jax_chain
from timing import Table, generation_seconds, seconds, start, warm_seconds

import ilm_jax as ilm

LINEAGES, EPOCHS = 128, 30


def main() -> None:
    table = Table("model", "baseline", "its time a lineage-generation", "ours", "times faster")
    cases: list[tuple[type[ilm.Chain], Any, int, int, int]] = [
        (ilm.SemiSupervised, jax_chain.semi_supervised, 8, 75, 10),
        (ilm.SemiSupervised, jax_chain.semi_supervised, 16, 160, 4),
        (ilm.Obverter, jax_chain.obverter, 8, 50, 100),
    ]
    for kind, generation, n, bottleneck, generations in cases:
        label = f"{kind.name}, n = {n}"
        model = kind(n=n, bottleneck=bottleneck, epochs=EPOCHS)
        (ours,) = generation_seconds([model], LINEAGES, generations, rounds=2)
        sizes = (n, bottleneck, EPOCHS)
        short = max(1, generations // 4)
        plain = warm_seconds(functools.partial(jax_chain.chains, 0, generation, LINEAGES, short, *sizes), 2)
        table.compare([label, "plain JAX"], plain / (LINEAGES * short), ours)
        if (kind, n) != (ilm.SemiSupervised, 8):
            continue
        if importlib.util.find_spec("numba"):
            from baselines import numba_chain

            looped = warm_seconds(functools.partial(numba_chain.chains, LINEAGES, short, *sizes), 2)
            table.compare([label, "Numba, all cores"], looped / (LINEAGES * short), ours)
        if importlib.util.find_spec("torch"):
            from baselines.torch_chain import train_pupil

            train_pupil(n, bottleneck, 1)
            table.compare([label, "PyTorch"], seconds(functools.partial(train_pupil, *sizes)), ours)


if __name__ == "__main__":
    start(main)
