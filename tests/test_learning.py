import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import reference
from pupils import assert_close, make_learner, make_pupils, train_all, train_plainly
from support import simulate

import ilm_jax as ilm
from ilm_jax import compiler
from ilm_jax.iterated.fast import whole_loops
from ilm_jax.iterated.fast.batches import train_in_tiles
from ilm_jax.iterated.fast.modules import train_modules
from ilm_jax.iterated.fast.recognise import as_stack
from ilm_jax.iterated.lessons import autoencoder_draws, epoch_order
from ilm_jax.iterated.networks import ACTIVATIONS

order_of = jax.jit(epoch_order, static_argnums=(2, 3))
draws_of = jax.jit(autoencoder_draws, static_argnums=3)


def train_in_numpy(learner, agent, syllabus, step=reference.sgd_step):
    """The paper's loop, on the examples that the library draws."""
    networks = {name: reference.layers(weights) for name, weights in agent.items()}
    (bottleneck, epochs, _, auto_steps), rate = map(int, syllabus.sizes), syllabus.learning_rate.item()
    encoder = learner.networks["encoder"]
    losses = [[[] for _ in range(epochs)] for _ in learner.tasks]

    def show(task, epoch, meaning, signal):
        m, s = reference.bits(meaning, encoder.source.length), reference.bits(signal, encoder.target.length)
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
    return networks, np.array([[np.sum(epoch) for epoch in task] for task in losses])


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
        np.testing.assert_allclose(losses[:, :epochs], expected_losses, rtol=5e-5, atol=1e-5)
        assert not losses[:, epochs:].any()


@pytest.mark.parametrize(
    ("model", "capacity", "schedules"),
    [
        (
            ilm.Obverter(),
            (50, 20, 4),
            [(1, 1, 0, 1.0), (50, 20, 0, 1.0), (13, 7, 0, 0.3)],
        ),
        (ilm.OneWay(n=5, hidden=70), (9, 3, 4), [(1, 1, 0, 5.0), (9, 3, 0, 1.0)]),
        (
            ilm.SemiSupervised(),
            (12, 3, 30, 20),
            [(1, 1, 1, 5.0), (12, 2, 20, 5.0), (5, 3, 4, 2.0)],
        ),
        (
            ilm.SemiSupervised(n=3, signal_n=5, hidden=4, autoencoder="both"),
            (6, 2, 8, 4),
            [(6, 2, 4, 5.0), (3, 1, 1, 1.0)],
        ),
    ],
    ids=["obverter", "one_way, wide", "semi_supervised", "both autoencoders, long signals"],
)
def test_single_steps_and_whole_ragged_trainings_match_numpy(model, capacity, schedules):
    assert_matches_numpy(make_learner(model, *capacity), schedules)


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

    learner = make_learner(ilm.Obverter(n=4, hidden=5, optimizer=optimizer, loss=cross_entropy), 9, 3, 4)
    assert_matches_numpy(learner, [(9, 3, 0, 1.0), (4, 2, 0, 0.5)], make_step)


@pytest.mark.parametrize("loss", ["cross_entropy", optax.sigmoid_binary_cross_entropy])
def test_a_loss_that_expects_logits_gets_them(loss):
    def step(network, x, y, rate):
        return reference.sgd_step(network, x, y, rate, cross_entropy=True)

    learner = make_learner(ilm.SemiSupervised(n=4, loss=loss), 9, 2, 4, 3)
    assert_matches_numpy(learner, [(9, 2, 3, 1.0)], lambda: step)


def test_an_optax_schedule_follows_each_networks_own_steps():
    def make_step():
        rates = iter(np.linspace(2, 0, 19))
        return lambda network, x, y, _: reference.sgd_step(network, x, y, next(rates))

    model = ilm.Obverter(n=4, learning_rate=optax.linear_schedule(2, 0, 18))
    assert_matches_numpy(make_learner(model, 9, 2, 4), [(9, 2, 0, 0), (4, 2, 0, 0)], make_step)


@pytest.mark.slow
def test_the_rate_can_decay_by_epoch():
    model = ilm.Obverter(n=4, bottleneck=9, epochs=3)
    by_epoch = optax.exponential_decay(1.0, transition_steps=9, decay_rate=0.5, staircase=True)
    decayed, scheduled = (
        simulate(model.replace(**setting), replicates=1, generations=1)["loss"]
        for setting in ({"rate_decay": 0.5}, {"learning_rate": by_epoch})
    )
    np.testing.assert_allclose(decayed, scheduled, rtol=1e-5)


class Normalised(nn.Module):
    """Not a stack of dense layers: it takes a mean over units, and has a skip connection."""

    @nn.compact
    def __call__(self, x):
        return nn.Dense(4)(nn.tanh(nn.LayerNorm()(nn.Dense(4)(x))) + x)


STOCK = nn.Sequential([nn.Dense(6), nn.relu, nn.Dense(5), nn.relu, nn.Dense(4)])
VARIANTS = {
    **{name: {"activation": name, "depth": 1 + number % 3} for number, name in enumerate(ACTIVATIONS)},
    "deep sigmoid": {"depth": 3},
    "shallow tanh": {"activation": "tanh"},
    "shallow relu": {"activation": "relu"},
    "adam": {"optimizer": "adam"},
    "many values": {"values": 3, "alphabet": 4},
    "many values, cross-entropy": {"values": 3, "alphabet": 2, "loss": "cross_entropy"},
    "a stock module": {"encoder": STOCK},
    "any module": {"encoder": Normalised(), "decoder": Normalised()},
}


@pytest.mark.parametrize("settings", VARIANTS.values(), ids=VARIANTS)
def test_lanes_train_as_stock_flax_and_autodiff_do(settings):
    learner = make_learner(ilm.SemiSupervised(n=4, **settings), 5, 2, 4, 2)
    pupils = make_pupils(learner, [(5, 2, 2, 0.2), (1, 1, 1, 0.1)])
    tuned = train_all(learner, train_in_tiles, pupils)
    assert_close(tuned, train_plainly(learner, pupils), 2e-5)
    moved = jax.tree.map(lambda after, before: abs(after - before).max(), tuned[0][0], pupils[0][0])
    assert min(jax.tree.leaves(moved)) > 1e-5
    is_stack = [as_stack(network) is not None for network in learner.networks.values()]
    assert is_stack == [not isinstance(settings.get("encoder"), Normalised)] * 2


class Intercepted(nn.Module):
    """Its dense layers look like stock ones, and are not."""

    @nn.compact
    def __call__(self, x):
        def doubled(call, args, kwargs, context):
            return 2 * call(*args, **kwargs) if context.method_name == "__call__" else call(*args, **kwargs)

        with nn.intercept_methods(doubled):
            return nn.Dense(4)(x)


@pytest.mark.parametrize(("module", "products"), [(Normalised(), False), (Intercepted(), True)])
def test_a_batch_of_modules_trains_as_stock_flax_and_autodiff_do(module, products):
    learner = make_learner(ilm.SemiSupervised(n=4, encoder=module, decoder=module), 5, 2, 4, 2)
    pupils = make_pupils(learner, [(5, 2, 2, 0.2), (1, 1, 1, 0.1)])
    assert_close(train_all(learner, train_modules, pupils), train_plainly(learner, pupils), 2e-5)
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *pupils)
    assert (
        "dot_general" in str(jax.make_jaxpr(functools.partial(train_modules, learner))(*batch))
    ) == products


@pytest.mark.parametrize("model", [ilm.SemiSupervised(n=5), ilm.Obverter(n=2, values=3, activation="relu")])
def test_a_loop_that_is_compiled_whole_gives_the_same_bits(model):
    learner = make_learner(model, 7, 2, 4, 3)
    pupils = make_pupils(learner, [(7, 2, 3, 1.0), (2, 1, 1, 0.5)])
    whole = functools.partial(train_in_tiles, training=whole_loops.WholeLoopTraining)
    assert_close(train_all(learner, whole, pupils), train_all(learner, train_in_tiles, pupils), 0)


def test_whole_loops_are_given_up_if_xla_drops_the_attribute(monkeypatch):
    probe = whole_loops.is_needed_and_works.__wrapped__
    assert probe() != compiler.COMPILES_LOOPS_WHOLE
    monkeypatch.setattr("jax.experimental.xla_metadata.set_xla_metadata", lambda value, **_: value)
    assert not probe()


def test_a_module_that_only_resembles_a_stack_is_not_taken_for_one():
    def scaled(x):
        return 1.001 * nn.sigmoid(x)

    for layers in (
        [nn.Dense(4), scaled, nn.Dense(4)],
        [nn.Dense(4), nn.Dense(4)],
        [nn.Dense(4), nn.tanh, nn.Dense(4), nn.tanh],
        [nn.Dense(4), nn.tanh, nn.Dense(4), nn.relu, nn.Dense(4)],
        [nn.Dense(4, use_bias=False), nn.tanh, nn.Dense(4)],
        [nn.Dense(6), lambda x: x[:3], nn.Dense(4)],
    ):
        assert as_stack(ilm.Network(nn.Sequential(layers), ilm.Bits(4), ilm.Bits(4))) is None


def test_each_epoch_shows_each_pair_once_in_new_and_independent_orders():
    learner = make_learner(ilm.SemiSupervised(n=20, hidden=2), 16, 2, 6, 20)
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
    weights = ilm.OneWay(n=30, hidden=60, signal_n=10).naive_agent(jax.random.key(0))["encoder"]
    for layer, limit in ((weights["hidden"], np.sqrt(6 / 90)), (weights["output"], np.sqrt(6 / 70))):
        assert 0.98 * limit < abs(layer["kernel"]).max() <= limit
        assert layer["kernel"].std() == pytest.approx(limit / np.sqrt(3), rel=0.06)
        assert not layer["bias"].any()
