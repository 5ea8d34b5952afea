"""The fused kernel, interpreted on a CPU, and the choice between it and XLA."""

import contextlib
import json
import re

import flax.linen as nn
import jax
import optax
import pytest
from pupils import assert_close, make_learner, make_pupils, train_all, train_plainly
from support import simulate

import ilm_jax as ilm
from ilm_jax.iterated.fast import kernel_choice
from ilm_jax.iterated.networks import ACTIVATIONS
from ilm_jax.numerics import gpu_kernel
from ilm_jax.numerics.accelerators import in_kernel
from tools.absent_gpu import Accelerator, lower_chunk, trace_chunk
from tools.check_cuda import Residual

pytestmark = [pytest.mark.accelerator, pytest.mark.tiny]
needs_triton = pytest.mark.skipif(
    not kernel_choice.has_triton(), reason="this JAX has no Pallas Triton back end"
)

SMALL = ilm.Obverter(n=3)
LEARNERS = {
    "obverter": ilm.Obverter(),
    "one_way": ilm.OneWay(n=32, hidden=3),
    "semi_supervised": ilm.SemiSupervised(n=20, hidden=30),
    "both autoencoders": ilm.SemiSupervised(n=3, signal_n=5, hidden=6, autoencoder="both"),
    "cross-entropy": ilm.SemiSupervised(n=5, hidden=6, depth=2, loss="cross_entropy"),
    "values": ilm.SemiSupervised(n=3, values=3, alphabet=4, hidden=7),
    "values, cross-entropy": ilm.SemiSupervised(n=3, values=5, alphabet=2, signal_n=7, loss="cross_entropy"),
    "adam, Huber's loss": ilm.SemiSupervised(n=3, optimizer="adam", loss=optax.huber_loss),
    "a module, in batches": ilm.OneWay(n=5, encoder=Residual(), batch_size=3),
    "over 32 units": ilm.OneWay(n=5, values=7, hidden=5),
} | {
    activation: ilm.OneWay(n=5, hidden=6, depth=1 + number % 4, activation=activation)
    for number, activation in enumerate(ACTIVATIONS)
}


@pytest.mark.parametrize("model", LEARNERS.values(), ids=LEARNERS)
@pytest.mark.slow
def test_the_interpreted_kernel_matches_flax_and_autodiff_on_ragged_lessons(model):
    learner = make_learner(model, 7, 3, 9, 4)
    schedules = [(7, 3, 4, 5.0), (1, 1, 1, 1.0), (4, 2, 3, 2.0), (6, 3, 2, 0.5), (2, 0, 4, 5.0)]
    # These are steeper than the paper's network, and at its rate they would magnify rounding.
    slowing = 1 if (model.activation, model.loss, model.encoder) == ("sigmoid", "squared_error", None) else 16
    pupils = make_pupils(learner, [(*sizes, rate / slowing) for *sizes, rate in schedules])
    fused = train_all(in_kernel(learner.train, interpret=True), pupils)
    assert_close(fused, train_plainly(learner, pupils), 2e-5)


@needs_triton
def test_the_kernel_lowers_for_cuda_as_one_call():
    text = lower_chunk(ilm.SemiSupervised(n=5, values=3, agents=2, autoencoder="both"), "pallas", "gpu")
    assert sum("custom_call" in line and "triton" in line for line in text.splitlines()) == 1


@needs_triton
def test_fifty_thousand_lineages_of_fig_7_are_one_batch():
    model = ilm.SemiSupervised(bottleneck=75, auto_size=225, epochs=30)
    assert trace_chunk(model, "pallas", 50_000).shape.width == 50_000


@pytest.fixture
def pretend_gpu(monkeypatch):
    """A device that calls itself a GPU, on which the kernel is interpreted."""
    launch = gpu_kernel.launch
    monkeypatch.setattr(jax, "default_device", lambda _: contextlib.nullcontext())
    monkeypatch.setattr(kernel_choice, "has_triton", lambda: True)
    monkeypatch.setattr(kernel_choice, "_verdicts", {})
    monkeypatch.setattr(gpu_kernel, "launch", lambda loop, interpret: launch(loop, interpret=True))
    return Accelerator()


def test_auto_takes_the_kernel_only_on_a_gpu_that_passes_the_trial(pretend_gpu, capsys):
    devices = (pretend_gpu, Accelerator("cpu"), Accelerator("tpu"))
    chosen = [kernel_choice.choose_kernel(SMALL.learner(), device, "auto") for device in devices]
    assert chosen == ["pallas", "xla", "xla"]
    assert kernel_choice.choose_kernel(SMALL.learner(), pretend_gpu, "xla") == "xla"
    assert capsys.readouterr().err == ""


def test_the_trial_is_repeated_only_for_another_training_or_device(pretend_gpu, monkeypatch):
    trials = []
    monkeypatch.setattr(kernel_choice, "_failed_trial", lambda *_, interpret: trials.append(1))

    def trials_after(model, device=pretend_gpu):
        kernel_choice.choose_kernel(model.learner(), device, "auto")
        return len(trials)

    assert trials_after(SMALL) == trials_after(ilm.Obverter(n=3, bottleneck=7, learning_rate=0.1)) == 1
    assert trials_after(SMALL.replace(activation="tanh")) == 2
    assert trials_after(SMALL, Accelerator(device_kind="another")) == 3


def fails(*_, interpret):
    raise RuntimeError("out of registers\nand more")


def learns_nothing(loop, interpret):
    return loop.state


@pytest.mark.parametrize(
    ("change", "patch", "reason"),
    [
        ({"decoder": nn.Sequential([nn.Dense(3), jax.numpy.cumsum])}, None, "no rule for cumsum"),
        ({"hidden": 64, "depth": 4}, None, "too large for a GPU's registers"),
        ({}, (kernel_choice, "has_triton", lambda: False), "no Pallas Triton .*pip install"),
        ({}, (gpu_kernel, "launch", fails), "failed to compile .out of registers"),
        ({}, (gpu_kernel, "launch", learns_nothing), "disagrees"),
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


def test_an_older_card_is_told_what_the_kernel_needs(pretend_gpu, capsys):
    card = Accelerator(device_kind="Tesla T4", compute_capability="7.5")
    assert kernel_choice.choose_kernel(SMALL.learner(), card, "auto") == "xla"
    assert "capability 8.0, and the Tesla T4 has 7.5" in capsys.readouterr().err


@pytest.mark.slow
def test_a_resumed_run_keeps_its_kernel_unless_it_leaves_its_device(tmp_path):
    model, options = ilm.OneWay(n=3, bottleneck=4, epochs=2), {"replicates": 2, "out": tmp_path}
    simulate(model, generations=1, kernel="pallas", **options)
    assert simulate(model, generations=2, **options).attrs["kernel"] == "pallas"
    manifest = tmp_path / "checkpoints" / "run.json"
    manifest.write_text(manifest.read_text().replace('"device": "cpu"', '"device": "H100"'))
    moved = simulate(model, generations=3, **options)
    assert moved.attrs["kernel"] == "xla"
    assert "in place of pallas" in json.loads(moved.attrs["environments"])[-1]["kernel_change"]
