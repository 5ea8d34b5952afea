"""Fig. 7: the semi-supervised model evolves an XCS language at n = 8."""

import common
import published
from common import sized

import ilm_jax as ilm


def main() -> None:
    # Figs. 7 to 9 were made with 30 epochs, though the text says 20.
    model = ilm.SemiSupervised(n=8, bottleneck=75, epochs=30)
    scan = common.simulate("scan", model, {"auto_size": ["same", 225]}, generations=sized(50, 8))
    rows = {"Fig. 7A-C: A is B": scan.isel(auto_size=0), "Fig. 7D-F: |A| = 225": scan.isel(auto_size=1)}
    common.save(common.replicate_rows(rows, published=[published.FIG_7_ABC, published.FIG_7_DEF]))


if __name__ == "__main__":
    common.start(main)
