"""States on disk, as an ordinary Orbax checkpoint of a pytree."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import jax
import numpy as np

from ilm_jax.store.states import nested
from ilm_jax.tracing import path_name


class SavedStates(NamedTuple):
    """Some lineages of one group, along a leading axis."""

    point: np.ndarray
    replicate: np.ndarray
    time: np.ndarray
    state: dict[str, np.ndarray]
    """By path."""


def write_snapshot(path: Path, groups: Sequence[SavedStates]) -> None:
    tree = {}
    for number, saved in enumerate(groups):
        # Orbax refuses an empty array. The manifest has its shape.
        state = nested({name: array for name, array in saved.state.items() if array.size})
        tree[f"group_{number}"] = saved._asdict() | {"state": state}
    with _checkpointer() as checkpointer:
        # TensorStore refuses a path with ".." in it.
        checkpointer.save(path.resolve(), tree)


def read_snapshot(path: Path) -> list[SavedStates]:
    with _checkpointer() as checkpointer:
        tree = checkpointer.restore(path.resolve())
    return [
        SavedStates(
            **group
            | {"state": {path_name(at): leaf for at, leaf in jax.tree.leaves_with_path(group["state"])}}
        )
        for group in tree.values()
    ]


@functools.cache
def orbax() -> ModuleType:
    """Imports Orbax, which is slow, and takes back the root log handler that it installs."""
    handlers = logging.root.handlers[:]
    import orbax.checkpoint

    logging.root.handlers[:] = handlers
    return orbax.checkpoint


@functools.cache
def _array_handlers() -> object:
    import tensorstore

    handlers = orbax().type_handlers

    def place(info: Any) -> dict[str, object]:
        return {"driver": "zarr", "kvstore": {"driver": "file", "path": str(info.parent_dir / info.name)}}

    async def write(array: np.ndarray, info: Any) -> None:
        await info.await_path_creation()
        # Weights hardly compress, so zlib is here only for its checksum.
        spec = place(info) | {"metadata": {"compressor": {"id": "zlib", "level": 0}}}
        await (await tensorstore.open(spec, create=True, dtype=array.dtype, shape=array.shape)).write(array)

    async def read(info: Any) -> np.ndarray:
        return await (await tensorstore.open(place(info) | {"fill_missing_data_reads": False})).read()

    class HostArrayHandler(handlers.NumpyHandler):  # type: ignore[name-defined]
        """Orbax's own writes only on host 0, with no checksum, and reads a backslash as a slash."""

        async def serialize(
            self, values: Sequence[np.ndarray], infos: Sequence[Any], args: Any = None
        ) -> list:
            await _all(map(write, values, infos))
            return []

        async def deserialize(self, infos: Sequence[Any], args: Any = None) -> list[np.ndarray]:
            return await _all(map(read, infos))

    return handlers.create_type_handler_registry((np.ndarray, HostArrayHandler()))


async def _all(jobs: Iterable[Awaitable[Any]]) -> list[Any]:
    """Lets every job end before an error is raised. One that outlived the loop would print a traceback."""
    results = await asyncio.gather(*jobs, return_exceptions=True)
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results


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
        handler = ocp.PyTreeCheckpointHandler(
            use_ocdbt=False, multiprocessing_options=alone, type_handler_registry=_array_handlers()
        )
        yield ocp.Checkpointer(handler, multiprocessing_options=alone)
    finally:
        logger.removeFilter(_is_not_chatter)


def _is_not_chatter(record: logging.LogRecord) -> bool:
    """Orbax would log dozens of lines for each save. Whatever goes wrong is raised."""
    return "orbax" not in record.pathname
