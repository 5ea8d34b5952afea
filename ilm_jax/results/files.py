"""The files that a run leaves for people: writing them, and loading them again."""

import os
from collections.abc import Hashable
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from ilm_jax.errors import FolderError, tell
from ilm_jax.languages.cells import as_text
from ilm_jax.results.dataset import as_attribute, digests_of, to_dataset, with_corrections_marked
from ilm_jax.results.selection import scan_axes
from ilm_jax.store import old_formats
from ilm_jax.store.atomic import replacing
from ilm_jax.store.checkpoints import Checkpoints
from ilm_jax.store.folder import Folder
from ilm_jax.store.ledger import Ledger
from ilm_jax.store.manifest import INTEGER, SKIPPED, Manifest

_ROWS_AT_ONCE = 2**17
_MOST_COLUMNS_EACH = 8


def load(path: str | os.PathLike[str], unfinished: bool = False) -> xr.Dataset:
    """A run's finished results, from its folder or its `results.nc`.

    If there are none yet, they come from its checkpoints, with NaN for what is still to come.

    Args:
        unfinished: Take an extension that is under way from the checkpoints, not the finished results.
    """
    folder = Folder(path)
    manifest = None if folder.path.is_file() else folder.read_manifest()
    if manifest is None:
        file = folder.path if folder.path.is_file() else folder.results
        if not file.exists():
            raise FolderError(f"{folder.path} holds no run: give a folder that was used as `out`.")
        if (result := read_results(file)) is None:
            raise FolderError(f"{file} is not a whole results file: give a run's folder, or its results.nc.")
        return result
    is_extended = manifest.past.results_key != manifest.results_key()
    if not (unfinished and is_extended) and (result := read_results(folder.results, manifest)) is not None:
        if is_extended:
            tell(f"Using the finished run in {folder.path}. To see its extension, plot or load `unfinished`.")
        return result
    ledger = Ledger(manifest)
    Checkpoints(folder.checkpoints, ledger).read_history()
    return to_dataset(ledger)


def read_results(path: Path, manifest: Manifest | None = None) -> xr.Dataset | None:
    """None if the file is missing or not whole."""
    try:
        result = xr.load_dataset(path, engine="h5netcdf")
        result = old_formats.read_results(result, path)
    except (OSError, KeyError, ValueError):
        return None
    # Earlier releases kept the digests in the folder's manifest alone.
    if manifest and manifest.past.results_key == manifest.results_key() and "digests" not in result.attrs:
        result.attrs["digests"] = digests_of(manifest)
    result.attrs = {name: as_attribute(value) for name, value in result.attrs.items()}
    return with_corrections_marked(result)


def write_results(result: xr.Dataset, path: Path) -> None:
    # As characters, the states load as plain strings. Otherwise each letter would take four bytes.
    texts = {"last_state", "last_language"} & set(result.data_vars)
    encoding = {name: {"dtype": "S1", "char_dim_name": f"{name}_length"} for name in texts}
    with replacing(path) as draft, draft.open("w+b") as file:
        result.to_netcdf(file, engine="h5netcdf", encoding=encoding)  # type: ignore[call-overload]


def write_table(result: xr.Dataset, path: Path) -> None:
    """A row for each lineage at each measured time that it reached, written a block at a time."""
    clock = result.attrs["clock"]
    dims = [*scan_axes(result), "replicate", clock]
    columns = _columns(result, dims)
    shape = [result.sizes[dim] for dim in dims]
    total = int(np.prod(shape))
    flag = f"reached_{result.attrs['goal']}"
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        for start in range(0, total, _ROWS_AT_ONCE):
            rows = np.arange(start, min(start + _ROWS_AT_ONCE, total))
            places: dict[Hashable, np.ndarray] = dict(zip(dims, np.unravel_index(rows, shape), strict=True))
            table = pd.DataFrame(
                {
                    name: _cells(values, places, name in (flag, result.attrs["goal"]))
                    for name, values in columns.items()
                }
            )
            table = table[table[clock] <= _cells(result[f"last_{clock}"].variable, places, False)]
            table.columns = _as_text(np.array(table.columns, str))
            table.to_csv(file, header=start == 0, index=False, lineterminator="\n")


def _columns(result: xr.Dataset, dims: list[str]) -> dict[str, xr.Variable]:
    clock = result.attrs["clock"]
    columns = {name: result[name].variable for name in dims}
    for name, values in result.variables.items():
        own = [dim for dim in values.dims if dim not in dims]
        if not own and name not in (
            *dims,
            SKIPPED,
            "state_layout",
            "last_state",
            "last_language",
            f"last_{clock}",
        ):
            columns[str(name)] = values
        elif len(own) == 1 and clock in values.dims and values.sizes[own[0]] <= _MOST_COLUMNS_EACH:
            for place, label in enumerate(result[own[0]].values):
                column = f"{name}_{label}".replace(" ", "_")
                columns[f"{name}[{label}]" if column in result.variables else column] = values[
                    {own[0]: place}
                ]
    if result.attrs.get("measure_sample"):
        columns["measure_sample"] = xr.Variable((), result.attrs["measure_sample"])
    return columns


def _cells(variable: xr.Variable, places: dict[Hashable, np.ndarray], is_flag: bool) -> object:
    values = np.asarray(variable.values[tuple(places[dim] for dim in variable.dims)])
    if is_flag or values.dtype == bool:
        # R reads these as booleans, and so does pandas.
        return np.select([values == 1, values == 0], ["TRUE", "FALSE"], "")
    if INTEGER in variable.attrs:
        return pd.array(values.astype(np.float64), "Int64")
    return _as_text(values.astype(str)) if values.dtype.kind in "UO" else values[()]


def _as_text(labels: np.ndarray) -> np.ndarray:
    distinct, places = np.unique(labels, return_inverse=True)
    return np.array(list(map(as_text, distinct.tolist())))[places]
