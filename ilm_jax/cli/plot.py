"""Draws the results in a run's folder, finished or not."""

import os
from pathlib import Path

from absl import flags

from ilm_jax.errors import FolderError, SettingError

OPERANDS = ("FOLDER",)


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "out", None, "A .png, .pdf, .svg or .gif file. Default: one in the run's folder.", values
    )
    flags.DEFINE_bool("overwrite", False, "Replace that file even if ilm-jax did not draw it.", values)
    flags.DEFINE_string(
        "format", "png", "The format of that default file: png, pdf, svg, or gif for a history.", values
    )
    flags.DEFINE_string("kind", "auto", "auto, time, loss, language, history, images or cube.", values)
    flags.DEFINE_list("measures", None, "The variables to draw. Default: the main ones.", values)
    flags.DEFINE_multi_string("at", None, "Draw part of the scan, as in --at=bottleneck=50.", values)
    flags.DEFINE_bool("unfinished", False, "Draw an extension under way, not the finished run.", values)


def execute(values: flags.FlagValues, arguments: list[str], folder: str) -> None:
    from ilm_jax.analysis.figures import plot, save_figure
    from ilm_jax.cli.values import parse_choices
    from ilm_jax.results.files import load
    from ilm_jax.results.selection import select
    from ilm_jax.settings import one_of
    from ilm_jax.store.folder import FIGURE_FORMATS, FIGURE_MARK, Folder, figure_mark, has_mark

    file_format = one_of("format", values.format.lower(), FIGURE_FORMATS)
    if values.out and values["format"].present and not values.out.lower().endswith(f".{file_format}"):
        raise SettingError(f"`out={values.out}` and `format={file_format}` disagree: give only `out`.")
    result, run = load(folder, values.unfinished), Folder(folder)
    # Only the usual figure may take the place of summary.png.
    name = (
        values.kind if values.kind != "auto" else "selection" if values.at or values.measures else "summary"
    )
    if "last_state" not in result and run.results.exists():
        name = f"unfinished-{name}"
    home = run.path.parent if run.path.is_file() else run.path
    path = Path(os.path.expanduser(values.out)) if values.out else home / f"{name}.{file_format}"
    is_ours = has_mark(path, FIGURE_MARK) or (path in run.summaries and run.manifest.exists())
    if path.exists() and not is_ours and not values.overwrite:
        raise FolderError(
            f"{path} exists, and has no sign that ilm-jax drew it: choose another `out`, "
            "or replace it with `overwrite`."
        )
    figure = plot(select(result, parse_choices(values.at, result)), values.kind, values.measures)
    save_figure(figure, path, FIGURE_MARK if values.out else figure_mark(path))
    print(f"Wrote {path}")
