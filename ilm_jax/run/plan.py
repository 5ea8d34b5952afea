"""From a checked request to its groups, their batches, and the manifest that describes them."""

import dataclasses
import functools
import importlib.metadata
import itertools
from typing import NamedTuple

import numpy as np

import ilm_jax
from ilm_jax import release
from ilm_jax.errors import SettingError
from ilm_jax.model import is_released, model_name, target_of
from ilm_jax.run.grid import Grid, given_settings
from ilm_jax.run.groups import PointGroup, TraceCache, make_group
from ilm_jax.run.machine import BatchShape, Machine, batch_shape
from ilm_jax.store.identity import Identity
from ilm_jax.store.manifest import (
    DIVERGED,
    GroupRecord,
    Labels,
    Manifest,
    Request,
    RequestHistory,
    Variable,
    compact,
)

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy")


class Scan(NamedTuple):
    """What the user has asked for."""

    grid: Grid
    request: Request
    machine: Machine
    kernel: str
    hosts: int = 1
    same_model: bool = False
    """The user vouches that a stored run is of this model."""


@dataclasses.dataclass(frozen=True)
class Plan:
    manifest: Manifest
    groups: list[PointGroup]
    shapes: list[BatchShape]
    machine: Machine


def new_plan(scan: Scan) -> Plan:
    groups = [with_kernel(group, scan, scan.kernel) for group in make_groups(scan)]
    return make_plan(scan, groups, list(range(len(scan.grid.points))))


def make_groups(scan: Scan) -> list[PointGroup]:
    traces, platform = TraceCache(), scan.machine.device.platform
    return [make_group(scan.grid.points, points, platform, traces) for points in scan.grid.groups]


def with_kernel(group: PointGroup, scan: Scan, requested: str) -> PointGroup:
    device = scan.machine.device
    return group.placed(device.platform, group.hints.choose_kernel(group.model, device, requested))


def make_plan(scan: Scan, groups: list[PointGroup], ids: list[int]) -> Plan:
    grid, request = scan.grid, scan.request
    variables, coordinates = _all_variables(groups)
    _require_usable_names(variables, request)
    for group in groups:
        _require_goal(group, request)
    manifest = Manifest(
        request=request,
        axes={name: axis.labels for name, axis in grid.axes.items()},
        cells=grid.cells,
        shown=grid.shown,
        ids=ids,
        settings=dict(zip(ids, grid.settings, strict=True)),
        groups=[_group_record(group, ids) for group in groups],
        variables=variables,
        coordinates=coordinates,
        environments=[environment(scan.machine)],
        past=RequestHistory(
            identities=[identity_of(group, grid, [ids[point] for point in group.points]) for group in groups],
            lengths=[request.length],
            required_ids=ids,
            next_id=len(ids),
        ),
    )
    replicates, span = (
        -(-request.replicates // scan.hosts),
        max(1, min(request.measure_every, request.length)),
    )
    shapes = [batch_shape(group, replicates, span, scan.machine) for group in groups]
    return Plan(manifest, groups, shapes, scan.machine)


def identity_of(group: PointGroup, grid: Grid, ids: list[int]) -> Identity:
    target = target_of(group.models)
    given = {*given_settings(grid.unresolved[group.points[0]]), *grid.derived}
    return Identity(
        ids=ids,
        digests=group.digests(),
        platform=str(target.platform),
        kernel=target.kernel,
        versions=versions(),
        release=release.stamp() if is_released(group.model) else "",
        settings=sorted(grid.settings[group.points[0]]),
        given=sorted(given.union(*(axis.places[0] for axis in grid.axes.values()))),
    )


@functools.cache
def versions() -> dict[str, str]:
    """Of the libraries that decide what a model traces to."""
    # An editable install's metadata goes stale.
    return {"ilm_jax_version": ilm_jax.__version__} | {
        f"{name}_version": importlib.metadata.version(name) for name in _LIBRARIES
    }


def environment(machine: Machine) -> dict[str, str]:
    orbax = importlib.metadata.version("orbax-checkpoint")
    return versions() | {"orbax_checkpoint_version": orbax, "device": machine.device.device_kind}


def _group_record(group: PointGroup, ids: list[int]) -> GroupRecord:
    return GroupRecord(
        ids=[ids[point] for point in group.points],
        layout=group.summary.layout,
        kernel=target_of(group.models).kernel,
        baseline_keys=group.baseline_keys(),
        attachments=group.attachments(),
    )


def _all_variables(groups: list[PointGroup]) -> tuple[dict[str, Variable], dict[str, Labels]]:
    """What any group records, and all the labels along each dimension."""
    variables: dict[str, Variable] = {}
    coordinates: dict[str, Labels] = {}
    for group in groups:
        for name, (variable, labels) in group.summary.record.items():
            other = variables.get(name, variable)
            if other.dims != variable.dims:
                raise SettingError(
                    f"The measure {name} has other dimensions at some points: rename one of them."
                )
            variables[name] = Variable(
                variable.dims,
                np.result_type(other.dtype, variable.dtype).name,
                other.is_integer and variable.is_integer,
                other.attributes | variable.attributes,
            )
            for dim, own in zip(variable.dims, labels, strict=True):
                coordinates[dim] = _union(coordinates.get(dim, own), own)
    return variables, coordinates


def _union(first: Labels, second: Labels) -> Labels:
    shorter, longer = sorted((first, second), key=len)
    return (
        longer
        if longer[: len(shorter)] == shorter
        else compact([*dict.fromkeys(itertools.chain(first, second))])
    )


def _require_usable_names(variables: dict[str, Variable], request: Request) -> None:
    dims = {dim for variable in variables.values() for dim in variable.dims}
    for name in sorted([*variables.keys() - {DIVERGED}, *dims], key=len):
        what = f"The {'measure' if name in variables else 'dimension'} {name!r}"
        if name in request.own_names() or (name in dims and name in variables):
            raise SettingError(f"{what} has a name that the results already use: rename it.")
        if "/" in name or not name.isprintable() or name != name.strip() or name in ("", "."):
            raise SettingError(f"{what} has a name that netCDF cannot hold: use letters, digits and _.")


def _require_goal(group: PointGroup, request: Request) -> None:
    recorded = group.summary.record.get(request.goal or "")
    name = model_name(group.model)
    if recorded is None and request.stop_at_goal:
        reason = (
            f"does not measure {request.goal} with these settings" if group.model.goal else "has no such goal"
        )
        raise SettingError(
            " ".join([f"`stop_at_xcs` cannot be used, because {name} {reason}.", *group.report.notes])
        )
    if recorded is not None and recorded.variable.dims:
        raise SettingError(f"The goal of {name} is {request.goal}: measure it, as one boolean.")
