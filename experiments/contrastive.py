"""The paper's contrastive one-way model: can keeping recent signals apart prevent the collapse?"""

import common
import jax
import jax.numpy as jnp
from common import sized
from jax import Array

import ilm_jax as ilm


class Contrastive(ilm.OneWay):
    push: float = 0.0
    """The penalty for giving two meanings of the bottleneck the same signal."""

    def train(self, key: Array, pupil: dict, taught: ilm.Pairs, observed: ilm.Pairs) -> tuple[dict, dict]:
        encoder, embed = self.networks()["encoder"], self.meaning_space.embed
        shown = jax.random.randint(
            key, (self.capacity.epochs * self.capacity.bottleneck + 1,), 0, self.bottleneck
        )

        def loss(weights: dict, now: Array, before: Array) -> Array:
            said, said_before = (
                jax.nn.sigmoid(encoder.logits(weights, embed(taught.meanings[i]))) for i in (now, before)
            )
            error = jnp.mean((said - self.signal_space.embed(taught.signals[now])) ** 2)
            return error + self.push * (now != before) * jnp.exp(-jnp.sum((said - said_before) ** 2))

        def step(i: Array, weights: dict) -> dict:
            slopes = jax.grad(loss)(weights, shown[i + 1], shown[i])
            return jax.tree.map(lambda weight, slope: weight - self.learning_rate * slope, weights, slopes)

        return {"encoder": jax.lax.fori_loop(0, self.epochs * self.bottleneck, step, pupil["encoder"])}, {}


def main() -> None:
    pushes = sized([0, 0.03, 0.1, 0.2, 0.3, 0.5, 1, 2, 3], [0, 3])
    result = common.simulate("scan", Contrastive(bottleneck=75), {"push": pushes}, generations=sized(100, 10))
    common.save(ilm.plot(result))


if __name__ == "__main__":
    common.start(main)
