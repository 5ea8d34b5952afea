"""A data set of images, grouped by the meaning that each is an example of."""

import functools
import hashlib
import math
import numbers
import unicodedata
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ilm_jax.errors import SettingError
from ilm_jax.languages import cells
from ilm_jax.languages.options import Reading

MOST_FACTS, MOST_VALUES = 32, 256
MOST_PROTOTYPE_PIXELS = 2**24
"""Results keep the prototypes, so that their agents can speak without the data."""


class Images:
    """Images, each with its facts. Those with the same facts are examples of one meaning.

    Args:
        images: One image of any shape for each place along the first axis, in [0, 1] or as uint8 up to
            255. If uint8 images hold only 0 and 1, they are masks, and 1 is white.
        facts: A row of whole numbers or words for each image, or just one. The values of each fact are
            numbered from 0 in sorted order, and so are the meanings, with the first fact highest.
        prototypes: An image for each meaning, in that order. By default, the mean of its examples.
        case: "ignore" or "keep", if two of a fact's words differ only in case or width.

    >>> data = Images([[0, 1], [1, 0], [0, 0]], facts=["up", "down", "up"])
    >>> data.facts.tolist(), data.counts.tolist(), data.prototypes.tolist()
    ([[0], [1]], [1, 2], [[1.0, 0.0], [0.0, 0.5]])
    """

    facts: np.ndarray
    """[meaning, fact]"""
    counts: np.ndarray
    """How many examples each meaning has."""
    shape: tuple[int, ...]
    """Of one image."""
    source: str | None = None
    """The file that they were read from, if any."""

    def __init__(
        self,
        images: ArrayLike,
        facts: ArrayLike,
        prototypes: ArrayLike | None = None,
        *,
        case: str | None = None,
    ):
        images = _checked_images("images", images)
        numbered = _numbered_facts(facts, len(images), Reading.of(case=case).case)
        self.shape = images.shape[1:]
        self.facts, meanings, self.counts = np.unique(
            numbered, axis=0, return_inverse=True, return_counts=True
        )
        if len(self.facts) * self.width > MOST_PROTOTYPE_PIXELS:
            raise SettingError(
                f"{len(self.facts):,} meanings of {self.width:,} pixels are too many: their prototypes may "
                f"have {MOST_PROTOTYPE_PIXELS:,} pixels in all. Use fewer facts, or smaller images."
            )
        if prototypes is not None:
            prototypes = _checked_images("prototypes", prototypes)
            if prototypes.shape != (shape := (len(self.facts), *self.shape)):
                raise SettingError(
                    f"The prototypes have the shape {prototypes.shape}, and {shape} is needed: give one "
                    "image for each distinct row of facts, in sorted order, or leave them out."
                )
        self._rows = np.empty((len(self.facts) + len(images), self.width), np.float32)
        for meaning, members in enumerate(
            np.split(np.argsort(meanings, stable=True), self.counts.cumsum()[:-1])
        ):
            examples = self._rows[self.starts[meaning] :][: len(members)]
            examples[:] = _as_rows(images[members])
            given = examples if prototypes is None else _as_rows(prototypes[meaning, None])
            self._rows[meaning] = given.mean(0, np.float64)
        self._rows.flags.writeable = False

    @property
    def rows(self) -> np.ndarray:
        """Every image as a row of pixels: the prototypes, and then the examples of each meaning in turn."""
        return self._rows

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def starts(self) -> np.ndarray:
        """The row of each meaning's first example."""
        return len(self.facts) + self.counts.cumsum() - self.counts

    @property
    def prototypes(self) -> np.ndarray:
        return self.rows[: len(self.facts)].reshape(-1, *self.shape)

    @functools.cached_property
    def _digest(self) -> str:
        digest = hashlib.sha256(repr((self.shape, self.facts.shape)).encode())
        for array in (self.facts, self.counts.astype("<i8"), self.rows):
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Images) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __repr__(self) -> str:
        return f"images {self._digest}"


def _checked_images(name: str, given: ArrayLike) -> np.ndarray:
    images = _array(name, given)
    if images.dtype.kind not in "biuf" or images.ndim < 2 or not images.size:
        raise SettingError(
            f"The {name} are {images.dtype} of shape {images.shape}: give an array of numbers, with one "
            "image for each place along its first axis."
        )
    pixels = tuple(range(1, images.ndim))
    lowest, highest = images.min(pixels), images.max(pixels)
    for place in np.flatnonzero(~np.isfinite(lowest) | ~np.isfinite(highest))[:1]:
        raise SettingError(f"{name}[{place}] holds a NaN or an infinity: mend that image, or remove it.")
    if images.dtype != np.uint8 and (lowest.min() < 0 or highest.max() > 1):
        raise SettingError(
            f"The {name} are {images.dtype} from {lowest.min():g} to {highest.max():g}: scale them to "
            "[0, 1], or give them as uint8."
        )
    is_mask = images.dtype == np.uint8 and highest.max() <= 1
    return images.view(bool) if is_mask else images


def _as_rows(images: np.ndarray) -> np.ndarray:
    rows = images.reshape(len(images), -1)
    return rows / np.float32(255) if rows.dtype == np.uint8 else rows


def _numbered_facts(given: ArrayLike, count: int, case: str | None) -> np.ndarray:
    facts = _array("facts", given)
    facts = np.array(facts.tolist(), object) if facts.dtype.names else facts
    facts = facts[:, None] if facts.ndim == 1 else facts
    if facts.ndim != 2 or len(facts) != count or not 1 <= facts.shape[1] <= MOST_FACTS:
        raise SettingError(
            f"There are {count:,} images, and the facts have the shape {np.shape(given)}: give a row of "
            f"1 to {MOST_FACTS} facts for each image."
        )
    return np.column_stack([_numbered(column.tolist(), fact, case) for fact, column in enumerate(facts.T)])


def _numbered(column: list[object], fact: int, case: str | None) -> np.ndarray:
    """Each image's place among one fact's distinct values."""
    values = [_fact_value(cell, image) for image, cell in enumerate(column)]
    if len({isinstance(value, str) for value in values}) > 1:
        raise SettingError(f"facts[:, {fact}] mixes numbers and words: make it all of one kind.")
    if isinstance(values[0], str) and all(values):
        words = cells.levels(pd.Series(values, pd.RangeIndex(len(values), name="row"), object, "fact"), case)
        values = words.values.iloc[words.codes].tolist()
    distinct, places = np.unique(values, return_inverse=True)
    if not 2 <= (count := len(distinct)) <= MOST_VALUES:
        raise SettingError(
            f"facts[:, {fact}] takes {count:,} value{'s' * (count > 1)}, and a fact needs 2 to "
            f"{MOST_VALUES}: drop that column{', or group its values' * (count > 1)}."
        )
    return places.astype(np.uint8)


def _fact_value(cell: object, image: int) -> Any:
    """As in a table of words, text is one value however it was spaced or its accents were typed."""
    if isinstance(cell, bytes):
        cell = cell.decode(errors="surrogateescape")
    if isinstance(cell, str):
        return unicodedata.normalize("NFC", cell.strip())
    if isinstance(cell, numbers.Real | np.bool_) and math.isfinite(cell):
        return cell
    raise SettingError(
        f"facts[{image}] holds a NaN, an infinity, or neither a number nor a word: "
        "fill it in, or remove its image."
    )


def _array(name: str, given: ArrayLike) -> np.ndarray:
    try:
        return np.asarray(given)
    except ValueError:
        raise SettingError(f"The {name} differ in size: make them all alike.") from None
