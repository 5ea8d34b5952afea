"""A figure at the size at which a journal prints it, and the lettering that all figures share."""

import io
import string
import textwrap
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.cm import ScalarMappable
from matplotlib.figure import Figure, SubFigure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import MaxNLocator

TRUE_TYPE: dict[Any, int] = {"pdf.fonttype": 42, "ps.fonttype": 42}
"""Journals refuse the Type 3 fonts that matplotlib would embed."""
FULL_WIDTH, _COLUMN_WIDTH, _ROW_HEIGHT = 7.0, 3.4, 1.95
"""In inches."""
_LETTERS_TO_AN_INCH = 17


class Page(Figure):
    """A figure that shows itself in a notebook, without pyplot's global state."""

    frames: Callable[[], Iterator[Figure]] | None = None
    """If it can be saved as an animation, its frames."""
    notes: tuple[str, ...] = ()

    def note(self, sentence: str) -> None:
        """Adds a sentence to the footnote, unless it is there already."""
        if sentence not in self.notes:
            self.notes += (sentence,)
            width = int(_LETTERS_TO_AN_INCH * self.get_figwidth())
            self.supxlabel(textwrap.fill(" ".join(self.notes), width), fontsize=7, color="0.25")

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with matplotlib.rc_context(TRUE_TYPE):
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        return as_png(self)


def as_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=120)
    return buffer.getvalue()


def page(rows: int, columns: int, letters: bool = True) -> tuple[Page, np.ndarray]:
    """A grid of plain panels. One column fills a journal's column, and two or three its page."""
    width = _COLUMN_WIDTH if columns == 1 else FULL_WIDTH * max(1, columns / 3)
    height = (_ROW_HEIGHT if columns > 2 else 1.15 * _ROW_HEIGHT) * rows + 0.45
    figure = Page(figsize=(width, height), layout=ConstrainedLayoutEngine(wspace=0.05))
    panels = figure.subplots(rows, columns, squeeze=False)
    for panel in panels.flat:
        panel.spines[["top", "right"]].set_visible(False)
        small_print(panel)
    if letters and panels.size > 1:
        for letter, panel in zip(string.ascii_uppercase, panels.flat, strict=False):
            panel.annotate(letter, (0, 1), (-24, 6), "axes fraction", "offset points", weight="bold", size=10)
    return figure, panels


def split_page(width: float, heights: tuple[float, float]) -> tuple[Page, SubFigure, SubFigure]:
    """A page with an upper and a lower part, in inches."""
    figure = Page(figsize=(width, sum(heights)), layout="constrained")
    above, below = figure.subfigures(2, squeeze=False, height_ratios=heights).flat
    return figure, above, below


def small_print(panel: Axes) -> None:
    panel.tick_params(labelsize=7.5, length=2.5)
    for label in (panel.xaxis.label, panel.yaxis.label):
        label.set_fontsize(8.5)


def text(value: Any) -> str:
    """A label that matplotlib will neither read as mathematics nor hide from a legend."""
    label = f"{value:g}" if isinstance(value, float) else str(value)
    return (" " * label.startswith("_") + label).replace("$", r"\$")


def whole_ticks(axis: Axis, most: int = 5) -> None:
    axis.set_major_locator(MaxNLocator(most, integer=True, steps=[1, 2, 2.5, 5, 10]))


def named_ticks(axis: Axis, names: Sequence[Any] | np.ndarray, most: int) -> None:
    """Labels the places 0, 1, 2 and so on, or as many as fit."""
    places = range(0, len(names), -(-len(names) // most))
    axis.set_ticks(places, [text(names[place]) for place in places])


def add_colour_bar(colours: ScalarMappable, beside: Axes | np.ndarray, **options: Any) -> None:
    small_print(np.ravel(np.asarray(beside))[0].figure.colorbar(colours, ax=beside, **options).ax)


def add_legend(panel: Axes, title: str) -> None:
    """Beside a panel, where it can hide nothing."""
    style: dict[str, Any] = {"frameon": False, "fontsize": 7.5, "title_fontsize": 7.5, "handlelength": 1.5}
    panel.legend(title=text(title), loc="upper left", bbox_to_anchor=(1, 1), borderaxespad=0.2, **style)


def note(panel: Axes, sentence: str) -> None:
    if isinstance(panel.figure, Page):
        panel.figure.note(sentence)
