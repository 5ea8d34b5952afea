"""Writing a lineage's language to a file."""

from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from ilm_jax.errors import SettingError
from ilm_jax.languages.files import write_language
from ilm_jax.languages.language import digits_of, symbol_columns
from ilm_jax.results.history import language_at
from ilm_jax.results.images import images_of
from ilm_jax.results.lineages import last_signals, sizes_of
from ilm_jax.results.selection import one_lineage
from ilm_jax.store.atomic import replacing


def export_language(result: xr.Dataset, path: str, generation: int | None, agent: int, **where: Any) -> None:
    """A language file or, for images whose facts do not fill a grid, a row for each meaning that there is."""
    lineage = one_lineage(result, where)
    images = images_of(lineage)
    if images is None or sizes_of(lineage).has_all(len(images.facts)):
        write_language(language_at(lineage, generation, agent), path)
        return
    if generation not in (None, lineage["last_generation"].item()):
        raise SettingError("Only the last language of these images can be exported: drop `generation`.")
    signals, sizes = last_signals(lineage, agent), sizes_of(lineage)
    table = symbol_columns(images.facts, digits_of(signals, sizes.signal_n, sizes.alphabet))
    with replacing(Path(path)) as draft:
        pd.DataFrame(table).to_csv(draft, index=False, lineterminator="\n")
