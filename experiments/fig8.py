"""Fig. 8: at n = 16, the autoencoder needs meanings from beyond the bottleneck."""

import common
from common import sized

import ilm_jax as ilm


def main() -> None:
    model = ilm.SemiSupervised(n=sized(16, 8), bottleneck=sized(160, 75), epochs=30)
    same = common.simulate("same", model.replace(auto_size="same"), generations=sized(250, 4))
    apart = common.simulate("independent", model.replace(auto_ratio=3), generations=sized(50, 4))
    rows = {
        "A-C: A is B": same.sel(generation=slice(50)),
        "D: the same, for longer": same,
        "E-G: |A| = 3 |B|": apart,
    }
    common.save(common.replicate_rows(rows))


if __name__ == "__main__":
    common.start(main)
