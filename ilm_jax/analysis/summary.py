"""A run's outcome in a few lines."""

import numpy as np
import xarray as xr

from ilm_jax.analysis.statistics import standard_deviation
from ilm_jax.results.selection import (
    goal_of,
    length_of,
    require_run,
    run_fact,
    scan_axes,
    skipped,
    some_points,
    stops_early,
    with_replicates,
)

_MOST_ROWS = 16
_HEADLINES = (
    *("expressivity", "round_trip", "compositionality", "stability", "weighted_stability"),
    "segment_compositionality",
    *("similarity_a", "similarity_b", "agreement_within", "agreement_between", "apd", "alo"),
)
_CHAIN_DETAILS = (
    *("raw_expressivity", "raw_compositionality", "raw_stability", "intelligibility", "distinct_languages"),
    *("simple_compositionality", "positional_disentanglement", "topographic_similarity"),
    *("bag_of_symbols_disentanglement", "raw_segment_compositionality"),
)
"""What a chain records, but shows only when asked."""


def scalar_measures(result: xr.Dataset) -> list[str]:
    """The variables that have one number for each lineage and time."""
    clock, goal = result.attrs["clock"], goal_of(result)
    dims = {*result["diverged"].dims, clock} & set(result.dims)
    outcomes = (
        "diverged",
        "last_state",
        "last_language",
        f"last_{clock}",
        f"reached_{goal}",
        f"{goal}_{clock}",
    )
    return [
        str(name)
        for name, values in result.data_vars.items()
        if set(values.dims) == dims and name not in outcomes
    ]


def own_measures(result: xr.Dataset) -> list[str]:
    """The scalars that a user's model adds to the library's."""
    known = (*_HEADLINES, goal_of(result), *(_CHAIN_DETAILS if "raw_compositionality" in result else ()))
    return [name for name in scalar_measures(result) if name not in known]


def main_measures(result: xr.Dataset) -> list[str]:
    """The measures to show first: the papers' own, and then a user's."""
    scalars = scalar_measures(result)
    headlines = [name for name in _HEADLINES if name in scalars and result[name].notnull().any()]
    return headlines + own_measures(result) or scalars


def plain_title(name: str) -> str:
    return name.upper() if name in ("apd", "alo", "xcs") else name.replace("_", " ")


def at_each_end(result: xr.Dataset, name: str) -> xr.DataArray:
    """A measure at the last time, or when each lineage stopped at its goal if that was sooner."""
    clock, values = result.attrs["clock"], result[name]
    if clock not in values.dims:
        return values
    end = last_time(result)
    if stops_early(result):
        stops = run_fact(result, f"stop_at_{goal_of(result)}") == 1
        end = xr.apply_ufunc(np.fmin, result[f"{goal_of(result)}_{clock}"].where(stops), end)
    places = np.searchsorted(values[clock].values, end.values).clip(max=values.sizes[clock] - 1)
    return values.isel({clock: xr.Variable(end.dims, places)}).drop_vars(clock)


def last_time(result: xr.Dataset) -> xr.DataArray:
    """The last time that is selected, or each run's own last if that is sooner."""
    return length_of(result).clip(max=result[result.attrs["clock"]].max().item())


def replicates_text(result: xr.Dataset) -> str:
    counts = (~skipped(result)).sum("replicate").values
    fewest, most = counts[counts > 0].min(initial=counts.max()), counts.max()
    return f"{fewest} to " * bool(fewest < most) + f"{most} replicate" + "s" * bool(most != 1)


def skipped_points(result: xr.Dataset) -> int:
    return int(skipped(result).all("replicate").sum())


def summarise(result: xr.Dataset) -> str:
    """For each point: the mean and standard deviation at the last time, and the time to the goal."""
    result, clock = require_run(with_replicates(result)), result.attrs["clock"]
    if not stops_early(result):
        measures = main_measures(result)
    else:
        measures = own_measures(result) if clock in result.dims else []
    ends, replicates = np.unique(last_time(result)), replicates_text(result)
    when = f"{clock} {ends[0]}" if len(ends) == 1 else f"each run's last {clock}"
    where = "each where it stopped, by" if stops_early(result) else "at"
    lines = [
        f"Mean (sd) of {replicates}, {where} {when}:" if measures else f"Out of {replicates}, by {when}:"
    ]

    places = some_points(result, scan_axes(result), _MOST_ROWS)
    rows = [[*place.items(), *_row(result, place, measures, with_time=len(ends) > 1)] for place in places]
    cells = [[title for title, _ in rows[0]], *([str(value) for _, value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines += ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]

    if (points := result["diverged"].size // result.sizes["replicate"]) > len(rows):
        lines.append(f"These are {len(rows)} of the scan's {points} points.")
    if count := skipped_points(result):
        lines.append(f"Skipped {count} of the {points} points.")
    if not result.attrs["finished"]:
        lines.append("The run is unfinished, so some lineages have not got this far.")
    if diverged := int(result["diverged"].sum()):
        lineages = int((~skipped(result)).sum())
        lines.append(f"{diverged} of {lineages} lineages diverged, and are left out of the means.")
    return "\n".join(lines)


def _row(result: xr.Dataset, place: dict, measures: list[str], with_time: bool) -> list[tuple[str, object]]:
    """One point's cells, each with its column's title."""
    is_run = ~skipped(result).sel(place).values
    point = result.sel(place).isel(replicate=is_run if is_run.any() else slice(None))
    time = int(last_time(point).max())
    cells: list[tuple[str, object]] = [(result.attrs["clock"], time)] if with_time else []
    cells += [(_title(result, name), _mean_and_spread(at_each_end(point, name))) for name in measures]
    # A lineage may lose its goal again, unless it stops there.
    cells += _goal_columns(point, time, goal_of(result) in result and not stops_early(result)).items()
    return cells if is_run.any() else [(title, "" if i else "skipped") for i, (title, _) in enumerate(cells)]


def _title(result: xr.Dataset, name: str) -> str:
    return plain_title(name) + " (estimated)" * (name in result and "estimate" in result[name].attrs)


def _mean_and_spread(values: xr.DataArray) -> str:
    """Says how many it is of, if some have no value."""
    if not (count := int(values.count())):
        return "-"
    spread = f" ({standard_deviation(values).item():.3f})" if count > 1 else ""
    return f"{values.mean().item():.3f}{spread}" + f" of {count}" * (count < values.size)


def _goal_columns(point: xr.Dataset, time: int, with_now: bool) -> dict[str, str]:
    if (goal := goal_of(point)) is None:
        return {}
    clock, title, count = point.attrs["clock"], _title(point, goal), point.sizes["replicate"]
    first = point[f"{goal}_{clock}"]
    first = first.where(first <= time, float("inf"))
    median = first.median().item()
    columns = {f"reached {title}": f"{int((first <= time).sum())} of {count}"}
    if with_now:
        now = at_each_end(point, goal)
        columns[f"{title} now"] = f"{int(now.sum())} of {int(now.count())}"
    columns[f"median {clock}"] = f"{median:g}" if median <= time else f"over {time}"
    return dict.fromkeys(columns, "unknown") if point[f"reached_{goal}"].isnull().any() else columns
