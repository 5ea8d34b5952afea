"""A language's history, from a run that keeps its languages."""

import numpy as np
import pytest
import xarray as xr
from PIL import Image
from support import assert_same_numbers, simulate

import ilm_jax as ilm
from ilm_jax import release
from ilm_jax.cli.main import as_flags, dispatch

pytestmark = pytest.mark.tiny

MODEL = ilm.Obverter(n=5, bottleneck=20, keep_languages=True)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("kept")
    simulate(MODEL, {"bottleneck": [12, 20]}, replicates=2, generations=4, out=out)
    return out


def test_each_kept_language_is_the_one_that_a_shorter_run_ends_with(folder):
    kept, where = ilm.load(folder), {"bottleneck": 12, "replicate": 1}
    for generation in (1, 3):
        short = simulate(
            MODEL.replace(keep_languages=False),
            {"bottleneck": [12, 20]},
            replicates=2,
            generations=generation,
        )
        assert_same_numbers(short["stability"], kept["stability"].sel(generation=slice(generation)))
        now, before = ilm.last_language(short, **where), ilm.language_of(ilm.last_tutor(short, **where))
        assert ilm.language_at(kept, generation=generation, **where) == now == ilm.language_at(short, **where)
        assert ilm.language_at(kept.sel(generation=generation - 1), **where) == before
        np.testing.assert_array_equal(
            kept["meaning_stability"].sel(generation=generation, **where), now.signals == before.signals
        )


def test_a_last_language_is_data_that_needs_no_code(folder, monkeypatch):
    result = ilm.load(folder).sel(bottleneck=20, replicate=1)
    measured = result["language"].sel(generation=4, agent=0).values.tolist()
    assert [int(code, 16) for code in result["last_language"].item().split()] == measured
    monkeypatch.setattr(ilm.Obverter, "speak", None)
    assert ilm.last_language(result).signals.tolist() == measured


def test_an_edited_clone_reads_back_the_language_that_it_spoke(monkeypatch):
    speak = ilm.OneWay.speak
    with monkeypatch.context() as edit:
        edit.setattr(release, "is_unedited", lambda: False)
        edit.setattr(ilm.OneWay, "speak", lambda *arguments: speak(*arguments) ^ 5)
        result = simulate(
            ilm.OneWay(n=3, epochs=1, agents=2, keep_languages=True), replicates=1, generations=1
        )
    spoken = result["language"].sel(generation=1, replicate=0, agent=1).values.tolist()
    assert ilm.last_language(result, agent=1).signals.tolist() == spoken
    assert ilm.encode(ilm.last_agent(result, agent=1), range(8)).tolist() == spoken


def test_what_a_pupil_was_taught_is_counted():
    class Counting(ilm.OneWay):
        def train(self, key, pupil, taught, observed):
            return pupil, {"pairs": taught.meanings}

    result = simulate(
        Counting(n=3, bottleneck=7, keep_languages=True), {"zipf": [0, 1]}, replicates=1, generations=1
    )
    assert result["taught"].sel(generation=0).isnull().all()
    for zipf, most in ((0, 1), (1, 7)):
        last = result.sel(zipf=zipf, replicate=0, generation=1, agent=0)
        np.testing.assert_array_equal(last["taught"], np.bincount(np.int64(last["pairs"][:7]), minlength=8))
        assert zipf < last["taught"].max() <= most


@pytest.mark.tuned
@pytest.mark.slow
def test_32_word_signals_are_kept_exactly_even_with_sampled_measures(tmp_path):
    language = ilm.Language(2**32 - 1 - np.arange(8), 32)
    simulate(
        ilm.OneWay(n=3, initial=language, measure_sample=4, keep_languages=True),
        replicates=1,
        generations=1,
        out=tmp_path,
    )
    assert ilm.language_at(ilm.load(tmp_path), generation=0) == language


def test_a_fact_settles_when_its_last_word_takes_it_over(folder):
    result = ilm.load(folder).sel(bottleneck=[20, 12]).copy(deep=True)
    copies = np.arange(32)
    swapped = copies & 0b00111 | (copies >> 1) & 0b01000 | (copies << 1) & 0b10000
    result["language"][...] = np.array([0 * copies, copies, swapped, copies & 0b11101, copies & 0b11110])[
        :, None
    ]
    result["language"].loc[{"bottleneck": 12, "replicate": 1, "generation": [3, 4]}] = np.nan
    settled = ilm.settling(result).isel(agent=0)
    assert settled["bottleneck"].values.tolist() == [20, 12]
    np.testing.assert_array_equal(
        settled.sel(bottleneck=20, replicate=1).to_dataarray(), [[0, 1, 2, 3, np.nan], [3, 3, 1, 4, np.nan]]
    )
    np.testing.assert_array_equal(
        settled.sel(bottleneck=12, replicate=1).to_dataarray(), [[1, 0, 2, 3, 4], [2, 2, 1, 1, 1]]
    )
    once = ilm.settling(result.sel(generation=2)).sel(bottleneck=20, replicate=1, agent=0)
    np.testing.assert_array_equal(once.to_dataarray(), [[1, 0, 2, 3, 4], [2] * 5])


def test_the_commands_export_a_generation_and_draw_the_history(folder, tmp_path):
    result, point = ilm.load(folder), "--at=bottleneck=20"
    dispatch(["export", str(folder), point, "--at=generation=2", f"--out={tmp_path}/second.csv"])
    assert ilm.read_language(tmp_path / "second.csv") == ilm.language_at(result, 2, bottleneck=20)
    for _ in range(2):
        dispatch(["plot", str(folder), point, "--kind=history", f"--out={tmp_path}/history.gif"])
    assert Image.open(tmp_path / "history.gif").n_frames == 5
    figure = ilm.plot(result.sel(bottleneck=20), "history")
    assert max(figure.get_size_inches()) <= 7
    np.testing.assert_array_equal(
        figure.axes[2].images[0].get_array(), ilm.fact_word_map(ilm.language_at(result, 2, bottleneck=20))
    )
    with pytest.raises(ilm.SettingError, match="Only `kind=history`"):
        ilm.save_figure(ilm.plot(result), tmp_path / "summary.gif")


@pytest.mark.slow
def test_a_generation_that_was_not_kept_is_refused_with_the_flag():
    plain, sparse = (
        simulate(MODEL.replace(keep_languages=keep), replicates=1, generations=4, measure_every=2)
        for keep in (False, True)
    )
    for attempt in (
        lambda: ilm.language_at(plain, generation=2),
        lambda: ilm.language_at(plain, generation=1),
        lambda: ilm.last_language(plain, generation=2),
        lambda: ilm.language_at(sparse, generation=1),
        lambda: ilm.plot(plain, "history"),
        lambda: ilm.settling(plain),
    ):
        with pytest.raises(ilm.SettingError) as refusal:
            attempt()
        assert "--keep_languages" in as_flags(str(refusal.value))


@pytest.mark.parametrize(("n", "replicates"), [(30, 1), (20, 10_000)])
def test_a_history_that_would_not_fit_is_refused_with_its_size(n, replicates, no_compiling):
    with pytest.raises(ilm.SettingError, match=r"[\d,.]+ GB"):
        simulate(ilm.OneWay(n=n, keep_languages=True), replicates=replicates)


@pytest.mark.slow
def test_a_many_valued_run_goes_from_files_to_files_and_back(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "use.txt").write_text("\n".join(map(str, range(9))))
    first = ilm.Language(
        [[shape, colour + 1] for shape in range(3) for colour in range(3)], values=3, alphabet=4
    )
    ilm.write_language(first, "first.csv")
    dispatch(
        [
            "run",
            "--initial=first.csv",
            "--frequencies=use.txt",
            "--noise=0,0.1",
            "--keep_languages",
            "--epochs=2",
            "--generations=2",
            "--replicates=2",
            "--out=run",
        ]
    )
    result = ilm.load("run")
    assert (
        ilm.language_at(result, 0, noise=0.1) == first
        and (result["taught"].sel(meaning=0, generation=1) == 0).all()
    )
    dispatch(["run", "--flagfile=run/flags.txt", "--out=again"])
    xr.testing.assert_equal(ilm.load("again"), result)
    capsys.readouterr()
    dispatch(["score", "first.csv"])
    assert "\ncompositionality: 1.0" in capsys.readouterr().out
