"""A scan's axes, and the model at each of their points."""

import collections
import dataclasses
import graphlib
import inspect
import itertools
import math
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from ilm_jax.errors import SettingError
from ilm_jax.model import Model, form_of, model_name, named
from ilm_jax.run.corners import Corners, Places
from ilm_jax.settings.declaring import default_of, impossible, is_traced, setting_fields
from ilm_jax.settings.describing import (
    CodeName,
    Description,
    describe,
    describe_traced,
    is_same,
    label,
    program_key,
    uniform,
)
from ilm_jax.store.manifest import Settings

MOST_POINTS = 100_000

Sweep = Mapping[Any, Any]
"""Each key is a setting, or a tuple of settings that vary together. Each value lists theirs, names them
in a dict, or is a function that computes the setting from those that its parameters name."""


class Axis(NamedTuple):
    places: list[dict[str, Any]]
    """The settings at each place along it."""
    labels: list[Description]
    is_named: bool
    """Whether the labels are not the values: a dict gave them, or each lists several settings."""


@dataclasses.dataclass
class Grid:
    """A *cell* is one combination of the swept values, and a *point* is a distinct, resolved model.

    A *group* is the points that share a compiled program. A *lineage* is one replicate of a point.
    """

    base: Model
    axes: dict[str, Axis]
    derived: dict[str, Callable[..., Any]]
    cells: list[int | None] = dataclasses.field(default_factory=list)
    """Which point each cell of the grid holds, in row-major order, or None if it is impossible."""
    obstacle: str = ""
    """Why the first impossible cell is so."""
    shown: list[Settings] = dataclasses.field(default_factory=list)
    """For each cell, the labels of its objects, and its presets, which resolving replaces."""
    points: list[Model] = dataclasses.field(default_factory=list)
    """The distinct models, resolved."""
    unresolved: list[Model] = dataclasses.field(default_factory=list)
    settings: list[Settings] = dataclasses.field(default_factory=list)
    """Each point, as plain data."""
    groups: list[list[int]] = dataclasses.field(default_factory=list)
    """The points that can share a program."""

    def has_defaults(self, point: int, names: Collection[str]) -> bool:
        """Whether a point would be the same if these settings had been left out."""
        model = self.unresolved[point]
        defaults = {name: default_of(field) for name, field in setting_fields(model).items() if name in names}
        if all(getattr(model, name) is default for name, default in defaults.items()):
            return True
        try:
            plain = model.replace(**defaults).resolve()
        except SettingError:
            return False
        return all(
            is_same(getattr(plain, name), getattr(self.points[point], name)) for name in setting_fields(plain)
        )


def make_grid(base: Model, sweep: Sweep) -> Grid:
    if not isinstance(base, Model):
        raise SettingError(f"Expected a model, such as SemiSupervised(n=8), but got {base!r}.")
    derived = _in_order({name: values for name, values in sweep.items() if callable(values)})
    axes = dict(_axis(names, values) for names, values in sweep.items() if names not in derived)
    count = math.prod(len(axis.places) for axis in axes.values())
    if count > MOST_POINTS:
        raise SettingError(
            f"This scan has {count:,} points, and the limit is {MOST_POINTS:,}: scan fewer values."
        )
    scanned = [name for names in sweep for name in (names if isinstance(names, tuple) else [names])]
    if len(set(scanned)) < len(scanned):
        raise SettingError("A setting may be scanned only once: remove its second entry from the sweep.")
    choices = [place["model"] for axis in axes.values() for place in axis.places if "model" in place]
    bases = {id(choice): _switch(base, choice) for choice in choices}
    for name in [*scanned, *given_settings(base)]:
        if name != "model" or not choices:
            _require_setting(name, list(bases.values()) or [base])

    def model_at(places: Places) -> Model:
        chosen = {name: value for place in places for name, value in place.items()}
        return _apply(bases[id(chosen["model"])] if choices else base, chosen)

    def with_derived(model: Model) -> Model:
        for name, function in derived.items():
            model = _apply(model, {name: _derive(function, model)})
        return model

    builder = _Builder(Grid(base, axes, derived))
    corners = Corners(
        [axis.places for axis in axes.values()], model_at, lambda one: with_derived(one).resolve()
    )
    for places in itertools.product(*corners.axes):
        try:
            builder.add_cell(with_derived(model_at(places)))
        except SettingError as error:
            corners.require_corner(places, error)
            builder.skip_cell(str(error))
    return builder.grid


class _Builder:
    def __init__(self, grid: Grid):
        self.grid = grid
        self._groups: dict[Hashable, int] = {}
        self._points: dict[Hashable, int] = {}
        self._objects: dict[int, tuple[object, Description, Description]] = {}
        # A label that is not the value leaves the value to be shown beside it.
        self._relabelled = [
            name
            for name, axis in grid.axes.items()
            if axis.is_named or any(place[name] is None for place in axis.places)
        ]

    def skip_cell(self, reason: str) -> None:
        self.grid.cells.append(None)
        self.grid.shown.append({})
        self.grid.obstacle = self.grid.obstacle or reason

    def add_cell(self, model: Model) -> None:
        grid, point = self.grid, model.resolve()
        described = {
            name: self._describe(getattr(point, name), is_traced(field))
            for name, field in setting_fields(point).items()
        }
        settings = {"model": model_name(point), **{name: texts[0] for name, texts in described.items()}}
        group = self._groups.setdefault(form_of(point), len(grid.groups))
        grid.cells.append(self._points.setdefault((group, *settings.values()), len(grid.points)))
        if group == len(grid.groups):
            grid.groups.append([])
        if grid.cells[-1] == len(grid.points):
            grid.groups[group].append(len(grid.points))
            grid.points.append(point)
            grid.unresolved.append(model)
            grid.settings.append(settings)

        presets = [name for name in described if settings[name] is None and getattr(model, name) is not None]
        shown = {
            name: text
            for name, (plain, text) in described.items()
            if text != plain or isinstance(text, CodeName)
        }
        shown |= {name: self._describe(getattr(model, name), False)[1] for name in presets}
        shown |= {f"{name}_value": (settings | shown).get(name) for name in self._relabelled}
        grid.shown.append(shown)

    def _describe(self, value: object, traced: bool) -> tuple[Description, Description]:
        """A large array, which many points may share, is read only once."""
        if value is None or isinstance(value, int | float | str):
            return value, value
        if id(value) not in self._objects:
            self._objects[id(value)] = value, (describe_traced if traced else describe)(value), label(value)
        return self._objects[id(value)][1:]


def given_settings(model: Model) -> dict[str, Any]:
    """The settings that differ from their defaults."""
    fields = setting_fields(model)
    return {
        name: getattr(model, name)
        for name in fields
        if not is_same(getattr(model, name), default_of(fields[name]))
    }


def _axis(names: Any, values: Any) -> tuple[str, Axis]:
    together = isinstance(names, tuple)
    name = names[0] if together else names
    if isinstance(values, str) or not isinstance(values, Iterable) or getattr(values, "shape", None) == ():
        raise impossible(name, values, "a list of values in a sweep, or set it on the model")
    is_named = isinstance(values, Mapping)
    listed = itertools.islice(values.values() if isinstance(values, Mapping) else values, MOST_POINTS + 1)
    rows = [
        tuple(row) if together and isinstance(row, tuple | list | np.ndarray) else (row,) for row in listed
    ]
    if not rows:
        raise SettingError(f"The scan over `{name}` is empty: give it at least one value.")
    if together and any(len(row) != len(names) for row in rows):
        raise SettingError(f"Each entry of the sweep over {names} needs {len(names)} values.")
    labels = list(map(label, values)) if is_named else _labels(name, rows)
    places = [dict(zip(names if together else (name,), row, strict=True)) for row in rows]
    return name, Axis(places, uniform(labels), is_named or (together and _first_repeats(rows)))


def _labels(name: str, rows: list[tuple[object, ...]]) -> list[Description]:
    """Each row's first value or, if that does not tell the rows apart, all its values: "4, 10".

    Different objects with one name are numbered: "<lambda>", "<lambda> 2".
    """
    in_full = len(rows[0]) > 1 and _first_repeats(rows)
    texts = [", ".join(str(_label(value)) for value in row) if in_full else _label(row[0]) for row in rows]
    counts = collections.Counter(texts)
    labels: list[Description] = []
    namesakes: dict[Description, list[tuple[object, ...]]] = {}
    for text, row in zip(texts, rows, strict=True):
        earlier = namesakes.setdefault(text, [])
        if any(all(map(is_same, row, other)) for other in earlier):
            raise SettingError(f"The scan over `{name}` repeats a value: list each one once.")
        earlier.append(row)
        # Files of one name are told apart by their folders.
        if counts[text] > 1 and not in_full and isinstance(path := getattr(row[0], "source", None), str):
            labels.append(path)
        else:
            labels.append(text if len(earlier) == 1 else f"{text} {len(earlier)}")
    return labels


def _label(value: object) -> Description:
    return model_name(value) if isinstance(value, Model) else "default" if value is None else label(value)


def _first_repeats(rows: list[tuple[object, ...]]) -> bool:
    return len({program_key(row[0]) for row in rows}) < len(rows)


def _switch(base: Model, choice: object) -> Model:
    """Another kind of model, with the settings given to `base` that it has and was not itself given."""
    if isinstance(choice, Model):
        if choice.clock != base.clock:
            raise SettingError(
                f"{model_name(choice)} counts {choice.clock}s, and {model_name(base)} {base.clock}s: "
                "run them apart."
            )
        return _apply(choice, _chosen(base) | _chosen(choice))
    kinds = {kind.name: kind for kind in _kinds(Model) if vars(kind).get("name") and kind.clock == base.clock}
    if choice == model_name(base):
        return base
    if not isinstance(choice, str) or choice not in kinds:
        raise impossible("model", choice, "one of " + ", ".join({model_name(base): None, **kinds}))
    return _apply(kinds[choice](), _chosen(base))


def _chosen(model: Model) -> dict[str, Any]:
    return given_settings(model) | {name: getattr(model, name) for name in named(model)}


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
        if isinstance(value := getattr(models[0], str(name), None), int | float | str):
            raise SettingError(
                f"`{name}` is not a setting of {names}, only a constant: "
                f"give it a type, as in {name}: {type(value).__name__} = {value!r}."
            )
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
