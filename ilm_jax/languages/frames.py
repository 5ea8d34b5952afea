"""Reading a DataFrame as a file is read, so that both give the same scores."""

import numpy as np
import pandas as pd

from ilm_jax.errors import LanguageError
from ilm_jax.languages.sheets import Chooser, Sheet, place_of


def sheet_of(frame: pd.DataFrame, choose: Chooser) -> Sheet:
    """Its chosen columns as text. A missing value is a blank, and a named level of the index is a column."""
    in_index = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.assign(**{str(name): frame.index.get_level_values(name) for name in in_index})
    header = [str(name) for name in frame.columns]
    originals = {name: frame.iloc[:, place_of(name, header, "the table")] for name in choose(header)}
    texts = {name: _texts(column) for name, column in originals.items()}
    kept = np.any([text != "" for text in texts.values()], axis=0)
    if not kept.any():
        raise LanguageError("The table has no rows.")
    return Sheet(
        {name: text[kept].tolist() for name, text in texts.items()},
        frame.index[kept].tolist(),
        "row",
        {name: column[kept] for name, column in originals.items()},
    )


def _texts(column: pd.Series) -> np.ndarray:
    # One missing value turns a column of whole numbers into floats.
    texts = [
        f"{cell:.0f}" if isinstance(cell, float) and cell.is_integer() else str(cell).strip()
        for cell in column.tolist()
    ]
    return np.where(column.isna(), "", np.array(texts, object))
