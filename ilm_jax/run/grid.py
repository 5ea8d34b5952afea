"""A scan's axes, and the model at each of their points."""

import dataclasses
import graphlib
import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from ilm_jax.describe import describe, describe_code, digest
from ilm_jax.errors import SettingError
from ilm_jax.model import Model, model_name
from ilm_jax.settings import impossible, setting_fields

MOST_POINTS = 100_000

Sweep = Mapping[Any, Any]
"""Each key is a setting, or a tuple of settings that vary together. Each value lists theirs, or is a
function that computes the setting from those that its parameters name."""


@dataclasses.dataclass(frozen=True)
class Grid:
    base: Model
    axes: dict[str, list[dict[str, Any]]]
    """For each dimension, the settings at each place along it."""
    derived: dict[str, Callable[..., Any]]
    points: list[Model]
    """The distinct models, resolved."""
    cells: list[int]
    """Which point each cell of the grid holds, in row-major order."""
    settings: list[dict[str, Any]]
    """Each point, as plain data."""
    shorthands: list[dict[str, Any]]
    """Each cell's settings, such as presets, that resolving replaces with others."""

    def labels(self) -> dict[str, list[Any]]:
        return {
            name: uniform([_label(place[name]) for place in places]) for name, places in self.axes.items()
        }


def make_grid(base: Model, sweep: Sweep) -> Grid:
    if not isinstance(base, Model):
        raise SettingError(f"Expected a model, such as SemiSupervised(n=8), but got {base!r}.")
    derived = _in_order({name: values for name, values in sweep.items() if callable(values)})
    axes = dict(_axis(names, values) for names, values in sweep.items() if names not in derived)
    count = math.prod(map(len, axes.values()))
    if count > MOST_POINTS:
        raise SettingError(
            f"This scan has {count:,} points, and the limit is {MOST_POINTS:,}: scan fewer values."
        )
    bases = [_switch(base, place["model"]) for place in axes["model"]] if "model" in axes else [base]
    scanned = [name for places in axes.values() for name in places[0] if name != "model"] + list(derived)
    for name in scanned + list(given_settings(base)):
        _require_setting(name, bases)
    if len(set(scanned)) < len(scanned):
        raise SettingError("A setting may be scanned only once: remove its second entry from the sweep.")

    numbers: dict[str, int] = {}
    points: list[Model] = []
    cells, described, shorthands = [], [], []
    for places in itertools.product(*axes.values()):
        chosen = {name: value for place in places for name, value in place.items()}
        model = _apply(_switch(base, chosen["model"]) if "model" in chosen else base, chosen)
        for name, function in derived.items():
            model = _apply(model, {name: _derive(function, model)})
        point = model.resolve()
        settings = point_settings(point)
        cells.append(numbers.setdefault(digest(settings), len(points)))
        if cells[-1] == len(points):
            points.append(point)
            described.append(settings)
        shorthands.append(
            {name: describe(value) for name, value in given_settings(model).items() if name not in settings}
        )
    return Grid(base, axes, derived, points, cells, described, shorthands)


def point_settings(model: Model) -> dict[str, Any]:
    """All that tells one resolved model from another."""
    described = {name: describe(getattr(model, name)) for name in setting_fields(model)}
    described["model_code"] = describe_code(type(model))
    return {
        "model": model_name(model),
        **{name: value for name, value in described.items() if value is not None},
    }


def given_settings(model: Model) -> dict[str, Any]:
    """The settings that differ from their defaults."""
    values = {name: (getattr(model, name), field.default) for name, field in setting_fields(model).items()}
    return {
        name: value
        for name, (value, default) in values.items()
        if value is not default and describe(value) != describe(default)
    }


def uniform(labels: list[Any]) -> list[Any]:
    """Labels of one type, as a coordinate needs."""
    if any(isinstance(label, str) for label in labels):
        return ["" if label is None else str(label) for label in labels]
    return [math.nan if label is None else label for label in labels]


def _label(value: Any) -> Any:
    if isinstance(value, Model):
        return model_name(value)
    return "default" if value is None else describe(value)


def _axis(names: Any, values: Any) -> tuple[str, list[dict[str, Any]]]:
    together = isinstance(names, tuple)
    name = names[0] if together else names
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise impossible(name, values, "a list of values in a sweep, or set it on the model")
    rows = [
        tuple(np.ravel(np.array(row, object))) if together else (row,)
        for row in itertools.islice(values, MOST_POINTS + 1)
    ]
    if not rows:
        raise SettingError(f"The scan over `{name}` is empty: give it at least one value.")
    if together and any(len(row) != len(names) for row in rows):
        raise SettingError(f"Each entry of the sweep over {names} needs {len(names)} values.")
    if len({_label(row[0]) for row in rows}) < len(rows):
        raise SettingError(f"The scan over `{name}` repeats a value: list each one once.")
    return name, [dict(zip(names if together else (name,), row, strict=True)) for row in rows]


def _switch(base: Model, choice: Any) -> Model:
    """Another kind of model, with the settings given to `base` that it also has."""
    if isinstance(choice, Model):
        return _apply(choice, {**given_settings(base), **given_settings(choice)})
    kinds = {kind.name: kind for kind in _kinds(Model) if vars(kind).get("name") and kind.clock == base.clock}
    kinds[model_name(base)] = type(base)
    if not isinstance(choice, str) or choice not in kinds:
        raise impossible("model", choice, "one of " + ", ".join(kinds))
    return _apply(kinds[choice](), given_settings(base))


def _kinds(parent: type[Model]) -> Iterator[type[Model]]:
    for kind in parent.__subclasses__():
        yield kind
        yield from _kinds(kind)


def _apply(model: Model, settings: dict[str, Any]) -> Model:
    fields = setting_fields(model)
    return model.replace(**{name: value for name, value in settings.items() if name in fields})


def _require_setting(name: str, models: list[Model]) -> None:
    if not any(name in setting_fields(model) for model in models):
        names = " or ".join(map(model_name, models))
        raise SettingError(
            f"`{name}` is not a setting of {names}, "
            f"whose settings are {', '.join(setting_fields(models[0]))}."
        )


def _parameters(function: Callable[..., Any]) -> list[str]:
    return [p.name for p in inspect.signature(function).parameters.values() if p.default is p.empty]


def _in_order(derived: dict[str, Callable[..., Any]]) -> dict[str, Callable[..., Any]]:
    """Each setting after those that it is computed from."""
    needs = {name: set(_parameters(function)) - {name} for name, function in derived.items()}
    try:
        return {
            name: derived[name]
            for name in graphlib.TopologicalSorter(needs).static_order()
            if name in derived
        }
    except graphlib.CycleError as error:
        raise SettingError(
            f"The sweep computes {' from '.join(error.args[1])}: give one of them values."
        ) from None


def _derive(function: Callable[..., Any], model: Model) -> Any:
    parameters = _parameters(function)
    for parameter in parameters:
        _require_setting(parameter, [model])
    needs_defaults = any(getattr(model, parameter) is None for parameter in parameters)
    source = model.resolve() if needs_defaults else model
    return function(**{parameter: getattr(source, parameter) for parameter in parameters})
