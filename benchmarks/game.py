"""The category game against plain JAX and Numba, and its cost as the population grows."""

import importlib.util
import tempfile

from baselines import jax_game
from timing import Table, duration, generation_seconds, start, warm_seconds, whole_process

import ilm_jax as ilm

RUNS, STEPS, PRIORS = 64, 2000, (0.57, 0.7, 0.1)
DIALOGUES = jax_game.AGENTS // 2


def main() -> None:
    game = ilm.CategoryGame(pp=PRIORS[0], pv=PRIORS[1], pq=PRIORS[2])
    ours = generation_seconds([game], RUNS, STEPS)[0] / DIALOGUES
    table = Table("baseline", "its time a dialogue", "ours", "times faster")
    table.compare(
        ["plain JAX"],
        warm_seconds(lambda: jax_game.games(RUNS, 200, *PRIORS), 2) / (RUNS * 200 * DIALOGUES),
        ours,
    )
    if importlib.util.find_spec("numba"):
        from baselines import numba_game

        table.compare(
            ["Numba, one core"],
            warm_seconds(lambda: numba_game.game(0, 10_000, *PRIORS)) / (10_000 * DIALOGUES),
            ours,
        )

    table = Table("agents", "time a dialogue")
    for agents in (100, 1000, 10_000):
        steps = 10**7 // agents
        (step,) = generation_seconds([game.replace(agents=agents)], 2, steps, rounds=2, measure_every=steps)
        table.add(f"{agents:,}", duration(step / (agents // 2)))

    with tempfile.TemporaryDirectory() as scratch:
        flags = [
            "--hedges=none,very,quite",
            "--pp=0.40:0.60:0.01",
            "--replicates=20",
            f"--out={scratch}/hedges",
        ]
        process = whole_process("-m", "ilm_jax", "game", *flags, cache=scratch)
    print(f"\nThe paper's whole experiment, cold: {duration(process.seconds)}, {process.gigabytes:.2f} GB")


if __name__ == "__main__":
    start(main)
