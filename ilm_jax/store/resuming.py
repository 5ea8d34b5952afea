"""Whether a scan may continue an earlier one, and what it inherits."""

import json
from pathlib import Path
from typing import Any, NoReturn

from ilm_jax.describe import digest
from ilm_jax.errors import FolderError, tell
from ilm_jax.run.groups import Group
from ilm_jax.store.manifest import GroupFacts, Manifest, Request


def require_extension(old: Manifest, request: Request, points: list[dict[str, Any]], folder: Path) -> None:
    """Refuses any change but a longer run, more replicates, or more points."""

    def refuse(name: str, before: Any, rule: str) -> NoReturn:
        raise FolderError(
            f"{folder} holds a run with `{name}={before}`, {rule}. Restore it, choose another `out`, "
            "or replace the run with `overwrite`."
        )

    known = set(map(digest, points))
    for point in old.points:
        if digest(point) not in known:
            names = min((_differences(point, other) for other in points), key=len)
            # A changed model or size drags derived settings with it, and is declared before them.
            refuse(names[0], point.get(names[0], "unset"), "which this request changes or drops")
    may_grow = ("replicates", f"{request.clock}s")
    for name, before in old.request.flags().items():
        now = request.flags()[name]
        if name in may_grow and now < before:
            refuse(name, before, "which may be raised but not lowered")
        if name not in may_grow and now != before:
            refuse(name, before, "which this request changes")


def _differences(first: dict[str, Any], second: dict[str, Any]) -> list[str]:
    return [name for name in first | second if json.dumps(first.get(name)) != json.dumps(second.get(name))]


def earlier_facts(
    old: Manifest | None, groups: list[Group], points: list[dict[str, Any]]
) -> list[GroupFacts | None]:
    """For each group, what the earlier run recorded of it."""
    by_point = (
        {digest(old.points[point]): facts for facts in old.groups for point in facts.points} if old else {}
    )
    return [
        next(filter(None, (by_point.get(digest(points[point])) for point in group.points)), None)
        for group in groups
    ]


def kernel_for(
    group: Group, device: Any, requested: str, earlier: GroupFacts | None, same_device: bool
) -> str:
    """A resumed run keeps its kernel, as long as the device can run it."""
    if earlier is None:
        return group.hints.choose_kernel(group.model, device, requested)
    if requested not in ("auto", earlier.kernel):
        raise FolderError(
            f"This run began with `kernel={earlier.kernel}`, and must keep it: use that, or another `out`."
        )
    if earlier.kernel == "pallas" and requested == "auto" and not (same_device and device.platform == "cpu"):
        return group.hints.choose_kernel(group.model, device, "auto")
    return group.hints.choose_kernel(group.model, device, earlier.kernel)


def inherit(manifest: Manifest, old: Manifest, earlier: list[GroupFacts | None], folder: Path) -> None:
    """Carries over the baselines and the record of environments."""
    (environment,) = manifest.environments
    for facts, before in zip(manifest.groups, earlier, strict=True):
        if before is None:
            continue
        if json.dumps(facts.layout) != json.dumps(before.layout):
            raise FolderError(
                f"The model's state has changed shape since {folder} was made: choose another `out`."
            )
        facts.baseline = before.baseline
        if facts.kernel != before.kernel:
            environment["kernel_change"] = f"{facts.kernel}, in place of {before.kernel}"
    changes = [
        f"{name} is now {value}"
        for name, value in environment.items()
        if old.environments[-1].get(name) != value
    ]
    manifest.environments = old.environments + [environment] * bool(changes)
    if changes:
        tell(
            f"Since this run began, {'; '.join(changes)}. "
            "The results record it; rounding may differ from here on."
        )
