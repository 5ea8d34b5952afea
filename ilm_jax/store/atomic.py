"""Writing files so that a reader sees the old one or the new one, never part of either."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from ilm_jax.errors import FolderError

DRAFT_PREFIX = ".ilm-draft-"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a draft to write, then puts it in the place of `path`."""
    path = Path(os.path.expanduser(path))
    draft = path.parent / (f"{DRAFT_PREFIX}{os.getpid()}-{path.name}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise write_error(path, error) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


@contextlib.contextmanager
def changing(folder: Path) -> Iterator[None]:
    """Explains a failure to move or delete a file. Windows refuses while another program has it open."""
    try:
        yield
    except OSError as error:
        raise write_error(Path(error.filename or folder), error) from None


def write_error(path: Path, error: Exception) -> FolderError:
    code = getattr(error, "errno", None)
    cause = os.strerror(code) if code else str(error).splitlines()[0][:200]
    return FolderError(
        f"Cannot write {path}: {cause}. What was saved before is intact: "
        "close it in any other program, and check that the folder exists, is writable and has space. "
        "Then run the same command again."
    )
