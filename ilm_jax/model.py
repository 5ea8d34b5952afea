"""The protocol between a model and the driver, `simulate`, which scans, checkpoints and distributes it."""

import dataclasses
import functools
import inspect
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self, TypeVar, cast, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray, PyTree

import ilm_jax
from ilm_jax import release
from ilm_jax.compiling import compiler
from ilm_jax.compiling.tracing import call_afresh, programs
from ilm_jax.errors import SettingError
from ilm_jax.hints import Baseline, Hints, Measures, Report, any_leaf
from ilm_jax.settings.declaring import is_traced, real, setting_fields
from ilm_jax.settings.describing import is_plain_data, program_key
from ilm_jax.settings.overrides import warn_of_misspelt_methods

M = TypeVar("M", bound="Model")
Method = TypeVar("Method", bound=Callable[..., Any])
_TARGET, _NAMED = "__target__", "__named__"


class Target(NamedTuple):
    """What the driver has decided for a model. It travels with the model, but is not a setting."""

    platform: str | None = None
    kernel: str = "xla"
    padding: Hashable = None
    """What `stack` found that a batch shares, such as its arrays' lengths. Until then it is None."""
    is_resolved: bool = False

    @property
    def on_cpu(self) -> bool:
        return (self.platform or jax.default_backend()) == "cpu"


@dataclass_transform(frozen_default=True)
class Model:
    """Settings, as a frozen dataclass and a pytree, with three pure functions written for one lineage.

    A subclass declares its settings as fields, and writes `init`, `step` and `measure`.
    """

    clock: ClassVar[str] = "generation"
    """What one step is called, and so the name of the results' time dimension."""
    default_length: ClassVar[int] = 50
    default_measure_every: ClassVar[int] = 1
    default_replicates: ClassVar[int] = 25
    name: ClassVar[str] = ""
    """The name in results. The class's own is used if this is empty."""
    dims: ClassVar[dict[str, tuple[str, ...]]] = {}
    """The dimension names of each measure that is not a scalar."""
    goal: ClassVar[str | None] = None
    """A boolean measure. Its first time is recorded, and a run may stop a lineage there."""

    if TYPE_CHECKING:
        __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def __init_subclass__(cls, **options: bool) -> None:
        super().__init_subclass__()
        warn_of_misspelt_methods(cls)
        _register(dataclasses.dataclass(frozen=True, **options)(cls))

    def __new__(cls, *values: object, **settings: object) -> Self:
        model = super().__new__(cls)
        vars(model)[_NAMED] = (*itertools.islice(setting_fields(cls), len(values)), *settings)
        return model

    def init(self, key: PRNGKeyArray) -> PyTree:
        """The first state: a pytree of arrays."""
        raise SettingError(f"{model_name(self)} has no init(key): write one that returns the first state.")

    def step(self, key: PRNGKeyArray, state: PyTree) -> tuple[PyTree, Measures]:
        """The next state, and diagnostics that are recorded beside its measures."""
        raise SettingError(
            f"{model_name(self)} has no step(key, state): write one that returns (state, {{}})."
        )

    def measure(self, key: PRNGKeyArray, state: PyTree) -> Measures:
        """Named numbers that describe a state."""
        raise SettingError(f"{model_name(self)} has no measure(key, state): write one that returns a dict.")

    def resolve(self) -> Self:
        """Fills in the settings that follow from others, and refuses impossible ones."""
        # 1 and 1.0 must be the same setting.
        reals = [name for name, field in setting_fields(self).items() if field.type in (float, "float")]
        return self.replace(**{name: real(name, getattr(self, name), -math.inf) for name in reals})

    def has_diverged(self, state: PyTree) -> ArrayLike:
        """Whether a state has gone wrong for good. Such a lineage stops, and is not scored."""
        return any_leaf(jnp.isnan, state)

    def bias_correction(self) -> Baseline | None:
        """How to find the constants that correct the measures, if they need any."""
        return None

    def report(self) -> Report:
        """Labels and notes for the results. Points that share their static settings share these."""
        return Report()

    def hints(self) -> Hints:
        """Optional advice on speed. It is asked of a resolved, padded model, never a traced one."""
        return Hints()

    def replace(self, **settings: object) -> Self:
        """A copy with some settings changed."""
        return _build(type(self), _values(self) | settings, target_of(self), (*{*named(self), *settings},))

    @classmethod
    def stack(cls, models: Sequence[Self]) -> Self:
        """Resolves models that differ only in traced settings, and joins them into one, to `vmap` over.

        An override may first pass each through `resolved`, and give it a padding with `with_target`.
        """
        return jax.tree.map(_stack_leaves, *(_mark_prepared(resolved(model)) for model in models))


def target_of(model: Model) -> Target:
    return vars(model).get(_TARGET) or Target()


def with_target(model: M, **changes: Any) -> M:
    """A copy with another platform, kernel or padding."""
    return _build(type(model), _values(model), target_of(model)._replace(**changes), named(model))


def resolved(model: M) -> M:
    """Calls `resolve` unless that has been done, since a user's may give another answer the second time."""
    if target_of(model).is_resolved or _is_prepared(model):
        return model
    return with_target(model.resolve(), is_resolved=True)


def prepared(model: M) -> M:
    """The model as the driver would run it alone: resolved, and padded to its own sizes."""
    return model if _is_prepared(model) else unstacked(type(model).stack([model]), 0)


def unstacked(models: M, place: int) -> M:
    """One of a stack of models, with plain numbers for its scalar settings."""

    def pick(leaf: Any) -> ArrayLike:
        return leaf[place].item() if isinstance(leaf, np.ndarray) and leaf.ndim == 1 else leaf[place]

    return _mark_prepared(jax.tree.map(pick, models))


def named(model: Model) -> tuple[str, ...]:
    """The settings that were given by name or position, even if at their defaults."""
    return vars(model).get(_NAMED, ())


def is_built_in(model: Model) -> bool:
    """True if its class is exactly one of the public models, and its settings hold no code."""
    kind = type(model)
    is_public = bool(vars(kind).get("name")) and getattr(ilm_jax, kind.__name__, None) is kind
    return is_public and all(map(is_plain_data, _values(model).values()))


def is_released(model: Model) -> bool:
    """True for a built-in model of an unedited release, whose settings alone say what it computes."""
    return is_built_in(model) and release.is_unedited()


def form_of(model: Model) -> Hashable:
    """Equal for models that differ only in the values of their traced numbers."""
    leaves, tree = jax.tree.flatten(model)
    return static_part(model), tree, *_node_types(tree), *(getattr(leaf, "shape", ()) for leaf in leaves)


def model_name(model: Model) -> str:
    return vars(type(model)).get("name") or type(model).__name__


def compiled(method: Method) -> Method:
    """Runs a model's method compiled and with its defaults filled in, even when it is called directly."""

    @functools.wraps(method)
    def call(model: Model, *args: PyTree, **kwargs: PyTree) -> PyTree:
        def run(model: Model, args: tuple[PyTree, ...], kwargs: dict[str, PyTree]) -> PyTree:
            return method(model, *args, **kwargs)

        model = prepared(model)
        if compiler.is_tracing(model, args, kwargs):
            return run(jax.tree.map(jnp.asarray, model), args, kwargs)
        if not is_released(model):
            return call_afresh(run, model, args, kwargs)
        return programs.get((method, static_part(model)), lambda: compiler.jit(run))(model, args, kwargs)

    return cast(Method, call)


class StaticPart:
    """All of a model but its traced settings. Models with equal static parts can share a program.

    JAX would take two dataclasses with the same fields for one, so the class is part of it.
    """

    def __init__(self, kind: type[Model], values: tuple[object, ...], target: Target):
        self.values, self.target = values, target
        self._key = (kind, target, *map(program_key, values))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StaticPart) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return repr((*self.values, self.target))


def static_part(model: Model) -> StaticPart:
    kind: type = type(model)
    values = tuple(getattr(model, name) for name in _names(kind, traced=False))
    return StaticPart(kind, values, target_of(model))


@functools.cache
def _names(kind: type, traced: bool) -> list[str]:
    fields = setting_fields(kind)
    return [name for name in fields if is_traced(fields[name]) == traced]


def _hides_a_method(kind: type, name: str) -> bool:
    inherited = (
        vars(parent).get(name)
        for parent in kind.__mro__[1:]
        if name not in vars(parent).get("__dataclass_fields__", ())
    )
    return any(inspect.isfunction(member) or isinstance(member, property) for member in inherited)


def _register(kind: type) -> None:
    for name in setting_fields(kind):
        if name in ("model", "state_layout") or hasattr(Model, name) or _hides_a_method(kind, name):
            remedy = "rename the setting" + ", or drop its annotation" * (name in Model.__annotations__)
            raise SettingError(
                f"{kind.__name__} cannot have a setting called {name}, which is taken: {remedy}."
            )
    traced, static = _names(kind, traced=True), _names(kind, traced=False)
    keys = list(map(jax.tree_util.GetAttrKey, traced))

    def flatten(model: Model) -> tuple[list[PyTree], StaticPart]:
        return [getattr(model, name) for name in traced], static_part(model)

    def flatten_with_keys(model: Model) -> tuple[list[tuple[object, PyTree]], StaticPart]:
        children, structure = flatten(model)
        return list(zip(keys, children, strict=True)), structure

    def unflatten(structure: Any, children: Iterable[PyTree]) -> Model:
        settings = zip((*traced, *static), (*children, *structure.values), strict=True)
        return _build(kind, dict(settings), structure.target, ())

    jax.tree_util.register_pytree_with_keys(kind, flatten_with_keys, unflatten, flatten)


def _values(model: Model) -> dict[str, object]:
    return {name: getattr(model, name) for name in setting_fields(model)}


def _build(kind: type[M], settings: dict[str, object], target: Target, names: tuple[str, ...]) -> M:
    if hasattr(kind, "__post_init__") or len(settings) != len(setting_fields(kind)):
        model = kind(**settings)
    else:
        # A frozen dataclass's __init__ is slow, and a large scan makes a million of these.
        model = object.__new__(kind)
        vars(model).update(settings)
    vars(model).update({_TARGET: target, _NAMED: names})
    return model


def _node_types(tree: Any) -> list[type]:
    """A traced setting may itself be a dataclass, whose class JAX would ignore."""
    inner = (child for child in tree.children() if child.num_nodes > 1)
    return [tree.node_data()[0], *(kind for child in inner for kind in _node_types(child))]


def _is_prepared(model: Model) -> bool:
    return target_of(model).padding is not None


def _mark_prepared(model: M) -> M:
    return model if _is_prepared(model) else with_target(model, padding=())


def _stack_leaves(*values: Any) -> ArrayLike:
    has_tracer = any(isinstance(value, jax.core.Tracer) for value in values)
    return jnp.stack(values) if has_tracer else np.array(values)
