"""What several test files share."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr

import ilm_jax as ilm

ROOT = Path(__file__).parent.parent


class Walk(ilm.Model):
    """A user's own model: random walkers, whose goal is to get far from home. It compiles in a moment."""

    goal = "xcs"
    dims: ClassVar = {"position": ("walker",)}

    drift: float = 0.1
    walkers: int = ilm.setting(2, static=True)
    note: str = ilm.setting("plain", static=True)

    def init(self, key):
        return {"position": jax.random.normal(key, (self.walkers,)), "steps": 0}

    def step(self, key, state):
        move = self.drift + jax.random.normal(key, (self.walkers,))
        return {"position": state["position"] + move, "steps": state["steps"] + 1}, {"move": move[0]}

    def measure(self, key, state):
        return {"position": state["position"], "steps": state["steps"], "xcs": state["position"][0] > 3}


class Counter(ilm.Model):
    """The least that a model can be."""

    amount: float = 1.0

    def init(self, key):
        return 0.0

    def step(self, key, state):
        return state + self.amount, {}

    def measure(self, key, state):
        return {"total": state}


class Applier(Counter):
    function: object = ilm.setting(None, static=True)

    def step(self, key, state):
        return self.function(state), {}


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def edit_manifest(out, change):
    path = out / "checkpoints" / "run.json"
    data = json.loads(path.read_text())
    change(data)
    path.write_text(json.dumps(data))


def simulate(model, sweep=None, **options):
    return ilm.simulate(model, sweep, progress=False, **options)


def assert_same_numbers(first, second):
    """Bit for bit, in every variable."""
    xr.testing.assert_equal(first.reset_coords(drop=True), second.reset_coords(drop=True))


def assert_agrees(values, mean, sd, replicates=25, slack=0.03):
    """Within 3.5 standard errors of the difference from a published mean, plus some slack."""
    values = np.asarray(values)
    error = np.sqrt(values.var(ddof=1) / len(values) + sd**2 / replicates)
    assert abs(values.mean() - mean) <= 3.5 * error + slack


def random_network(seed, inputs, hidden, outputs, scale=1.0):
    rng = np.random.default_rng(seed)
    return {
        name: {
            "kernel": jnp.float32(scale * rng.normal(size=shape)),
            "bias": jnp.float32(scale * rng.normal(size=shape[1])),
        }
        for name, shape in (("hidden", (inputs, hidden)), ("output", (hidden, outputs)))
    }


def start(*arguments, **options):
    """Starts `ilm-jax` as a process of its own."""
    command = [sys.executable, "-m", "ilm_jax", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


def finish(process, status=0):
    """Waits for a process, checks how it ended, and returns all that it printed."""
    try:
        output = "".join(process.communicate(timeout=300))
    finally:
        process.kill()
    assert process.returncode == status, output
    assert "Traceback" not in output
    return output


def python(*arguments, cwd=None, **environment):
    options = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "text": True,
        "env": {**os.environ, **environment},
    }
    return finish(subprocess.Popen([sys.executable, *map(str, arguments)], cwd=cwd, **options))
