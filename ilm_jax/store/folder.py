"""A run's folder: whose it is, who is using it, and its manifest."""

import contextlib
import errno
import hashlib
import itertools
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from ilm_jax.errors import FolderError, tell
from ilm_jax.store import checkpoints, old_formats
from ilm_jax.store.atomic import DRAFT_PREFIX, replacing, write_error
from ilm_jax.store.manifest import Manifest

FIGURE_FORMATS = ("png", "pdf", "svg", "gif")
_LOCK, _LEASE = "lock", "lease"
_LEASE_SECONDS = 30.0
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_READ_ONLY = (errno.EACCES, errno.EPERM, errno.EROFS)
_LITTER = (".DS_Store", "Thumbs.db", "lost+found")


class Folder:
    def __init__(self, path: str | os.PathLike[str]):
        if not os.fspath(path):
            raise FolderError("The folder's name is empty: give one, such as runs/first.")
        self.path = Path(os.path.expanduser(path))
        self.results = self.path / "results.nc"
        self.table = self.path / "results.csv"
        self.summaries = [self.path / f"summary.{file_format}" for file_format in FIGURE_FORMATS]
        self.flags = self.path / "flags.txt"
        self.checkpoints = self.path / "checkpoints"
        self.manifest = self.checkpoints / "run.json"

    def read_manifest(self) -> Manifest | None:
        try:
            data = json.loads(self.manifest.read_text(encoding="utf-8"))
            return old_formats.read_manifest(data, self.path, self.results_attributes)
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise FolderError(
                f"Cannot read {self.manifest} ({error}): restore it from a copy, "
                "or start again with `overwrite`."
            ) from None

    def write_manifest(self, manifest: Manifest) -> None:
        _update(self.manifest, manifest.to_text())

    def write_flags(self, text: str) -> None:
        """Keeps the comments that a user has added."""
        comments = [
            line for line in _lines(self.flags) if _is_comment(line) and not line.startswith(OUR_COMMENT)
        ]
        _update(self.flags, "".join(f"{line}\n" for line in comments) + text)

    def is_from_python(self) -> bool:
        """Whether flags.txt says that no flags can express the run."""
        return any(line.startswith(OUR_COMMENT) for line in _lines(self.flags))

    def results_attributes(self) -> dict[str, Any]:
        import h5netcdf

        with contextlib.suppress(OSError), h5netcdf.File(self.results, "r") as results:
            return dict(results.attrs)
        return {}

    @contextlib.contextmanager
    def claim(self, overwrite: bool) -> Iterator[FolderError | None]:
        """Holds the folder against other processes. If it is read-only, this gives the error to raise."""
        with contextlib.ExitStack() as stack:
            obstacle = None
            try:
                self._require_ours(overwrite)
                (self.checkpoints / checkpoints.HISTORY).mkdir(parents=True, exist_ok=True)
                stack.callback(self._lock().release)
            except filelock.Timeout:
                raise FolderError(
                    f"Another process is using {self.path}: wait for it, stop it, or choose another `out`."
                ) from None
            except OSError as error:
                obstacle = write_error(self.path, error)
                if error.errno not in _READ_ONLY or not os.path.exists(self.manifest):
                    raise obstacle from None
            yield obstacle

    def clear(self) -> None:
        """Removes our own files, but not the manifest, which shows that the folder is ours."""
        with contextlib.suppress(FolderError):
            if (manifest := self.read_manifest()) and manifest.past.table_checksum:
                self.remove_table(manifest)
        figures = [path for path in self.path.iterdir() if has_mark(path, figure_mark(path))]
        for path in (
            self.results,
            self.table,
            *self.summaries,
            *figures,
            *checkpoints.own_paths(self.checkpoints),
        ):
            checkpoints.remove(path)

    def table_checksum(self) -> str:
        with self.table.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()

    def remove_table(self, manifest: Manifest) -> None:
        """Sets it aside instead, unless it is known to be as we wrote it."""
        if self.table.exists() and self.table_checksum() != manifest.past.table_checksum:
            names = (f"results.earlier{f'-{number}' * (number > 1)}.csv" for number in itertools.count(1))
            backup = next(self.path / name for name in names if not (self.path / name).exists())
            self.table.rename(backup)
            tell(f"{self.table} may have been edited, so it is kept as {backup.name}.")
        self.table.unlink(missing_ok=True)

    def _lock(self) -> filelock.BaseFileLock:
        """The system frees a lock when its process is killed. Where it has no locks, a lease runs out."""
        lock: filelock.BaseFileLock = filelock.FileLock(
            self.checkpoints / _LOCK, blocking=False, fallback_to_soft=False
        )
        try:
            lock.acquire()
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            path = self.checkpoints / _LEASE
            if path.exists():
                tell(f"Waiting {_LEASE_SECONDS:g} s to see whether {self.path} is still in use.")
            lock = filelock.SoftFileLease(path, lease_duration=_LEASE_SECONDS)
            lock.acquire(timeout=1.2 * _LEASE_SECONDS + 1)
        return lock

    def _require_ours(self, overwrite: bool) -> None:
        if self.manifest.exists() or not self.path.exists():
            return
        if not self.path.is_dir():
            raise FolderError(f"{self.path} is a file: choose a folder for `out`.")
        # A kill can leave an empty checkpoint folder, before there is a manifest.
        stored = [
            path
            for path in self.checkpoints.rglob("*")
            if path.is_file() and path.name not in (_LOCK, _LEASE)
        ]
        found = [path for path in self.path.iterdir() if path != self.checkpoints or path.is_file()] + stored
        found = [
            path for path in found if path.name not in _LITTER and not path.name.startswith(DRAFT_PREFIX)
        ]
        if self.flags.is_file() and all(
            line.startswith("--") or _is_comment(line) for line in _lines(self.flags)
        ):
            found.remove(self.flags)
        if not found:
            return
        if "ilm_jax_version" in self.results_attributes():
            if not overwrite:
                raise FolderError(
                    f"{self.path} holds results with no checkpoints to resume from: "
                    "choose another `out`, or use `overwrite`."
                )
            return
        ours = {self.results, self.table, *self.summaries, self.flags, self.checkpoints}
        if not overwrite or ours & set(found) or set(stored) & set(found):
            raise FolderError(
                f"{self.path} holds files that ilm-jax did not write, such as {found[0].name}: "
                "choose a new or empty `out`."
            )


OUR_COMMENT = "# No flags can express this run."
FIGURE_MARK = "Drawn by ilm-jax"
"""In a figure's metadata, so that we replace only our own files."""


def figure_mark(path: Path) -> str:
    """For a figure that `plot` has itself named, in a run's folder. It goes when the run goes."""
    return f"{FIGURE_MARK} as {path.name}"


def has_mark(path: Path, mark: str) -> bool:
    with contextlib.suppress(OSError):
        return (
            path.suffix[1:].lower() in FIGURE_FORMATS and mark.encode(errors="replace") in path.read_bytes()
        )
    return False


def _lines(path: Path) -> list[str]:
    with contextlib.suppress(FileNotFoundError):
        lines = map(str.strip, path.read_text(encoding="utf-8-sig", errors="replace").splitlines())
        return list(filter(None, lines))
    return []


def _is_comment(line: str) -> bool:
    return line.startswith(("#", "//"))


def _update(path: Path, text: str) -> None:
    with contextlib.suppress(OSError):
        if path.read_bytes() == text.encode():
            return
    with replacing(path) as draft:
        draft.write_bytes(text.encode())
