"""A run's numbers so far, on the host.

Lineage number `point * replicates + replicate` has a row in each array.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from ilm_jax.errors import FolderError
from ilm_jax.store.manifest import DIVERGED, Labels, Manifest
from ilm_jax.store.states import state_bytes

NOT_STARTED = -1


class Ledger:
    def __init__(self, manifest: Manifest):
        self.manifest = manifest
        self.request = manifest.request
        self.times = self.request.times()
        self.ids = np.array(manifest.ids, np.uint64)
        self._by_id = np.argsort(self.ids)
        self.group_of = np.zeros(len(self.ids), int)
        """For each point."""
        for number, group in enumerate(manifest.groups):
            self.group_of[self.points(group.ids)] = number
        count = len(self.ids) * self.request.replicates
        self.values = {
            name: np.full((count, len(self.times), *manifest.shape(name)), np.nan, variable.dtype)
            for name, variable in manifest.variables.items()
        }
        self.states = np.zeros((count, max(state_bytes(group.layout) for group in manifest.groups)), np.uint8)
        self.reached = np.full(count, NOT_STARTED)
        """The time of each lineage's state."""

    def points(self, ids: ArrayLike) -> np.ndarray:
        """The numbers of the points with these ids, or -1 for one that this scan does not have."""
        ids = np.asarray(ids, np.uint64)
        points = self._by_id[np.searchsorted(self.ids, ids, sorter=self._by_id).clip(max=len(self.ids) - 1)]
        return np.where(self.ids[points] == ids, points, -1)

    def lineages(self, points: np.ndarray) -> np.ndarray:
        return (points[:, None] * self.request.replicates + np.arange(self.request.replicates)).ravel()

    def records_by(self, time: ArrayLike) -> np.ndarray:
        """How many of the measured times are at or before this one."""
        return np.asarray(np.searchsorted(self.times, time, side="right"))

    def write(
        self,
        lineages: np.ndarray,
        times: np.ndarray,
        rows: Mapping[str, np.ndarray],
        labels: Mapping[str, Sequence[Labels]],
    ) -> None:
        """Stores one record for each (lineage, time). `labels` are along each variable's own dimensions."""
        slots = np.searchsorted(self.times, times)
        for name, values in rows.items():
            known = [self.manifest.coordinates[dim] for dim in self.manifest.variables[name].dims]
            if all(ours[: len(theirs)] == theirs for ours, theirs in zip(known, labels[name], strict=True)):
                corner = self.values[name][
                    (slice(None), slice(None), *(slice(size) for size in values.shape[1:]))
                ]
                corner[lineages, slots] = values
                continue
            places = list(map(_places, known, labels[name]))
            # A request that was abandoned may have padded a dimension further.
            wanted = values[np.ix_(range(len(values)), *(place >= 0 for place in places))]  # type: ignore[arg-type]
            if np.isnan(values).sum() - np.isnan(wanted).sum() < values.size - wanted.size:
                raise FolderError(
                    f"The saved values of {name} have labels that the model no longer gives: "
                    "restore them, or choose another `out`."
                )
            row, *own = np.ix_(np.arange(len(slots)), *(place[place >= 0] for place in places))
            self.values[name][lineages[row], slots[row], *own] = wanted

    def recorded(self) -> np.ndarray:
        """[lineage, time]: whether there is a record."""
        return ~np.isnan(self.values[DIVERGED])

    def finished(self, lineages: np.ndarray | None = None) -> np.ndarray:
        """Whether each lineage has run its course, diverged, or stopped at its goal."""
        lineages = np.arange(len(self.reached)) if lineages is None else lineages
        latest = (lineages, np.maximum(self.records_by(self.reached[lineages]) - 1, 0))
        stopped = self.values[DIVERGED][latest] == 1
        if self.request.stop_at_goal and self.request.goal:
            stopped |= self.values[self.request.goal][latest] == 1
        return stopped | (self.reached[lineages] >= self.request.length)

    def steps_left(self, lineages: np.ndarray) -> np.ndarray:
        """Making the first state counts as one."""
        return np.where(self.finished(lineages), 0, self.request.length - self.reached[lineages])

    def forget_after(self, times: np.ndarray) -> None:
        """Drops each lineage's records from beyond a time."""
        ahead = self.times[None] > times[:, None]
        for values in self.values.values():
            values[ahead] = np.nan


def _places(known: Labels, labels: Labels) -> np.ndarray:
    places = {label: place for place, label in enumerate(known)}
    return np.array([places.get(label, -1) for label in labels], int)
