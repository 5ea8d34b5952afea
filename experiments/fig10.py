"""Fig. 10: the semi-supervised model's best bottleneck against n."""

import common
from common import sized

import ilm_jax as ilm


def main() -> None:
    scans = {}
    for n in sized(range(8, 17), range(6, 8)):
        # The figure's runs took 16 autoencoder steps, though the text says 20.
        model = ilm.SemiSupervised(n=n, auto_ratio=3, auto_steps=16)
        bottlenecks = sized(range(30, min(2**n, 300) + 1, 10), range(40, 61, 10))
        scans[n] = common.simulate(
            f"n{n}", model, {"bottleneck": bottlenecks}, generations=15 * n, stop_at_xcs=True
        )
    common.save(common.best_bottleneck_figure(scans, published_line=(10.5, -11.6)))


if __name__ == "__main__":
    common.start(main)
