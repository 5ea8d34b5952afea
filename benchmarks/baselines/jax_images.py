"""The image model in plain JAX: `scan(grad)` with matmuls, for one lineage."""

import functools
import itertools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from baselines.jax_chain import Network, logits, sgd

GLYPHS, COPIES, EPOCHS, AUTO_STEPS = 128, 100, 15, 15
Agent = dict[str, Network]


def naive(key: Array, k: int) -> Agent:
    sizes = {"see": (784, 128, k), "say": (k, k, k), "hear": (k, k, k), "draw": (k, 128, 784)}
    keys, glorot = iter(jax.random.split(key, 8)), jax.nn.initializers.glorot_uniform()
    return {
        name: [(glorot(next(keys), shape), jnp.zeros(shape[1])) for shape in itertools.pairwise(widths)]
        for name, widths in sizes.items()
    }


def learn(agent: Agent, first: str, second: str, x: Array, y: Array, rate: Any) -> tuple[Agent, Array]:
    network, loss = sgd(agent[first] + agent[second], x, y, rate)
    return {**agent, first: network[:2], second: network[2:]}, loss


def speak(agent: Agent, images: Array) -> Array:
    return (logits(agent["see"] + agent["say"], images) > 0).astype(jnp.float32)


@functools.partial(jax.jit, static_argnames=("k", "bottleneck"))
def generation(
    key: Array, tutor: Agent, is_first: bool, examples: Array, k: int = 10, bottleneck: int = 40
) -> tuple[Agent, Array]:
    """The pupil, and its mean losses: [epoch, task]. `examples` has each glyph's copies in turn."""
    keys, pairs = jax.random.split(key, 7), 10 * bottleneck
    glyphs = jax.random.choice(keys[0], GLYPHS, (bottleneck,), replace=False)
    pool = (glyphs[:, None] * COPIES + jnp.arange(COPIES)[None]).ravel()
    images = examples[jax.random.choice(keys[1], pool, (pairs,), replace=False)]
    signals = jnp.where(is_first, jax.random.bernoulli(keys[2], 0.5, (pairs, k)), speak(tutor, images))
    observed = examples[jax.random.choice(keys[3], len(examples), (3 * pairs,), replace=False)]
    second_order = jax.random.permutation(keys[4], pairs)

    def run_epoch(agent: Agent, epoch: Array) -> tuple[Agent, Array]:
        rate = 5 * 0.95**epoch

        def autoencode(agent: Agent, place: Array) -> tuple[Agent, Array]:
            agent, image_loss = learn(agent, "see", "draw", observed[place], observed[place], rate)
            thought = jax.nn.sigmoid(logits(agent["see"], observed[place]))
            agent, word_loss = learn(agent, "say", "hear", thought, thought, rate)
            return agent, jnp.array([image_loss, word_loss])

        def iterate(agent: Agent, lesson: tuple[Array, Array, Array]) -> tuple[Agent, Array]:
            first, second, places = lesson
            agent, encoder_loss = learn(agent, "see", "say", images[first], signals[first], rate)
            agent, decoder_loss = learn(agent, "hear", "draw", signals[second], images[second], rate)
            agent, losses = lax.scan(autoencode, agent, places)
            return agent, jnp.array([encoder_loss, decoder_loss, *losses.mean(0)])

        places = jax.random.randint(jax.random.fold_in(keys[5], epoch), (pairs, AUTO_STEPS), 0, len(observed))
        agent, losses = lax.scan(iterate, agent, (jnp.arange(pairs), second_order, places))
        return agent, losses.mean(0)

    return lax.scan(run_epoch, naive(keys[6], k), jnp.arange(EPOCHS))
