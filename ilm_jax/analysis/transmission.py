"""Structure and error against generation, as studies of human transmission chains draw them."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.ticker import MaxNLocator

from ilm_jax.analysis import pages, panels
from ilm_jax.errors import SettingError
from ilm_jax.languages.cells import ranks

_TITLES = {
    "transmission_error": "transmission error",
    "mantel_z": "structure (Mantel z)",
    "topographic_similarity": "topographic similarity",
}
# A normal deviate passes this one time in 20, so the line matches a one-sided `mantel_p` of 0.05.
_CHANCE_Z = 1.645
_MOST_NAMED = 10


def plot_scores(scores: pd.DataFrame, along: str | None = None) -> pages.Page:
    """Draws what `score` returned with `along`, or some rows of it, with a line for each chain.

    Args:
        along: The column of generations, for scores that were saved and read again.
    """
    along = along or scores.attrs.get("along")
    if scores.empty or not {along, "size", *_TITLES} <= set(scores.columns):
        raise SettingError("This figure needs scores that were made with `along`, and that column's name.")
    # The groups' columns come before the first measure.
    chain_columns = [name for name in scores.columns[: list(scores.columns).index("size")] if name != along]
    times = pd.to_numeric(scores[along].astype(str), errors="coerce")
    names = [] if times.notna().all() else _in_order(scores[along])
    if names:
        times = scores[along].astype(object).map({name: place for place, name in enumerate(names)})
    labels = [", ".join(map(str, row)) for row in scores[chain_columns].to_numpy(object)]
    chains = dict.fromkeys(labels)
    many = len(chains) > _MOST_NAMED
    figure, (row,) = pages.page(1, len(_TITLES))
    for panel, (measure, title) in zip(row, _TITLES.items(), strict=True):
        for number, (label, values) in enumerate(scores[measure].groupby(np.array(labels), sort=False)):
            panel.plot(
                times[np.array(labels) == label],
                values,
                marker="." if many else "o",
                markersize=4,
                color="0.3" if many else colormaps["tab10"](number),
                alpha=0.3 if many else 1,
                label=panels.text(label),
            )
        panel.set(xlabel=panels.text(along), ylabel=title)
        if names:
            places = range(0, len(names), -(-len(names) // 6))
            panel.set_xticks(places, [panels.text(names[place]) for place in places])
        elif (times % 1 == 0).all():
            panel.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    row[0].set(xlim=row[1].get_xlim(), ylim=(-0.03 * row[0].get_ylim()[1], None))
    row[1].axhline(_CHANCE_Z, color="0.5", linestyle=":", linewidth=1)
    if chain_columns and not many:
        title = panels.text(", ".join(map(str, chain_columns)))
        pages.add_legend(row[-1], title)
    return figure


def _in_order(times: pd.Series) -> list[object]:
    present = list(times.unique())
    if isinstance(times.dtype, pd.CategoricalDtype) and times.cat.ordered:
        return [name for name in times.cat.categories if name in present]
    codes = ranks([str(name) for name in present])
    return [present[place] for place in np.argsort(codes)]
