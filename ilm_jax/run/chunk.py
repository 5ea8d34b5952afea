"""The compiled program: a batch of lineages, advanced through a few spans of time and measured."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Int

from ilm_jax.hints import Hints, Measures
from ilm_jax.keys import Streams
from ilm_jax.model import Model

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


class _Progress(NamedTuple):
    states: Any
    memos: Any
    live: Bool[Array, "lineage"]
    reached: Int[Array, "lineage"]


# Each is jitted so that it is traced only once, for its shapes and for the program.
@jax.jit
def first_state(model: Model, streams: Streams) -> Any:
    return jax.tree.map(_strongly_typed, model.init(streams.init()))


@jax.jit
def next_state(model: Model, streams: Streams, state: Any, time: Array) -> tuple[Any, Measures]:
    state, diagnostics = model.step(streams.step(time), state)
    return jax.tree.map(_strongly_typed, state), _as_floats(diagnostics)


def measures(
    hints: Hints,
    model: Model,
    streams: Streams,
    state: Any,
    memo: Any,
    time: Array,
    baseline: dict[str, Array],
) -> tuple[Measures, Any]:
    diverged = hints.diverged(model, state)
    if hints.memo:
        state, memo = hints.memo.attach(model, state, memo)
    values = model.measure(streams.measure(time), state)
    values = _as_floats(hints.baseline.apply(values, baseline) if hints.baseline else values)
    values = {name: jnp.where(diverged, jnp.nan, value) for name, value in values.items()}
    return {**values, DIVERGED: jnp.float32(diverged)}, memo


def advance(
    hints: Hints,
    measures: Any,
    batch: Batch,
    spans: Span,
    baseline: dict[str, Array],
    stop_at_goal: Array,
    measure_batch: int,
) -> tuple[Any, Measures, Int[Array, "lineage"]]:
    """The new states, a record [span, lineage] of each measure, and the time that each lineage reached.

    A lineage that diverges or meets its goal keeps the state that it then had.
    """
    models, streams, width = batch.models, batch.streams, len(batch.live)
    step = jax.vmap(next_state, in_axes=(0, 0, 0, None))
    memos = jax.vmap(lambda model: hints.memo and hints.memo.blank(model), axis_size=width)(models)
    *one, one_memo = jax.tree.map(lambda leaf: leaf[0], (models, streams, batch.states, memos))
    no_diagnostics = _blank(next_state.eval_shape(*one, spans.start[0])[1], width)
    no_measures = _blank(measures.eval_shape(*one, one_memo, spans.start[0], baseline)[0])

    def measure_all(now: _Progress, time: Array) -> tuple[Measures, Any]:
        def measure_one(lineage: tuple[Any, ...]) -> tuple[Measures, Any]:
            *arguments, memo, live = lineage
            return lax.cond(
                live, lambda: measures(*arguments, memo, time, baseline), lambda: (no_measures, memo)
            )

        # One at a time, a CPU skips dead lanes, and rounds alike whatever the batch.
        together = measure_batch if measure_batch > 1 else None
        return lax.map(measure_one, (models, streams, now.states, now.memos, now.live), batch_size=together)

    def run_span(now: _Progress, span: Span) -> tuple[_Progress, Measures]:
        working = jax.vmap(lambda model, live: hints.idle(model, ~live))(models, now.live)
        stepped, diagnostics = lax.fori_loop(
            span.start,
            span.stop,
            lambda time, last: step(working, streams, last[0], time + 1),
            (now.states, no_diagnostics),
        )
        now = now._replace(
            states=jax.tree.map(
                lambda new, old: jax.vmap(jnp.where)(now.live, new, old), stepped, now.states
            ),
            reached=jnp.where(now.live, span.stop, now.reached),
        )
        record, memos = lax.cond(
            span.measured,
            lambda: measure_all(now, span.stop),
            lambda: (_blank(no_measures, width), now.memos),
        )
        stops = record[DIVERGED] == 1
        if models.goal in record:
            stops |= stop_at_goal & (record[models.goal] == 1)
        return now._replace(memos=memos, live=now.live & ~stops), diagnostics | record

    def run_if_needed(now: _Progress, span: Span) -> tuple[_Progress, Measures]:
        needed = now.live.any() & (span.measured | (span.stop > span.start))
        return lax.cond(
            needed, lambda: run_span(now, span), lambda: (now, no_diagnostics | _blank(no_measures, width))
        )

    # Only a new lineage has a span that stops at time 0.
    states = lax.cond(
        spans.stop[0] == 0, lambda: jax.vmap(first_state)(models, streams), lambda: batch.states
    )
    last, records = lax.scan(
        run_if_needed, _Progress(states, memos, batch.live, jnp.zeros(width, jnp.int32)), spans
    )
    return last.states, records, last.reached


def _blank(like: Any, *batch: int) -> Measures:
    return {name: jnp.full((*batch, *value.shape), jnp.nan, jnp.float32) for name, value in like.items()}


def _as_floats(values: Measures) -> Measures:
    return {name: jnp.asarray(value).astype(jnp.float32) for name, value in values.items()}


def _strongly_typed(leaf: Any) -> Array:
    leaf = jnp.asarray(leaf)
    return leaf.astype(leaf.dtype)
