"""The training of one wide pupil, held against stock flax and autodiff."""

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
from pupils import assert_close, make_learner, make_pupils, train_plainly
from support import assert_same_numbers, simulate

import ilm_jax as ilm
from ilm_jax.iterated.fast import planning
from ilm_jax.numerics import wide


def decaying(rate):
    return optax.chain(optax.add_decayed_weights(0.01), optax.sgd(rate))


DEEP = ilm.SemiSupervised(n=4, hidden=128, depth=2)
FUNNEL = nn.Sequential([nn.Dense(200), nn.tanh, nn.Dense(70), nn.tanh, nn.Dense(190), nn.tanh, nn.Dense(4)])
MODELS = {
    "held updates": (DEEP, True),
    "both autoencoders": (DEEP.replace(autoencoder="both", activation="relu"), True),
    "widening and narrowing": (DEEP.replace(encoder=FUNNEL, loss="cross_entropy"), True),
    "many values": (DEEP.replace(n=2, values=64, depth=1, autoencoder="both"), True),
    "shallow": (DEEP.replace(depth=1, activation="gelu"), False),
    "adam": (DEEP.replace(optimizer="adam"), False),
    "a schedule": (DEEP.replace(learning_rate=optax.linear_schedule(0.2, 0, 50)), True),
    "no autoencoder": (ilm.OneWay(n=4, hidden=128, depth=2), True),
    "batches": (DEEP.replace(batch_size=2), False),
    "weight decay": (DEEP.replace(optimizer=decaying, learning_rate=1), False),
}


@pytest.mark.parametrize(("model", "holds"), MODELS.values(), ids=MODELS)
@pytest.mark.slow
def test_a_wide_pupil_trains_as_stock_flax_and_autodiff_do(model, holds, monkeypatch):
    held, holding = [], wide.Held.plus
    monkeypatch.setattr(wide.Held, "plus", lambda *given: held.append(1) or holding(*given))
    learner, rate = make_learner(model, 3, 2, 8, 31), 0.001 if model.optimizer == "adam" else 0.1
    # No window, part of one, exactly one, and into a third.
    pupils = make_pupils(learner, [(2, 2, steps, rate) for steps in (0, 4, 15, 31)])
    pupils = [(jax.tree.map(lambda weights: weights / 3, agent), syllabus) for agent, syllabus in pupils]
    train = ilm.jit(wide.one_at_a_time(learner.train))
    for pupil, expected in zip(pupils, train_plainly(learner, pupils), strict=True):
        trained = train(*pupil)
        assert_close(trained, expected, 2e-5)
        # Small updates would pass that, even if they were lost.
        for start, got, wanted in zip(
            *map(jax.tree.leaves, (pupil[0], trained[0], expected[0])), strict=True
        ):
            assert np.linalg.norm(got - wanted) < 0.01 * np.linalg.norm(wanted - start)
    assert bool(held) == holds


@pytest.mark.tuned
@pytest.mark.slow
def test_a_wide_lineage_runs_unpadded_and_ignores_the_rest_of_its_scan():
    model = DEEP.replace(bottleneck=5, epochs=2, auto_steps=3, learning_rate=0.5)
    assert planning.is_wide(model)
    alone = simulate(model, replicates=1, generations=2)
    scan = simulate(model, {"auto_steps": [3, 40]}, replicates=2, generations=2)
    assert_same_numbers(scan.sel(auto_steps=3, replicate=[0]), alone)
