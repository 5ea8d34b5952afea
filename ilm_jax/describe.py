"""Settings as plain data, so that they can be stored and compared between processes."""

import dataclasses
import functools
import hashlib
import inspect
import json
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

_LIBRARIES = ("optax", "jax", "jaxlib", "flax", "ilm_jax", "builtins")


def describe(value: Any) -> Any:
    """A number, a boolean or a string. Anything else becomes a name, with a digest of its content."""
    if getattr(value, "shape", None) == ():
        value = value.item()
    if value is None or isinstance(value, str | numbers.Real):
        return value
    if isinstance(value, functools.partial):
        return f"{describe(value.func)} {digest(_content(value))[:8]}"
    if inspect.isfunction(value) and _is_library(value) and not value.__closure__:
        return value.__name__
    if callable(value) or isinstance(value, tuple | list | dict) or hasattr(value, "shape"):
        return f"{getattr(value, '__name__', type(value).__name__)} {digest(_content(value))[:8]}"
    return repr(value)


def digest(data: Any) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]


def describe_code(kind: type) -> str | None:
    """A digest of the methods that a user wrote for a model, if there are any."""
    own = [vars(parent) for parent in kind.__mro__ if not _is_library(parent)]
    methods = [
        item
        for members in own
        for name, item in members.items()
        if inspect.isfunction(item) and name[:2] != "__"
    ]
    # A list or a dictionary that a method reaches for is as likely a log as a constant.
    return (
        digest(_content([method for method in methods if not _is_library(method)], ignored=(list, dict)))
        if own
        else None
    )


def _content(value: Any, ignored: tuple[type, ...] = (), within: tuple[int, ...] = ()) -> Any:
    """What a value computes, as far as can be seen: for a function, its code and the values it uses."""

    def of(*parts: Any) -> list[Any]:
        return (
            [] if id(value) in within else [_content(part, ignored, (*within, id(value))) for part in parts]
        )

    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        return hashlib.sha256(
            np.asarray(jax.random.key_data(jnp.asarray(value)) if is_key else value).tobytes()
        ).hexdigest()
    if isinstance(value, dict):
        return of(*sorted(value.items(), key=lambda item: str(item[0])))
    if isinstance(value, tuple | list):
        return of(*value)
    if isinstance(value, set | frozenset):
        return of(*sorted(value, key=str))
    if isinstance(value, functools.partial):
        return of(value.func, value.args, value.keywords)
    if inspect.iscode(value):
        return of(value.co_code.hex(), value.co_names, value.co_consts)
    if inspect.isfunction(value):
        used = inspect.getclosurevars(value)
        if _is_library(value):
            return of(value.__qualname__, used.nonlocals)
        captured = {
            name: item
            for name, item in {**used.globals, **used.nonlocals}.items()
            if not isinstance(item, ignored)
        }
        return of(value.__code__, value.__defaults__, value.__kwdefaults__, captured)
    if inspect.ismodule(value) or inspect.isclass(value):
        return value.__name__
    if hasattr(value, "__wrapped__"):
        return of(value.__wrapped__)
    # Of any other object, a callable's fields are its settings.
    fields = getattr(value, "__dict__", None) if callable(value) or dataclasses.is_dataclass(value) else None
    return getattr(value, "__name__", None) or of(type(value).__name__, fields)


def _is_library(value: Any) -> bool:
    return (value.__module__ or "").partition(".")[0] in _LIBRARIES
