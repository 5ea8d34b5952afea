"""First languages that are given or drawn, and not spoken by a naive agent.

`random` gives each meaning a signal at random. `contact` draws two compositional languages, a and b, and
takes each meaning's signal from one of them (Bullock and Houghton, 2024).
"""

from typing import TYPE_CHECKING, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray, UInt32

from ilm_jax.hints import Measures
from ilm_jax.iterated import measures
from ilm_jax.iterated.fast.tables import for_each_code
from ilm_jax.iterated.generation import ChainState, Generation, Languages
from ilm_jax.model import target_of
from ilm_jax.numerics import draws

if TYPE_CHECKING:
    from ilm_jax.iterated.chain import Chain

ORIGINS = ("naive", "random", "contact")
_FACTS, _RENAMING, _CHOICE = range(3)


@runtime_checkable
class GivenLanguage(Protocol):
    """What a chain needs of a `Language`."""

    n: int
    signal_n: int
    values: int
    alphabet: int
    signals: np.ndarray


def draw(chain: "Chain", key: PRNGKeyArray) -> dict[str, Array] | None:
    """What the state keeps of a first language that is drawn.

    For each of a and b, `facts` has the fact that each word says. Both are counted from the last.
    """
    if chain.initial == "random":
        return {"key_words": draws.key_words(key)}
    if chain.initial != "contact":
        return None
    space = chain.signal_space
    facts = jnp.argsort(jax.random.bits(draws.substream(key, _FACTS), (2, space.length), jnp.uint32))
    return {
        "facts": facts.astype(jnp.int32),
        "key_words": draws.key_words(draws.substream(key, _CHOICE)),
        **space.draw_renamings(draws.substream(key, _RENAMING), 2),
    }


def at_first(chain: "Chain", state: ChainState, codes: Array, spoken: Languages) -> Languages:
    """The first language's signals at generation 0, and otherwise what the agents have spoken."""
    if chain.initial == "naive":
        return spoken

    def first() -> Languages:
        return jnp.broadcast_to(_first_signals(chain, state, codes), spoken.shape)

    return lax.cond(state.generation == 0, first, lambda: spoken)


def similarities(now: Generation) -> Measures:
    """Under contact, the agents' stability against each of the two parent languages."""
    if now.chain.initial != "contact":
        return {}
    a, b = (
        measures.stability(now.agent_signals, parent).mean()
        for parent in _parents(now.chain, now.state, now.meanings)
    )
    return {"similarity_a": a, "similarity_b": b}


def _first_signals(chain: "Chain", state: ChainState, codes: Array) -> Array:
    """A code gets the same signal every time. Only a random language tells a meaning's examples apart."""
    meanings = codes if chain.initial == "random" else chain.meaning_space.meaning_of(codes)
    if isinstance(chain.initial, GivenLanguage):
        return jnp.asarray(chain.initial.signals)[meanings]
    assert state.contact is not None
    keys = jax.vmap(jax.random.fold_in, (None, 0))(draws.as_philox(state.contact["key_words"]), meanings)
    if chain.initial == "random":
        return jax.vmap(lambda key: draws.up_to(key, np.uint32(chain.signal_space.size - 1), 1)[0])(keys)
    assert chain.mix is not None
    a, b = _parents(chain, state, meanings)
    return jnp.where(jax.vmap(lambda key: jax.random.uniform(key, dtype=jnp.float32))(keys) < chain.mix, a, b)


def _parents(chain: "Chain", state: ChainState, meanings: Array) -> UInt32[Array, "2 meaning"]:
    """The signals that a and b give."""
    meaning_space, signal_space = chain.meaning_space, chain.signal_space

    def signals(parent: dict[str, Array]) -> Array:
        def say(meaning: Array) -> Array:
            # A spare word always says the value 0.
            values = jnp.pad(
                meaning_space.symbols(meaning)[::-1], (0, signal_space.length - meaning_space.length)
            )
            return signal_space.code(signal_space.renamed(values[parent["facts"]], parent)[::-1])

        return for_each_code(say, meanings, target_of(chain))

    assert state.contact is not None
    return lax.map(signals, {name: rows for name, rows in state.contact.items() if name != "key_words"})
