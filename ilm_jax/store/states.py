"""A lineage's state as one row of bytes, which is how states of many shapes share an array."""

import base64
import math
from collections.abc import Mapping
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree


class Leaf(NamedTuple):
    path: str
    """Such as "agents/encoder/hidden/kernel"."""
    shape: list[int]
    dtype: str

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * jnp.dtype(self.dtype).itemsize


Layout = list[Leaf]
"""A state's arrays, in the order of their bytes."""


def read_layout(data: list[list]) -> Layout:
    return [Leaf(*leaf) for leaf in data]


def state_bytes(layout: Layout) -> int:
    return sum(leaf.bytes for leaf in layout)


def pack(arrays: Mapping[str, np.ndarray], layout: Layout, count: int) -> np.ndarray:
    """A row for each of `count` states, from their arrays by path."""
    columns = [
        np.ascontiguousarray(arrays[leaf.path]).view(np.uint8).reshape(count, leaf.bytes)
        for leaf in layout
        if leaf.bytes
    ]
    return np.concatenate([np.zeros((count, 0), np.uint8), *columns], axis=1)


def unpack(rows: np.ndarray, layout: Layout) -> dict[str, np.ndarray]:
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


def nested(arrays: Mapping[str, np.ndarray]) -> PyTree:
    """Dictionaries within dictionaries, as the paths say. A state that is one array has an empty path."""
    if "" in arrays:
        return arrays[""]
    tree: dict[str, PyTree] = {}
    for path, array in arrays.items():
        *parents, name = path.split("/")
        node = tree
        for parent in parents:
            node = node.setdefault(parent, {})
        node[name] = array
    return tree
