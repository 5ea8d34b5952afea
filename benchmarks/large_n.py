"""Obversion against blocked matmul and argmax, and what training and measuring cost at n = 20."""

import functools
import tempfile
from typing import Any

import jax.numpy as jnp
from baselines import jax_chain
from timing import Table, duration, seconds, simulate_seconds, start, warm_seconds, whole_process

import ilm_jax as ilm


def evolved_agent(n: int, generations: int) -> Any:
    model = ilm.Obverter(n=n, measure_sample=16)
    return ilm.last_agent(
        ilm.simulate(model, replicates=1, generations=generations, measure_every=generations, progress=False)
    )


def compare_obversion(
    table: Table, labels: list[str], agent: Any, n: int, slice_size: int, block: int = 16
) -> None:
    """The baseline is timed on a slice of the meanings, less the fixed cost of decoding every signal."""
    decoder = [
        (agent["decoder"][layer]["kernel"], agent["decoder"][layer]["bias"]) for layer in ("hidden", "output")
    ]
    half, whole = (
        warm_seconds(functools.partial(jax_chain.obvert, decoder, jnp.arange(size), block), 1)
        for size in (slice_size // 2, slice_size)
    )
    baseline = whole + (whole - half) * (2**n - slice_size) / (slice_size // 2)
    table.compare(labels, baseline, warm_seconds(lambda: ilm.language_of(agent), 1))


def main() -> None:
    table = Table("full obversion", "plain JAX", "ours", "times faster")
    for n, generations in ((16, 1), (16, 10), (16, 100), (20, 30)):
        compare_obversion(
            table, [f"n = {n}, generation {generations}"], evolved_agent(n, generations), n, 2 ** (30 - n)
        )

    table = Table("work", "time")
    model, streams = ilm.Obverter(n=20), ilm.streams(0, 0)
    step, state = ilm.jit(model.step), model.init(streams.init())
    table.add(
        "one Obverter generation, n = 20, unmeasured",
        duration(warm_seconds(lambda: step(streams.step(1), state))),
    )

    fig9 = ilm.SemiSupervised(n=20, hidden=30, bottleneck=200, auto_size=600, epochs=30)
    unmeasured = simulate_seconds(fig9, 1, generations=20, measure_every=20)
    measured = seconds(lambda: ilm.simulate(fig9, generations=20, progress=False))
    # The two runs take 2 and 21 measurements.
    measuring = (measured - unmeasured) / 19
    table.add(
        "Fig. 9D-F, a generation of 25 replicates: training", duration((unmeasured - 2 * measuring) / 20)
    )
    table.add("the same: exact measures", duration(measuring))

    model24 = ilm.SemiSupervised(n=24)
    measure, state = ilm.jit(model24.measure), model24.init(streams.init())
    table.add(
        "exact measures of one semi-supervised agent, n = 24",
        duration(warm_seconds(lambda: measure(streams.measure(0), state), 1)),
    )

    table = Table("whole process", "time", "peak memory")
    obvert = (
        "import ilm_jax as ilm; ilm.language_of(ilm.last_agent(ilm.simulate(ilm.Obverter(n=20), "
        "replicates=1, generations=1)))"
    )
    with tempfile.TemporaryDirectory() as scratch:
        flags = ["--n=20", "--hidden=30", "--bottleneck=200", "--epochs=30", f"--out={scratch}/fig9"]
        for label, arguments in (
            ("a generation and a full obversion, n = 20", ["-c", obvert]),
            ("Fig. 9D-F", ["-m", "ilm_jax", "run", *flags]),
        ):
            process = whole_process(*arguments, cache=scratch)
            table.add(label, duration(process.seconds), f"{process.gigabytes:.2f} GB")


if __name__ == "__main__":
    start(main)
