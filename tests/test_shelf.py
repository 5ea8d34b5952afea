"""A command reuses what earlier ones traced, and never anything stale."""

import os
import shutil
import time

import numpy as np
import pytest
from support import ROOT, assert_same_numbers, python

import ilm_jax as ilm
from ilm_jax.run import shelf

FLAGS = ["game", "--agents=4", "--labels=2", "--steps=3", "--replicates=2"]


@pytest.mark.slow
def test_a_second_command_traces_nothing_until_the_source_or_a_setting_changes(tmp_path):
    shutil.copytree(ROOT / "ilm_jax", tmp_path / "ilm_jax", ignore=shutil.ignore_patterns("__pycache__"))

    def edit(name, old, new):
        path = tmp_path / "ilm_jax" / name
        before, text = path.stat(), path.read_text()
        assert old in text
        path.write_text(text.replace(old, new))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        time.sleep(2)  # The shelf stays shut for files that may have changed as the process began.

    def run(name, *more):
        environment = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
        output = python("-m", "ilm_jax", *FLAGS, *more, f"--out={name}", cwd=tmp_path, **environment)
        return "TRACED" in output, ilm.load(tmp_path / name)

    edit(
        "run/parts.py",
        "    name = model_name(model)\n",
        '    name = model_name(model)\n    print("TRACED")\n',
    )
    (traced, first), (traced_again, second) = run("first"), run("second")
    assert traced and not traced_again
    assert_same_numbers(first, second)

    traced, other = run("other", "--age_step=0.1", "--pp=0.2")
    assert not traced and not np.array_equal(other["apd"], first["apd"])
    assert run("wider", "--labels=3")[0]

    # The same program again, which JAX's own cache must not serve: it could not then be shelved.
    edit("category/game.py", "YOUNGEST, OLDEST =", "YOUNGEST,  OLDEST =")
    for name, traces in (("touched", True), ("touched again", False)):
        traced, result = run(name)
        assert traced == traces
        assert_same_numbers(result, first)

    # Neither the file's size nor its date shows this edit.
    edit("category/game.py", "OLDEST = 0.2, 0.8", "OLDEST = 0.4, 0.8")
    traced, edited = run("edited")
    assert traced and not np.array_equal(edited["apd"], first["apd"])


def test_a_damaged_entry_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr(shelf, "_place", tmp_path / "code")
    assert [shelf.shelved(key, lambda value=value: value) for key, value in ("a1", "a2", "b3")] == list("113")
    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes()[:-3])
    assert [shelf.shelved("a", lambda value=value: value) for value in "45"] == list("44")


def test_the_oldest_entries_make_room(tmp_path, monkeypatch):
    monkeypatch.setattr(shelf, "_MOST_BYTES", 25)
    for age in range(4):
        (path := tmp_path / str(age)).write_bytes(bytes(10))
        os.utime(path, (100 - age, 100 - age))
    shelf._make_room(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0", "1"]
