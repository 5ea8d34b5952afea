"""Iterated learning in plain JAX: `vmap(scan(grad))` with matmuls."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import entr

Network = list[tuple[Array, Array]]


def bits(codes: Array, n: int) -> Array:
    return (codes[..., None] >> jnp.arange(n - 1, -1, -1) & 1).astype(jnp.float32)


def naive(key: Array, n: int) -> Network:
    return [
        (jax.nn.initializers.glorot_uniform()(part, (n, n)), jnp.zeros(n)) for part in jax.random.split(key)
    ]


def logits(network: Network, x: Array) -> Array:
    for kernel, bias in network[:-1]:
        x = jax.nn.sigmoid(x @ kernel + bias)
    return x @ network[-1][0] + network[-1][1]


def threshold(network: Network, x: Array) -> Array:
    return (logits(network, x) > 0) @ (1 << jnp.arange(len(network[-1][1]) - 1, -1, -1))


def sgd(network: Network, x: Array, y: Array, rate: float) -> tuple[Network, Array]:
    loss, gradient = jax.value_and_grad(lambda net: jnp.mean((jax.nn.sigmoid(logits(net, x)) - y) ** 2))(
        network
    )
    return jax.tree.map(lambda weight, slope: weight - rate * slope, network, gradient), loss


@functools.partial(jax.jit, static_argnames="block")
def obvert(decoder: Network, meanings: Array, block: int = 16) -> Array:
    """Blocked matmul and argmax."""
    n = len(decoder[-1][1])
    z = logits(decoder, bits(jnp.arange(2**n), n))
    normaliser = jax.nn.softplus(z).sum(1)

    def best(some: Array) -> Array:
        return (jnp.matmul(bits(some, n), z.T, precision="highest") - normaliser).argmax(1)

    return lax.map(best, meanings.reshape(-1, block)).ravel()


def measures(language: Array, tutor: Array, decoder: Network, n: int) -> Array:
    meanings = jnp.arange(2**n)
    p = bits(meanings, n).T @ bits(language, n) / 2 ** (n - 1)
    entropy = (entr(p) + entr(1 - p)) / jnp.log(2)
    return jnp.array(
        [
            jnp.zeros(2**n).at[language].set(1).mean(),
            1 - jnp.ones(n).at[entropy.argmin(1)].min(entropy.min(1)).mean(),
            (language == tutor).mean(),
            (threshold(decoder, bits(tutor, n)) == meanings).mean(),
        ]
    )


def semi_supervised(key: Array, tutor: Array, n: int, bottleneck: int, epochs: int) -> tuple[Array, Any]:
    keys = jax.random.split(key, 5)
    taught = jax.random.choice(keys[0], 2**n, (bottleneck,), replace=False)
    observed = jax.random.choice(keys[1], 2**n, (min(3 * bottleneck, 2**n),), replace=False)

    def iteration(networks: tuple[Network, Network], examples: tuple[Array, ...]) -> tuple[Any, Array]:
        first, second, imagined = examples
        decoder, decoder_loss = sgd(networks[1], bits(tutor[first], n), bits(first, n), 5.0)
        encoder, encoder_loss = sgd(networks[0], bits(second, n), bits(tutor[second], n), 5.0)
        both, losses = lax.scan(lambda both, x: sgd(both, x, x, 5.0), encoder + decoder, bits(imagined, n))
        return (both[:2], both[2:]), jnp.array([decoder_loss, encoder_loss, losses.mean()])

    def epoch(networks: tuple[Network, Network], key: Array) -> tuple[Any, Array]:
        first, second, third = jax.random.split(key, 3)
        orders = jax.random.permutation(first, taught), jax.random.permutation(second, taught)
        networks, losses = lax.scan(
            iteration, networks, (*orders, jax.random.choice(third, observed, (bottleneck, 20)))
        )
        return networks, losses.mean(0)

    (encoder, decoder), losses = lax.scan(
        epoch, (naive(keys[2], n), naive(keys[3], n)), jax.random.split(keys[4], epochs)
    )
    language = threshold(encoder, bits(jnp.arange(2**n), n))
    return language, (measures(language, tutor, decoder, n), losses)


def obverter(key: Array, tutor: Array, n: int, bottleneck: int, epochs: int) -> tuple[Array, Any]:
    keys = jax.random.split(key, 3)
    taught = jax.random.choice(keys[0], 2**n, (bottleneck,), replace=False)

    def epoch(decoder: Network, key: Array) -> tuple[Network, Array]:
        order = jax.random.permutation(key, taught)
        decoder, losses = lax.scan(
            lambda net, pair: sgd(net, *pair, rate=1.0), decoder, (bits(tutor[order], n), bits(order, n))
        )
        return decoder, losses.mean()

    decoder, losses = lax.scan(epoch, naive(keys[1], n), jax.random.split(keys[2], epochs))
    language = obvert(decoder, jnp.arange(2**n))
    return language, (measures(language, tutor, decoder, n), losses)


@functools.partial(
    jax.jit, static_argnames=("generation", "lineages", "generations", "n", "bottleneck", "epochs")
)
def chains(
    seed: int, generation: Any, lineages: int, generations: int, n: int, bottleneck: int, epochs: int
) -> Array:
    """The raw x, c, s and Eq. 8, by lineage and generation."""

    def chain(key: Array) -> Any:
        first, rest = jax.random.split(key)
        network, meanings = naive(first, n), jnp.arange(2**n)
        tutor = obvert(network, meanings) if generation is obverter else threshold(network, bits(meanings, n))
        return lax.scan(
            lambda tutor, key: generation(key, tutor, n, bottleneck, epochs),
            tutor,
            jax.random.split(rest, generations),
        )[1]

    return jax.vmap(chain)(jax.random.split(jax.random.key(seed), lineages))[0]
