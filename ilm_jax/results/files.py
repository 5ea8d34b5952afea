"""The files that a run leaves for people: writing them, and loading them again."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ilm_jax.atomic import replacing
from ilm_jax.errors import FolderError
from ilm_jax.results.dataset import to_dataset
from ilm_jax.results.selection import scan_axes
from ilm_jax.store.checkpoints import Checkpoints
from ilm_jax.store.folder import Folder
from ilm_jax.store.ledger import NOT_STARTED, Ledger
from ilm_jax.store.manifest import require_known_format

_ROWS_AT_ONCE = 2**17
_MOST_COLUMNS_EACH = 8


def load(path: str | os.PathLike[str]) -> xr.Dataset:
    """A run's results, from its folder or its `results.nc`.

    If the run is unfinished, they come from its checkpoints, with NaN for what is still to come.
    """
    folder = Folder(path)
    if folder.path.is_file():
        return _read(folder.path)
    manifest = folder.read_manifest()
    if manifest is None:
        if not folder.results.exists():
            raise FolderError(f"{folder.path} holds no run: give a folder that was used as `out`.")
        return _read(folder.results)
    if (result := stored_results(folder, manifest.scan_id)) is not None:
        return result
    ledger = Ledger(manifest)
    Checkpoints(folder.checkpoints, ledger).read_history()
    recorded = ledger.recorded()
    ledger.reached = np.where(recorded.any(1), ledger.times[::-1][recorded[:, ::-1].argmax(1)], NOT_STARTED)
    return to_dataset(ledger, with_states=False)


def stored_results(folder: Folder, scan_id: str) -> xr.Dataset | None:
    """The folder's results, if they are whole and belong to this scan."""
    try:
        with xr.open_dataset(folder.results, engine="h5netcdf") as result:
            require_known_format(result.attrs["format_version"], folder.results)
            return result.load() if result.attrs["scan_id"] == scan_id else None
    except (OSError, KeyError, ValueError):
        return None


def _read(path: Path) -> xr.Dataset:
    try:
        result = xr.load_dataset(path, engine="h5netcdf")
        require_known_format(result.attrs["format_version"], path)
    except (OSError, KeyError, ValueError):
        raise FolderError(
            f"{path} is not a whole results file: give a run's folder, or its results.nc."
        ) from None
    return result


def write_results(folder: Folder, result: xr.Dataset) -> None:
    from ilm_jax.analysis.figures import plot, save_figure

    # The Dataset matters most, so it goes first. Without the other two, a run counts as not yet written.
    for path in (folder.table, folder.figure):
        path.unlink(missing_ok=True)
    with replacing(folder.results) as draft, draft.open("w+b") as file:
        result.to_netcdf(file, engine="h5netcdf")  # type: ignore[call-overload]
    with replacing(folder.table) as draft:
        _write_table(result, draft)
    save_figure(plot(result), folder.figure)


def _write_table(result: xr.Dataset, path: Path) -> None:
    """A row for each lineage at each measured time that it reached, written a block at a time."""
    clock = result.attrs["clock"]
    dims = [*scan_axes(result), "replicate", clock]
    columns = {name: result[name].variable for name in dims}
    for name, values in result.variables.items():
        own = [dim for dim in values.dims if dim not in dims]
        if not own and name not in (*dims, "state_layout", f"last_{clock}"):
            columns[name] = values
        elif len(own) == 1 and clock in values.dims and values.sizes[own[0]] <= _MOST_COLUMNS_EACH:
            for place, label in enumerate(result[own[0]].values):
                columns[f"{name}_{label}".replace(" ", "_")] = values[{own[0]: place}]
    if result.attrs.get("measure_sample"):
        columns["measure_sample"] = xr.Variable((), result.attrs["measure_sample"])
    shape = [result.sizes[dim] for dim in dims]
    total = int(np.prod(shape))
    with path.open("w", encoding="utf-8", newline="") as file:
        for start in range(0, total, _ROWS_AT_ONCE):
            places = dict(
                zip(
                    dims,
                    np.unravel_index(np.arange(start, min(start + _ROWS_AT_ONCE, total)), shape),
                    strict=True,
                )
            )
            table = pd.DataFrame({name: _as_text(_pick(values, places)) for name, values in columns.items()})
            table = table[table[clock] <= _pick(result[f"last_{clock}"].variable, places)]
            table.to_csv(file, header=start == 0, index=False, lineterminator="\n")


def _pick(values: xr.Variable, places: dict[Any, np.ndarray]) -> Any:
    return values.values[tuple(places[dim] for dim in values.dims)]


def _as_text(values: Any) -> Any:
    """Stops a spreadsheet from running a label as a formula."""
    if values.dtype.kind != "U":
        return values
    return np.where(np.isin(values.astype("U1"), list("=+-@\t\r")), np.char.add("'", values), values)
