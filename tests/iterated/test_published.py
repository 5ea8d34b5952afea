"""Agreement with the authors' results, which `experiments/published.py` holds.

Their 25 replicates cannot tell 20 epochs from 30. So two figures are also held to sharper statistics,
taken from 1,000 replicates of release 0.1.0 under another seed.
"""

import jax
import numpy as np
import pytest
import reference
from published import CONTACT, FIG_4_ABC, FIG_7_ABC, FIG_7_DEF, FIG_11
from support import assert_agrees, simulate

import ilm_jax as ilm
from ilm_jax.numerics import draws

XCS = ("expressivity", "compositionality", "stability")
FIG_4 = ilm.Obverter(bottleneck=50)
FIG_7 = ilm.SemiSupervised(bottleneck=75, auto_size=225, epochs=30)
LARGE_SAMPLE = 1000


def assert_figure(result, figure, measures=XCS, replicates=25):
    for generation, published in figure.items():
        for name, (mean, sd) in zip(measures, published, strict=True):
            assert_agrees(result[name].sel(generation=generation), mean, sd, replicates)


def assert_fig_4(model):
    result = simulate(model, replicates=100, generations=39)
    assert_figure(result, FIG_4_ABC)
    assert_agrees(result["expressivity"].sel(generation=3), 0.314, 0.082, LARGE_SAMPLE, slack=0)
    assert_agrees(last_log_loss(result, "decoder", 1), -0.799, 0.026, LARGE_SAMPLE, slack=0)
    return result


def assert_fig_7_def(model):
    result = simulate(model, replicates=128, generations=39)
    assert_figure(result, FIG_7_DEF)
    # A few lineages have not settled, so the median is much sharper than the mean.
    assert np.median(last_log_loss(result, "autoencoder", 9)) == pytest.approx(-3.914, abs=0.08)
    return result


def last_log_loss(result, network, generation):
    return np.log10(result["loss"].sel(network=network, generation=generation).isel(epoch=-1))


def test_fig_4():
    result = assert_fig_4(FIG_4)
    # Eq. 8 is not what the paper plots as stability.
    assert result["intelligibility"].isel(generation=-1).mean() < 0.7


@pytest.mark.tuned
@pytest.mark.slow
def test_fig_7():
    assert_figure(simulate(FIG_7.replace(auto_size="same"), generations=39), FIG_7_ABC)
    assert_fig_7_def(FIG_7)


@pytest.mark.tuned
@pytest.mark.slow
def test_those_checks_fail_for_a_changed_rate_or_number_of_epochs():
    with pytest.raises(AssertionError):
        assert_fig_4(FIG_4.replace(learning_rate=2))
    with pytest.raises(AssertionError):
        assert_fig_7_def(FIG_7.replace(epochs=20))


@pytest.mark.parametrize("model", [FIG_4, FIG_7], ids=["obverter", "semi_supervised"])
def test_the_baseline_is_the_mean_over_the_naive_agents_that_numpy_scores(model):
    """The agents are drawn by the library, and then speak and are scored without it."""
    seed = draws.as_philox(np.zeros(2, np.uint32))
    draw = jax.jit(lambda pair, one: model.naive_agent(draws.substream(seed, pair, one)))

    def language(agent):
        if "encoder" in agent:
            z = reference.logits(reference.layers(agent["encoder"]), reference.bits(np.arange(256), 8))
            return (z > 0) @ (1 << np.arange(7, -1, -1))
        return reference.log_probabilities(reference.layers(agent["decoder"]), np.arange(256)).argmax(1)

    pairs = [[language(draw(pair, one)) for one in (1, 2)] for pair in range(20)]
    languages = [signals for pair in pairs for signals in pair]
    expected = {
        "expressivity": np.mean([len(set(signals)) / 256 for signals in languages]),
        "compositionality": np.mean([reference.compositionality(signals, 8) for signals in languages]),
        "stability": np.mean([first == second for first, second in pairs]),
    }
    assert model.baseline() == pytest.approx(expected, rel=2e-3)
    # An independent implementation's naive agents.
    independent = (0.37, 0.26) if model is FIG_4 else (0.03, 0.17)
    assert (expected["expressivity"], expected["compositionality"]) == pytest.approx(independent, rel=0.15)


@pytest.mark.tuned
@pytest.mark.slow
def test_with_uniform_signals_both_autoencoders_together_are_quickest():
    """The generations to XCS of an independent trial of 96 replicates."""
    model = FIG_7.replace(auto_signals="uniform")
    result = simulate(model, {"autoencoder": ["signal", "both"]}, replicates=32, stop_at_xcs=True)
    for name, mean in (("signal", 7.6), ("both", 3.2)):
        times = result["xcs_generation"].sel(autoencoder=name)
        assert_agrees(times, mean, times.std().item(), replicates=96, slack=0)


@pytest.mark.tuned
@pytest.mark.slow
def test_fig_11():
    loss = simulate(ilm.SemiSupervised(n=10, bottleneck=100, auto_size=300, auto_steps=8), generations=30)[
        "loss"
    ]
    for generation, by_epoch in FIG_11.items():
        for epoch, means in by_epoch.items():
            for network, (mean, sd) in zip(("decoder", "encoder", "autoencoder"), means, strict=True):
                values = loss.sel(generation=generation, epoch=epoch, network=network)
                assert_agrees(values, mean, sd, slack=0.01)


@pytest.mark.tuned
@pytest.mark.slow
def test_language_contact():
    model = ilm.SemiSupervised(n=10, bottleneck=80, auto_size=240, auto_steps=15, initial="contact")
    result = simulate(model, {"mix": [0.5, 0.75, 1.0]}, replicates=50, generations=19)
    for mix, figure in CONTACT.items():
        assert_figure(result.sel(mix=mix), figure, (*XCS, "similarity_a", "similarity_b"), 50)
    first = result.sel(generation=0)
    assert first["similarity_a"].mean("replicate").values == pytest.approx([0.5, 0.75, 1], abs=0.01)
    assert (first["compositionality"].sel(mix=1.0) == 1).all()


def test_the_one_way_model_collapses():
    last = simulate(ilm.OneWay(bottleneck=75)).isel(generation=-1)
    assert last["stability"].mean() > 0.9
    assert last["raw_expressivity"].mean() < 0.05
    assert last["intelligibility"].isnull().all()
