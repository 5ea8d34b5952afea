"""Plays the category game. Any setting takes a list (none,very,quite) or an inclusive range
(0.40:0.60:0.01), and becomes an axis of the scan. The same command again resumes it.
"""

from absl import flags

from ilm_jax.category.game import CategoryGame
from ilm_jax.cli import scanning
from ilm_jax.cli.values import parse_setting

OPERANDS = ()


def define_flags(values: flags.FlagValues) -> None:
    scanning.define_flags(values, CategoryGame)


def execute(values: flags.FlagValues, arguments: list[str]) -> None:
    scanning.run_scan(
        values, arguments, CategoryGame, scanning.read_settings(values, parse_setting, CategoryGame)
    )
