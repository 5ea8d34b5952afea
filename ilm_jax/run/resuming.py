"""Whether a scan may continue a stored one, and what it inherits."""

import dataclasses
from pathlib import Path

from ilm_jax.errors import FolderError, tell
from ilm_jax.run.groups import PointGroup
from ilm_jax.run.matching import Matcher, refusal
from ilm_jax.run.plan import Plan, Scan, make_groups, make_plan, with_kernel
from ilm_jax.store.manifest import Manifest, Request


def resumed_plan(scan: Scan, old: Manifest, folder: Path) -> tuple[Plan, dict[str, str]]:
    """Refuses any change but another length, more replicates, or more points.

    It also returns the libraries and device of this process.
    """
    _require_same_request(old, scan.request, folder)
    groups = make_groups(scan)
    matcher = Matcher(old, scan, groups, folder)
    kernels = {match.group: match.stored.kernel for match in matcher.matches}
    groups = [_keep_kernel(group, scan, old, kernels.get(number)) for number, group in enumerate(groups)]

    known = {point: stored for match in matcher.matches for stored, point in match.points.items()}
    ids = [known.get(point, old.past.next_id + point) for point in range(len(scan.grid.points))]
    plan = make_plan(scan, groups, ids)
    manifest, (environment,) = plan.manifest, plan.manifest.environments
    for match in matcher.matches:
        group_record, stored = manifest.groups[match.group], match.stored
        if sorted(leaf[:3] for leaf in group_record.layout) != sorted(leaf[:3] for leaf in stored.layout):
            raise refusal(folder, "a state of other shapes than the model now has")
        group_record.baselines = stored.baselines | group_record.baselines
        if group_record.kernel != stored.kernel:
            environment["kernel_change"] = f"{group_record.kernel}, in place of {stored.kernel}"

    vouched = [*dict.fromkeys(match.difference for match in matcher.matches if match.difference)]
    for difference in vouched:
        tell(f"Going on as the same model, although {difference}. The results record it.")
    replaced = [set(group_record.ids) for group_record in manifest.groups]
    earlier = [identity for identity in old.past.identities if set(identity.ids) not in replaced]
    manifest.past = dataclasses.replace(
        old.past,
        identities=earlier + manifest.past.identities,
        same_model=old.past.same_model + vouched,
        set_aside=matcher.set_aside,
        lengths=sorted({*old.past.lengths, scan.request.length}),
        # A new point took next_id plus its number, so that whole range is used up.
        next_id=old.past.next_id + (len(ids) if len(known) < len(ids) else 0),
    )
    manifest.environments = old.environments
    manifest.settings |= {point: old.settings[point] for group in matcher.set_aside for point in group.ids}
    return plan, environment


def note_environment(manifest: Manifest, environment: dict[str, str]) -> None:
    """Records that work is about to be done under other libraries or on another device."""
    before = manifest.environments[-1]
    if changes := [
        f"{name} is now {value}" for name, value in environment.items() if before.get(name) != value
    ]:
        manifest.environments = [*manifest.environments, environment]
        tell(
            f"Since this run last did any work, {'; '.join(changes)}. "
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


def _keep_kernel(group: PointGroup, scan: Scan, old: Manifest, earlier: str | None) -> PointGroup:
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
