"""Fig. 8: at n = 16, the autoencoder needs meanings from beyond the bottleneck."""

import common
import published
from common import sized

import ilm_jax as ilm


def main() -> None:
    model = ilm.SemiSupervised(n=sized(16, 8), bottleneck=sized(160, 75), epochs=30)
    same = common.simulate("same", model.replace(auto_size="same"), generations=sized(250, 8))
    apart = common.simulate("independent", model.replace(auto_ratio=3), generations=sized(50, 8))
    rows = {
        "Fig. 8A-C: A is B": same.sel(generation=slice(50)),
        "Fig. 8D: the same, for longer": same,
        "Fig. 8E-G: |A| = 3 |B|": apart,
    }
    means = [published.FIG_8_ABC, published.FIG_8_D, published.FIG_8_EFG]
    common.save(common.replicate_rows(rows, published=means))


if __name__ == "__main__":
    common.start(main)
