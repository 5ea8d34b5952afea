"""The settings of a chain, and the spaces, networks and tasks that follow from them."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike

from ilm_jax.iterated.checks import part_checks, setting_checks, step_checks
from ilm_jax.iterated.learning import Learner, Task
from ilm_jax.iterated.lessons import AUTO_RATIO, AUTO_STEPS, Sizes
from ilm_jax.iterated.networks import ACTIVATIONS, MLP, Activation, Network
from ilm_jax.iterated.objectives import LOSSES, OPTIMIZERS, Loss, Optimizer
from ilm_jax.iterated.spaces import Space, Symbols, strings
from ilm_jax.iterated.variants import communities
from ilm_jax.iterated.variants.communities import Contacts
from ilm_jax.iterated.variants.frequencies import Frequencies, Zipf
from ilm_jax.iterated.variants.origins import GivenLanguage
from ilm_jax.model import Model, prepared, resolved, target_of, with_target
from ilm_jax.settings.declaring import setting

_SAME = 0
"""How `auto_size="same"` is traced."""


class BatchFacts(NamedTuple):
    """What all the chains of one compiled program share, beside their static settings."""

    capacity: Sizes
    has_zipf: bool
    """If none does, the program draws no meanings by Zipf's law, and records no `weighted_stability`."""
    layer_sizes: tuple[int, ...]
    """How many weights each array of an agent has."""


class ChainSettings(Model):
    """A setting that defaults to None follows from the others, and `resolve` fills it in."""

    supervised: ClassVar[tuple[Task, ...]] = ()
    """The tasks that take one step for each pair that the tutor teaches."""
    bottleneck_line: ClassVar[tuple[float, float]] = (10.5, -11.6)
    """The slope and intercept of the paper's best bottleneck against n."""
    default_learning_rate: ClassVar[float] = 5.0
    shuffles_each_epoch: ClassVar[bool] = True
    checks_in_order: ClassVar[dict[str, setting_checks.Check]] = setting_checks.IN_ORDER

    n: int = setting(8, "Facts in a meaning.", static=True)
    bottleneck: int = setting(
        None, "Pairs that a tutor teaches. Default: the paper's fitted line for n, or half of a small space."
    )
    hidden: int = setting(None, "Units in each hidden layer. Default: as many as a meaning has.", static=True)
    epochs: int = setting(20, "Passes over the bottleneck.")
    learning_rate: float | optax.Schedule | None = setting(
        None, "Default: 1 for obverter, otherwise 5; for the other named optimisers, 0.01."
    )
    signal_n: int = setting(None, "Words in a signal. Default: n.", static=True)
    initial: str | GivenLanguage = setting(
        "naive", "The first language: naive, random, contact, or a CSV file.", static=True
    )
    mix: float | None = setting(None, "Under contact, the share of signals from language a. Default: 0.5.")
    agents: int = setting(1, "Pupils in each generation.", static=True)
    contacts: Contacts = setting(
        None, "Whom pupils hear: everyone (the default), ring or communities.", static=True
    )
    communities: int = setting(None, "Communities that the agents are split into.", static=True)
    cross_talk: float | None = setting(None, "The share of examples from other communities. Default: 0.1.")
    measure_sample: int = setting(
        None,
        "Estimate measures from this many meanings; 0 is exact. Default: exact where feasible.",
        static=True,
    )
    field_measures: bool = setting(
        False, "Also record topographic similarity, two disentanglements and Eq. 11.", static=True
    )
    optimizer: Optimizer = setting("sgd", f"One of {', '.join(OPTIMIZERS)}.", static=True)
    """A name, an optax optimiser, or a function from the learning rate to one."""
    loss: Loss | Mapping[str, Loss] = setting("squared_error", f"One of {', '.join(LOSSES)}.", static=True)
    """A name, or a function of one example's outputs and targets. A dict gives one for each task."""
    depth: int = setting(1, "Hidden layers in each network.", static=True)
    activation: str | Activation = setting(
        "sigmoid", f"Of the hidden layers: one of {', '.join(ACTIVATIONS)}.", static=True
    )
    rate_decay: float | None = setting(None, "What the learning rate is multiplied by after each epoch.")
    rate_schedule: optax.Schedule | None = setting(None, static=True)
    """Where `resolve` keeps a `learning_rate` that is a function of a network's number of steps."""
    encoder: nn.Module | None = setting(None, static=True)
    """Any flax module from one meaning's units to a signal's logits, in place of the library's MLP."""
    decoder: nn.Module | None = setting(None, static=True)
    """Likewise, from one signal's units to a meaning's logits."""
    values: int = setting(2, "Values that a fact can take.", static=True)
    alphabet: int = setting(None, "Symbols that a word can be. Default: as many as values.", static=True)
    noise: float = setting(0.0, "The chance that each word of a taught signal is misheard.")
    zipf: float = setting(0.0, "Above 0, meaning k comes up in proportion to (k + 1)^-zipf.")
    frequencies: Frequencies | ArrayLike | None = setting(
        None, "A file of how often each meaning comes up.", static=True
    )
    """From Python, an array with a weight for each meaning, or the result of `read_frequencies`."""
    keep_languages: bool = setting(
        False, "Record each measured generation's language, and what its pupil was taught.", static=True
    )
    batch_size: int = setting(1, "Examples in each step of gradient descent.", static=True)

    @property
    def meaning_space(self) -> Space:
        return strings(self.n, self.values)

    @property
    def signal_space(self) -> Symbols:
        return strings(self.signal_n or self.n, self.alphabet or self.values)

    def meaning_frequencies(self) -> Frequencies | Zipf | None:
        """How often each meaning comes up, unless all are equally common in every lineage of the batch."""
        if isinstance(self.frequencies, Frequencies):
            return self.frequencies
        return Zipf(self.meaning_space.size, self.zipf) if self.batch_facts.has_zipf else None

    def networks(self) -> dict[str, Network]:
        """The networks that tasks can name. An agent has those that its tasks train."""
        meanings, signals = self.meaning_space, self.signal_space
        return {
            "encoder": Network(self.encoder or self.mlp(signals.width), meanings, signals),
            "decoder": Network(self.decoder or self.mlp(meanings.width), signals, meanings),
        }

    def mlp(self, outputs: int, hidden: int | None = None) -> MLP:
        activation = ACTIVATIONS[self.activation] if isinstance(self.activation, str) else self.activation
        return MLP(hidden or self.hidden or self.meaning_space.width, outputs, self.depth, activation)

    def unsupervised(self) -> tuple[Task, ...]:
        """The tasks that take r steps, on examples from A, after each pair."""
        return ()

    def unsupervised_tasks(self) -> tuple[Task, ...]:
        # A subclass may list them as it lists `supervised`, or compute them from its settings.
        return tuple(self.unsupervised() if callable(self.unsupervised) else self.unsupervised)

    def tasks(self) -> tuple[Task, ...]:
        return *self.supervised, *self.unsupervised_tasks()

    def trained_networks(self) -> set[str]:
        return {name for task in self.tasks() for name in task.networks}

    def can_understand(self) -> bool:
        return "decoder" in self.trained_networks()

    def obverts(self) -> bool:
        return self.trained_networks() == {"decoder"}

    def learner(self) -> Learner:
        model = prepared(self)
        return model._learner(model.capacity)

    def _learner(self, capacity: Sizes) -> Learner:
        return Learner(
            self.networks(),
            tuple(map(self._with_loss, self.supervised)),
            tuple(map(self._with_loss, self.unsupervised_tasks())),
            capacity,
            self.optimizer,
            self.rate_schedule,
            self.batch_size,
            self.shuffles_each_epoch,
        )

    def _with_loss(self, task: Task) -> Task:
        if isinstance(self.loss, Mapping):
            return task._replace(loss=self.loss.get(task.name, task.loss))
        return task._replace(loss=task.loss or self.loss)

    def contact_matrix(self) -> Array:
        return communities.contact_matrix(self.contacts, self.agents, self.communities, self.cross_talk)

    def sizes(self) -> Sizes:
        """|B|, the epochs, |A| and r. A chain without settings for the last two has the paper's."""
        if not self.unsupervised_tasks():
            return Sizes(self.bottleneck, self.epochs)
        auto_size = getattr(self, "auto_size", None)
        if auto_size is None:
            most = _where(
                self.draws_by_frequency(), setting_checks.MOST_EXAMPLES, setting_checks.most_distinct(self)
            )
            auto_size = _where(AUTO_RATIO * self.bottleneck < most, AUTO_RATIO * self.bottleneck, most)
        auto_size = _where(self.observes_what_is_taught(), self.bottleneck, auto_size)
        return Sizes(self.bottleneck, self.epochs, auto_size, getattr(self, "auto_steps", AUTO_STEPS))

    def observes_what_is_taught(self) -> ArrayLike:
        auto_size = getattr(self, "auto_size", None)
        return isinstance(auto_size, str) or auto_size == _SAME

    def draws_by_frequency(self) -> ArrayLike:
        """If so, B and A are drawn with replacement, and may be larger than the number of meanings."""
        return self.frequencies is not None or self.zipf > 0

    @property
    def batch_facts(self) -> BatchFacts:
        return cast(BatchFacts, target_of(prepared(self)).padding)

    @property
    def capacity(self) -> Sizes:
        """The lengths to which arrays are padded. They are plain integers, and at least the `sizes`."""
        return self.batch_facts.capacity

    def resolve(self) -> Self:
        model = super().resolve()
        for check in self.checks_in_order.values():
            model = model.replace(**check(model))
        return model

    @classmethod
    def stack(cls, models: Sequence[Self]) -> Self:
        models = [resolved(model)._traceable() for model in models]
        first, sizes = models[0], part_checks.known([model.sizes() for model in models])
        learner = first._learner(_capacity(sizes, target_of(first).on_cpu))
        agent = part_checks.check_learner(learner, first.meaning_space, first.signal_space)
        has_zipf = any(isinstance(model.zipf, jax.core.Tracer) or model.zipf > 0 for model in models)
        facts = BatchFacts(learner.capacity, has_zipf, tuple(leaf.size for leaf in jax.tree.leaves(agent)))
        return super().stack([with_target(model, padding=facts) for model in models])

    def replace(self, **settings: object) -> Self:
        model = super().replace(**settings)
        if target_of(model).padding is None:
            return model
        # This is inside a run, where a setting's new value may not be known yet.
        if "zipf" in settings:
            model = with_target(model, padding=model.batch_facts._replace(has_zipf=True))
        step_checks.check_new_sizes(model)
        return model

    def _traceable(self) -> Self:
        """With a number in place of `auto_size="same"`."""
        return self.replace(auto_size=_SAME) if isinstance(getattr(self, "auto_size", None), str) else self


def _capacity(sizes: list[Sizes], on_cpu: bool) -> Sizes:
    """Round sizes let a run with a slightly different bottleneck reuse the compiled program."""
    pairs, epochs, auto_size, auto_steps = (max(1, *map(int, column)) for column in zip(*sizes, strict=True))
    # An accelerator's loops run over the padding too, so it gets less.
    unit = _next_power_of_two(pairs) if on_cpu else max(1, _next_power_of_two(pairs) // 16)
    return Sizes(pairs + -pairs % unit, epochs, _next_power_of_two(auto_size), auto_steps)


def _next_power_of_two(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _where(condition: ArrayLike, first: Any, second: Any) -> Any:
    """`jnp.where`, but plain numbers stay plain, so that they can set the lengths of arrays."""
    if isinstance(condition, jax.Array):
        return jnp.where(condition, first, second)
    return first if condition else second
