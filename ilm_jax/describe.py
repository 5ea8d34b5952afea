"""Settings as plain data, so that they can be stored, shown, and compared between processes."""

import dataclasses
import functools
import hashlib
import inspect
import json
import numbers
import os
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from ilm_jax.fingerprint import array_bytes

Label = None | bool | int | float | str
_LONGEST_LABEL = 60


class Name(str):
    """Stands for a function or an object. What that holds is judged by the program that it leads to."""


def describe(value: Any) -> Label:
    """A number or a string as it is, data as a digest of its content, and anything else as a `Name`.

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
        return Name(_name(value))


def describe_traced(value: object) -> Label:
    """A traced object's numbers are no part of a program, so they must be in its description."""
    text = describe(value)
    if not isinstance(text, Name):
        return text
    return f"{type(value).__name__} {digest(list(map(describe, jax.tree.leaves(value))))[:8]}"


def label(value: Any) -> Label:
    """What to show a user: an object's own `label`, the file that it came from, or its description."""
    if isinstance(text := getattr(value, "label", None), str):
        return text
    if isinstance(path := getattr(value, "source", None), str):
        return os.path.basename(path)
    if type(value) in (tuple, list, dict) and len(value) <= 8:
        is_flat = all(isinstance(item, str | int | float) for item in _items(value))
        if is_flat and len(repr(value)) <= _LONGEST_LABEL:
            return repr(value)
    return describe(value)


def digest(data: object) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]


def uniform(labels: list[Label]) -> list[Label]:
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


def _items(container: Any) -> list[object]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


def _is_number(array: Any) -> bool:
    return not jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
