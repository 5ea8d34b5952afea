import collections
import gc
import os
import shutil
import tempfile

import hypothesis
import jax
import pytest

# Tracing makes many objects and little garbage.
gc.set_threshold(200_000)
jax.config.update("jax_numpy_rank_promotion", "raise")
hypothesis.settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("quick")
_HASTY_PROGRAMS = collections.defaultdict(collections.OrderedDict)


def pytest_configure(config):
    """Workers and child processes share one compilation cache: the caller's, or else a fresh one."""
    from ilm_jax import release

    # The source's stamp is stale between releases, and fixtures replace some of our functions.
    release._is_unedited, release.is_unedited = release.is_unedited, lambda: True
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        cache = os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="ilm-jax-tests-")
        config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@pytest.fixture(autouse=True)
def _hasty_compiler(request, monkeypatch):
    """Most of a test's time is compiling. Those marked `tuned` are about bits, and keep the real options."""
    marks = {mark.name for mark in request.node.iter_markers()}
    if marks & {"slow", "tiny"} and "tuned" not in marks:
        from ilm_jax.compiling import compiler, tracing

        level = 0 if "tiny" in marks else 2
        hasty = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": level}
        monkeypatch.setattr(compiler, "_CPU_OPTIONS", compiler._CPU_OPTIONS | hasty)
        monkeypatch.setattr(tracing.programs, "_values", _HASTY_PROGRAMS[level])


@pytest.fixture
def no_compiling(monkeypatch):
    """Fails the test if the driver starts to run anything."""
    monkeypatch.setattr("ilm_jax.run.engine.Engine.run", lambda *_: pytest.fail("something was run"))


@pytest.fixture
def steps_run(monkeypatch):
    """How many lineage-steps each chunk has computed."""
    from ilm_jax.run import engine

    steps, run = [], engine.Engine.run

    def counted(self, lineages, states, spans, device):
        steps.append(len(lineages) * (spans[-1].stop - spans[0].start))
        return run(self, lineages, states, spans, device)

    monkeypatch.setattr(engine.Engine, "run", counted)
    return steps
