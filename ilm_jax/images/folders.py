"""A folder of image files, with a table of each file's facts or with the facts in the files' names."""

import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ilm_jax.errors import SettingError, tell
from ilm_jax.languages import cells
from ilm_jax.languages.facts import Fact, facts_in, name_and_kind, name_parts, part_columns
from ilm_jax.languages.options import Reading
from ilm_jax.languages.reader import naming_file, read_table
from ilm_jax.languages.sheets import NOT_TEXT
from ilm_jax.languages.utterances import unrepeated

TABLES = (".csv", ".tsv", *NOT_TEXT)
_PICTURES = (".png", ".jpg", ".jpeg", ".gif", ".bmp", ".tif", ".tiff", ".webp", ".pbm", ".pgm", ".ppm")
_FILE_COLUMNS = ("file", "filename", "file_name", "file name", "path", "image")


def read_folder(place: Path, meaning: list[str], reading: Reading) -> tuple[np.ndarray, np.ndarray]:
    """The images in the order of their names, and a row of facts for each. `place` may be the table."""
    folder = place if place.is_dir() else place.parent
    found = sorted(path.relative_to(folder) for path in folder.rglob("*.*") if path.is_file())
    # Systems and spreadsheets leave hidden files and lock files behind.
    found = [path for path in found if not any(part.startswith((".", "~$")) for part in path.parts)]
    tables = [folder / path for path in found if path.suffix.lower() in TABLES and len(path.parts) == 1]
    tables = tables if place.is_dir() else [place]
    if len(tables) > 1:
        names = ", ".join(table.name for table in tables)
        raise SettingError(f"It has the tables {names}: give the path of the one with the facts instead.")
    if tables:
        with naming_file(tables[0].name):
            files, facts = _from_table(tables[0], meaning, reading)
    else:
        files, facts = _from_names(
            [path for path in found if path.suffix.lower() in _PICTURES], meaning, reading
        )
    if not (facts := [fact for fact in facts if len(fact.values) > 1]):
        raise SettingError("No fact tells its images apart: put their facts in a table, or in their names.")
    order = np.argsort(np.array([file.as_posix() for file in files]))
    images = _stacked(folder, [files[row] for row in order])
    unread = sorted(set(found) - set(files) - {Path(table.name) for table in tables})
    tell(
        f"Read {len(files):,} images, whose facts are {', '.join(fact.name for fact in facts)}."
        + (f" Other files, such as {unread[0]}, were left out: {len(unread):,} in all." if unread else "")
    )
    return images, np.column_stack([fact.codes for fact in facts])[order]


def _from_table(path: Path, meaning: list[str], reading: Reading) -> tuple[list[Path], list[Fact]]:
    def choose(header: Sequence[str]) -> list[str]:
        file = next((name for usual in _FILE_COLUMNS for name in header if name.lower() == usual), "filename")
        # A column with no heading, such as "column 1", holds the numbers that R and pandas give to rows.
        others = (name for place, name in enumerate(header, 1) if name not in ("", f"column {place}"))
        return [file, *([name_and_kind(text)[0] for text in meaning] or others)]

    table = read_table(path, choose, reading)
    files = [Path(str(name).strip().replace("\\", "/")) for name in table.iloc[:, 0]]
    cells.filled(table.iloc[:, 0])
    keys = pd.factorize(np.array(files))[0]
    rows = unrepeated(table, keys, reading, lambda row: f"for {files[row]}", "keep one row for each file")
    facts = facts_in(table.iloc[rows], meaning or list(table.columns[1:]), reading.case)[1]
    for fact in () if meaning or len(facts) == 1 else facts:
        if len(fact.values) == len(rows) > 2:
            raise SettingError(
                f"{fact.name} differs for every image: name the facts' columns with `meaning`."
            )
    return [files[row] for row in rows], facts


def _from_names(files: list[Path], meaning: list[str], reading: Reading) -> tuple[list[Path], list[Fact]]:
    """The parts of a file's name come after the names of any folders that it is in."""
    if not files:
        raise SettingError(f"It holds no images: their names must end in one of {' '.join(_PICTURES)}.")
    names = name_parts([file.stem + ".png" for file in files])
    rows: list[Sequence[str]] = [[*file.parent.parts, *name] for file, name in zip(files, names, strict=True)]
    wholes = pd.Series(files, pd.RangeIndex(1, len(files) + 1, name="image"), name="file")
    parts = part_columns(rows, wholes, "name every file in the same way, or add a table of their facts")
    example = ", ".join(f"{name}={part}" for name, part in parts.iloc[0].items())
    if any(name_and_kind(text)[0] not in parts for text in meaning):
        raise SettingError(f"It has no table, so `meaning` must choose among the names' parts: {example}.")
    if not meaning and parts.iloc[:, -1].str.contains(r"\d\)?$").all():
        raise SettingError(
            f"Its names end in a number, which may be a fact or only count the examples ({example}): "
            "say which parts are facts, as in `meaning=part1,part2`."
        )
    parts = parts.set_axis(pd.Index(files, name="file"))
    return files, facts_in(parts, meaning or list(parts.columns), reading.case)[1]


def _stacked(folder: Path, files: list[Path]) -> np.ndarray:
    """[image, row, column], with red, green and blue last unless every image is grey."""
    images: list[np.ndarray] = []
    for file in files:
        images.append(_pixels(folder, file))
        if images[-1].shape[:2] != images[0].shape[:2]:
            sizes = ["{1} by {0}".format(*image.shape) for image in (images[-1], images[0])]
            raise SettingError(
                f"{file} is {sizes[0]} pixels, and {files[0]} is {sizes[1]}: give all one size."
            )
    if any(image.dtype != np.uint8 for image in images):
        images = [image / np.float32(255) if image.dtype == np.uint8 else image for image in images]
    stack = np.stack(np.broadcast_arrays(*images))
    return stack[..., 0] if stack.shape[-1] == 1 else stack


def _pixels(folder: Path, file: Path) -> np.ndarray:
    """[row, column, channel], as it is seen: upright, in sRGB, and on white where it is transparent."""
    from PIL import Image, ImageCms, ImageOps

    try:
        with Image.open(folder / file) as stored:
            # A camera's MPO file is one photograph, with its previews.
            frames = 1 if stored.format == "MPO" else getattr(stored, "n_frames", 1)
            image = ImageOps.exif_transpose(stored)
        # Pillow would clip these deep greys at 255.
        is_deep = image.mode.startswith(("I", "F"))
        shown = image.convert("RGBA")
        if (profile := image.info.get("icc_profile")) and image.mode not in ("1", "L", "LA") and not is_deep:
            inks = image if image.mode == "CMYK" else shown.convert("RGB")
            srgb = ImageCms.profileToProfile(
                inks, io.BytesIO(profile), ImageCms.createProfile("sRGB"), outputMode="RGB"
            )
            shown = Image.merge("RGBA", (*srgb.split(), shown.getchannel("A")))  # type: ignore[union-attr]
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError, ImageCms.PyCMSError) as error:
        why = getattr(error, "strerror", None) or "it is damaged, too large, or not an image"
        raise SettingError(f"Cannot read {file} ({why}): replace it, or leave it out.") from None
    if frames > 1:
        raise SettingError(f"{file} has {frames} frames, and a meaning is one picture: save a still of it.")
    if is_deep:
        return np.asarray(image, np.float32)[..., None] / (1 if image.mode == "F" else 65535)
    rgb = np.asarray(Image.alpha_composite(Image.new("RGBA", shown.size, "white"), shown))[..., :3]
    if rgb.min() == 255 and np.ptp(np.asarray(shown)[..., 3]):
        raise SettingError(f"{file} is white on transparency, so it would be blank: give it a background.")
    return rgb[..., :1].copy() if (rgb == rgb[..., :1]).all() else rgb
