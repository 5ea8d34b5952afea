"""What `run` and `game` share: flags made from a model's settings, and the call that runs the scan."""

import inspect
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from absl import flags

from ilm_jax.compiling.disk_cache import cache_compilations
from ilm_jax.errors import IlmError, SettingError
from ilm_jax.model import Model
from ilm_jax.run import command_cache
from ilm_jax.run.flagfile import FROM_PYTHON
from ilm_jax.run.hosts import Hosts
from ilm_jax.settings.declaring import setting_fields
from ilm_jax.settings.describing import describe, digest
from ilm_jax.simulation import simulate
from ilm_jax.store.folder import Folder

_HOST_FLAGS = ("coordinator_address", "process_count", "process_id")


def define_flags(values: flags.FlagValues, kind: type[Model], *others: type[Model]) -> None:
    """The help for a flag says how the other models differ from the first."""
    usual = _flag_fields(kind)
    for name, field in _flag_fields(kind, *others).items():
        if isinstance(field.default, bool):
            flags.DEFINE_bool(name, field.default, field.metadata["help"], values)
            continue
        parts = [field.metadata["help"]] * (name in usual)
        parts += [f"Default: {field.default}."] * (field.default is not None)
        for other in others:
            if (own := _flag_fields(other).get(name)) and own is not usual.get(name):
                parts.append(f"For {other.name}: {own.metadata['help']}")
        flags.DEFINE_string(name, None, " ".join(parts), values)

    def integer(name: str, default: int | None, help: str) -> None:
        flags.DEFINE_integer(name, default, help, flag_values=values)

    integer(f"{kind.clock}s", kind.default_length, "How long each lineage runs.")
    integer("replicates", kind.default_replicates, "Lineages at each point of the scan.")
    integer("seed", 0, "With a replicate's number, fixes its random stream.")
    integer("measure_every", kind.default_measure_every, f"How many {kind.clock}s lie between measurements.")
    flags.DEFINE_string(
        "out", None, "The folder for results and checkpoints. Default: one under runs/.", values
    )
    flags.DEFINE_bool("overwrite", False, "Replace the run in that folder.", values)
    flags.DEFINE_bool("same_model", False, "Go on with that run although its code may differ.", values)
    flags.DEFINE_float("checkpoint_seconds", 30, "The time between saves.", flag_values=values)
    flags.DEFINE_bool("progress", True, "Show a progress bar; --noprogress hides it.", values)
    integer("device_count", None, "Local devices to use. Default: all.")
    integer("threads", None, "CPU cores to use. Default: all.")
    flags.DEFINE_bool("distributed", False, "Share the scan among hosts, through jax.distributed.", values)
    flags.DEFINE_string(
        "coordinator_address", None, "Process 0's host:port, if no scheduler gives it.", values
    )
    integer("process_count", None, "The number of processes, if no scheduler gives it.")
    integer("process_id", None, "This process's number, if no scheduler gives it.")


def read_settings(
    values: flags.FlagValues, parse: Callable[[str, str], Any], *kinds: type[Model]
) -> dict[str, Any]:
    """The model settings that the user gave. A list is an axis of the scan."""
    given = [values[name] for name in _flag_fields(*kinds) if values[name].present]
    return {flag.name: flag.value if flag.boolean else parse(flag.name, str(flag.value)) for flag in given}


def run_scan(
    values: flags.FlagValues, arguments: list[str], kind: type[Model], settings: dict[str, Any]
) -> None:
    started = time.monotonic()
    axes = [name for name, value in settings.items() if isinstance(value, list)]
    sweep = {name: settings[name] for name in _in_flagfile_order(axes, values, arguments)}
    model = kind(**{name: value for name, value in settings.items() if name not in sweep})
    # Flags of the same names are the call's options.
    options: dict[str, Any] = {
        name: values[name].value
        for name in inspect.signature(simulate).parameters
        if name in values and name != "model"
    }
    if options["out"] is None:
        options["out"] = _default_folder(arguments, kind, settings, options)
    addresses = [values[name].value for name in _HOST_FLAGS]
    if not values.distributed and any(address is not None for address in addresses):
        raise SettingError(
            "`coordinator_address`, `process_count` and `process_id` need `distributed`: add it."
        )
    cache_compilations()
    with command_cache.opened():
        result = simulate(model, sweep, hosts=Hosts(*addresses) if values.distributed else None, **options)

    from ilm_jax.analysis.summary import summarise
    from ilm_jax.results.selection import skipped

    print(summarise(result))
    print(f"Took {time.monotonic() - started:.1f} s. Results and summary.png are in {options['out']}")
    if (result["diverged"] | skipped(result)).all():
        raise IlmError("Every lineage diverged, so there is nothing to score: lower `learning_rate`.")


def _in_flagfile_order(axes: list[str], values: flags.FlagValues, arguments: list[str]) -> list[str]:
    """A run's flags.txt lists its dimensions in their order."""
    from_files = Counter(values.read_flags_from_files(arguments[1:]))
    from_files.subtract(arguments)
    listed = [flag.lstrip("-").partition("=")[0] for flag, count in from_files.items() if count > 0]
    return sorted(axes, key=lambda name: listed.index(name) if name in listed else len(listed))


def _flag_fields(*kinds: type[Model]) -> dict[str, Any]:
    """A setting that several models have is the first one's."""
    fields: dict[str, Any] = {}
    for kind in kinds:
        fields |= {name: field for name, field in setting_fields(kind).items() if name not in fields}
    return {name: field for name, field in fields.items() if field.metadata["help"]}


def _default_folder(
    arguments: list[str], kind: type[Model], settings: dict[str, Any], options: dict[str, Any]
) -> Path:
    """The run whose flags.txt was given, wherever it now is, or else a name that follows from the request."""
    for flag, following in zip(arguments, [*arguments[1:], ""], strict=True):
        name, _, path = flag.lstrip("-").partition("=")
        folder = Folder(Path(path or following).parent)
        if (
            name == "flagfile"
            and Path(path or following).name == folder.flags.name
            and folder.manifest.exists()
        ):
            if folder.is_from_python():
                raise SettingError(FROM_PYTHON.strip("# \n"))
            return folder.path
    request = [
        options.get(name)
        for name in ("generations", "steps", "replicates", "seed", "measure_every", "stop_at_xcs")
    ]
    described = {
        name: list(map(describe, value)) if isinstance(value, list) else describe(value)
        for name, value in settings.items()
    }
    return Path("runs", f"{kind.name}-{digest([described, request])[:8]}")
