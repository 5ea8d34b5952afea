"""Writing and reading one Orbax checkpoint of some lineages' states."""

import functools
import logging
import zlib
from pathlib import Path
from typing import Any

import jax
import numpy as np

_CHECKSUM = "checksum"


def write_snapshot(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """Atomic: Orbax writes a temporary folder, then renames it."""
    _checkpointer().save(path.absolute(), {**arrays, _CHECKSUM: _checksum(arrays)})


def read_snapshot(path: Path) -> dict[str, np.ndarray]:
    """Raises if any byte of an array has changed."""
    arrays = dict(_checkpointer().restore(path.absolute()))
    if arrays.pop(_CHECKSUM) != _checksum(arrays):
        raise ValueError("its checksum does not match")
    return arrays


def _checksum(arrays: dict[str, np.ndarray]) -> np.ndarray:
    total = functools.reduce(
        lambda so_far, name: zlib.crc32(np.ascontiguousarray(arrays[name]), so_far), sorted(arrays), 0
    )
    return np.array([total], np.uint32)


@functools.cache
def orbax() -> Any:
    """Imports Orbax, which is slow, and takes back the root log handler that it installs."""
    handlers = logging.root.handlers[:]
    import orbax.checkpoint

    logging.root.handlers[:] = handlers
    return orbax.checkpoint


def _checkpointer() -> Any:
    ocp = orbax()
    # Each host saves its own lineages, without waiting for the others.
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(
        primary_host=host, active_processes={host}, barrier_sync_key_prefix=f"host{host}"
    )
    return ocp.Checkpointer(
        ocp.PyTreeCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone
    )
