"""Spreads and comparisons over replicates."""

from typing import Any

import numpy as np
import xarray as xr

from ilm_jax.errors import SettingError


def standard_deviation(values: xr.DataArray) -> xr.DataArray:
    """The sample standard deviation over replicates: NaN, without a warning, for fewer than two."""
    count = values.count("replicate")
    squares = ((values - values.mean("replicate")) ** 2).sum("replicate")
    return (squares / (count - 1).where(count > 1)) ** 0.5


def paired_difference(values: xr.DataArray, confidence: float = 0.95, **reference: Any) -> xr.Dataset:
    """Each point's mean difference from a reference point, replicate by replicate, with a t interval.

    For example, `paired_difference(result.apd, hedges="none")`.
    """
    from scipy.stats import t

    if not reference:
        raise SettingError('Name the point to compare with, such as hedges="none".')
    differences = values - values.sel(reference, drop=True)
    count, mean = differences.count("replicate"), differences.mean("replicate")
    margin = standard_deviation(differences) / np.sqrt(count) * t.ppf((1 + confidence) / 2, count - 1)
    return xr.Dataset({"difference": mean, "low": mean - margin, "high": mean + margin})
