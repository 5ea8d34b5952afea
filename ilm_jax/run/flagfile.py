"""A scan as the flags that repeat or resume it."""

from typing import Any

from ilm_jax.model import is_built_in, model_name
from ilm_jax.run.grid import Grid, given_settings
from ilm_jax.settings.describing import describe
from ilm_jax.store.folder import OUR_COMMENT
from ilm_jax.store.manifest import Request

FROM_PYTHON = f"{OUR_COMMENT} Resume it with the Python call that made it.\n"


def flagfile_text(grid: Grid, request: Request) -> str:
    values = {name: [value] for name, value in given_settings(grid.base).items() if name not in grid.axes}
    if request.clock == "generation" and "model" not in grid.axes:
        values = {"model": [model_name(grid.base)], **values}
    values |= {name: [place[name] for place in axis.places] for name, axis in grid.axes.items()}
    values |= {name: [value] for name, value in request.flags().items()}
    values |= _reading_flags([value for listed in values.values() for value in listed])
    words = {name: [_word(value) for value in listed] for name, listed in values.items()}
    built_in = all(is_built_in(grid.points[points[0]]) for points in grid.groups)
    plain_axes = all(
        len(axis.places[0]) == 1 and not axis.is_named and not isinstance(axis.labels[0], bool)
        for axis in grid.axes.values()
    )
    if grid.derived or not plain_axes or not built_in or not all(map(all, words.values())):
        return FROM_PYTHON
    # A trailing comma makes an axis of a single value.
    return "".join(
        f"--{name}={','.join(listed)}{',' * (name in grid.axes and len(listed) == 1)}\n"
        for name, listed in words.items()
    )


def _reading_flags(values: list[Any]) -> dict[str, list[str]]:
    """The flags that say how the settings' files were read. Each can say only one thing for them all."""
    said: dict[str, set[str | None]] = {}
    for value in values:
        for name, text in getattr(getattr(value, "source", None), "flags", {}).items():
            said.setdefault(name, set()).add(text)
    return {name: [str(*texts) if len(texts) == 1 else ""] for name, texts in said.items() if any(texts)}


def _word(value: Any) -> str:
    """Empty if no flag can say it."""
    value = getattr(value, "source", value)
    if isinstance(describe(value), int | float):
        return str(describe(value)).lower()
    return value if isinstance(value, str) else ""
