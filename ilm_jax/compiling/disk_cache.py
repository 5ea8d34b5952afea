"""JAX's cache of compiled programs on disk, kept whole and within its size."""

import contextlib
import os
import time
from collections.abc import Iterable
from pathlib import Path

import jax

_MOST_CACHED_BYTES = 2**29


def cache_compilations() -> None:
    """Keeps compiled programs on disk, so that a later process does not compile them again.

    This changes JAX's global settings. The command line calls it; importing the library does not.
    """
    if jax.config.values["jax_compilation_cache_dir"] is None:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "ilm-jax")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # A folder that the user has named is theirs to keep in bounds.
            drop_oldest(folder.glob("*-cache"))
        except OSError:
            return  # A read-only home costs a compilation.
        jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    with contextlib.suppress(OSError, ImportError):
        _drop_damaged_entries(Path(jax.config.values["jax_compilation_cache_dir"]))


def _drop_damaged_entries(folder: Path) -> None:
    """JAX never replaces an entry that a kill or a full disk has cut short. Each is checked once."""
    from jax._src.compilation_cache import compress_executable, decompress_executable

    # Another environment may share the folder and use another compressor, which a file's start shows.
    header = compress_executable(b"entry")[:2]
    stamp, started = folder / f"ilm-jax-checked-{header.hex()}", time.time()
    checked = stamp.stat().st_mtime if stamp.exists() else 0
    for path in folder.glob("*-cache"):
        if path.stat().st_ctime >= checked and header.startswith((data := path.read_bytes())[:2]):
            try:
                is_whole = bool(decompress_executable(data))
            except Exception:  # Each compressor has errors of its own.
                is_whole = False
            if not is_whole:
                path.unlink()
    stamp.touch()
    # A file system's clock may be coarser than ours.
    os.utime(stamp, (started - 2, started - 2))


def drop_oldest(files: Iterable[Path]) -> None:
    """Keeps a cache within its size, by deleting the files that have gone unused the longest."""
    total, facts = 0, {path: path.stat() for path in files}
    for path in sorted(facts, key=lambda path: -max(facts[path].st_atime, facts[path].st_mtime)):
        total += facts[path].st_size
        if total > _MOST_CACHED_BYTES:
            path.unlink(missing_ok=True)
