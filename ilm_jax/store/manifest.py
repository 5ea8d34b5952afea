"""All that is known about a run beside its numbers, as plain data.

A run's checkpoints can be read with this alone, without the code of its models.
"""

import dataclasses
import importlib.metadata
import math
from typing import Any

import numpy as np

from ilm_jax.describe import digest
from ilm_jax.errors import FolderError
from ilm_jax.model import target_of
from ilm_jax.run.grid import Grid
from ilm_jax.run.groups import Group, Layout

FORMAT_VERSION = 1
_LIBRARIES = ("ilm-jax", "jax", "jaxlib", "flax", "optax", "numpy", "orbax-checkpoint")


@dataclasses.dataclass(frozen=True)
class Request:
    """How each point of a scan is run."""

    clock: str
    length: int
    measure_every: int
    replicates: int
    seed: int
    goal: str | None
    stop_at_goal: bool

    @property
    def time_count(self) -> int:
        return -(-self.length // self.measure_every) + 1

    def times(self) -> np.ndarray:
        return np.minimum(np.arange(self.time_count) * self.measure_every, self.length)

    def flags(self) -> dict[str, Any]:
        """Under the names that users know."""
        stop = {f"stop_at_{self.goal}": self.stop_at_goal} if self.goal else {}
        return {
            f"{self.clock}s": self.length,
            "replicates": self.replicates,
            "seed": self.seed,
            "measure_every": self.measure_every,
            **stop,
        }


@dataclasses.dataclass
class GroupFacts:
    points: list[int]
    layout: Layout
    kernel: str
    baseline: dict[str, float] | None = None


@dataclasses.dataclass
class Manifest:
    request: Request
    axes: dict[str, list[Any]]
    cells: list[int]
    shorthands: list[dict[str, Any]]
    points: list[dict[str, Any]]
    groups: list[GroupFacts]
    variables: dict[str, list[str]]
    """Each recorded variable's own dimensions."""
    coordinates: dict[str, list[Any]]
    annotations: dict[str, dict[str, str]]
    environments: list[dict[str, str]]
    """The libraries and device under which the work was done, oldest first."""
    format_version: int = FORMAT_VERSION

    @property
    def scan_id(self) -> str:
        return scan_id(self.request, self.axes, self.cells, self.points)

    def point_ids(self) -> np.ndarray:
        """Names for the points that stay the same when the scan grows."""
        return np.array([int(digest(point), 16) for point in self.points], np.uint64)

    def shape(self, variable: str) -> tuple[int, ...]:
        return tuple(len(self.coordinates[dim]) for dim in self.variables[variable])

    def record_bytes(self) -> int:
        return 4 * sum(math.prod(self.shape(name)) for name in self.variables)

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Manifest":
        groups = [GroupFacts(**group) for group in data["groups"]]
        return cls(**{**data, "request": Request(**data["request"]), "groups": groups})


def scan_id(
    request: Request, axes: dict[str, list[Any]], cells: list[int], points: list[dict[str, Any]]
) -> str:
    """Equal for two runs exactly when they ask for the same results."""
    return digest([dataclasses.asdict(request), list(axes.items()), cells, points])


def make_manifest(request: Request, grid: Grid, groups: list[Group], device: Any) -> Manifest:
    variables: dict[str, list[str]] = {}
    coordinates: dict[str, list[Any]] = {}
    for group in groups:
        for name, dims in group.record.items():
            variables[name] = list(dims)
            for dim, labels in dims.items():
                coordinates[dim] = list(dict.fromkeys([*coordinates.get(dim, []), *labels]))
    environment = {
        f"{name.replace('-', '_')}_version": importlib.metadata.version(name) for name in _LIBRARIES
    }
    return Manifest(
        request=request,
        axes=grid.labels(),
        cells=grid.cells,
        shorthands=grid.shorthands,
        points=grid.settings,
        groups=[
            GroupFacts(group.points.tolist(), group.layout, target_of(group.models).kernel)
            for group in groups
        ],
        variables=variables,
        coordinates=coordinates,
        annotations={name: dict(notes) for group in groups for name, notes in group.hints.attributes.items()},
        environments=[{**environment, "device": device.device_kind}],
    )


def require_known_format(version: int, path: Any) -> None:
    if version > FORMAT_VERSION:
        raise FolderError(
            f"{path} has format version {version}, and this release reads up to {FORMAT_VERSION}: "
            "upgrade ilm-jax."
        )
