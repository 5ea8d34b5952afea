"""Named arrays on disk: as a file, or as an Orbax checkpoint that is committed atomically."""

import contextlib
import dataclasses
import functools
import logging
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

Arrays = dict[str, Any]


def write_arrays(path: Path, arrays: Arrays) -> None:
    with path.open("wb") as file:
        np.savez(file, **arrays)
        file.flush()
        os.fsync(file.fileno())


def read_arrays(path: Path) -> Arrays:
    """Raises if any byte has changed, since the archive has a checksum for each array."""
    with path.open("rb") as file, np.load(file) as archive:
        return dict(archive)


def write_snapshot(path: Path, arrays: Arrays) -> None:
    with _checkpointer() as (checkpointer, arguments):
        checkpointer.save(path.absolute(), args=arguments(arrays))


def read_snapshot(path: Path) -> Arrays:
    with _checkpointer() as (checkpointer, arguments):
        return checkpointer.restore(path.absolute(), args=arguments(None))


@functools.cache
def orbax() -> Any:
    """Imports Orbax, which is slow, and takes back the root log handler that it installs."""
    handlers = logging.root.handlers[:]
    import orbax.checkpoint

    logging.root.handlers[:] = handlers
    return orbax.checkpoint


@functools.cache
def _handler() -> tuple[Any, Any]:
    """Orbax's own handlers save nothing, silently, of arrays that only a host other than 0 holds."""
    ocp = orbax()

    class HostArraysHandler(ocp.CheckpointHandler):  # type: ignore[name-defined]
        def save(self, directory: Any, args: Any) -> None:
            write_arrays(Path(directory, "states.npz"), args.arrays)

        def restore(self, directory: Any, args: Any) -> Arrays:
            return read_arrays(Path(directory, "states.npz"))

    @ocp.args.register_with_handler(HostArraysHandler, for_save=True, for_restore=True)
    @dataclasses.dataclass
    class HostArrays(ocp.args.CheckpointArgs):  # type: ignore[name-defined]
        arrays: Arrays | None

    return HostArraysHandler(), HostArrays


@contextlib.contextmanager
def _checkpointer() -> Iterator[tuple[Any, Any]]:
    ocp, (handler, arguments) = orbax(), _handler()
    # Each host saves its own lineages, without waiting for the others.
    host = jax.process_index()
    alone = ocp.options.MultiprocessingOptions(
        primary_host=host, active_processes={host}, barrier_sync_key_prefix=f"host{host}"
    )
    logger = logging.getLogger("absl")
    logger.addFilter(_is_not_chatter)
    try:
        yield ocp.Checkpointer(handler, multiprocessing_options=alone), arguments
    finally:
        logger.removeFilter(_is_not_chatter)


def _is_not_chatter(record: logging.LogRecord) -> bool:
    """Under `absl.app`, Orbax would log dozens of lines for each save."""
    return record.levelno >= logging.WARNING or "orbax" not in record.pathname
