"""A run neither hangs nor fails because of how JAX, or the computer around it, is set up."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import Counter, simulate

import ilm_jax as ilm
from ilm_jax import compiler, jaxprs
from ilm_jax.run import machine

MATRICES = np.random.default_rng(0).normal(size=(2, 3, 4, 4)).astype(np.float32)
LINEAR_ALGEBRA = {
    "qr": lambda library, x: library.linalg.qr(x)[1],
    "solve": lambda library, x: library.linalg.solve(x, x * x),
    "svd": lambda library, x: library.linalg.svd(x)[1],
}


@pytest.mark.parametrize("function", LINEAR_ALGEBRA.values(), ids=LINEAR_ALGEBRA)
def test_lapack_gets_one_matrix_at_a_time(function):
    closed = jax.make_jaxpr(lambda x: function(jnp, x))(MATRICES)
    operations = jaxprs.equations(compiler.adapted(closed.jaxpr, "cpu"))
    assert {
        one.invars[0].aval.shape for one in operations if one.primitive.name in jaxprs.LINEAR_ALGEBRA
    } == {(4, 4)}
    np.testing.assert_allclose(
        ilm.jit(lambda x: function(jnp, x))(MATRICES), function(np, MATRICES), rtol=1e-4, atol=1e-4
    )


def test_many_orthogonal_initialisers_at_once_do_not_hang():
    class Rotating(Counter):
        def step(self, key, state):
            draw = jax.nn.initializers.orthogonal()
            return state + sum((draw(one, (48, 48)) ** 2).sum() for one in jax.random.split(key, 8)), {}

    result = simulate(Rotating(), replicates=64, generations=10)
    np.testing.assert_allclose(result["total"].sel(generation=10), 10 * 8 * 48, rtol=1e-4)


@pytest.mark.parametrize(("limit", "used"), [("memory.max", "anon"), ("memory.limit_in_bytes", "total_rss")])
def test_tasks_divide_what_is_left_of_a_limit_that_they_share(limit, used, tmp_path, monkeypatch):
    def set_limit(folder, value):
        folder.mkdir(exist_ok=True)
        (folder / limit).write_text(f"{value}\n")
        (folder / "memory.stat").write_text(f"file 5000\n{used} 1000\n")

    job = tmp_path / "job"
    tasks = [job / "first", job / "second", job / "third", tmp_path / "another job"]
    monkeypatch.setattr(machine, "memory_groups_on_this_computer", lambda: tasks)
    set_limit(job, 10_000)
    set_limit(tasks[0], "max")
    assert machine.host_bytes() == 3000
    set_limit(tasks[0], 3500)
    assert machine.host_bytes() == 2500


def test_a_containers_quota_limits_the_threads(monkeypatch):
    monkeypatch.setattr("loky.backend.context._cpu_count_cgroup", lambda cores: 1)
    assert len(machine.make_machine(1, None).workers) == 1
