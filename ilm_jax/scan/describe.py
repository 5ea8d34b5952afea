"""Settings as plain data, so that they can be stored and compared between processes."""

import dis
import functools
import hashlib
import inspect
import json
import numbers
from typing import Any

import numpy as np

_LIBRARIES = ("optax", "jax", "jaxlib", "flax", "ilm_jax")
_DEEPEST = 12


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


def _content(value: Any, depth: int = 0) -> Any:
    """What a value computes, as far as can be seen: for a function, its operations and the values it uses."""

    def of(parts: Any) -> list[Any]:
        return [_content(part, depth + 1) for part in parts] if depth < _DEEPEST else []

    if value is None or isinstance(value, str | int | float):
        return value
    if hasattr(value, "shape") and not callable(value):
        return np.asarray(value).tolist()
    if isinstance(value, dict):
        return of(sorted(value.items(), key=lambda item: str(item[0])))
    if isinstance(value, tuple | list):
        return of(value)
    if isinstance(value, functools.partial):
        return of([value.func, value.args, value.keywords])
    if not inspect.isfunction(value):
        if hasattr(value, "__wrapped__"):
            return of([value.__wrapped__])
        return getattr(value, "__name__", None) or [
            type(value).__name__,
            of([getattr(value, "__dict__", None)]),
        ]
    used = inspect.getclosurevars(value)
    if _is_library(value):
        return [value.__qualname__, of([used.nonlocals])]
    # Bytecode would change with Python's version, and a lambda's source is its whole line.
    code = value.__code__
    operations = [op.argrepr for op in dis.get_instructions(code) if op.opname in ("BINARY_OP", "COMPARE_OP")]
    constants = [constant for constant in code.co_consts if isinstance(constant, int | float)]
    return of(
        [
            code.co_names,
            operations,
            constants,
            value.__defaults__,
            value.__kwdefaults__,
            used.nonlocals,
            used.globals,
        ]
    )


def _is_library(function: Any) -> bool:
    return (function.__module__ or "").partition(".")[0] in _LIBRARIES
