"""The compiled program: a batch of lineages, advanced through a few spans of time and measured."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from ilm_jax.model import Measures, Model
from ilm_jax.scan.streams import Streams

DIVERGED = "diverged"


class Span(NamedTuple):
    """The steps from one time to another, perhaps with a measurement at the end."""

    start: Any
    stop: Any
    measured: Any


class Batch(NamedTuple):
    """Lineages along a leading axis. Padding, and lineages that have stopped, are not `live`."""

    models: Model
    streams: Streams
    states: Any
    live: Bool[Array, "lineage"]


# Each is jitted so that it is traced only once, for its shapes and for the program.
@jax.jit
def first_state(model: Model, streams: Streams) -> Any:
    return jax.tree.map(_strongly_typed, model.init(streams.init()))


@jax.jit
def next_state(model: Model, streams: Streams, state: Any, time: Array) -> tuple[Any, Measures]:
    state, diagnostics = model.step(streams.step(time), state)
    return jax.tree.map(_strongly_typed, state), _as_floats(diagnostics)


@jax.jit
def measures(model: Model, streams: Streams, state: Any, time: Array, baseline: dict[str, Array]) -> Measures:
    values = _as_floats(model.correct(model.measure(streams.measure(time), state), baseline))
    diverged = model.diverged(state)
    return {
        **{name: jnp.where(diverged, jnp.nan, value) for name, value in values.items()},
        DIVERGED: jnp.float32(diverged),
    }


def advance(
    batch: Batch, spans: Span, baseline: dict[str, Array], stop_at_goal: Array, measure_batch: int
) -> tuple[Any, Measures, Int[Array, "lineage"]]:
    """The new states, a record [span, lineage] of each measure, and the time that each lineage reached.

    A lineage that diverges or meets its goal keeps the state that it then had.
    """
    models, streams = batch.models, batch.streams
    step = jax.vmap(next_state, in_axes=(0, 0, 0, None))
    one = jax.tree.map(lambda leaf: leaf[0], (models, streams, batch.states))
    no_diagnostics = _blank(next_state.eval_shape(*one, spans.start[0])[1], len(batch.live))
    no_measures = _blank(measures.eval_shape(*one, spans.start[0], baseline))

    def run_span(carry: tuple[Any, Array, Array], span: Span) -> tuple[Any, Measures]:
        states, live, reached = carry
        stepped, diagnostics = lax.fori_loop(
            span.start,
            span.stop,
            lambda time, last: step(models, streams, last[0], time + 1),
            (states, no_diagnostics),
        )
        states = jax.tree.map(lambda new, old: jax.vmap(jnp.where)(live, new, old), stepped, states)

        def measure_one(lineage: tuple[Any, ...]) -> Measures:
            *arguments, wanted = lineage
            return lax.cond(wanted, lambda: measures(*arguments, span.stop, baseline), lambda: no_measures)

        # One at a time, a CPU skips dead lanes, and rounds alike whatever the batch.
        def measure_all() -> Measures:
            return lax.map(
                measure_one,
                (models, streams, states, live),
                batch_size=measure_batch if measure_batch > 1 else None,
            )

        record = lax.cond(span.measured, measure_all, lambda: _blank(no_measures, len(live)))
        stops = record[DIVERGED] == 1
        if models.goal in record:
            stops |= stop_at_goal & (record[models.goal] == 1)
        return (states, live & ~stops, jnp.where(live, span.stop, reached)), diagnostics | record

    def run_if_needed(carry: tuple[Any, Array, Array], span: Span) -> tuple[Any, Measures]:
        needed = carry[1].any() & (span.measured | (span.stop > span.start))
        skipped = no_diagnostics | _blank(no_measures, len(batch.live))
        return lax.cond(needed, lambda: run_span(carry, span), lambda: (carry, skipped))

    # Only a new lineage has a span that stops at time 0.
    states = lax.cond(
        spans.stop[0] == 0, lambda: jax.vmap(first_state)(models, streams), lambda: batch.states
    )
    reached = jnp.zeros(len(batch.live), jnp.int32)
    (states, _, reached), records = lax.scan(run_if_needed, (states, batch.live, reached), spans)
    return states, records, reached


def _blank(like: Any, *batch: int) -> Measures:
    return {name: jnp.full((*batch, *value.shape), jnp.nan, jnp.float32) for name, value in like.items()}


def _as_floats(values: Measures) -> Measures:
    return {name: jnp.asarray(value).astype(jnp.float32) for name, value in values.items()}


def _strongly_typed(leaf: Any) -> Array:
    leaf = jnp.asarray(leaf)
    return leaf.astype(leaf.dtype)
