"""A model's functions, traced for one lineage. They are both what a run computes and its identity."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from ilm_jax.baseline import Sampler
from ilm_jax.compiling import guards
from ilm_jax.compiling.fingerprint import hashed
from ilm_jax.compiling.inspection import is_batch_invariant, peak_bytes
from ilm_jax.compiling.tracing import Traced
from ilm_jax.errors import SettingError
from ilm_jax.hints import Measures, Report
from ilm_jax.model import Model, is_released, model_name, target_of
from ilm_jax.numerics.keys import Streams, streams
from ilm_jax.store.manifest import DIVERGED, Labels, Variable, compact
from ilm_jax.store.states import StateLayout, layout_of


class ModelTrace(NamedTuple):
    """Each first takes the model, with arrays for its settings that are not static."""

    init: Traced
    """(settings, streams) -> state"""
    step: Traced
    """(settings, streams, state, time, whether the result will be discarded) -> state, diagnostics"""
    blank_memo: Traced
    """(settings) -> memo"""
    measure: Traced
    """(settings, streams, state, memo, time, baseline's means) -> measures, memo"""
    diverged: Traced
    """(settings, state) -> flag"""
    sampler: Sampler | None


class Recorded(NamedTuple):
    variable: Variable
    labels: list[Labels]


class TraceSummary(NamedTuple):
    """What planning needs to know of a ModelTrace. It is small, and outlives it."""

    digests: dict[str, str]
    """Of what each function computes. They identify the model."""
    checks_digest: str
    """Checks change no result, so this tells only compiled programs apart."""
    messages: dict[int, str]
    """Of the checks, by their codes."""
    used: frozenset[str]
    """The arguments that matter to any of the functions."""
    used_by_baseline: frozenset[str]
    calls_python: bool
    has_large_constants: bool
    is_batch_invariant: bool
    """Whether a lineage rounds alike in batches of any size. If not, batches are padded to one size."""
    step_bytes: int
    """Roughly the memory that one lineage needs, beyond its state."""
    measure_bytes: int
    layout: StateLayout
    record: dict[str, Recorded]
    baseline_names: list[str]
    diagnostic_names: list[str]


def trace_model(model: Model, settings: Model) -> ModelTrace:
    """`settings` is the same model, with arrays for its traced settings."""
    name, hints, baseline = model_name(model), model.hints(), model.bias_correction()
    has_diverged = type(model).has_diverged

    def init(model: Model, keys: Streams) -> PyTree:
        return _strongly_typed(model.init(keys.init()))

    def step(
        model: Model, keys: Streams, state: PyTree, time: Array, is_idle: Array
    ) -> tuple[PyTree, Measures]:
        outcome = hints.idle(model, is_idle).step(keys.step(time), state)
        if not isinstance(outcome, tuple | list) or len(outcome) != 2:
            raise SettingError(
                f"The step of {name} must return two things: (state, {{}}) if it records nothing."
            )
        return _strongly_typed(outcome[0]), _as_records(outcome[1], f"The diagnostics of {name}")

    def blank_memo(model: Model) -> PyTree:
        return _strongly_typed(hints.memo.blank(model, first.shapes)) if hints.memo else None

    def measure(
        model: Model, keys: Streams, state: PyTree, memo: PyTree, time: Array, means: Measures
    ) -> tuple[Measures, PyTree]:
        diverged = has_diverged(model, state)
        if hints.memo:
            state, memo = hints.memo.attach(model, state, memo)
        values = model.measure(keys.measure(time), state)
        values = baseline.apply(values, means) if baseline and isinstance(values, Mapping) else values
        values = _as_records(values, f"The measures of {name}")
        # An integer has no NaN, so the host blanks those.
        floats = {
            key: jnp.where(diverged, jnp.nan, value) for key, value in values.items() if not is_exact(value)
        }
        return values | floats | {DIVERGED: jnp.float32(diverged)}, _strongly_typed(memo)

    keys, time = streams(0, np.int32(0)), np.int32(0)
    first = Traced(init, settings, keys)
    if any(jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key) for leaf in jax.tree.leaves(first.shapes)):
        raise SettingError(f"The state of {name} holds a key: use the one that each step is given.")
    stepped = Traced(step, settings, keys, first.shapes, time, np.False_)
    _require_same_shapes(first.shapes, stepped.shapes[0], name)
    memo = Traced(blank_memo, settings)
    sampler = Sampler(baseline, settings) if baseline else None
    means = dict.fromkeys(sampler.names if sampler else (), np.float32(0))
    measured = Traced(measure, settings, keys, first.shapes, memo.shapes, time, means)
    return ModelTrace(first, stepped, memo, measured, Traced(has_diverged, settings, first.shapes), sampler)


@contextlib.contextmanager
def explaining_tracers() -> Iterator[None]:
    """Adds the remedy to JAX's own error, whose traceback leads to the user's line."""
    try:
        yield
    except jax.errors.TracerArrayConversionError as error:
        error.add_note(
            "Inside a model, use jax.numpy and not NumPy. Functions such as ilm.topographic_similarity are "
            "for afterwards; `field_measures=True` records them during a run."
        )
        raise
    except (jax.errors.ConcretizationTypeError, jax.errors.TracerIntegerConversionError) as error:
        error.add_note(
            "If this value is one of your settings, declare it as ilm.setting(default, static=True). "
            "Otherwise choose with jax.numpy.where, and give arrays the lengths in self.capacity."
        )
        raise


def summarise_trace(traced: ModelTrace, model: Model, report: Report) -> TraceSummary:
    measures, diagnostics = traced.measure.shapes[0], traced.step.shapes[1]
    for name in measures.keys() & diagnostics.keys():
        raise SettingError(f"Both the step and the measure of {model_name(model)} record {name}: rename one.")
    prints = {
        "init": [traced.init.identify()],
        "step": [traced.step.identify()],
        "measure": [traced.measure.identify(), traced.blank_memo.identify()],
        "baseline": [traced.sampler.fingerprint] if traced.sampler else [],
    }
    on_cpu = target_of(model).on_cpu
    every = [one for listed in prints.values() for one in listed]
    batched, functions = (traced.init, traced.step), (traced.init, traced.step, traced.measure)
    # The released models have been tested, so they do not pay for their checks.
    guarded = {} if is_released(model) else {one: guards.messages_in(one.closed) for one in functions}
    checks = [Traced(one.checked, *one.arguments).identify() for one in guarded if guarded[one]]
    return TraceSummary(
        digests={name: hashed([one.digest for one in listed]) for name, listed in prints.items()},
        checks_digest=hashed([one.digest for one in checks]),
        messages={code: message for found in guarded.values() for code, message in found.items()},
        used=frozenset().union(*(one.used for one in every)),
        used_by_baseline=traced.sampler.fingerprint.used if traced.sampler else frozenset(),
        calls_python=any(one.calls_python for one in every + checks),
        has_large_constants=any(one.has_large_constants for one in (*functions, traced.blank_memo)),
        is_batch_invariant=all(is_batch_invariant(one.needed, on_cpu) for one in batched),
        step_bytes=max(peak_bytes(one.needed, on_cpu) for one in batched),
        measure_bytes=peak_bytes(traced.measure.needed, on_cpu),
        layout=layout_of(traced.init.shapes),
        record={
            name: _recorded(name, shape, model, report) for name, shape in (measures | diagnostics).items()
        },
        baseline_names=traced.sampler.names if traced.sampler else [],
        diagnostic_names=list(diagnostics),
    )


def is_exact(values: Array | np.ndarray) -> bool:
    """Whether a measure is a count or a flag."""
    return values.dtype.kind in "biu"


def _as_records(values: object, what: str) -> Measures:
    if not isinstance(values, Mapping) or not all(isinstance(name, str) for name in values):
        raise SettingError(f"{what} must be a dict from names to numbers or arrays.")
    records = {}
    for name, value in values.items():
        if name == DIVERGED:
            raise SettingError(f"{what} include {name}, a name that the results already use: rename it.")
        if value is None or isinstance(value, Mapping | str) or jnp.iscomplexobj(array := jnp.asarray(value)):
            raise SettingError(f"{what} include {name}, which is not a real number or an array of them.")
        records[name] = array.astype(array.dtype if is_exact(array) else jnp.float32)
    return records


def _recorded(name: str, values: Array, model: Model, report: Report) -> Recorded:
    dims = list(model.dims.get(name, [f"{name}_{axis}" for axis in range(len(values.shape))]))
    labels = [
        compact(report.labels.get(dim, range(size))) for dim, size in zip(dims, values.shape, strict=False)
    ]
    if len(set(dims)) != len(values.shape) or tuple(map(len, labels)) != values.shape:
        raise SettingError(
            f"The measure {name} has the shape {values.shape}, which its dimensions {dims} and their labels "
            "do not fit: correct the model's dims."
        )
    dtype = "float64" if is_exact(values) and values.dtype.itemsize > 2 else "float32"
    return Recorded(Variable(dims, dtype, is_exact(values), dict(report.attributes.get(name, {}))), labels)


def _require_same_shapes(first: PyTree, later: PyTree, name: str) -> None:
    before, after = (
        {leaf.path: f"{leaf.dtype}{leaf.shape}" for leaf in layout_of(state)} for state in (first, later)
    )
    for path in before | after:
        if before.get(path) != after.get(path):
            raise SettingError(
                f"The step of {name} turns the state's {path or 'array'} from {before.get(path, 'nothing')} "
                f"into {after.get(path, 'nothing')}: make init and step return the same shapes and types."
            )
    if list(before) != list(after):
        raise SettingError(f"The init and the step of {name} must return the same kind of state.")


def _strongly_typed(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: (array := jnp.asarray(leaf)).astype(array.dtype), tree)
