"""Reading a data set of images: a folder of them, or NumPy's .npz format."""

import zipfile
import zlib
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ilm_jax.errors import LanguageError, SettingError
from ilm_jax.images.data import Images
from ilm_jax.images.folders import TABLES, read_folder
from ilm_jax.languages.options import FilePath, Reading, Source
from ilm_jax.languages.utterances import Names, listed

_NEEDED, _OPTIONAL = ("images", "facts"), ("prototypes",)
_HOW_TO_SAVE = "np.savez(path, images=..., facts=...)"


def read_images(path: FilePath, meaning: Names | None = None, **options: object) -> Images:
    """Reads a folder of image files, or an .npz file whose arrays are the arguments of `Images`.

    Args:
        path: A folder's facts are in its one table, or else in its files' names. The table may be given.
        meaning: The columns that hold those facts, or the parts of the names, as in "part1,part2".
        options: How the table is written, as for `score`.
    """
    place, names, reading = Path(path).expanduser(), listed("meaning", meaning), Reading.of(**options)
    try:
        if place.is_dir() or place.suffix.lower() in TABLES:
            data = Images(*read_folder(place, names, reading))
            data.source = Source.of(place, reading, meaning=",".join(names) or None)
        else:
            with place.open("rb") as file:
                data = Images(**_arrays(file), case=reading.case)
            data.source = Source.of(place, reading)
    except OSError as error:
        raise SettingError(f"Cannot read {path} ({error.strerror}): check the path.") from None
    except (SettingError, LanguageError) as error:
        raise SettingError(f"{path}: {error}") from None
    return data


def _arrays(file: BinaryIO) -> dict[str, np.ndarray]:
    try:
        archive = np.lib.npyio.NpzFile(file, allow_pickle=False)
    except zipfile.BadZipFile:
        raise SettingError(
            f"This is not a whole .npz file: give a folder, or write one with {_HOW_TO_SAVE}."
        ) from None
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
