"""What the driver needs to know to batch a chain: its cost, its memory, and what it may reuse."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from ilm_jax.hints import Baseline, Hints, Memo
from ilm_jax.iterated import notes, scoring, speakers
from ilm_jax.iterated.fast.kernel_choice import choose_kernel
from ilm_jax.iterated.fast.tables import every_code
from ilm_jax.iterated.transmission import ChainState, Transmission
from ilm_jax.model import target_of
from ilm_jax.numerics.tiles import TILE
from ilm_jax.overrides import overridden

_LARGEST_MEMO = 2**20
_NO_GENERATION = -2


class _LastSpoken(NamedTuple):
    """The languages last measured, which are the tutors' one generation later."""

    generation: Array
    languages: Array


def chain_hints(chain: Transmission) -> Hints:
    bottleneck, epochs, _, auto_steps = chain.sizes()
    is_invariant = _is_batch_invariant(chain)
    return Hints(
        cost=bottleneck * epochs * max(auto_steps, 1) * chain.agents * chain.layout.weights,
        cpu_batch=_cpu_batch(chain),
        batch_invariant=is_invariant,
        step_bytes=_step_bytes(chain),
        measure_bytes=_measure_bytes(chain),
        labels={
            "network": [task.name for task in (*chain.supervised, *chain.unsupervised_tasks())],
            "epoch": range(1, chain.capacity.epochs + 1),
        },
        attributes=notes.attributes(chain),
        notes=notes.before_the_run(chain),
        goal_obstacle=notes.why_no_xcs(chain),
        diverged=scoring.diverged,
        idle=lambda chain, is_idle: chain.replace(epochs=jnp.where(is_idle, 0, chain.epochs)),
        choose_kernel=lambda chain, device, requested: choose_kernel(chain.learner(), device, requested),
        baseline=Baseline(scoring.NAIVE_PAIRS, scoring.naive_pair, scoring.corrected),
        memo=Memo(_blank_memo, _attach_languages) if _keeps_memo(chain) else None,
        attachments=speakers.attachments,
    )


def _is_batch_invariant(chain: Transmission) -> bool:
    """The tuned operations sum in a fixed order. A user's own need not."""
    is_tuned = (
        chain.encoder is chain.decoder is None
        and isinstance(chain.loss, str)
        and isinstance(chain.optimizer, str)
    )
    # An accelerator may take a mean over agents, or a matrix product, in another order.
    on_device = target_of(chain).on_cpu or (chain.agents == 1 and not chain.layout.is_wide)
    return (
        is_tuned and on_device and overridden(type(chain)) <= {"measure", "resolve", "hints", "unsupervised"}
    )


def _cpu_batch(chain: Transmission) -> int:
    # As signals lengthen, obversion outweighs training, and lanes stop paying.
    is_alone = chain.layout.is_wide or (chain.obverts() and chain.signal_space.size > 2**15)
    return 1 if is_alone else max(1, TILE // chain.agents)


def _step_bytes(chain: Transmission) -> int:
    bottleneck, _, auto_size, auto_steps = chain.capacity
    hardware, examples = target_of(chain), bottleneck + auto_size
    per_agent = (64 + 8 * chain.agents) * examples + 16 * chain.layout.weights
    if _keeps_memo(chain):
        per_agent += 12 * chain.meaning_space.size
    if hardware.kernel == "pallas":
        per_agent += (
            16
            * bottleneck
            * (auto_steps + 4)
            * chain.batch_size
            * (chain.meaning_space.width + chain.signal_space.width)
        )
    if not hardware.on_cpu:
        per_agent += examples * _bytes_to_evaluate(chain)
    return chain.agents * (per_agent + bottleneck * _bytes_to_obvert(chain))


def _measure_bytes(chain: Transmission) -> int:
    meanings = chain.measure_sample or chain.meaning_space.size
    units = chain.meaning_space.width + chain.signal_space.width
    total = (16 * chain.agents + 8) * meanings + (8 * units + _bytes_to_obvert(chain)) * chain.measure_sample
    total += (
        2**24 * chain.field_measures + 32 * chain.agents * chain.meaning_space.size * chain.keep_languages
    )
    return total if target_of(chain).on_cpu else total + min(meanings, 2**20) * _bytes_to_evaluate(chain)


def _bytes_to_evaluate(chain: Transmission) -> int:
    """For one code, on an accelerator, which evaluates a network on large blocks of them."""
    units = chain.meaning_space.width + chain.signal_space.width
    return 8 * (units + (chain.hidden or math.isqrt(chain.layout.weights)))


def _bytes_to_obvert(chain: Transmission) -> int:
    """For one meaning."""
    return chain.obverts() * 16 * min(chain.signal_space.size, 2**7 if target_of(chain).on_cpu else 2**14)


def _keeps_memo(chain: Transmission) -> bool:
    """A user's own way of speaking may be random, and then a table cannot be used twice."""
    is_small = not chain.measure_sample and chain.agents * chain.meaning_space.size <= _LARGEST_MEMO
    speaks_as_usual = not overridden(type(chain)) & {"speak", "signals", "step"}
    return target_of(chain).on_cpu and is_small and speaks_as_usual


def _blank_memo(chain: Transmission) -> _LastSpoken:
    return _LastSpoken(
        jnp.int32(_NO_GENERATION), jnp.zeros((chain.agents, chain.meaning_space.size), jnp.uint32)
    )


def _attach_languages(
    chain: Transmission, state: ChainState, memo: _LastSpoken
) -> tuple[ChainState, _LastSpoken]:
    """Saves tabulating each language twice: once as a pupil's, and again as a tutor's."""

    def unless_known(generation: Array, speak: Callable[[], Array]) -> Array:
        return lax.cond(memo.generation == generation, lambda: memo.languages, speak)

    both = scoring.languages(chain, jax.random.key(0), state, every_code(chain.meaning_space), unless_known)
    return state._replace(languages=both), _LastSpoken(state.generation, both[1])
