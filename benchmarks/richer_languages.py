"""What noise and Zipf's law add, many values against plain JAX, and exact measures of 2^20 meanings."""

import functools
import tempfile

from baselines import jax_modules
from timing import Table, duration, generation_seconds, start, warm_seconds, whole_process

import ilm_jax as ilm

LINEAGES = 128


def main() -> None:
    table = Table("model", "plain, a lineage-generation", "with noise", "with Zipf")
    for model, generations in ((ilm.SemiSupervised(bottleneck=72), 10), (ilm.Obverter(bottleneck=50), 100)):
        variants = [model, model.replace(noise=0.1), model.replace(zipf=1)]
        plain, *others = generation_seconds(variants, LINEAGES, generations, rounds=6)
        table.add(model.name, duration(plain), *(f"{other / plain - 1:+.1%}" for other in others))

    table = Table("n, values", "plain JAX, a lineage-generation", "ours", "times faster")
    for n, values, bottleneck in ((4, 4, 80), (3, 3, 14), (3, 7, 60)):
        network, model = ilm.MLP(n * values, n * values), ilm.SemiSupervised(n, bottleneck, values=values)
        plain = warm_seconds(
            functools.partial(jax_modules.chains, 0, network, n, values, LINEAGES, 1, bottleneck, 20), 1
        )
        (ours,) = generation_seconds([model], LINEAGES, 300 // bottleneck, rounds=1)
        table.compare([f"{n}, {values}"], plain / LINEAGES, ours)

    with tempfile.TemporaryDirectory() as scratch:
        flags = ["--n=10", "--values=4", "--generations=3", f"--out={scratch}/run"]
        process = whole_process("-m", "ilm_jax", "run", *flags, cache=scratch)
    print(f"\nThree generations of 4^10 meanings: {duration(process.seconds)}, {process.gigabytes:.2f} GB")


if __name__ == "__main__":
    start(main)
