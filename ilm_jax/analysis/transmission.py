"""Structure and error against generation, as studies of human transmission chains draw them."""

import pandas as pd
from matplotlib import colormaps

from ilm_jax.analysis import pages
from ilm_jax.errors import SettingError
from ilm_jax.languages.cells import in_time_order

_TITLES = {
    "transmission_error": "transmission error",
    "mantel_z": "structure (Mantel z)",
    "topographic_similarity": "topographic similarity",
}
# A normal deviate passes this one time in 20, so the line matches a one-sided `mantel_p` of 0.05.
_CHANCE_Z = 1.645
_MOST_NAMED = 10
_FAINT = {"marker": ".", "color": "0.3", "alpha": 0.3}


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
    chains = [", ".join(map(str, row)) for row in scores[chain_columns].to_numpy(object)]
    times, order = pd.to_numeric(scores[along].astype(str), errors="coerce"), in_time_order(scores[along])
    are_named = times.isna().any()
    places = order.codes if are_named else times
    margin = 0.05 * (places.max() - places.min()) or 0.5
    by_chain = scores.set_axis(places).groupby(pd.array(chains), sort=False)
    many = len(by_chain) > _MOST_NAMED
    figure, (row,) = pages.page(1, len(_TITLES))
    for panel, (measure, title) in zip(row, _TITLES.items(), strict=True):
        for number, (chain, values) in enumerate(by_chain[measure]):
            style = _FAINT if many else {"marker": "o", "color": colormaps["tab10"](number)}
            panel.plot(values.index, values, markersize=4, label=pages.text(chain), **style)
        panel.set(xlabel=pages.text(along), ylabel=title, xlim=(places.min() - margin, places.max() + margin))
        if are_named:
            pages.named_ticks(panel.xaxis, order.values.tolist(), 6)
        elif (times % 1 == 0).all():
            pages.whole_ticks(panel.xaxis, 6)
    row[0].set(ylim=(-0.03 * row[0].get_ylim()[1], None))
    row[1].axhline(_CHANCE_Z, color="0.5", linestyle=":", linewidth=1)
    if chain_columns and not many:
        pages.add_legend(row[-1], ", ".join(map(str, chain_columns)))
    return figure
