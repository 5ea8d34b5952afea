"""Fig. 5: the Obverter's best bottleneck against n."""

import common
from common import sized

import ilm_jax as ilm

# Those of Bunyan, Bullock and Houghton, for n = 6 to 12.
PUBLISHED_BEST = (36, 48, 59, 63, 73, 82, 87)


def main() -> None:
    scans = {}
    for n in sized(range(6, 13), range(6, 8)):
        bottlenecks = sized(range(20, min(2**n, 160) + 1, 4), range(10, 41, 30))
        scans[n] = common.simulate(
            f"n{n}", ilm.Obverter(n=n), {"bottleneck": bottlenecks}, generations=200, stop_at_xcs=True
        )
    figure = common.best_bottleneck_figure(scans, published_line=(8.4, -11.5))
    common.draw_published_points(figure.axes[0], range(6, 13), PUBLISHED_BEST)
    common.save(figure)


if __name__ == "__main__":
    common.start(main)
