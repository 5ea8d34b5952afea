"""A meaning or a signal is an integer code, and a space says what the code stands for.

Arrays have a network's units along their first axis. Any further axes are examples.
"""

import dataclasses
from typing import NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float, UInt32

from ilm_jax.folds import first_largest, fold, fold_rows, row, sum_rows

Codes = UInt32[Array, "*example"]
Units = Float[Array, "unit *example"]


@runtime_checkable
class Space(Protocol):
    """What a network reads or writes."""

    @property
    def size(self) -> int:
        """How many meanings or signals there are. They have the codes from 0 up."""

    @property
    def length(self) -> int:
        """How many facts or words each has."""

    @property
    def base(self) -> int:
        """How many symbols a fact or a word can take."""

    @property
    def width(self) -> int:
        """How many units stand for one code."""

    def symbols(self, codes: Codes) -> UInt32[Array, "position *example"]:
        """The facts or the words of some codes."""

    def embed(self, codes: Codes) -> Units:
        """Codes as a network's inputs, or as its targets."""

    def probabilities(self, logits: Units) -> Units:
        """A network's outputs, from its logits."""

    def decide(self, logits: Units) -> Codes:
        """The code that a network's logits stand for."""

    def arranged(self, units: Units) -> Array:
        """The units in the shape that a loss should see."""

    def cross_entropy(self, logits: Array, targets: Array) -> Array:
        """Its terms, for one example's `arranged` logits and targets."""


class Costs(NamedTuple):
    """-log P(code) is `least`, plus an `extra` for the symbol at each position. Neither is negative."""

    least: Float[Array, "*example"]
    extra: Float[Array, "position symbol *example"]


@dataclasses.dataclass(frozen=True)
class Symbols:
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

    def symbols(self, codes: Codes) -> UInt32[Array, "position *example"]:
        return jnp.stack([codes // place % np.uint32(self.base) for place in self._place_values()])

    def code(self, symbols: Array) -> Codes:
        places = self._place_values()
        return fold(jnp.add, lambda i: row(symbols, i).astype(jnp.uint32) * places[i], self.length)

    def embed(self, codes: Codes) -> Units:
        one_hot = jax.nn.one_hot(self.symbols(codes), self.base, axis=1, dtype=jnp.float32)
        return one_hot.reshape(self.width, *codes.shape)

    def probabilities(self, logits: Units) -> Units:
        return jax.nn.softmax(self.arranged(logits), axis=1).reshape(logits.shape)

    def decide(self, logits: Units) -> Codes:
        """The likeliest symbol at each position, and the lowest on a tie."""
        return self.code(first_largest(self.arranged(logits).swapaxes(0, 1)))

    def arranged(self, units: Units) -> Array:
        return units.reshape(self.length, self.base, *units.shape[1:])

    def cross_entropy(self, logits: Array, targets: Array) -> Array:
        return optax.softmax_cross_entropy(logits, targets)

    def costs(self, logits: Units) -> Costs:
        logits = self.arranged(logits)
        extra = fold_rows(jnp.maximum, logits.swapaxes(0, 1))[:, None] - logits
        odds = sum_rows(jnp.exp(-extra).swapaxes(0, 1))
        return Costs(jnp.log(fold_rows(jnp.multiply, odds)), extra)

    def _place_values(self) -> list[np.uint32]:
        return [np.uint32(self.base**power) for power in reversed(range(self.length))]


@dataclasses.dataclass(frozen=True)
class Bits(Symbols):
    """The paper's space: binary facts or words, with one sigmoid unit for each.

    >>> Bits(3).embed(jnp.uint32(0b110)).tolist()
    [1.0, 1.0, 0.0]
    """

    base: int = 2

    @property
    def width(self) -> int:
        return self.length

    def symbols(self, codes: Codes) -> UInt32[Array, "position *example"]:
        position = lax.broadcasted_iota(jnp.uint32, (self.length, *codes.shape), 0)
        return (codes[None] >> (self.length - 1 - position)) & 1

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
        return optax.sigmoid_binary_cross_entropy(logits, targets)

    def costs(self, logits: Units) -> Costs:
        least = jnp.log(fold_rows(jnp.multiply, 1 + jnp.exp(-abs(logits))))
        return Costs(least, jnp.stack([jnp.maximum(logits, 0), jnp.maximum(-logits, 0)], axis=1))


def strings(length: int, base: int) -> Symbols:
    """The space of a model's meanings or signals: bits if there are two symbols, and one-hot if more."""
    return Bits(length) if base == 2 else Symbols(length, base)
