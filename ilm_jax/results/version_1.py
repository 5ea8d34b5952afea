"""Results of format version 1, in today's form."""

import numpy as np
import xarray as xr

from ilm_jax.results.dataset import INTEGER, as_attribute, states_as_text

_XCS = ("expressivity", "compositionality", "stability")
_XCS_THRESHOLD = 0.95


def upgraded(result: xr.Dataset) -> xr.Dataset:
    """It keeps its `format_version`, which is that of the file."""
    result.attrs = {name: as_attribute(value) for name, value in result.attrs.items()}
    goals = [name.removeprefix("stop_at_") for name in result.attrs if name.startswith("stop_at_")]
    result.attrs.setdefault("goal", goals[-1] if goals else "")
    if "state_byte" in result.dims:
        states = result["last_state"].variable.transpose(..., "state_byte")
        result["last_state"] = states.dims[:-1], states_as_text(states.values), states.attrs
    if "reached_xcs" in result and "xcs" not in result and all(name in result for name in _XCS):
        # That version did not store whether a chain was XCS at each time, nor where it was unknown.
        is_xcs = np.logical_and.reduce([result[name].values > _XCS_THRESHOLD for name in _XCS])
        measured = result["expressivity"].notnull()
        result["xcs"] = measured.copy(data=is_xcs.astype(np.float32)).where(measured)
        result["xcs"].attrs = {INTEGER: np.int32(1)}
        if "measure_sample" in result.coords:
            known = measured.any(["replicate", "generation"]) | result["diverged"].all("replicate")
            result["reached_xcs"] = (
                result["reached_xcs"] if known.all() else result["reached_xcs"].where(known)
            )
    return result
