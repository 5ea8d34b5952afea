"""What a user may say about how a table is written. Each option is also a flag."""

import dataclasses
import os
from typing import TypeAlias

from ilm_jax.errors import SettingError

FilePath: TypeAlias = str | os.PathLike[str]

HELP = {
    "missing": "What stands in a table for a missing answer, such as NA, or none if all cells are text.",
    "end": "The symbol that ends a signal. It and all after it are dropped.",
    "split": "What separates a signal's symbols, such as - or space, or none for its letters.",
    "repeats": "last: where a meaning recurs in a group, keep only its last row.",
    "case": "ignore or keep: whether Ring and ring are one value of a meaning or a group.",
    "encoding": "Of a text file, such as cp1252 or utf-16. Default: UTF-8.",
    "sheet": "The name of the sheet to read in a workbook.",
}
_CHOICES = {"repeats": ("last",), "case": ("ignore", "keep")}


@dataclasses.dataclass(frozen=True)
class Reading:
    """The options that `HELP` describes, as their flags would give them. None is one that was not given."""

    missing: str | None = None
    end: str | None = None
    split: str | None = None
    repeats: str | None = None
    case: str | None = None
    encoding: str | None = None
    sheet: str | None = None

    @classmethod
    def of(cls, **options: object) -> "Reading":
        """
        >>> reading = Reading.of(end=0, split=" ", missing=["NA", "?"])
        >>> reading.end, reading.split, reading.missing
        ('0', 'space', 'NA,?')
        """
        texts = {}
        for name, value in options.items():
            if name not in HELP:
                raise SettingError(f"There is no option {name}: those for a table are {', '.join(HELP)}.")
            if value is None:
                continue
            text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
            texts[name] = "space" if name == "split" and text.isspace() else text.strip()
            if texts[name] not in _CHOICES.get(name, [texts[name]]) or not texts[name]:
                allowed = " or ".join(_CHOICES.get(name, ["a value"]))
                raise SettingError(f"`{name}={text}` is not allowed: give {allowed}, or leave it out.")
        try:
            "a".encode(texts.get("encoding", "utf-8"))
        except (LookupError, ValueError):
            raise SettingError(
                f"`encoding={texts['encoding']}` is not known: use a name such as cp1252 or utf-16."
            ) from None
        return cls(**texts)


class Source(str):
    """The path that something was read from, with the flags that would read it again."""

    flags: dict[str, str | None]

    @classmethod
    def of(cls, path: FilePath, reading: Reading, **columns: str | None) -> "Source":
        source = cls(os.path.abspath(os.path.expanduser(path)))
        source.flags = columns | dataclasses.asdict(reading)
        return source
