"""A lineage's state as one row of bytes, which is how states of many shapes share an array."""

import base64
import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from ilm_jax.errors import SettingError


class Leaf(NamedTuple):
    path: str
    """Such as "agents/encoder/hidden/kernel"."""
    shape: list[int]
    dtype: str
    keys: list[str] | None = None
    """The steps of the path, if one of them has a slash of its own."""

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * jnp.dtype(self.dtype).itemsize


StateLayout = list[Leaf]
"""A state's arrays, in the order of their bytes."""


def layout_of(state: PyTree) -> StateLayout:
    layout = []
    for path, leaf in jax.tree.leaves_with_path(state):
        keys = [jax.tree_util.keystr((key,), simple=True) for key in path]
        has_slash = any("/" in key for key in keys)
        layout.append(Leaf("/".join(keys), list(leaf.shape), leaf.dtype.name, keys if has_slash else None))
    paths = [leaf.path for leaf in layout]
    parents = {path[:place] for path in paths for place, letter in enumerate(path) if letter == "/"}
    if len(set(paths) - parents) < len(paths):
        raise SettingError("Two arrays of the state have names that overlap: leave / out of its keys.")
    return layout


def read_layout(data: list[list]) -> StateLayout:
    return [Leaf(*leaf) for leaf in data]


def state_bytes(layout: StateLayout) -> int:
    return sum(leaf.bytes for leaf in layout)


def pack(arrays: Mapping[str, np.ndarray], layout: StateLayout, count: int) -> np.ndarray:
    """A row for each of `count` states, from their arrays by path."""
    columns = [
        np.ascontiguousarray(arrays[leaf.path]).view(np.uint8).reshape(count, leaf.bytes)
        for leaf in layout
        if leaf.bytes
    ]
    return np.concatenate([np.zeros((count, 0), np.uint8), *columns], axis=1)


def unpack(rows: np.ndarray, layout: StateLayout) -> dict[str, np.ndarray]:
    """The arrays by path, from one row or several."""
    arrays, start = {}, 0
    for leaf in layout:
        columns = rows[..., start : start + leaf.bytes].copy()
        shape = (*rows.shape[:-1], *leaf.shape)
        dtype = jnp.dtype(leaf.dtype)
        arrays[leaf.path] = columns.view(dtype).reshape(shape) if leaf.bytes else np.zeros(shape, dtype)
        start += leaf.bytes
    return arrays


def states_as_text(rows: np.ndarray) -> np.ndarray:
    """One string for each state, so that its bytes are not a dimension of the results."""
    texts = [base64.b64encode(row.tobytes()).decode() for row in rows.reshape(-1, rows.shape[-1])]
    return np.array(texts, object).reshape(rows.shape[:-1])


def nested(arrays: Mapping[str, np.ndarray], layout: Iterable[Leaf] = ()) -> PyTree:
    """Dictionaries within dictionaries, as the paths say. A state that is one array has an empty path."""
    if "" in arrays:
        return arrays[""]
    tree: dict[str, PyTree] = {}
    keys = {leaf.path: leaf.keys for leaf in layout}
    for path, array in arrays.items():
        *parents, name = keys.get(path) or path.split("/")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[name] = array
    return tree
