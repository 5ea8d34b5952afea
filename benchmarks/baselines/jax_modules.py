"""The semi-supervised model in plain JAX, `vmap(scan(grad))`, for any flax modules and any base."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array, lax


@functools.partial(jax.jit, static_argnums=range(1, 9))
def chains(
    seed: int,
    module: nn.Module,
    n: int,
    values: int,
    lineages: int,
    generations: int,
    bottleneck: int,
    epochs: int,
    noise: float = 0.0,
) -> Array:
    """Raw expressivity and stability, by lineage and generation. Both networks are this module."""
    size, places = values**n, values ** jnp.arange(n - 1, -1, -1)

    def embed(codes: Array) -> Array:
        digits = codes[..., None] // places % values
        return (
            jnp.float32(digits) if values == 2 else jax.nn.one_hot(digits, values).reshape(*codes.shape, -1)
        )

    def apply(params: Any, x: Array) -> Array:
        z: Any = module.apply(params, x)
        return jax.nn.sigmoid(z) if values == 2 else jax.nn.softmax(z.reshape(n, values)).ravel()

    def language(encoder: Any) -> Array:
        p = jax.vmap(apply, (None, 0))(encoder, embed(jnp.arange(size)))
        return (p > 0.5 if values == 2 else p.reshape(size, n, values).argmax(2)) @ places

    def sgd(networks: list[Any], x: Array, y: Array) -> list[Any]:
        def loss(networks: list[Any]) -> Array:
            return jnp.mean((functools.reduce(lambda x, params: apply(params, x), networks, x) - y) ** 2)

        return jax.tree.map(lambda weight, slope: weight - 5 * slope, networks, jax.grad(loss)(networks))

    def naive(key: Array) -> Any:
        return module.init(key, embed(jnp.int32(0)))

    def generation(tutor: Array, key: Array) -> tuple[Array, Array]:
        keys = jax.random.split(key, 7)
        taught = jax.random.choice(keys[0], size, (bottleneck,), replace=False)
        observed = jax.random.choice(keys[1], size, (min(3 * bottleneck, size),), replace=False)
        offsets = jax.random.bernoulli(keys[5], noise, (bottleneck, n)) * jax.random.randint(
            keys[6], (bottleneck, n), 1, values
        )
        heard = (tutor[taught, None] // places + offsets) % values @ places

        def iteration(both: list[Any], examples: tuple[Array, ...]) -> tuple[list[Any], None]:
            first, second, imagined = examples
            decoder = sgd(both[1:], embed(heard[first]), embed(taught[first]))
            encoder = sgd(both[:1], embed(taught[second]), embed(heard[second]))
            return lax.scan(lambda both, x: (sgd(both, x, x), None), encoder + decoder, embed(imagined))

        def epoch(both: list[Any], key: Array) -> tuple[list[Any], None]:
            first, second, third = jax.random.split(key, 3)
            orders = jax.random.permutation(first, bottleneck), jax.random.permutation(second, bottleneck)
            return lax.scan(iteration, both, (*orders, jax.random.choice(third, observed, (bottleneck, 20))))

        (encoder, _), _ = lax.scan(epoch, [naive(keys[2]), naive(keys[3])], jax.random.split(keys[4], epochs))
        pupil = language(encoder)
        return pupil, jnp.array([jnp.zeros(size).at[pupil].set(1).mean(), (pupil == tutor).mean()])

    def chain(key: Array) -> Array:
        first, rest = jax.random.split(key)
        return lax.scan(generation, language(naive(first)), jax.random.split(rest, generations))[1]

    return jax.vmap(chain)(jax.random.split(jax.random.key(seed), lineages))
