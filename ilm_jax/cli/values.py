"""Reading a flag's value: a number or a word, a list such as 8,10,12, or a range such as 10:150:10."""

import contextlib
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING, Any

from ilm_jax.errors import SettingError
from ilm_jax.run.grid import MOST_POINTS
from ilm_jax.settings.declaring import impossible

if TYPE_CHECKING:
    import xarray as xr


def parse_setting(name: str, text: str) -> Any:
    """One value, or a list if the text is a list or a range.

    >>> parse_setting("pp", "0.4:0.6:0.1"), parse_setting("n", "8"), parse_setting("n", "8,")
    ([0.4, 0.5, 0.6], 8, [8])
    """
    if "," not in text and ":" not in text:
        return _scalar(text)
    parts = [part for part in text.split(",") if part.strip()]
    return [value for part in parts for value in (_range(name, part) if ":" in part else [_scalar(part)])]


def parse_choices(texts: list[str] | None, result: "xr.Dataset") -> dict[str, Any]:
    """The point of a scan that `--at=name=value` flags choose."""
    choices = {}
    for text in texts or []:
        for part in text.split(","):
            name, equals, value = part.partition("=")
            if not equals:
                raise impossible("at", text, "a setting and its value, such as bottleneck=50")
            if name in choices:
                raise SettingError(f"`at` chooses {name} twice: give it one value.")
            kind = result[name].dtype.kind if name in result.coords else ""
            flag = {"true": True, "false": False}.get(value.lower(), value)
            choices[name] = value if kind in ("U", "O") else flag if kind == "b" else _scalar(value)
    return choices


def _scalar(text: str) -> Any:
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    return text.strip()


def _range(name: str, text: str) -> list[Any]:
    """Inclusive. Decimals keep 0.40:0.60:0.01 from drifting."""
    try:
        start, stop, step = (
            Decimal(part) for part in (text if text.count(":") == 2 else f"{text}:1").split(":")
        )
        if not step.is_finite():
            raise ValueError
        count = int(((stop - start) / step).to_integral_value("ROUND_FLOOR")) + 1
    except (InvalidOperation, ValueError, ArithmeticError):
        raise impossible(name, text, "a range such as 10:150:10, with a finite step other than 0") from None
    if count < 1:
        raise SettingError(
            f"`{name}={text}` is an empty range: use start:stop:step, "
            "with a step that leads from start to stop."
        )
    if count > MOST_POINTS:
        raise SettingError(f"`{name}={text}` has more than {MOST_POINTS:,} values: use a larger step.")
    return [_scalar(str(start + place * step)) for place in range(count)]
