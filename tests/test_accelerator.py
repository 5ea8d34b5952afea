"""All that can be proved about the GPU and TPU paths without the hardware."""

import contextlib
import dataclasses
import json
import re

import jax
import numpy as np
import optax
import pytest
from pupils import assert_close, make_learner, make_pupils, train_all
from support import ROOT, python, simulate

import ilm_jax as ilm
from ilm_jax.compiler import compiler_options
from ilm_jax.iterated.fast import kernel, kernel_choice
from ilm_jax.iterated.fast.batches import train_together
from ilm_jax.model import with_target
from ilm_jax.run import chunk, engine
from ilm_jax.run.grid import make_grid
from ilm_jax.run.machine import Machine
from ilm_jax.run.plan import Scan, make_groups, make_plan
from ilm_jax.store.manifest import Request
from ilm_jax.store.states import state_bytes

pytestmark = pytest.mark.accelerator
needs_triton = pytest.mark.skipif(
    not kernel_choice.has_triton(), reason="this JAX has no Pallas Triton back end"
)

CAPACITY = (7, 3, 9, 4)
SMALL = ilm.Obverter(n=3)


@dataclasses.dataclass(frozen=True)
class Accelerator:
    platform: str = "gpu"
    device_kind: str = "absent"

    def memory_stats(self):
        return {"bytes_limit": 60 * 2**30}


@pytest.mark.parametrize(
    "model",
    [
        ilm.Obverter(),
        ilm.OneWay(n=32, hidden=3),
        ilm.SemiSupervised(n=20, hidden=30),
        ilm.SemiSupervised(n=3, signal_n=5, hidden=6, autoencoder="both"),
        ilm.SemiSupervised(n=5, hidden=6, depth=2, activation="tanh", loss="cross_entropy"),
    ],
    ids=["obverter", "one_way", "semi_supervised", "both autoencoders", "another learner"],
)
def test_the_interpreted_kernel_matches_xla_on_ragged_lessons(model):
    learner = make_learner(model, *CAPACITY)
    schedules = [(7, 3, 4, 5.0), (1, 1, 1, 1.0), (4, 2, 3, 2.0), (6, 3, 2, 0.5), (2, 3, 4, 5.0)]
    # Tanh is four times as steep as a sigmoid, and at the paper's rate it would magnify rounding.
    slowing = 1 if model.activation == "sigmoid" else 16
    pupils = make_pupils(learner, [(*sizes, rate / slowing) for *sizes, rate in schedules])
    fused = train_all(learner, lambda *arguments: kernel.train_fused(*arguments, interpret=True), pupils)
    for (_, epochs, _, _), got, expected in zip(
        schedules, fused, train_all(learner, train_together, pupils), strict=True
    ):
        assert_close((got[0], got[1][:, :epochs]), (expected[0], expected[1][:, :epochs]), 2e-5)


def lowered_chunk(model, platform, kernel_name):
    """The driver's own program and batch shape, for a device that is not here."""
    grid, request = make_grid(model, {}), Request(model.clock, 5, 1, 1000, 0, model.goal, False)
    machine = Machine([Accelerator("gpu" if platform == "cuda" else platform)] * 2)
    scan = Scan(grid, request, machine, kernel_name)
    device = {"cuda": ("NVIDIA H100 80GB HBM3", None, "cuda"), "tpu": ("TPU v5", 1, "tpu")}[platform]
    mesh = jax.sharding.AbstractMesh(
        (1,), ("device",), (jax.sharding.AxisType.Auto,), abstract_device=jax.sharding.AbstractDevice(*device)
    )
    with jax.sharding.use_abstract_mesh(mesh):
        (group,) = make_groups(scan)
        plan = make_plan(scan, [group.placed(machine.device.platform, kernel_name)], [0])
        (group,), (facts,), (shape,) = plan.groups, plan.manifest.groups, plan.shapes
        runner = engine.Engine(group, facts, shape, request, None)
        states = np.zeros((3, state_bytes(facts.layout)), np.uint8)
        inputs = runner.inputs(np.arange(3), states, [chunk.Span(0, 1, True)])
        traced = jax.jit(runner.trace(inputs)).trace(*inputs)
        return traced.lower(lowering_platforms=(platform,)).as_text(), shape


MODELS = {
    "obverter": ilm.Obverter(n=20, measure_sample=0),
    "one_way": ilm.OneWay(n=5, initial="contact", agents=3, field_measures=True),
    "semi_supervised": ilm.SemiSupervised(n=20, hidden=30),
    "game": ilm.CategoryGame(),
}


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_a_whole_chunk_lowers_in_full_precision_without_the_host(model, platform):
    text, shape = lowered_chunk(model, platform, "xla")
    assert shape.width > 64
    assert "callback" not in text and "outfeed" not in text
    assert all("HIGHEST" in line for line in text.splitlines() if "dot_general" in line)
    assert compiler_options(platform) == {}


@needs_triton
@pytest.mark.parametrize(
    "model",
    [ilm.Obverter(), ilm.OneWay(n=16), ilm.SemiSupervised(n=20, hidden=30, autoencoder="both")],
    ids=["8", "16", "20"],
)
def test_the_kernel_lowers_for_cuda_as_one_call(model):
    text, _ = lowered_chunk(model, "cuda", "pallas")
    assert sum("custom_call" in line and "triton" in line for line in text.splitlines()) == 1


@pytest.mark.parametrize("kind", [ilm.OneWay, ilm.Obverter])
@pytest.mark.parametrize("sizes", [{"n": 11}, {"n": 7, "values": 3}], ids=["bits", "three values"])
def test_an_accelerators_large_blocks_give_the_same_language(kind, sizes):
    model = kind(hidden=7, **sizes)
    state = model.init(jax.random.key(0))
    on_gpu = with_target(model, platform="gpu")
    for meanings in (None, np.arange(model.meaning_space.size, dtype=np.uint32)):
        np.testing.assert_array_equal(on_gpu.signals(state, meanings), model.signals(state))


@pytest.fixture
def pretend_gpu(monkeypatch):
    """A device that calls itself a GPU, on which the kernel is interpreted."""
    fused = kernel.train_fused
    monkeypatch.setattr(jax, "default_device", lambda _: contextlib.nullcontext())
    monkeypatch.setattr(kernel_choice, "has_triton", lambda: True)
    monkeypatch.setattr(
        kernel, "train_fused", lambda *arguments, interpret: fused(*arguments, interpret=True)
    )
    return Accelerator()


def test_auto_takes_the_kernel_only_on_a_gpu_that_passes_the_trial(pretend_gpu, capsys):
    devices = (pretend_gpu, Accelerator("cpu"), Accelerator("tpu"))
    assert [kernel_choice.choose_kernel(SMALL.learner(), device, "auto") for device in devices] == [
        "pallas",
        "xla",
        "xla",
    ]
    assert kernel_choice.choose_kernel(SMALL.learner(), pretend_gpu, "xla") == "xla"
    assert capsys.readouterr().err == ""


def fails(*_, interpret):
    raise RuntimeError("out of registers\nand more")


def learns_nothing(learner, pupils, syllabi, interpret):
    return pupils, train_together(learner, pupils, syllabi)[1]


@pytest.mark.parametrize(
    ("change", "patch", "reason"),
    [
        ({"optimizer": optax.adam}, None, "default optimiser"),
        ({"loss": optax.huber_loss}, None, "the named losses"),
        ({"hidden": 33}, None, "at most 32 units"),
        ({}, (kernel_choice, "has_triton", lambda: False), "no Pallas Triton"),
        ({}, (kernel, "train_fused", fails), "failed to compile .out of registers"),
        ({}, (kernel, "train_fused", learns_nothing), "disagrees"),
    ],
)
def test_auto_falls_back_in_one_line_and_pallas_refuses(
    change, patch, reason, pretend_gpu, monkeypatch, capsys
):
    if patch:
        monkeypatch.setattr(*patch)
    learner = SMALL.replace(**change).learner()
    assert kernel_choice.choose_kernel(learner, pretend_gpu, "auto") == "xla"
    (line,) = capsys.readouterr().err.splitlines()
    assert re.search(reason, line)
    with pytest.raises(ilm.SettingError, match=reason):
        kernel_choice.choose_kernel(learner, pretend_gpu, "pallas")


def test_a_resumed_run_keeps_its_kernel_unless_it_leaves_its_device(tmp_path):
    model, options = ilm.OneWay(n=3, bottleneck=4, epochs=2), {"replicates": 2, "out": tmp_path}
    simulate(model, generations=1, kernel="pallas", **options)
    assert simulate(model, generations=2, **options).attrs["kernel"] == "pallas"
    manifest = tmp_path / "checkpoints" / "run.json"
    manifest.write_text(manifest.read_text().replace('"device": "cpu"', '"device": "H100"'))
    moved = simulate(model, generations=3, **options)
    assert moved.attrs["kernel"] == "xla"
    assert "in place of pallas" in json.loads(moved.attrs["environments"])[-1]["kernel_change"]


def test_the_accelerator_benchmark_runs_in_its_tiny_mode():
    output = python(ROOT / "benchmarks" / "accelerator.py", "--tiny")
    assert "agrees" in output and "DISAGREES" not in output and "category game" in output
