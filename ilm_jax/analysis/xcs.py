"""How long chains take to reach an XCS language, and which bottleneck is quickest."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from ilm_jax.analysis.statistics import standard_deviation
from ilm_jax.errors import SettingError
from ilm_jax.results.selection import goal_of, length_of, settings_of


class Line(NamedTuple):
    """The best bottleneck against n, with 95% bootstrap intervals."""

    slope: float
    intercept: float
    slope_interval: tuple[float, float]
    intercept_interval: tuple[float, float]


def generations_to_xcs(result: xr.Dataset) -> xr.Dataset:
    """Statistics over replicates, none of which passes a capped lineage off as a finished one.

    `reached` is the share that got there. `mean` is NaN unless all did, and `median` unless most did.
    `capped_mean` counts the others at the run's length, so it is a lower bound on the mean.
    All are NaN at a point whose measures are sampled, where XCS cannot be known.
    """
    reached, times, capped = _arrivals(result)
    median = times.fillna(np.inf).where(reached.notnull()).median("replicate")
    return xr.Dataset(
        {
            "reached": reached.mean("replicate"),
            "mean": times.mean("replicate").where(reached.mean("replicate") == 1),
            "median": median.where(np.isfinite(median)),
            "capped_mean": capped.mean("replicate"),
            "standard_error": standard_deviation(capped) / np.sqrt(capped.count("replicate").clip(1)),
        }
    )


def best_bottleneck(result: xr.Dataset) -> xr.Dataset:
    """The bottleneck with the lowest capped mean, and its statistics. It is NaN if no lineage reached XCS."""
    if "bottleneck" not in result.dims:
        raise SettingError("Finding the best bottleneck needs a scan over `bottleneck`.")
    summary = generations_to_xcs(result)
    best = summary.isel(bottleneck=summary["capped_mean"].fillna(np.inf).argmin("bottleneck"))
    return best.reset_coords("bottleneck").where(summary["reached"].max("bottleneck") > 0)


def fit_bottleneck_line(
    results: xr.Dataset | Sequence[xr.Dataset], resamples: int = 2000, seed: int = 0
) -> Line:
    """Fits the best bottleneck against n, from one scan over both or from a bottleneck scan for each n.

    The bootstrap resamples whole replicates, since a scan's points share their replicates' streams.
    """
    if isinstance(results, xr.Dataset):
        results = [results.sel(n=n) for n in results["n"].values] if "n" in results.dims else [results]
    sizes = [settings_of(result)["n"] for result in results]
    if len(set(sizes)) < 2:
        raise SettingError("Fitting a line needs at least two values of `n`.")
    rng = np.random.default_rng(seed)
    bests = []
    for n, result in zip(sizes, results, strict=True):
        best = best_bottleneck(result)["bottleneck"]
        if best.ndim or best.isnull():
            raise SettingError(
                f"At `n={n}`, the line needs a scan over `bottleneck` alone, in which a lineage reaches XCS."
            )
        capped = _arrivals(result)[2].transpose("bottleneck", "replicate").dropna("replicate", how="all")
        count = capped.sizes["replicate"]
        weights = rng.multinomial(count, np.full(count, 1 / count), resamples).T
        # A bottleneck that was skipped is never the best.
        totals, counts = capped.fillna(0).values @ weights, capped.notnull().values @ weights
        means = np.where(counts > 0, totals / counts.clip(1), np.inf)
        bests.append([best.item(), *result["bottleneck"].values[means.argmin(0)]])
    slopes, intercepts = np.polyfit(sizes, np.array(bests), 1)
    slope_interval, intercept_interval = (
        tuple(np.percentile(values[1:], [2.5, 97.5]).tolist()) for values in (slopes, intercepts)
    )
    return Line(float(slopes[0]), float(intercepts[0]), slope_interval, intercept_interval)


def _arrivals(result: xr.Dataset) -> tuple[xr.DataArray, xr.DataArray, xr.DataArray]:
    """Whether each lineage reached its goal, when, and that time or else the run's length."""
    if (goal := goal_of(result)) is None:
        raise SettingError(
            "These results have no XCS times, which need an iterated model and exact measures."
        )
    if not result.attrs["finished"]:
        raise SettingError("This run is unfinished, so its lineages have had unequal chances: finish it.")
    reached, times = result[f"reached_{goal}"], result[f"{goal}_{result.attrs.get('clock', 'generation')}"]
    return reached, times, times.fillna(length_of(result)).where(reached.notnull())
