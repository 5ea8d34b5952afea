import re

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.colors import to_hex
from scipy.stats import ttest_1samp, ttest_rel
from support import ROOT, Counter, Walk, simulate

import ilm_jax as ilm


def xcs_result(times, bottlenecks, n=8):
    times = xr.DataArray(times, {"bottleneck": bottlenecks}, ("bottleneck", "replicate"))
    return xr.Dataset(
        {"xcs_generation": times, "reached_xcs": times.notnull()},
        attrs={"generations": 100, "finished": 1, "n": n},
    )


def test_capped_runs_are_never_averaged_in_silently():
    result = xcs_result([[1, np.nan, np.nan], [10, 20, 30], [2, 4, np.nan]], [10, 20, 30])
    summary = ilm.generations_to_xcs(result)
    np.testing.assert_allclose(summary["reached"], [1 / 3, 1, 2 / 3])
    np.testing.assert_allclose(summary["mean"], [np.nan, 20, np.nan])
    np.testing.assert_allclose(summary["median"], [np.nan, 20, 4])
    np.testing.assert_allclose(summary["capped_mean"], [67, 20, 106 / 3])
    assert ilm.best_bottleneck(result)["bottleneck"] == 20
    assert ilm.best_bottleneck(xcs_result([[np.nan] * 2] * 2, [10, 20]))["bottleneck"].isnull()
    with pytest.raises(ilm.SettingError, match="unfinished"):
        ilm.best_bottleneck(result.assign_attrs(finished=0))


def test_a_flat_valley_gives_the_fitted_line_a_wide_interval():
    rng, bottlenecks = np.random.default_rng(0), np.arange(20, 140, 5)

    def line(steepness):
        valleys = {n: 20 + steepness * abs(bottlenecks - (10 * n - 5)) for n in range(6, 13)}
        return ilm.fit_bottleneck_line(
            [
                xcs_result(rng.normal(valley[:, None], 1, (24, 25)), bottlenecks, n)
                for n, valley in valleys.items()
            ]
        )

    sharp, flat = line(1), line(0.005)
    assert (sharp.slope, sharp.intercept, *sharp.slope_interval) == pytest.approx((10, -5, 10, 10))
    assert flat.slope_interval[1] - flat.slope_interval[0] > 5


def test_paired_differences_match_scipy():
    values = xr.DataArray(
        np.random.default_rng(0).normal(size=(2, 12)), {"hedges": ["none", "very"]}, ("hedges", "replicate")
    )
    got = ilm.paired_difference(values, hedges="none").sel(hedges="very")
    assert (got["low"].item(), got["high"].item()) == pytest.approx(
        ttest_rel(values[1], values[0]).confidence_interval()
    )


def test_a_chain_is_drawn_as_thin_replicates_under_a_thick_mean():
    result = simulate(ilm.Obverter(bottleneck=50), generations=5)
    figure = ilm.plot(result)
    expected = {"expressivity": "#1f5fbf", "compositionality": "#f08c00", "stability": "#800000"}
    for panel, (name, colour) in zip(figure.axes, expected.items(), strict=True):
        *thin, mean = panel.lines
        assert (panel.get_ylabel(), to_hex(mean.get_color()), len(thin)) == (
            f"{name}\n(bias-corrected)",
            colour,
            25,
        )
        assert mean.get_linewidth() > 3 * thin[0].get_linewidth()
        np.testing.assert_allclose(mean.get_ydata(), result[name].mean("replicate"))
    np.testing.assert_array_equal(
        ilm.plot(result, "language").axes[0].images[0].get_array(),
        ilm.fact_word_map(ilm.last_language(result)),
    )
    assert "1 replicate" in ilm.plot(result.sel(replicate=3)).get_suptitle()


def test_scans_are_drawn_as_ribbons_series_and_heat_maps(tmp_path):
    result = simulate(
        Walk(),
        {"note": ["a", "_b"], "drift": [1.0, 0.0, 2.0], "walkers": [2, 3]},
        replicates=3,
        generations=9,
    )
    mean = result["move"].isel(generation=-1).mean("replicate").sortby("drift")

    def first_panel(selection):
        figure = ilm.plot(selection, measures=["move"])
        ilm.save_figure(figure, tmp_path / "figure.png")
        return figure.axes[0]

    ribbon = first_panel(result.isel(note=0, walkers=0))
    np.testing.assert_allclose(ribbon.lines[0].get_ydata(), mean[0, :, 0])
    assert len(ribbon.collections) == 1
    assert [label.get_text().strip() for label in first_panel(result.isel(walkers=0)).get_legend().texts] == [
        "a",
        "_b",
    ]
    np.testing.assert_allclose(first_panel(result.isel(note=0)).images[0].get_array(), mean[0].T)
    assert "note = a" in first_panel(result).get_title()


def test_a_thinned_summary_keeps_short_axes_whole():
    result = simulate(Walk(), {"drift": np.arange(15.0), "walkers": [2, 3]}, replicates=3, generations=9)
    header, _, *rows, footer = ilm.summarise(result).splitlines()
    assert {tuple(row.split()[:2]) for row in rows} >= {("0.0", "2"), ("0.0", "3"), ("14.0", "3")}
    assert "16 of the scan's 30" in footer and "generation 9" in header
    assert "1 replicate, at generation 4" in ilm.summarise(result.sel(replicate=0, generation=4))


def test_lineages_that_stopped_early_are_never_drawn_as_a_mean_of_the_rest():
    result = simulate(Walk(), {"drift": [0.0, 1.0]}, replicates=3, generations=9, stop_at_xcs=True)
    assert [len(panel.lines) for panel in ilm.plot(result, measures=["move"]).axes] == [3, 3]
    assert "capped at 9" in ilm.plot(result).axes[0].get_ylabel().replace("\n", " ")
    with pytest.raises(ilm.SettingError, match="one generation"):
        ilm.plot(result.sel(generation=5))


class Wave(Counter):
    """It meets its goal at generation 2 only, unless it is blind, and then it cannot tell."""

    goal = "crest"
    blind: bool = ilm.setting(False, static=True)

    def measure(self, key, state):
        return {"total": state} if self.blind else {"total": state, "crest": state == 2}


def summary_rows(result):
    header, *rows = (re.split(r"  +", line) for line in ilm.summarise(result).splitlines()[1:])
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_a_summary_shows_relapse_and_what_is_unknown(tmp_path):
    result = simulate(Wave(), {"blind": [False, True]}, replicates=3, generations=4, out=tmp_path)
    seeing, blind = summary_rows(result)
    assert (seeing["reached crest"], seeing["crest now"], seeing["median generation"]) == (
        "3 of 3",
        "0 of 3",
        "2",
    )
    assert blind["reached crest"] == blind["crest now"] == "unknown"
    at = {time: summary_rows(result.sel(generation=time))[0] for time in (1, 2)}
    assert (at[1]["reached crest"], at[2]["crest now"]) == ("0 of 3", "3 of 3")
    for statistic in ilm.generations_to_xcs(result).values():
        assert statistic.isnull().values.tolist() == [False, True]
    assert pd.read_csv(tmp_path / "results.csv").groupby("blind")["reached_crest"].count().tolist() == [15, 0]


def test_a_mean_is_of_every_lineage_whatever_its_goal_is_called():
    class Far(Walk):
        goal = "far"

        def measure(self, key, state):
            return {"steps": state["steps"], "far": state["position"][0] > 3}

    result = simulate(Far(), {"drift": [0.1, 0.2]}, replicates=50, generations=30, stop_at_xcs=True)
    reached = result["reached_far"].sel(drift=0.1).sum().item()
    row = summary_rows(result)[0]
    assert 10 < reached < 45 and row["reached far"] == f"{reached} of 50"
    assert row["steps"].startswith(f"{result['last_generation'].sel(drift=0.1).mean():.3f} (")
    assert [panel.get_ylabel().replace("\n", " ") for panel in ilm.plot(result).axes][::2] == [
        "generations to far, capped at 30",
        "steps at the end",
    ]


@pytest.mark.tuned
@pytest.mark.slow
def test_a_users_measures_are_shown_beside_the_papers():
    class Extra(ilm.OneWay):
        def measure(self, key, state):
            return super().measure(key, state) | {"age": state.generation}

    result = simulate(Extra(n=2, epochs=1), replicates=2, generations=3)
    shown = ["expressivity", "compositionality", "stability", "age"]
    (row,) = summary_rows(result)
    assert list(row)[:5] == [*shown, "reached XCS"] and row["age"] == "3.000 (0.000)"
    assert [panel.get_ylabel().split("\n")[0] for panel in ilm.plot(result).axes] == shown


def test_a_band_that_is_asked_for_is_drawn_even_with_no_axis():
    result = simulate(Walk(), replicates=5, generations=3)
    (panel,) = ilm.plot(result, measures=["move"], band="sd").axes
    (mean,), (band,), moves = panel.lines, panel.collections, result["move"][:, 1:]
    np.testing.assert_allclose(mean.get_ydata()[1:], moves.mean("replicate"))
    top = (moves.mean("replicate") + moves.std("replicate", ddof=1)).max().item()
    assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx(top, rel=1e-5)
    assert panel.get_xlim()[0] <= 0


def test_bands_are_what_the_footnote_says():
    numbers = np.random.default_rng(0).beta(0.3, 0.05, (3, 12))
    numbers[1, 4] = np.nan
    values = xr.DataArray(numbers, {"n": [1, 2, 3]}, ("n", "replicate"), "stability")
    mean, sd = np.nanmean(numbers, 1), np.nanstd(numbers, 1, ddof=1)
    expected = {
        "quantiles": ("middle 80%", np.nanquantile(numbers, [0.1, 0.9], 1)),
        "sd": ("standard deviation", [mean - sd, mean + sd]),
        "interval": ("95%", ttest_1samp(numbers, 0, 1, nan_policy="omit").confidence_interval()),
    }
    for band, (words, edges) in expected.items():
        figure, ((panel,),) = ilm.page(1, 1)
        ilm.draw_ribbon(panel, values, **{} if band == "quantiles" else {"band": band})
        across, up = panel.collections[0].get_paths()[0].vertices.T
        np.testing.assert_allclose([[edge(up[across == n]) for n in (1, 2, 3)] for edge in (min, max)], edges)
        assert words in figure.get_supxlabel() and (up.max() <= 1 or band != "quantiles")
    with pytest.raises(ilm.SettingError, match="quantiles, interval, sd, none"):
        ilm.draw_ribbon(panel, values, band="sem")


def test_a_figure_is_ready_for_a_journal(tmp_path):
    result = ilm.load(ROOT / "tests/fixtures/version_1/chain")
    result["stability"].attrs["estimate"] = "from a sample"
    figure = ilm.plot(result, "time", ["raw_expressivity", "expressivity", "stability"])
    assert [(panel.texts[0].get_text(), panel.get_ylabel()) for panel in figure.axes[:3]] == [
        ("A", "raw expressivity"),
        ("B", "expressivity\n(bias-corrected)"),
        ("C", "stability\n(bias-corrected, estimated)"),
    ]
    assert figure.get_figwidth() == 7
    ilm.save_figure(figure, tmp_path / "ours.pdf")
    figure.savefig(tmp_path / "plain.pdf")
    for path in tmp_path.iterdir():
        assert b"/FontFile2" in path.read_bytes() and b"/Type3" not in path.read_bytes()


def test_many_series_are_one_collection_of_means():
    result = simulate(Walk(), {"drift": np.arange(15.0)}, replicates=3, generations=9)
    (panel,) = ilm.plot(result, "time", ["move"]).axes
    (lines,) = panel.collections
    np.testing.assert_allclose(
        np.array(lines.get_segments())[..., 1], result["move"].mean("replicate")[:, 1:]
    )
    assert [label.get_text() for label in panel.get_legend().texts][::7] == ["0", "14"]


@pytest.mark.parametrize("kind", ["auto", "time"])
@pytest.mark.parametrize("labels", [[1, 2], ["a", "b"]])
@pytest.mark.parametrize("empty", [[0], [0, 1]])
def test_a_series_with_no_values_leaves_the_others_their_scale(kind, labels, empty):
    result = simulate(Walk(), {"drift": [0.0, 1.0]}, replicates=3, generations=9).assign_coords(drift=labels)
    result["stability"] = xr.full_like(result["move"], 0.5)
    result["stability"][empty] = np.nan
    figure = ilm.plot(result, kind, ["stability"])
    figure.draw_without_rendering()
    assert figure.axes[0].get_ylim() == (-0.03, 1.04)
