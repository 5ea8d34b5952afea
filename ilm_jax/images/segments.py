"""The authors' own measure of compositionality, which looks only at the glyphs with one lit segment."""

import functools
import itertools
from typing import TypeVar

import jax
import numpy as np
from jaxtyping import Array

from ilm_jax.images.glyphs import SEGMENTS

Numbers = TypeVar("Numbers", Array, np.ndarray)

ONE_SEGMENT_GLYPHS = 2 ** np.arange(len(SEGMENTS), dtype=np.uint32)
SIGNAL_LENGTHS = range(len(SEGMENTS), 17)
"""It tries every choice of seven words, and there are 11,440 among sixteen."""
_RANDOM_MATRICES, _AT_ONCE = 4000, 100


def segment_compositionality(bits: Numbers) -> Numbers:
    """From [..., segment, word] bits: 1 if each segment has a word of its own.

    Each word that is mostly 1 is flipped. Seven words then score the mean of 1 / sum over their rows and
    columns, with 0 for a sum of 0, and the best seven count.

    >>> float(segment_compositionality(np.eye(7, 9)))
    1.0
    """
    xp = bits.__array_namespace__()
    segments, words = bits.shape[-2:]
    marks = xp.where(2 * bits.sum(-2, keepdims=True) > segments, 1 - bits, bits).astype(np.float32)
    choices: np.ndarray = _choices(words, segments)

    def inverse(sums: Numbers) -> Numbers:
        return xp.where(sums > 0, 1 / xp.maximum(sums, 1), 0)

    with jax.default_matmul_precision("highest"):  # A GPU would round these products.
        rows = inverse(marks @ xp.broadcast_to(choices, (*bits.shape[:-2], *choices.shape))).sum(-2)
        columns = xp.einsum("...w,wc->...c", inverse(marks.sum(-2)), choices)
    return (rows + columns).max(-1) / (2 * segments)


@functools.cache
def random_score(words: int) -> float:
    """The mean for random signals of this length, which the authors correct by."""
    shape = (_RANDOM_MATRICES // _AT_ONCE, _AT_ONCE, len(SEGMENTS), words)
    scores = list(map(segment_compositionality, np.random.RandomState(0).randint(2, size=shape)))
    # Its standard error is 0.001, and its last bits would differ between machines.
    return round(float(np.mean(scores, dtype=np.float64)), 3)


@functools.cache
def _choices(words: int, count: int) -> np.ndarray:
    """[word, choice]: 1 where a choice takes a word."""
    chosen = np.array(list(itertools.combinations(range(words), count)))
    return np.eye(words, dtype=np.float32)[chosen].sum(1).T
