"""A ledger as an xarray Dataset."""

import dataclasses
import json
from collections.abc import Collection

import numpy as np
import xarray as xr

from ilm_jax.settings.describing import Description, digest, uniform
from ilm_jax.store.ledger import Ledger
from ilm_jax.store.manifest import DIVERGED, INTEGER, SKIPPED, Manifest
from ilm_jax.store.states import states_as_text

CORRECTION = "correction"
"""The attribute of a measure that is bias-corrected."""


def to_dataset(ledger: Ledger, languages: np.ndarray | None = None) -> xr.Dataset:
    """Shares the ledger's memory wherever it can. A finished run has `languages`, and keeps its states."""
    manifest, request = ledger.manifest, ledger.request
    clock, grid_shape = request.clock, tuple(map(len, manifest.axes.values()))
    taken = {*manifest.variables, *manifest.coordinates, *request.own_names()}
    axes = {_unclashed(name, taken): labels for name, labels in manifest.axes.items()}
    is_skipped = np.array([point is None for point in manifest.cells])

    def variable(by_lineage: np.ndarray, *dims: str, **attrs: object) -> xr.Variable:
        by_point = by_lineage.reshape(len(manifest.ids), request.replicates, *by_lineage.shape[1:])
        by_cell = by_point
        if len(manifest.cells) > len(by_point):
            by_cell = by_point[[point or 0 for point in manifest.cells]]
            by_cell[is_skipped] = blank(by_cell.dtype)
        return xr.Variable(
            (*axes, "replicate", *dims), by_cell.reshape(grid_shape + by_cell.shape[1:]), attrs
        )

    whole = {INTEGER: np.int32(1)}
    variables = {
        name: variable(
            ledger.values[name], clock, *facts.dims, **facts.attributes, **(whole if facts.is_integer else {})
        )
        for name, facts in manifest.variables.items()
        if name != DIVERGED
    }
    variables[f"last_{clock}"] = variable(ledger.reached)
    variables[DIVERGED] = variable((ledger.values[DIVERGED] == 1).any(1))
    if request.goal in ledger.values:
        met = ledger.values[request.goal] == 1
        reached = _where_known(met.any(1), ledger)
        variables[f"reached_{request.goal}"] = variable(
            reached.astype(float) if is_skipped.any() else reached
        )
        first_time = np.where(met.any(1), ledger.times[met.argmax(1)], np.nan)
        variables[f"{request.goal}_{clock}"] = variable(first_time, **whole)
    if languages is not None:
        layouts = json.dumps([group.layout for group in manifest.groups])
        variables["last_state"] = variable(states_as_text(ledger.states), layouts=layouts)
        variables |= {"last_language": variable(languages)} if any(languages) else {}

    facts = _facts(ledger)
    constant, varying = _settings(ledger, grid_shape)
    following = {
        _unclashed(name, taken - {"state_layout"}): (
            [_unclashed(str(dim), taken) for dim in values.dims],
            values.values,
        )
        for name, values in varying.items()
    }
    if is_skipped.any():
        following[SKIPPED] = (list(axes), is_skipped.reshape(grid_shape))
    coordinates = {
        dim: np.arange(labels.start, labels.stop) if isinstance(labels, range) else labels
        for dim, labels in manifest.coordinates.items()
    }
    attrs = {_unclashed(name, facts): value for name, value in constant.items()} | facts
    result = xr.Dataset(
        variables,
        {**axes, "replicate": np.arange(request.replicates), clock: ledger.times, **coordinates, **following},
        {name: as_attribute(value) for name, value in attrs.items()},
    )
    return with_corrections_marked(result)


def with_corrections_marked(result: xr.Dataset) -> xr.Dataset:
    for name, values in result.data_vars.items():
        if f"raw_{name}" in result and f"naive_{name}" in (*result.attrs, *result.coords):
            values.attrs[CORRECTION] = "(raw - naive) / (1 - naive)"
    return result


def blank(dtype: np.dtype) -> object:
    """What stands in the place of a lineage that was not run."""
    return {"f": np.nan, "i": -1, "u": 0, "b": False}.get(dtype.kind, "")


def as_attribute(value: object) -> object:
    """netCDF has no booleans, and R warns of each 64-bit integer."""
    if not isinstance(value, int | np.integer):
        return value
    if abs(int(value)) >= 2**63:
        return str(value)
    return np.int32(value) if abs(int(value)) < 2**31 else np.int64(value)


def _unclashed(name: str, taken: Collection[str]) -> str:
    """A setting may share its name with a measure, as `loss` does, or with something of the run's."""
    return f"{name}_setting" if name in taken else name


def _where_known(reached: np.ndarray, ledger: Ledger) -> np.ndarray:
    """NaN at the points that do not measure their goal. The values stay booleans if there are none."""
    goal, scored = ledger.values[str(ledger.request.goal)], ledger.values[DIVERGED] == 0
    by_point = (len(ledger.ids), -1)
    unknown = scored.reshape(by_point).any(1) & np.isnan(goal).reshape(by_point).all(1)
    return (
        np.where(np.repeat(unknown, ledger.request.replicates), np.nan, reached) if unknown.any() else reached
    )


def digests_of(manifest: Manifest) -> str:
    """What pooling compares, as JSON: for each group, its code's identity and the content of its data."""
    labelled: dict[int, set[str]] = {}
    for cell, shown in zip(manifest.cells, manifest.shown, strict=True):
        if cell is not None:
            settings = manifest.settings[manifest.ids[cell]]
            # The results show only a label of these, such as the name of a file.
            names = {name for name in shown if settings.get(name) not in (None, shown[name])}
            labelled[manifest.ids[cell]] = names
    identities = {frozenset(identity.ids): identity for identity in manifest.past.identities}
    records = []
    for group in manifest.groups:
        points = [manifest.settings[point] for point in group.ids]
        names = set().union(*(labelled[point] for point in group.ids))
        identity = dataclasses.replace(identities[frozenset(group.ids)], ids=[])
        data = {name: sorted({str(point[name]) for point in points}) for name in sorted(names)}
        records.append({"identity": vars(identity), "points": digest(points), "data": data})
    return json.dumps(records)


def _facts(ledger: Ledger) -> dict[str, Description]:
    manifest, request = ledger.manifest, ledger.request
    attachments = [group.attachments for group in manifest.groups]
    return {
        **request.flags(),
        **manifest.environments[-1],
        "environments": json.dumps(manifest.environments),
        "clock": request.clock,
        "goal": request.goal or "",
        "finished": bool(ledger.finished().all()),
        "scan_id": manifest.scan_id(),
        "format_version": manifest.format_version,
        "digests": digests_of(manifest),
        **({"same_model": "; ".join(manifest.past.same_model)} if manifest.past.same_model else {}),
        **({"attachments": json.dumps(attachments)} if any(attachments) else {}),
    }


def _settings(
    ledger: Ledger, grid_shape: tuple[int, ...]
) -> tuple[dict[str, Description], dict[str, xr.Variable]]:
    """Settings that are the same everywhere, and those that follow some axes."""
    manifest = ledger.manifest
    by_point = _by_point(manifest)
    cells = zip(manifest.cells, manifest.shown, strict=True)
    by_cell = [by_point[point] | shown for point, shown in cells if point is not None]
    is_run = np.array([point is not None for point in manifest.cells]).reshape(grid_shape)
    names = dict.fromkeys(name for cell in by_cell for name, value in cell.items() if value is not None)
    constant, varying = {}, {}
    for name in [name for name in names if name not in manifest.axes]:
        labels, found = np.unique(
            np.array(uniform([cell.get(name) for cell in by_cell])), return_inverse=True
        )
        if len(labels) == 1:
            constant[name] = labels.item()
            continue
        # Each cell's place among the labels. A skipped cell has -1, which agrees with any other.
        places = xr.Variable(manifest.axes, np.full(grid_shape, -1))
        places.values[is_run] = found
        for dim in manifest.axes:
            if ((places == places.max(dim)) | (places < 0)).all():
                places = places.max(dim)
        labels = np.append(labels, np.array(blank(labels.dtype), labels.dtype))
        varying[name] = places.copy(data=labels[places.values])
    return constant, varying


def _by_point(manifest: Manifest) -> list[dict[str, Description]]:
    """Each point's settings, with what the driver chose or computed for it."""
    own_names = {name for point in manifest.ids for name in manifest.settings[point]}
    by_id = {}
    for number, group in enumerate(manifest.groups):
        for point, key in zip(group.ids, group.baseline_keys, strict=True):
            extras: dict[str, Description] = {"kernel": group.kernel}
            extras |= {f"naive_{name}": value for name, value in group.baselines.get(key, {}).items()}
            # A user's setting keeps its name.
            extras = {
                f"ilm_jax_{name}" if name in own_names else name: value for name, value in extras.items()
            }
            by_id[point] = manifest.settings[point] | extras | {"state_layout": number}
    return [by_id[point] for point in manifest.ids]
