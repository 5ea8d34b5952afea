import errno
import json
import shutil

import pytest
import xarray as xr
from support import Walk, assert_same_numbers, contents, edit_manifest, simulate

import ilm_jax as ilm

SMALL = {"replicates": 3, "generations": 10, "measure_every": 4}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    simulate(Walk(), {"drift": [0.0, 1.0]}, out=out, **SMALL)
    return out


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


def test_a_finished_run_is_not_redone_even_if_moved(out, monkeypatch, no_compiling, capsys):
    monkeypatch.chdir(out.parent)
    before = contents(out)
    result = simulate(Walk(), {"drift": [0.0, 1.0]}, out="copy", **SMALL)
    assert "already finished" in capsys.readouterr().err
    assert contents(out) == before
    (out / "results.nc").write_bytes(b"damaged")
    xr.testing.assert_identical(simulate(Walk(), {"drift": [0.0, 1.0]}, out="copy", **SMALL), result)


def test_a_larger_scan_computes_only_what_is_new(out, steps_run, capsys):
    sweep, larger = (
        {"drift": [1.0, 0.5, 0.0], "walkers": [3, 2]},
        {**SMALL, "replicates": 5, "generations": 21},
    )
    result = simulate(Walk(), sweep, out=out, **larger)
    assert "Resuming" in capsys.readouterr().err
    assert sum(steps_run) == 6 * 5 * 21 - 2 * 3 * 10
    xr.testing.assert_identical(result, simulate(Walk(), sweep, **larger))


def test_extending_a_run_that_stops_early_equals_a_fresh_one(tmp_path):
    options = {"replicates": 40, "measure_every": 4, "stop_at_xcs": True}
    simulate(Walk(), out=tmp_path, generations=10, **options)
    xr.testing.assert_identical(
        simulate(Walk(), out=tmp_path, generations=30, **options), simulate(Walk(), generations=30, **options)
    )


@pytest.mark.tuned
@pytest.mark.slow
def test_extending_a_chain_past_its_padding_equals_a_fresh_one(tmp_path):
    model, sweep = ilm.Obverter(bottleneck=50), {"epochs": [20, 25], "bottleneck": [90, 50]}
    simulate(model, out=tmp_path, generations=3)
    xr.testing.assert_identical(
        simulate(model, sweep, out=tmp_path, generations=5), simulate(model, sweep, generations=5)
    )


@pytest.mark.parametrize(
    ("model", "drifts", "change", "named"),
    [
        (Walk(walkers=3), [0, 1], {}, "walkers=2"),
        (Walk(), [0, 2], {}, "drift=1"),
        (Walk(), [0, 1], {"seed": 1}, "seed=0"),
        (Walk(), [0, 1], {"replicates": 2}, "replicates=3"),
        (Walk(), [0, 1], {"measure_every": 2}, "measure_every=4"),
        (Walk(), [0, 1], {"stop_at_xcs": True}, "stop_at_xcs=False"),
        (Walk(), [0, 1], {"kernel": "pallas", "generations": 11}, "kernel=xla"),
    ],
)
def test_any_other_change_is_refused_by_name(out, model, drifts, change, named, no_compiling):
    before = contents(out)
    with pytest.raises(ilm.FolderError, match=named):
        simulate(model, {"drift": drifts}, out=out, **SMALL | change)
    assert contents(out) == before


def test_an_unreadable_checkpoint_is_not_taken_for_damage(out, monkeypatch):
    def refuse(path):
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr("ilm_jax.store.checkpoints.read_snapshot", refuse)
    with pytest.raises(ilm.FolderError, match="Permission denied"):
        simulate(Walk(), {"drift": [0, 1]}, out=out, **SMALL | {"generations": 11})
    assert (out / "checkpoints" / "000001").exists()


def test_overwriting_touches_only_our_own_files(out):
    notes = [out / "notes.txt", out / "checkpoints" / "notes.txt"]
    for path in notes:
        path.write_text("mine")
    assert_same_numbers(
        simulate(Walk(), out=out, overwrite=True, seed=1, **SMALL), simulate(Walk(), seed=1, **SMALL)
    )
    assert [path.read_text() for path in notes] == ["mine", "mine"]


@pytest.mark.parametrize(
    ("name", "overwrite"),
    [("thesis.tex", False), ("results.csv", True), ("checkpoints/000001/weights", True)],
)
def test_someone_elses_folder_is_left_alone(tmp_path, name, overwrite, no_compiling):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(ilm.FolderError, match="did not write"):
        simulate(Walk(), out=tmp_path, overwrite=overwrite)
    assert contents(tmp_path) == {tmp_path / name: b"mine"}


def test_results_without_checkpoints_load_but_are_not_replaced(out):
    shutil.rmtree(out / "checkpoints")
    assert ilm.load(out).sizes["drift"] == 2
    with pytest.raises(ilm.FolderError, match="no checkpoints"):
        simulate(Walk(), out=out)
    assert "drift" not in simulate(Walk(), out=out, overwrite=True).dims


def flip_bytes(path):
    data = bytearray(path.read_bytes())
    for place in range(len(data) // 2, len(data), 50):
        data[place] ^= 0xFF
    path.write_bytes(data)


@pytest.mark.parametrize(
    "damage",
    [
        lambda saves: [path.write_bytes(b"") for path in (saves / "000002").rglob("*") if path.is_file()],
        lambda saves: flip_bytes(saves / "000002" / "group_0.state.position" / "0.0"),
        lambda saves: (saves / "000002" / "group_0.state.position" / "0.0").unlink(),
        lambda saves: flip_bytes(saves / "history" / "000002.npz"),
    ],
    ids=["emptied", "flipped", "missing", "history"],
)
def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(out, damage, steps_run):
    sweep = {"drift": [0.0, 1.0]}
    simulate(Walk(), sweep, out=out, **SMALL | {"generations": 20})
    damage(out / "checkpoints")
    steps_run.clear()
    with pytest.warns(ilm.IlmWarning, match="damaged"):
        result = simulate(Walk(), sweep, out=out, **SMALL | {"generations": 30})
    assert sum(steps_run) == 6 * 20
    assert_same_numbers(result, simulate(Walk(), sweep, **SMALL | {"generations": 30}))


def test_a_save_does_not_grow_with_the_history_and_old_states_are_dropped(tmp_path):
    simulate(Walk(), out=tmp_path, replicates=4, generations=600, checkpoint_seconds=0)
    sizes = [path.stat().st_size for path in sorted((tmp_path / "checkpoints" / "history").iterdir())]
    assert len(sizes) > 15 and sizes[-2] <= 1.1 * sizes[5]
    assert len(list((tmp_path / "checkpoints").glob("0*"))) == 2


def test_a_change_of_jax_or_device_is_recorded(out, capsys):
    edit_manifest(out, lambda data: data["environments"][0].update(jax_version="0.1", device="abacus"))
    result = simulate(Walk(), {"drift": [0, 1]}, out=out, **SMALL | {"generations": 12})
    assert "device is now cpu" in capsys.readouterr().err
    assert [environment["device"] for environment in json.loads(result.attrs["environments"])] == [
        "abacus",
        "cpu",
    ]


def test_a_newer_format_is_refused(out):
    ilm.load(out).assign_attrs(format_version=99).to_netcdf(out / "newer.nc")
    edit_manifest(out, lambda data: data.update(format_version=99))
    for attempt in (
        lambda: ilm.load(out),
        lambda: ilm.load(out / "newer.nc"),
        lambda: simulate(Walk(), out=out),
    ):
        with pytest.raises(ilm.FolderError, match=r"format version 99.*upgrade"):
            attempt()
