"""Spreads and comparisons over replicates."""

from typing import Any

import numpy as np
import xarray as xr

from ilm_jax.errors import SettingError
from ilm_jax.settings.declaring import one_of

BANDS = {
    "quantiles": "the middle 80% of replicates, around the mean",
    "interval": "a 95% confidence interval of the mean",
    "sd": "one standard deviation either side of the mean",
    "none": "",
}
DEFAULT_BAND = "quantiles"
"""It cannot leave the range of the measure."""


def standard_deviation(values: xr.DataArray) -> xr.DataArray:
    """The sample standard deviation over replicates: NaN, without a warning, for fewer than two."""
    count = values.count("replicate")
    squares = ((values - values.mean("replicate")) ** 2).sum("replicate")
    return (squares / (count - 1).where(count > 1)) ** 0.5


def margin_of_error(values: xr.DataArray, confidence: float = 0.95) -> xr.DataArray:
    """Half the width of the t interval of the mean over replicates."""
    from scipy.special import stdtrit

    count = values.count("replicate")
    return standard_deviation(values) / np.sqrt(count) * stdtrit(count - 1, (1 + confidence) / 2)


def band_of(values: xr.DataArray, band: str) -> tuple[np.ndarray, np.ndarray] | None:
    """The lower and upper edges, over the replicates that have a value. One replicate has no band."""
    if one_of("band", band, BANDS) == "none" or values.sizes["replicate"] < 2:
        return None
    if band == "quantiles":
        ordered = np.sort(values.transpose(..., "replicate").values.astype(float))
        return _quantile(ordered, 0.1), _quantile(ordered, 0.9)
    mean = values.mean("replicate")
    margin = standard_deviation(values) if band == "sd" else margin_of_error(values)
    return (mean - margin).values, (mean + margin).values


def _quantile(ordered: np.ndarray, share: float) -> np.ndarray:
    """Of sorted rows, whose NaN come last. `np.nanquantile` would loop over the rows in Python."""
    place = share * ((~np.isnan(ordered)).sum(-1, keepdims=True) - 1).clip(0)
    below, above = (
        np.take_along_axis(ordered, at.astype(int), -1) for at in (np.floor(place), np.ceil(place))
    )
    return (below + (above - below) * (place % 1))[..., 0]


def paired_difference(values: xr.DataArray, confidence: float = 0.95, **reference: Any) -> xr.Dataset:
    """Each point's mean difference from a reference point, replicate by replicate, with a t interval.

    For example, `paired_difference(result.apd, hedges="none")`.
    """
    if not reference:
        raise SettingError('Name the point to compare with, such as hedges="none".')
    differences = values - values.sel(reference, drop=True)
    mean, margin = differences.mean("replicate"), margin_of_error(differences, confidence)
    return xr.Dataset({"difference": mean, "low": mean - margin, "high": mean + margin})
