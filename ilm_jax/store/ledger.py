"""A run's numbers so far, on the host.

Lineage number `point * replicates + replicate` has a row in each array.
"""

from typing import Any

import numpy as np

from ilm_jax.run.chunk import DIVERGED
from ilm_jax.run.groups import state_bytes
from ilm_jax.store.manifest import Manifest

NOT_STARTED = -1


class Ledger:
    def __init__(self, manifest: Manifest):
        self.manifest = manifest
        self.request = manifest.request
        self.times = self.request.times()
        count = len(manifest.points) * self.request.replicates
        self.values = {
            name: np.full((count, len(self.times), *manifest.shape(name)), np.nan, np.float32)
            for name in manifest.variables
        }
        self.states = np.zeros((count, max(state_bytes(group.layout) for group in manifest.groups)), np.uint8)
        self.reached = np.full(count, NOT_STARTED)
        """The time of each lineage's state."""

    def lineages(self, points: Any) -> np.ndarray:
        return (
            np.asarray(points)[:, None] * self.request.replicates + np.arange(self.request.replicates)
        ).ravel()

    def records_by(self, time: Any) -> np.ndarray:
        """How many of the measured times are at or before this one."""
        return np.searchsorted(self.times, time, side="right")

    def write(
        self,
        lineages: np.ndarray,
        times: np.ndarray,
        rows: dict[str, np.ndarray],
        labels: dict[str, list[Any]],
    ) -> None:
        """Stores one record for each (lineage, time), whose own dimensions have these labels."""
        slots = np.searchsorted(self.times, times)
        places = {
            dim: {label: place for place, label in enumerate(known)}
            for dim, known in self.manifest.coordinates.items()
        }
        for name, values in rows.items():
            dims = self.manifest.variables[name]
            own_places = [np.array([places[dim][label] for label in labels[dim]]) for dim in dims]
            row, *own = np.ix_(np.arange(len(slots)), *own_places)
            self.values[name][(lineages[row], slots[row], *own)] = values

    def recorded(self) -> np.ndarray:
        """[lineage, time]: whether there is a record."""
        return ~np.isnan(self.values[DIVERGED])

    def finished(self, lineages: Any = slice(None)) -> np.ndarray:
        """Whether each lineage has run its course, diverged, or stopped at its goal."""
        numbers = np.arange(len(self.reached))[lineages] if isinstance(lineages, slice) else lineages
        latest = (numbers, np.maximum(self.records_by(self.reached[numbers]) - 1, 0))
        stopped = self.values[DIVERGED][latest] == 1
        if self.request.stop_at_goal and self.request.goal:
            stopped |= self.values[self.request.goal][latest] == 1
        return stopped | (self.reached[numbers] >= self.request.length)

    def forget_past_states(self) -> None:
        """Drops records from beyond each lineage's state. They will be computed again."""
        ahead = self.times[None] > self.reached[:, None]
        for values in self.values.values():
            values[ahead] = np.nan
