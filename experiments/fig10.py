"""Fig. 10: the semi-supervised model's best bottleneck against n.

The first figure searches the bottlenecks that the authors searched. The second goes on above them.
"""

from collections.abc import Mapping

import common
import xarray as xr
from common import sized
from matplotlib.figure import Figure

import ilm_jax as ilm

# Read from the figure of Bunyan, Bullock and Houghton, for n = 8 to 16.
PUBLISHED_N = range(8, 17)
PUBLISHED_BEST = (73, 92, 85, 105, 116, 121, 136, 149, 159)
PUBLISHED_COUNTS = (8.0, 7.6, 7.3, 7.1, 7.5, 7.4, 8.0, 8.5, 11.4)
PUBLISHED_LINE = (10.5, -11.6)
# The authors' counter of generations reads this much more than `xcs_generation`.
COUNTER_OFFSET = 2


def scan(name: str, n: int, bottlenecks: range) -> xr.Dataset:
    model = ilm.SemiSupervised(n=n, auto_ratio=3)
    return common.simulate(
        f"{name}_n{n}", model, {"bottleneck": bottlenecks}, generations=sized(15 * n, 20), stop_at_xcs=True
    )


def joined(*scans: xr.Dataset) -> xr.Dataset:
    times = [part[["xcs_generation", "reached_xcs"]].reset_coords(drop=True) for part in scans]
    return xr.concat(times, "bottleneck")


def beside_published(scans: Mapping[int, xr.Dataset]) -> Figure:
    figure = common.best_bottleneck_figure(scans, PUBLISHED_LINE)
    fit, times, _ = figure.axes
    generations = [count - COUNTER_OFFSET for count in PUBLISHED_COUNTS]
    common.draw_published_points(fit, PUBLISHED_N, PUBLISHED_BEST)
    common.draw_published_points(times, PUBLISHED_N, generations)
    times.set_ylim(0, max(times.get_ylim()[1], *generations) + 1)
    return figure


def main() -> None:
    windows, wider = {}, {}
    for n in sized(PUBLISHED_N, range(6, 8)):
        middle = round(9.3 * n - 5.4)
        windows[n] = scan("window", n, sized(range(middle - 20, middle + 21, 4), range(10, 51, 40)))
        above = scan("above", n, sized(range(middle + 32, 24 * n + 1, 12), range(55, 61, 5)))
        wider[n] = joined(windows[n], above)
    common.save(beside_published(windows))
    common.save(beside_published(wider), "_wider")


if __name__ == "__main__":
    common.start(main)
