import functools
import itertools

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
from ilm_jax.iterated.lessons import autoencoder_draws, epoch_order
from ilm_jax.iterated.networks import ACTIVATIONS
from ilm_jax.numerics import fusion
from ilm_jax.numerics.tiles import in_tiles

draws_of = jax.jit(autoencoder_draws, static_argnums=3)


@functools.partial(jax.jit, static_argnums=2)
def order_of(syllabus, epoch, copies):
    """[side, copy, place]"""
    return jnp.stack([jnp.stack(epoch_order(syllabus, epoch, copy, copies)) for copy in range(copies)], 1)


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
        order = np.array(order_of(syllabus, epoch, len(learner.supervised)))
        for iteration in range(bottleneck):
            for copy, task in enumerate(learner.supervised):
                show(task, epoch, *order[:, copy, iteration])
            for pair in np.array(draws_of(syllabus, epoch, iteration, auto_steps)).T if auto_steps else []:
                for task in learner.unsupervised:
                    show(task, epoch, *pair)
    return networks, np.array([[np.mean(epoch) for epoch in task] for task in losses])


def assert_matches_numpy(learner, schedules, make_step=lambda: reference.sgd_step):
    pupils = make_pupils(learner, schedules)
    for pupil, (agent, losses) in zip(pupils, train_all(in_tiles(learner.train), pupils), strict=True):
        networks, expected_losses = train_in_numpy(learner, *pupil, make_step())
        for name, layers in networks.items():
            for got, expected in zip(
                jax.tree.leaves(reference.layers(agent[name])), jax.tree.leaves(layers), strict=True
            ):
                np.testing.assert_allclose(got, expected, atol=2e-4)
        epochs = expected_losses.shape[1]
        np.testing.assert_allclose(losses[:, :epochs], expected_losses, rtol=5e-5, atol=1e-5)
        assert np.isnan(losses[:, epochs:]).all()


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

    learner = make_learner(
        ilm.Obverter(n=4, hidden=5, optimizer=optimizer, learning_rate=1, loss=cross_entropy), 9, 3, 4
    )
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


def test_a_batch_takes_the_mean_gradient_and_an_epochs_last_may_be_short():
    learner = make_learner(ilm.SemiSupervised(n=4, batch_size=3), 8, 1, 6, 2)
    pupils = make_pupils(learner, [(8, 1, 2, 2.0), (3, 1, 1, 1.0), (1, 1, 2, 1.0)])
    for (agent, syllabus), trained in zip(pupils, train_all(in_tiles(learner.train), pupils), strict=True):
        encoder, decoder = (reference.layers(agent[name]) for name in ("encoder", "decoder"))
        (bottleneck, _, _, r), losses = map(int, syllabus.sizes), [[], [], []]
        meanings, signals = reference.bits(order_of(syllabus, 0, 2)[..., :bottleneck], 4)
        for iteration, start in enumerate(range(0, bottleneck, 3)):
            m, s = meanings[:, start : start + 3], signals[:, start : start + 3]
            observed = reference.bits(draws_of(syllabus, 0, iteration, 6).meanings, 4).reshape(2, 3, 4)[:r]
            steps = [(0, decoder, s[0], m[0]), (1, encoder, m[1], s[1])]
            for task, network, xs, ys in steps + [(2, encoder + decoder, x, x) for x in observed]:
                each = [reference.gradients(network, x, y) for x, y in zip(xs, ys, strict=True)]
                losses[task] += [loss for loss, _ in each]
                for weight, *slopes in zip(
                    *map(jax.tree.leaves, [network, *(one for _, one in each)]), strict=True
                ):
                    weight -= syllabus.learning_rate * np.mean(slopes, 0)
        got = [reference.layers(trained[0][name]) for name in ("encoder", "decoder")]
        assert_close(
            (got, trained[1][:, 0]), ([encoder, decoder], np.array([np.mean(one) for one in losses])), 1e-5
        )


def test_each_task_can_have_its_own_loss():
    class Listed(ilm.SemiSupervised):
        supervised = (ilm.DECODE, ilm.ENCODE._replace(loss="cross_entropy"))

    def make_step():
        is_encoder = itertools.cycle([False, True, False, False])
        return lambda *given: reference.sgd_step(*given, cross_entropy=next(is_encoder))

    learner = make_learner(ilm.SemiSupervised(n=4, loss={"encoder": "cross_entropy"}), 9, 2, 4, 3)
    assert_matches_numpy(learner, [(9, 2, 2, 1.0)], make_step)
    assert [task.loss for task in Listed().learner().tasks] == [
        "squared_error",
        "cross_entropy",
        "squared_error",
    ]
    with pytest.raises(ilm.SettingError, match="the task encodr, which this model lacks"):
        ilm.SemiSupervised(loss={"encodr": "cross_entropy"}).resolve()


class Dropping(nn.Module):
    """Each logit is 2 or 0 while dropout is on, and 1 otherwise."""

    how: str

    @nn.compact
    def __call__(self, x, train=False):
        off = {"unset": None, "on": False, "asked": not self.has_rng("dropout"), "told": not train}[self.how]
        return nn.Dropout(0.5, deterministic=off)(self.param("ones", nn.initializers.ones, (4,)))


@pytest.mark.parametrize("how", ["unset", "on", "asked", "told"])
def test_dropout_is_on_only_in_training_with_a_new_mask_at_each_step(how):
    model = ilm.OneWay(
        n=4, bottleneck=1, epochs=400, learning_rate=0, encoder=Dropping(how), loss=lambda logits, _: logits
    )
    agent, pairs = model.naive_agent(jax.random.key(0)), ilm.Pairs(*np.zeros((2, 1), np.uint32))
    assert model.networks()["encoder"].logits(agent["encoder"], np.zeros(4)).tolist() == [1] * 4
    kept = 2 * model.train(jax.random.key(1), agent, pairs, pairs)[1]["loss"][0]
    np.testing.assert_allclose(np.bincount(np.int64(kept)) / 400, np.array([1, 4, 6, 4, 1]) / 16, atol=0.07)


class Forced(nn.Module):
    """Says its target if it is given one, and is otherwise undecided."""

    @nn.compact
    def __call__(self, x, target):
        return self.param("bias", nn.initializers.zeros, (4,)) + (0 if target is None else 60 * target - 30)


def test_a_second_argument_is_the_target_in_supervised_steps_and_otherwise_none():
    model = ilm.SemiSupervised(
        n=4, bottleneck=4, epochs=1, learning_rate=0, encoder=Forced(), decoder=Forced()
    )
    agent, codes = model.naive_agent(jax.random.key(0)), np.arange(16, dtype=np.uint32)
    losses = model.train(
        jax.random.key(1), agent, ilm.Pairs(codes[1:5], codes[9:13]), ilm.Pairs(codes, None)
    )[1]
    np.testing.assert_allclose(losses["loss"][:, 0], [0, 0, 0.25], atol=1e-7)
    assert not model.speak(jax.random.key(0), agent, codes).any()


class Module(nn.Module):
    kind: str

    @nn.compact
    def __call__(self, x):
        rows = x.reshape(2, 2)
        hidden = {
            "residual": lambda: nn.tanh(nn.LayerNorm()(nn.Dense(4)(x))) + x,
            "GRU": lambda: nn.RNN(nn.GRUCell(3))(nn.Embed(2, 3)(x.astype(jnp.int32))),
            "LSTM": lambda: nn.RNN(nn.LSTMCell(3))(rows),
            "attention": lambda: nn.MultiHeadDotProductAttention(2, qkv_features=4)(rows),
            "convolution": lambda: nn.relu(nn.Conv(3, (3,))(x[:, None])),
            "dropout": lambda: nn.Dropout(0.3)(nn.Dense(5)(x)),
        }[self.kind]()
        return nn.Dense(4)(hidden.ravel())


VARIANTS = {
    **{name: {"activation": name, "depth": 1 + number % 3} for number, name in enumerate(ACTIVATIONS)},
    "adam": {"optimizer": "adam"},
    "many values": {"values": 3, "alphabet": 4},
    "many values, cross-entropy": {"values": 3, "alphabet": 2, "loss": "cross_entropy"},
    **{
        kind: {"encoder": Module(kind)}
        for kind in ("residual", "GRU", "LSTM", "attention", "convolution", "dropout")
    },
}


@pytest.mark.parametrize("settings", VARIANTS.values(), ids=VARIANTS)
@pytest.mark.slow
@pytest.mark.tuned
def test_lanes_train_as_the_plain_code_does_in_one_kernel(settings, monkeypatch):
    marked, mark = [], fusion._marked
    monkeypatch.setattr(fusion, "_marked", lambda result: marked.append(1) or mark(result))
    learner = make_learner(ilm.SemiSupervised(n=4, **settings), 5, 2, 4, 2)
    pupils = make_pupils(learner, [(5, 2, 2, 0.1), (1, 1, 1, 0.1), (3, 2, 0, 0.1)])
    tuned = train_all(in_tiles(learner.train), pupils)
    assert_close(tuned, train_plainly(learner, pupils), 2e-5)
    moved = jax.tree.map(lambda after, before: abs(after - before).max(), tuned[0][0], pupils[0][0])
    assert np.median(jax.tree.leaves(moved)) > 1e-4 and marked


def test_each_epoch_shows_each_pair_once_in_new_and_independent_orders():
    learner = make_learner(ilm.SemiSupervised(n=20, hidden=2), 16, 2, 6, 20)
    _, (_, syllabus) = make_pupils(learner, [(12, 2, 20, 1.0)] * 2)
    orders = np.concatenate(
        [np.stack(order_of(syllabus, epoch, 2), -1)[:, :12] for epoch in range(2)]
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
