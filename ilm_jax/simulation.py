"""The one call that runs a scan. It, `workflow.py` and `run/` are together called the driver.

A generation: `workflow` -> `runner.run` -> `Engine.run` -> `chunk.advance` -> the model's `step`.
A resumed run: `FolderRun._resume` -> `resumed_plan` -> `Matcher` -> `Checkpoints.restore`.
"""

import os
import signal
import warnings
from typing import TYPE_CHECKING

from ilm_jax.errors import IlmWarning, Interrupted, SettingError, tell
from ilm_jax.model import Model, model_name
from ilm_jax.numerics.keys import LARGEST_SEED
from ilm_jax.run.grid import Grid, Sweep, make_grid
from ilm_jax.run.hosts import Hosts, Team
from ilm_jax.run.machine import make_machine, require_room_for_times
from ilm_jax.run.plan import Scan
from ilm_jax.settings.declaring import one_of, real, whole
from ilm_jax.store.folder import Folder
from ilm_jax.store.manifest import Request

if TYPE_CHECKING:
    import xarray as xr

KERNELS = ("auto", "xla", "pallas")
_LONGEST_RUN = 10**9


def simulate(
    model: Model,
    sweep: Sweep | None = None,
    *,
    replicates: int | None = None,
    generations: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    measure_every: int | None = None,
    stop_at_xcs: bool = False,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    same_model: bool = False,
    checkpoint_seconds: float = 30,
    device_count: int | None = None,
    threads: int | None = None,
    kernel: str = "auto",
    hosts: Hosts | None = None,
    progress: bool = True,
) -> "xr.Dataset":
    """Runs every replicate at every point of a scan, and returns the measures.

    Args:
        model: The settings that the scan does not vary.
        sweep: For each scanned setting, its values, or a dict that names them. A tuple of names varies
            together, with a tuple of values for each place. A function computes its setting from those
            that its parameters name. "model" scans over models or their names.
        replicates: Lineages at each point: 25 for a chain, and 20 for the game.
        generations: The length of a chain: 50.
        steps: The length of a game: 10,000.
        seed: With the replicate's number, it fixes a lineage's random stream.
        measure_every: The time between measurements. The first and last times are always measured.
        stop_at_xcs: Stop each lineage once it is measured as expressive, compositional and stable (XCS).
        out: A folder for results and checkpoints. The same call resumes it, and a larger one extends it.
        overwrite: Replace the run in `out`.
        same_model: Go on with the run in `out` although its code is not known to be the same.
        checkpoint_seconds: The time between saves.
        device_count: How many local devices to use: all.
        threads: How many CPU cores to use: all.
        kernel: "auto", "xla", or "pallas" for the fused GPU kernel.
        hosts: Share the scan among several processes, which all make this call with one `out`.
        progress: Show a progress bar.
    """
    grid = make_grid(model, sweep or {})
    length = _length(model, generations, steps)
    request = Request(
        clock=model.clock,
        length=length,
        measure_every=whole(
            "measure_every", _or(measure_every, model.default_measure_every), 1, _LONGEST_RUN
        ),
        replicates=whole("replicates", _or(replicates, model.default_replicates), 1, 2**31 - 1),
        seed=whole("seed", seed, 0, LARGEST_SEED),
        goal=_goal(grid),
        stop_at_goal=bool(stop_at_xcs),
    )
    checkpoint_seconds = real("checkpoint_seconds", checkpoint_seconds, 0)
    one_of("kernel", kernel, KERNELS)
    require_room_for_times(request, len(grid.points))
    folder = None if out is None else Folder(out)
    if hosts is not None:
        if folder is None:
            raise SettingError("Several hosts meet in a shared folder: give them all the same `out`.")
        hosts.join()

    # Importing xarray takes a while, so a bad request is refused first.
    from ilm_jax.workflow import FolderRun, run_in_memory

    machine = make_machine(device_count, threads)
    team = Team(distributed=hosts is not None)
    scan = Scan(grid, request, machine, kernel, team.size, bool(same_model))
    if skipped := grid.cells.count(None):
        tell(f"Skipping {skipped} of {len(grid.cells)} points, as impossible. At the first, {grid.obstacle}")
    try:
        if folder is None:
            result = run_in_memory(scan, team, progress)
        else:
            result = FolderRun(scan, team, folder, progress, checkpoint_seconds).run(overwrite)
    except Interrupted as interruption:
        if interruption.signal_number != signal.SIGTERM:
            raise
        tell(str(interruption))
        raise SystemExit(128 + signal.SIGTERM) from None
    if diverged := int(result["diverged"].sum()):
        advice = " A lower `learning_rate` may help." if "learning_rate" in grid.settings[0] else ""
        warnings.warn(
            f"{diverged} of {(len(grid.cells) - skipped) * request.replicates} lineages diverged. "
            f"They are marked as diverged, and not scored from then on.{advice}",
            IlmWarning,
            stacklevel=2,
        )
    return result


def _or(value: int | None, default: int) -> int:
    return default if value is None else value


def _length(model: Model, generations: int | None, steps: int | None) -> int:
    lengths = {"generations": generations, "steps": steps}
    name = "generations" if model.clock == "generation" else "steps"
    length = lengths.pop(name)
    for other, value in lengths.items():
        if value is not None:
            raise SettingError(f"{model_name(model)} has no `{other}`: use `{name}`.")
    return whole(name, _or(length, model.default_length), 1, _LONGEST_RUN)


def _goal(grid: Grid) -> str | None:
    goals = sorted({grid.points[points[0]].goal or "" for points in grid.groups} - {""})
    if len(goals) > 1:
        raise SettingError(f"These models have different goals, {' and '.join(goals)}: run them apart.")
    return goals[0] if goals else None
