"""What a changed learner costs: other depths and activations, and a user's own flax module."""

import functools

from baselines import jax_modules
from own_networks import MODULES
from timing import Table, duration, generation_seconds, start, warm_seconds

import ilm_jax as ilm

PAPER = ilm.SemiSupervised(bottleneck=75, epochs=10)
LINEAGES = 128
CHANGES: list[dict[str, object]] = [
    {},
    {"activation": "tanh"},
    {"activation": "relu"},
    {"activation": "gelu"},
    {"depth": 2},
    {"depth": 4, "activation": "tanh"},
    {"loss": "cross_entropy"},
    {"optimizer": "adam"},
]


def main() -> None:
    table = Table("learner", "a lineage-generation", "cost for each weight, against the paper's")
    # At the paper's rate some of these would diverge, and then cost nothing.
    models = [PAPER.replace(learning_rate=0.01, **change) for change in CHANGES]
    times = generation_seconds(models, LINEAGES, 6, rounds=2)
    costs = [
        seconds / sum(model.batch_facts.layer_sizes) for seconds, model in zip(times, models, strict=True)
    ]
    for change, seconds, cost in zip(CHANGES, times, costs, strict=True):
        table.add(change or "the paper's", duration(seconds), f"{cost / costs[0]:.2f}")

    table = Table("a user's module", "plain JAX, a lineage-generation", "ours", "times faster")
    for label, module in MODULES.items():
        plain = warm_seconds(functools.partial(jax_modules.chains, 0, module, 8, 2, 32, 1, 75, 2), 2)
        model = PAPER.replace(encoder=module, decoder=module, learning_rate=0.1, epochs=2)
        table.compare([label], plain / 32, *generation_seconds([model], 32, 10, rounds=2))


if __name__ == "__main__":
    start(main)
