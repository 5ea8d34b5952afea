"""A ledger as an xarray Dataset."""

import json
from typing import Any

import numpy as np
import xarray as xr

from ilm_jax.run.chunk import DIVERGED
from ilm_jax.run.grid import uniform
from ilm_jax.store.ledger import Ledger
from ilm_jax.store.manifest import Manifest


def to_dataset(ledger: Ledger, with_states: bool) -> xr.Dataset:
    """Shares the ledger's memory wherever it can."""
    manifest, request = ledger.manifest, ledger.request
    clock, grid_shape = request.clock, tuple(map(len, manifest.axes.values()))

    def unclashed(name: str) -> str:
        """A setting, such as the loss function, may share its name with a measure."""
        return f"{name}_setting" if name in manifest.variables or name in manifest.coordinates else name

    axes = {unclashed(name): labels for name, labels in manifest.axes.items()}

    def variable(by_lineage: np.ndarray, *dims: str, **attrs: Any) -> xr.Variable:
        by_point = by_lineage.reshape(len(manifest.points), request.replicates, *by_lineage.shape[1:])
        by_cell = by_point if len(manifest.cells) == len(by_point) else by_point[manifest.cells]
        return xr.Variable(
            (*axes, "replicate", *dims), by_cell.reshape(grid_shape + by_cell.shape[1:]), attrs
        )

    flags = (DIVERGED, request.goal)
    variables = {
        name: variable(values, clock, *manifest.variables[name], **manifest.annotations.get(name, {}))
        for name, values in ledger.values.items()
        if name not in flags
    }
    variables[f"last_{clock}"] = variable(ledger.reached)
    variables[DIVERGED] = variable((ledger.values[DIVERGED] == 1).any(1))
    if request.goal in ledger.values:
        met = ledger.values[request.goal] == 1
        variables[f"reached_{request.goal}"] = variable(met.any(1))
        variables[f"{request.goal}_{clock}"] = variable(
            np.where(met.any(1), ledger.times[met.argmax(1)], np.nan)
        )
    if with_states:
        layouts = json.dumps([group.layout for group in manifest.groups])
        variables["last_state"] = variable(ledger.states, "state_byte", layouts=layouts)

    constant, varying = _settings(manifest, grid_shape)
    following = {
        unclashed(name): (list(map(unclashed, values.dims)), values.values)
        for name, values in varying.items()
    }
    coordinates = {"replicate": np.arange(request.replicates), clock: ledger.times}
    attrs = {
        **constant,
        **request.flags(),
        **manifest.environments[-1],
        "environments": json.dumps(manifest.environments),
        "clock": clock,
        "finished": bool(ledger.finished().all()),
        "scan_id": manifest.scan_id,
        "format_version": manifest.format_version,
    }
    # netCDF attributes cannot hold booleans.
    attrs = {name: int(value) if isinstance(value, bool) else value for name, value in attrs.items()}
    return xr.Dataset(variables, {**axes, **coordinates, **manifest.coordinates, **following}, attrs)


def _settings(manifest: Manifest, grid_shape: tuple[int, ...]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Settings that are the same everywhere, and those that follow some axes."""
    by_point = [dict(point) for point in manifest.points]
    for number, group in enumerate(manifest.groups):
        naive = {f"naive_{name}": value for name, value in (group.baseline or {}).items()}
        for point in group.points:
            by_point[point] |= {"kernel": group.kernel, "state_layout": number, **naive}
    by_cell = [
        by_point[point] | extra for point, extra in zip(manifest.cells, manifest.shorthands, strict=True)
    ]
    constant, varying = {}, {}
    for name in dict.fromkeys(name for cell in by_cell for name in cell if name not in manifest.axes):
        values = xr.Variable(
            manifest.axes, np.reshape(uniform([cell.get(name) for cell in by_cell]), grid_shape)
        )
        for dim in manifest.axes:
            if values.broadcast_equals(values[{dim: 0}]):
                values = values[{dim: 0}]
        if values.ndim:
            varying[name] = values
        else:
            constant[name] = values.values.item()
    return constant, varying
