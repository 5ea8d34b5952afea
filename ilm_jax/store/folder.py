"""A run's folder: whose it is, who is using it, and its manifest."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Iterator
from pathlib import Path

import filelock

from ilm_jax.atomic import DRAFT_PREFIX, replacing, write_error
from ilm_jax.errors import FolderError
from ilm_jax.store import checkpoints
from ilm_jax.store.manifest import Manifest, require_known_format

_LOCK = "lock"
_LITTER = (".DS_Store", "Thumbs.db", "lost+found")


class Folder:
    def __init__(self, path: str | os.PathLike[str]):
        if not os.fspath(path):
            raise FolderError("The folder's name is empty: give one, such as runs/first.")
        self.path = Path(path).expanduser()
        self.results = self.path / "results.nc"
        self.table = self.path / "results.csv"
        self.figure = self.path / "summary.png"
        self.flags = self.path / "flags.txt"
        self.checkpoints = self.path / "checkpoints"
        self.manifest = self.checkpoints / "run.json"
        self.outputs = (self.results, self.table, self.figure)

    def read_manifest(self) -> Manifest | None:
        try:
            data = json.loads(self.manifest.read_text(encoding="utf-8"))
            require_known_format(data["format_version"], self.path)
            return Manifest.from_data(data)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise FolderError(
                f"Cannot read {self.manifest} ({error}): restore it from a copy, "
                "or start again with `overwrite`."
            ) from None

    def write_manifest(self, manifest: Manifest) -> None:
        with replacing(self.manifest) as draft:
            draft.write_text(json.dumps(dataclasses.asdict(manifest)), encoding="utf-8")

    @contextlib.contextmanager
    def claim(self, overwrite: bool) -> Iterator[None]:
        """Holds the folder against other processes. The system frees the lock if this one is killed."""
        lock = filelock.FileLock(self.checkpoints / _LOCK, blocking=False)
        try:
            self._require_ours(overwrite)
            checkpoints.make_room(self.checkpoints)
            lock.acquire()
        except filelock.Timeout:
            raise FolderError(
                f"Another process is using {self.path}: wait for it, stop it, or choose another `out`."
            ) from None
        except OSError as error:
            raise write_error(self.path, error) from None
        try:
            yield
        finally:
            lock.release()

    def clear(self) -> None:
        """Removes our own files, but not the manifest, which shows that the folder is ours."""
        for path in (*self.outputs, *checkpoints.own_paths(self.checkpoints)):
            checkpoints.remove(path)

    def _require_ours(self, overwrite: bool) -> None:
        if self.manifest.exists() or not self.path.exists():
            return
        if not self.path.is_dir():
            raise FolderError(f"{self.path} is a file: choose a folder for `out`.")
        # A kill can leave an empty checkpoint folder, before there is a manifest.
        stored = [path for path in self.checkpoints.rglob("*") if path.is_file() and path.name != _LOCK]
        found = [path for path in self.path.iterdir() if path != self.checkpoints or path.is_file()] + stored
        found = [
            path for path in found if path.name not in _LITTER and not path.name.startswith(DRAFT_PREFIX)
        ]
        if not found:
            return
        if self._has_our_results():
            if not overwrite:
                raise FolderError(
                    f"{self.path} holds results with no checkpoints to resume from: "
                    "choose another `out`, or use `overwrite`."
                )
        elif not overwrite or stored or {*self.outputs, self.flags, self.checkpoints} & set(found):
            raise FolderError(
                f"{self.path} holds files that ilm-jax did not write, such as {found[0].name}: "
                "choose a new or empty `out`."
            )

    def _has_our_results(self) -> bool:
        import h5netcdf

        with contextlib.suppress(OSError), h5netcdf.File(self.results, "r") as results:
            return "ilm_jax_version" in results.attrs
        return False
