"""The figure that suits a scan's shape."""

import io
import itertools
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.figure import Figure
from PIL import Image

from ilm_jax.analysis import panels, portraits
from ilm_jax.analysis.summary import at_each_end, main_measures, measure_title, own_measures, scalar_measures
from ilm_jax.atomic import replacing
from ilm_jax.errors import SettingError
from ilm_jax.results.selection import goal_of, scan_axes, some_points, stops_early, with_replicates
from ilm_jax.settings import impossible, one_of
from ilm_jax.store.folder import FIGURE_FORMATS, FIGURE_MARK

KINDS = ("auto", "time", "loss", "language", "history", "images", "cube")
_MOST_ROWS = 8


def plot(result: xr.Dataset, kind: str = "auto", measures: Sequence[str] | None = None) -> Figure:
    """Draws results, or any selection from them.

    Args:
        kind: "auto" suits the scan's shape: replicates against time, ribbons for one axis, and heat
            maps for two. "time" is always against time. "loss" is each network's loss by epoch.
            "language" is the first replicate's fact-by-word map, "history" that language forming,
            "images" what its last agent says and draws, and "cube" a game's prototypes.
        measures: The variables to draw, if not the main ones.
    """
    one_of("kind", kind, KINDS)
    result = with_replicates(result)
    result = result.isel({axis: 0 for axis in scan_axes(result) if result.sizes[axis] == 1})
    if kind in portraits.KINDS:
        if measures:
            raise SettingError(f"`kind={kind}` draws no `measures`: drop one of them.")
        return portraits.KINDS[kind](result)
    clock, axes = result.attrs["clock"], scan_axes(result)
    values = [_variable(result, name) for name in measures or main_measures(result)]
    # Where lineages stop early, a mean at one time would be of the slow ones only.
    stopped_early = stops_early(result)
    if clock not in result.dims and (stopped_early or not axes or kind == "time"):
        raise SettingError(f"These results cannot be drawn at one {clock}: leave the {clock} unselected.")
    figure: Figure
    if not values:
        figure, ((panel,),) = panels.page(1, 1)
        panel.set_axis_off()
        panel.text(0.5, 0.5, "no scalar measure to draw", horizontalalignment="center")
    elif clock not in result.dims:
        figure = _against_axes(values, axes)
    elif kind == "time" or not axes or (stopped_early and measures):
        figure = _against_time(values, axes, with_mean=not stopped_early)
    elif stopped_early:
        figure = _against_axes(_outcomes(result), axes)
    elif len(axes) == 1 and not panels.is_numeric(result[axes[0]]):
        figure = _against_time(values, axes, with_mean=True)
    else:
        latest = max(0, int(result[f"last_{clock}"].max()))
        figure = _against_axes([value.sel({clock: latest}, method="nearest") for value in values], axes)
        if len(axes) == 1:
            _add_earlier_time(figure, values, clock, latest)
    figure.suptitle(_title(result), fontsize="medium")
    return figure


def save_figure(figure: Figure, path: str | os.PathLike[str], creator: str = FIGURE_MARK) -> None:
    """Writes PNG, PDF or SVG, or a history as a GIF, as the name ends. `creator` is put in its metadata."""
    path = Path(path)
    if (file_format := path.suffix[1:].lower()) not in FIGURE_FORMATS:
        raise impossible("out", path, "a file name that ends in .png, .pdf or .svg, or .gif for a history")
    with replacing(path) as draft:
        if file_format == "gif":
            _save_animation(figure, draft, creator)
        else:
            figure.savefig(draft, format=file_format, dpi=150, metadata={"Creator": creator})


def _save_animation(figure: Figure, path: Path, creator: str) -> None:
    if not isinstance(figure, panels.Page) or figure.frames is None:
        raise SettingError("Only `kind=history` can be a GIF: choose that, or save this as png, pdf or svg.")
    first, *later = (Image.open(io.BytesIO(panels.as_png(frame))).convert("RGB") for frame in figure.frames())
    milliseconds = [300] * len(later) + [2000]
    first.save(
        path,
        "gif",
        save_all=True,
        append_images=later,
        duration=milliseconds if later else 0,
        loop=0,
        comment=creator,
    )


def _variable(result: xr.Dataset, name: str) -> xr.DataArray:
    return result[one_of("measures", name, scalar_measures(result))].assign_attrs(
        long_name=measure_title(result, name)
    )


def _outcomes(result: xr.Dataset) -> list[xr.DataArray]:
    """Of lineages that stopped at their goal: when, how many, and a user's measures there."""
    clock, goal = result.attrs["clock"], str(goal_of(result))
    limit, reached, title = result.attrs[f"{clock}s"], result[f"reached_{goal}"], measure_title(result, goal)
    ended = (reached == 1) | result["diverged"] | (result[f"last_{clock}"] == limit)
    capped = result[f"{goal}_{clock}"].fillna(limit).where(ended)
    share = reached.where(ended).mean("replicate").expand_dims("replicate", -1)
    own = {
        f"{measure_title(result, name)} at the end": at_each_end(result, name)
        for name in own_measures(result)
    }
    titled = {f"{clock}s to {title}, capped at {limit}": capped, f"share that reached {title}": share, **own}
    return [values.assign_attrs(long_name=title) for title, values in titled.items()]


def _rows(values: list[xr.DataArray], axes: list[str]) -> tuple[Figure, list[tuple[Any, xr.DataArray]]]:
    """A column for each measure, and a row for each place along the axes that a panel cannot show."""
    places = some_points(values[0], axes, _MOST_ROWS)
    figure, grid = panels.page(len(places), len(values))
    if (count := math.prod(values[0].sizes[axis] for axis in axes)) > len(places):
        figure.supxlabel(f"{len(places)} of {count} rows are shown", fontsize="small")
    cells = []
    for row, where in zip(grid, places, strict=True):
        for panel, value in zip(row, values, strict=False):
            panel.set_title(
                ", ".join(f"{axis} = {panels.text(at)}" for axis, at in where.items()), fontsize="small"
            )
            cells.append((panel, value.sel(where)))
    return figure, cells


def _against_time(values: list[xr.DataArray], axes: list[str], with_mean: bool) -> Figure:
    as_series = axes[:1] if with_mean else []
    figure, cells = _rows(values, axes[len(as_series) :])
    for panel, value in cells:
        if as_series:
            panels.draw_series(panel, value, axes[0])
        else:
            panels.draw_replicates(panel, value, with_mean)
    if as_series:
        _legend(figure, axes[0])
    return figure


def _against_axes(values: list[xr.DataArray], axes: list[str]) -> Figure:
    # Numbers go across; names, such as hedges or models, become series.
    axes = sorted(axes, key=lambda axis: (panels.is_numeric(values[0][axis]), values[0].sizes[axis]))
    shown = axes[-2:]
    as_series = len(shown) == 2 and not panels.is_numeric(values[0][shown[0]])
    figure, cells = _rows(values, axes[:-2])
    for (panel, value), whole in zip(cells, itertools.cycle(values)):
        if len(shown) == 1:
            panels.draw_ribbon(panel, value)
        elif as_series:
            panels.draw_series(panel, value, shown[0])
        else:
            means = whole.mean("replicate").fillna(0)
            panels.draw_heat_map(
                panel, value.transpose(*shown, ...), (min(0, means.min().item()), max(1, means.max().item()))
            )
            panel.set_title(
                "\n".join(filter(None, [panels.text(value.attrs["long_name"]), panel.get_title()])),
                fontsize="medium",
            )
    if as_series:
        _legend(figure, shown[0])
    return figure


def _add_earlier_time(figure: Figure, values: list[xr.DataArray], clock: str, latest: int) -> None:
    for panel, value in zip(figure.axes, values, strict=True):
        earlier = value.sel({clock: 0.3 * latest}, method="nearest")
        panel.lines[0].set_label(str(latest))
        if 0 < earlier[clock] < latest:
            panels.draw_ribbon(panel, earlier, label=str(earlier[clock].item()), dashed=True)
    _legend(figure, clock)


def _legend(figure: Figure, title: str) -> None:
    figure.axes[0].legend(title=panels.text(title), frameon=False, fontsize="small", title_fontsize="small")


def _title(result: xr.Dataset) -> str:
    known = {
        **result.attrs,
        **{name: values.item() for name, values in result.coords.items() if not values.ndim},
    }
    names = ("n", "bottleneck", "auto_size", "epochs", "hedges", "pp", result.attrs["clock"])
    parts = [known["model"].replace("_", " ")] if "model" in known else []
    parts += [
        f"{name} = {known[name]}"
        for name in names
        if known.get(name, "") != "" and known[name] == known[name]
    ]
    parts.append(f"{result.sizes['replicate']} replicate{'s' * (result.sizes['replicate'] > 1)}")
    if diverged := int(np.sum(result["diverged"].values)):
        parts.append(f"{diverged} diverged")
    if not result.attrs["finished"]:
        parts.append("unfinished")
    return panels.text(", ".join(parts))
