"""What an agent of the image model has learned, as pictures."""

from collections.abc import Callable

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from ilm_jax.analysis import pages
from ilm_jax.errors import SettingError
from ilm_jax.images.excerpts import real_examples
from ilm_jax.languages.language import codes_of, digits_of
from ilm_jax.languages.spoken import speaker_for
from ilm_jax.results.images import images_of
from ilm_jax.results.lineages import last_agent
from ilm_jax.results.selection import one_lineage

_PANEL_INCHES = 0.9
_MOST_CONTEXTS, _MOST_SYMBOLS = 256, 8
_CHANNELS = (3, 4)


def plot_images(result: xr.Dataset) -> pages.Page:
    """Some images, the last agent's signals for them, what it draws from those, and what each word means."""
    lineage = one_lineage(result, {})
    if (images := images_of(lineage)) is None:
        raise SettingError("These results are not of `model=image`, and have no images: use another `kind`.")
    if lineage["diverged"]:
        raise SettingError("This lineage diverged, so it has nothing to show: choose another.")
    agent = last_agent(lineage)
    speaker, weights = speaker_for(agent, None), dict(agent)

    def draw(words: np.ndarray) -> np.ndarray:
        assert speaker.draw is not None
        return speaker.draw(weights, codes_of(words.T, speaker.alphabet).astype(np.uint32))

    def say(codes: np.ndarray | None) -> np.ndarray:
        return digits_of(speaker.speak(weights, codes), speaker.signal_n, speaker.alphabet)

    examples = real_examples(images)
    signals, effects = say(examples), word_effects(draw, say(None), speaker.alphabet)
    columns = max(len(examples), min(speaker.signal_n, 16), 6)
    inches = min(_PANEL_INCHES, (pages.FULL_WIDTH - 0.4) / columns)
    heights = 2 * inches + 0.55, len(effects) * inches + 0.55
    figure, above, below = pages.split_page(columns * inches + 0.4, heights)

    title = f"Generation {lineage['last_generation'].item()}: images, signals, and what is drawn from those"
    seen, drawn = _gallery(above, title, ["seen", "drawn"], len(examples))
    for top, bottom, code, words, drawing in zip(seen, drawn, examples, signals, draw(signals), strict=True):
        _show(top, images.rows[code], images.shape, "gray")
        _show(bottom, drawing, images.shape, "gray")
        text = (" " * (speaker.alphabet > 10)).join(map(str, words))
        bottom.set_title(text, fontsize=min(8, 107 * inches / len(text)), family="monospace")

    symbols = ["1, not 0"] if speaker.alphabet == 2 else [f"symbol {i}" for i in range(len(effects))]
    in_colour = _picture(effects[0, 0], images.shape).ndim == 3
    colours = "mid-grey is no change" if in_colour else "red adds, blue removes"
    grid = _gallery(below, f"What each word does to the drawing: {colours}", symbols, speaker.signal_n)
    scaled = 0.5 + 0.5 * effects / max(abs(effects).max(), 1e-6)
    for (symbol, word), panel in np.ndenumerate(grid):
        _show(panel, scaled[symbol, word], images.shape, "RdBu_r")
        panel.set_title(f"word {word}" * (symbol == 0), fontsize=min(8, 130 / speaker.signal_n))
    return figure


def word_effects(draw: Callable[[np.ndarray], np.ndarray], signals: np.ndarray, alphabet: int) -> np.ndarray:
    """[symbol, word, pixel]: the mean change in the drawings when one word of these signals is set.

    A bit has one row, for 1 against 0. Any other symbol is compared with the mean of those shown.
    """
    signals = signals[np.random.default_rng(0).permutation(len(signals))[:_MOST_CONTEXTS]]
    places = np.arange(signals.shape[1])
    symbols = range(min(alphabet, _MOST_SYMBOLS))
    means = np.array([[draw(np.where(places == i, s, signals)).mean(0) for i in places] for s in symbols])
    return means[1:] - means[:1] if alphabet == 2 else means - means.mean(0)


def _gallery(figure: SubFigure, title: str, rows: list[str], columns: int) -> np.ndarray:
    figure.suptitle(title, fontsize="medium")
    grid = figure.subplots(len(rows), columns, squeeze=False, subplot_kw={"xticks": [], "yticks": []})
    for panel, label in zip(grid[:, 0], rows, strict=True):
        panel.set_ylabel(label, fontsize="small")
    return grid


def _show(panel: Axes, pixels: np.ndarray, shape: tuple[int, ...], colours: str) -> None:
    picture = _picture(pixels.clip(0, 1), shape)
    aspect = 1 if len(picture) > 1 else picture.shape[1] / 2
    panel.imshow(picture, colours, vmin=0, vmax=1, aspect=aspect, interpolation="nearest")


def _picture(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """[row, column] or [row, column, colour]. Colours may come first or last; other axes are stacked."""
    picture = pixels.reshape(shape).squeeze()
    if picture.ndim == 3 and picture.shape[0] in _CHANNELS and picture.shape[2] not in _CHANNELS:
        picture = np.moveaxis(picture, 0, -1)
    if picture.ndim == 3 and picture.shape[2] in _CHANNELS:
        return picture[..., :3]
    return picture.reshape(-1, picture.shape[-1] if picture.ndim else 1)
