"""How a chain is run quickly: which transformation trains it, how it is batched, and what is reused."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import jaxpr_as_fun
from jax.flatten_util import ravel_pytree
from jax.interpreters.partial_eval import dce_jaxpr
from jaxtyping import Array

from ilm_jax.hints import Hints, Memo
from ilm_jax.iterated.fast.kernel_choice import choose_kernel
from ilm_jax.iterated.generation import ChainState, Languages, tutors_and_agents
from ilm_jax.model import target_of
from ilm_jax.numerics.accelerators import in_kernel, side_by_side
from ilm_jax.numerics.tiles import TILE, in_one_tile, in_tiles
from ilm_jax.numerics.wide import one_at_a_time

if TYPE_CHECKING:
    from ilm_jax.iterated.chain import Chain

_LARGEST_IN_LANES = 2**12
"""With a layer of this many weights, a pupil takes as long alone as it does in a full tile of lanes."""
_MOST_SIGNALS_IN_LANES = 2**15
"""Past this, obversion outweighs training."""
_LARGEST_MEMO = 2**20
_TILES_IN_A_BATCH = 4
"""They share the cost of calling the many small kernels around the training."""


def for_all_pupils(train: Callable[..., Any], chain: "Chain") -> Callable[..., Any]:
    """The same function, transformed so that all the pupils of a `vmap` train together."""
    hardware = target_of(chain)
    if hardware.kernel == "pallas":
        return in_kernel(train, interpret=hardware.on_cpu)
    if hardware.on_cpu:
        return one_at_a_time(train) if is_wide(chain) else in_tiles(train)
    return side_by_side(train) if is_wide(chain) else in_one_tile(train)


def is_wide(chain: "Chain") -> bool:
    """True if a layer is wide enough to train one pupil at a time."""
    return max(chain.batch_facts.layer_sizes, default=0) > _LARGEST_IN_LANES


def hints(chain: "Chain") -> Hints:
    pairs, epochs, _, auto_steps = chain.sizes()
    is_alone = is_wide(chain) or (chain.obverts() and chain.signal_space.size > _MOST_SIGNALS_IN_LANES)
    is_small = not chain.measure_sample and chain.agents * chain.meaning_space.size <= _LARGEST_MEMO
    return Hints(
        cost=math.prod([pairs, epochs, max(auto_steps, 1), chain.agents, sum(chain.batch_facts.layer_sizes)]),
        cpu_batch=1 if is_alone else max(1, _TILES_IN_A_BATCH * TILE // chain.agents),
        idle=lambda chain, is_idle: chain.replace(epochs=jnp.where(is_idle, 0, chain.epochs)),
        choose_kernel=lambda chain, device, requested: choose_kernel(chain.learner(), device, requested),
        memo=Memo(_blank_memo, _attach_languages) if is_small and target_of(chain).on_cpu else None,
    )


class _LastSpoken(NamedTuple):
    """The agents last measured, who are usually the tutors one generation later, and their languages."""

    speakers: Array
    languages: Languages


def _blank_memo(chain: "Chain", state: ChainState) -> _LastSpoken:
    speakers = jax.eval_shape(_flat, state._replace(tutors={}))
    languages = jnp.zeros((chain.agents, chain.meaning_space.size), jnp.uint32)
    return _LastSpoken(jnp.full(speakers.shape, -1, speakers.dtype), languages)


def _attach_languages(chain: "Chain", state: ChainState, memo: _LastSpoken) -> tuple[ChainState, _LastSpoken]:
    """Saves tabulating each language twice: once as a pupil's, and again as a tutor's."""
    both, key = tutors_and_agents(state), jax.random.key(0)
    agents = jax.tree.map(lambda leaf: leaf[1], both)
    traced = jax.make_jaxpr(lambda key, speakers: chain.signals(speakers, None, key))(key, agents)
    if dce_jaxpr(traced.jaxpr, [True])[1][0]:
        return state, memo  # Speech that reads its key may differ each time.

    def languages_of(speakers: ChainState) -> Languages:
        is_known = (_flat(speakers) == memo.speakers).all()
        return lax.cond(
            is_known, lambda: memo.languages, lambda: jaxpr_as_fun(traced)(key, *jax.tree.leaves(speakers))[0]
        )

    languages = lax.map(languages_of, both)
    return state._replace(cached_languages=(state, languages)), _LastSpoken(_flat(agents), languages[1])


def _flat(speakers: ChainState) -> Array:
    return ravel_pytree(jax.tree.map(lambda leaf: leaf.astype(jnp.float32), speakers))[0]
