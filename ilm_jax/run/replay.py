"""A last check on a user's code, for when its digests cannot be compared: run its first step again."""

import dataclasses
from pathlib import Path

import numpy as np

from ilm_jax.errors import tell
from ilm_jax.model import has_user_code, model_name
from ilm_jax.run import runner
from ilm_jax.run.hosts import Team
from ilm_jax.run.matching import refusal
from ilm_jax.run.plan import Plan
from ilm_jax.run.resuming import Resumption
from ilm_jax.store.checkpoints import Checkpoints
from ilm_jax.store.folder import Folder
from ilm_jax.store.ledger import NOT_STARTED, Ledger
from ilm_jax.store.manifest import Manifest

_LINEAGES = 8
"""From each group."""
_ROUNDING = 1e-4


def check_code(resumption: Resumption, old: Manifest, folder: Folder) -> None:
    """Says what could not be compared, and refuses if a user's code no longer gives the saved numbers."""
    plan = resumption.plan
    doubts = {
        number: match.doubt for number, found in resumption.matches.items() for match in found if match.doubt
    }
    suspects = [
        number
        for number in resumption.matches
        if has_user_code(plan.groups[number].model)
        and (number in doubts or plan.groups[number].outline.calls_python)
    ]
    replayed = bool(suspects) and _replay(plan, suspects, min(old.past.lengths), folder)
    for doubt in dict.fromkeys(doubts.values()):
        tell(
            f"{folder.path} was made {doubt}, so its code cannot be compared exactly with today's. "
            + ("Its first step still gives the saved numbers." if replayed else "It is taken to be the same.")
        )


def _replay(plan: Plan, suspects: list[int], shortest_length: int, folder: Folder) -> bool:
    """Returns whether there was anything to replay."""
    request = plan.manifest.request
    first_step = dataclasses.replace(request, length=min(request.measure_every, shortest_length))
    manifest = dataclasses.replace(plan.manifest, request=first_step)
    saved, again = Ledger(manifest), Ledger(manifest)
    Checkpoints(folder.checkpoints, saved).read_history()
    chosen = {}
    for number in suspects:
        lineages = saved.lineages(plan.groups[number].points)
        lineages = lineages[saved.finished(lineages)]
        chosen[number] = lineages[:: max(1, len(lineages) // _LINEAGES)][:_LINEAGES]
    again.reached[:] = first_step.length
    again.reached[np.concatenate(list(chosen.values()))] = NOT_STARTED
    runner.run(dataclasses.replace(plan, manifest=manifest), again, Team(distributed=False), progress=False)
    for number, lineages in chosen.items():
        for name in plan.groups[number].outline.record:
            _require_same(
                saved.values[name][lineages], again.values[name][lineages], name, plan, number, folder.path
            )
    return any(map(len, chosen.values()))


def _require_same(
    saved: np.ndarray, now: np.ndarray, name: str, plan: Plan, group: int, folder: Path
) -> None:
    """Training can amplify rounding in some numbers, but an edit shows in all of them."""
    for before, after in zip(saved.swapaxes(0, 1), now.swapaxes(0, 1), strict=True):
        recorded = ~(np.isnan(before) & np.isnan(after))
        if recorded.any() and not np.isclose(before, after, _ROUNDING, _ROUNDING / 100)[recorded].any():
            model = model_name(plan.groups[group].model)
            raise refusal(folder, f"other code: the first step of {model} no longer gives the saved {name}")
