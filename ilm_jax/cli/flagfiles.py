"""Flags whose flagfiles are UTF-8, as a run's flags.txt is. absl would read them in the locale's encoding."""

from collections.abc import Sequence
from pathlib import Path

from absl import flags


class Flags(flags.FlagValues):
    def read_flags_from_files(self, argv: Sequence[str], force_gnu: bool = True) -> list[str]:
        return _expanded(argv, [])


def _expanded(arguments: Sequence[str], within: list[Path]) -> list[str]:
    expanded, rest = [], iter(arguments)
    for argument in rest:
        flag, has_value, name = argument.partition("=")
        if flag not in ("--flagfile", "-flagfile"):
            expanded += [argument, *rest] if argument == "--" else [argument]
            continue
        path = Path(name if has_value else next(rest, "")).expanduser()
        if path.resolve() in within:
            raise flags.Error(f"The flagfile {path} includes itself")
        try:
            lines = map(str.strip, path.read_text(encoding="utf-8-sig").splitlines())
        except (OSError, UnicodeDecodeError) as error:
            raise flags.Error(f"Cannot read the flagfile {path} as UTF-8 text ({error})") from None
        wanted = [line for line in lines if line and not line.startswith(("#", "//"))]
        expanded += _expanded(wanted, [*within, path.resolve()])
    return expanded
