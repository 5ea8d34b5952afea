"""Filling in the image model's defaults, and refusing what is impossible, with the remedy."""

from typing import TYPE_CHECKING

import numpy as np

from ilm_jax.errors import SettingError
from ilm_jax.images.data import Images
from ilm_jax.images.segments import SIGNAL_LENGTHS
from ilm_jax.iterated.checks import setting_checks
from ilm_jax.iterated.checks.setting_checks import MOST_EXAMPLES, Settled, or_default
from ilm_jax.iterated.variants.origins import GivenLanguage
from ilm_jax.settings.declaring import impossible, real, whole

if TYPE_CHECKING:
    from ilm_jax.images.model import ImageModel

_GLYPH_NOISE = {"dimming": (0.03, 1.0), "shift": (0.4, 28.0), "rotation": (0.05, 2 * np.pi)}
"""Each one's default, and its limit."""
_SIGNAL_N, _HIDDEN, _RATE_DECAY = 10, 128, 0.95
_SHARE_TAUGHT, _PAIRS_FOR_A_MEANING, _AUTO_RATIO = 40 / 128, 10, 3
_MODULES = ("image_encoder", "image_decoder")


def glyph_noise(chain: "ImageModel") -> dict[str, float]:
    return {
        name: real(name, or_default(getattr(chain, name), default), 0, most)
        for name, (default, most) in _GLYPH_NOISE.items()
    }


def _meanings(chain: "ImageModel") -> Settled:
    if chain.images is not None and not isinstance(chain.images, Images):
        raise SettingError(
            f"`images` cannot be a {type(chain.images).__name__}: pass Images(images, facts), "
            "or read_images(path)."
        )
    for name in _GLYPH_NOISE:
        if chain.images and getattr(chain, name) is not None:
            raise SettingError(f"`{name}` makes the glyphs noisy, and your `images` replace them: drop it.")
    space = chain.meaning_space
    sizes = {"n": space.length, "values": space.base}
    for name, size in sizes.items():
        if getattr(chain, name) not in (None, size):
            raise impossible(name, getattr(chain, name), f"{size}, as the images' facts have, or drop it")
    is_given = isinstance(chain.initial, GivenLanguage)
    if is_given and space.size < space.base**space.length:
        raise SettingError(
            "The language in `initial` has a signal for every combination of facts, and the `images` lack "
            "some: use `initial=random`."
        )
    words = {} if is_given else {"signal_n": _SIGNAL_N, "alphabet": 2}
    words = {name: or_default(getattr(chain, name), default) for name, default in words.items()}
    return {**sizes, **words, **({} if chain.images else glyph_noise(chain))}


def _lessons(chain: "ImageModel") -> Settled:
    counts, by_frequency = chain.meaning_space.data.counts, chain.draws_by_frequency()
    default = max(1, round(_SHARE_TAUGHT * len(counts)))
    most = MOST_EXAMPLES if by_frequency else len(counts)
    bottleneck = whole("bottleneck", or_default(chain.bottleneck, default), 1, most, " meanings")
    pairs = or_default(chain.pairs, _PAIRS_FOR_A_MEANING * bottleneck)
    pairs = whole("pairs", pairs, bottleneck, MOST_EXAMPLES, ", which is at least the `bottleneck`")
    # However the meanings fall, they must have enough images between them.
    fewest = int(bottleneck * counts.min() if by_frequency else np.sort(counts)[:bottleneck].sum())
    if pairs > fewest:
        raise SettingError(
            f"There are too few examples: a tutor names {pairs:,} images of {bottleneck:,} meanings, which "
            f"may have only {fewest:,} between them. Use `pairs={fewest}` or fewer, or add images."
        )
    most = MOST_EXAMPLES if by_frequency else min(int(counts.sum()), MOST_EXAMPLES)
    auto_size = or_default(chain.auto_size, min(_AUTO_RATIO * pairs, most))
    return {
        "bottleneck": bottleneck,
        "pairs": pairs,
        "auto_size": whole("auto_size", auto_size, 1, most, " images"),
        "auto_steps": whole("auto_steps", chain.auto_steps, 0, setting_checks.MOST_AUTO_STEPS),
    }


def _architecture(chain: "ImageModel") -> Settled:
    for name in ("encoder", "decoder"):
        if getattr(chain, name) is not None:
            raise SettingError(f"The image model has no single {name}: pass the module as image_{name}.")
    defaults = dict.fromkeys(("thought", "word_hidden"), chain.signal_space.width)
    if len(setting_checks.own_modules(chain, *_MODULES)) < len(_MODULES):
        defaults["hidden"] = _HIDDEN
    elif chain.hidden is not None:
        raise SettingError("`hidden` would do nothing, since both image networks are your modules: drop it.")
    widths = {name: or_default(getattr(chain, name), default) for name, default in defaults.items()}
    return {name: whole(name, width, 1, setting_checks.WIDEST) for name, width in widths.items()}


def _rate_decay(chain: "ImageModel") -> Settled:
    """A schedule, or an optimiser with its rate built in, leaves no rate to decay."""
    return {} if chain.learning_rate is None else {"rate_decay": or_default(chain.rate_decay, _RATE_DECAY)}


IN_ORDER = setting_checks.IN_ORDER | {
    "meanings": _meanings,
    "lessons": _lessons,
    "architecture": _architecture,
    "rate_decay": _rate_decay,
}


def has_segment_score(chain: "ImageModel") -> bool:
    return chain.images is None and chain.alphabet == 2 and chain.signal_n in SIGNAL_LENGTHS


def notes(chain: "ImageModel") -> tuple[str, ...]:
    if chain.images or has_segment_score(chain):
        return ()
    shortest, longest = SIGNAL_LENGTHS[0], SIGNAL_LENGTHS[-1]
    return (f"segment_compositionality is recorded only for signals of {shortest} to {longest} bits.",)
