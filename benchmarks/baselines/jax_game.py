"""The category game in plain vmapped JAX, which sorts each speaker's hedged labels."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

AGENTS, LABELS = 100, 10
SCALES = np.array([0.5, 1.0, 2.0], np.float32)


def new_labels(key: Array) -> tuple[Array, Array]:
    first, second = jax.random.split(key)
    return jax.random.uniform(first, (AGENTS, LABELS, 3)), jax.random.uniform(
        second, (AGENTS, LABELS), minval=0.5, maxval=2
    )


def assertion(key: Array, prototypes: Array, bounds: Array, point: Array, pp: float, hedges: Array) -> Array:
    mu = jnp.maximum(0, 1 - jnp.linalg.norm(prototypes - point, axis=1) / (SCALES[:, None] * bounds)).ravel()
    prior = jnp.repeat(hedges, LABELS) / LABELS
    order = jnp.argsort(-mu)
    widths = -jnp.diff(mu[order], prepend=1, append=0)
    parts = widths / (1 - pp + (2 * pp - 1) * jnp.append(0, prior[order].cumsum()))
    above = jnp.zeros_like(mu).at[order].set(parts.cumsum()[:-1])
    scores = jnp.concatenate([pp * prior * (parts.sum() - above), (1 - pp) * prior * above])
    return jnp.where(scores >= scores.max() * (1 - 1e-6), jax.random.uniform(key, scores.shape), -1).argmax()


def update(
    prototype: Array, bound: Array, point: Array, weight: Array, scale: Array, negated: Array
) -> tuple[Array, Array]:
    gap = jnp.linalg.norm(point - prototype)
    mu = jnp.maximum(0, 1 - gap / (scale * bound))
    changes = jnp.where(negated, 1 - mu, mu) < weight
    target = jnp.where(negated, weight, 1 - weight) * scale
    u = jnp.minimum(1, target)
    moved = prototype + (1 - u) * (1 - target * bound / gap) * (point - prototype)
    return jnp.where(changes, moved, prototype), jnp.where(changes, u * gap / target + (1 - u) * bound, bound)


def step(state: tuple[Array, ...], key: Array, pp: float, hedges: Array) -> tuple[tuple[Array, ...], None]:
    prototypes, bounds, weights = state
    keys = jax.random.split(key, 4)
    speakers, listeners = jax.random.permutation(keys[0], AGENTS).reshape(2, -1)
    points = jax.random.uniform(keys[1], (AGENTS // 2, 3))
    said = jax.vmap(assertion, (0, 0, 0, 0, None, None))(
        jax.random.split(keys[2], AGENTS // 2), prototypes[speakers], bounds[speakers], points, pp, hedges
    )
    named, scale = (listeners, said % LABELS), jnp.asarray(SCALES)[said // LABELS % 3]
    moved, rescaled = jax.vmap(update)(
        prototypes[named], bounds[named], points, weights[speakers], scale, said >= 3 * LABELS
    )
    old = weights + 1e-4 >= 0.8
    fresh = new_labels(keys[3])
    prototypes = jnp.where(old[:, None, None], fresh[0], prototypes.at[named].set(moved))
    return (
        prototypes,
        jnp.where(old[:, None], fresh[1], bounds.at[named].set(rescaled)),
        jnp.where(old, 0.2, weights + 1e-4),
    ), None


@functools.partial(jax.jit, static_argnames=("runs", "steps"))
def games(runs: int, steps: int, pp: float, pv: float, pq: float) -> Array:
    """The last APD of each run."""

    def game(key: Array) -> Array:
        keys = jax.random.split(key, 3)
        state: tuple[Array, ...] = (
            *new_labels(keys[0]),
            jax.random.uniform(keys[1], (AGENTS,), minval=0.2, maxval=0.8),
        )
        one_step = functools.partial(step, pp=pp, hedges=jnp.array([pv, 1 - pv - pq, pq]))
        (prototypes, bounds, _), _ = lax.scan(one_step, state, jax.random.split(keys[2], steps))
        apart = (
            jnp.linalg.norm(prototypes[:, None] - prototypes[None], axis=-1)
            + abs(bounds[:, None] - bounds[None]) / 2
        )
        return apart.mean() * AGENTS / (AGENTS - 1)

    return jax.vmap(game)(jax.random.split(jax.random.key(0), runs))
