"""Writing and reading one Orbax checkpoint of some lineages' states."""

import contextlib
import functools
import logging
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

_CHECKSUM = "checksum"


def write_snapshot(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """Atomic: Orbax writes a temporary folder, then renames it."""
    with _checkpointer() as checkpointer:
        checkpointer.save(path.absolute(), {**arrays, _CHECKSUM: _checksum(arrays)})


def read_snapshot(path: Path) -> dict[str, np.ndarray]:
    """Raises if any byte of an array has changed."""
    with _checkpointer() as checkpointer:
        arrays = dict(checkpointer.restore(path.absolute()))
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


@contextlib.contextmanager
def _checkpointer() -> Iterator[Any]:
    ocp = orbax()
    # Each host saves its own lineages, without waiting for the others.
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(
        primary_host=host, active_processes={host}, barrier_sync_key_prefix=f"host{host}"
    )
    logger = logging.getLogger("absl")
    logger.addFilter(_is_not_chatter)
    try:
        yield ocp.Checkpointer(
            ocp.PyTreeCheckpointHandler(multiprocessing_options=alone), multiprocessing_options=alone
        )
    finally:
        logger.removeFilter(_is_not_chatter)


def _is_not_chatter(record: logging.LogRecord) -> bool:
    """Under `absl.app`, Orbax would log dozens of lines for each save."""
    return record.levelno >= logging.WARNING or "orbax" not in record.pathname
