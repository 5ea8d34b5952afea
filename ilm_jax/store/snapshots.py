"""States on disk, as an ordinary Orbax checkpoint of a pytree."""

import contextlib
import functools
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import jax
import numpy as np

from ilm_jax.compiling.tracing import path_name
from ilm_jax.store.states import nested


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
        checkpointer.save(path.absolute(), tree)


def read_snapshot(path: Path) -> list[SavedStates]:
    with _checkpointer() as checkpointer:
        tree = checkpointer.restore(path.absolute())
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
    handlers = orbax().type_handlers

    class HostArrayHandler(handlers.NumpyHandler):  # type: ignore[name-defined]
        """Orbax's own writes only on host 0, and with no checksum. It reads what this one writes."""

        async def serialize(
            self, values: Sequence[np.ndarray], infos: Sequence[Any], args: Any = None
        ) -> list:
            for array, info in zip(values, infos, strict=True):
                await info.await_path_creation()
                _write_zarr(array, Path(info.parent_dir, info.name))
            return []

        async def deserialize(self, infos: Sequence[Any], args: Any = None) -> list[np.ndarray]:
            return [_read_zarr(Path(info.parent_dir, info.name)) for info in infos]

    return handlers.create_type_handler_registry((np.ndarray, HostArrayHandler()))


def _write_zarr(array: np.ndarray, folder: Path) -> None:
    """By way of memory, since TensorStore refuses ".." in a path, and takes a backslash for a slash."""
    import tensorstore

    # Weights hardly compress, so zlib is here only for its checksum.
    spec = {"driver": "zarr", "kvstore": "memory://", "metadata": {"compressor": {"id": "zlib", "level": 0}}}
    store: Any = tensorstore.open(spec, create=True, dtype=array.dtype, shape=array.shape).result()
    store.write(array).result()
    folder.mkdir()
    for name in store.kvstore.list().result():
        with (folder / name.decode()).open("wb") as file:
            file.write(store.kvstore[name])
            file.flush()
            os.fsync(file.fileno())


def _read_zarr(folder: Path) -> np.ndarray:
    import tensorstore

    files = tensorstore.KvStore.open("memory://").result()
    for path in folder.iterdir():
        files[path.name] = path.read_bytes()
    spec = {"driver": "zarr", "fill_missing_data_reads": False}
    return tensorstore.open(spec, kvstore=files).result().read().result()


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
