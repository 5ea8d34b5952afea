"""The 128 glyphs of a seven-segment display, and noisy copies of them."""

import functools
import itertools

import numpy as np

from ilm_jax.images.data import Images

SIDE, COPIES = 28, 100
SEGMENTS = {
    "top": np.s_[2:6, 6:22],
    "upper left": np.s_[6:12, 2:6],
    "upper right": np.s_[6:12, 22:26],
    "middle": np.s_[12:16, 6:22],
    "lower left": np.s_[16:22, 2:6],
    "lower right": np.s_[16:22, 22:26],
    "bottom": np.s_[22:26, 6:22],
}
"""Each is a fact. These are its rows and columns."""
_FINER = 2
_GREY_LEVELS = 255
_SEED = 0


class Glyphs(Images):
    """Each copy is dimmed, turned about its centre and moved. The clean glyphs are the prototypes.

    Args:
        dimming: The mean of the exponentially distributed share of brightness that is lost.
        shift: The standard deviation of the move along each axis, in pixels.
        rotation: The standard deviation of the turn, in radians.
    """

    shape = (SIDE, SIDE)
    facts = np.array(list(itertools.product((0, 1), repeat=len(SEGMENTS))), np.uint8)
    counts = np.full(len(facts), COPIES)

    def __init__(self, dimming: float, shift: float, rotation: float):
        self._noise = dimming, shift, rotation

    @property
    def rows(self) -> np.ndarray:
        # Drawn only when needed, since a scan may name many levels of noise.
        return _draw_rows(*self._noise)


@functools.lru_cache(maxsize=4)
def _draw_rows(dimming: float, shift: float, rotation: float) -> np.ndarray:
    # NumPy promises never to change this generator's numbers.
    random, count = np.random.RandomState(_SEED), len(Glyphs.facts)
    rows = np.empty((count + count * COPIES, SIDE**2), np.float32)
    for number, lit in enumerate(Glyphs.facts):
        glyph = clean_glyph(lit)
        brightness = np.maximum(0, 1 - dimming * random.standard_exponential(COPIES))
        angles, moves = random.normal(0, rotation, COPIES), random.normal(0, shift, (COPIES, 2))
        copies = brightness[:, None, None] * displaced(glyph, angles, moves)
        # Whole grey levels hide the last bits of a sine, which differ between machines.
        copies = np.rint(copies * _GREY_LEVELS) / _GREY_LEVELS
        rows[number], rows[count + number * COPIES :][:COPIES] = glyph.ravel(), copies.reshape(COPIES, -1)
    rows.flags.writeable = False
    return rows


def clean_glyph(lit: np.ndarray) -> np.ndarray:
    glyph = np.zeros((SIDE, SIDE))
    for area, is_lit in zip(SEGMENTS.values(), lit, strict=True):
        glyph[area] = is_lit
    return glyph


def displaced(glyph: np.ndarray, angles: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Copies that are turned and then moved: interpolated on a finer grid, and averaged down."""
    from scipy import ndimage  # Importing it takes a fifth of a second.

    fine = glyph.repeat(_FINER, 0).repeat(_FINER, 1)
    centre = np.full(2, (len(fine) - 1) / 2)
    copies = np.empty((len(angles), *fine.shape))
    for copy, cosine, sine, move in zip(copies, np.cos(angles), np.sin(angles), moves, strict=True):
        back = np.array([[cosine, sine], [-sine, cosine]])
        ndimage.affine_transform(fine, back, centre - back @ (centre + _FINER * move), output=copy, order=1)
    parts = itertools.product(range(_FINER), repeat=2)
    return np.mean([copies[:, down::_FINER, across::_FINER] for down, across in parts], 0)
