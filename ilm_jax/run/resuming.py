"""Whether a scan may continue a stored one, and what it inherits."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

from ilm_jax.errors import FolderError, tell
from ilm_jax.model import is_built_in, target_of
from ilm_jax.run.groups import Group
from ilm_jax.run.matching import Match, Matcher, refusal
from ilm_jax.run.plan import Plan, Scan, make_groups, make_plan, versions, with_kernel
from ilm_jax.store.manifest import GroupFacts, Identity, Manifest, Past, Request


class Resumption(NamedTuple):
    plan: Plan
    matches: list[Match]
    environment: dict[str, str]
    """The libraries and device of this process."""


def resumed_plan(scan: Scan, old: Manifest, folder: Path) -> Resumption:
    """Refuses any change but another length, more replicates, or more points."""
    _require_same_request(old, scan.request, folder)
    groups = make_groups(scan)
    matcher = Matcher(old, scan.grid, groups, folder)
    kernels = {match.group: match.stored.kernel for match in matcher.matches}
    groups = [_keep_kernel(group, scan, old, kernels.get(number)) for number, group in enumerate(groups)]

    known = {point: stored for match in matcher.matches for stored, point in match.points.items()}
    ids = [known.get(point, old.past.next_id + point) for point in range(len(scan.grid.points))]
    plan = make_plan(scan, groups, ids)
    manifest = plan.manifest
    (environment,) = manifest.environments
    for match in matcher.matches:
        facts = manifest.groups[match.group]
        if match.doubt and not is_built_in(groups[match.group].model):
            _require_same_variables(facts, match.stored, folder)
        _inherit(facts, match.stored, folder)
        if facts.kernel != match.stored.kernel:
            environment["kernel_change"] = f"{facts.kernel}, in place of {match.stored.kernel}"
    manifest.environments = old.environments
    manifest.past = dataclasses.replace(old.past, dormant=matcher.dormant)
    manifest.settings |= {point: old.settings[point] for group in matcher.dormant for point in group.ids}
    return Resumption(plan, matcher.matches, environment)


def remember(plan: Plan) -> None:
    """Adds this request to the folder's past."""
    manifest, now = plan.manifest, versions()
    past: Past = manifest.past
    identities = [
        Identity(
            ids=facts.ids,
            digests=group.digests(),
            platform=str(target_of(group.models).platform),
            kernel=facts.kernel,
            versions=now,
            settings=sorted(manifest.settings[facts.ids[0]]),
        )
        for group, facts in zip(plan.groups, manifest.groups, strict=True)
    ]
    latest = {frozenset(identity.ids): identity for identity in identities}

    def is_replaced(old: Identity) -> bool:
        """One from before a setting was added stays, so that the code that made the run still opens it."""
        new = latest.get(frozenset(old.ids))
        return new is not None and new.settings == old.settings

    past.identities = [
        identity
        for identity in past.identities
        if not is_replaced(identity) and manifest.settings.keys() >= set(identity.ids)
    ] + identities
    past.lengths = sorted({*past.lengths, manifest.request.length})
    past.required_ids = past.required_ids or manifest.ids
    # Those of format version 1 are digests, far above any count.
    past.next_id = max([past.next_id, *(point + 1 for point in manifest.ids if point < 2**40)])


def note_environment(manifest: Manifest, environment: dict[str, str]) -> None:
    """Records that work is about to be done under other libraries or on another device."""
    before = manifest.environments[-1]
    if changes := [
        f"{name} is now {value}" for name, value in environment.items() if before.get(name) != value
    ]:
        manifest.environments = [*manifest.environments, environment]
        tell(
            f"Since this run began, {'; '.join(changes)}. "
            "The results record it; rounding may differ from here on."
        )


def _require_same_request(old: Manifest, request: Request, folder: Path) -> None:
    if request.replicates < old.past.required_replicates:
        raise refusal(
            folder, f"`replicates={old.past.required_replicates}`, which may be raised but not lowered"
        )
    now = request.flags()
    for name, before in old.request.flags().items():
        if name not in ("replicates", f"{request.clock}s") and now.get(name, False) != before:
            raise refusal(folder, f"`{name}={before}`, which this request changes")
    if request.stop_at_goal and not old.request.stop_at_goal:
        raise refusal(folder, "no stop at its goal, which this request changes")


def _keep_kernel(group: Group, scan: Scan, old: Manifest, earlier: str | None) -> Group:
    """A resumed run keeps its kernel, as long as the device can run it."""
    if earlier is None:
        return with_kernel(group, scan, scan.kernel)
    device = scan.machine.device
    if scan.kernel not in ("auto", earlier):
        raise FolderError(
            f"This run began with `kernel={earlier}`, and must keep it: use that, or another `out`."
        )
    same_cpu = device.platform == "cpu" and old.environments[-1]["device"] == device.device_kind
    may_fall_back = earlier == "pallas" and scan.kernel == "auto" and not same_cpu
    return with_kernel(group, scan, "auto" if may_fall_back else earlier)


def _inherit(facts: GroupFacts, stored: GroupFacts, folder: Path) -> None:
    if sorted(facts.layout) != sorted(stored.layout):
        raise refusal(folder, "a state of other shapes than the model now has")
    facts.baselines = stored.baselines | facts.baselines


def _require_same_variables(facts: GroupFacts, stored: GroupFacts, folder: Path) -> None:
    """Where digests cannot show an edit, a new variable does. Elsewhere it comes of the scan's new points."""
    for name in set(facts.variables) - set(stored.variables):
        raise refusal(folder, f"no record of {name}, which the model now measures")
