"""Joining the results of several runs: side by side along a new axis, or pooled as more replicates."""

import json
from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import xarray as xr

from ilm_jax.errors import SettingError
from ilm_jax.results.dataset import as_attribute, blank
from ilm_jax.results.pooling import require_poolable
from ilm_jax.results.selection import run_fact, scan_axes, skipped, with_replicates
from ilm_jax.settings.describing import Description, digest, uniform
from ilm_jax.store.manifest import FORMAT_VERSION, SKIPPED

Runs = Mapping[str, xr.Dataset] | Mapping[int, xr.Dataset] | Mapping[float, xr.Dataset]

_BY_LAYOUT = ("attachments", "digests")
"""These attributes are JSON lists, which `state_layout` points into."""
_OF_THE_WHOLE = ("clock", "goal", "finished", "scan_id", "format_version", *_BY_LAYOUT)


def combine(
    results: Runs | Sequence[xr.Dataset], along: str | None = None, *, same_model: bool = False
) -> xr.Dataset:
    """Joins runs, and keeps each one's settings and states.

    A dict's runs lie along a new axis, labelled by its keys. Whatever differs among them becomes a
    coordinate, and a lineage that only other runs have is marked as `skipped`.
    A list's runs must differ only in their seeds, and are pooled as more replicates.

    Args:
        along: The new axis's name, if not "run". "replicate" pools a dict's runs too.
        same_model: Pool runs although their code is not known to be the same.
    """
    runs = list(results.values() if isinstance(results, Mapping) else results)
    if not runs or not all(isinstance(run, xr.Dataset) and "diverged" in run for run in runs):
        raise SettingError('combine() takes results from simulate() or load(), as in {"a": a, "b": b}.')
    pools = along == "replicate" or (along is None and not isinstance(results, Mapping))
    if not pools and not isinstance(results, Mapping):
        raise SettingError(
            f'The axis {along} needs labels: give the runs as a dict, as in {{"a": a, "b": b}}.'
        )
    attrs = _facts_of_the_whole(runs)
    runs, tables = _with_shared_layouts([with_replicates(run.drop_encoding()) for run in runs])
    earlier = {str(text) for run in runs for text in run_fact(run, "same_model", "").values.flat} - {""}
    runs, shared = _with_own_settings(runs)
    if pools:
        vouched = sorted(earlier.union(require_poolable(runs, tables["digests"], same_model)))
        attrs |= {"same_model": "; ".join(vouched)} if vouched else {}
        combined = _pooled([run.drop_vars("same_model", errors="ignore") for run in runs])
        shared["replicates"] = combined.sizes["replicate"]
    else:
        combined = _side_by_side(runs, along or "run", uniform(list[Description](results)), shared)  # type: ignore[arg-type]
    if "last_state" in combined:
        combined["last_state"].attrs["layouts"] = json.dumps(tables["layouts"])
    attrs |= {name: json.dumps(tables[name]) for name in _BY_LAYOUT if any(tables[name])}
    combined.attrs = {name: as_attribute(value) for name, value in (shared | attrs).items()}
    return combined if combined[SKIPPED].any() else combined.drop_vars(SKIPPED)


def _facts_of_the_whole(runs: list[xr.Dataset]) -> dict[str, object]:
    facts: dict[str, object] = {}
    for name in ("clock", "goal"):
        found = sorted({run.attrs[name] for run in runs} - {""})
        if len(found) > 1:
            raise SettingError(f"These runs have different {name}s, {' and '.join(found)}: keep them apart.")
        facts[name] = "".join(found)
    if any(facts["clock"] not in run.dims for run in runs):
        raise SettingError(f"Combine the runs first, and choose a {facts['clock']} afterwards.")
    return facts | {
        "finished": all(run.attrs["finished"] for run in runs),
        "scan_id": digest([run.attrs["scan_id"] for run in runs]),
        "format_version": FORMAT_VERSION,
    }


def _with_shared_layouts(runs: list[xr.Dataset]) -> tuple[list[xr.Dataset], dict[str, list]]:
    """Renumbers each run's `state_layout`, to point into lists that hold all the runs' entries."""
    renumbered, tables = [], {name: list[object]() for name in ("layouts", *_BY_LAYOUT)}
    for run in runs:
        numbers = run_fact(run, "state_layout")
        renumbered.append(run.assign_coords(state_layout=numbers.variable + len(tables["layouts"])))
        count = int(numbers.max()) + 1
        texts = run.attrs | (run["last_state"].attrs if "last_state" in run else {})
        for name, entries in tables.items():
            entries += (json.loads(texts.get(name, "[]")) + [{}] * count)[:count]
    return renumbered, tables


def _with_own_settings(runs: list[xr.Dataset]) -> tuple[list[xr.Dataset], dict[str, object]]:
    """Turns each run's attributes into coordinates, but for those that all share, which it returns."""
    coordinates = {name for run in runs for name in run.coords}
    shared = {
        name: value
        for name, value in runs[0].attrs.items()
        if name not in coordinates and all(run.attrs.get(name) == value for run in runs)
    }
    # As a coordinate, the setting `loss` would clash with the measure.
    taken = {name for run in runs for name in (*run.data_vars, *run.dims) if name not in scan_axes(run)}
    prepared = []
    for run in runs:
        own = {
            f"{name}_setting" if name in taken else name: value
            for name, value in run.attrs.items()
            if name not in (*shared, *_OF_THE_WHOLE, "state_layout")
        }
        run = run.assign_coords(own | {SKIPPED: skipped(run).variable})
        # An axis that a dict has named holds its values apart, and so must every run that joins it.
        for name in map(str, coordinates - set(run.coords)):
            source = "replicate" if name == "seed_replicate" else name.removesuffix("_value")
            if source in run.coords:
                run = run.assign_coords({name: run[source].variable.to_base_variable()})
        prepared.append(run)
    return prepared, shared


def _pooled(runs: list[xr.Dataset]) -> xr.Dataset:
    """Replicates are numbered afresh. `seed` and `seed_replicate` say which stream each one had."""
    streams: set[tuple[int, int]] = set()
    renumbered, count = [], 0
    for run in runs:
        numbers = run["seed_replicate" if "seed_replicate" in run.coords else "replicate"]
        seeds, numbers = xr.broadcast(run_fact(run, "seed"), numbers)
        own = set(zip(seeds.values.ravel().tolist(), numbers.values.ravel().tolist(), strict=True))
        if repeated := own & streams:
            raise SettingError(
                f"Two of these runs have `seed={min(repeated)[0]}`, so pooling them would count the same "
                "lineages twice: leave one out, or run it again with another seed."
            )
        streams |= own
        fresh = count + np.arange(run.sizes["replicate"])
        renumbered.append(
            run.assign_coords(seed_replicate=(numbers.dims, numbers.values))
            .assign_coords(replicate=fresh)
            .drop_vars("replicates", errors="ignore")
        )
        count += len(fresh)
    return _joined(renumbered, "replicate")


def _side_by_side(
    runs: list[xr.Dataset], along: str, labels: list[Description], shared: dict[str, object]
) -> xr.Dataset:
    for run, label in zip(runs, labels, strict=True):
        if along in shared or (along in run.variables and (run[along].ndim or run[along] != label)):
            raise SettingError(f"These results already use the name {along}: choose another, with along=.")
    axes = list(dict.fromkeys(axis for run in runs for axis in scan_axes(run)))
    runs = [_with_axes(run, axes) for run in runs]
    for dim in dict.fromkeys(dim for run in runs for dim in run.dims):
        runs = _aligned(runs, dim)
    runs = [
        run.expand_dims(
            {axis: next(one[axis].values for one in runs if axis in one.dims) for axis in missing}
        )
        if (missing := [axis for axis in axes if axis not in run.dims])
        else run
        for run in runs
    ]
    labelled = [
        run.drop_vars(along, errors="ignore").expand_dims({along: [label]})
        for run, label in zip(runs, labels, strict=True)
    ]
    return _joined(labelled, along).transpose(along, *axes, "replicate", ...)


def _with_axes(run: xr.Dataset, axes: list[str]) -> xr.Dataset:
    """A setting that only other runs scan becomes an axis of one value."""
    for axis in axes:
        if axis in run.coords and axis not in run.dims:
            if run[axis].ndim:
                raise SettingError(
                    f"One run scans {axis}, and in another it follows {run[axis].dims[0]}: "
                    f"select one {run[axis].dims[0]} of that run first."
                )
            run = run.expand_dims(axis)
    return run.assign_coords({SKIPPED: skipped(run).variable})


def _aligned(runs: list[xr.Dataset], dim: Hashable) -> list[xr.Dataset]:
    """Pads each run that has this dimension to all the labels along it."""
    labels = [run[dim].values for run in runs if dim in run.dims]
    if all(np.array_equal(own, labels[0]) for own in labels):
        return runs
    has_names = any(own.dtype.kind in "UO" for own in labels)
    every = np.concatenate([own.astype(str) if has_names else own for own in labels])
    union = np.array(list(dict.fromkeys(every))) if has_names else np.unique(every)

    def padded(run: xr.Dataset) -> xr.Dataset:
        if (flag := f"reached_{run.attrs['goal']}") in run and dim in run[flag].dims:
            run = run.assign({flag: run[flag].astype(float)})
        blanks = {name: blank(values.dtype) for name, values in run.variables.items()} | {SKIPPED: True}
        return run.assign_coords({dim: run[dim].values.astype(union.dtype)}).reindex(
            {dim: union}, fill_value=blanks
        )

    return [padded(run) if dim in run.dims else run for run in runs]


def _joined(runs: list[xr.Dataset], dim: str) -> xr.Dataset:
    """A coordinate takes the dimension only if it differs among the runs."""
    measures: dict[Hashable, xr.Variable] = {}
    coordinates: dict[Hashable, xr.Variable] = {}
    for name in dict.fromkeys(name for run in runs for name in run.variables):
        found = [run.variables[name].to_base_variable() for run in runs if name in run.variables]
        is_measure = any(name in run.data_vars for run in runs)
        is_shared = len(found) == len(runs) or name in found[0].dims
        if is_shared and dim not in found[0].dims and all(one.equals(found[0]) for one in found):
            coordinates[name] = found[0]
            continue
        if is_measure and len({frozenset(one.dims) for one in found}) > 1:
            raise SettingError(f"The measure {name} has other dimensions in some runs: drop or rename it.")
        is_text = any(one.dtype.kind in "UO" for one in found)
        sizes = {own: size for one in found for own, size in one.sizes.items()}
        missing = np.array(
            "" if is_text else np.nan, None if is_text else np.result_type(found[0], np.float32)
        )
        parts = [run.variables.get(name, xr.Variable((), missing)).to_base_variable() for run in runs]
        parts = [one.astype(str) if is_text and one.dtype.kind != "O" else one for one in parts]
        joined = xr.Variable.concat(
            [one.set_dims(sizes | {dim: run.sizes[dim]}) for one, run in zip(parts, runs, strict=True)], dim
        )
        joined.attrs = {key: value for one in found for key, value in one.attrs.items()}
        (measures if is_measure else coordinates)[name] = joined
    return xr.Dataset(measures, coordinates)
