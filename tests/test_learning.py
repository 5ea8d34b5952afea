import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import reference
from pupils import make_pupils, train_all

from ilm_jax.iterated.fast.batches import train_in_tiles
from ilm_jax.iterated.learning import DECODE, DESCRIBE, ENCODE, OVERHEAR, Learner
from ilm_jax.iterated.lessons import Capacity, autoencoder_draws, epoch_order
from ilm_jax.iterated.networks import naive_weights

order_of = jax.jit(epoch_order, static_argnums=(2, 3))
draws_of = jax.jit(autoencoder_draws, static_argnums=3)


def train_in_numpy(learner, agent, syllabus, step=reference.sgd_step):
    """The paper's loop, on the examples that the library draws."""
    networks = {name: reference.layers(weights) for name, weights in agent.items()}
    bottleneck, epochs, auto_steps, rate = (value.item() for value in syllabus.schedule)
    losses = [[[] for _ in range(epochs)] for _ in learner.tasks]

    def show(task, epoch, meaning, signal):
        m, s = reference.bits(meaning, learner.n), reference.bits(signal, learner.signal_n)
        chain, x, y = {
            "decoder": (["decoder"], s, m),
            "encoder": (["encoder"], m, s),
            "autoencoder": (["encoder", "decoder"], m, m),
            "signal_autoencoder": (["decoder", "encoder"], s, s),
        }[task.name]
        losses[learner.tasks.index(task)][epoch].append(
            step([layer for name in chain for layer in networks[name]], x, y, rate)
        )

    for epoch in range(epochs):
        order = np.array(order_of(syllabus, epoch, len(learner.supervised), learner.capacity.bottleneck))
        for iteration in range(bottleneck):
            for copy, task in enumerate(learner.supervised):
                show(task, epoch, *order[:, copy, iteration])
            for pair in np.array(draws_of(syllabus, epoch, iteration, auto_steps)).T if auto_steps else []:
                for task in learner.unsupervised:
                    show(task, epoch, *pair)
    return networks, np.array([[np.mean(epoch) for epoch in task] for task in losses])


def assert_matches_numpy(learner, schedules, make_step=lambda: reference.sgd_step):
    pupils = make_pupils(learner, schedules)
    for pupil, (agent, losses) in zip(pupils, train_all(learner, train_in_tiles, pupils), strict=True):
        networks, expected_losses = train_in_numpy(learner, *pupil, make_step())
        for name, layers in networks.items():
            for got, expected in zip(
                jax.tree.leaves(reference.layers(agent[name])), jax.tree.leaves(layers), strict=True
            ):
                np.testing.assert_allclose(got, expected, atol=2e-4)
        epochs = expected_losses.shape[1]
        np.testing.assert_allclose(losses[:, :epochs], expected_losses, atol=1e-5)
        assert np.isnan(losses[:, epochs:]).all()


@pytest.mark.parametrize(
    ("learner", "schedules"),
    [
        (
            Learner(8, 8, 8, (DECODE,), (), Capacity(50, 20, 4)),
            [(1, 1, 0, 1.0), (50, 20, 0, 1.0), (13, 7, 0, 0.3)],
        ),
        (Learner(5, 5, 70, (ENCODE,), (), Capacity(9, 3, 4)), [(1, 1, 0, 5.0), (9, 3, 0, 1.0)]),
        (
            Learner(8, 8, 8, (DECODE, ENCODE), (DESCRIBE,), Capacity(12, 3, 30, 20)),
            [(1, 1, 1, 5.0), (12, 2, 20, 5.0), (5, 3, 4, 2.0)],
        ),
        (
            Learner(3, 5, 4, (DECODE, ENCODE), (DESCRIBE, OVERHEAR), Capacity(6, 2, 8, 4)),
            [(6, 2, 4, 5.0), (3, 1, 1, 1.0)],
        ),
    ],
    ids=["obverter", "one_way, wide", "semi_supervised", "both autoencoders, long signals"],
)
def test_single_steps_and_whole_ragged_trainings_match_numpy(learner, schedules):
    assert_matches_numpy(learner, schedules)


def test_a_users_optimiser_and_loss_see_one_lineage_at_a_time():
    def optimizer(rate):
        return optax.chain(optax.clip_by_global_norm(0.1), optax.sgd(rate, momentum=0.5))

    def cross_entropy(p, y):
        return -jnp.mean(y * jnp.log(p) + (1 - y) * jnp.log(1 - p))

    def make_step():
        velocity = [0] * 4

        def step(network, x, y, rate):
            loss, slopes = reference.gradients(network, x, y, cross_entropy=True)
            slopes = jax.tree.leaves(slopes)
            clip = min(1, 0.1 / np.sqrt(sum((slope**2).sum() for slope in slopes)))
            for place, weight in enumerate(jax.tree.leaves(network)):
                velocity[place] = 0.5 * velocity[place] + clip * slopes[place]
                weight -= rate * velocity[place]
            return loss

        return step

    learner = Learner(4, 4, 5, (DECODE,), (), Capacity(9, 3, 4), optimizer, cross_entropy)
    assert_matches_numpy(learner, [(9, 3, 0, 1.0), (4, 2, 0, 0.5)], make_step)


def test_each_epoch_shows_each_pair_once_in_new_and_independent_orders():
    learner = Learner(20, 20, 2, (DECODE, ENCODE), (DESCRIBE,), Capacity(16, 2, 6, 20))
    _, (_, syllabus) = make_pupils(learner, [(12, 2, 20, 1.0)] * 2)
    orders = np.concatenate(
        [np.stack(order_of(syllabus, epoch, 2, 16), -1)[:, :12] for epoch in range(2)]
    ).tolist()
    assert all(sorted(order) == sorted(np.stack(syllabus.taught, -1)[:12].tolist()) for order in orders)
    assert len(set(map(str, orders))) == 4
    drawn = np.array(
        [draws_of(syllabus, epoch, iteration, 20).meanings for epoch in range(2) for iteration in range(3)]
    )
    assert set(drawn.ravel()) == set(syllabus.observed.meanings[:5])
    assert len(np.unique(drawn, axis=0)) == 6


def test_naive_weights_are_glorot_uniform_with_zero_biases():
    weights = naive_weights(jax.random.key(0), 30, 60, 10)
    for layer, limit in ((weights["hidden"], np.sqrt(6 / 90)), (weights["output"], np.sqrt(6 / 70))):
        assert 0.98 * limit < abs(layer["kernel"]).max() <= limit
        assert layer["kernel"].std() == pytest.approx(limit / np.sqrt(3), rel=0.06)
        assert not layer["bias"].any()
