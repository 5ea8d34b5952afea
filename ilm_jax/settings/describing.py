"""Describing settings, which may be any objects, and deciding when two are the same.

Data are the same if their content is. Code is the same only as itself, and between processes it is known
only by its name: `store/identity.py` judges it by the program that it leads to.
"""

import contextlib
import dataclasses
import functools
import hashlib
import inspect
import json
import numbers
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from ilm_jax.compiling.fingerprint import array_bytes
from ilm_jax.release import PACKAGE

Description = None | bool | int | float | str
_SCALARS = (type(None), bool, int, float, str, bytes, np.generic)
_LONGEST_LABEL = 60
_LARGEST_COMPARED = 2**16


class CodeName(str):
    """Stands for a function or an object. What that holds is judged by the program that it leads to."""


def is_same(first: object, second: object) -> bool:
    """Whether two values are one setting.

    >>> is_same([1, 2], [1, 2]), is_same(1, 1.0), is_same(lambda: 1, lambda: 1)
    (True, True, False)
    """
    if first is second or program_key(first) == program_key(second):
        return True
    return not isinstance(text := describe(first), CodeName) and text == describe(second)


def program_key(value: object) -> tuple[object, ...]:
    """Equal for two static settings only if one program serves both. It is valid while they live.

    Types matter to a program. And this is asked for often, so a large array is equal only to itself.

    >>> program_key({"sizes": [1, 2]}) == program_key({"sizes": [1, 2]}), program_key(1) == program_key(True)
    (True, False)
    """
    if isinstance(value, _SCALARS):
        return type(value), value
    if isinstance(value, np.ndarray) and value.nbytes <= _LARGEST_COMPARED:
        return value.dtype, value.shape, value.tobytes()
    if (parts := _parts(value)) is not None:
        return type(value), *map(program_key, parts)
    try:
        hash(value)
    except TypeError:
        return (id(value),)
    return type(value), value


def is_plain_data(value: object) -> bool:
    """True for numbers, words, arrays, containers of those, and what the package reads from files."""
    if type(value) in (tuple, list, dict):
        return all(map(is_plain_data, _parts(value) or ()))
    if isinstance(value, (*_SCALARS, np.ndarray, jax.Array)):
        return True
    with contextlib.suppress(OSError, TypeError):
        return hasattr(value, "source") and Path(inspect.getfile(type(value))).is_relative_to(PACKAGE)
    return False


def describe(value: Any) -> Description:
    """A number or a string as it is, data as a digest of its content, and anything else as a `CodeName`.

    >>> describe(np.float32(0.5)), describe(functools.partial(round, ndigits=2)), describe([[1, 0], [0, 1]])
    (0.5, 'round(ndigits=2)', 'list 96e2842b')
    """
    if isinstance(value, np.ndarray | np.generic | jax.Array) and value.shape == () and _is_number(value):
        value = value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, numbers.Real):
        return float(value)
    try:
        return f"{type(value).__name__} {digest(_content(value))[:8]}"
    except TypeError:
        return CodeName(_name(value))


def describe_traced(value: object) -> Description:
    """A traced object's numbers are no part of a program, so they must be in its description."""
    text = describe(value)
    if not isinstance(text, CodeName):
        return text
    return f"{type(value).__name__} {digest(list(map(describe, jax.tree.leaves(value))))[:8]}"


def label(value: Any) -> Description:
    """What to show a user: an object's own `label`, the file that it came from, or its description."""
    if isinstance(text := getattr(value, "label", None), str):
        return text
    if isinstance(path := getattr(value, "source", None), str):
        return os.path.basename(path)
    if type(value) in (tuple, list, dict) and len(value) <= 8:
        is_flat = all(isinstance(item, str | int | float) for item in _parts(value) or ())
        if is_flat and len(repr(value)) <= _LONGEST_LABEL:
            return repr(value)
    return describe(value)


def digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]


def uniform(labels: list[Description]) -> list[Description]:
    """Labels of one type, as a coordinate needs."""
    if any(isinstance(one, str) or (isinstance(one, int) and abs(one) >= 2**63) for one in labels):
        return ["" if one is None else str(one) for one in labels]
    return [np.nan if one is None else one for one in labels]


def _content(value: object) -> object:
    """Stored runs hold digests of this, so it must not change."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray | np.generic | jax.Array) and value.dtype != object:
        return hashlib.sha256(array_bytes(value).data).hexdigest()
    if isinstance(value, dict):
        return _content(sorted(value.items(), key=lambda item: str(item[0])))
    if isinstance(value, tuple | list):
        return list(map(_content, value))
    if isinstance(value, set | frozenset):
        return _content(sorted(value, key=str))
    raise TypeError


def _name(value: Any) -> str:
    """The same in every process."""
    kind = type(value).__name__
    if isinstance(value, functools.partial):
        return _call(str(describe(value.func)), [*value.args], value.keywords)
    if isinstance(name := getattr(value, "__name__", None), str):
        return name
    if dataclasses.is_dataclass(value):
        fields = [field for field in dataclasses.fields(value) if field.repr]
        given = {field.name: getattr(value, field.name, None) for field in fields}
        changed = {
            field.name: given[field.name] for field in fields if given[field.name] is not field.default
        }
        # Every flax module has a parent.
        return _call(kind, [], {name: part for name, part in changed.items() if name != "parent"})
    has_own_text = inspect.isfunction(type(value).__repr__) and not isinstance(value, tuple)
    text = repr(value) if has_own_text else kind
    return text if " at 0x" not in text and len(text) <= _LONGEST_LABEL and "\n" not in text else kind


def _call(name: str, arguments: list[object], keywords: Mapping[str, object]) -> str:
    parts = [*map(label, arguments), *(f"{key}={label(value)}" for key, value in keywords.items())]
    text = ", ".join(map(str, parts))
    return f"{name}({text if len(text) <= _LONGEST_LABEL else digest(text)[:8]})" if parts else name


def _parts(value: object) -> list[object] | None:
    """What a container or a dataclass holds, or None for anything else."""
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, Mapping):
        return [*value, *value.values()]
    if dataclasses.is_dataclass(value) and not inspect.isclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return None


def _is_number(array: Any) -> bool:
    return not jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
