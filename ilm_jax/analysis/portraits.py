"""Figures of what happens inside a lineage: its learning, its language, its categories."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from ilm_jax.analysis import pages
from ilm_jax.analysis.history import by_generation, draw_fact_word_map, map_title, plot_history
from ilm_jax.analysis.images import plot_images
from ilm_jax.category.game import Population
from ilm_jax.errors import SettingError
from ilm_jax.languages.language import as_language
from ilm_jax.results.history import language_at
from ilm_jax.results.lineages import populations
from ilm_jax.results.selection import one_point

_MOST_PROTOTYPES = 5000
_MOST_CURVES = 100


def plot_languages(languages: Mapping[str, Any]) -> pages.Page:
    """A fact-by-word map of each titled language. A compositional one has one strong cell in each row."""
    figure, (row,) = pages.page(1, len(languages))
    for panel, (title, language) in zip(row, languages.items(), strict=True):
        image = draw_fact_word_map(panel, as_language(language))
        panel.set_title(pages.text(title), fontsize="small")
    pages.add_colour_bar(image, row, label=map_title(as_language(language)))
    return figure


def plot_populations(populations: Mapping[str, Population]) -> pages.Page:
    """Each titled population's prototypes, in their own colours. Only three dimensions are drawn."""
    figure = pages.Page(figsize=(3.5 * len(populations), 3.5), layout="constrained")
    # Negations can push a prototype out of the cube.
    coordinates = np.concatenate([np.ravel(population.prototypes) for population in populations.values()])
    limits, ticks = (min(0, coordinates.min()), max(1, coordinates.max())), [0, 0.5, 1]
    for place, (title, population) in enumerate(populations.items(), 1):
        prototypes = np.asarray(population.prototypes)
        points = prototypes.reshape(-1, prototypes.shape[-1])[:_MOST_PROTOTYPES, :3]
        points = np.pad(points, [(0, 0), (0, 3 - points.shape[1])], constant_values=0.5)
        panel: Any = figure.add_subplot(1, len(populations), place, projection="3d")
        panel.scatter(*points.T, c=points.clip(0, 1), s=7, depthshade=False, linewidths=0)
        panel.set(xticks=ticks, yticks=ticks, zticks=ticks, xlim=limits, ylim=limits, zlim=limits)
        panel.set(title=pages.text(title), xlabel="red", ylabel="green", zlabel="blue")
        pages.small_print(panel)
        panel.zaxis.label.set_fontsize(panel.xaxis.label.get_fontsize())
        panel.zaxis.labelpad = 4
        panel.set_box_aspect((1, 1, 1), zoom=0.85)
    return figure


def _plot_loss(result: xr.Dataset) -> pages.Page:
    if "loss" not in result:
        raise SettingError("These results have no losses to plot: choose another `kind`.")
    loss = by_generation(one_point(result, {})["loss"].mean("replicate"))
    loss = loss.dropna("network", how="all").dropna("generation", how="all")
    if not loss.size:
        raise SettingError("No pupil has finished training, so there are no losses to plot yet.")
    loss = loss.isel(generation=slice(None, None, -(-loss.sizes["generation"] // _MOST_CURVES)))
    figure, (row,) = pages.page(1, loss.sizes["network"])
    shades = ScalarMappable(Normalize(1, result["generation"].max().item()), colormaps["coolwarm"])
    for panel, network in zip(row, loss["network"].values, strict=True):
        for curve in loss.sel(network=network):
            panel.plot(curve["epoch"], curve, color=shades.to_rgba(curve["generation"].item()), linewidth=1)
        panel.set_title(pages.text(network).replace("_", " "), fontsize="small")
        panel.set(xlabel="epoch", ylabel="loss per example", ylim=(0, None))
        pages.whole_ticks(panel.xaxis)
    pages.add_colour_bar(shades, row, label="generation")
    figure.note("Each line is one generation's mean over replicates.")
    return figure


def _when(result: xr.Dataset) -> str:
    is_chosen = "generation" in result.coords and "generation" not in result.dims
    return f"generation {result['generation'].item()}" if is_chosen else "last generation"


KINDS: dict[str, Callable[[xr.Dataset], pages.Page]] = {
    "loss": _plot_loss,
    "language": lambda result: plot_languages({_when(result): language_at(result)}),
    "history": plot_history,
    "images": plot_images,
    "cube": lambda result: plot_populations(dict(zip(("before", "after"), populations(result), strict=True))),
}
