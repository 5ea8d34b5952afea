"""How much mishearing can a language survive, and do more examples help?"""

import common
from common import sized

import ilm_jax as ilm


def main() -> None:
    sweep = {
        "bottleneck": sized([40, 72, 150], [72]),
        "noise": sized([tenth / 20 for tenth in range(11)], [0, 0.4]),
    }
    result = common.simulate("scan", ilm.SemiSupervised(), sweep, replicates=32, generations=sized(20, 8))
    last = result[list(common.XCS)].isel(generation=-1)
    print(last.mean("replicate").reset_coords(drop=True).to_dataframe().unstack(0).round(2).to_string())
    common.save(common.series_row(last, by="bottleneck"))


if __name__ == "__main__":
    common.start(main)
