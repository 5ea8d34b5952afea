"""What every experiment shares: its flags, its folder, and the paper's usual panels."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import xarray as xr
from absl import app, flags, logging
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from published import Means
from scipy import stats

import ilm_jax as ilm

_OUT = flags.DEFINE_string("out", None, "The folder for runs and figures. Default: one under runs/.")
_QUICK = flags.DEFINE_bool("quick", False, "Run a small version, which shows the trend at most.")
_REPLICATES = flags.DEFINE_integer("replicates", None, "Replicates at each point, if not the usual number.")

_QUICK_LINEAGES = 16
"""In every quick scan, so that scans of one model can share a compiled program."""
XCS = ("expressivity", "compositionality", "stability")
T = TypeVar("T")


def start(main: Callable[[], None]) -> None:
    def run(_: list[str]) -> None:
        ilm.cache_compilations()
        try:
            main()
        except (ilm.IlmError, KeyboardInterrupt) as problem:
            sys.exit(str(problem) or "Stopped.")

    logging.set_verbosity(logging.WARNING)
    app.run(run)


def sized(full: T, quick: T) -> T:
    return quick if _QUICK.value else full


def folder() -> Path:
    return Path(_OUT.value or Path("runs", sized("", "quick"), Path(sys.argv[0]).stem))


def simulate(
    name: str, model: ilm.Model, sweep: Any = None, replicates: int = 25, **options: Any
) -> xr.Dataset:
    """Runs, resumes or loads one of the experiment's scans."""
    points = math.prod(len(values) for values in (sweep or {}).values() if not callable(values))
    replicates = _REPLICATES.value or sized(replicates, min(replicates, _QUICK_LINEAGES // points))
    result = ilm.simulate(model, sweep, replicates=replicates, out=folder() / name, **options)
    print(f"\n{name}\n{ilm.summarise(result)}")
    return result


def save(figure: Figure, suffix: str = "") -> None:
    path = folder() / f"{Path(sys.argv[0]).stem}{suffix}.png"
    ilm.save_figure(figure, path)
    print(f"\nWrote {path}")


def replicate_rows(
    results: Mapping[str, xr.Dataset],
    measures: Sequence[str] = XCS,
    published: Sequence[Means] = (),
    published_replicates: int = 25,
) -> ilm.Page:
    """A titled row for each result: thin replicates under a thick mean."""
    figure, rows = ilm.page(len(results), len(measures))
    for row, (title, result) in zip(rows, results.items(), strict=True):
        row[0].set_title(title, loc="left", fontsize="small")
        for panel, name in zip(row, measures, strict=True):
            ilm.draw_replicates(panel, result[name])
    for row, means in zip(rows, published, strict=False):
        draw_published(row, means, published_replicates)
    return figure


def ribbon_rows(results: Mapping[str, xr.Dataset], published: Sequence[Mapping[int, Means]]) -> ilm.Page:
    """A titled row for each scan, at the two published generations: the earlier is dashed."""
    figure, rows = ilm.page(len(results), len(XCS))
    for row, (title, result), means in zip(rows, results.items(), published, strict=True):
        row[0].set_title(title, loc="left", fontsize="small")
        for generation, is_early in zip(means, (True, False), strict=True):
            for panel, name in zip(row, XCS, strict=True):
                values = result[name].sel(generation=generation)
                ilm.draw_ribbon(panel, values, label=f"generation {generation}", dashed=is_early)
            draw_published(row, means[generation], hollow=is_early)
    rows[0, 0].legend(frameon=False, fontsize="x-small")
    figure.note("Hollow squares are of the earlier generation.")
    return figure


def draw_published(panels: Sequence[Axes], means: Means, replicates: int = 25, hollow: bool = False) -> None:
    """The authors' means, with a panel for each measure."""
    for panel, pairs in zip(panels, np.transpose(list(means.values()), (1, 2, 0)), strict=True):
        mean, margin = pairs[0], pairs[1] * stats.t.ppf(0.975, replicates - 1) / replicates**0.5
        face = "white" if hollow else "black"
        panel.errorbar(list(means), mean, margin, fmt="ks", ms=3, mfc=face, mew=0.7, linewidth=0.8, zorder=5)
        cast(ilm.Page, panel.figure).note("Squares are the published means, with 95% intervals.")


def series_row(values: xr.Dataset, by: str) -> ilm.Page:
    """A panel for each measure, with a ribbon for each value of one axis."""
    figure, (row,) = ilm.page(1, len(values))
    for panel, name in zip(row, values, strict=True):
        ilm.draw_series(panel, values[name], by)
    legend_beside(row[-1], by)
    return figure


def legend_beside(panel: Axes, title: str = "", of: Axes | None = None) -> None:
    handles, labels = (of or panel).get_legend_handles_labels()
    style: dict[str, Any] = {"frameon": False, "fontsize": 7.5, "title_fontsize": 7.5, "handlelength": 1.5}
    panel.legend(handles, labels, title=title, loc="upper left", bbox_to_anchor=(1, 1), **style)


def draw_published_points(panel: Axes, places: Sequence[float], values: Sequence[float]) -> None:
    """Beside the panel's first line, which is ours."""
    panel.lines[0].set_label("ours")
    panel.plot(places, values, "s", color="#d55e00", fillstyle="none", markersize=4, label="published")
    panel.legend(frameon=False, fontsize=6.5, handlelength=1.2)


def best_bottleneck_figure(scans: Mapping[int, xr.Dataset], published_line: tuple[float, float]) -> ilm.Page:
    """The best bottleneck against n, the time to XCS there, and the valleys whose floors they are."""
    sizes = xr.DataArray(list(scans), dims="n")
    best = xr.concat([ilm.best_bottleneck(scan).reset_coords(drop=True) for scan in scans.values()], sizes)
    print(f"\n{best.to_dataframe().round(2).to_string()}")
    figure, ((fit, times, valleys),) = ilm.page(1, 3)
    fit.plot(sizes, best["bottleneck"], "ko", markersize=3)
    fit.plot(sizes, published_line[0] * sizes + published_line[1], "--", color="0.5", label="published line")
    if best["bottleneck"].notnull().all():
        line = ilm.fit_bottleneck_line(list(scans.values()))
        low, high = line.slope_interval
        print(
            f"slope {line.slope:.1f} (95% interval {low:.1f} to {high:.1f}), intercept {line.intercept:.1f}"
        )
        fit.plot(
            sizes,
            line.slope * sizes + line.intercept,
            "k",
            label=f"slope {line.slope:.1f} ({low:.1f} to {high:.1f})",
        )
    fit.set(xlabel="n", ylabel="best bottleneck")
    times.errorbar(sizes, best["capped_mean"], best["standard_error"], fmt="ko-", markersize=3)
    fit.set_ylim(top=1.3 * fit.get_ylim()[1])  # Room for a legend.
    times.set(xlabel="n", ylabel="generations to XCS there", ylim=(0, None))
    for n, scan in scans.items():
        valleys.plot(
            scan["bottleneck"], ilm.generations_to_xcs(scan)["capped_mean"], linewidth=1, label=f"n = {n}"
        )
    valleys.set(
        xlabel="bottleneck",
        ylabel="capped mean generations",
        ylim=(0, 4 * best["capped_mean"].fillna(50).max().item()),
    )
    legend_beside(valleys)
    figure.note("Bars are standard errors. The slope's range is a 95% bootstrap interval.")
    return figure
