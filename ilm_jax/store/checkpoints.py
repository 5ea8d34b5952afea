"""Saving what is new in a ledger, and rebuilding a ledger from all the saves.

Save number k writes `history/k.npz`, with the records made since the save before, and then the Orbax
checkpoint `k/`, with the states of the lineages that moved. So its cost does not grow with the
history. A lineage resumes from its newest state that has all its records behind it.
"""

import contextlib
import errno
import json
import os
import re
import shutil
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ilm_jax.errors import FolderError, IlmWarning
from ilm_jax.store import old_formats
from ilm_jax.store.atomic import DRAFT_PREFIX, replacing, write_error
from ilm_jax.store.ledger import NOT_STARTED, Ledger
from ilm_jax.store.manifest import DIVERGED, labels_from_data, labels_to_data
from ilm_jax.store.snapshots import SavedStates, orbax, read_snapshot, write_snapshot
from ilm_jax.store.states import pack, unpack

T = TypeVar("T")
Arrays = dict[str, np.ndarray]

HISTORY = "history"
_DAMAGED = ".damaged"
_NONE = -1
_PASSING_ERRORS = (errno.EACCES, errno.EPERM, errno.EIO, errno.EMFILE, errno.ENFILE, errno.ESTALE)
"""These say nothing about the checkpoint itself."""
_OWN_NAME = re.compile(rf"{re.escape(DRAFT_PREFIX)}.*|\d{{6,}}(\.npz)?(\.damaged|\.orbax-checkpoint-tmp.*)?")


class Checkpoints:
    def __init__(self, folder: Path, ledger: Ledger, host: int = 0, hosts: int = 1):
        self._folder, self._ledger = folder, ledger
        self._host, self._hosts = host, hosts
        self._saved = ledger.reached.copy()
        self._holders = np.full((len(ledger.reached), 2), _NONE)
        """The two newest saves that hold each lineage's state."""
        self._uses: Counter[int] = Counter()
        """How many reasons there are to keep each save. At 0 it is deleted."""
        self._next = 1 + host
        self._damaged: list[Path] = []

    def read_history(self) -> None:
        """Fills in the records, and how far they reach. This only reads, so it is safe beside a run."""
        ledger = self._ledger
        for _, path in _numbered(self._folder / HISTORY, ".npz"):
            if (arrays := self._read(path, _read_arrays)) is not None:
                self._add_records(old_formats.missing_from_history(ledger.manifest) | arrays)
        records_without_gap = np.logical_and.accumulate(ledger.recorded(), axis=1).sum(1)
        ledger.reached = np.where(records_without_gap > 0, ledger.times[records_without_gap - 1], NOT_STARTED)

    def restore(self) -> None:
        """Loads each lineage's newest state that has no gap in its records, and drops any later records."""
        ledger = self._ledger
        orbax()  # A broken installation must not pass for damage.
        self.read_history()
        records_without_gap = ledger.records_by(ledger.reached)
        ledger.reached[:] = NOT_STARTED
        for number, path in _numbered(self._folder):
            for saved in self._read(path, self._read_states) or []:
                self._add_states(number, saved, records_without_gap)
        ledger.forget_after(ledger.reached)
        self._saved = ledger.reached.copy()
        numbers = [path.name.partition(".")[0] for path in own_paths(self._folder)]
        self._next = max((int(number) for number in numbers if number.isdigit()), default=0) + 1 + self._host

    def tidy(self) -> None:
        """Clears away what a kill left behind, and sets damaged saves aside. Only the lock's holder may."""
        for path in [*own_paths(self._folder), *self._folder.parent.glob(f"{DRAFT_PREFIX}*")]:
            if path.name.startswith(DRAFT_PREFIX) or "orbax-checkpoint-tmp" in path.name:
                remove(path)
        for path in self._damaged:
            path.rename(path.with_name(path.name + _DAMAGED))

    def save(self) -> None:
        ledger = self._ledger
        moved = np.flatnonzero(ledger.reached != self._saved)
        if not len(moved):
            return
        number, self._next = self._next, self._next + self._hosts
        with replacing(self._folder / HISTORY / f"{number:06}.npz") as draft, draft.open("wb") as file:
            np.savez(file, **self._new_records(moved))
        groups = ledger.group_of[moved // ledger.request.replicates]
        states = [self._states(moved[groups == group], group) for group in np.unique(groups)]
        path = self._folder / f"{number:06}"
        try:
            write_snapshot(path, states)
        except (OSError, ValueError) as error:
            raise write_error(path, error) from None
        self._saved[moved] = ledger.reached[moved]
        self._hold(number, moved)
        for unused in [old for old, uses in self._uses.items() if not uses]:
            del self._uses[unused]
            _discard(self._folder / f"{unused:06}")

    def _new_records(self, moved: np.ndarray) -> dict[str, Any]:
        ledger = self._ledger
        first, last = ledger.records_by(self._saved[moved]), ledger.records_by(ledger.reached[moved])
        lineages = np.repeat(moved, last - first)
        slots = np.arange(len(lineages)) - np.repeat((last - first).cumsum() - last, last - first)
        labels = {dim: labels_to_data(labels) for dim, labels in ledger.manifest.coordinates.items()}
        dims = {name: variable.dims for name, variable in ledger.manifest.variables.items()}
        return {
            **{f"values/{name}": values[lineages, slots] for name, values in ledger.values.items()},
            **dict(zip(("point", "replicate"), self._names(lineages), strict=True)),
            "time": ledger.times[slots],
            "labels": json.dumps(labels),
            "dims": json.dumps(dims),
        }

    def _add_records(self, arrays: Arrays) -> None:
        ledger = self._ledger
        lineages, known = self._lineages(arrays["point"], arrays["replicate"])
        # Another request's last time need not be one that this one measures.
        known &= np.isin(arrays["time"], ledger.times)
        if not known.any():
            return
        lineages, times = lineages[known], arrays["time"][known]
        rows = {name: arrays[f"values/{name}"][known] for name in ledger.values if f"values/{name}" in arrays}
        coordinates = {
            dim: labels_from_data(data) for dim, data in json.loads(arrays["labels"].item()).items()
        }
        dims = json.loads(arrays["dims"].item())
        labels = {name: [coordinates[dim] for dim in dims[name]] for name in rows}

        # A shorter request repeats some steps. If they came out otherwise, as they may after an upgrade,
        # then what was saved beyond them belongs to another lineage.
        slots = np.searchsorted(ledger.times, times)
        repeats = ~np.isnan(ledger.values[DIVERGED][lineages, slots])
        again = (lineages[repeats], slots[repeats])
        before = {name: ledger.values[name][again] for name in rows}
        ledger.write(lineages, times, rows, labels)
        changed = np.zeros(repeats.sum(), bool)
        for name, values in before.items():
            same = np.isclose(values, ledger.values[name][again], 0, 0, equal_nan=True)
            changed |= ~same.all(tuple(range(1, same.ndim)))
        if changed.any():
            last = np.full(len(ledger.reached), ledger.request.length)
            last[again[0][changed]] = 0
            np.maximum.at(last, lineages, times)
            ledger.forget_after(last)

    def _states(self, lineages: np.ndarray, group: int) -> SavedStates:
        ledger = self._ledger
        arrays = unpack(ledger.states[lineages], ledger.manifest.groups[group].layout)
        return SavedStates(*self._names(lineages), ledger.reached[lineages], arrays)

    def _read_states(self, path: Path) -> list[SavedStates]:
        if (old := old_formats.read_states(path, self._ledger.manifest)) is not None:
            return old
        try:
            return read_snapshot(path)
        except Exception:
            _require_readable(path)
            raise

    def _add_states(self, number: int, saved: SavedStates, records_without_gap: np.ndarray) -> None:
        ledger, manifest = self._ledger, self._ledger.manifest
        lineages, usable = self._lineages(saved.point, saved.replicate)
        usable &= saved.time <= ledger.request.length
        # Keep a save that holds states which this request cannot use, or the last states of any request.
        wanted = np.isin(saved.point, np.array(list(manifest.settings), np.uint64))
        self._uses[number] += int((wanted & (~usable | np.isin(saved.time, manifest.past.lengths))).any())
        usable &= (ledger.records_by(saved.time) <= records_without_gap[lineages]) & (
            saved.time >= ledger.reached[lineages]
        )
        if not usable.any():
            return
        lineages = lineages[usable]
        layout = manifest.groups[ledger.group_of[lineages[0] // ledger.request.replicates]].layout
        rows = pack(saved.state, layout, len(usable))[usable]
        ledger.states[lineages, : rows.shape[1]] = rows
        ledger.reached[lineages] = saved.time[usable]
        self._hold(number, lineages)

    def _hold(self, number: int, lineages: np.ndarray) -> None:
        released = self._holders[lineages, 1]
        self._uses.subtract(released[released != _NONE].tolist())
        self._uses[number] += len(lineages)
        self._holders[lineages] = np.stack(
            [np.full(len(lineages), number), self._holders[lineages, 0]], axis=1
        )

    def _names(self, lineages: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, replicates = np.divmod(lineages, self._ledger.request.replicates)
        return self._ledger.ids[points], replicates

    def _lineages(self, ids: np.ndarray, replicates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of stored lineages, and which of them this scan has."""
        points, count = self._ledger.points(ids), self._ledger.request.replicates
        known = (points >= 0) & (replicates < count)
        return np.where(known, points * count + replicates, 0), known

    def _read(self, path: Path, reader: Callable[[Path], T]) -> T | None:
        try:
            return reader(path)
        except (MemoryError, ImportError):
            raise
        except Exception as error:  # Damage surfaces as almost any error.
            if isinstance(error, OSError) and error.errno in _PASSING_ERRORS:
                raise FolderError(
                    f"Cannot read {path}: {error.strerror}. Put that right, "
                    "or delete it, and lose the work that it holds and any that followed from that."
                ) from None
            cause = (str(error) or type(error).__name__).splitlines()[0][:80]
            warnings.warn(
                f"The checkpoint {path} is damaged ({cause}). Its lineages go back to their last whole save "
                "before it, or else to the start.",
                IlmWarning,
                stacklevel=2,
            )
            self._damaged.append(path)
            return None


def own_paths(folder: Path) -> list[Path]:
    """What saves have left in a checkpoint folder."""
    paths = [*folder.glob("*"), *(folder / HISTORY).glob("*")]
    return [path for path in paths if _OWN_NAME.fullmatch(path.name)]


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _read_arrays(path: Path) -> Arrays:
    """Raises if any byte has changed, since the archive has a checksum for each array."""
    with path.open("rb") as file, np.load(file) as archive:
        return dict(archive)


def _require_readable(folder: Path) -> None:
    """Raises the system's own error, which Orbax hides, if a file cannot be read at all."""
    for name in os.listdir(folder):
        if (folder / name).is_dir():
            _require_readable(folder / name)
        else:
            (folder / name).read_bytes()


def _discard(path: Path) -> None:
    """Renames first, so that a kill cannot leave half a checkpoint under a good name."""
    with contextlib.suppress(FileNotFoundError):
        remove(path.rename(path.with_name(DRAFT_PREFIX + path.name)))


def _numbered(folder: Path, suffix: str = "") -> list[tuple[int, Path]]:
    return sorted(
        (int(path.stem), path) for path in folder.glob("*") if path.suffix == suffix and path.stem.isdigit()
    )
