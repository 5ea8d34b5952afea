"""Points of a scan that share their static settings, and so one compiled program."""

import dataclasses
import functools
import math
from typing import Any

import jax
import numpy as np

from ilm_jax.errors import SettingError
from ilm_jax.hints import Hints
from ilm_jax.keys import streams
from ilm_jax.model import Model, model_name, unstacked, with_target
from ilm_jax.run import chunk

Layout = list[tuple[str, list[int], str]]
"""The path, shape and type of each array in a state, in the order of their bytes."""


@dataclasses.dataclass
class Group:
    points: np.ndarray
    """Their numbers in the scan, ascending."""
    first: Model
    """The first of them, resolved."""
    models: Model
    """All of them, stacked."""
    costs: np.ndarray

    @functools.cached_property
    def model(self) -> Model:
        return unstacked(self.models, 0)

    @functools.cached_property
    def hints(self) -> Hints:
        return self.model.hints()

    @functools.cached_property
    def measures(self) -> Any:
        return jax.jit(functools.partial(chunk.measures, self.hints))

    @functools.cached_property
    def advance(self) -> Any:
        return jax.jit(
            functools.partial(chunk.advance, self.hints, self.measures), static_argnames="measure_batch"
        )

    @functools.cached_property
    def _arguments(self) -> tuple[Any, ...]:
        return jax.tree.map(lambda leaf: leaf[0], self.models), streams(0, np.int32(0))

    @functools.cached_property
    def state(self) -> Any:
        """The shapes of one lineage's state."""
        state = chunk.first_state.eval_shape(*self._arguments)
        if any(jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key) for leaf in jax.tree.leaves(state)):
            raise SettingError(
                f"The state of {model_name(self.first)} holds a key: use the one that each step is given."
            )
        return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), state)

    @functools.cached_property
    def layout(self) -> Layout:
        leaves = jax.tree.leaves_with_path(self.state)
        return [
            (jax.tree_util.keystr(path, simple=True, separator="/"), list(leaf.shape), leaf.dtype.name)
            for path, leaf in leaves
        ]

    @functools.cached_property
    def record(self) -> dict[str, dict[str, list[Any]]]:
        """For each recorded variable, the labels along each of its own dimensions."""
        arguments, time = (*self._arguments, self.state), np.int32(0)
        memo = self.hints.memo and jax.eval_shape(self.hints.memo.blank, self.model)
        shapes = self.measures.eval_shape(*arguments, memo, time, self.blank_baseline())[0]
        shapes |= chunk.next_state.eval_shape(*arguments, time)[1]
        labels = self.hints.labels
        record = {}
        for name, value in shapes.items():
            dims = self.first.dims.get(name, [f"{name}_{axis}" for axis in range(len(value.shape))])
            record[name] = {
                dim: list(labels.get(dim, range(size))) for dim, size in zip(dims, value.shape, strict=True)
            }
        return record

    def blank_baseline(self) -> dict[str, Any]:
        """Enough to compile with, before the baseline is known."""
        baseline = self.hints.baseline
        return dict.fromkeys(
            jax.eval_shape(baseline.sample, self.model, 0) if baseline else (), np.float32(0)
        )

    def placed(self, platform: str, kernel: str) -> "Group":
        return dataclasses.replace(self, models=with_target(self.models, platform=platform, kernel=kernel))


def make_groups(points: list[Model]) -> list[Group]:
    members: dict[Any, list[int]] = {}
    for number, point in enumerate(points):
        members.setdefault(jax.tree.structure(point), []).append(number)
    groups = []
    for numbers in members.values():
        models = [points[number] for number in numbers]
        stacked = jax.tree.map(functools.partial(_numeric, models[0]), type(models[0]).stack(models))
        groups.append(
            Group(
                np.array(numbers),
                models[0],
                stacked,
                np.array([unstacked(stacked, place).hints().cost for place in range(len(models))], float),
            )
        )
    return groups


def _numeric(model: Model, leaf: np.ndarray) -> np.ndarray:
    if leaf.dtype.kind not in "biuf":
        raise SettingError(
            f"A traced setting of {model_name(model)} is not a number: declare it with static=True."
        )
    # A number too large for float32 becomes infinite, and is reported as divergence.
    with np.errstate(over="ignore"):
        return leaf.astype(jax.dtypes.canonicalize_dtype(leaf.dtype))


def state_bytes(layout: Layout) -> int:
    return sum(math.prod(shape) * np.dtype(dtype).itemsize for _, shape, dtype in layout)


def pack_states(leaves: list[Any]) -> np.ndarray:
    """A batch of states as rows of bytes, the one form in which they are kept and stored."""
    return np.concatenate(
        [np.ascontiguousarray(leaf).reshape(len(leaf), -1).view(np.uint8) for leaf in leaves], axis=1
    )


def unpack_states(rows: np.ndarray, layout: Layout) -> list[np.ndarray]:
    leaves, start = [], 0
    for entry in layout:
        stop = start + state_bytes([entry])
        leaves.append(
            np.ascontiguousarray(rows[..., start:stop]).view(entry[2]).reshape((*rows.shape[:-1], *entry[1]))
        )
        start = stop
    return leaves
