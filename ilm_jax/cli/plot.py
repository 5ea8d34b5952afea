"""Draws the results in a run's folder, finished or not."""

from pathlib import Path

from absl import flags

OPERANDS = ("FOLDER",)


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("out", None, "A .png, .pdf or .svg file. Default: one in the run's folder.", values)
    flags.DEFINE_string("format", "png", "The format of that default file: png, pdf or svg.", values)
    flags.DEFINE_string("kind", "auto", "auto, time, loss, language or cube.", values)
    flags.DEFINE_list("measures", None, "The variables to draw. Default: the main ones.", values)
    flags.DEFINE_multi_string("at", None, "Draw part of the scan, as in --at=bottleneck=50.", values)


def execute(values: flags.FlagValues, arguments: list[str], folder: str) -> None:
    from ilm_jax.analysis.figures import FORMATS, plot, save_figure
    from ilm_jax.cli.values import parse_choices
    from ilm_jax.results.files import load
    from ilm_jax.results.selection import select
    from ilm_jax.settings import one_of

    file_format = one_of("format", values.format.lower(), FORMATS)
    result = load(folder)
    figure = plot(select(result, parse_choices(values.at, result)), values.kind, values.measures)
    # Only the usual figure may take the place of summary.png.
    name = (
        values.kind if values.kind != "auto" else "selection" if values.at or values.measures else "summary"
    )
    home = Path(folder).parent if Path(folder).is_file() else Path(folder)
    path = values.out or home / f"{name}.{file_format}"
    save_figure(figure, path)
    print(f"Wrote {path}")
