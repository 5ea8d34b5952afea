"""A figure at the size at which a journal prints it, with lettered panels and a footnote."""

import io
import string
import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.legend import Legend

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
        add_letters(panels.flat)
    return figure, panels


def small_print(panel: Axes) -> None:
    panel.tick_params(labelsize=7.5, length=2.5)
    for label in (panel.xaxis.label, panel.yaxis.label):
        label.set_fontsize(8.5)


def add_letters(panels: Iterable[Axes]) -> None:
    for letter, panel in zip(string.ascii_uppercase, panels, strict=False):
        panel.annotate(letter, (0, 1), (-24, 6), "axes fraction", "offset points", weight="bold", fontsize=10)


def add_legend(panel: Axes, title: str) -> Legend:
    """Beside a panel, where it can hide nothing."""
    return panel.legend(
        title=title,
        frameon=False,
        fontsize=7.5,
        title_fontsize=7.5,
        handlelength=1.5,
        loc="upper left",
        bbox_to_anchor=(1, 1),
        borderaxespad=0.2,
    )


def note(panel: Axes, sentence: str) -> None:
    if isinstance(panel.figure, Page):
        panel.figure.note(sentence)
