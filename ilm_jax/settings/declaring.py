"""Declaring a model's settings, and refusing impossible values."""

import dataclasses
import functools
import math
import re
from collections.abc import Collection, Mapping
from typing import Any

import jax
from flax import struct

from ilm_jax.errors import SettingError


def setting(default: Any, help: str = "", *, static: bool = False) -> Any:
    """Declares a setting. A static one fixes shapes or code, so each of its values compiles apart."""
    metadata = {"help": help}
    if type(default).__hash__ is None:
        # Dataclasses refuse a dict or an array as a plain default.
        return struct.field(pytree_node=not static, default_factory=lambda: default, metadata=metadata)
    return struct.field(pytree_node=not static, default=default, metadata=metadata)


def setting_fields(model: Any) -> Mapping[str, dataclasses.Field]:
    """The settings of a model or a model class, by name."""
    return _fields(model if isinstance(model, type) else type(model))


@functools.cache
def _fields(kind: type) -> Mapping[str, dataclasses.Field]:
    return {field.name: field for field in dataclasses.fields(kind)}


def is_traced(field: dataclasses.Field) -> bool:
    return field.metadata.get("pytree_node", True)


def default_of(field: dataclasses.Field) -> object:
    """It is `dataclasses.MISSING` for a setting that must be given."""
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


def impossible(name: str, value: Any, allowed: str) -> SettingError:
    shown = repr(value) if "\n" in str(value) else value
    return SettingError(f"`{name}={shown}` is not allowed: use {allowed}.")


def whole(name: str, value: Any, low: int, high: int, why: str = "") -> Any:
    """Returns the value as an int, or refuses it. A traced value passes unchecked."""
    if isinstance(value, jax.core.Tracer):
        return value
    value = _unboxed(value)
    if not (_is_finite(value) and value == int(value) and low <= value <= high):
        raise impossible(name, value, f"a whole number from {low} to {high}{why}{_scan_hint(value)}")
    return int(value)


def real(name: str, value: Any, low: float, high: float = math.inf, *, above: bool = False) -> Any:
    """Returns the value as a float, or refuses it. `above` excludes `low` itself."""
    if isinstance(value, jax.core.Tracer):
        return value
    value = _unboxed(value)
    if not (_is_finite(value) and low <= value <= high) or (above and value == low):
        least = f"above {low:g}" if above else f"of at least {low:g}"
        most = f" and at most {high:g}" if high < math.inf else ""
        raise impossible(name, value, "a number" + f" {least}{most}" * (low > -math.inf) + _scan_hint(value))
    return float(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise impossible(name, value, "one of " + ", ".join(choices))
    return value


def _scan_hint(value: Any) -> str:
    if isinstance(value, list | tuple | range):
        return ". Values to scan go in the sweep, which is the second argument of simulate"
    is_range = isinstance(value, str) and re.fullmatch(r"[\d.]+(-|\.\.)[\d.]+", value)
    return ". A range is written first:last:step" if is_range else ""


def _unboxed(value: Any) -> Any:
    return value.item() if getattr(value, "shape", None) == () else value


def _is_finite(value: Any) -> bool:
    # An int can be too large to convert to a float.
    return not isinstance(value, bool) and (
        isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
    )
