"""How lineages are batched follows from what a model's trace computes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import Applier, Counter, assert_same_numbers, simulate

import ilm_jax as ilm
from ilm_jax.compiling.tracing import Program
from ilm_jax.run import chunk
from ilm_jax.run.engine import Engine
from ilm_jax.run.grid import make_grid
from ilm_jax.run.machine import Machine
from ilm_jax.run.plan import Scan, new_plan
from ilm_jax.store.manifest import Request
from ilm_jax.store.states import state_bytes


def engine_for(model):
    """For one lineage, on a CPU."""
    request = Request(model.clock, 1, 1, 1, 0, model.goal, False)
    plan = new_plan(Scan(make_grid(model, {}), request, Machine(jax.devices()[:1]), "xla"))
    return Engine(plan.groups[0], plan.manifest.groups[0], plan.shapes[0], request, None)


class Polite(ilm.CategoryGame):
    def draw_points(self, key, count):
        return super().draw_points(key, count) / 2


class Conformist(ilm.CategoryGame):
    def draw_points(self, key, count):
        points = super().draw_points(key, count)
        return (points + points.mean(1, keepdims=True)) / 2


@pytest.mark.parametrize(
    ("model", "is_padded"),
    [
        (ilm.SemiSupervised(), False),
        (ilm.Obverter(), False),
        (ilm.CategoryGame(agents=6, labels=70), False),
        (Polite(), False),
        (Conformist(), True),
        (Applier(function=lambda total: total + jnp.arange(4).sum()), False),
        (Applier(function=lambda total: (jnp.full(4, total) @ jnp.ones((4, 4)))[0]), True),
        (Applier(function=jnp.arctan), True),
    ],
)
def test_a_lone_lineage_is_padded_only_if_its_rounding_could_depend_on_the_batch(model, is_padded):
    assert (engine_for(model).shape.width > 1) == is_padded


@pytest.mark.parametrize(
    "function",
    [
        lambda x, noise: noise / jnp.sqrt(1 + x * x) + jnp.arctan(x),
        lambda x, noise: x * noise - (x + 1) * (noise - 0.5),
        lambda x, noise: 0.3 * x + noise / (2 + x * x),
    ],
    ids=["approximations", "two products", "plain arithmetic"],
)
def test_a_users_arithmetic_rounds_alike_alone_and_in_a_batch(function):
    class Noisy(Counter):
        def step(self, key, state):
            return function(state, jax.random.uniform(key)), {}

    alone, together = (simulate(Noisy(), replicates=count, generations=40, threads=1) for count in (1, 16))
    assert_same_numbers(alone, together.isel(replicate=[0]))


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        ilm.CategoryGame(agents=20_000),
        ilm.CategoryGame(agents=300, labels=80, dimensions=20),
        ilm.SemiSupervised(n=16, agents=100, keep_languages=True, zipf=1),
        ilm.SemiSupervised(n=20),
        ilm.Obverter(n=16),
    ],
)
def test_memory_is_estimated_a_little_above_what_xla_allocates(model):
    engine = engine_for(model)
    states = np.zeros((1, state_bytes(engine.group_record.layout)), np.uint8)
    inputs = engine.inputs(np.arange(1), states, [chunk.Span(0, 1, True)])
    memory = Program(engine.trace(inputs)).compile(*inputs)._run.memory_analysis()
    real = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    assert real <= engine.shape.bytes <= 4 * real


def test_a_communitys_memory_is_linear_in_its_agents():
    model = ilm.SemiSupervised(n=16, keep_languages=True, zipf=1)
    fifty, hundred = (engine_for(model.replace(agents=agents)).shape.bytes for agents in (50, 100))
    assert hundred < 2.1 * fifty and hundred < 1e9
