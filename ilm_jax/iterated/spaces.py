"""A meaning or a signal is an integer code, and a space says what the code stands for.

Examples go along the first axes of every array, and a code's symbols or units along the last.
"""

import abc
import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Integer, PRNGKeyArray, UInt32

from ilm_jax.numerics import draws

Codes = UInt32[Array, "*example"]
Units = Float[Array, "*example unit"]


class Space(abc.ABC):
    """What a network reads or writes. Your own space inherits from this, and writes its abstract parts."""

    length: int  # how many facts or words a code has
    base: int  # how many symbols each can take

    @property
    @abc.abstractmethod
    def size(self) -> int:
        """How many meanings or signals there are. They have the codes from 0 up."""

    @property
    @abc.abstractmethod
    def width(self) -> int:
        """How many units stand for one code."""

    @abc.abstractmethod
    def symbols(self, codes: Codes) -> UInt32[Array, "*example position"]:
        """The facts or the words of some codes."""

    @abc.abstractmethod
    def embed(self, codes: Codes) -> Units:
        """Codes as a network's inputs, or as its targets."""

    @abc.abstractmethod
    def probabilities(self, logits: Units) -> Units:
        """A network's outputs, from its logits."""

    @abc.abstractmethod
    def decide(self, logits: Units) -> Codes:
        """The code that a network's logits stand for."""

    @abc.abstractmethod
    def arranged(self, units: Units) -> Array:
        """The units in the shape that a loss should see."""

    @abc.abstractmethod
    def cross_entropy(self, logits: Array, targets: Array) -> Array:
        """Its terms, for one example's `arranged` logits and targets."""

    @property
    def examples(self) -> int:
        """How many codes there are. Any from `size` up are examples of the meanings, as images are."""
        return self.size

    def meaning_of(self, codes: Codes) -> Codes:
        """The meaning that each code is an example of."""
        return codes

    def holds(self, codes: Integer[Array, "*example"]) -> Bool[Array, "*example"]:
        """Whether each of these numbers is a code."""
        return (codes >= 0) & (codes <= np.array(min(self.examples - 1, _largest(codes)), codes.dtype))

    def distance(self, first: Codes, second: Codes) -> Integer[Array, "*example"]:
        """In how many positions two codes differ."""
        return (self.symbols(first) != self.symbols(second)).sum(-1, dtype=jnp.int32)


class Costs(NamedTuple):
    """-log P(code) is `least`, plus an `extra` for the symbol at each position. Neither is negative."""

    least: Float[Array, "*example"]
    extra: Float[Array, "*example position symbol"]


@dataclasses.dataclass(frozen=True)
class Symbols(Space):
    """Strings of `length` symbols out of `base`: the facts of a meaning, or the words of a signal.

    A code counts in that base, with the first position highest. Each position is one-hot.

    >>> Symbols(length=3, base=4).symbols(jnp.uint32(27)).tolist()
    [1, 2, 3]
    """

    length: int
    base: int

    @property
    def size(self) -> int:
        return self.base**self.length

    @property
    def width(self) -> int:
        return self.length * self.base

    def symbols(self, codes: Codes) -> UInt32[Array, "*example position"]:
        return jnp.stack([codes // place % np.uint32(self.base) for place in self._place_values()], -1)

    def code(self, symbols: Integer[Array, "*example position"]) -> Codes:
        place_values = np.broadcast_to(self._place_values(), symbols.shape)
        return (symbols.astype(jnp.uint32) * place_values).sum(-1, dtype=jnp.uint32)

    def embed(self, codes: Codes) -> Units:
        one_hot = jax.nn.one_hot(self.symbols(codes), self.base, dtype=jnp.float32)
        return one_hot.reshape(*jnp.shape(codes), self.width)

    def probabilities(self, logits: Units) -> Units:
        return jax.nn.softmax(self.arranged(logits)).reshape(logits.shape)

    def decide(self, logits: Units) -> Codes:
        """The likeliest symbol at each position, and the lowest on a tie."""
        return self.code(self.arranged(logits).argmax(-1))

    def arranged(self, units: Units) -> Array:
        return units.reshape(*units.shape[:-1], self.length, self.base)

    def cross_entropy(self, logits: Array, targets: Array) -> Array:
        return optax.softmax_cross_entropy(logits, targets)

    def misheard(self, key: PRNGKeyArray, codes: UInt32[Array, "code"], noise: ArrayLike) -> Codes:
        """Each symbol is heard, with probability `noise`, as one of the others, uniformly."""
        said = self.symbols(codes)
        slips = draws.uniform(draws.substream(key, 0), said.size).reshape(said.shape) < noise
        return self.code(jnp.where(slips, self._others(draws.substream(key, 1), said), said))

    def draw_renamings(self, key: PRNGKeyArray, count: int) -> dict[str, Array]:
        """Some random ways to swap the symbols at each position."""
        bits = jax.random.bits(key, (count, self.length, self.base), jnp.uint32)
        return {"symbols": jnp.argsort(bits).astype(jnp.int32)}

    def renamed(self, symbols: Integer[Array, "position"], renaming: dict[str, Array]) -> Array:
        return renaming["symbols"].ravel()[self.base * jnp.arange(self.length) + symbols.astype(jnp.int32)]

    def costs(self, logits: Units) -> Costs:
        """-log of the `probabilities`, for obversion."""
        logits = self.arranged(logits)
        extra = logits.max(-1, keepdims=True) - logits
        return Costs(jnp.log(jnp.exp(-extra).sum(-1).prod(-1)), extra)

    def _others(self, key: PRNGKeyArray, symbols: Array) -> Array:
        return (
            symbols + 1 + draws.up_to(key, self.base - 2, symbols.size).reshape(symbols.shape)
        ) % self.base

    def _place_values(self) -> np.ndarray:
        return self.base ** np.arange(self.length, dtype=np.uint32)[::-1]


@dataclasses.dataclass(frozen=True)
class Bits(Symbols):
    """The paper's space: binary facts or words, with one sigmoid unit for each.

    >>> Bits(3).embed(jnp.array([0b110, 0b001])).tolist()
    [[1.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
    """

    base: int = 2

    @property
    def width(self) -> int:
        return self.length

    def symbols(self, codes: Codes) -> UInt32[Array, "*example position"]:
        codes = jnp.asarray(codes).astype(jnp.uint32)
        position = lax.broadcasted_iota(jnp.uint32, (*codes.shape, self.length), codes.ndim)
        return (codes[..., None] >> (self.length - 1 - position)) & 1

    def embed(self, codes: Codes) -> Units:
        return self.symbols(codes).astype(jnp.int32).astype(jnp.float32)

    def probabilities(self, logits: Units) -> Units:
        return jax.nn.sigmoid(logits)

    def decide(self, logits: Units) -> Codes:
        """A bit is 1 if its probability is above 0.5, which is where its logit is above 0."""
        return self.code(logits > 0)

    def arranged(self, units: Units) -> Array:
        return units

    def cross_entropy(self, logits: Array, targets: Array) -> Array:
        # -y log p - (1 - y) log(1 - p), with one logarithm in place of two.
        return jax.nn.softplus(logits) - targets * logits

    def distance(self, first: Codes, second: Codes) -> Integer[Array, "*example"]:
        return lax.population_count(first ^ second).astype(jnp.int32)

    def draw_renamings(self, key: PRNGKeyArray, count: int) -> dict[str, Array]:
        return {"flips": jax.random.bits(key, (count, self.length), jnp.uint32) & 1 == 1}

    def renamed(self, symbols: Integer[Array, "position"], renaming: dict[str, Array]) -> Array:
        return symbols ^ renaming["flips"]

    def costs(self, logits: Units) -> Costs:
        least = jnp.log((1 + jnp.exp(-abs(logits))).prod(-1))
        return Costs(least, jnp.stack([jnp.maximum(logits, 0), jnp.maximum(-logits, 0)], -1))

    def _others(self, key: PRNGKeyArray, symbols: Array) -> Array:
        return 1 - symbols


def strings(length: int, base: int) -> Symbols:
    """The space of a model's meanings or signals: bits if there are two symbols, and one-hot if more."""
    return Bits(length) if base == 2 else Symbols(length, base)


def _largest(numbers: Array) -> int:
    return int(jnp.iinfo(numbers.dtype).max)
