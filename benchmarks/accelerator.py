"""On a GPU: checks the results, then times each path against plain JAX on the same device.

Each row is printed as it comes. One that fails does not stop the rest, and any that could take the whole
past eight minutes is left out.
"""

import time
import traceback
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from absl import flags
from baselines import jax_chain, jax_game, jax_images
from large_n import compare_obversion, evolved_agent
from timing import Table, duration, seconds, start, warm_seconds

import ilm_jax as ilm
from ilm_jax.iterated.fast.kernel_choice import obstacle
from ilm_jax.model import with_target

_TINY = flags.DEFINE_bool("tiny", False, "Use sizes that a CPU can finish, with the kernel interpreted.")
_MINUTES = flags.DEFINE_float("minutes", 8, "Leave out any row that could run past this time.")

# The means and standard deviations of x, c and s in Fig. 7D-F, from Bunyan, Bullock and Houghton's data.
FIG_7 = {
    1: ((0.233, 0.155), (0.39, 0.235), (0.095, 0.214)),
    9: ((0.99, 0.034), (0.979, 0.086), (0.979, 0.043)),
}


class Row(NamedTuple):
    work: str
    target: str
    allowance: int
    """The seconds that it may need on an H100, most of them to compile."""
    run: Callable[[Table, list[str]], bool | None]
    """A timing adds itself to the table, after the labels. A check returns whether the results agree."""


def agrees_with_cpu(kernel: str, *_: object) -> bool:
    """A short training, since rounding differences grow over a long one."""
    model, streams = ilm.SemiSupervised(n=5, bottleneck=8, epochs=2, auto_steps=2), ilm.streams(0, 0)
    result = ilm.simulate(model, replicates=1, generations=1, kernel=kernel, progress=False)
    on_cpu = with_target(model, platform="cpu")
    with jax.default_device(jax.devices("cpu")[0]):
        _, diagnostics = jax.jit(lambda: on_cpu.step(streams.step(1), on_cpu.init(streams.init())))()
    return np.allclose(result["loss"][0, 1], diagnostics["loss"], atol=1e-4)


def agrees_with_paper(*_: object) -> bool:
    result = ilm.simulate(chain(8, 75), generations=max(FIG_7), progress=False)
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


def agrees_across_batches(many: int, *_: object) -> bool:
    """Bit for bit, through two generations that would magnify any difference in rounding."""
    few, more = (
        ilm.simulate(chain(8, 75), replicates=count, generations=2, progress=False)["loss"].values[:25]
        for count in (25, many)
    )
    return np.array_equal(few, more, equal_nan=True)


def chain(n: int, bottleneck: int, epochs: int = 30) -> ilm.SemiSupervised:
    return ilm.SemiSupervised(n=n, bottleneck=bottleneck, auto_ratio=3, epochs=epochs)


def seconds_a_step(model: ilm.Model, short: int, long: int, **options: Any) -> float:
    """The difference of two warm calls, which leaves out the time that each spends tracing the model."""

    def run(length: int) -> None:
        options[f"{model.clock}s"] = length
        ilm.simulate(model, progress=False, **options)

    overhead = warm_seconds(partial(run, short), 1)
    whole = seconds(partial(run, long))
    # If noise could swamp the difference, the whole call is an upper bound.
    return (whole - overhead) / (long - short) if whole > 1.25 * overhead else whole / long


def time_chains(
    model: ilm.SemiSupervised, lineages: int, generations: int, kernel: str, table: Table, labels: list[str]
) -> None:
    # Plain JAX's tables for all lineages at once would not fit, so it takes as many at a time as do.
    held, sizes = min(lineages, 2**27 >> model.n), (model.n, model.bottleneck, model.epochs)
    plain = plain_generation_seconds(held, *sizes) * lineages / held
    table.compare(labels, plain, seconds_a_step(model, 1, generations, replicates=lineages, kernel=kernel))


@cache
def plain_generation_seconds(lineages: int, *sizes: int) -> float:
    return warm_seconds(lambda: jax_chain.chains(0, jax_chain.semi_supervised, lineages, 1, *sizes), 1)


def time_obversion(n: int, slice_size: int, block: int, table: Table, labels: list[str]) -> None:
    compare_obversion(table, labels, evolved_agent(n, 5), n, slice_size, block)


def time_game(runs: int, steps: int, table: Table, labels: list[str]) -> None:
    ours = seconds_a_step(ilm.CategoryGame(pp=0.57, hedges="very"), steps, 10 * steps, replicates=runs)
    table.compare(labels, warm_seconds(lambda: jax_game.games(runs, steps, 0.57, 0.7, 0.1), 1) / steps, ours)


def time_images(lineages: int, table: Table, labels: list[str]) -> None:
    model, keys = ilm.ImageModel(), jax.random.split(jax.random.key(0), lineages)
    examples = jax.device_put(model.meaning_space.data.rows[jax_images.GLYPHS :])
    tutors = jax.vmap(lambda key: jax_images.naive(key, 10))(keys)
    plain = jax.jit(jax.vmap(jax_images.generation, (0, 0, None, None)))
    baseline = warm_seconds(lambda: plain(keys, tutors, True, examples), 1)
    table.compare(labels, baseline, seconds_a_step(model, 1, 2, replicates=lineages))


def time_fig_10(table: Table, labels: list[str]) -> None:
    def scan() -> None:
        for n in range(8, 17):
            sweep = {"bottleneck": range(round(9.3 * n - 25.4), round(9.3 * n + 15.6), 4)}
            model = ilm.SemiSupervised(n=n, auto_ratio=3)
            ilm.simulate(model, sweep, generations=15 * n, stop_at_xcs=True, progress=False)

    table.add(f"{labels[0]}, with compiling", labels[1], "", duration(seconds(scan)), "")
    table.add(f"{labels[0]}, again", labels[1], "", duration(seconds(scan)), "")


def chains(
    n: int, bottleneck: int, lineages: int, generations: int, target: str, kernel: str = "auto"
) -> Row:
    work = f"a generation, n = {n}, {lineages:,} lineages" + ", under XLA" * (kernel == "xla")
    return Row(work, target, 60, partial(time_chains, chain(n, bottleneck), lineages, generations, kernel))


def full_rows() -> list[Row]:
    """The checks, then the targets, then the rest."""
    return [
        Row("a short training against the CPU", "agrees", 0, partial(agrees_with_cpu, "auto")),
        Row("Fig. 7D-F against the published means", "agrees", 0, agrees_with_paper),
        Row("25 lineages, alone and among 1,000", "agrees", 0, partial(agrees_across_batches, 1000)),
        chains(8, 75, 1000, 100, "10 times"),
        chains(8, 75, 50_000, 6, "5 times"),
        Row("obversion, n = 20", "under 0.5 s", 50, partial(time_obversion, 20, 2**16, 1024)),
        Row("a step of the category game, 1,260 runs", "5 times", 40, partial(time_game, 1260, 1000)),
        Row("a generation of images, 25 lineages", "5 times", 90, partial(time_images, 25)),
        Row("the whole Fig. 10 scan", "under a minute", 180, time_fig_10),
        chains(8, 75, 1000, 4, "", "xla"),
        chains(16, 160, 1000, 20, "10 times"),
        chains(20, 200, 1000, 5, "10 times"),
        chains(8, 75, 25, 100, ""),
        chains(16, 160, 50_000, 3, "5 times"),
    ]


def tiny_rows() -> list[Row]:
    kernel = "pallas" if jax.default_backend() == "cpu" else "auto"
    return [
        Row("a short training against the CPU", "agrees", 0, partial(agrees_with_cpu, kernel)),
        Row("Fig. 7D-F against the published means", "agrees", 0, agrees_with_paper),
        Row("25 lineages, alone and among 26", "agrees", 0, partial(agrees_across_batches, 26)),
        Row("a generation, n = 5", "", 0, partial(time_chains, chain(5, 8, 2), 2, 3, "xla")),
        Row("obversion, n = 8", "", 0, partial(time_obversion, 8, 256, 16)),
        Row("a step of the category game", "", 0, partial(time_game, 2, 100)),
    ]


def main() -> None:
    deadline, device = time.monotonic() + 60 * _MINUTES.value, jax.local_devices()[0]
    if device.platform == "cpu" and not _TINY.value:
        raise SystemExit('JAX has found no GPU: pip install ".[cuda]", or try the benchmark with --tiny.')
    if device.platform == "gpu" and (reason := obstacle(device)):
        print(f"The chains will train with XLA, not the fused kernel, because {reason}.")
    table, passed = Table("work", "target", "plain JAX", "ours", "times faster"), True
    for work, target, allowance, run in tiny_rows() if _TINY.value else full_rows():
        if time.monotonic() + allowance > deadline:
            table.add(work, target, "", "left out: raise --minutes", "")
            continue
        try:
            verdict = {True: "agrees", False: "DISAGREES", None: None}[run(table, [work, target])]
        except Exception:  # The other rows are still worth having.
            traceback.print_exc()
            verdict = "FAILED"
        if verdict:
            table.add(work, target, "", verdict, "")
        passed &= verdict in ("agrees", None)
    if not passed:
        raise SystemExit(1)


if __name__ == "__main__":
    start(main)
