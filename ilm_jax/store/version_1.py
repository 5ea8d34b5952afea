"""Reading a folder of format version 1.

Its saves are never rewritten. Resuming replaces only its manifest, in one atomic step, so a kill leaves
a whole folder of one version or the other.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ilm_jax.describe import digest
from ilm_jax.store.manifest import GroupFacts, Manifest, Past, Request, Variable, compact
from ilm_jax.store.snapshots import SavedStates
from ilm_jax.store.states import read_layout, unpack

STATES = "states.npz"


def manifest_from_data(data: dict[str, Any], results: Mapping[str, Any]) -> Manifest:
    """`results` holds the attributes of the folder's results.nc, if it has one."""
    request, ids = Request(**data["request"]), [int(digest(point), 16) for point in data["points"]]
    groups = [
        GroupFacts(
            ids=[ids[point] for point in group["points"]],
            layout=read_layout(group["layout"]),
            kernel=group["kernel"],
            variables=list(data["variables"]),
            baseline_keys=[""] * len(group["points"]),
            baselines={"": group["baseline"]} if group["baseline"] else {},
        )
        for group in data["groups"]
    ]
    manifest = Manifest(
        request=request,
        axes=data["axes"],
        cells=data["cells"],
        shown=data["shorthands"],
        ids=ids,
        settings={
            point: {name: value for name, value in settings.items() if name != "model_code"}
            for point, settings in zip(ids, data["points"], strict=True)
        },
        groups=groups,
        variables={
            name: Variable(dims, attributes=data["annotations"].get(name, {}))
            for name, dims in data["variables"].items()
        },
        coordinates={dim: compact(labels) for dim, labels in data["coordinates"].items()},
        environments=data["environments"],
        format_version=1,
        past=Past(
            lengths=sorted({request.length, int(results.get(f"{request.clock}s", request.length))}),
            required_ids=ids,
            required_replicates=int(results.get("replicates", 0)),
            version_1_layouts=[(group.ids, group.layout) for group in groups],
            version_1_dims=data["variables"],
        ),
    )
    scan_id = digest([data["request"], list(data["axes"].items()), data["cells"], data["points"]])
    if results.get("scan_id") == scan_id:
        manifest.past.results_key, manifest.past.results_scan_id = manifest.results_key(), scan_id
    return manifest


def saved_states(arrays: dict[str, np.ndarray], past: Past) -> list[SavedStates]:
    """A save held each state as a row of bytes."""
    saved = []
    for ids, layout in past.version_1_layouts:
        if (rows := np.isin(arrays["point"], np.array(ids, np.uint64))).any():
            point, replicate, time, states = (
                arrays[name][rows] for name in ("point", "replicate", "time", "states")
            )
            saved.append(SavedStates(point, replicate, time, unpack(states, layout)))
    return saved
