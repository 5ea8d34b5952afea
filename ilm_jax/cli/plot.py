"""Draws the results in a run's folder, finished or not. Several folders are compared in one figure."""

import os
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from ilm_jax.errors import FolderError, SettingError

OPERANDS = ("FOLDER", "[FOLDER ...]")


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string(
        "out",
        None,
        "A .png, .pdf, .svg or .gif file. Default: one in the run's folder, or comparison.png.",
        values,
    )
    flags.DEFINE_bool("overwrite", False, "Replace that file even if ilm-jax did not draw it.", values)
    flags.DEFINE_string(
        "format", "png", "The format of that default file: png, pdf, svg, or gif for a history.", values
    )
    flags.DEFINE_string("kind", "auto", "auto, time, loss, language, history, images or cube.", values)
    flags.DEFINE_list("measures", None, "The variables to draw. Default: the main ones.", values)
    flags.DEFINE_string(
        "band",
        None,
        "Around a mean: quantiles (the middle 80% of replicates), interval (95%, of the mean), sd or none. "
        "Default: quantiles or, with no axis, the replicates themselves.",
        values,
    )
    flags.DEFINE_list("labels", None, "A name for each folder. Default: its own.", values)
    flags.DEFINE_bool("pool", False, "Pool folders that differ only in seed, as more replicates.", values)
    flags.DEFINE_bool("same_model", False, "Pool them although their code may differ.", values)
    flags.DEFINE_multi_string("at", None, "Draw part of the scan, as in --at=bottleneck=50.", values)
    flags.DEFINE_bool("unfinished", False, "Draw an extension under way, not the finished run.", values)


def execute(values: flags.FlagValues, arguments: list[str], *folders: str) -> None:
    from ilm_jax.analysis.figures import plot, save_figure
    from ilm_jax.analysis.summary import summarise
    from ilm_jax.cli.values import parse_choices
    from ilm_jax.results.combine import combine
    from ilm_jax.results.files import load
    from ilm_jax.results.selection import select
    from ilm_jax.settings.declaring import one_of
    from ilm_jax.store.folder import FIGURE_FORMATS, FIGURE_MARK, Folder, figure_mark, has_mark

    file_format = one_of("format", values.format.lower(), FIGURE_FORMATS)
    if values.out and values["format"].present and not values.out.lower().endswith(f".{file_format}"):
        raise SettingError(f"`out={values.out}` and `format={file_format}` disagree: give only `out`.")
    labels = _labels(folders, values.labels)
    runs = {label: load(folder, values.unfinished) for label, folder in zip(labels, folders, strict=True)}
    along = "replicate" if values.pool else None
    result = runs[labels[0]] if len(runs) == 1 else combine(runs, along, same_model=values.same_model)
    run = Folder(folders[0])
    # Only the usual figure may take the place of summary.png.
    is_usual = not (values.at or values.measures or values["band"].present)
    name = values.kind if values.kind != "auto" else "summary" if is_usual else "selection"
    if "last_state" not in result and run.results.exists():
        name = f"unfinished-{name}"
    home = run.path.parent if run.path.is_file() else run.path
    if len(runs) > 1:
        home, name = Path(), "comparison"
    path = Path(os.path.expanduser(values.out)) if values.out else home / f"{name}.{file_format}"
    is_ours = has_mark(path, FIGURE_MARK) or (path in run.summaries and run.manifest.exists())
    if path.exists() and not is_ours and not values.overwrite:
        raise FolderError(
            f"{path} exists, and has no sign that ilm-jax drew it: choose another `out`, "
            "or replace it with `overwrite`."
        )
    chosen = select(result, parse_choices(values.at, result))
    figure = plot(chosen, values.kind, values.measures, values.band)
    save_figure(figure, path, FIGURE_MARK if values.out else figure_mark(path))
    if len(runs) > 1:
        print(summarise(chosen))
    print(f"Wrote {path}")


def _labels(folders: Sequence[str], given: list[str] | None) -> list[str]:
    """By default, as much of the end of each folder's path as tells them apart."""
    if given is not None:
        if not len(set(given)) == len(given) == len(folders):
            raise SettingError(f"`labels` needs {len(folders)} different names: give one for each folder.")
        return given
    paths = [Path(folder).expanduser().resolve().parts for folder in folders]
    for count in range(1, max(map(len, paths)) + 1):
        if len(set(labels := [Path(*parts[-count:]).as_posix() for parts in paths])) == len(paths):
            return labels
    raise SettingError("A folder is given twice: name each one once.")
