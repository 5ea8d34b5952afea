"""The figure that suits a scan's shape."""

import io
import itertools
import math
import os
import textwrap
from collections.abc import Sequence
from pathlib import Path

import matplotlib
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from ilm_jax.analysis import pages, panels, portraits
from ilm_jax.analysis.statistics import BANDS, DEFAULT_BAND
from ilm_jax.analysis.summary import (
    at_each_end,
    last_time,
    main_measures,
    own_measures,
    plain_title,
    replicates_text,
    scalar_measures,
    skipped_points,
)
from ilm_jax.errors import SettingError
from ilm_jax.results.selection import (
    goal_of,
    length_of,
    require_run,
    scan_axes,
    some_points,
    stops_early,
    with_replicates,
)
from ilm_jax.settings.declaring import impossible, one_of
from ilm_jax.store.atomic import replacing
from ilm_jax.store.folder import FIGURE_FORMATS, FIGURE_MARK

KINDS = ("auto", "time", *portraits.KINDS)
_MOST_ROWS = 8
_IN_TITLE = ("n", "values", "noise", "zipf", "bottleneck", "auto_size", "epochs", "hedges", "pp")
_GOES_WITHOUT_SAYING = {"values": 2, "noise": 0, "zipf": 0}


def plot(
    result: xr.Dataset, kind: str = "auto", measures: Sequence[str] | None = None, band: str | None = None
) -> pages.Page:
    """Draws results, or any selection from them.

    Args:
        kind: "auto" suits the scan's shape: replicates against time, ribbons for one axis, and heat
            maps for two. "time" is always against time. "loss" is each network's loss by epoch.
            "language" is the first replicate's fact-by-word map, "history" that language forming,
            "images" what its last agent says and draws, and "cube" a game's prototypes.
        measures: The variables to draw, if not the main ones.
        band: What surrounds a mean. "quantiles" is the middle 80% of replicates, "interval" a 95%
            confidence interval of the mean, "sd" one standard deviation either side, and "none" nothing.
            By default it is "quantiles" or, with no axis, the replicates themselves.
    """
    one_of("kind", kind, KINDS)
    one_of("band", band or DEFAULT_BAND, BANDS)
    result = require_run(with_replicates(result))
    result = result.isel({axis: 0 for axis in scan_axes(result) if result.sizes[axis] == 1})
    if kind in portraits.KINDS:
        if measures or band:
            raise SettingError(f"`kind={kind}` draws no `measures`, and no `band`: drop those, or it.")
        return portraits.KINDS[kind](result)
    clock, axes = result.attrs["clock"], scan_axes(result)
    values = [_variable(result, name) for name in measures or main_measures(result)]
    # Where lineages stop early, a mean at one time would be of the slow ones only.
    stopped_early = stops_early(result)
    if clock not in result.dims and (stopped_early or not axes or kind == "time"):
        raise SettingError(f"These results cannot be drawn at one {clock}: leave the {clock} unselected.")
    if not values:
        figure, ((panel,),) = pages.page(1, 1)
        panel.set_axis_off()
        panel.text(0.5, 0.5, "no scalar measure to draw", horizontalalignment="center")
    elif clock not in result.dims:
        figure = _against_axes(values, axes, band)
    elif kind == "time" or not axes or (stopped_early and measures):
        if stopped_early and band:
            raise SettingError("These lineages stopped early, so a `band` over time would mislead: drop it.")
        figure = _against_time(values, axes, band, with_mean=not stopped_early)
    elif stopped_early:
        figure = _against_axes(_outcomes(result), axes, band)
    elif len(axes) == 1 and not panels.is_numeric(result[axes[0]]):
        figure = _against_time(values, axes, band)
    else:
        figure = _at_the_end(result, values, band)
    figure.suptitle(textwrap.fill(_title(result), int(14 * figure.get_figwidth())), fontsize="small")
    return figure


def save_figure(figure: Figure, path: str | os.PathLike[str], creator: str = FIGURE_MARK) -> None:
    """Writes PNG, PDF or SVG, or a history as a GIF, as the name ends. `creator` is put in its metadata."""
    path = Path(path)
    if (file_format := path.suffix[1:].lower()) not in FIGURE_FORMATS:
        raise impossible("out", path, "a file name that ends in .png, .pdf or .svg, or .gif for a history")
    with replacing(path) as draft, matplotlib.rc_context(pages.TRUE_TYPE):
        if file_format == "gif":
            _save_animation(figure, draft, creator)
        else:
            figure.savefig(draft, format=file_format, dpi=200, metadata={"Creator": creator})


def _save_animation(figure: Figure, path: Path, creator: str) -> None:
    if not isinstance(figure, pages.Page) or figure.frames is None:
        raise SettingError("Only `kind=history` can be a GIF: choose that, or save this as png, pdf or svg.")
    first, *later = (Image.open(io.BytesIO(pages.as_png(frame))).convert("RGB") for frame in figure.frames())
    timing = {"duration": [300] * len(later) + [2000] if later else 0, "loop": 0}  # In milliseconds.
    first.save(path, "gif", save_all=True, append_images=later, comment=creator, **timing)


def _variable(result: xr.Dataset, name: str) -> xr.DataArray:
    return result[one_of("measures", name, scalar_measures(result))].assign_attrs(long_name=plain_title(name))


def _outcomes(result: xr.Dataset) -> list[xr.DataArray]:
    """Of lineages that stopped at their goal: when, how many, and a user's measures there."""
    clock, goal = result.attrs["clock"], str(goal_of(result))
    limit, reached, title = length_of(result), result[f"reached_{goal}"], plain_title(goal)
    ended = (reached == 1) | result["diverged"] | (result[f"last_{clock}"] == limit)
    capped = result[f"{goal}_{clock}"].fillna(limit).where(ended & reached.notnull())
    share = reached.where(ended).mean("replicate").expand_dims("replicate", -1)
    own = {f"{plain_title(name)} at the end": at_each_end(result, name) for name in own_measures(result)}
    caps = " or ".join(map(str, np.unique(limit)))
    titled = {f"{clock}s to {title}, capped at {caps}": capped, f"share that reached {title}": share, **own}
    return [values.assign_attrs(long_name=title) for title, values in titled.items()]


def _rows(values: list[xr.DataArray], axes: list[str]) -> tuple[pages.Page, list[tuple[Axes, xr.DataArray]]]:
    """A column for each measure, and a row for each place along the axes that a panel cannot show."""
    places = some_points(values[0], axes, _MOST_ROWS)
    # Four measures make a square, and more go in threes.
    columns = len(values) if axes or len(values) < 4 else 2 if len(values) == 4 else 3
    figure, grid = pages.page(-(-len(places) * len(values) // columns), columns)
    if (count := math.prod(values[0].sizes[axis] for axis in axes)) > len(places):
        figure.note(f"{len(places)} of {count} rows are shown.")
    cells = []
    for panel, (where, value) in zip(grid.flat, itertools.product(places, values), strict=False):
        title = ", ".join(f"{axis} = {pages.text(at)}" for axis, at in where.items())
        panel.set_title(textwrap.fill(title, 30), fontsize="small")
        cells.append((panel, value.sel(where)))
    for panel in grid.flat[len(cells) :]:
        panel.remove()
    return figure, cells


def _against_time(
    values: list[xr.DataArray], axes: list[str], band: str | None, with_mean: bool = True
) -> pages.Page:
    as_series = axes[:1] if with_mean else []
    figure, cells = _rows(values, axes[len(as_series) :])
    for panel, value in cells:
        if as_series:
            panels.draw_series(panel, value, axes[0], band or DEFAULT_BAND)
        elif band:
            panels.draw_ribbon(panel, value, band=band)
        else:
            panels.draw_replicates(panel, value, with_mean)
    if as_series:
        _legend(figure, axes[0])
    return figure


def _against_axes(values: list[xr.DataArray], axes: list[str], band: str | None) -> pages.Page:
    # Numbers go across; names, such as hedges or models, become series.
    axes = sorted(axes, key=lambda axis: (panels.is_numeric(values[0][axis]), values[0].sizes[axis]))
    shown, band = axes[-2:], band or DEFAULT_BAND
    as_series = len(shown) == 2 and not panels.is_numeric(values[0][shown[0]])
    figure, cells = _rows(values, axes[:-2])
    for (panel, value), whole in zip(cells, itertools.cycle(values)):
        if len(shown) == 1:
            panels.draw_ribbon(panel, value, band=band)
        elif as_series:
            panels.draw_series(panel, value, shown[0], band)
        else:
            # The rows of one measure share their colours.
            means = whole.mean("replicate").fillna(0)
            limits = min(0, means.min().item()), max(1, means.max().item())
            panels.draw_heat_map(panel, value.transpose(*shown, ...), limits)
            panel.set_title(f"{panels.axis_title(value)}\n{panel.get_title()}".strip(), fontsize="small")
    if as_series:
        _legend(figure, shown[0])
    return figure


def _at_the_end(result: xr.Dataset, values: list[xr.DataArray], band: str | None) -> pages.Page:
    """The last time against the scan's axes. Along one axis, an earlier time is dashed beside it."""
    clock, axes = result.attrs["clock"], scan_axes(result)
    if len(np.unique(last_time(result))) > 1:
        ends = [at_each_end(result, str(value.name)).assign_attrs(value.attrs) for value in values]
        figure = _against_axes(ends, axes, band)
        figure.note(f"Each run is shown at its own last {clock}.")
        return figure
    latest = max(0, int(result[f"last_{clock}"].max()))
    earlier, last = result[clock].sel({clock: [0.3 * latest, latest]}, method="nearest").values.tolist()
    figure = _against_axes([value.sel({clock: last}) for value in values], axes, band)
    if len(axes) > 1:
        figure.note(f"All are at {clock} {last}.")
        return figure
    for panel, value in zip(figure.axes, values, strict=True):
        panel.lines[0].set_label(str(last))
        if 0 < earlier < last:
            panels.draw_ribbon(panel, value.sel({clock: earlier}), label=str(earlier), dashed=True)
    _legend(figure, clock)
    return figure


def _legend(figure: Figure, title: str) -> None:
    """At the end of the first row."""
    first_row = [panel for panel in figure.axes if (spec := panel.get_subplotspec()) and spec.is_first_row()]
    pages.add_legend(first_row[-1], title)


def _title(result: xr.Dataset) -> str:
    fixed = result.attrs | {name: values.item() for name, values in result.coords.items() if not values.ndim}
    parts = [fixed["model"].replace("_", " ")] if "model" in fixed else []
    for name in (*_IN_TITLE, result.attrs["clock"]):
        # A setting that a model lacks is blank or NaN.
        if (value := fixed.get(name, "")) == value and value not in ("", _GOES_WITHOUT_SAYING.get(name)):
            parts.append(f"{name} = {value}")
    parts.append(replicates_text(result))
    if diverged := int(np.sum(result["diverged"].values)):
        parts.append(f"{diverged} diverged")
    if count := skipped_points(result):
        parts.append(f"{count} point{'s' * (count > 1)} skipped")
    if not result.attrs["finished"]:
        parts.append("unfinished")
    return pages.text(", ".join(parts))
