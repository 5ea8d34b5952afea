import os
import re
import shutil

import pytest
import xarray as xr
from support import assert_same_numbers, finish, python, simulate, start

import ilm_jax as ilm
from ilm_jax.cli.main import as_flags, dispatch
from ilm_jax.cli.values import parse_setting


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(line):
    dispatch(line.split())


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run --bottleneck=257", "--bottleneck=257 .* from 1 to 256"),
        ("run --n=4,8 --bottleneck=50", "--bottleneck=50 .* at --n=4"),
        ("run --learning_rate=-1,1 --n=4,8 --bottleneck=10,100", "--learning_rate=-1 "),
        ("run --activation=tanh,cube", "--activation=cube "),
        ("run --model=obverter,semi_supervised --autoencoder=both,bothh", "--autoencoder=bothh "),
        ("game --pv=0.6,0.7 --pq=0.5,0.6", "sum may be at most 1"),
        ("run --bottleneck=1.5", "--bottleneck=1.5 .* whole"),
        ("run --bottleneck=", "--bottleneck= "),
        ("run --bottleneck=50:10:5", "--bottleneck=50:10:5 is an empty range"),
        ("run --bottleneck=1:5:0", "step other than 0"),
        ("run --bottleneck=1:inf:1", "a range such as"),
        ("run --hidden=1:3:inf", "a finite step"),
        ("run --epochs=1:1e15", "more than 100,000"),
        ("run --learning_rate=-1", "--learning_rate=-1 .* at least 0"),
        ("run --learning_rate=nan", "--learning_rate=nan"),
        ("run --model=gpt", "--model=gpt .* semi_supervised, obverter, one_way"),
        ("run --model=obverter --auto_size=100", "--auto_size .* obverter"),
        ("run --model=obverter,one_way --auto_steps=20", "--auto_steps"),
        ("run --auto_size=9 --auto_ratio=2", "only one"),
        ("run --auto_size=lots", "or same"),
        ("run --autoencoder=inside", "meaning, signal, both, none"),
        ("run --model=image --autoencoder=both", "--model=semi_supervised"),
        ("run --dimming=0.1", "--model=image"),
        ("run --n=33", "--n=33 .* to 32"),
        ("run --model=obverter --n=25", "--n=25 .* to 24"),
        ("run --n=26 --measure_sample=0", "use --measure_sample=1024"),
        (
            "run --n=26 --stop_at_xcs",
            "does not measure xcs with these settings. At n = 26, measures are estimated",
        ),
        ("run --signal_n=0", "--signal_n=0 .* from 1"),
        ("run --values=1", "--values=1 .* from 2"),
        ("run --values=5 --n=14", "--n=14 .* to 13 .* fit 32 bits"),
        ("run --alphabet=26", "--signal_n=8 .* to 6 .* --alphabet=26"),
        ("run --depth=0", "--depth=0"),
        ("run --activation=cube", "sigmoid, tanh, relu"),
        ("run --loss=hinge", "squared_error, cross_entropy"),
        ("run --optimizer=newton", "sgd, adam"),
        ("run --auto_signals=peers", "tutor, uniform"),
        ("run --mix=0.5", "add --initial=contact"),
        ("run --initial=missing.csv", "--initial=missing.csv"),
        ("run --communities=2", "raise --agents"),
        ("run --replicates=0", "--replicates=0"),
        ("run --generations=many", "generations"),
        ("run --seed=-1", "--seed=-1"),
        ("run --device_count=99", "--device_count=99"),
        ("run --process_id=1", "need --distributed"),
        ("run --botleneck=3", "Did you mean: bottleneck"),
        ("run --flagfile=missing.txt", "missing.txt"),
        ("run obverter", "but got obverter"),
        ("game --pv=0.7 --pq=0.4", "sum may be at most 1"),
        ("game --pp=1.1", "--pp=1.1 .* at most 1"),
        ("game --pq=-0.1", "--pq=-0.1"),
        ("game --very_scale=1.5", "--very_scale=1.5"),
        ("game --quite_scale=0.5", "--quite_scale=0.5 .* at least 1"),
        ("game --agents=1", "--agents=1 .* from 2"),
        ("game --labels=1", "--labels=1 .* from 2"),
        ("game --hedges=very --pv=0.2", "not both"),
        ("game --hedges=rather", "none, very, quite"),
        ("game --n=8", "Unknown command line flag 'n'"),
        ("plot nowhere", "holds no run"),
        ("plot", "plot FOLDER"),
        ("score nowhere.csv", "Cannot read"),
        ("simulate", "not a command"),
    ],
)
def test_bad_input_is_refused_by_name_and_leaves_nothing(line, words, tmp_path, no_compiling):
    with pytest.raises(ilm.IlmError) as refusal:
        command(line)
    assert re.search(words, as_flags(str(refusal.value)))
    assert not any(tmp_path.iterdir())


def test_a_refusal_is_one_line_and_a_failing_status():
    assert (
        finish(start("run", "--bottleneck=300"), 2)
        == "Error: --bottleneck=300 is not allowed: use a whole number from 1 to 256 at --n=8.\n"
    )


def test_ranges_are_inclusive_and_do_not_drift():
    assert parse_setting("pp", "0.40:0.60:0.01") == [pp / 100 for pp in range(40, 61)]
    assert parse_setting("n", "3,10:5:-2,20:21") == [3, 10, 8, 6, 20, 21]


@pytest.mark.parametrize(
    ("name", "flag"),
    [
        ("run", "--bottleneck"),
        ("game", "--pp"),
        ("plot", "--kind"),
        ("score", "--against"),
        ("export", "--at"),
    ],
)
def test_help_lists_a_commands_flags(name, flag, capsys):
    command(f"{name} --help")
    assert flag in capsys.readouterr().out


def test_run_plot_export_score_and_run_again_from_the_export(tmp_path, capsys):
    command("run --model=obverter --bottleneck=40:50:10 --replicates=12 --generations=6")
    assert "Mean (sd) of 12 replicates, at generation 6" in capsys.readouterr().out
    (out,) = (tmp_path / "runs").iterdir()
    result = ilm.load(out)
    xr.testing.assert_identical(
        result, simulate(ilm.Obverter(), {"bottleneck": [40, 50]}, replicates=12, generations=6)
    )
    command(f"run --flagfile={out}/flags.txt --out=again")
    assert_same_numbers(ilm.load("again"), result)

    for flags, name, start_of_file in [
        ("--format=pdf", "again/summary.pdf", b"%PDF"),
        ("--out=figure.svg --kind=time", "figure.svg", b"<?xml"),
        ("--kind=loss --at=bottleneck=50", "again/loss.png", b"\x89PNG"),
    ]:
        command(f"plot again {flags}")
        assert (tmp_path / name).read_bytes().startswith(start_of_file)

    with pytest.raises(ilm.SettingError, match="Choose one bottleneck from 40, 50"):
        command("export again")
    command("export again --at=bottleneck=50 --replicate=3")
    with pytest.raises(ilm.SettingError, match="keep_languages"):
        command("export again --at=bottleneck=50 --at=generation=1 --out=first.csv")
    with pytest.raises(ilm.FolderError, match="exists"):
        command("export again --at=bottleneck=40")
    capsys.readouterr()
    command("score language.csv --against=language.csv --permutations=9")
    scores = {
        name: float(value)
        for name, value in (line.split(": ") for line in capsys.readouterr().out.splitlines())
    }
    last = result.sel(bottleneck=50, replicate=3, generation=6)
    assert scores["compositionality"] == pytest.approx(last["raw_compositionality"].item(), abs=1e-6)
    assert scores["stability"] == 1

    command("run --model=obverter --initial=language.csv --replicates=2 --generations=1 --out=own")
    assert (ilm.load("own")["raw_expressivity"].sel(generation=0) == last["raw_expressivity"].item()).all()
    command("run --flagfile=own/flags.txt")
    assert "already finished" in capsys.readouterr().err
    ilm.write_language(range(256), "language.csv")
    with pytest.raises(ilm.FolderError, match="initial="):
        command("run --flagfile=own/flags.txt")


@pytest.mark.slow
def test_flags_txt_repeats_a_scan_in_its_own_order_even_alone_in_its_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    sweep = {"very_scale": [0.4, 0.5], "pp": [0.6, 0.5], "age_step": [0.1]}
    result = simulate(ilm.CategoryGame(agents=4, labels=2), sweep, steps=2, replicates=2, out="~/first")
    (tmp_path / "second").mkdir()
    flags = tmp_path / "second" / "flags.txt"
    flags.write_text("# For the appendix.\n" + (tmp_path / "first" / "flags.txt").read_text())
    shutil.rmtree(tmp_path / "first")
    command("game --flagfile=~/second/flags.txt --out=~/second")
    xr.testing.assert_identical(ilm.load("~/second"), result)
    assert flags.read_text().startswith("# For the appendix.\n--")
    command("plot ~/second")
    command("plot ~/second --out=~/figure.pdf")
    assert {path.name for path in tmp_path.iterdir()} == {"second", "figure.pdf"}


def test_a_reader_that_stops_early_causes_no_traceback():
    ilm.write_language(range(4), "language.csv")
    process = start("score", "language.csv", "--permutations=9")
    process.stdout.close()
    assert (process.stderr.read(), process.wait()) == ("", 141)


def test_a_truncated_entry_of_the_compilation_cache_heals(tmp_path):
    script = "import ilm_jax as ilm; ilm.cache_compilations(); print(ilm.jit(lambda x: x + 1)(1))"
    cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    assert python("-c", script, **cache) == "2\n"
    sizes = {path: path.stat().st_size for path in tmp_path.glob("*-cache")}
    for path, size in sizes.items():
        path.write_bytes(path.read_bytes()[: size // 2])
    assert python("-c", script, **cache) == "2\n"
    assert sizes and all(path.stat().st_size > 0.9 * size for path, size in sizes.items())


def test_redirected_output_is_utf_8_whatever_the_system_prefers():
    process = start("ŋ", env=os.environ | {"PYTHONIOENCODING": "cp1252"}, encoding="utf-8")
    assert "'ŋ' is not a command" in finish(process, 2)
