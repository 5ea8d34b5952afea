"""The three iterated learning models."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from ilm_jax import draws
from ilm_jax.errors import SettingError
from ilm_jax.iterated.chain import Chain
from ilm_jax.iterated.learning import DECODE, DESCRIBE, ENCODE, OVERHEAR, Task
from ilm_jax.iterated.lessons import Capacity
from ilm_jax.iterated.settings import MOST_EXAMPLES, examples
from ilm_jax.settings import impossible, one_of, real, setting, whole

_AUTOENCODERS = {"meaning": (DESCRIBE,), "signal": (OVERHEAR,), "both": (DESCRIBE, OVERHEAR), "none": ()}
_SAME = 0
"""How `auto_size="same"` is traced."""


class Obverter(Chain):
    """A pupil trains a decoder, and encodes by obversion: e(m) = argmax over s of P(m | s) (Eq. 7)."""

    name = "obverter"
    supervised: ClassVar[tuple[Task, ...]] = (DECODE,)
    bottleneck_line = (8.4, -11.5)
    default_learning_rate = 1.0
    largest_n = 24
    largest_exact_n = 20
    largest_exact_by_default = 16

    def table_bits(self, n: int, signal_n: int) -> int:
        return (n + signal_n + 1) // 2

    def measures_are_slow(self) -> bool:
        return self.signal_n > (21 if self.measure_sample else 17)

    def cpu_batch(self) -> int:
        # As signals lengthen, teaching outweighs training, and lanes stop paying.
        return min(super().cpu_batch(), 64 if self.signal_n <= 10 else 16 if self.signal_n <= 15 else 1)

    def workspace(self) -> tuple[int, int]:
        stepping, measuring = super().workspace()
        per_meaning = 16 * 2 ** min(self.signal_n, 7 if self.on_cpu else 14)
        return (
            stepping + per_meaning * self.agents * self.capacity.bottleneck,
            measuring + per_meaning * self.measure_sample,
        )


class OneWay(Chain):
    """A pupil trains an encoder alone. Nothing resists ambiguity, so the language collapses.

    The paper gives no learning rate for it; the default is the semi-supervised model's.
    """

    name = "one_way"
    supervised: ClassVar[tuple[Task, ...]] = (ENCODE,)


class SemiSupervised(Chain):
    """A pupil trains a decoder and an encoder on the tutor's pairs, and both as an autoencoder (Eq. 5)."""

    name = "semi_supervised"
    supervised: ClassVar[tuple[Task, ...]] = (DECODE, ENCODE)

    auto_size: Any = setting(None, "Meanings in the autoencoder's set A, or 'same' to use the bottleneck's.")
    auto_ratio: Any = setting(
        None, "The size of A as a multiple of the bottleneck, capped at 2^n. Default: 3."
    )
    auto_steps: Any = setting(20, "Autoencoder steps for each supervised pair: the paper's r.")
    autoencoder: str = setting("meaning", "What it reproduces: meaning, signal, both or none.", static=True)

    def resolve(self) -> Self:
        model = super().resolve()
        size = self.auto_size
        if size is not None and self.auto_ratio is not None:
            raise SettingError("`auto_size` and `auto_ratio` both set the size of A: give only one.")
        if size is None:
            ratio = real("auto_ratio", 3 if self.auto_ratio is None else self.auto_ratio, 0, above=True)
            size = ratio * model.bottleneck
            if not isinstance(size, jax.core.Tracer):
                size = max(1, round(min(size, 2**model.n, MOST_EXAMPLES)))
        if isinstance(size, str) and size != "same":
            raise impossible("auto_size", size, "a whole number, or same")
        return model.replace(
            auto_size=size if isinstance(size, str) else examples("auto_size", size, model.n),
            auto_ratio=None,
            auto_steps=whole("auto_steps", self.auto_steps, 0, 10_000),
            autoencoder=one_of("autoencoder", self.autoencoder, _AUTOENCODERS),
        )

    def sizes(self) -> Capacity:
        auto_size = self.bottleneck if isinstance(self.auto_size, str) else self.auto_size
        return Capacity(self.bottleneck, self.epochs, auto_size, self.auto_steps + (self.auto_steps == 0))

    def padded(self, capacity: Capacity) -> Self:
        auto_size = _SAME if isinstance(self.auto_size, str) else self.auto_size
        return super().padded(capacity).replace(auto_size=auto_size)

    def unsupervised(self) -> tuple[Task, ...]:
        return _AUTOENCODERS[self.autoencoder]

    def observations(self, key: PRNGKeyArray, taught: Array) -> tuple[Array, Any, Any]:
        same = self.auto_size == _SAME
        size = jnp.where(same, self.bottleneck, self.auto_size)
        fresh = draws.distinct(key, self.n, size, self.capacity.auto_size)
        shared = jnp.pad(taught, (0, len(fresh)))[: len(fresh)]
        return jnp.where(same, shared, fresh), size, self.auto_steps


MODELS: dict[str, type[Chain]] = {model.name: model for model in (SemiSupervised, Obverter, OneWay)}
