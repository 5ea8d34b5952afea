"""Saving what is new in a ledger, and rebuilding a ledger from all the saves.

Save number k writes `history/k.npz`, with the records made since the save before, and then the Orbax
checkpoint `k/`, with the states of the lineages that moved. So its cost does not grow with the
history. A lineage resumes from its newest state that has all its records behind it.
"""

import contextlib
import errno
import json
import re
import shutil
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from ilm_jax.atomic import DRAFT_PREFIX, replacing, write_error
from ilm_jax.errors import FolderError, IlmWarning
from ilm_jax.store.ledger import Ledger
from ilm_jax.store.snapshots import orbax, read_arrays, read_snapshot, write_arrays, write_snapshot

_HISTORY = "history"
_DAMAGED = ".damaged"
_NONE = -1
_PASSING_ERRORS = (errno.EACCES, errno.EPERM, errno.EIO, errno.EMFILE, errno.ENFILE, errno.ESTALE)
"""These say nothing about the checkpoint itself."""
_OWN_NAME = re.compile(rf"{re.escape(DRAFT_PREFIX)}.*|\d{{6,}}(\.npz)?(\.damaged|\.orbax-checkpoint-tmp.*)?")


class Checkpoints:
    def __init__(self, folder: Path, ledger: Ledger, host: int = 0, hosts: int = 1):
        self._folder, self._ledger = folder, ledger
        self._host, self._hosts = host, hosts
        self._point_ids = ledger.manifest.point_ids()
        self._saved = ledger.reached.copy()
        self._holders = np.full((len(ledger.reached), 2), _NONE)
        """The two newest saves that hold each lineage's state."""
        self._uses: Counter[int] = Counter()
        self._next = 0
        self._damaged: list[Path] = []

    def read_history(self) -> None:
        """Fills in the records. This only reads, so it is safe beside a running process."""
        ledger = self._ledger
        for _, path in _numbered(self._folder / _HISTORY, ".npz"):
            if (arrays := self._read(path, read_arrays)) is not None:
                labels = json.loads(arrays.pop("labels").item())
                lineages, known = self._lineages(arrays)
                # A shorter run's last time need not be one that this run measures.
                known &= np.isin(arrays["time"], ledger.times)
                rows = {
                    name: arrays[f"values/{name}"][known]
                    for name in ledger.values
                    if f"values/{name}" in arrays
                }
                ledger.write(lineages[known], arrays["time"][known], rows, labels)

    def restore(self) -> None:
        ledger = self._ledger
        orbax()  # A broken installation must not pass for damage.
        self.read_history()
        unbroken = np.logical_and.accumulate(ledger.recorded(), axis=1).sum(1)
        for number, path in _numbered(self._folder):
            if (arrays := self._read(path, read_snapshot)) is not None:
                lineages, usable = self._lineages(arrays)
                usable &= (ledger.records_by(arrays["time"]) <= unbroken[lineages]) & (
                    arrays["time"] >= ledger.reached[lineages]
                )
                lineages, states = lineages[usable], arrays["states"][usable]
                ledger.states[lineages, : states.shape[1]] = states
                ledger.reached[lineages] = arrays["time"][usable]
                self._hold(number, lineages)
        ledger.forget_past_states()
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
        first, last = ledger.records_by(self._saved[moved]), ledger.records_by(ledger.reached[moved])
        lineages = np.repeat(moved, last - first)
        slots = np.arange(len(lineages)) - np.repeat((last - first).cumsum() - last, last - first)
        history: dict[str, Any] = {
            f"values/{name}": values[lineages, slots] for name, values in ledger.values.items()
        }
        history |= self._names(lineages, ledger.times[slots]) | {
            "labels": json.dumps(ledger.manifest.coordinates)
        }
        with replacing(self._folder / _HISTORY / f"{number:06}.npz") as draft:
            write_arrays(draft, history)
        path = self._folder / f"{number:06}"
        try:
            write_snapshot(path, self._names(moved, ledger.reached[moved]) | {"states": ledger.states[moved]})
        except OSError as error:
            raise write_error(path, error) from None
        self._saved[moved] = ledger.reached[moved]
        self._hold(number, moved)
        for unused in [old for old, uses in self._uses.items() if not uses]:
            del self._uses[unused]
            _discard(self._folder / f"{unused:06}")

    def _hold(self, number: int, lineages: np.ndarray) -> None:
        released = self._holders[lineages, 1]
        self._uses.subtract(released[released != _NONE].tolist())
        self._uses[number] += len(lineages)
        self._holders[lineages] = np.stack(
            [np.full(len(lineages), number), self._holders[lineages, 0]], axis=1
        )

    def _names(self, lineages: np.ndarray, times: np.ndarray) -> dict[str, np.ndarray]:
        points, replicates = np.divmod(lineages, self._ledger.request.replicates)
        return {"point": self._point_ids[points], "replicate": replicates, "time": times}

    def _lineages(self, arrays: dict[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The numbers of stored lineages, and which of them this scan has."""
        replicates = self._ledger.request.replicates
        order = np.argsort(self._point_ids)
        points = order[
            np.searchsorted(self._point_ids, arrays["point"], sorter=order).clip(max=len(order) - 1)
        ]
        known = (self._point_ids[points] == arrays["point"]) & (arrays["replicate"] < replicates)
        return np.where(known, points * replicates + arrays["replicate"], 0), known

    def _read(
        self, path: Path, reader: Callable[[Path], dict[str, np.ndarray]]
    ) -> dict[str, np.ndarray] | None:
        try:
            return reader(path)
        except (MemoryError, ImportError):
            raise
        except Exception as error:  # Damage surfaces as almost any error.
            if isinstance(error, OSError) and error.errno in _PASSING_ERRORS:
                raise FolderError(
                    f"Cannot read {path}: {error.strerror}. Put that right, "
                    "or delete it to fall back to the save before."
                ) from None
            cause = (str(error) or type(error).__name__).splitlines()[0][:80]
            warnings.warn(
                f"The checkpoint {path} is damaged ({cause}): falling back to the one before.",
                IlmWarning,
                stacklevel=2,
            )
            self._damaged.append(path)
            return None


def make_room(folder: Path) -> None:
    (folder / _HISTORY).mkdir(parents=True, exist_ok=True)


def own_paths(folder: Path) -> list[Path]:
    """What saves have left in a checkpoint folder."""
    paths = [*folder.glob("*"), *(folder / _HISTORY).glob("*")]
    return [path for path in paths if _OWN_NAME.fullmatch(path.name)]


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _discard(path: Path) -> None:
    """Renames first, so that a kill cannot leave half a checkpoint under a good name."""
    with contextlib.suppress(FileNotFoundError):
        remove(path.rename(path.with_name(DRAFT_PREFIX + path.name)))


def _numbered(folder: Path, suffix: str = "") -> list[tuple[int, Path]]:
    return sorted(
        (int(path.stem), path) for path in folder.glob("*") if path.suffix == suffix and path.stem.isdigit()
    )
