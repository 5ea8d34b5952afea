"""Writes one lineage's language as a CSV file, which score and --initial read."""

import os
from typing import Any

from absl import flags

from ilm_jax.errors import FolderError

OPERANDS = ("FOLDER",)


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("out", "language.csv", "The file to write.", values)
    flags.DEFINE_bool("overwrite", False, "Replace that file if it exists.", values)
    flags.DEFINE_multi_string(
        "at", None, "The point of the scan, as in --at=bottleneck=50, or --at=generation=3.", values
    )
    flags.DEFINE_integer("generation", None, "The generation. Default: the last.", flag_values=values)
    flags.DEFINE_integer("replicate", 0, "The replicate.", flag_values=values)
    flags.DEFINE_integer("agent", 0, "The agent, in a community.", flag_values=values)


def execute(values: flags.FlagValues, arguments: list[str], folder: str) -> None:
    if os.path.exists(os.path.expanduser(values.out)) and not values.overwrite:
        raise FolderError(f"{values.out} exists: choose another `out`, or replace it with `overwrite`.")

    from ilm_jax.cli.values import parse_choices
    from ilm_jax.compiling.disk_cache import cache_compilations
    from ilm_jax.results.exports import export_language
    from ilm_jax.results.files import load

    cache_compilations()
    result = load(folder)
    where: dict[str, Any] = {name: values[name].value for name in ("generation", "replicate", "agent")}
    export_language(result, values.out, **where | parse_choices(values.at, result))
    print(f"Wrote {values.out}")
