"""A run neither hangs nor fails because of how JAX, or the computer around it, is set up."""

import signal
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import ROOT, Counter, Walk, simulate

import ilm_jax as ilm
from ilm_jax.compiling import compiler, jaxprs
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


def test_the_workers_have_their_callers_jax_settings():
    with jax.enable_x64(True):
        result = simulate(Counter(amount=1 + 2**-40), replicates=1, generations=2)
    assert ilm.last_state(result) == 2 + 2**-39


def test_a_missing_value_is_no_error_while_nans_are_being_debugged():
    jax.config.update("jax_debug_nans", True)
    try:
        moves = simulate(Walk(), replicates=1, generations=1)["move"]
    finally:
        jax.config.update("jax_debug_nans", False)
    assert moves.isnull().values.tolist() == [[True, False]]


@pytest.mark.slow
def test_a_stuck_program_does_not_keep_a_script_from_ending(tmp_path):
    script = """
import os, signal, sys, jax, support
from ilm_jax.numerics import threads

def forever(total):
    jax.debug.callback(lambda: os.kill(os.getpid(), signal.SIGTERM))
    return jax.lax.while_loop(lambda x: x >= 0, lambda x: jax.numpy.sin(x) ** 2, total)

threads._PATIENCE_SECONDS = 0.1
support.simulate(support.Applier(function=forever), replicates=1, out=sys.argv[1])
"""
    command = [sys.executable, "-c", script, tmp_path]
    ended = subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True, timeout=100)
    assert ended.returncode == 128 + signal.SIGTERM and "Stopped, and saved" in ended.stderr
