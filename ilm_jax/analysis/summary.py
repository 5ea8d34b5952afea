"""A run's outcome in a few lines."""

import xarray as xr

from ilm_jax.analysis.statistics import standard_deviation
from ilm_jax.results.selection import scan_axes, some_points, with_replicates

_MOST_ROWS = 16
_HEADLINES = (
    *("expressivity", "round_trip", "compositionality", "stability"),
    *("similarity_a", "similarity_b", "agreement_within", "agreement_between", "apd", "alo"),
)


def scalar_measures(result: xr.Dataset) -> list[str]:
    """The variables that have one number for each lineage and time."""
    clock = result.attrs["clock"]
    dims = {*result["diverged"].dims, clock} & set(result.dims)
    outcomes = ("diverged", f"last_{clock}", "reached_xcs", "xcs_generation")
    return [
        str(name)
        for name, values in result.data_vars.items()
        if set(values.dims) == dims and name not in outcomes
    ]


def main_measures(result: xr.Dataset) -> list[str]:
    """The measures to show first: the papers' own, or every scalar of a user's model."""
    scalars = scalar_measures(result)
    return [name for name in _HEADLINES if name in scalars and result[name].notnull().any()] or scalars


def measure_title(result: xr.Dataset, name: str) -> str:
    title = name.upper() if name in ("apd", "alo") else name.replace("_", " ")
    return f"{title} (estimated)" if "estimate" in result[name].attrs else title


def summarise(result: xr.Dataset) -> str:
    """The mean and standard deviation at the last time, or the time to XCS, for each point of the scan."""
    result, clock = with_replicates(result), result.attrs["clock"]
    last = result.isel({clock: -1}, missing_dims="ignore")
    stopped_early = result.attrs.get("stop_at_xcs")
    measures = [] if stopped_early else main_measures(result)
    rows = []
    for where in some_points(result, scan_axes(result), _MOST_ROWS):
        point = last.sel(where)
        means = {measure_title(result, name): _mean_and_spread(point[name]) for name in measures}
        rows.append(where | means | _xcs_columns(point))
    widths = {name: max(len(name), *(len(str(row[name])) for row in rows)) for name in rows[0]}
    table = [
        "  ".join(str(row[name]).ljust(width) for name, width in widths.items()).rstrip()
        for row in [{name: name for name in widths}, *rows]
    ]
    replicates = result.sizes["replicate"]
    what = "Mean (sd) of" if measures else "Out of"
    lines = [
        f"{what} {replicates} replicate{'s' * (replicates > 1)}, "
        f"{'at' if measures else 'by'} {clock} {last[clock].item()}:",
        *table,
    ]
    if (points := result["diverged"].size // replicates) > len(rows):
        lines.append(f"These are {len(rows)} of the scan's {points} points.")
    if not result.attrs["finished"]:
        lines.append("The run is unfinished, so some lineages have not got this far.")
    if diverged := int(result["diverged"].sum()):
        lines.append(
            f"{diverged} of {result['diverged'].size} lineages diverged, and are left out of the means."
        )
    return "\n".join(lines)


def _mean_and_spread(values: xr.DataArray) -> str:
    if not values.count():
        return "-"
    return f"{values.mean().item():.3f}" + (
        f" ({standard_deviation(values).item():.3f})" if values.count() > 1 else ""
    )


def _xcs_columns(point: xr.Dataset) -> dict[str, str]:
    if "reached_xcs" not in point:
        return {}
    if "measure_sample" in point.coords and point["measure_sample"]:
        return {"reached XCS": "unknown", "median generation": "-"}
    median = point["xcs_generation"].fillna(float("inf")).median().item()
    return {
        "reached XCS": f"{int(point['reached_xcs'].sum())} of {point.sizes['replicate']}",
        "median generation": f"{median:g}" if median < float("inf") else f"over {point.attrs['generations']}",
    }
