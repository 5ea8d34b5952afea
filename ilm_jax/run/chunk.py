"""The compiled program: a batch of lineages, advanced through a few spans of time and measured."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int, PyTree

from ilm_jax.compiling.guards import PASSED
from ilm_jax.compiling.tracing import Traced
from ilm_jax.hints import Measures
from ilm_jax.numerics.keys import Streams
from ilm_jax.run.model_trace import ModelTrace, is_exact
from ilm_jax.store.manifest import DIVERGED


class Span(NamedTuple):
    """The steps from one time to another, perhaps with a measurement at the end."""

    start: Any
    stop: Any
    measured: Any


class Lineages(NamedTuple):
    """Lineages along a leading axis. Padding, and lineages that have stopped, are not `live`."""

    settings: list[Array]
    streams: Streams
    baselines: Measures
    states: list[Array]
    live: Bool[Array, "lineage"]


class _Progress(NamedTuple):
    states: list[Array]
    memos: PyTree
    live: Bool[Array, "lineage"]
    reached: Int[Array, "lineage"]
    failures: Array | None
    """The code of each lineage's first failed check, if the model has checks."""


def advance(
    traced: ModelTrace,
    goal: str | None,
    has_checks: bool,
    measure_batch: int,
    block: int,
    batch: Lineages,
    spans: Span,
    stop_at_goal: Array,
) -> tuple[list[Array], Measures, Int[Array, "lineage"], Array | None]:
    """The new states, a record [span, lineage] of each measure, the times reached, and any failed checks.

    A lineage that diverges or meets its goal keeps the state that it then had.
    """
    settings, streams, width = batch.settings, batch.streams, len(batch.live)
    no_diagnostics, no_measures = _blank(traced.step.shapes[1], width), _blank(traced.measure.shapes[0])

    def call(function: Traced) -> Callable[..., tuple[PyTree, Array | None]]:
        return function.checked if has_checks else lambda *arguments: (function(*arguments), None)

    def measure_all(now: _Progress, time: Array) -> tuple[Measures, PyTree, Array | None]:
        def measure_one(lineage: tuple[PyTree, ...]) -> tuple[Measures, PyTree, Array | None]:
            *arguments, memo, baseline, live, failure = lineage
            skipped = no_measures, memo, failure

            def measured() -> tuple[Measures, PyTree, Array | None]:
                (record, new_memo), new = call(traced.measure)(*arguments, memo, time, baseline)
                return record, new_memo, _first_failure(failure, new, record[DIVERGED] == 0)

            if measure_batch == 1:
                return lax.cond(live, measured, lambda: skipped)
            # Under vmap, a cond would copy its constants for every lineage.
            return jax.tree.map(lambda new, old: jnp.where(live, new, old), measured(), skipped)

        lineages = (settings, streams, now.states, now.memos, batch.baselines, now.live, now.failures)
        if measure_batch == 1:
            return lax.map(measure_one, lineages)
        padded = jnp.arange(width + -width % measure_batch) % width
        results = lax.map(
            measure_one, jax.tree.map(lambda leaf: leaf[padded], lineages), batch_size=measure_batch
        )
        return jax.tree.map(lambda leaf: leaf[:width], results)

    def run_span(now: _Progress, span: Span) -> tuple[_Progress, Measures]:
        def step(time: Array, last: PyTree) -> PyTree:
            before, _, failures = last
            step_all = jax.vmap(call(traced.step), (0, 0, 0, None, 0))
            (states, diagnostics), new = step_all(settings, streams, before, time + 1, ~now.live)
            if has_checks:
                # A lineage may diverge long before it is next measured.
                is_sound = ~jax.vmap(traced.diverged)(settings, before)
                failures = _first_failure(failures, new, now.live & is_sound)
            return jax.tree.leaves(states), diagnostics, failures

        first = now.states, no_diagnostics, now.failures
        stepped, diagnostics, failures = _take_steps(step, span, block, first)
        now = now._replace(
            failures=failures,
            states=[
                jax.vmap(jnp.where)(now.live, new, old) for new, old in zip(stepped, now.states, strict=True)
            ],
            reached=jnp.where(now.live, span.stop, now.reached),
        )
        with jax.named_scope("measuring"):
            record, memos, failures = lax.cond(
                span.measured,
                lambda: measure_all(now, span.stop),
                lambda: (_blank(no_measures, width), now.memos, now.failures),
            )
        stops = record[DIVERGED] == 1
        if goal is not None:
            stops |= stop_at_goal & span.measured & ((diagnostics | record)[goal] == 1)
        return now._replace(memos=memos, live=now.live & ~stops, failures=failures), diagnostics | record

    def run_if_needed(now: _Progress, span: Span) -> tuple[_Progress, Measures]:
        needed = now.live.any() & (span.measured | (span.stop > span.start))
        return lax.cond(
            needed, lambda: run_span(now, span), lambda: (now, no_diagnostics | _blank(no_measures, width))
        )

    none_failed = jnp.full(width, PASSED) if has_checks else None

    def start() -> tuple[list[Array], Array | None]:
        states, new = jax.vmap(call(traced.init))(settings, streams)
        return jax.tree.leaves(states), _first_failure(none_failed, new, batch.live)

    # Only a new lineage has a span that stops at time 0.
    states, failures = lax.cond(spans.stop[0] == 0, start, lambda: (batch.states, none_failed))
    memos = jax.vmap(traced.blank_memo, axis_size=width)(settings)
    last, records = lax.scan(
        run_if_needed, _Progress(states, memos, batch.live, jnp.zeros(width, jnp.int32), failures), spans
    )
    return last.states, records, last.reached, last.failures


def _first_failure(earlier: Array | None, new: Any, counts: Array) -> Array | None:
    return None if earlier is None else jnp.where((earlier == PASSED) & counts, new, earlier)


@jax.named_scope("stepping")
def _take_steps(step: Callable[[Array, PyTree], PyTree], span: Span, block: int, first: PyTree) -> PyTree:
    """A GPU waits for the host at each turn of a loop of unknown length, so quick steps go in blocks."""
    if block == 1:
        return lax.fori_loop(span.start, span.stop, step, first)

    def take_block(number: Array, before: PyTree) -> PyTree:
        def step_if_due(place: Array, last: PyTree) -> PyTree:
            time = span.start + number * block + place
            return jax.tree.map(
                lambda new, old: jnp.where(time < span.stop, new, old), step(time, last), last
            )

        return lax.fori_loop(np.int32(0), np.int32(block), step_if_due, before)

    return lax.fori_loop(np.int32(0), (span.stop - span.start + block - 1) // block, take_block, first)


def _blank(like: Measures, *batch: int) -> Measures:
    return {
        name: jnp.full((*batch, *value.shape), 0 if is_exact(value) else jnp.nan, value.dtype)
        for name, value in like.items()
    }
