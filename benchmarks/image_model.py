"""The image model and wide networks on one core, against plain JAX and PyTorch; or a whole run on all."""

import functools
import importlib.util
import os
import tempfile

import flax.linen as nn
import jax
from absl import flags
from baselines import jax_images, jax_modules
from timing import Table, duration, generation_seconds, seconds, start, warm_seconds, whole_process

import ilm_jax as ilm

_WHOLE_RUN = flags.DEFINE_bool("whole_run", False, "Time 10 replicates of 40 generations, on every core.")
GENERATIONS = 2
WIDE = ((8, 1024, 1), (8, 256, 2))
"""Facts, hidden units and hidden layers, for the semi-supervised model."""


def one_generation() -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    table, model = (
        Table("model", "baseline", "its time a generation", "ours", "times faster"),
        ilm.ImageModel(),
    )
    (ours,) = generation_seconds([model], 1, GENERATIONS, rounds=2, threads=1)
    examples, key = model.meaning_space.data.rows[jax_images.GLYPHS :], jax.random.key(0)
    arguments = key, jax_images.naive(key, 10), True, jax.device_put(examples)
    table.compare(["images", "plain JAX"], warm_seconds(lambda: jax_images.generation(*arguments), 2), ours)
    if importlib.util.find_spec("torch"):
        from baselines.torch_images import train_pupil

        epoch = min(seconds(functools.partial(train_pupil, examples, 1)) for _ in range(2))
        table.compare(["images", "PyTorch, from one epoch"], jax_images.EPOCHS * epoch, ours)
    for n, hidden, depth in WIDE:
        module = nn.Sequential(
            (*(part for _ in range(depth) for part in (nn.Dense(hidden), nn.sigmoid)), nn.Dense(n))
        )
        plain = warm_seconds(
            functools.partial(jax_modules.chains, 0, module, n, 2, 1, GENERATIONS, 75, 20), 2
        )
        wide = ilm.SemiSupervised(n=n, bottleneck=75, encoder=module, decoder=module, learning_rate=0.1)
        (ours,) = generation_seconds([wide], 1, GENERATIONS, rounds=2, threads=1)
        label = f"{n} bits, {depth} by {hidden} hidden units"
        table.compare([label, "plain JAX"], plain / GENERATIONS, ours)


def whole_run() -> None:
    with tempfile.TemporaryDirectory() as folder:
        command = "-m", "ilm_jax", "run", "--model=image", "--replicates=10", "--generations=40"
        process = whole_process(*command, f"--out={folder}/run", cache=f"{folder}/cache")
    Table("work", "time", "memory").add(
        "10 replicates of 40 generations", duration(process.seconds), f"{process.gigabytes:.2f} GB"
    )


if __name__ == "__main__":
    start(lambda: whole_run() if _WHOLE_RUN.value else one_generation())
