"""Choosing a command, parsing its flags, and turning problems into one-line messages."""

import contextlib
import gc
import importlib
import io
import os
import re
import signal
import sys
import textwrap
import warnings
from types import ModuleType
from typing import Any, NoReturn

from absl import flags

from ilm_jax import __version__, errors
from ilm_jax.cli.flagfiles import Flags

_COMMANDS = {
    "run": "Run an iterated learning model.",
    "game": "Play the category game with hedged assertions.",
    "plot": "Draw a run's results, or compare several runs.",
    "score": "Measure the language in a CSV file.",
    "export": "Write an evolved language to a CSV file.",
}
_USAGE = "\n".join(
    [
        "Usage: ilm-jax COMMAND [flags]\n",
        *(f"  {name:8}{summary}" for name, summary in _COMMANDS.items()),
        "\nilm-jax COMMAND --help lists a command's flags.",
    ]
)
_HELP = {"-h", "--help", "--helpfull", "--helpshort"}
_OBJECTS_BETWEEN_COLLECTIONS = 200_000
_BROKEN_PIPE = 141
"""The status of a command that SIGPIPE has ended."""


def main() -> None:
    # Importing and tracing make millions of objects and little garbage. Python would search them often.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    for stream in (sys.stdout, sys.stderr):
        # Windows gives a file or a pipe an old encoding, which lacks most letters.
        if isinstance(stream, io.TextIOWrapper) and not stream.isatty():
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    warnings.showwarning = _show_warning
    errors.tell_with(as_flags)
    try:
        dispatch(sys.argv[1:])
        sys.stdout.flush()
        gc.freeze()  # And once more as it exits.
    except BrokenPipeError:
        # The reader, such as head, has all that it wants.
        _leave("", _BROKEN_PIPE)
    except errors.IlmError as error:
        _leave(f"Error: {error}", 2 if isinstance(error, errors.SettingError) else 1)
    except MemoryError:
        _leave("Error: out of memory. Free some and run the same command again, or ask for less.", 1)
    except KeyboardInterrupt as interruption:
        _leave(str(interruption) or "Stopped.", 128 + signal.SIGINT)
    except SystemExit as leaving:
        _leave("", int(leaving.code or 0))


def dispatch(arguments: list[str]) -> None:
    if not arguments or arguments[0] in {"help", *_HELP}:
        print(_USAGE)
        return
    name = arguments[0]
    if name == "--version":
        print(__version__)
        return
    if name not in _COMMANDS:
        raise errors.SettingError(f"{name!r} is not a command: begin with one of {', '.join(_COMMANDS)}.")
    command = importlib.import_module(f"ilm_jax.cli.{name}")
    values = Flags()
    command.define_flags(values)
    if _HELP & set(arguments):
        print(_help(name, command, values))
        return
    try:
        operands = values(arguments)[1:]
    except (flags.Error, UnicodeDecodeError) as error:
        raise errors.SettingError(f"{str(error).rstrip('.')}. See ilm-jax {name} --help.") from None
    required = [name for name in command.OPERANDS if not name.startswith("[")]
    if len(operands) < len(required) or (len(operands) > len(required) == len(command.OPERANDS)):
        got = f", but got {' '.join(operands)}" if operands else ""
        raise errors.SettingError(f"Expected {_synopsis(name, command)}{got}.")
    command.execute(values, arguments, *operands)


def as_flags(message: str) -> str:
    """Shows the settings that a message names as flags.

    >>> as_flags("`n=1` is not allowed")
    '--n=1 is not allowed'
    """
    return re.sub(r"`([a-z_]+(?:=[^`]*)?)`", r"--\1", message)


def _synopsis(name: str, command: ModuleType) -> str:
    return " ".join(["ilm-jax", name, *command.OPERANDS, "[--flag=value ...]"])


def _help(name: str, command: ModuleType, values: flags.FlagValues) -> str:
    lines = [f"Usage: {_synopsis(name, command)}\n", str(command.__doc__).strip(), ""]
    for flag in (values[flag_name] for flag_name in values):
        default = "" if flag.default is None or flag.boolean else f" Default: {flag.default}."
        lines.append(
            textwrap.fill(
                flag.help + default, 100, initial_indent=f"  --{flag.name:21}", subsequent_indent=" " * 25
            )
        )
    return "\n".join([*lines, f"  --{'flagfile':21}Read more flags from a file."])


def _show_warning(message: Any, *details: Any, **more: Any) -> None:
    errors.tell(f"Warning: {message}")


def _leave(message: str, status: int) -> NoReturn:
    with contextlib.suppress(BrokenPipeError):
        if message:
            print(as_flags(message), file=sys.stderr, flush=True)
        sys.stdout.flush()
    # An ordinary exit would wait for chunks still in flight, and for other hosts.
    os._exit(status)
