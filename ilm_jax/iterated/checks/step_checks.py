"""Checks on what a chain's steps return, so that a user's own cannot give nonsense unnoticed.

Shapes and types are checked as the model is traced, and values as it runs.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from ilm_jax.compiling.guards import require, returned_array
from ilm_jax.errors import SettingError
from ilm_jax.hints import Measures
from ilm_jax.iterated.lessons import Pairs, Sizes
from ilm_jax.iterated.networks import Agent
from ilm_jax.iterated.spaces import Space

if TYPE_CHECKING:
    from ilm_jax.iterated.chain import Chain
    from ilm_jax.iterated.settings import ChainSettings

_FEWEST = Sizes(pairs=1, epochs=0, auto_size=1, auto_steps=0)


class CheckedSteps:
    """Each method calls the chain's own of that name, and checks what it returns."""

    def __init__(self, chain: "Chain"):
        self._chain, self._meanings, self._signals = chain, chain.meaning_space, chain.signal_space

    def choose_meanings(self, key: PRNGKeyArray) -> Array:
        return self._padded("choose_meanings", self._chain.choose_meanings(key), "bottleneck")

    def choose_observations(self, key: PRNGKeyArray, taught: Array) -> Array:
        return self._padded("choose_observations", self._chain.choose_observations(key, taught), "auto_size")

    def speak(self, key: PRNGKeyArray, agent: Agent, meanings: Array) -> Array:
        return _codes("speak", self._chain.speak(key, agent, meanings), meanings.shape, self._signals)

    def understand(self, agent: Agent, signals: Array) -> Array:
        return _codes("understand", self._chain.understand(agent, signals), signals.shape, self._meanings)

    def transmit(self, key: PRNGKeyArray, signals: Array) -> Array:
        return _codes("transmit", self._chain.transmit(key, signals), signals.shape, self._signals)

    def overhear(self, key: PRNGKeyArray, spoken: Array) -> Array:
        return _codes("overhear", self._chain.overhear(key, spoken), spoken.shape, self._signals)

    def new_pupil(self, key: PRNGKeyArray, tutor: Agent) -> Agent:
        return _agent("new_pupil", self._chain.new_pupil(key, tutor), tutor)

    def train(
        self, key: PRNGKeyArray, pupil: Agent, taught: Pairs, observed: Pairs
    ) -> tuple[Agent, Measures]:
        outcome = self._chain.train(key, pupil, taught, observed)
        if not (isinstance(outcome, tuple | list) and len(outcome) == 2 and isinstance(outcome[1], Mapping)):
            raise SettingError("train() must return two things: (pupil, {}) if it records nothing.")
        return _agent("train", outcome[0], pupil), outcome[1]

    def _padded(self, step: str, codes: Any, size: str) -> Array:
        capacity, count = (getattr(sizes, size) for sizes in (self._chain.capacity, self._chain.sizes()))
        if getattr(codes, "shape", None) != (capacity,):
            raise SettingError(
                f"{step}() must return self.capacity.{size} codes, which is {capacity} here. "
                f"The first self.{size} of them will be used."
            )
        # What lies past those is never taught, so it may be anything.
        return _codes(step, codes, (capacity,), self._meanings, is_used=jnp.arange(capacity) < count)


def check_new_sizes(chain: "ChainSettings") -> None:
    """For a model that `replace` has changed inside a run, where the arrays have their lengths already."""
    sizes, space = chain.sizes(), chain.meaning_space
    for name, size, least, most in zip(Sizes._fields, sizes, _FEWEST, chain.capacity, strict=True):
        name = name if hasattr(chain, name) else "bottleneck"
        message = (
            f"Inside a run, replace() may set `{name}` only to a whole number from {least} to {most}: "
            f"give the model itself a larger `{name}`."
        )
        if not jnp.issubdtype(jnp.result_type(size), jnp.integer):
            raise SettingError(message)
        _require((size >= least) & (size <= most), message)
    distinct = {"bottleneck": (chain.bottleneck, space.size), "auto_size": (sizes.auto_size, space.examples)}
    for name, (count, most) in distinct.items():
        message = (
            f"Inside a run, replace() set `{name}` above {most}, and there are no more to draw: lower it."
        )
        _require(chain.draws_by_frequency() | (count <= min(most, 2**31 - 1)), message)


def _agent(step: str, agent: Any, like: Agent) -> Agent:
    if jax.tree.structure(agent) != jax.tree.structure(like):  # type: ignore[operator]
        raise SettingError(f"{step}() must return an agent: a dict of weights for {' and '.join(like)}.")
    return agent


def _require(condition: Any, message: str) -> None:
    if condition is False:
        raise SettingError(message)
    require(condition, message)


def _codes(
    step: str, codes: Any, shape: tuple[int, ...], space: Space, is_used: Array | None = None
) -> Array:
    codes = returned_array(codes, shape, step, "codes", kinds="iu")
    if is_used is not None:
        codes = jnp.where(is_used | space.holds(codes), codes, 0)
    require(space.holds(codes), f"{step}() gave a code outside its space: use 0 to {space.examples - 1:,}.")
    return codes.astype(jnp.uint32)
