"""Learners, and batches of pupils with made-up lessons, for the tests of training."""

import dataclasses

import jax
import numpy as np

import ilm_jax as ilm
from ilm_jax.iterated.lessons import Pairs, Sizes, Syllabus


def make_learner(model, *capacity):
    """The model's way of learning, with arrays for this bottleneck, epochs, |A| and r."""
    return dataclasses.replace(model.learner(), capacity=Sizes(*capacity))


def random_weights(network, seed, scale=0.4):
    rng = np.random.default_rng(seed)
    shapes = jax.eval_shape(network.naive_weights, jax.random.key(0))
    return jax.tree.map(lambda like: np.float32(scale * rng.normal(size=like.shape)), shapes)


def make_pupils(learner, schedules):
    """A pupil for each (bottleneck, epochs, r, learning rate)."""
    rng, capacity = np.random.default_rng(0), learner.capacity
    encoder = learner.networks["encoder"]

    def pairs(count):
        return Pairs(
            *(
                rng.integers(side.size, size=count, dtype=np.uint32)
                for side in (encoder.source, encoder.target)
            )
        )

    def one(seed, bottleneck, epochs, auto_steps, rate):
        networks = enumerate(learner.trained_networks().items())
        agent = {name: random_weights(network, [seed, place]) for place, (name, network) in networks}
        sizes = Sizes(*map(np.int32, (bottleneck, epochs, capacity.auto_size - seed, auto_steps)))
        examples = pairs(capacity.bottleneck), pairs(capacity.auto_size)
        return agent, Syllabus(np.array([seed, 7], np.uint32), *examples, sizes, np.float32(rate))

    return [one(seed, *schedule) for seed, schedule in enumerate(schedules)]


def train_all(train, pupils):
    """Each pupil's weights, and its mean loss by task and epoch, from training them as one batch."""
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *pupils)
    trained = jax.device_get(ilm.jit(jax.vmap(train))(*batch))
    return [jax.tree.map(lambda leaf, place=place: leaf[place], trained) for place in range(len(pupils))]


def train_plainly(learner, pupils):
    """The same, one pupil at a time, with no transformation."""
    train = jax.jit(learner.train)
    return [train(*pupil) for pupil in pupils]


def assert_close(first, second, tolerance, name=""):
    for got, expected in zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True):
        np.testing.assert_allclose(got, expected, atol=tolerance, rtol=tolerance, err_msg=name)
