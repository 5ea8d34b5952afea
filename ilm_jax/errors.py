"""What the library raises and says.

Messages write a setting in backticks, as `bottleneck=300`; the command line shows it as a flag.
"""

import sys
from collections.abc import Callable

_reword: Callable[[str], str] = str


class IlmError(Exception):
    """A problem that the user can fix. The message names the cause and the remedy."""


class SettingError(IlmError, ValueError):
    """A setting is impossible, or past a stated limit."""


class FolderError(IlmError):
    """A run's folder cannot be used, read or written."""


class LanguageError(IlmError, ValueError):
    """A table or a file is not a language."""


class IlmWarning(UserWarning):
    """The run goes on, but something happened that affects its results."""


class Interrupted(KeyboardInterrupt):
    """A signal stopped the run, after its work was saved."""

    def __init__(self, message: str, signal_number: int):
        super().__init__(message)
        self.signal_number = signal_number


def tell(message: str) -> None:
    """Says one line on standard error, clear of any progress bar."""
    from tqdm import tqdm

    tqdm.write(_reword(message), file=sys.stderr)


def tell_with(reword: Callable[[str], str]) -> None:
    """Lets an interface put messages in its own terms."""
    global _reword
    _reword = reword
