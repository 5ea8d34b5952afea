"""Prints the measures of a language file, or of a table of utterances whose columns you name.
They are raw: none is corrected for what a naive agent would score.
"""

import csv
import math
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from ilm_jax.errors import FolderError, SettingError, tell
from ilm_jax.languages import options

if TYPE_CHECKING:
    import pandas as pd

OPERANDS = ("FILE", "[FILE ...]")
_TABLE_FLAGS = ("meaning", "signal", "by", "along", "distance", "correlation", "end", "split", "case")
_LANGUAGE_FLAGS = ("against", "alphabet")


def define_flags(values: flags.FlagValues) -> None:
    def text(name: str, help: str, default: str | None = None) -> None:
        flags.DEFINE_string(name, default, help, values)

    text("meaning", "The meanings' columns, as in Shape,Angle:circular,Size:numeric or image:parts.")
    text(
        "signal",
        "A column of words, several columns of symbols, or one for each generation: Form.{generation}.",
    )
    for name, help in options.HELP.items():
        text(name, help)
    text(
        "by",
        "The columns that tell groups apart, such as chain or file. Prints CSV, with a row for each group.",
    )
    text("along", "The column along which to compare each group with the one before.")
    text(
        "distance",
        "Between signals: edit, raw_edit or hamming. Default: edit, or hamming for a language file.",
    )
    text("correlation", "spearman or pearson.", "spearman")
    text("figure", "With --along, a .png, .pdf or .svg file in which to draw structure and error.")
    flags.DEFINE_bool("overwrite", False, "Replace that file if it exists.", values)
    flags.DEFINE_integer("permutations", 999, "Shuffles in the Mantel test.", flag_values=values)
    flags.DEFINE_integer("seed", 0, "Seeds them, and the pairs sampled above 4,096 rows.", flag_values=values)
    text("against", "Another language file, for stability.")
    flags.DEFINE_integer(
        "alphabet", None, "A language file's number of symbols, if it does not say.", flag_values=values
    )


def execute(values: flags.FlagValues, arguments: list[str], *paths: str) -> None:
    if values.figure is not None and values.along is None:
        raise SettingError("`figure` draws scores against generation: name that column with `along`.")
    reading = {name: values[name].value for name in options.HELP}
    for_tables = [f"`{name}`" for name in _TABLE_FLAGS if values[name].present] + ["a second FILE"] * (
        len(paths) > 1
    )
    if not for_tables:
        return _score_language(values, paths[0], reading)
    for name in _LANGUAGE_FLAGS:
        if values[name].present:
            raise SettingError(
                f"`{name}` is for whole language files, and {for_tables[0]} for tables: drop one."
            )
    _score_table(values, paths, reading)


def _score_table(values: flags.FlagValues, paths: tuple[str, ...], reading: dict[str, Any]) -> None:
    figure = None if values.figure is None else _figure_path(values)

    from ilm_jax.languages.scoring import score

    scores = score(
        paths if len(paths) > 1 else paths[0],
        values.meaning,
        values.signal,
        by=values.by,
        along=values.along,
        distance=values.distance,
        correlation=values.correlation,
        permutations=values.permutations,
        seed=values.seed,
        **reading,
    )
    if figure is not None:
        from ilm_jax.analysis.figures import save_figure
        from ilm_jax.analysis.transmission import plot_scores

        save_figure(plot_scores(scores), figure)
        tell(f"Wrote {figure}")
    elif values.along is not None:
        tell("Add `figure=scores.png` to draw structure and error.")
    if scores.columns[0] != "size":
        _print_groups(scores)
    else:
        _print_lines({str(name): column.item() for name, column in scores.items()})


def _figure_path(values: flags.FlagValues) -> Path:
    from ilm_jax.store.folder import FIGURE_FORMATS

    path = Path(values.figure).expanduser()
    if path.suffix[1:].lower() not in FIGURE_FORMATS:
        raise SettingError(f"`figure={path}` is not allowed: use a name that ends in .png, .pdf or .svg.")
    if path.exists() and not values.overwrite:
        raise FolderError(f"{path} exists: choose another `figure`, or replace it with `overwrite`.")
    return path


def _score_language(values: flags.FlagValues, path: str, reading: dict[str, Any]) -> None:
    from ilm_jax.languages.files import read_language

    language = read_language(path, alphabet=values.alphabet, **reading)
    other = (
        None if values.against is None else read_language(values.against, alphabet=values.alphabet, **reading)
    )

    from ilm_jax.compiling.disk_cache import cache_compilations
    from ilm_jax.languages import measures

    cache_compilations()
    simple = (
        measures.expressivity,
        measures.compositionality,
        measures.simple_compositionality,
        measures.positional_disentanglement,
        measures.bag_of_symbols_disentanglement,
    )
    results = {measure.__name__: measure(language) for measure in simple}
    results["topographic_similarity"], results["mantel_p"] = measures.mantel_test(
        language, values.permutations, values.seed
    )
    if other is not None:
        results["stability"] = measures.stability(language, other)
    _print_lines(results)


def _print_lines(results: dict[str, float]) -> None:
    for name, value in results.items():
        if not math.isnan(value):
            print(f"{name}: {_shown(value)}")


def _print_groups(scores: "pd.DataFrame") -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(map(_shown, scores.columns))
    writer.writerows(map(_shown, row) for row in scores.itertuples(index=False))


def _shown(cell: str | float) -> str:
    from ilm_jax.languages.cells import as_text

    if isinstance(cell, str):
        return as_text(cell)
    return "" if math.isnan(cell) else str(round(cell, 6) + 0)
