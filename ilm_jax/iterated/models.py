"""The paper's three models. Each is a list of the tasks that its pupils train on."""

from typing import ClassVar

from jaxtyping import Array, PRNGKeyArray

from ilm_jax.iterated.chain import Chain
from ilm_jax.iterated.checks import setting_checks
from ilm_jax.iterated.learning import DECODE, DESCRIBE, ENCODE, OVERHEAR, Task
from ilm_jax.iterated.lessons import AUTO_STEPS
from ilm_jax.numerics import draws
from ilm_jax.settings.declaring import setting


class Obverter(Chain):
    """A pupil trains a decoder, and encodes by obversion: e(m) = argmax over s of P(m | s) (Eq. 7)."""

    name = "obverter"
    supervised: ClassVar[tuple[Task, ...]] = (DECODE,)
    bottleneck_line = (8.4, -11.5)
    default_learning_rate = 1.0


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
    checks_in_order = setting_checks.WITH_AUTOENCODER

    auto_size: int | str = setting(
        None, "Meanings in the autoencoder's set A, or 'same' to use the bottleneck's."
    )
    auto_ratio: float | None = setting(
        None, "The size of A as a multiple of the bottleneck, capped at the number of meanings. Default: 3."
    )
    auto_steps: int = setting(AUTO_STEPS, "Autoencoder steps for each supervised pair: the paper's r.")
    autoencoder: str = setting("meaning", "What it reproduces: meaning, signal, both or none.", static=True)
    auto_signals: str = setting(
        "tutor", "Where the signal autoencoder's signals come from: tutor or uniform.", static=True
    )

    def unsupervised(self) -> tuple[Task, ...]:
        tasks = {"meaning": (DESCRIBE,), "signal": (OVERHEAR,), "both": (DESCRIBE, OVERHEAR), "none": ()}
        return tasks[self.autoencoder]

    def overhear(self, key: PRNGKeyArray, spoken: Array) -> Array:
        """The tutor's own signals or, as in the authors' early code, a uniform draw of distinct ones."""
        if self.auto_signals == "tutor":
            return spoken
        return draws.distinct(key, self.signal_space.size, self.sizes().auto_size, len(spoken))


MODELS: dict[str, type[Chain]] = {model.name: model for model in (SemiSupervised, Obverter, OneWay)}
