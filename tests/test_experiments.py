"""The quick version of each experiment draws its figure, and points the way that the full one does."""

import runpy
import sys

import pandas as pd
import pytest
from absl import flags
from absl.testing import flagsaver
from support import ROOT, python

import ilm_jax as ilm

pytestmark = pytest.mark.slow
SCRIPTS = {path.stem for path in ROOT.glob("experiments/*.py")} - {"common", "published"}


@pytest.fixture
def runs(request, tmp_path, monkeypatch):
    """The stored results of the script that the test is named after, by their folders' names.

    The scripts run in this process, where they can share their compiled programs.
    """
    script = ROOT / "experiments" / f"{request.node.name.removeprefix('test_')}.py"
    main = runpy.run_path(str(script))["main"]
    monkeypatch.setattr(sys, "argv", [str(script)])
    flags.FLAGS.mark_as_parsed()
    with flagsaver.flagsaver(quick=True, out=str(tmp_path)):
        main()
    assert list(tmp_path.glob(f"{script.stem}*.png"))
    return {path.parent.name: ilm.load(path.parent) for path in tmp_path.glob("*/results.nc")}


def last(result, measure, **where):
    """The mean over replicates, at the last time unless another is named."""
    clock = result.attrs["clock"]
    return result[measure].sel({clock: result[clock][-1].item(), **where}).mean("replicate").item()


def capped_time(result, **where):
    return ilm.generations_to_xcs(result)["capped_mean"].sel(where).item()


def test_every_script_has_a_test_and_a_make_target():
    assert {f"test_{name}" for name in SCRIPTS} <= set(globals())
    assert set((ROOT / "Makefile").read_text().split()) >= SCRIPTS


def test_an_experiment_runs_as_a_script(tmp_path):
    assert "Wrote" in python(ROOT / "experiments" / "one_way.py", "--quick", f"--out={tmp_path}")


def test_fig4(runs):
    assert last(runs["scan"], "compositionality", bottleneck=50) > 0.8
    assert last(runs["scan"], "compositionality", bottleneck=20) < 0.3


def test_fig5(runs):
    for name in ("n6", "n7"):
        assert capped_time(runs[name], bottleneck=40) < 0.7 * capped_time(runs[name], bottleneck=10)


def test_fig7(runs):
    for measure in ("expressivity", "compositionality", "stability"):
        assert last(runs["scan"].isel(auto_size=1), measure) > 0.75
        assert last(runs["scan"].isel(auto_size=0), measure) > 0.5


def test_fig8(runs):
    assert last(runs["independent"], "stability") > last(runs["same"], "stability")


def test_fig9(runs):
    assert last(runs["scan"], "stability", hidden=8) > last(runs["scan"], "stability", hidden=4) + 0.1


def test_fig10(runs):
    for name in ("window_n6", "window_n7"):
        assert capped_time(runs[name], bottleneck=50) < capped_time(runs[name], bottleneck=10)


def test_fig11(runs):
    trained = runs["run"].isel(epoch=-1).sel(network="decoder")
    assert last(trained, "loss") < 0.5 * last(trained, "loss", generation=1)


def test_fig_s1(runs):
    for name, axis in {"same": "bottleneck", "triple": "bottleneck", "auto_size": "auto_size"}.items():
        small, large = (last(runs[name].isel({axis: place}), "expressivity") for place in (0, 1))
        assert large > small + 0.2


def test_one_way(runs):
    assert last(runs["run"], "raw_expressivity") < 0.02 and last(runs["run"], "stability") > 0.9


def test_hedges(runs):
    for hedges in ("none", "very", "quite"):
        low, high = (runs["scan"].sel(hedges=hedges, pp=pp) for pp in (0.45, 0.57))
        assert last(high, "apd") < last(low, "apd")


def test_autoencoders(runs):
    assert last(runs["uniform"], "expressivity") > 0.8
    assert last(runs["tutor"], "expressivity") < 0.4
    assert last(runs["one_way"], "expressivity") < 0.1


def test_communities(runs):
    assert last(runs["scan"], "agreement_between", cross_talk=0) < 0.1
    assert last(runs["scan"], "agreement_between", cross_talk=0.5) > 0.5


def test_contact(runs):
    assert last(runs["scan"], "similarity_a", mix=0.75) > 0.7 > last(runs["scan"], "similarity_a", mix=0.5)
    assert last(runs["scan"], "similarity_b", mix=0.75) < 0.1


def test_contrastive(runs):
    assert last(runs["scan"], "expressivity", push=3) < 0.2
    assert last(runs["scan"], "stability", push=3) < 0.5 < last(runs["scan"], "stability", push=0)


def test_field_measures(runs):
    assert last(runs["scan"], "raw_expressivity") < 0.02
    assert last(runs["scan"], "simple_compositionality") > 0.9


def test_images(runs):
    """One epoch shows no trend."""
    for measure in ("raw_expressivity", "raw_segment_compositionality", "raw_stability"):
        values = runs["k10"][measure].sel(generation=1)
        assert values.shape == (2,) and ((values >= 0) & (values <= 1)).all()


def test_inheritance(runs):
    scarce = runs["scan"].sel(bottleneck=20)
    assert last(scarce, "stability", inherited=1) > last(scarce, "stability", inherited=0) + 0.3
    assert last(scarce, "compositionality", inherited=1) > last(scarce, "compositionality", inherited=0)


def test_irregular(runs):
    result = runs["zipf1-0"].isel(agent=0)
    first, final = result["language"].values[0, 0], result["language"].values[:, -1]
    by_use = result["taught"].sum(["replicate", "generation"]).values.argsort()
    exceptions = [meaning for meaning in by_use if first[meaning] != meaning]
    kept = (final == first).mean(0)[exceptions]
    assert len(kept) == 8 and kept[-1] > 0.4 and kept[:3].max() < 0.1


def test_large_obverter(runs, tmp_path):
    (stored,) = tmp_path.glob("exact_n8_*.csv")
    exact = pd.read_csv(stored)["raw_compositionality"]
    assert len(exact) == 10 and exact.mean() > 0.8
    assert last(runs["n8"], "raw_compositionality") == pytest.approx(exact.mean(), abs=0.1)


def test_large_semi_supervised(runs):
    assert last(runs["scan"], "round_trip") > 0.8 and last(runs["scan"], "stability") > 0.8


def test_long_signals(runs):
    """A comparison of lengths would compile a program for each."""
    assert runs["scan"]["expressivity"].shape == (1, 16, 9)
    assert (
        last(runs["scan"], "compositionality", generation=0) + 0.3
        < last(runs["scan"], "compositionality")
        <= 1
    )


def test_many_values(runs):
    few, every = (last(runs["values3"].isel(learning_rate=1, bottleneck=i), "expressivity") for i in (0, 1))
    assert every > few


def test_meta_parameters(runs):
    reached = ilm.generations_to_xcs(runs["training"])["reached"]
    assert reached.sel(auto_steps=20, epochs=30) >= 0.5 and reached.sel(auto_steps=2, epochs=2) == 0


def test_noise(runs):
    assert last(runs["scan"], "stability", noise=0) > 0.7 and last(runs["scan"], "stability", noise=0.4) < 0.3


def test_own_language(runs, tmp_path):
    assert last(runs["run"], "raw_expressivity", generation=0) == 1
    assert last(runs["run"], "compositionality") > last(runs["run"], "compositionality", generation=0) + 0.3
    assert ilm.read_language(tmp_path / "evolved.csv") == ilm.last_language(runs["run"])


def test_peers(runs):
    alone, together = (last(runs["scan"], "agreement_within", peer_epochs=epochs) for epochs in (0, 20))
    assert together > alone


def test_ring_game(runs):
    ring = runs["scan"].sel(partners="ring", pp=0.6)
    assert last(ring, "apd", clustered=0) < last(ring, "apd", clustered=1)
