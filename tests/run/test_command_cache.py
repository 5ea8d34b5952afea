"""A command reuses what earlier ones traced, and never anything stale."""

import os
import shutil
import time
import zlib
from unittest.mock import Mock

import numpy as np
import pytest
from jax._src.compilation_cache import compress_executable
from support import ROOT, assert_same_numbers, python

import ilm_jax as ilm
from ilm_jax.compiling import disk_cache
from ilm_jax.run import command_cache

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
        time.sleep(2)  # The cache stays shut for files that may have changed as the process began.

    def run(name, *more):
        environment = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
        output = python("-m", "ilm_jax", *FLAGS, *more, f"--out={name}", cwd=tmp_path, **environment)
        return "TRACED" in output, ilm.load(tmp_path / name)

    edit(
        "run/model_trace.py",
        "    def init(",
        '    print("TRACED")\n    def init(',
    )
    (traced, first), (traced_again, second) = run("first"), run("second")
    assert traced and not traced_again
    assert_same_numbers(first, second)

    traced, other = run("other", "--age_step=0.1", "--pp=0.2")
    assert not traced and not np.array_equal(other["apd"], first["apd"])
    assert run("wider", "--labels=3")[0]

    # The same program again, which JAX's own cache must not serve: it could not then be cached.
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
    monkeypatch.setattr(command_cache, "_place", tmp_path / "code")
    assert [
        command_cache.cached(key, lambda value=value: value) for key, value in ("a1", "a2", "b3")
    ] == list("113")
    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes()[:-3])
    assert [command_cache.cached("a", lambda value=value: value) for value in "45"] == list("44")


@pytest.fixture
def default_cache(tmp_path, monkeypatch):
    """The folder that a command would choose. JAX's own settings are left alone."""
    settings = {"jax_compilation_cache_dir": None}
    monkeypatch.setattr(disk_cache, "jax", Mock(config=Mock(values=settings, update=settings.__setitem__)))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    (tmp_path / "ilm-jax").mkdir()
    return tmp_path / "ilm-jax"


def test_the_oldest_entries_make_room(default_cache, monkeypatch):
    monkeypatch.setattr(disk_cache, "_MOST_CACHED_BYTES", 25)
    for age in range(4):
        (path := default_cache / f"{age}-cache").write_bytes(b"0123456789")
        os.utime(path, (100 - age, 100 - age))
    disk_cache.cache_compilations()
    assert sorted(path.name for path in default_cache.glob("*-cache")) == ["0-cache", "1-cache"]


def test_only_entries_that_are_known_to_be_damaged_are_deleted(default_cache):
    whole = compress_executable(bytes(range(200)))
    # The same three bytes, by zlib and by Zstandard. One of these is another environment's.
    others = {"zlib": zlib.compress(b"abc"), "zstd": bytes.fromhex("28b52ffd2003190000616263")}
    for name, data in {"whole": whole, "cut": whole[:-9], "empty": b"", **others}.items():
        (default_cache / f"{name}-cache").write_bytes(data)
    disk_cache.cache_compilations()
    assert {path.name for path in default_cache.glob("*-cache")} == {
        "whole-cache",
        "zlib-cache",
        "zstd-cache",
    }
