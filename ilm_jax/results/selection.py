"""Finding one's way around a Dataset of results."""

import base64
import itertools
import json
import math
from typing import Any

import numpy as np
import xarray as xr
from jaxtyping import PyTree

from ilm_jax.errors import SettingError
from ilm_jax.store.manifest import SKIPPED
from ilm_jax.store.states import nested, read_layout, unpack


def scan_axes(result: xr.Dataset) -> list[str]:
    """The scanned settings that are still dimensions."""
    return [str(dim) for dim in result["diverged"].dims if dim != "replicate"]


def settings_of(result: xr.Dataset) -> dict[str, Any]:
    """The settings that have just one value in these results, under the model's own names for them."""
    found = result.attrs | {str(name): one.values for name, one in result.coords.items() if one.size == 1}
    found = {name: value.item() if getattr(value, "size", 0) == 1 else value for name, value in found.items()}
    # In a coordinate, NaN and "" stand for a setting that only other points have.
    found = {name: value for name, value in found.items() if not _is_blank(value)}
    # A setting whose name was taken has a suffix, and so have the values of an axis that a dict named.
    for suffix in ("_setting", "_value"):
        found |= {name.removesuffix(suffix): value for name, value in found.items() if name.endswith(suffix)}
    return found


def run_fact(result: xr.Dataset, name: str, default: int | str | None = None) -> xr.DataArray:
    """Something of a whole run's, such as its seed. In combined results it may follow an axis."""
    if name in result.coords:
        return result[name].reset_coords(drop=True)
    return xr.DataArray(result.attrs[name] if default is None else result.attrs.get(name, default))


def length_of(result: xr.Dataset) -> xr.DataArray:
    """How long each run was asked to be."""
    return run_fact(result, f"{result.attrs.get('clock', 'generation')}s")


def skipped(result: xr.Dataset) -> xr.DataArray:
    """For each lineage, whether it was not run: its point is impossible, or only another run has it."""
    lineages = result["diverged"].reset_coords(drop=True)
    nowhere = xr.zeros_like(lineages, bool)
    return nowhere | result[SKIPPED].reset_coords(drop=True) if SKIPPED in result.coords else nowhere


def goal_of(result: xr.Dataset) -> str | None:
    """The name of the goal, if it was measured anywhere."""
    goal = result.attrs.get("goal", "xcs")
    return goal if f"reached_{goal}" in result else None


def stops_early(result: xr.Dataset) -> bool:
    """Whether each lineage stopped at its goal, so that a mean at one time is of the slow ones only."""
    return bool((run_fact(result, f"stop_at_{goal_of(result)}", 0) == 1).any())


def with_replicates(result: xr.Dataset) -> xr.Dataset:
    """Gives a selection of one replicate its dimension back."""
    if not isinstance(result, xr.Dataset):
        raise SettingError("This needs results, from simulate() or from load(folder).")
    return result if "replicate" in result.dims else result.expand_dims("replicate")


def some_points(result: xr.Dataset | xr.DataArray, axes: list[str], most: int) -> list[dict[str, Any]]:
    """The places along these axes. If there are too many, the longest axes are thinned evenly."""
    counts = {axis: result.sizes[axis] for axis in axes}
    while math.prod(counts.values()) > most:
        counts[max(counts, key=counts.__getitem__)] -= 1
    chosen = [
        result[axis].values[np.linspace(0, result.sizes[axis] - 1, counts[axis]).round().astype(int)]
        for axis in axes
    ]
    return [
        dict(zip(axes, place, strict=True))
        for place in itertools.product(*(values.tolist() for values in chosen))
    ]


def select(result: xr.Dataset, where: dict[str, Any]) -> xr.Dataset:
    """`result.sel`, with messages that list the choices."""
    dims = [dim for dim in (*scan_axes(result), "replicate", result.attrs["clock"]) if dim in result.dims]
    for name, value in where.items():
        if name not in dims:
            raise SettingError(f"These results do not vary over {name}: choose among {', '.join(dims)}.")
        if value not in result[name].values.tolist():
            raise SettingError(
                f"These results have no {name} of {value}: choose from {listing(result[name].values)}."
            )
    return result.sel(where)


def one_point(result: xr.Dataset, where: dict[str, Any]) -> xr.Dataset:
    result = select(result, where)
    for name in scan_axes(result):
        if result.sizes[name] > 1:
            values = result[name].values
            raise SettingError(
                f"Choose one {name} from {listing(values)}: as {name}={values[0]}, "
                f"or on the command line `at={name}={values[0]}`."
            )
    return require_run(result.isel(dict.fromkeys(scan_axes(result), 0)))


def one_lineage(result: xr.Dataset, where: dict[str, Any]) -> xr.Dataset:
    """A point of the scan and a replicate, the first unless another is named."""
    return require_run(one_point(result, where).isel(replicate=0, missing_dims="ignore"))


def require_run(selection: xr.Dataset) -> xr.Dataset:
    if skipped(selection).all():
        raise SettingError("This part of the scan was skipped, so it has no results: choose another.")
    return selection


def last_state(result: xr.Dataset, **where: Any) -> PyTree:
    """One lineage's last state, as nested dictionaries of arrays."""
    lineage = one_lineage(result, where)
    if "last_state" not in lineage or not lineage["last_state"].item():
        raise SettingError("These results have no last states yet: finish the run first.")
    require_last_time(lineage)
    layout = read_layout(
        json.loads(lineage["last_state"].attrs["layouts"])[int(run_fact(lineage, "state_layout"))]
    )
    row = np.frombuffer(base64.b64decode(lineage["last_state"].item()), np.uint8)
    return nested(unpack(row, layout), layout)


def require_last_time(lineage: xr.Dataset) -> None:
    clock = lineage.attrs["clock"]
    last, chosen = lineage[f"last_{clock}"].item(), lineage[clock].max().item()
    if chosen < last or (chosen > last and clock not in lineage.dims):
        raise SettingError(
            f"This lineage's state is kept only for its last {clock}, which is {last}, not {chosen}: "
            f"leave the {clock} unselected, or run to `{clock}s={chosen}`."
            + " language_at() reads earlier languages, from a run with `keep_languages`."
            * ("stability" in lineage)
        )


def attachment(lineage: xr.Dataset, name: str) -> str | None:
    """A text that the model of a selected lineage attached to the results, through its report."""
    if "attachments" not in lineage.attrs:
        return None
    return json.loads(lineage.attrs["attachments"])[int(run_fact(lineage, "state_layout"))].get(name)


def _is_blank(value: object) -> bool:
    return isinstance(value, float | str) and (value != value or value == "")


def listing(values: np.ndarray | list[int]) -> str:
    return ", ".join(map(str, values if len(values) <= 12 else [*values[:6], "...", values[-1]])) or "none"
