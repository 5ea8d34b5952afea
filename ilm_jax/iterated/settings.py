"""The settings that all iterated learning models share: their defaults, limits and padding."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import jax
import numpy as np
import optax

from ilm_jax.errors import SettingError
from ilm_jax.iterated.communities import CONTACTS, checked_matrix
from ilm_jax.iterated.lessons import Capacity
from ilm_jax.iterated.networks import padded_width
from ilm_jax.languages.table import Language
from ilm_jax.model import Model, target_of, with_target
from ilm_jax.settings import impossible, one_of, real, setting, whole

MOST_EXAMPLES = 2**20
DEFAULT_SAMPLE = 1024


class ChainSettings(Model):
    bottleneck_line: ClassVar[tuple[float, float]] = (10.5, -11.6)
    """The slope and intercept of the paper's best bottleneck against n."""
    default_learning_rate: ClassVar[float] = 5.0
    largest_n: ClassVar[int] = 32
    largest_exact_n: ClassVar[int] = 24
    largest_exact_by_default: ClassVar[int] = 24

    n: int = setting(8, "Facts in a meaning.", static=True)
    bottleneck: Any = setting(None, "Pairs that a tutor teaches. Default: the paper's fitted line for n.")
    hidden: Any = setting(None, "Hidden units in each network. Default: n.", static=True)
    epochs: Any = setting(20, "Passes over the bottleneck.")
    learning_rate: Any = setting(None, "Default: 1 for obverter, otherwise 5.")
    signal_n: Any = setting(None, "Words in a signal, at least n. Default: n.", static=True)
    initial: Any = setting("naive", "The first language: naive, contact, or a CSV file.", static=True)
    mix: Any = setting(None, "Under contact, the share of signals that come from language a. Default: 0.5.")
    agents: int = setting(1, "Pupils in each generation.", static=True)
    contacts: Any = setting(
        None, "Whom pupils hear: everyone (the default), ring or communities.", static=True
    )
    communities: Any = setting(None, "Communities that the agents are split into.", static=True)
    cross_talk: Any = setting(None, "The share of examples that come from other communities. Default: 0.1.")
    measure_sample: Any = setting(
        None,
        "Estimate measures from this many meanings; 0 is exact. Default: exact where feasible.",
        static=True,
    )
    field_measures: bool = setting(
        False, "Also record topographic similarity, positional disentanglement and Eq. 11.", static=True
    )
    optimizer: Any = setting(optax.sgd, static=True)
    """An optax optimiser, or a function from the learning rate to one."""
    loss: Callable[..., Any] = setting(optax.squared_error, static=True)
    """A function of one example's outputs and targets. If it gives one term a unit, their mean is used."""

    @property
    def capacity(self) -> Any:
        return target_of(self).padding

    @property
    def on_cpu(self) -> bool:
        return target_of(self).on_cpu

    def resolve(self) -> Self:
        n = whole("n", self.n, 2, self.largest_n, f" for {self.name}")
        given_width = max(n, self.initial.signal_n) if isinstance(self.initial, Language) else n
        signal_n = whole(
            "signal_n", given_width if self.signal_n is None else self.signal_n, n, self.largest_n
        )
        slope, intercept = self.bottleneck_line
        fitted = int(np.clip(round(slope * n + intercept), 1, 2**n))
        if not isinstance(self.field_measures, bool | np.bool_):
            raise impossible("field_measures", self.field_measures, "true or false")
        if not callable(self.loss):
            raise impossible(
                "loss", self.loss, "a function of outputs and targets, such as optax.squared_error"
            )
        return self.replace(
            n=n,
            signal_n=signal_n,
            hidden=whole("hidden", n if self.hidden is None else self.hidden, 1, 1024),
            bottleneck=examples("bottleneck", fitted if self.bottleneck is None else self.bottleneck, n),
            epochs=whole("epochs", self.epochs, 1, 100_000),
            learning_rate=self._learning_rate(),
            measure_sample=self._measure_sample(n, signal_n),
            **self._origin(n, signal_n),
            **self._community(),
        )

    def _learning_rate(self) -> Any:
        if isinstance(self.optimizer, optax.GradientTransformation):
            if self.learning_rate is not None:
                raise SettingError(
                    "This `optimizer` has its rate built in, so `learning_rate` would do nothing: "
                    "pass a function of the rate, such as optax.adam."
                )
            return None
        if not callable(self.optimizer):
            raise impossible("optimizer", self.optimizer, "an optax optimiser, such as optax.adam")
        return real(
            "learning_rate",
            self.default_learning_rate if self.learning_rate is None else self.learning_rate,
            0,
        )

    def table_bits(self, n: int, signal_n: int) -> int:
        """The size that governs the cost of a whole language."""
        return n

    def _measure_sample(self, n: int, signal_n: int) -> int:
        bits = self.table_bits(n, signal_n)
        if self.measure_sample is None:
            return 0 if bits <= self.largest_exact_by_default else min(DEFAULT_SAMPLE, 2**n)
        sample = whole("measure_sample", self.measure_sample, 0, min(2**n, MOST_EXAMPLES))
        if sample == 1:
            raise impossible("measure_sample", 1, "0 for exact measures, or at least 2 meanings")
        if sample == 0 and bits > self.largest_exact_n:
            raise SettingError(
                f"Exact measures of {self.name} stop at `n={self.largest_exact_n}`: "
                f"use `measure_sample={DEFAULT_SAMPLE}`."
            )
        return sample

    def _origin(self, n: int, signal_n: int) -> dict[str, Any]:
        if isinstance(self.initial, Language):
            if not self.initial.is_binary:
                raise SettingError("The language in `initial` needs two values to a fact, and two symbols.")
            if self.initial.signal_n < self.initial.n:
                raise SettingError(
                    "The language in `initial` needs signals at least as long as its meanings."
                )
            if (self.initial.n, self.initial.signal_n) != (n, signal_n):
                raise SettingError(
                    f"The language in `initial` needs `n={self.initial.n}` and "
                    f"`signal_n={self.initial.signal_n}`."
                )
        elif not isinstance(self.initial, str) or self.initial not in ("naive", "contact"):
            raise impossible("initial", self.initial, "naive, contact, or a language from read_language")
        if self.initial == "contact":
            return {"mix": real("mix", 0.5 if self.mix is None else self.mix, 0, 1)}
        if self.mix is not None:
            raise SettingError("`mix` applies only to language contact: add `initial=contact`.")
        return {}

    def _community(self) -> dict[str, Any]:
        agents = whole("agents", self.agents, 1, 1024)
        contacts, cross_talk = self.contacts, self.cross_talk
        if contacts is None:
            contacts = "everyone" if self.communities is None and cross_talk is None else "communities"
        contacts = (
            one_of("contacts", contacts, CONTACTS)
            if isinstance(contacts, str)
            else checked_matrix(contacts, agents)
        )
        if contacts == "communities":
            cross_talk = real("cross_talk", 0.1 if cross_talk is None else cross_talk, 0, 1)
        elif cross_talk is not None:
            raise SettingError("`cross_talk` applies only to `contacts=communities`.")
        communities = (
            (2 if contacts == "communities" else 1) if self.communities is None else self.communities
        )
        communities = whole("communities", communities, 1, agents, ", or raise `agents`")
        return {"agents": agents, "contacts": contacts, "communities": communities, "cross_talk": cross_talk}

    def sizes(self) -> Capacity:
        """The traced sizes of this resolved model."""
        return Capacity(self.bottleneck, self.epochs)

    def padded(self, capacity: Capacity) -> Self:
        return with_target(self, padding=capacity)

    @classmethod
    def stack(cls, models: Sequence[Self]) -> Self:
        models = [model.resolve() for model in models]
        if any(isinstance(size, jax.core.Tracer) for model in models for size in model.sizes()):
            raise SettingError(
                "The sizes of a traced model are unknown: close over the model, "
                "or vmap over the result of stack()."
            )
        capacity = Capacity(*np.max([model.sizes() for model in models], axis=0).tolist())
        # Round sizes let a run with a slightly different bottleneck reuse the compiled program.
        capacity = capacity._replace(
            bottleneck=padded_width(capacity.bottleneck), auto_size=padded_width(capacity.auto_size)
        )
        return super().stack([model.padded(capacity) for model in models])


def examples(name: str, value: Any, n: int) -> Any:
    """Checks the size of a set of distinct meanings."""
    return whole(name, value, 1, min(2**n, MOST_EXAMPLES), f" at `n={n}`")
