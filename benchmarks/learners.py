"""What a changed learner costs: other depths and activations, and a user's own flax module."""

import functools

import flax.linen as nn
import jax
from baselines import jax_modules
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


class Residual(nn.Module):
    """No stack of dense layers, so that none of its operations is tuned."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        return nn.Dense(8)(x + nn.tanh(nn.LayerNorm()(nn.Dense(8)(x))))


def main() -> None:
    table = Table("learner", "a lineage-generation", "cost for each weight, against the paper's")
    # At the paper's rate some of these would diverge, and then cost nothing.
    models = [PAPER.replace(learning_rate=0.01, **change) for change in CHANGES]
    times = generation_seconds(models, LINEAGES, 12)
    costs = [seconds / model.layout.weights for seconds, model in zip(times, models, strict=True)]
    for change, seconds, cost in zip(CHANGES, times, costs, strict=True):
        table.add(change or "the paper's", duration(seconds), f"{cost / costs[0]:.2f}")

    table = Table("a user's module", "lineages", "plain JAX, a lineage-generation", "ours", "times faster")
    modules = {
        "stock dense layers": nn.Sequential((nn.Dense(12), nn.tanh, nn.Dense(8))),
        "residual, normalised": Residual(),
    }
    for label, module in modules.items():
        for lineages in (25, LINEAGES):
            plain = warm_seconds(
                functools.partial(jax_modules.chains, 0, module, 8, 2, lineages, 1, 75, 10), 2
            )
            model = PAPER.replace(encoder=module, decoder=module, learning_rate=0.1)
            (ours,) = generation_seconds([model], lineages, 4, rounds=2)
            table.compare([label, str(lineages)], plain / lineages, ours)


if __name__ == "__main__":
    start(main)
