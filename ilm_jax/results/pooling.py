"""Whether runs are of one model with one set of settings, so that they can be pooled as replicates."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from ilm_jax.errors import SettingError
from ilm_jax.store.identity import Identity, difference
from ilm_jax.store.manifest import SKIPPED

Record = dict[str, Any]
"""One group's entry in a result's `digests`. It is empty for results that have none."""

_OF_A_RUN = {"seed", "seed_replicate", "replicate", "replicates", "state_layout", "last_language", SKIPPED}
_OF_A_RUN |= {"environments", "device", "kernel", "kernel_change", "same_model"}


def require_poolable(runs: list[xr.Dataset], records: list[Record], same_model: bool) -> list[str]:
    """Refuses runs that differ in more than their seeds. It returns what `same_model` has let pass.

    Each setting that the runs do not share must be a coordinate.
    """
    identities = [record["identity"] for record in records if record]
    settings = {name for identity in identities for name in identity["settings"]}
    # A setting that a later release added may be missing from a run, if the others have its default.
    newer = {name for name in settings if not all(name in identity["settings"] for identity in identities)}
    newer -= {name for identity in identities for name in identity["given"]}
    names = dict.fromkeys(["model", *(str(name) for run in runs for name in run.variables)])
    for name in names:
        # A setting that is called `seed`, like something of the run's, has been renamed.
        is_setting = name in settings and f"{name}_setting" not in (*names, *runs[0].attrs)
        is_ours = name in _OF_A_RUN or name.endswith("_version") or name.startswith(("naive_", "ilm_jax_"))
        found = [run[name].variable for run in runs if name in run.variables]
        if not found or (is_ours and not is_setting):
            continue
        is_missing = len(found) < len(runs) and name not in newer
        if is_missing or (name in runs[0].coords and not all(one.equals(found[0]) for one in found)):
            raise _differing(name)

    differences = set()
    for first, second in _pairs(runs, records):
        if not (first and second):
            differences.add("a results file from an earlier release, without its folder, has no digests")
            continue
        for name in first["data"].keys() & second["data"].keys():
            if first["data"][name] != second["data"][name]:
                raise _differing(f"the content of {name}")
        identity, other = Identity(**first["identity"]), Identity(**second["identity"])
        differences.add(difference(identity, other, "the model", first["points"] == second["points"]) or "")
    vouched = sorted(differences - {""})
    if vouched and not same_model:
        raise SettingError(
            f"These runs are not known to be of the same model: {vouched[0]}. If they are, add "
            "`same_model`. If not, compare them along a new axis, by giving each a label."
        )
    return vouched


def _pairs(runs: list[xr.Dataset], records: list[Record]) -> Iterator[tuple[Record, Record]]:
    """The records that different runs have at one point of the scan. Each pair comes once."""
    texts = [json.dumps(record) for record in records]
    seen: dict[int, set[str]] = {}
    pairs = set()
    for run in runs:
        lineages = run[SKIPPED].variable.transpose(*runs[0][SKIPPED].dims).transpose(..., "replicate")
        layouts = np.where(lineages, -1, run["state_layout"].variable.set_dims(dict(lineages.sizes)))
        for point, row in enumerate(layouts.reshape(-1, run.sizes["replicate"])):
            own = {texts[number] for number in set(row.tolist()) - {-1}}
            pairs |= {(earlier, text) for earlier in seen.setdefault(point, set()) for text in own}
            seen[point] |= own
    return ((json.loads(first), json.loads(second)) for first, second in sorted(pairs))


def _differing(what: str) -> SettingError:
    return SettingError(
        f"Only runs that differ in nothing but their seed can be pooled, and these differ in {what}: "
        "combine them along a new axis, by giving each a label."
    )
