"""Do irregular forms survive among the commonest meanings, as they do in Kirby's 2001 model?

The first language is regular, but for exceptions at the ranks 1, 2, 4, ... 128. Which of them last?
"""

import common
import numpy as np
import xarray as xr
from common import sized

import ilm_jax as ilm

RANKS = 2 ** np.arange(8)


def survival(trial: int, exponent: int) -> xr.DataArray:
    """The share of chains that still have each exception, by generation and rank."""
    rng = np.random.default_rng(trial)
    # In their own order, the commonest meanings would be neighbours, and their exceptions a rule.
    by_rank, frequencies = rng.permutation(256), np.empty(256)
    frequencies[by_rank] = np.arange(1.0, 257) ** -exponent
    signals, exceptions = np.arange(256), by_rank[RANKS - 1]
    signals[exceptions] ^= 0b11 << rng.integers(7, size=len(RANKS))
    model = ilm.SemiSupervised(
        hidden=16,
        bottleneck=250,
        initial=ilm.Language(signals),
        frequencies=frequencies,
        keep_languages=True,
    )
    result = common.simulate(f"zipf{exponent}-{trial}", model, replicates=16, generations=sized(10, 3))
    said = result["language"].isel(agent=0, meaning=exceptions, drop=True)
    return (
        (said == signals[exceptions]).mean("replicate").assign_coords(meaning=RANKS).reset_coords(drop=True)
    )


def main() -> None:
    trials = sized({1: 8, 0: 2}, {1: 1})
    figure, (panels,) = ilm.page(1, len(trials))
    for panel, (exponent, count) in zip(panels, trials.items(), strict=True):
        shares = xr.concat([survival(trial, exponent) for trial in range(count)], "trial").mean("trial")
        print(f"\nThe share of chains that keep each exception, by its rank\n{shares.to_pandas().round(2)}")
        for generation in sized([1, 3, 10], [1, 3]):
            panel.plot(
                RANKS, shares.sel(generation=generation), "o-", markersize=4, label=f"generation {generation}"
            )
        panel.set(
            xlabel="the exception's rank",
            ylabel="share of chains that keep it",
            xscale="log",
            ylim=(-0.03, 1.03),
        )
        panel.set_xticks(RANKS, RANKS)
        panel.minorticks_off()
        panel.set_title("Zipf's law" if exponent else "equal frequencies", fontsize="small")
    panels[0].legend(frameon=False, fontsize="small")
    common.save(figure)


if __name__ == "__main__":
    common.start(main)
