"""The meta-parameters that the paper leaves unexplored: how each moves the time to XCS."""

import common
import xarray as xr
from common import sized
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm

import ilm_jax as ilm

LIMIT = 40
RATES = [0.1, 0.3, 1, 2, 5, 10, 20]
SWEEPS: dict[str, dict[str, list]] = {
    "training": {"auto_steps": [2, 5, 10, 20, 40], "epochs": [2, 5, 10, 20, 40]},
    "shape": {"depth": [1, 2], "hidden": [6, 8, 10, 16]},
    "activation": {"activation": ["sigmoid", "tanh", "relu"], "learning_rate": RATES},
}


def draw_map(panel: Axes, result: xr.Dataset, up: str, across: str) -> None:
    """Each cell gives the median generations to XCS, or a dash if most lineages never got there."""
    median = ilm.generations_to_xcs(result)["median"].transpose(up, across)
    print(f"\n{median.to_pandas().to_string()}")
    panel.imshow(median, "YlGnBu_r", LogNorm(1, LIMIT), origin="lower", aspect="auto")
    for row, values in enumerate(median.values):
        for column, value in enumerate(values):
            label = f"{value:g}" if value == value else "\N{EN DASH}"
            panel.text(column, row, label, ha="center", va="center", color="white" if value < 8 else "black")
    for axis, name in ((panel.yaxis, up), (panel.xaxis, across)):
        axis.set_ticks(
            range(result.sizes[name]),
            [f"{at:g}" if name != "activation" else at for at in result[name].values],
        )
        axis.set_label_text(name)


def main() -> None:
    sweeps = sized(SWEEPS, {"training": {"auto_steps": [2, 20], "epochs": [2, 30]}})
    figure, (panels,) = ilm.page(1, len(sweeps))
    for panel, (name, sweep) in zip(panels, sweeps.items(), strict=True):
        model = ilm.SemiSupervised(bottleneck=75)
        result = common.simulate(name, model, sweep, generations=sized(LIMIT, 15), stop_at_xcs=True)
        draw_map(panel, result, *sweep)
    figure.suptitle(f"Median generations to XCS, if under {LIMIT}", fontsize="medium")
    common.save(figure)


if __name__ == "__main__":
    common.start(main)
