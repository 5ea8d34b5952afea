"""The languages that agents speak."""

from collections.abc import Mapping

import jax
import numpy as np
from numpy.typing import ArrayLike

from ilm_jax.errors import LanguageError, SettingError
from ilm_jax.iterated.chain import Chain
from ilm_jax.iterated.models import Obverter, OneWay, SemiSupervised
from ilm_jax.iterated.networks import Agent, Weights
from ilm_jax.iterated.speakers import LanguageSizes, Speaker, speaker_of
from ilm_jax.languages.language import MOST_MEANINGS, Language

_MOST_OBVERTED_PAIRS = 2**40


@jax.tree_util.register_pytree_node_class
class StoredAgent(dict[str, Weights]):
    """An agent's weights, by network, which remember how their model speaks."""

    def __init__(self, weights: Mapping[str, Weights], speaker: Speaker):
        super().__init__(weights)
        self.speaker = speaker

    def tree_flatten(self) -> tuple[list[Weights], tuple[tuple[str, ...], Speaker]]:
        return list(self.values()), (tuple(self), self.speaker)

    @classmethod
    def tree_unflatten(cls, known: tuple[tuple[str, ...], Speaker], weights: list[Weights]) -> "StoredAgent":
        return cls(dict(zip(known[0], weights, strict=True)), known[1])


def language_of(agent: Agent, model: Chain | None = None) -> Language:
    """An agent's whole language.

    An agent from `last_agent` knows its model. Bare weights need `model`, unless it is the paper's.
    """
    return as_language(every_signal(agent, model), LanguageSizes.of(speaker_for(agent, model)))


def every_signal(agent: Agent, model: Chain | None = None) -> np.ndarray:
    speaker = speaker_for(agent, model)
    meanings, signals = speaker.meanings, speaker.alphabet**speaker.signal_n
    if meanings > MOST_MEANINGS or (set(agent) == {"decoder"} and meanings * signals > _MOST_OBVERTED_PAIRS):
        raise SettingError(
            f"A language of {meanings:,} meanings is too large to tabulate: use encode() on some of them."
        )
    return speaker.speak(dict(agent), None)


def as_language(signals: np.ndarray, sizes: LanguageSizes) -> Language:
    n, signal_n, values, alphabet = sizes
    if not sizes.has_all(len(signals)):
        raise LanguageError(
            f"A whole language gives each fact {values} values, and has all {values}^{n} combinations. These "
            f"data have only {len(signals):,}: use export, encode(last_agent(result), meanings) or "
            "`kind=images`."
        )
    return Language(signals, signal_n, values=values, alphabet=alphabet)


def encode(agent: Agent, meanings: ArrayLike, model: Chain | None = None) -> np.ndarray:
    """An agent's signals for some meanings, all as integer codes."""
    speaker, codes = speaker_for(agent, model), np.asarray(meanings)
    count = speaker.meanings
    if codes.dtype.kind not in "iu" or not codes.size or codes.min() < 0 or int(codes.max()) >= count:
        raise LanguageError(f"Meanings must be whole numbers from 0 to {count - 1}.")
    return speaker.speak(dict(agent), codes.ravel().astype(np.uint32)).reshape(codes.shape)


def understood(language: Language, agent: Agent, model: Chain | None = None) -> np.ndarray:
    """The meaning that an agent takes from each of a language's signals."""
    speaker = speaker_for(agent, model)
    if speaker.understand is None or speaker[:5] != (*LanguageSizes.of(language), len(language.signals)):
        raise LanguageError("The listener needs a decoder for this language's meanings and signals.")
    return speaker.understand(dict(agent), language.signals)


def library_model(agent: Agent, **settings: object) -> Chain:
    """The one of the paper's models that has this agent's networks, only for speaking."""
    kinds = {("decoder",): Obverter, ("encoder",): OneWay, ("decoder", "encoder"): SemiSupervised}
    return kinds[tuple(sorted(agent))]().replace(bottleneck=1, **settings)


def speaker_for(agent: Agent, model: Chain | None) -> Speaker:
    if model is not None:
        return speaker_of(model)
    if isinstance(agent, StoredAgent):
        return agent.speaker
    if not {"encoder", "decoder"} >= set(agent) or any(
        set(layers) != {"hidden", "output"} for layers in agent.values()
    ):
        raise SettingError("These are not the weights of the paper's networks: pass their model, as model=.")
    name = "encoder" if "encoder" in agent else "decoder"
    (inputs, hidden), (_, outputs) = (agent[name][layer]["kernel"].shape for layer in ("hidden", "output"))
    n, signal_n = (inputs, outputs) if name == "encoder" else (outputs, inputs)
    return speaker_of(library_model(agent, n=n, signal_n=signal_n, hidden=hidden))
