"""A language forming: as a page of snapshots, or as an animation."""

from collections.abc import Iterator

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from ilm_jax.analysis import pages
from ilm_jax.errors import SettingError
from ilm_jax.languages.language import Language, digits_of
from ilm_jax.languages.measures import fact_word_map
from ilm_jax.results.history import recorded_languages
from ilm_jax.results.selection import one_lineage

_COLUMNS, _MOST_SNAPSHOTS, _MOST_FRAMES = 6, 12, 100
_MOST_MEANINGS_DRAWN = 256


def plot_history(result: xr.Dataset) -> pages.Page:
    """Snapshots of one lineage's language, above which of its meanings each pupil kept.

    Saved as a GIF, the figure plays through the generations.
    """
    lineage = one_lineage(result, {})
    languages = recorded_languages(lineage)
    if not languages:
        raise SettingError("No generation of this lineage has been saved yet: let the run go on.")
    shown = _early_ones_first(list(languages), _MOST_SNAPSHOTS)
    rows = -(-len(shown) // _COLUMNS)
    figure, above, below = pages.split_page(pages.FULL_WIDTH, (1.35 * rows + 0.3, 1.8))
    grid = above.subplots(rows, -(-len(shown) // rows), squeeze=False, sharex=True, sharey=True)
    for panel in grid.flat[len(shown) :]:
        panel.set_axis_off()
    for panel, generation in zip(grid.flat, shown, strict=False):
        image = draw_fact_word_map(panel, languages[generation])
        panel.set_title(f"generation {generation}", fontsize="small")
        panel.label_outer()
    for panel in grid.flat[len(shown) - grid.shape[1] : len(shown)]:
        panel.set_xlabel("word")
        panel.tick_params(labelbottom=True)
    pages.add_colour_bar(image, grid, label=map_title(languages[shown[0]]), shrink=0.9)
    _draw_stability(below.subplots(), lineage, languages)
    for panel in figure.axes:
        pages.small_print(panel)
    figure.frames = lambda: _frames(languages)
    return figure


def draw_fact_word_map(panel: Axes, language: Language) -> AxesImage:
    """A compositional language has one strong cell in each row."""
    extent = (-0.5, language.signal_n - 0.5, language.n - 0.5, -0.5)
    colours = "PuOr_r" if language.is_binary else "Purples"
    image = panel.imshow(
        fact_word_map(language), colours, vmin=0, vmax=1, extent=extent, interpolation="nearest"
    )
    panel.set(xlabel="word", ylabel="fact")
    for axis in (panel.xaxis, panel.yaxis):
        pages.whole_ticks(axis, 4)
    return image


def map_title(language: Language) -> str:
    return "P(word = 1 | fact = 1)" if language.is_binary else "P(symbol | value)"


def by_generation(values: xr.DataArray) -> xr.DataArray:
    """Gives a selection of one generation its dimension back."""
    return values if "generation" in values.dims else values.expand_dims("generation")


def _draw_stability(panel: Axes, lineage: xr.Dataset, languages: dict[int, Language]) -> None:
    meanings = _some_meanings(next(iter(languages.values())))
    kept = by_generation(lineage["meaning_stability"]).sel(generation=list(languages)).isel(meaning=meanings)
    colours = colormaps["Reds_r"].with_extremes(bad="0.8")
    image = panel.pcolormesh(
        kept["generation"], meanings, kept.T, cmap=colours, vmin=0, vmax=1, shading="nearest", rasterized=True
    )
    panel.set(xlabel="generation", ylabel="meaning")
    panel.invert_yaxis()
    pages.whole_ticks(panel.xaxis, 8)
    panel.figure.colorbar(image, ax=panel, ticks=[0, 1]).set_ticklabels(["changed", "kept"])


def _frames(languages: dict[int, Language]) -> Iterator[Figure]:
    """One figure, drawn anew for each generation: the table of signals, beside its fact-by-word map."""
    first = next(iter(languages.values()))
    meanings = _some_meanings(first)
    figure, ((table_panel, map_panel),) = pages.page(1, 2, letters=False)
    table = table_panel.imshow(
        np.zeros((len(meanings), first.signal_n)),
        "Greys" if first.alphabet == 2 else "viridis",
        vmin=0,
        vmax=first.alphabet - 1,
        aspect="auto",
        interpolation="nearest",
        extent=(-0.5, first.signal_n - 0.5, len(first.signals) - 0.5, -0.5),
    )
    table_panel.set(xlabel="word", ylabel="meaning")
    pages.whole_ticks(table_panel.xaxis, 4)
    fact_map = draw_fact_word_map(map_panel, first)
    pages.add_colour_bar(fact_map, map_panel, label=map_title(first))
    for generation in _early_ones_first(list(languages), _MOST_FRAMES):
        language = languages[generation]
        table.set_data(digits_of(language.signals[meanings], language.signal_n, language.alphabet))
        fact_map.set_data(fact_word_map(language))
        figure.suptitle(f"generation {generation}", fontsize="medium")
        yield figure
        figure.set_layout_engine("none")


def _some_meanings(language: Language) -> np.ndarray:
    count = len(language.signals)
    return np.linspace(0, count - 1, min(count, _MOST_MEANINGS_DRAWN)).round().astype(int)


def _early_ones_first(generations: list[int], most: int) -> list[int]:
    """At most so many, spaced more and more widely, since a language changes most at the start."""
    if len(generations) <= most:
        return generations
    places = np.arange(most) + (len(generations) - most) * np.linspace(0, 1, most) ** 6
    return [generations[place] for place in places.round().astype(int)]
