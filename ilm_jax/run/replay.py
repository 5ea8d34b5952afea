"""A last check on a user's code, for when its digests cannot be compared: run its first step again."""

import dataclasses

import numpy as np

from ilm_jax.errors import tell
from ilm_jax.model import is_built_in, model_name
from ilm_jax.run import runner
from ilm_jax.run.hosts import Team
from ilm_jax.run.matching import Match, refusal
from ilm_jax.run.plan import Plan
from ilm_jax.run.resuming import Resumption
from ilm_jax.store.checkpoints import Checkpoints
from ilm_jax.store.folder import Folder
from ilm_jax.store.ledger import NOT_STARTED, Ledger
from ilm_jax.store.manifest import Manifest

_LINEAGES = 8
"""From each stored point."""
_FEWEST_TO_JUDGE = 4
_ROUNDING = 1e-4


def check_code(resumption: Resumption, old: Manifest, folder: Folder) -> None:
    """Says what could not be compared, and refuses if a user's code no longer gives the saved numbers."""
    plan = resumption.plan

    def is_suspect(match: Match) -> bool:
        group = plan.groups[match.group]
        return not is_built_in(group.model) and (bool(match.doubt) or group.outline.calls_python)

    suspects = list(filter(is_suspect, resumption.matches))
    rounds_alike = old.environments == [resumption.environment]
    replayed = bool(suspects) and _replay(plan, suspects, min(old.past.lengths), rounds_alike, folder)
    for doubt in dict.fromkeys(match.doubt for match in resumption.matches if match.doubt):
        tell(
            f"{folder.path} was made {doubt}, so its code cannot be compared exactly with today's. "
            + ("Its first step still gives the saved numbers." if replayed else "It is taken to be the same.")
        )


def _replay(
    plan: Plan, suspects: list[Match], shortest_length: int, rounds_alike: bool, folder: Folder
) -> bool:
    """Returns whether there was anything to replay."""
    request = plan.manifest.request
    first_step = dataclasses.replace(request, length=min(request.measure_every, shortest_length))
    manifest = dataclasses.replace(plan.manifest, request=first_step)
    saved, again = Ledger(manifest), Ledger(manifest)
    Checkpoints(folder.checkpoints, saved).read_history()

    def sample(point: int) -> np.ndarray:
        lineages = saved.lineages(np.array([point]))
        return lineages[saved.finished(lineages)][:_LINEAGES]

    samples = [list(map(sample, match.points.values())) for match in suspects]
    every = np.concatenate([lineages for by_point in samples for lineages in by_point])
    again.reached[:] = first_step.length
    again.reached[every] = NOT_STARTED
    runner.run(dataclasses.replace(plan, manifest=manifest), again, Team(distributed=False), progress=False)
    for match, by_point in zip(suspects, samples, strict=True):
        group, is_strict = plan.groups[match.group], rounds_alike and bool(match.doubt)
        # An edit may leave a control point as it was, so the points are also judged apart.
        sets = [np.concatenate(by_point), *(some for some in by_point if len(some) >= _FEWEST_TO_JUDGE)]
        for name in group.outline.record:
            before, now = saved.values[name], again.values[name]
            if any(_differs(before[lineages], now[lineages], is_strict) for lineages in sets):
                change = f"the first step of {model_name(group.model)} no longer gives the saved {name}"
                raise refusal(folder.path, f"other code: {change}")
    return bool(len(every))


def _differs(saved: np.ndarray, now: np.ndarray, is_strict: bool) -> bool:
    """Other libraries round otherwise, which training amplifies in some numbers. An edit shows in all."""
    others = (0, *range(2, saved.ndim))
    recorded = ~(np.isnan(saved) & np.isnan(now))
    close = np.isclose(saved, now, _ROUNDING, _ROUNDING / 100)
    return bool((recorded & ~close if is_strict else recorded.any(others) & ~close.any(others)).any())
