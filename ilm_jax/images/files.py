"""Images in NumPy's .npz format."""

import os
import zipfile
import zlib
from typing import BinaryIO

import numpy as np

from ilm_jax.errors import SettingError
from ilm_jax.images.data import Images

_NEEDED, _OPTIONAL = ("images", "facts"), ("prototypes",)
_HOW_TO_SAVE = "np.savez(path, images=..., facts=...)"


def read_images(path: str | os.PathLike[str]) -> Images:
    """Reads an .npz file whose arrays are the arguments of `Images`: images, facts and perhaps prototypes."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data = Images(**_arrays(file))
    except OSError as error:
        raise SettingError(f"Cannot read {path} ({error.strerror}): check the path.") from None
    except SettingError as error:
        raise SettingError(f"{path}: {error}") from None
    data.source = os.path.abspath(os.path.expanduser(path))
    return data


def _arrays(file: BinaryIO) -> dict[str, np.ndarray]:
    try:
        archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
    except zipfile.BadZipFile:
        raise SettingError(f"This is not a whole .npz file: write one with {_HOW_TO_SAVE}.") from None
    stored = {name.lower(): name for name in archive.files} | {name: name for name in archive.files}
    for name in _NEEDED:
        if name not in stored:
            found = ", ".join(archive.files) or "nothing"
            raise SettingError(f"It holds {found}, but no array called {name}: write it with {_HOW_TO_SAVE}.")
    arrays = {}
    for name in filter(stored.__contains__, _NEEDED + _OPTIONAL):
        try:
            arrays[name] = archive[stored[name]]
        except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            why = "are Python objects, which are never unpickled" if "pickle" in str(error) else "are damaged"
            raise SettingError(
                f"Its {name} {why}: save them again, as an array of numbers or text."
            ) from None
    return arrays
