"""The measures of a whole language: a `Language` or, if it is binary, 2^n signals or rows of bits.

All are raw, without the bias correction.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np

from ilm_jax.compiling import compiler
from ilm_jax.errors import LanguageError
from ilm_jax.iterated import measures
from ilm_jax.iterated.chain import Chain
from ilm_jax.iterated.fast.counting import Counts, count_pairs
from ilm_jax.iterated.fast.tables import every_code
from ilm_jax.iterated.networks import Agent
from ilm_jax.iterated.spaces import Symbols, strings
from ilm_jax.iterated.variants import field_measures
from ilm_jax.languages.disentanglement import by_counts
from ilm_jax.languages.language import Language, LanguageLike, as_language
from ilm_jax.languages.spoken import understood
from ilm_jax.languages.structure import Comparison
from ilm_jax.languages.utterances import utterances_of

_expressivity = compiler.jit(measures.expressivity, ("signal_space",))
_from_counts = compiler.jit(
    lambda signals, spaces, measure: measure(count_pairs(every_code(spaces[0]), signals, *spaces)),
    ("spaces", "measure"),
)


class MantelTest(NamedTuple):
    topographic_similarity: float
    p_value: float


def expressivity(language: LanguageLike) -> float:
    """Distinct signals over the number of meanings (Eq. 9).

    >>> expressivity([0, 0, 1, 3])
    0.75
    """
    language = as_language(language)
    return float(_expressivity(language.signals, _spaces(language)[1]))


def compositionality(language: LanguageLike) -> float:
    """Eq. 12-14. A permutation of the facts with any flips scores 1, and a constant language 1 / n.

    >>> compositionality([0b01, 0b11, 0b00, 0b10]), compositionality([0, 0, 0, 0])
    (1.0, 0.5)
    """
    return _count_measure(language, measures.compositionality)


def simple_compositionality(language: LanguageLike) -> float:
    """Eq. 11. One word may serve many facts, so a constant language scores 1.

    >>> simple_compositionality([0, 0, 0, 0])
    1.0
    """
    return _count_measure(language, measures.simple_compositionality)


def positional_disentanglement(language: LanguageLike) -> float:
    """How far each word tells of one fact only. A constant language scores 0, and one with one fact NaN.

    >>> positional_disentanglement([0b00, 0b01, 0b11, 0b10])  # (a, b) -> (a, a xor b)
    0.5
    """
    language = as_language(language)
    return _count_measure(language, field_measures.positional_disentanglement) if language.n > 1 else np.nan


def bag_of_symbols_disentanglement(language: LanguageLike) -> float:
    """How far each symbol's count in a signal tells of one fact only, wherever the symbol stands.

    >>> bag_of_symbols_disentanglement(Language([[0, 2], [3, 0], [2, 1], [1, 3]], alphabet=4))
    1.0
    """
    language = as_language(language)
    return float(by_counts(utterances_of(language), [np.arange(len(language.signals))])[0])


def topographic_similarity(language: LanguageLike, seed: int = 0) -> float:
    """Spearman's correlation of Hamming distances, over pairs of meanings. A constant language scores 0.

    Above n = 12, the pairs are a seeded sample.

    >>> round(topographic_similarity([0, 1, 2, 3]), 6)
    1.0
    """
    language = as_language(language)
    return Comparison(utterances_of(language), seed=seed).similarity(np.arange(len(language.signals)))


def mantel_test(language: LanguageLike, permutations: int = 999, seed: int = 0) -> MantelTest:
    """Topographic similarity, with its one-sided p-value against signals dealt at random.

    Both are those that `score` gives. Above n = 10, the p-value is of a seeded sample of 1,024 meanings.
    """
    language = as_language(language)
    comparison = Comparison(utterances_of(language), permutations=permutations, seed=seed)
    test = comparison.structure(np.arange(len(language.signals)))
    return MantelTest(test.topographic_similarity, test.mantel_p)


def stability(first: LanguageLike, second: LanguageLike) -> float:
    """The share of meanings to which two languages give the same signal.

    >>> stability([0, 1, 2, 3], [0, 1, 3, 2])
    0.5
    """
    return _agreement(as_language(first).signals, as_language(second).signals)


def intelligibility(
    language: LanguageLike, listener: Agent | LanguageLike, model: Chain | None = None
) -> float:
    """Eq. 8: the share of meanings that a listener recovers from a language's signals.

    The listener is an agent with a decoder, or a table of the meaning that it takes from each signal.

    >>> intelligibility([0, 0, 3, 2], [0, 1, 3, 2])
    0.75
    """
    language = as_language(language)
    if isinstance(listener, dict):
        recovered = understood(language, listener, model)
    else:
        table = listener.signals if isinstance(listener, Language) else np.asarray(listener)
        table = as_language(table).signals if table.ndim != 1 else table
        if len(table) <= language.signals.max():
            signals = language.alphabet**language.signal_n
            raise LanguageError(f"The listener's table needs a meaning for each of {signals} signals.")
        recovered = table[language.signals]
    return _agreement(recovered, np.arange(len(recovered)))


def fact_word_map(language: LanguageLike) -> np.ndarray:
    """P(word = 1 given fact = 1), with a row for each fact and a column for each word.

    A many-valued language has a row for each value of each fact, and a column for each symbol of each word.
    """
    language = as_language(language)
    counts = np.asarray(_from_counts(language.signals, _spaces(language), jax.numpy.asarray))
    given_value = (counts / counts.sum(3, keepdims=True)).astype(np.float32)
    return (
        given_value[:, 1, :, 1]
        if language.is_binary
        else given_value.reshape(language.n * language.values, -1)
    )


def _spaces(language: Language) -> tuple[Symbols, Symbols]:
    return strings(language.n, language.values), strings(language.signal_n, language.alphabet)


def _agreement(first: np.ndarray, second: np.ndarray) -> float:
    if len(first) != len(second):
        raise LanguageError(f"Languages of {len(first)} and {len(second)} meanings cannot be compared.")
    return float(np.mean(first == second))


def _count_measure(language: LanguageLike, measure: Callable[[Counts], jax.Array]) -> float:
    language = as_language(language)
    return float(_from_counts(language.signals, _spaces(language), measure))
