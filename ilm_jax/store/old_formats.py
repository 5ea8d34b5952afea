"""Reading folders and results of formats 1 and 2. Nothing else knows how those differ from today's.

Old saves are never rewritten. Resuming replaces only the manifest, in one atomic step, so a kill leaves
a whole folder of one format or the other.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ilm_jax.errors import FolderError
from ilm_jax.settings.describing import digest
from ilm_jax.store.manifest import FORMAT_VERSION, INTEGER, Manifest
from ilm_jax.store.snapshots import SavedStates
from ilm_jax.store.states import read_layout, states_as_text, unpack

if TYPE_CHECKING:
    import xarray as xr

Data = dict[str, Any]
_OWN_CODE = {"speaker", "own_start"}
"""The attachments that format 2 kept only of a user's model."""
_FIXED_IN_FORMAT_1 = {"values": 2, "alphabet": 2, "depth": 1, "activation": "sigmoid"}
"""What a chain needs to speak again, and was not yet a setting."""
_XCS = ("expressivity", "compositionality", "stability")
_XCS_THRESHOLD = 0.95


def read_manifest(data: Data, path: Path, results_attributes: Callable[[], Mapping[str, Any]]) -> Manifest:
    """From the JSON of any format. It keeps its `format_version`, which is that of the folder."""
    version = _known(data["format_version"], path)
    if version == 1:
        return _manifest_1(data, results_attributes())
    return Manifest.from_data(_from_2(data) if version == 2 else data)


def read_results(result: "xr.Dataset", path: Path) -> "xr.Dataset":
    """Likewise, from a results file of any format."""
    if _known(result.attrs["format_version"], path) > 1:
        return result
    goals = [name.removeprefix("stop_at_") for name in result.attrs if name.startswith("stop_at_")]
    result.attrs.setdefault("goal", goals[-1] if goals else "")
    if "raw_stability" in result:
        fixed = {name: value for name, value in _FIXED_IN_FORMAT_1.items() if name not in result.coords}
        result.attrs = fixed | result.attrs
    if "state_byte" in result.dims:
        states = result["last_state"].variable.transpose(..., "state_byte")
        result["last_state"] = states.dims[:-1], states_as_text(states.values), states.attrs
    if "reached_xcs" in result and "xcs" not in result and all(name in result for name in _XCS):
        # Format 1 did not store whether a chain was XCS at each time, nor where that was unknown.
        is_xcs = np.logical_and.reduce([result[name].values > _XCS_THRESHOLD for name in _XCS])
        measured = result["expressivity"].notnull()
        result["xcs"] = measured.copy(data=is_xcs.astype(np.float32)).where(measured)
        result["xcs"].attrs = {INTEGER: np.int32(1)}
        known = measured.any(["replicate", "generation"]) | result["diverged"].all("replicate")
        if "measure_sample" in result.coords and not known.all():
            result["reached_xcs"] = result["reached_xcs"].where(known)
    return result


def note_users_class(manifest: Manifest) -> None:
    """For a folder that no flags could express, although they do express the request that resumes it.

    In format 2, that is the only sign of a user's class that took a built-in model's name.
    """
    for identity in manifest.past.identities:
        identity.release = "" if identity.release == "format 2" else identity.release


def read_states(save: Path, manifest: Manifest) -> list[SavedStates] | None:
    """None unless the save is of format 1, which held each state as a row of bytes."""
    if not (save / "states.npz").exists():
        return None
    with (save / "states.npz").open("rb") as file, np.load(file) as archive:
        point, replicate, time, states = (archive[name] for name in ("point", "replicate", "time", "states"))
    return [
        SavedStates(point[rows], replicate[rows], time[rows], unpack(states[rows], read_layout(layout)))
        for ids, layout in manifest.past.old_saves["layouts"]
        if (rows := np.isin(point, np.array(ids, np.uint64))).any()
    ]


def missing_from_history(manifest: Manifest) -> dict[str, np.ndarray]:
    """Format 1 kept the dimensions of its records in the manifest alone."""
    return {"dims": np.array(json.dumps(manifest.past.old_saves.get("dims")))}


def _known(version: int, path: Path) -> int:
    if version > FORMAT_VERSION:
        raise FolderError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}: "
            "upgrade ilm-jax."
        )
    return version


def _from_2(data: Data) -> Data:
    """Format 2 did not record whether its source was edited, and it is taken not to have been."""
    past, groups = data["past"], data["groups"]
    layouts, dims = past.pop("version_1_layouts"), past.pop("version_1_dims")
    past["old_saves"] = {"layouts": layouts, "dims": dims} if layouts else {}
    past["set_aside"] = past.pop("dormant")
    for group in (*groups, *past["set_aside"]):
        del group["variables"]

    # A run is later taken for a built-in model's only if it also has that model's name and settings.
    plain = {point for group in groups if not _OWN_CODE & set(group["attachments"]) for point in group["ids"]}
    for cell, shown in zip(data["cells"], data["shown"], strict=True):
        # A function may be called "tanh", as a built-in choice is. But only a function was also shown.
        settings = {} if cell is None else data["settings"][str(data["ids"][cell])]
        if any(str(text).isidentifier() and settings.get(name) == text for name, text in shown.items()):
            plain.discard(data["ids"][cell])
    for identity in past["identities"]:
        identity["release"] = "format 2" if plain & set(identity["ids"]) else ""
        identity["given"] = identity["settings"]
    return data


def _manifest_1(data: Data, results: Mapping[str, Any]) -> Manifest:
    request, points, environment = data["request"], data["points"], data["environments"][-1]
    ids = [int(digest(point), 16) for point in points]
    groups, identities = [], []
    for group in data["groups"]:
        first = points[group["points"][0]]
        shared = {"ids": [ids[point] for point in group["points"]], "kernel": group["kernel"]}
        baselines = {"": group["baseline"]} if group["baseline"] else {}
        keys = [""] * len(group["points"])
        groups.append(shared | {"layout": group["layout"], "baseline_keys": keys, "baselines": baselines})
        # Only a user's class had a "model_code". A user's function has a name that no built-in choice has.
        release, names = "" if "model_code" in first else "format 1", sorted(first.keys() - {"model_code"})
        unknown = {"digests": {}, "platform": "cpu", "versions": environment}
        identities.append(shared | unknown | {"release": release, "settings": names, "given": names})
    past = {
        "identities": identities,
        "set_aside": [],
        "lengths": sorted({request["length"], int(results.get(f"{request['clock']}s", request["length"]))}),
        "required_ids": ids,
        "required_replicates": int(results.get("replicates", 0)),
        "old_saves": {"layouts": [(one["ids"], one["layout"]) for one in groups], "dims": data["variables"]},
    }
    unchanged = ("request", "axes", "cells", "coordinates", "environments", "format_version")
    manifest = Manifest.from_data(
        {name: data[name] for name in unchanged}
        | {"shown": data["shorthands"], "ids": ids, "groups": groups, "past": past}
        | {
            "settings": {
                number: {name: value for name, value in point.items() if name != "model_code"}
                for number, point in zip(ids, points, strict=True)
            },
            "variables": {
                name: {"dims": dims, "attributes": data["annotations"].get(name, {})}
                for name, dims in data["variables"].items()
            },
        }
    )
    scan_id = digest([request, list(data["axes"].items()), data["cells"], points])
    if results.get("scan_id") == scan_id:
        manifest.past.results_key, manifest.past.results_scan_id = manifest.results_key(), scan_id
    return manifest
