"""Runs an iterated learning model. Any setting takes a list (8,10,12) or an inclusive range
(10:150:10), and becomes an axis of the scan. The same command again resumes it.
"""

import functools
import os
from collections.abc import Callable
from typing import Any

from absl import flags

from ilm_jax.cli import scanning
from ilm_jax.cli.values import parse_setting
from ilm_jax.errors import SettingError
from ilm_jax.images.files import read_images
from ilm_jax.images.model import ImageModel
from ilm_jax.iterated import models
from ilm_jax.iterated.chain import Chain
from ilm_jax.iterated.models import SemiSupervised
from ilm_jax.iterated.variants.origins import ORIGINS
from ilm_jax.languages import options
from ilm_jax.languages.files import read_language
from ilm_jax.languages.frequency_files import read_frequencies
from ilm_jax.languages.language import Language
from ilm_jax.settings.declaring import impossible, one_of, setting_fields

OPERANDS = ()
MODELS = {**models.MODELS, ImageModel.name: ImageModel}
_WITH_EVERY_SETTING = (SemiSupervised, ImageModel)


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("model", SemiSupervised.name, f"One of {', '.join(MODELS)}.", values)
    scanning.define_flags(values, *_WITH_EVERY_SETTING)
    flags.DEFINE_string(
        "meaning", None, "The meanings' columns, in the table of --initial or of --images.", values
    )
    flags.DEFINE_string("signal", None, "That table's column of words, or its columns of symbols.", values)
    for name, help in options.HELP.items():
        flags.DEFINE_string(name, None, help, values)
    flags.DEFINE_bool("stop_at_xcs", False, "Stop each lineage at its first XCS generation.", values)
    flags.DEFINE_string(
        "kernel", "auto", "How pupils train: auto, xla, or pallas for the fused GPU kernel.", values
    )


def execute(values: flags.FlagValues, arguments: list[str]) -> None:
    chosen = parse_setting("model", values.model)
    names = [
        one_of("model", name, MODELS)
        for name in (chosen if isinstance(chosen, list) and chosen else [chosen])
    ]
    settings = scanning.read_settings(values, functools.partial(_parse, values), *_WITH_EVERY_SETTING)
    kind = _base_model(names, settings)
    origins = settings.get("initial")
    languages = [
        origin
        for origin in (origins if isinstance(origins, list) else [origins])
        if isinstance(origin, Language)
    ]
    _refuse_idle_flags(values, settings)
    for language in languages:
        for name in ("n",) if language.is_binary else ("n", "values", "alphabet"):
            settings.setdefault(name, getattr(language, name))
    scanning.run_scan(
        values, arguments, kind, {"model": names, **settings} if isinstance(chosen, list) else settings
    )


def _refuse_idle_flags(values: flags.FlagValues, settings: dict[str, Any]) -> None:
    """A flag that says how to read a table needs a file that was read with it."""
    given = [one for value in settings.values() for one in (value if isinstance(value, list) else [value])]
    used = {name for one in given for name in getattr(getattr(one, "source", None), "flags", ())}
    for name in ("meaning", "signal", *options.HELP):
        if values[name].present and name not in used:
            raise SettingError(f"`{name}` says how to read a table: give its file as `initial`, or drop it.")


def _base_model(names: list[str], settings: dict[str, Any]) -> type[Chain]:
    """One of the chosen models that has all the settings which are not scanned. The others copy its."""
    for name in settings:
        if not any(name in setting_fields(MODELS[model]) for model in names):
            owners = " or ".join(
                f"`model={model}`" for model in MODELS if name in setting_fields(MODELS[model])
            )
            raise SettingError(
                f"`{name}` is not a setting of {' or '.join(names)}: drop it, or use {owners}."
            )
    fixed = {name for name, value in settings.items() if not isinstance(value, list)}
    suitable = [MODELS[name] for name in names if fixed <= setting_fields(MODELS[name]).keys()]
    if not suitable:
        raise SettingError(f"None of {', '.join(names)} has all of these settings: run the models apart.")
    return max(suitable, key=lambda kind: len(setting_fields(kind)))


def _parse(values: flags.FlagValues, name: str, text: str) -> Any:
    reading: dict[str, Any] = {option: values[option].value for option in options.HELP}
    readers: dict[str, Callable[[str], Any]] = {
        "initial": functools.partial(_origin, values, reading),
        "frequencies": functools.partial(read_frequencies, **reading),
        "images": functools.partial(read_images, meaning=values.meaning, **reading),
    }
    if name not in readers:
        return parse_setting(name, text)
    if "," in text and not os.path.exists(text):
        return [readers[name](part) for part in text.split(",") if part]
    return readers[name](text)


def _origin(values: flags.FlagValues, reading: dict[str, Any], text: str) -> str | Language:
    if text in ORIGINS:
        return text
    if not os.path.exists(os.path.expanduser(text)):
        raise impossible("initial", text, f"{', '.join(ORIGINS)}, or the path of a language file that exists")
    alphabet = parse_setting("alphabet", values.alphabet or "")
    return read_language(
        text,
        meaning=None if values.images and not values.signal else values.meaning,
        signal=values.signal,
        alphabet=alphabet if isinstance(alphabet, int) else None,
        **reading,
    )
