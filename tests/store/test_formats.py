"""Folders that a release has stored open whole, resume and extend. Never regenerate the fixtures."""

import itertools
import os
import shutil

import pytest
from support import ROOT, assert_same_numbers, contents, edit_manifest, simulate

import ilm_jax as ilm
from ilm_jax import release

pytestmark = pytest.mark.tiny

RUNS = {
    "chain": (ilm.SemiSupervised(n=3, epochs=2, auto_steps=2), {"bottleneck": [3, 4]}, "raw_expressivity"),
    "game": (ilm.CategoryGame(agents=4, labels=2), {"hedges": ["none", "very"]}, "apd"),
}


def copy_of(version, name, tmp_path):
    return shutil.copytree(ROOT / "tests" / "fixtures" / f"version_{version}" / name, tmp_path / name)


def run(name, out, length, **changes):
    model, sweep, _ = RUNS[name]
    options = {"replicates": 2, "measure_every": 1, f"{model.clock}s": length}
    return simulate(model.replace(**changes), sweep, out=out, **options)


@pytest.fixture(autouse=True)
def _later_release(monkeypatch):
    monkeypatch.setattr(release, "stamp", lambda: "a later release")


@pytest.mark.parametrize(("version", "name"), [*itertools.product([1, 2], RUNS), (3, "chain")])
def test_a_stored_run_opens_whole_and_resumes(tmp_path, version, name, steps_run):
    out, (_, sweep, measure) = copy_of(version, name, tmp_path), RUNS[name]
    before, stored = contents(out), ilm.load(out)
    assert stored.attrs["format_version"] == version and stored[measure].shape == (2, 2, 3)
    assert contents(out) == before and "state_byte" not in stored.dims
    ((axis, (first, _)),) = sweep.items()
    if name == "chain":
        remeasured = ilm.expressivity(ilm.last_language(stored, **{axis: first}))
    else:
        population = ilm.populations(stored, **{axis: first})[1]
        remeasured = ilm.apd(population.prototypes, population.bounds)
    assert remeasured == pytest.approx(stored[measure][0, 0, -1].item())

    assert_same_numbers(run(name, out, 2), stored)
    assert (out / "results.nc").read_bytes() == before[out / "results.nc"]
    (out / "results.nc").unlink()
    assert_same_numbers(ilm.load(out), stored.drop_vars(["last_state", "last_language"], errors="ignore"))
    again = run(name, out, 2)
    assert_same_numbers(again[list(stored.data_vars)], stored)
    longer = run(name, out, 3)
    assert sum(steps_run) == 4 and longer.attrs["format_version"] == 3 and "same_model" not in longer.attrs
    assert_same_numbers(longer[measure][..., :3], stored[measure])
    # Another processor or JAX may round the new step differently.
    assert longer[measure].values == pytest.approx(run(name, None, 3)[measure].values, abs=1e-4)


@pytest.mark.parametrize("change", [{"epochs": 3}, {"depth": 2}, {"loss": lambda p, y: abs(p - y)}])
def test_version_1_refuses_a_changed_setting_old_or_new(tmp_path, change, no_compiling):
    with pytest.raises(ilm.FolderError, match=f"`{next(iter(change))}="):
        run("chain", copy_of(1, "chain", tmp_path), 2, **change)


@pytest.mark.parametrize("version", [1, 2])
def test_an_edited_clone_stops_at_an_old_folder(tmp_path, version, monkeypatch, no_compiling):
    monkeypatch.setattr(release, "is_unedited", lambda: False)
    monkeypatch.setattr("ilm_jax.category.game.OLDEST", 0.9)
    with pytest.raises(ilm.FolderError, match="same_model"):
        run("game", copy_of(version, "game", tmp_path), 2)


def with_a_function_called_sigmoid(data):
    for shown in data["shown"]:
        shown["activation"] = "sigmoid"


@pytest.mark.parametrize(
    ("version", "change"),
    [
        (1, lambda data: [point.update(model_code="0123") for point in data["points"]]),
        (2, lambda data: [point.update(lapses=0.1) for point in data["settings"].values()]),
        (2, lambda data: data["groups"][0]["attachments"].update(speaker="{}")),
        (2, with_a_function_called_sigmoid),
        (2, None),
    ],
    ids=["class", "setting", "speech", "function", "namesake"],
)
def test_an_old_run_of_a_users_code_is_not_taken_for_a_built_in_one(tmp_path, version, change, no_compiling):
    out = copy_of(version, "chain", tmp_path)
    if change is None:
        (out / "flags.txt").write_text("# No flags can express this run. Resume it with the Python call.")
    else:
        edit_manifest(out, change)
    if version == 2:
        edit_manifest(out, lambda data: data["past"]["identities"][0]["digests"].update(step="the user's"))
    with pytest.raises(ilm.FolderError, match="same_model"):
        run("chain", out, 2)


@pytest.mark.parametrize("version", [1, 2])
def test_an_old_folder_pools_with_a_new_run(tmp_path, version):
    out, (model, sweep, _) = copy_of(version, "game", tmp_path), RUNS["game"]
    new = simulate(model, sweep, replicates=2, measure_every=1, steps=2, seed=1)
    assert ilm.combine([ilm.load(out), new])["seed"].values.tolist() == [0, 0, 1, 1]
    with pytest.raises(ilm.SettingError, match=r"no digests.*same_model"):
        ilm.combine([ilm.load(out / "results.nc"), new])


@pytest.mark.tuned
@pytest.mark.slow
def test_a_migration_that_is_killed_at_any_write_leaves_a_whole_folder(tmp_path, monkeypatch):
    expected, replace = run("game", copy_of(1, "game", tmp_path), 3), os.replace

    class Killed(BaseException):
        pass

    for survived in range(100):
        out, writes = copy_of(1, "game", tmp_path / str(survived)), []

        def dying(*paths, writes=writes, survived=survived):
            writes.append(paths)
            if len(writes) > survived:
                raise Killed
            replace(*paths)

        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", dying)
            try:
                run("game", out, 3)
                break
            except Killed:
                pass
        assert_same_numbers(ilm.load(out)["apd"][..., :3], expected["apd"][..., :3])
        assert_same_numbers(run("game", out, 3), expected)
    assert survived >= 6
