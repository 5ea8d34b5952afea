"""Fig. 9: at n = 20, a stable language needs a wider hidden layer."""

import common
import published
from common import sized

import ilm_jax as ilm


def main() -> None:
    model = ilm.SemiSupervised(n=sized(20, 8), bottleneck=sized(200, 75), auto_ratio=3, epochs=30)
    scan = common.simulate("scan", model, {"hidden": sized([20, 30], [4, 8])}, generations=sized(50, 8))
    rows = {f"{hidden} hidden units": scan.sel(hidden=hidden) for hidden in scan["hidden"].values}
    common.save(common.replicate_rows(rows, published=[published.FIG_9_ABC, published.FIG_9_DEF]))


if __name__ == "__main__":
    common.start(main)
