"""On a GPU: checks the results, then times each path against plain JAX on the same device."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from absl import flags
from baselines import jax_chain, jax_game
from large_n import compare_obversion, evolved_agent
from timing import Table, duration, seconds, simulate_seconds, start, warm_seconds

import ilm_jax as ilm
from ilm_jax.model import with_target

_TINY = flags.DEFINE_bool(
    "tiny", False, "Use sizes that a CPU finishes in a minute, with the kernel interpreted."
)

# The means and standard deviations of x, c and s in Fig. 7D-F, from Bunyan, Bullock and Houghton's data.
FIG_7 = {
    1: ((0.233, 0.155), (0.39, 0.235), (0.095, 0.214)),
    9: ((0.99, 0.034), (0.979, 0.086), (0.979, 0.043)),
}


def check_against_cpu(kernel: str) -> bool:
    """A short training, since rounding differences grow over a long one."""
    model, streams = ilm.SemiSupervised(n=5, bottleneck=8, epochs=2, auto_steps=2), ilm.streams(0, 0)
    result = ilm.simulate(model, replicates=1, generations=1, kernel=kernel, progress=False)
    on_cpu = with_target(model, platform="cpu")
    with jax.default_device(jax.devices("cpu")[0]):
        _, diagnostics = jax.jit(lambda: on_cpu.step(streams.step(1), on_cpu.init(streams.init())))()
    return np.allclose(result["loss"][0, 1], diagnostics["loss"], atol=1e-4)


def check_against_paper(kernel: str) -> bool:
    model = ilm.SemiSupervised(bottleneck=75, auto_size=225, epochs=30)
    result = ilm.simulate(model, generations=max(FIG_7), kernel=kernel, progress=False)
    agreements = []
    for generation, published in FIG_7.items():
        for name, (mean, sd) in zip(
            ("expressivity", "compositionality", "stability"), published, strict=True
        ):
            ours = result[name].sel(generation=generation).values
            agreements.append(
                abs(ours.mean() - mean) <= 3.5 * np.sqrt((ours.var(ddof=1) + sd**2) / 25) + 0.03
            )
    return all(agreements)


def compare_chains(table: Table, n: int, lineages: int, bottleneck: int, epochs: int) -> None:
    """Plain JAX takes seconds a generation, so it is timed for one and two epochs and scaled."""
    # Its tables for all lineages at once would not fit, so it takes as many as do.
    held = min(lineages, 2**28 >> n)
    plain = functools.partial(jax_chain.chains, 0, jax_chain.semi_supervised, held, 1, n, bottleneck)
    one, two = (warm_seconds(functools.partial(plain, count), 1) for count in (1, 2))
    baseline = (one + max(two - one, 0) * (epochs - 1)) * lineages / held
    model = ilm.SemiSupervised(n=n, bottleneck=bottleneck, epochs=epochs)
    ours = simulate_seconds(model, 1, replicates=lineages, generations=1, kernel="pallas")
    table.compare([f"a generation, n = {n}, {lineages:,} lineages"], baseline, ours)


def fig_10() -> None:
    for n in range(8, 17):
        sweep = {"bottleneck": range(round(9.3 * n - 25.4), round(9.3 * n + 15.6), 4)}
        ilm.simulate(
            ilm.SemiSupervised(n=n, auto_ratio=3),
            sweep,
            generations=15 * n,
            stop_at_xcs=True,
            progress=False,
        )


def main() -> None:
    tiny = _TINY.value
    table = Table("work", "plain JAX", "ours", "times faster")
    checks: dict[str, Callable[[], Any]] = {
        "the kernel against the CPU": lambda: check_against_cpu("pallas"),
        "Fig. 7D-F against the published means": lambda: check_against_paper("auto"),
    }
    verdicts = {label: check() for label, check in checks.items()}
    for label, agrees in verdicts.items():
        table.add(label, "", "agrees" if agrees else "DISAGREES", "")

    for n, bottleneck in [(5, 8)] if tiny else [(8, 75), (16, 160), (20, 200)]:
        for lineages in [1] if tiny else [25, 1000, 50_000]:
            compare_chains(table, n, lineages, bottleneck, 2 if tiny else 30)
    n = 8 if tiny else 20
    compare_obversion(
        table, f"obversion, n = {n}", evolved_agent(n, 5), n, *((256, 16) if tiny else (2**16, 1024))
    )

    runs, steps = (2, 20) if tiny else (1260, 1000)
    ours = simulate_seconds(ilm.CategoryGame(pp=0.57, hedges="very"), 1, replicates=runs, steps=steps)
    plain = warm_seconds(lambda: jax_game.games(runs, steps, 0.57, 0.7, 0.1), 1)
    table.compare([f"the category game, {runs:,} runs of {steps:,} steps"], plain, ours)
    if not tiny:
        table.add("the whole Fig. 10 scan, with compiling", "", duration(seconds(fig_10)), "")
    if not all(verdicts.values()):
        raise SystemExit(1)


if __name__ == "__main__":
    start(main)
