import jax
import numpy as np
import pytest
import reference
from support import random_network, simulate

import ilm_jax as ilm
from ilm_jax.compiling.tracing import call_afresh

FLOAT32_EPSILON = np.finfo(np.float32).eps


def assert_exact_obversion(agent):
    decoder = reference.layers(agent["decoder"])
    language = ilm.language_of(agent).signals
    meanings = np.unique(np.linspace(0, len(language) - 1, 2048).astype(int))
    scores = reference.log_probabilities(decoder, meanings)
    # A float32 score is only as precise as itself, and as the terms that are summed for its logits.
    rounding = 2 * FLOAT32_EPSILON * (abs(scores.max(1)).max() + sum(abs(part).sum() for part in decoder[1]))
    assert (scores.max(1) - scores[np.arange(len(meanings)), language[meanings]]).max() <= rounding
    np.testing.assert_array_equal(ilm.encode(agent, meanings[::5]), language[meanings[::5]])
    return language


@pytest.mark.parametrize(("signal_n", "hidden", "n"), [(2, 2, 2), (7, 4, 7), (9, 6, 5), (13, 13, 13)])
def test_obversion_of_random_and_saturated_decoders(signal_n, hidden, n):
    for scale in (0.01, 1, 30, 1000):
        assert_exact_obversion({"decoder": random_network(0, signal_n, hidden, n, scale)})


@pytest.mark.tuned
@pytest.mark.slow
def test_obversion_across_blocks_of_meanings():
    assert_exact_obversion({"decoder": random_network(0, 10, 6, 17)})


@pytest.mark.tuned
@pytest.mark.slow
def test_obversion_of_untrained_half_evolved_and_converged_decoders():
    model = ilm.Obverter(bottleneck=50)
    early, late = (simulate(model, generations=generations) for generations in (1, 50))
    best = int(late["expressivity"].isel(generation=-1).argmax("replicate"))
    for agent in (
        ilm.last_tutor(early),
        ilm.last_agent(early),
        ilm.last_agent(simulate(model, generations=8)),
    ):
        assert_exact_obversion(agent)
    assert len(set(assert_exact_obversion(ilm.last_agent(late, replicate=best)))) == 256


def test_ties_go_to_the_lowest_signal():
    decoder = random_network(0, 13, 13, 13)
    assert not assert_exact_obversion({"decoder": jax.tree.map(np.zeros_like, decoder)}).any()
    # Words that the decoder ignores, in each part of a signal's number.
    decoder["hidden"]["kernel"] = decoder["hidden"]["kernel"].at[np.array([0, 3, 12])].set(0)
    assert not (assert_exact_obversion({"decoder": decoder}) & 0b1001000000001).any()


@pytest.mark.parametrize(("n", "hidden", "signal_n"), [(5, 3, 32), (13, 20, 13)])
def test_an_encoder_thresholds_its_outputs(n, hidden, signal_n):
    # The larger scale would overflow the exponentials of the split table.
    for scale in (1, 60):
        agent = {"encoder": random_network(1, n, hidden, signal_n, scale)}
        z = reference.logits(reference.layers(agent["encoder"]), reference.bits(np.arange(2**n), n))
        clear = abs(z) > 1e-4 * scale**2
        assert clear.mean() > 0.99
        for signals in (ilm.language_of(agent).signals, ilm.encode(agent, np.arange(2**n))):
            np.testing.assert_array_equal(reference.bits(signals, signal_n)[clear], (z > 0)[clear])


def test_a_table_is_not_split_if_a_codes_units_are_not_the_sum_of_its_parts(monkeypatch):
    embed, agent = ilm.Bits.embed, {"encoder": random_network(1, 12, 5, 12)}
    monkeypatch.setattr(ilm.Bits, "embed", lambda space, codes: embed(space, codes) * (codes != 3001))
    signals = call_afresh(
        ilm.OneWay(n=12, hidden=5).signals, ilm.ChainState(1, jax.tree.map(lambda x: x[None], agent), {})
    )[0]
    z = reference.logits(reference.layers(agent["encoder"]), reference.bits([0, 3001], 12))
    assert reference.bits(signals[3001], 12).tolist() == (z[0] > 0).tolist() != (z[1] > 0).tolist()
