"""Comparing static settings, which may be any objects."""

import dataclasses
import inspect
from collections.abc import Hashable, Mapping, Sequence

import numpy as np

_PLAIN = (type(None), bool, int, float, str, bytes, np.generic)
_LARGEST_COMPARED = 2**16
"""An array of more bytes is equal only to itself."""


def comparable(value: object) -> tuple[object, ...]:
    """Equal for two values only if they are interchangeable. It is valid for as long as they live.

    >>> comparable({"sizes": [1, 2]}) == comparable({"sizes": [1, 2]}), comparable(1) == comparable(True)
    (True, False)
    """
    if isinstance(value, _PLAIN):
        return type(value), value
    if isinstance(value, np.ndarray) and value.nbytes <= _LARGEST_COMPARED:
        return value.dtype, value.shape, value.tobytes()
    if (parts := parts_of(value)) is not None:
        return type(value), *map(comparable, parts)
    try:
        hash(value)
    except TypeError:
        return (id(value),)
    return type(value), value


def is_library_value(value: object) -> bool:
    """Whether it is plain data or ours throughout, so that it cannot come to mean something else."""
    if isinstance(value, _PLAIN):
        return True
    parts = parts_of(value)
    if inspect.isroutine(value) or inspect.isclass(value):
        captures = getattr(value, "__closure__", None) or inspect.ismethod(value)
        return _is_ours(value) and not captures
    if parts is None:
        return _is_ours(type(value)) and isinstance(value, Hashable)
    return (type(value) in (tuple, list, dict) or _is_ours(type(value))) and all(map(is_library_value, parts))


def parts_of(value: object) -> Sequence[object] | None:
    """What a container or a dataclass holds, or None for anything else."""
    if isinstance(value, tuple | list):
        return value
    if isinstance(value, Mapping):
        return [part for item in value.items() for part in item]
    if dataclasses.is_dataclass(value) and not inspect.isclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return None


def _is_ours(definition: object) -> bool:
    return (getattr(definition, "__module__", None) or "").partition(".")[0] == "ilm_jax"
