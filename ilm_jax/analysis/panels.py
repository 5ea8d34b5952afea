"""Drawing one measure on one pair of axes. Colours follow the paper: x blue, c orange, s maroon."""

import textwrap
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap, ListedColormap
from matplotlib.typing import ColorType

from ilm_jax.analysis.pages import add_colour_bar, named_ticks, note, text, whole_ticks
from ilm_jax.analysis.statistics import BANDS, DEFAULT_BAND, band_of
from ilm_jax.analysis.summary import plain_title
from ilm_jax.results.dataset import CORRECTION
from ilm_jax.store.manifest import SKIPPED

_COLOURS = {"expressivity": "#1f5fbf", "compositionality": "#f08c00", "stability": "#800000"}
_OTHER_COLOUR = "#2a6f6b"
_SERIES_COLOURS = ("#333333", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#999999")
_MANY_COLOURS = ListedColormap(colormaps["viridis"](np.linspace(0, 0.9, 256)))
_SHARES = ("raw_", "reached_", "round_trip", "intelligibility", "similarity_", "agreement_")
"""How the names begin of other measures that are drawn from 0 to 1."""
_MOST_THIN_LINES = 50
_MOST_VECTOR_POINTS = 50_000
_LABEL_WIDTH = 22


def axis_title(values: xr.DataArray) -> str:
    """Says if the measure is bias-corrected or estimated."""
    title = textwrap.fill(values.attrs.get("long_name") or plain_title(str(values.name)), _LABEL_WIDTH)
    words = {CORRECTION: "bias-corrected", "estimate": "estimated"}
    qualifiers = ", ".join(word for key, word in words.items() if key in values.attrs)
    return text(f"{title}\n({qualifiers})" if qualifiers else title)


def colour_of(values: xr.DataArray) -> str:
    return _COLOURS.get(str(values.name).removeprefix("raw_"), _OTHER_COLOUR)


def draw_replicates(panel: Axes, values: xr.DataArray, with_mean: bool = True) -> None:
    """Thin replicates under a thick mean, along the one other dimension."""
    (along,) = (dim for dim in values.dims if dim != "replicate")
    values = _without_gaps(values, along)
    thin = values.isel(replicate=slice(_MOST_THIN_LINES)).transpose(along, "replicate")
    panel.plot(values[along], thin, color=colour_of(values), linewidth=0.45, alpha=0.4 if with_mean else 0.6)
    if with_mean:
        panel.plot(values[along], values.mean("replicate"), color=colour_of(values), linewidth=1.8)
    some = f"the first {_MOST_THIN_LINES} " * (values.sizes["replicate"] > _MOST_THIN_LINES)
    note(panel, f"Thin lines are {some}replicates" + ", and thick lines the means of all" * with_mean + ".")
    _label(panel, values, along)


def draw_ribbon(
    panel: Axes,
    values: xr.DataArray,
    colour: ColorType | None = None,
    label: str | None = None,
    dashed: bool = False,
    band: str = DEFAULT_BAND,
) -> None:
    """The mean over replicates, in a `band` unless it is dashed. Along names, points with bars."""
    (along,) = (dim for dim in values.dims if dim != "replicate")
    values, numeric = _in_order(values), is_numeric(values[along])
    colour = colour_of(values) if colour is None else colour
    holes = values[along].values[_skipped(values).values]
    values = _without_gaps(values, along)
    places = values[along].values if numeric else [text(place) for place in values[along].values]
    panel.plot(
        places,
        values.mean("replicate"),
        color=colour,
        linestyle="--" if dashed else "-" if numeric else "",
        linewidth=1 if dashed else 1.4,
        marker="o" if not numeric or (len(places) <= 25 and not dashed) else "",
        markersize=2.5 if numeric else 4,
        label=label,
    )
    if not dashed and (edges := band_of(values, band)) is not None:
        if numeric:
            panel.fill_between(places, *edges, color=colour, alpha=0.18, linewidth=0)
        else:
            panel.vlines(places, *edges, color=colour, alpha=0.5)
        note(panel, f"{'Bands' if numeric else 'Bars'} show {BANDS[band]}.")
    if len(holes):
        feet = np.full(len(holes), 0.03)
        places = holes if numeric else list(map(text, holes))
        _mark_skipped(panel, places, feet, color=colour, transform=panel.get_xaxis_transform())
    _label(panel, values, along)


def draw_series(panel: Axes, values: xr.DataArray, by: str, band: str = DEFAULT_BAND) -> None:
    """A ribbon for each value of a dimension. More than 8 are drawn as means alone, shaded in order."""
    (along,) = (dim for dim in values.dims if dim not in (by, "replicate"))
    if values.sizes[by] <= len(_SERIES_COLOURS):
        for place, colour in zip(range(values.sizes[by]), _SERIES_COLOURS, strict=False):
            draw_ribbon(panel, values.isel({by: place}), colour, text(values[by].values[place]), band=band)
        return
    means = _in_order(values).mean("replicate").transpose(by, along)
    places = means[along].values
    if not is_numeric(means[along]):
        named_ticks(panel.xaxis, places, len(places))
        places = np.arange(len(places))
    shades = _MANY_COLOURS(np.linspace(0, 1, len(means)))
    lines = [np.column_stack([places, mean])[~np.isnan(mean)] for mean in means.values]
    is_large = means.size > _MOST_VECTOR_POINTS
    panel.add_collection(LineCollection(lines, colors=shades, linewidths=0.8, rasterized=is_large))
    panel.autoscale_view()
    for place in np.linspace(0, len(means) - 1, len(_SERIES_COLOURS)).round().astype(int):
        panel.plot([], [], color=shades[place], label=text(means[by].values[place]))
    note(panel, f"Each of the {len(means):,} lines is a mean over replicates; the legend names a few.")
    _label(panel, values, along)


def draw_heat_map(panel: Axes, values: xr.DataArray, limits: tuple[float, float]) -> None:
    """The mean over replicates, with the first dimension up and the second across."""
    values = _in_order(values)
    mean = values.mean("replicate")
    shades = LinearSegmentedColormap.from_list("", ["white", colour_of(values)]).with_extremes(bad="0.8")
    image = panel.imshow(
        mean, shades, origin="lower", aspect="auto", vmin=limits[0], vmax=limits[1], interpolation="nearest"
    )
    for axis, dim in zip((panel.yaxis, panel.xaxis), mean.dims, strict=True):
        named_ticks(axis, mean[dim].values, 5)
        axis.set_label_text(text(dim))
    if len((holes := np.nonzero(_skipped(values).values))[0]):
        _mark_skipped(panel, holes[1], holes[0], color="0.4", markersize=min(4, 60 / max(mean.shape)))
    add_colour_bar(image, panel)
    note(panel, "Colours are means over replicates.")


def is_numeric(labels: xr.DataArray) -> bool:
    return labels.dtype.kind in "iuf"


def _in_order(values: xr.DataArray) -> xr.DataArray:
    """Numbers are sorted, and names stay as the user gave them."""
    return values.sortby([dim for dim in values.dims if dim != "replicate" and is_numeric(values[dim])])


def _skipped(values: xr.DataArray) -> xr.DataArray:
    """Whether each point was skipped, in all its replicates."""
    marks = values[SKIPPED] if SKIPPED in values.coords else xr.DataArray(False)
    marks = marks.all("replicate") if "replicate" in marks.dims else marks
    sizes = {dim: size for dim, size in values.sizes.items() if dim != "replicate"}
    # A line that was skipped altogether has no times to mark.
    return xr.DataArray((marks.variable & bool(marks.ndim)).set_dims(sizes))


def _mark_skipped(panel: Axes, across: Any, up: np.ndarray, markersize: float = 4, **style: Any) -> None:
    panel.plot(across, up, "x", markersize=markersize, markeredgewidth=0.7, **style)
    note(panel, "A cross marks a point that was skipped.")


def _without_gaps(values: xr.DataArray, along: Hashable) -> xr.DataArray:
    """Drops the places with no value, so that a line runs on past a skipped point or unmeasured time."""
    if is_numeric(values[along]) and {SKIPPED, "measure_every", f"{along}s"} & set(values.coords):
        return values.dropna(along, how="all")
    return values


def _label(panel: Axes, values: xr.DataArray, along: Hashable) -> None:
    panel.set_xlabel(text(along))
    panel.set_ylabel(axis_title(values))
    if is_numeric(values[along]) and values[along].size:
        # A measure that has no value at the start keeps the same axis as its neighbours.
        panel.update_datalim([(values[along].min().item(), 0)], updatey=False)
        panel.autoscale_view()
    if values[along].dtype.kind in "iu":
        whole_ticks(panel.xaxis)
    elif not is_numeric(values[along]):
        panel.set_xmargin(0.2)
        if sum(len(str(name)) for name in values[along].values) > 24:
            panel.tick_params("x", labelrotation=30)
    if values.name in _COLOURS or str(values.name).startswith(_SHARES):
        lowest, highest = panel.dataLim.intervaly  # With nothing drawn yet, infinity and minus infinity.
        panel.set_ylim(min(-0.03, lowest - 0.02), max(1.04, highest + 0.02))
