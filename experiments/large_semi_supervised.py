"""The semi-supervised model past the paper's n = 20, with sampled measures."""

import common
from common import sized

import ilm_jax as ilm


def main() -> None:
    # As in Fig. 9D-F, which needed half as many hidden units again as facts.
    sweep = {"n": sized([24, 28, 32], [8]), "hidden": lambda n: 3 * n // 2, "bottleneck": lambda n: 10 * n}
    model = ilm.SemiSupervised(epochs=30, measure_sample=sized(4096, 64))
    result = common.simulate("scan", model, sweep, replicates=16, generations=sized(30, 8))
    rows = {f"n = {n}, estimated": result.sel(n=n) for n in result["n"].values}
    common.save(common.replicate_rows(rows, ("round_trip", "compositionality", "stability")))


if __name__ == "__main__":
    common.start(main)
