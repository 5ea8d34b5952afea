"""The hedges study: how 'very' and 'quite' change convergence (APD) and overlap (ALO)."""

import common
from common import sized

import ilm_jax as ilm


def main() -> None:
    sweep = {
        "hedges": ["none", "very", "quite"],
        "pp": sized([pp / 100 for pp in range(40, 61)], [0.45, 0.54, 0.57]),
    }
    result = common.simulate(
        "scan", ilm.CategoryGame(), sweep, replicates=sized(20, 2), steps=sized(10_000, 2000)
    )
    for name, step in (("apd", -1), ("alo", -1), ("apd", 5)):
        values = result[name].isel(step=step).sel(pp=[0.45, 0.54, 0.57])
        differences = ilm.paired_difference(values, hedges="none").drop_sel(hedges="none")
        print(f"\n{name} at step {values['step'].item()}, less that without hedges, with 95% intervals")
        print(differences.reset_coords(drop=True).to_dataframe().round(3).to_string())
    common.save(ilm.plot(result))
    common.save(ilm.plot(result.sel(pp=0.57), "time"), "_time")
    common.save(ilm.plot(result.sel(hedges="none", pp=0.54), "cube"), "_cube")


if __name__ == "__main__":
    common.start(main)
