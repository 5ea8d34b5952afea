"""Batches of pupils with made-up lessons, for the tests of training."""

import functools

import jax
import numpy as np
from support import random_network

import ilm_jax as ilm
from ilm_jax.iterated.fast.batches import train
from ilm_jax.iterated.lessons import Pairs, Schedule, Syllabus


def make_pupils(learner, schedules):
    rng, capacity = np.random.default_rng(0), learner.capacity

    def pairs(count):
        return Pairs(
            *(rng.integers(2**width, size=count, dtype=np.uint32) for width in (learner.n, learner.signal_n))
        )

    def one(seed, bottleneck, epochs, auto_steps, rate):
        agent = {
            task.name: random_network(
                [seed, place], learner.width(task.source), learner.hidden, learner.width(task.target), 0.4
            )
            for place, task in enumerate(learner.supervised)
        }
        schedule = Schedule(np.int32(bottleneck), np.int32(epochs), np.int32(auto_steps), np.float32(rate))
        words = np.array([seed, 7], np.uint32)
        return agent, Syllabus(
            words,
            pairs(capacity.bottleneck),
            pairs(capacity.auto_size),
            np.int32(capacity.auto_size - seed),
            schedule,
        )

    return [one(seed, *schedule) for seed, schedule in enumerate(schedules)]


def train_all(learner, trainer, pupils):
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *pupils)
    trained = jax.device_get(ilm.jit(jax.vmap(functools.partial(train, learner, trainer)))(*batch))
    return [jax.tree.map(lambda leaf, place=place: leaf[place], trained) for place in range(len(pupils))]
