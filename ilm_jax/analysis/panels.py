"""Drawing one measure on one pair of axes. Colours follow the paper: x blue, c orange, s maroon."""

import io
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ilm_jax.analysis.statistics import standard_deviation

_COLOURS = {"expressivity": "#1f5fbf", "compositionality": "#f08c00", "stability": "#800000"}
_OTHER_COLOUR = "#2a6f6b"
_SERIES_COLOURS = ("#333333", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00")
_SHARES = ("reached_", "round_trip", "intelligibility", "similarity_", "agreement_")
_MOST_THIN_LINES = 50


class Page(Figure):
    """A figure that shows itself in a notebook, without pyplot's global state."""

    frames: Callable[[], Iterator[Figure]] | None = None
    """If it can be saved as an animation, its frames."""

    def _repr_png_(self) -> bytes:
        return as_png(self)


def as_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=90)
    return buffer.getvalue()


def page(rows: int, columns: int) -> tuple[Page, np.ndarray]:
    """A figure with a grid of plain panels."""
    figure = Page(figsize=(max(3.3 * columns, 4.5), 2.7 * rows + 0.3), layout="constrained")
    panels = figure.subplots(rows, columns, squeeze=False)
    for panel in panels.flat:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def text(value: Any) -> str:
    """A label that matplotlib will neither read as mathematics nor hide from a legend."""
    label = f"{value:g}" if isinstance(value, float) else str(value)
    return (" " * label.startswith("_") + label).replace("$", r"\$")


def colour_of(values: xr.DataArray) -> str:
    return _COLOURS.get(str(values.name).removeprefix("raw_"), _OTHER_COLOUR)


def draw_replicates(panel: Axes, values: xr.DataArray, with_mean: bool = True) -> None:
    """Thin replicates under a thick mean, along the one other dimension."""
    (along,) = (dim for dim in values.dims if dim != "replicate")
    thin = values.isel(replicate=slice(_MOST_THIN_LINES)).transpose(along, "replicate")
    panel.plot(values[along], thin, color=colour_of(values), linewidth=0.5, alpha=0.3 if with_mean else 0.6)
    if with_mean:
        panel.plot(values[along], values.mean("replicate"), color=colour_of(values), linewidth=2.5)
    _label(panel, values, along)


def draw_ribbon(
    panel: Axes, values: xr.DataArray, colour: Any = None, label: str | None = None, dashed: bool = False
) -> None:
    """The mean, in a ribbon of one standard deviation unless it is dashed."""
    (along,) = (dim for dim in values.dims if dim != "replicate")
    numeric = is_numeric(values[along])
    values = values.sortby(along) if numeric else values
    places = values[along].values if numeric else [text(place) for place in values[along].values]
    colour = colour_of(values) if colour is None else colour
    mean, spread = values.mean("replicate"), standard_deviation(values)
    marker = "o" if len(places) <= 25 and not dashed else None
    panel.plot(
        places,
        mean,
        color=colour,
        linestyle="--" if dashed else "-",
        linewidth=1.2 if dashed else 1.8,
        marker=marker,
        markersize=3,
        label=label,
    )
    if not dashed:
        panel.fill_between(places, mean - spread, mean + spread, color=colour, alpha=0.18, linewidth=0)
    _label(panel, values, along)


def draw_series(panel: Axes, values: xr.DataArray, by: str) -> None:
    """A ribbon for each value of a dimension."""
    count = values.sizes[by]
    colours = (
        _SERIES_COLOURS if count <= len(_SERIES_COLOURS) else colormaps["viridis"](np.linspace(0, 0.9, count))
    )
    for place, colour in zip(range(count), colours, strict=False):
        named = place % -(-count // 8) == 0
        draw_ribbon(
            panel, values.isel({by: place}), colour, text(values[by].values[place]) if named else None
        )


def draw_heat_map(panel: Axes, values: xr.DataArray, limits: tuple[float, float]) -> None:
    """The mean over replicates, with the first dimension up and the second across."""
    mean = values.mean("replicate")
    mean = mean.sortby([dim for dim in mean.dims if is_numeric(mean[dim])])
    shades = LinearSegmentedColormap.from_list("", ["white", colour_of(values)]).with_extremes(bad="0.8")
    image = panel.imshow(
        mean, shades, origin="lower", aspect="auto", vmin=limits[0], vmax=limits[1], interpolation="nearest"
    )
    for axis, dim in zip((panel.yaxis, panel.xaxis), mean.dims, strict=True):
        places = range(0, mean.sizes[dim], -(-mean.sizes[dim] // 6))
        axis.set_ticks(places, [text(mean[dim].values[place]) for place in places])
        axis.set_label_text(text(dim))
    panel.figure.colorbar(image, ax=panel)


def is_numeric(labels: xr.DataArray) -> bool:
    return labels.dtype.kind in "iuf"


def _label(panel: Axes, values: xr.DataArray, along: Any) -> None:
    panel.set_xlabel(text(along))
    panel.set_ylabel(text(values.attrs.get("long_name", values.name)))
    if values[along].dtype.kind in "iu":
        panel.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 2.5, 5, 10]))
    if values.name in _COLOURS or str(values.name).startswith(_SHARES):
        low = min(-0.03, panel.dataLim.ymin - 0.02) if np.isfinite(panel.dataLim.ymin) else -0.03
        panel.set_ylim(low, 1.04)
