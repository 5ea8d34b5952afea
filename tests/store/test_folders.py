"""No request loses finished work, or a user's own files."""

import errno
import fcntl
import functools
import json
import os
import re
import shutil
import signal
import socket
import sys
from pathlib import Path

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
import xarray as xr
from support import Applier, Counter, Walk, contents, simulate

import ilm_jax as ilm
from ilm_jax.cli import export
from ilm_jax.cli.flagfiles import Flags
from ilm_jax.cli.main import dispatch
from ilm_jax.compiling.tracing import leaf_names
from ilm_jax.run import engine, runner
from ilm_jax.store import folder as folders
from ilm_jax.store.states import layout_of, nested, read_layout

SWEEP = {"drift": [0.0, 1.0]}


def run(out, generations, sweep=SWEEP, replicates=3, model=None, **options):
    return simulate(
        model or Walk(), sweep, out=out, generations=generations, replicates=replicates, **options
    )


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    run(out, 5)
    return out


@pytest.fixture
def out(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy")


def abandon(monkeypatch, out, *arguments, after=100, **options):
    """Interrupts a request once some lineage has passed a time."""
    original = engine.Engine.run

    def interrupting(self, lineages, states, spans, device):
        if spans[0].start >= after:
            os.kill(os.getpid(), signal.SIGINT)
        return original(self, lineages, states, spans, device)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt, match=re.escape(str(out))):
        patch.setattr(engine.Engine, "run", interrupting)
        run(out, *arguments, checkpoint_seconds=0, threads=1, **options)


def test_after_a_mistyped_length_every_length_works_and_no_save_is_wasted(out, monkeypatch, steps_run):
    five, figure = ilm.load(out), (out / "summary.png").read_bytes()
    abandon(monkeypatch, out, 500_000)
    xr.testing.assert_identical(ilm.load(out), five)
    reached = ilm.load(out, unfinished=True)["last_generation"]
    assert 100 <= reached.min() <= reached.max() < 300
    dispatch(["plot", str(out), "--unfinished", "--at=generation=50"])
    assert (out / "summary.png").read_bytes() == figure and (out / "unfinished-selection.png").exists()

    for length, steps in [(50, 6 * 45), (5, 0), (300, (300 - reached).sum()), (50, 0), (2, 6 * 2), (300, 0)]:
        steps_run.clear()
        result = run(out, length)
        assert sum(steps_run) == steps
        xr.testing.assert_identical(result, run(None, length))
        xr.testing.assert_identical(ilm.load(out), result)


def test_mistyped_points_and_replicates_can_be_taken_back_and_taken_up_again(out, monkeypatch, steps_run):
    wide = {"drift": [0.0, 1.0, 2.0], "walkers": [2, 3]}
    abandon(monkeypatch, out, 500, wide, replicates=5)
    reached = ilm.load(out, unfinished=True)["last_generation"]
    xr.testing.assert_identical(run(out, 7), run(None, 7))
    steps_run.clear()
    result = run(out, 500, wide, replicates=5)
    assert sum(steps_run) == (500 - reached.clip(0)).sum()
    xr.testing.assert_identical(result, run(None, 500, wide, replicates=5))


def test_an_abandoned_point_whose_code_is_then_mended_starts_again(tmp_path, monkeypatch):
    def good(x):
        return x + 1

    run(tmp_path, 5, {"function": [good]}, model=Applier())
    abandon(monkeypatch, tmp_path, 500, {"function": [lambda x: x - 9, good]}, model=Applier())
    result = run(tmp_path, 200, {"function": [lambda x: x + 2, good]}, model=Applier())
    assert result["total"].sel(generation=200, replicate=0).values.tolist() == [400, 200]


def test_an_abandoned_points_work_never_passes_to_its_namesake(tmp_path, monkeypatch):
    one, two = (lambda x: x + 1), (lambda x: x + 2)
    run(tmp_path, 5, {"amount": [1]}, model=Applier(function=one))
    abandon(monkeypatch, tmp_path, 500, {("amount", "function"): [(2, two), (1, one)]}, model=Applier())
    run(tmp_path, 6, {"amount": [1]}, model=Applier(function=one))
    result = run(tmp_path, 200, {"amount": [1, 2]}, model=Applier(function=one))
    assert (result["total"] == result["generation"]).all()


def test_an_edited_table_is_never_lost(out):
    (out / "results.csv").write_text("my notes")
    (out / "summary.png").unlink()
    run(out, 5)
    assert (out / "results.csv").read_text() == "my notes" and (out / "summary.png").exists()
    run(out, 6)
    run(out, 7)
    assert [path.read_text() for path in out.glob("results.earlier*")] == ["my notes"]
    assert len((out / "results.csv").read_text().splitlines()) == 1 + 6 * 8


@pytest.mark.parametrize("overwrite", [False, True])
def test_a_table_that_another_program_holds_open_loses_nothing(out, monkeypatch, overwrite, steps_run):
    def unlink(path, missing_ok=False, original=Path.unlink):
        if path.name == "results.csv":
            raise PermissionError(errno.EACCES, "Permission denied", str(path))
        original(path, missing_ok)

    with monkeypatch.context() as patch, pytest.raises(ilm.FolderError, match=r"results\.csv.*close it"):
        patch.setattr(Path, "unlink", unlink)
        run(out, 6, overwrite=overwrite)
    assert ilm.load(out).attrs["generations"] == 5
    assert run(out, 6).attrs["finished"] and sum(steps_run) == 6


def test_no_figure_outlives_its_results_and_no_strangers_is_replaced(out, tmp_path):
    for flags in (
        "--format=pdf",
        "--kind=time --format=svg",
        f"--out={out}/kept.pdf",
        f"--out={out}/kept.pdf",
    ):
        dispatch(["plot", str(out), *flags.split()])
    before = (out / "summary.pdf").read_bytes()
    run(out, 6)
    assert (out / "summary.pdf").read_bytes() != before
    run(out, 2, overwrite=True)
    assert {path.name for path in out.glob("*.[ps][dnv]?")} == {"summary.png", "kept.pdf"}

    (photo := tmp_path / "photo.png").write_bytes(b"mine")
    with pytest.raises(ilm.FolderError, match="choose another"):
        dispatch(["plot", str(out), f"--out={photo}"])
    assert photo.read_bytes() == b"mine"
    dispatch(["plot", str(out), f"--out={photo}", "--overwrite"])
    assert photo.read_bytes().startswith(b"\x89PNG")


def test_a_finished_run_loads_from_a_read_only_folder(out, monkeypatch, no_compiling):
    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    (out / "summary.png").unlink()
    before = contents(out)
    # Permissions do not bind a test that runs as root.
    monkeypatch.setattr("filelock.FileLock.acquire", refuse)
    xr.testing.assert_identical(run(out, 5), ilm.load(out))
    with pytest.raises(ilm.FolderError, match="Read-only"):
        run(out, 6)
    assert contents(out) == before


def test_without_flock_a_live_run_holds_its_folder_and_a_killed_one_does_not(out, monkeypatch):
    def missing(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(fcntl, "flock", missing)
    monkeypatch.setattr(folders, "_LEASE_SECONDS", 0.6)
    lease = out / "checkpoints" / "lease"
    with folders.Folder(out).claim(overwrite=False):
        left_behind = lease.read_text().replace(socket.gethostname(), "another-node")
        with pytest.raises(ilm.FolderError, match="Another process"):
            run(out, 6)
    lease.write_text(left_behind)
    assert run(out, 6).attrs["finished"]


def test_plain_orbax_opens_a_checkpoint(out):
    saved = ocp.StandardCheckpointer().restore(out / "checkpoints" / "000001")["group_0"]
    assert saved["time"].tolist() == [5] * 6 and saved["replicate"].tolist() == [0, 1, 2] * 2
    np.testing.assert_array_equal(
        saved["state"]["position"].reshape(2, 3, 2), ilm.load(out)["position"][:, :, -1]
    )


def test_a_state_of_any_shape_and_type_resumes(tmp_path):
    class Odd(Counter):
        def init(self, key):
            return [np.zeros((0, 2)), {"a.b": np.True_, "c": (np.int8(1), np.zeros(2, "bfloat16"))}]

        def step(self, key, state):
            return [state[0], {"a.b": ~state[1]["a.b"], "c": tuple(leaf + 1 for leaf in state[1]["c"])}], {}

        def measure(self, key, state):
            return {"total": state[1]["c"][1].sum()}

    run(tmp_path, 2, None, model=Odd())
    result = run(tmp_path, 3, None, model=Odd())
    xr.testing.assert_identical(result, run(None, 3, None, model=Odd()))
    state = ilm.last_state(result)
    assert (state["0"].shape, state["1"]["a.b"], state["1"]["c"]["0"]) == ((0, 2), False, 4)


@pytest.mark.parametrize("name", ["../runs/a", "back\\slash", "50% done?#", "größe [1]"])
def test_a_run_resumes_under_any_path(name, tmp_path, monkeypatch, steps_run):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    run(name, 2)
    result = run(name, 3)
    assert sum(steps_run) == 6 * 3
    xr.testing.assert_identical(result, run(None, 3))


def test_a_key_with_a_slash_comes_back_whole(tmp_path):
    state = {"linear/w": {"a\\b": np.float32(1)}, "linear": {"b": np.float32(2)}}
    layout = read_layout(json.loads(json.dumps(layout_of(state))))
    assert nested(dict(zip(leaf_names(state), jax.tree.leaves(state), strict=True)), layout) == state


def test_a_flagfile_is_utf_8_whatever_the_locale(tmp_path, monkeypatch):
    (tmp_path / "inner.txt").write_text("# größe\n--out=größe.csv\n", encoding="utf-8-sig")
    (tmp_path / "flags.txt").write_text(f"--flagfile={tmp_path / 'inner.txt'}\n", encoding="utf-8")
    values = Flags()
    export.define_flags(values)
    monkeypatch.setattr("builtins.open", functools.partial(open, encoding="cp1252"))
    assert values(["export", "--flagfile", str(tmp_path / "flags.txt"), "folder"]) == ["export", "folder"]
    assert values.out == "größe.csv"


def test_a_log_file_gets_whole_lines_of_progress(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(runner, "_LOG_SECONDS", (0, 0))
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    ilm.simulate(Walk(), generations=100, out=tmp_path)
    first, *progress = capsys.readouterr().err.split("\n")[:-1]
    assert first == f"Saving in {tmp_path}." and len(progress) > 2
    assert all(re.fullmatch(r"\d+% done: [\d:]+ so far, [\d:]+ left", line) for line in progress)
