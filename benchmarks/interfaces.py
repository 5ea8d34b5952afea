"""Every feature through the command and through Python, cold and warm, at untuned sizes."""

import functools
import itertools
import tempfile
from typing import Any

import numpy as np
from timing import Table, duration, seconds, start, whole_process

import ilm_jax as ilm

SEMI, OBVERTER = ilm.SemiSupervised, ilm.Obverter
CASES: list[tuple[type[ilm.Model], dict[str, Any], dict[str, Any]]] = [
    (SEMI, {"n": 5}, {"replicates": 1}),
    (SEMI, {"n": 5}, {"replicates": 1000}),
    (SEMI, {"n": 13, "hidden": 21}, {"replicates": 25}),
    (SEMI, {"n": 11, "bottleneck": [9, 23, 57, 110, 301]}, {"replicates": 25, "generations": 20}),
    (OBVERTER, {"n": 13}, {"replicates": 7}),
    (OBVERTER, {"n": 11, "hidden": 17}, {"replicates": 1000, "stop_at_xcs": True}),
    (ilm.OneWay, {"n": 13}, {"replicates": 25}),
    (SEMI, {"n": 7, "agents": 5, "contacts": "ring"}, {"replicates": 7}),
    (SEMI, {"n": 4, "agents": 1024, "epochs": 1}, {"replicates": 2, "generations": 2}),
    (SEMI, {"n": 9, "depth": 3, "activation": "tanh", "optimizer": "adam"}, {"generations": 10}),
    (SEMI, {"n": 3, "values": 5, "noise": 0.1, "zipf": 1, "keep_languages": True}, {"replicates": 25}),
    (ilm.ImageModel, {"signal_n": 9, "hidden": 100}, {"replicates": 2, "generations": 2}),
    (ilm.CategoryGame, {"agents": 37, "labels": 7, "dimensions": 5}, {"replicates": 1}),
    (ilm.CategoryGame, {"agents": 11, "labels": 3}, {"replicates": 1000, "steps": 1000}),
]


def main() -> None:
    folders = itertools.count()
    with tempfile.TemporaryDirectory() as scratch:
        table = Table(
            "flags", "command, cold", "command, again", "Python, first", "Python, again", "peak memory"
        )
        for kind, settings, options in CASES:
            words = ["game"] if kind is ilm.CategoryGame else ["run", f"--model={kind.name}"]
            words += [
                f"--{name}={str(value).strip('[]').replace(' ', '')}"
                for name, value in (settings | options).items()
            ]
            cache = f"{scratch}/{next(folders)}"
            cold, again = (
                whole_process("-m", "ilm_jax", *words, f"--out={scratch}/{next(folders)}", cache=cache)
                for _ in range(2)
            )
            sweep = {name: value for name, value in settings.items() if isinstance(value, list)}
            model = kind(**{name: value for name, value in settings.items() if name not in sweep})
            calls = [
                seconds(functools.partial(ilm.simulate, model, sweep, progress=False, **options))
                for _ in range(2)
            ]
            table.add(
                f"`{' '.join(words)}`",
                *map(duration, [cold.seconds, again.seconds, *calls]),
                f"{cold.gigabytes:.2f} GB",
            )

        table = Table("command", "first", "again")
        folder, language, wide = f"{scratch}/1", f"{scratch}/language.csv", f"{scratch}/wide"
        rates = {"learning_rate": np.linspace(0.1, 5, 2000)}
        ilm.simulate(OBVERTER(n=5), rates, replicates=3, out=wide, progress=False)
        for label, words, status in [
            ("run --help", ["run", "--help"], 0),
            ("a refusal", ["run", "--bottleneck=300"], 2),
            ("plot", ["plot", folder], 0),
            ("plot --kind=time, of 2,000 points", ["plot", wide, "--kind=time"], 0),
            ("export", ["export", folder, f"--out={language}", "--overwrite"], 0),
            ("score", ["score", language], 0),
        ]:
            table.add(
                label,
                *(
                    duration(whole_process("-m", "ilm_jax", *words, cache=scratch, status=status).seconds)
                    for _ in range(2)
                ),
            )


if __name__ == "__main__":
    start(main)
