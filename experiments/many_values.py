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
        sweep = {"learning_rate": {"paper": 5, "scaled": 1.25 * values}, "bottleneck": sizes}
        model = ilm.SemiSupervised(n=3, values=values)
        result = common.simulate(f"values{values}", model, sweep, replicates=16, generations=sized(20, 10))
        by_rate = (
            result["expressivity"].isel(generation=slice(-3, None)).mean(["replicate", "generation"]).values
        )
        curves.plot(sizes, by_rate[1], "o-", markersize=3, label=str(values))
        needed.append([np.interp(EXPRESSIVE, np.maximum.accumulate(x), sizes, right=np.nan) for x in by_rate])
        print(f"\nThe bottleneck for an expressivity of {EXPRESSIVE}, at each rate: {np.round(needed[-1])}")
    curves.axhline(EXPRESSIVE, color="0.6", linewidth=0.8)
    curves.set(xlabel="bottleneck", ylabel="expressivity at the scaled rate", xscale="log")
    curves.set_xticks([10, 30, 100], ["10", "30", "100"])
    curves.legend(title="values", title_fontsize="small", frameon=False, fontsize="small")
    for label, style, bottlenecks in zip(
        ("the paper's rate", "1.25 for each value"), ("o--", "o-"), np.transpose(needed), strict=True
    ):
        growth.plot(all_values, bottlenecks, style, color="black", markersize=4, label=label)
    growth.set(xlabel="values", ylabel="bottleneck needed", xticks=all_values, ylim=(0, None))
    growth.legend(frameon=False, fontsize="small")
    common.save(figure)


if __name__ == "__main__":
    common.start(main)
