"""All that is known about a run beside its numbers, as plain data.

A run's checkpoints can be read with this alone, without the code of its models.
"""

import dataclasses
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ilm_jax.settings.describing import Description, digest
from ilm_jax.store.identity import Identity
from ilm_jax.store.states import StateLayout, read_layout

FORMAT_VERSION = 3
DIVERGED, SKIPPED = "diverged", "skipped"
INTEGER = "integer"
"""The attribute of a variable whose floats all hold integers, or NaN."""

Settings = dict[str, Description]
Labels = Sequence[str | float]
"""Along a dimension. Consecutive integers are a `range`, so that a long dimension costs nothing."""


@dataclass(frozen=True)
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

    def flags(self) -> dict[str, int]:
        """Under the names that users know."""
        stop = {f"stop_at_{self.goal}": self.stop_at_goal} if self.goal else {}
        return {
            f"{self.clock}s": self.length,
            "replicates": self.replicates,
            "seed": self.seed,
            "measure_every": self.measure_every,
            **stop,
        }

    def own_names(self) -> set[str]:
        """The variables and coordinates that the results have, whatever the model."""
        goal = (f"reached_{self.goal}", f"{self.goal}_{self.clock}") if self.goal else ()
        last = (f"last_{self.clock}", "last_state", "last_language", "state_layout")
        return {"replicate", self.clock, *last, DIVERGED, SKIPPED, *goal}


@dataclass
class Variable:
    """A recorded measure. It is held as floats that fit it exactly, with NaN for what is not recorded."""

    dims: list[str]
    dtype: str = "float32"
    is_integer: bool = False
    attributes: dict[str, str] = field(default_factory=dict)


@dataclass
class GroupRecord:
    """Of points that share their static settings."""

    ids: list[int]
    layout: StateLayout
    kernel: str
    baseline_keys: list[str] = field(default_factory=list)
    """For each point, which of the baselines it has."""
    baselines: dict[str, dict[str, float]] = field(default_factory=dict)
    attachments: dict[str, str] = field(default_factory=dict)


@dataclass
class RequestHistory:
    """What a folder remembers of all its requests, so that none of their work is lost."""

    identities: list[Identity] = field(default_factory=list)
    """Oldest first."""
    same_model: list[str] = field(default_factory=list)
    """What differed, each time that the user vouched for the model."""
    set_aside: list[GroupRecord] = field(default_factory=list)
    """The points of an abandoned request."""
    lengths: list[int] = field(default_factory=list)
    """The states at these times are kept."""
    required_ids: list[int] = field(default_factory=list)
    """The points of the finished results, or else of the first request. No request may drop them."""
    required_replicates: int = 0
    next_id: int = 0
    """An id is never used twice, so that saves cannot pass to another point."""
    results_key: str = ""
    """The `results_key()` of the request that wrote results.nc."""
    results_scan_id: str = ""
    """Its `scan_id()`."""
    table_checksum: str = ""
    old_saves: dict[str, Any] = field(default_factory=dict)
    """What `old_formats` needs to read the saves that earlier releases left."""


@dataclass
class Manifest:
    request: Request
    axes: dict[str, list[Description]]
    cells: list[int | None]
    """Which point each cell of the grid holds, in row-major order, or None if it is impossible."""
    shown: list[Settings]
    """For each cell, what the results show beside or in place of its point's settings."""
    ids: list[int]
    """Each point's name in the saves. It never changes, whatever settings the model gains."""
    settings: dict[int, Settings]
    """By id, for the points that are set aside too."""
    groups: list[GroupRecord]
    variables: dict[str, Variable]
    coordinates: dict[str, Labels]
    environments: list[dict[str, str]]
    """The libraries and device under which the work was done, oldest first."""
    past: RequestHistory = field(default_factory=RequestHistory)
    format_version: int = FORMAT_VERSION

    def scan_id(self) -> str:
        """Equal for two runs that ask for the same results, in whatever folder."""
        return self._digest([self.settings[point] for point in self.ids])

    def results_key(self) -> str:
        """Equal for two requests in one folder exactly when they lead to the same files."""
        dims = {name: variable.dims for name, variable in self.variables.items()}
        labels = {dim: labels_to_data(labels) for dim, labels in self.coordinates.items()}
        return self._digest([self.ids, self.shown, dims, labels, *self.past.same_model])

    def _digest(self, points: object) -> str:
        return digest([dataclasses.asdict(self.request), list(self.axes.items()), self.cells, points])

    def shape(self, variable: str) -> tuple[int, ...]:
        return tuple(len(self.coordinates[dim]) for dim in self.variables[variable].dims)

    def record_bytes(self) -> int:
        return sum(
            np.dtype(variable.dtype).itemsize * math.prod(self.shape(name))
            for name, variable in self.variables.items()
        )

    def to_text(self) -> str:
        return json.dumps(
            self, default=lambda part: labels_to_data(part) if isinstance(part, range) else vars(part)
        )

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Manifest":
        def groups(stored: list[dict[str, Any]]) -> list[GroupRecord]:
            return [
                GroupRecord(**dict[str, Any](group, layout=read_layout(group["layout"]))) for group in stored
            ]

        past = RequestHistory(**data["past"])
        past.identities = [Identity(**identity) for identity in data["past"]["identities"]]
        past.set_aside = groups(data["past"]["set_aside"])
        parsed: dict[str, Any] = {
            "request": Request(**data["request"]),
            "settings": {int(point): settings for point, settings in data["settings"].items()},
            "groups": groups(data["groups"]),
            "variables": {name: Variable(**variable) for name, variable in data["variables"].items()},
            "coordinates": {dim: labels_from_data(labels) for dim, labels in data["coordinates"].items()},
            "past": past,
        }
        return cls(**data | parsed)


def compact(labels: Labels) -> Labels:
    """A range, if the labels are consecutive integers, or else a list of plain values."""
    if isinstance(labels, range) and labels.step == 1:
        return labels
    array = np.asarray(labels)
    if array.dtype.kind in "iu" and len(array) and (np.diff(array) == 1).all():
        return range(int(array[0]), int(array[-1]) + 1)
    return array.tolist()


def labels_to_data(labels: Labels) -> object:
    return {"start": labels.start, "stop": labels.stop} if isinstance(labels, range) else labels


def labels_from_data(data: Any) -> Labels:
    return range(data["start"], data["stop"]) if isinstance(data, dict) else compact(data)
