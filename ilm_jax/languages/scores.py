"""The measures of any language table: a `Language`, 2^n integer signals, or 2^n rows of bits.

All are raw, without the bias correction.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from ilm_jax import compiler
from ilm_jax.errors import LanguageError, SettingError
from ilm_jax.iterated import agents, field_measures, measures
from ilm_jax.iterated.learning import Agent
from ilm_jax.iterated.models import Obverter
from ilm_jax.languages import distances, structure
from ilm_jax.languages.table import LARGEST_N, Language, as_language
from ilm_jax.languages.utterances import utterances_of
from ilm_jax.settings import whole

_MANTEL_MEANINGS = 512
_ORDERS_AT_ONCE = 2**8

_encode = compiler.jit(agents.encode, ("on_cpu",))
_decode = compiler.jit(agents.decode, ("on_cpu",))
_expressivity = compiler.jit(measures.expressivity, ("signal_n",))
_topographic_similarity = compiler.jit(field_measures.topographic_similarity)
_orders = compiler.jit(
    lambda key, numbers, size: jax.vmap(lambda i: jax.random.permutation(jax.random.fold_in(key, i), size))(
        numbers
    ),
    ("size",),
)
_from_counts = compiler.jit(
    lambda signals, signal_n, measure: measure(measures.count_table(signals, signal_n)),
    ("signal_n", "measure"),
)


class MantelTest(NamedTuple):
    topographic_similarity: float
    p_value: float


def language_of(agent: Agent) -> Language:
    """An agent's whole language."""
    n, signal_n = agents.agent_widths(agent)
    too_large = n > LARGEST_N if "encoder" in agent else n + signal_n > 2 * Obverter.largest_exact_n
    if too_large:
        limit = LARGEST_N if "encoder" in agent else Obverter.largest_exact_n
        raise SettingError(
            f"This agent's language is too large to tabulate, past n = {limit}: "
            "use encode() on some meanings."
        )
    return Language(_encode(agent, None, on_cpu=_on_cpu()), signal_n)


def encode(agent: Agent, meanings: Any) -> np.ndarray:
    """An agent's signals for some meanings, all as integers."""
    n = agents.agent_widths(agent)[0]
    codes = np.asarray(meanings)
    if codes.dtype.kind not in "iu" or not codes.size or codes.min() < 0 or int(codes.max()) >= 2**n:
        raise LanguageError(f"Meanings must be whole numbers from 0 to {2**n - 1}.")
    return np.asarray(_encode(agent, codes.ravel().astype(np.uint32), on_cpu=_on_cpu())).reshape(codes.shape)


def expressivity(language: Any) -> float:
    """Distinct signals over the number of meanings (Eq. 9).

    >>> expressivity([0, 0, 1, 3])
    0.75
    """
    language = as_language(language)
    return float(_expressivity(language.signals, language.signal_n))


def compositionality(language: Any) -> float:
    """Eq. 12-14. A permutation of the facts with any flips scores 1, and a constant language 1 / n.

    >>> compositionality([0b01, 0b11, 0b00, 0b10]), compositionality([0, 0, 0, 0])
    (1.0, 0.5)
    """
    return _count_measure(language, measures.compositionality)


def simple_compositionality(language: Any) -> float:
    """Eq. 11. One word may serve many facts, so a constant language scores 1.

    >>> simple_compositionality([0, 0, 0, 0])
    1.0
    """
    return _count_measure(language, measures.simple_compositionality)


def positional_disentanglement(language: Any) -> float:
    """How far each word tells of one fact only. A constant language scores 0.

    >>> positional_disentanglement([0b00, 0b01, 0b11, 0b10])  # (a, b) -> (a, a xor b)
    0.5
    """
    return _count_measure(language, _disentanglement)


def topographic_similarity(language: Any, seed: int = 0) -> float:
    """Spearman's correlation of Hamming distances, over pairs of meanings. A constant language scores 0.

    Above n = 12, the pairs are a seeded sample.

    >>> round(topographic_similarity([0, 1, 2, 3]), 6)
    1.0
    """
    signals = as_language(language).signals
    return float(_topographic_similarity(_key(seed), np.arange(len(signals), dtype=np.uint32), signals))


def mantel_test(language: Any, permutations: int = 999, seed: int = 0) -> MantelTest:
    """Topographic similarity, with its one-sided p-value against signals dealt at random.

    Above n = 9, the p-value comes from a seeded sample of 512 meanings.
    """
    language, key = as_language(language), _key(seed)
    count = whole("permutations", permutations, 1, structure.MOST_PERMUTATIONS)
    size = min(len(language.signals), _MANTEL_MEANINGS)
    meanings = np.random.default_rng(seed).choice(len(language.signals), size, replace=False)

    def orders() -> Iterator[np.ndarray]:
        for start in range(0, count, _ORDERS_AT_ONCE):
            numbers = np.arange(start, start + _ORDERS_AT_ONCE) + 1
            yield from np.asarray(_orders(key, numbers, size))[: count - start]

    sample = utterances_of(language, meanings)
    both = distances.between_meanings(sample, None), distances.between_signals(sample, "hamming")
    test = structure.structure(np.arange(size), both, True, structure.Shuffles(size, count, orders), seed)
    return MantelTest(topographic_similarity(language, seed), test.mantel_p)


def stability(first: Any, second: Any) -> float:
    """The share of meanings to which two languages give the same signal.

    >>> stability([0, 1, 2, 3], [0, 1, 3, 2])
    0.5
    """
    return _agreement(as_language(first).signals, as_language(second).signals)


def intelligibility(language: Any, listener: Any) -> float:
    """Eq. 8: the share of meanings that a listener recovers from a language's signals.

    The listener is an agent with a decoder, or a table of the meaning that it takes from each signal.

    >>> intelligibility([0, 0, 3, 2], [0, 1, 3, 2])
    0.75
    """
    language = as_language(language)
    if isinstance(listener, dict):
        if "decoder" not in listener or agents.agent_widths(listener) != (language.n, language.signal_n):
            raise LanguageError("The listener needs a decoder for this language's meanings and signals.")
        recovered = np.asarray(_decode(listener, language.signals, on_cpu=_on_cpu()))
    else:
        table = as_language(listener).signals
        if len(table) <= language.signals.max():
            raise LanguageError(
                f"The listener's table needs a meaning for each of {2**language.signal_n} signals."
            )
        recovered = table[language.signals]
    return _agreement(recovered, np.arange(len(recovered)))


def fact_word_map(language: Any) -> np.ndarray:
    """P(word = 1 given fact = 1), with a row for each fact and a column for each word."""
    language = as_language(language)
    return np.asarray(_from_counts(language.signals, language.signal_n, _given_fact))


def _disentanglement(counts: measures.Counts) -> jax.Array:
    return field_measures.positional_disentanglement(field_measures.joint_counts(counts))


def _given_fact(counts: measures.Counts) -> jax.Array:
    return counts.both / counts.facts


def _agreement(first: np.ndarray, second: np.ndarray) -> float:
    if len(first) != len(second):
        raise LanguageError(f"Languages of {len(first)} and {len(second)} meanings cannot be compared.")
    return float(np.mean(first == second))


def _count_measure(language: Any, measure: Any) -> float:
    language = as_language(language)
    return float(_from_counts(language.signals, language.signal_n, measure))


def _key(seed: int) -> jax.Array:
    return jax.random.key(np.uint32(whole("seed", seed, 0, structure.LARGEST_SEED)))


def _on_cpu() -> bool:
    return jax.default_backend() == "cpu"
