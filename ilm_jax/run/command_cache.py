"""What earlier commands traced and compiled, kept so that the same command starts at once.

Only the command line opens this cache. It runs none of a user's code, so what a model traces to follows
from its settings, the source files and JAX's configuration, and all those are in every key. In Python,
where any function or global may have been replaced, each call traces afresh.
"""

import contextlib
import functools
import os
import pickle
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import jax
import psutil

import ilm_jax
from ilm_jax.compiling.disk_cache import drop_oldest
from ilm_jax.compiling.fingerprint import hashed, is_readable
from ilm_jax.errors import FolderError
from ilm_jax.store.atomic import replacing

T = TypeVar("T")

_CLOCK_ERROR = 1.0
"""In seconds, of the time at which a process is said to have started."""
_place: Path | None = None
"""The folder, and the start of each file's name."""


@contextlib.contextmanager
def opened() -> Iterator[None]:
    global _place
    with contextlib.suppress(OSError):
        _place = _find_place()
    try:
        yield
    finally:
        _place = None


def is_open() -> bool:
    return _place is not None


def cached(key: object, make: Callable[[], T]) -> T:
    """What `make` returned under this key's text before, or else returns now. None is no key."""
    if _place is None or key is None or not is_readable(hashed(key)):
        return make()
    try:
        path = _place.with_suffix(f".{hashed(key, _processors())}")
    except (ImportError, AttributeError, jax.errors.JaxRuntimeError):
        return make()
    # Whatever is wrong with an entry, making it again mends it.
    with contextlib.suppress(Exception):
        value = pickle.loads(zlib.decompress(path.read_bytes()))
        os.utime(path)
        return value
    value = make()
    with contextlib.suppress(FolderError), replacing(path) as draft:
        draft.write_bytes(zlib.compress(pickle.dumps(value), 1))
    return value


def _find_place() -> Path | None:
    """Inside JAX's cache, unless that is off, remote or another user's, or a file changed as it loaded."""
    cache = jax.config.values["jax_compilation_cache_dir"]
    if not (cache and jax.config.values["jax_enable_compilation_cache"]) or "://" in cache:
        return None
    folder = Path(cache, "commands")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if hasattr(os, "getuid") and folder.stat().st_uid != os.getuid():
        return None
    sources = {str(path): path.stat() for path in _source_files()}
    if max(source.st_ctime for source in sources.values()) > psutil.Process().create_time() - _CLOCK_ERROR:
        return None
    drop_oldest(folder.iterdir())
    files = sorted((path, one.st_size, one.st_mtime_ns, one.st_ctime_ns) for path, one in sources.items())
    switches = sorted(item for item in os.environ.items() if item[0].startswith(("XLA_", "FLAX_")))
    return folder / hashed(sys.version, files, switches, sorted(jax.config.values.items()))


def _source_files() -> set[Path]:
    """Every module that has been loaded, and those of ours that may yet be."""
    loaded = (getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values()))
    return {*map(Path, filter(None, loaded)), *Path(ilm_jax.__file__).parent.rglob("*.py")}


@functools.cache
def _processors() -> object:
    """Hosts that share a home folder may differ. This is how JAX's own cache tells them apart."""
    from jax._src.lib import xla_client

    return xla_client.get_topology_for_devices(jax.local_devices()).fingerprint()
