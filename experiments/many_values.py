"""Three facts with more and more values: how does the bottleneck that a language needs grow?"""

import common
import numpy as np
from common import sized

import ilm_jax as ilm

EXPRESSIVE = 0.8


def main() -> None:
    figure, ((curves, growth),) = ilm.page(1, 2)
    all_values, needed = sized([3, 4, 5, 6, 8], [3]), []
    for values in all_values:
        sizes = np.geomspace(2 * values, min(20 * values, values**3), sized(8, 2)).round().astype(int)
        # The loss is a mean over units, so more values dilute the paper's rate. The second makes up for it.
        sweep = {"learning_rate": [5, 2.5 * values], "bottleneck": sizes}
        model = ilm.SemiSupervised(n=3, values=values)
        result = common.simulate(f"values{values}", model, sweep, replicates=16, generations=sized(12, 2))
        by_rate = (
            result["expressivity"].isel(generation=slice(-3, None)).mean(["replicate", "generation"]).values
        )
        curves.plot(sizes, by_rate[1], "o-", markersize=3, label=str(values))
        needed.append([np.interp(EXPRESSIVE, np.maximum.accumulate(x), sizes, right=np.nan) for x in by_rate])
        print(f"\nThe bottleneck for an expressivity of {EXPRESSIVE}, at each rate: {np.round(needed[-1])}")
    curves.axhline(EXPRESSIVE, color="0.6", linewidth=0.8)
    curves.set(xlabel="bottleneck", ylabel="expressivity at the higher rate", xscale="log")
    curves.legend(title="values", frameon=False, fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))
    for label, style, bottlenecks in zip(
        ("rate 5", "rate 2.5 per value"), ("o--", "o-"), np.transpose(needed), strict=True
    ):
        growth.plot(all_values, bottlenecks, style, color="black", markersize=4, label=label)
    growth.set(xlabel="values", ylabel="bottleneck needed", ylim=(0, None))
    growth.legend(frameon=False, fontsize="small")
    common.save(figure)


if __name__ == "__main__":
    common.start(main)
