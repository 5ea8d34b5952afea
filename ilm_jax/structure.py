"""Comparing static settings, which may be any objects."""

import contextlib
import dataclasses
import inspect
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
import numpy as np

from ilm_jax.release import PACKAGE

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


def is_plain_data(value: object) -> bool:
    """True for numbers, words, arrays, containers of those, and what the package reads from files."""
    if type(value) in (tuple, list, dict):
        return all(map(is_plain_data, parts_of(value) or ()))
    if isinstance(value, (*_PLAIN, np.ndarray, jax.Array, jax.core.Tracer)):
        return True
    with contextlib.suppress(OSError, TypeError):
        return hasattr(value, "source") and Path(inspect.getfile(type(value))).is_relative_to(PACKAGE)
    return False


def parts_of(value: object) -> Sequence[object] | None:
    """What a container or a dataclass holds, or None for anything else."""
    if isinstance(value, tuple | list):
        return value
    if isinstance(value, Mapping):
        return [part for item in value.items() for part in item]
    if dataclasses.is_dataclass(value) and not inspect.isclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return None
