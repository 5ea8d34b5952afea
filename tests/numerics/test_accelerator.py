"""All that can be proved about the GPU and TPU paths without the hardware."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr
from support import ROOT, Applier, python, simulate

import ilm_jax as ilm
from ilm_jax.compiling.compiler import compiler_options
from ilm_jax.iterated import measures
from ilm_jax.iterated.fast.counting import count_pairs
from ilm_jax.iterated.fast.tables import every_code
from ilm_jax.iterated.spaces import Bits, Symbols
from ilm_jax.iterated.variants import communities
from ilm_jax.model import with_target
from ilm_jax.numerics import draws, gpu_kernel
from ilm_jax.run import groups, plan
from ilm_jax.run.machine import Machine
from tools.absent_gpu import lower_chunk, trace_chunk
from tools.check_cuda import Residual
from tools.compiled_code import Schedule, Work, inner_loop_length

pytestmark = pytest.mark.accelerator

MODELS = {
    "obverter": ilm.Obverter(n=20, measure_sample=0),
    "one_way": ilm.OneWay(n=5, initial="contact", agents=3, field_measures=True),
    "semi_supervised": ilm.SemiSupervised(n=20, hidden=30),
    "a user's module": ilm.OneWay(n=5, encoder=Residual()),
    "images": ilm.ImageModel(),
    "game": ilm.CategoryGame(),
}


@pytest.mark.parametrize("platform", ["gpu", "tpu"])
@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.slow
def test_a_whole_chunk_lowers_in_full_precision_without_the_host(model, platform):
    text = lower_chunk(model, "xla", platform)
    assert "callback" not in text and "outfeed" not in text
    assert all("HIGHEST" in line for line in text.splitlines() if "dot_general" in line)


def test_a_users_own_product_is_in_full_precision_and_a_gpu_repeats_itself():
    model = Applier(function=lambda total: (jnp.full((2, 2), total) @ jnp.full(2, total))[0])
    (product,) = (line for line in lower_chunk(model, "xla", "gpu").splitlines() if "dot_general" in line)
    assert "HIGHEST" in product
    options = compiler_options("gpu")
    assert options["xla_gpu_autotune_level"] == 0 and options["xla_gpu_exclude_nondeterministic_ops"]


def test_fifty_thousand_lineages_of_fig_7_are_one_batch():
    model = ilm.SemiSupervised(bottleneck=75, auto_size=225, epochs=30)
    assert trace_chunk(model, "xla", 50_000).shape.width == 50_000


def test_a_few_runs_of_a_large_game_are_not_padded_to_a_thousand():
    assert trace_chunk(ilm.CategoryGame(agents=10_000), "xla", 20).shape.width <= 32


@pytest.mark.parametrize("kind", [ilm.OneWay, ilm.Obverter])
@pytest.mark.parametrize("sizes", [{"n": 11}, {"n": 7, "values": 3}], ids=["bits", "three values"])
@pytest.mark.slow
def test_an_accelerators_large_blocks_give_the_same_language(kind, sizes):
    model = kind(hidden=7, **sizes)
    state = model.init(jax.random.key(0))
    on_gpu = with_target(model, platform="gpu")
    for meanings in (None, np.arange(model.meaning_space.size, dtype=np.uint32)):
        np.testing.assert_array_equal(on_gpu.signals(state, meanings), model.signals(state))


def take_a_gpus_branches(patch):
    patch.setattr(jax.lax, "platform_dependent", lambda *operands, cpu, default: default(*operands))


@pytest.mark.tuned
@pytest.mark.slow
def test_a_large_table_is_counted_alike_without_a_loop(monkeypatch):
    meanings, signals = Bits(13), Symbols(4, 3)
    table = np.random.default_rng(0).integers(signals.size, size=meanings.size, dtype=np.uint32)
    expected = count_pairs(jnp.arange(meanings.size, dtype=jnp.uint32), jnp.asarray(table), meanings, signals)
    take_a_gpus_branches(monkeypatch)
    counts = count_pairs(every_code(meanings), jnp.asarray(table), meanings, signals)
    np.testing.assert_array_equal(counts, expected)


def simulate_as_on_a_gpu(model, sweep=None, **options):
    """The CPU runs the program and the batches that a GPU would get."""
    placed, fused = groups.PointGroup.placed, gpu_kernel.launch
    with pytest.MonkeyPatch.context() as patch:
        take_a_gpus_branches(patch)
        patch.setattr(gpu_kernel, "launch", lambda *given, interpret: fused(*given, interpret=True))
        patch.setattr(Machine, "on_cpu", False)
        patch.setattr("ilm_jax.run.machine._FIXED_ACCELERATOR_WIDTH", 4)
        patch.setattr(plan, "make_group", lambda *given: groups.make_group(*given[:2], "gpu", given[3]))
        patch.setattr(groups.PointGroup, "placed", lambda group, _, name: placed(group, "gpu", name))
        return simulate(model, sweep, **options)


def assert_nearly_the_same(first, second):
    first, second = (
        result.reset_coords(drop=True).drop_vars(["last_state", "last_language"], errors="ignore")
        for result in (first, second)
    )
    xr.testing.assert_allclose(first, second, atol=1e-5)


@pytest.mark.parametrize(("size", "count"), [(1, 1), (2, 2), (64, 37), (64, 64), (256, 225), (2**32, 100)])
def test_draws_without_loops_are_the_same_draws(size, count, monkeypatch):
    def both():
        def draw(key):
            subset = draws.distinct(key, size, count, count + 3)[:count].astype(jnp.int32)
            return jnp.concatenate([subset, draws.shuffled(key, count, count + 3)])

        return jax.jit(jax.vmap(draw))(jax.random.split(jax.random.key(0), 500))

    expected = both()
    take_a_gpus_branches(monkeypatch)
    np.testing.assert_array_equal(both(), expected)


@pytest.mark.parametrize(
    ("changes", "name"),
    [({"noise": 0.1}, "xla"), ({"noise": 0.1, "rate_decay": 0.5}, "pallas"), ({"hidden": 2100}, "xla")],
    ids=["lanes", "kernel", "matrix products"],
)
@pytest.mark.slow
def test_a_ragged_scan_in_fixed_loops_gives_the_cpus_results(changes, name):
    model = ilm.SemiSupervised(
        n=4, auto_size=9, learning_rate=0.05 if "hidden" in changes else 2.0, **changes
    )
    sweep = {"bottleneck": [3, 11], "epochs": [1, 3], "auto_steps": [1, 2]}
    options = {"replicates": 2, "generations": 2}
    on_gpu = simulate_as_on_a_gpu(model, sweep, kernel=name, **options)
    assert on_gpu.attrs["kernel"] == name
    assert_nearly_the_same(on_gpu, simulate(model, sweep, **options))


@pytest.mark.slow
def test_a_game_in_blocks_of_steps_gives_the_cpus_results():
    class Slower(ilm.CategoryGame):
        def hints(self):
            return dataclasses.replace(super().hints(), quick_steps=4)

    # Agents are reborn several times, and neither the spans nor the run are whole blocks.
    model, options = Slower(agents=6, labels=2, age_step=0.05), {"steps": 33, "measure_every": 7}
    assert_nearly_the_same(simulate_as_on_a_gpu(model, **options), simulate(model, **options))


@pytest.mark.slow
def test_a_run_moves_from_a_gpu_to_a_cpu_whose_arrays_are_padded_further(tmp_path):
    model, options = ilm.OneWay(n=4, bottleneck=11, epochs=2), {"replicates": 2}
    simulate_as_on_a_gpu(model, generations=1, out=tmp_path, **options)
    with pytest.MonkeyPatch.context() as patch:
        take_a_gpus_branches(patch)
        moved = simulate(model, generations=2, out=tmp_path, **options)
    assert_nearly_the_same(moved, simulate(model, generations=2, **options))


@pytest.mark.parametrize("count", [41, 47, 55])
def test_whole_shares_are_exact_when_division_is_by_an_inverse(count, monkeypatch):
    assert np.float32(count) * (1 / np.float32(count)) != 1
    signals = jnp.arange(count, dtype=jnp.uint32)
    monkeypatch.setattr(type(signals), "__truediv__", lambda top, bottom: top * (1 / bottom))
    found = communities.community_measures(jnp.stack([signals, signals, signals[::-1]]), 1)
    assert found["distinct_languages"] == 2
    assert measures.share(signals == signals) == measures.expressivity(signals, Bits(6)) == 1


def test_only_conditions_and_loops_of_unknown_length_count_as_waits():
    module = """
%step (p: f32[]) -> f32[] {
  %a = f32[] fusion(%p), kind=kLoop, calls=%fused
  ROOT %b = f32[] bitcast(%a)
}
%epoch (p: f32[]) -> f32[] {
  %a = (s32[], f32[]) while(%p), condition=%c, body=%step, backend_config={"known_trip_count":{"n":"20"}}
  ROOT %b = (s32[], f32[]) while(%a), condition=%c, body=%step, metadata={op_name="traced"}
}
%generation (p: f32[]) -> f32[] {
  %a = f32[] conditional(%p), true_computation=%step, false_computation=%step, metadata={op_name="if"}
  ROOT %b = f32[] while(%a), condition=%c, body=%epoch, backend_config={"known_trip_count":{"n":"3"}}
}
ENTRY %main (p: f32[]) -> f32[] {
  ROOT %a = f32[] while(%p), condition=%c, body=%generation, metadata={op_name="jit/stepping/while"}
}
"""
    assert Schedule(module).stepping() == Work(launches=1 + 3 * (20 + 1), waits=1 + 3)


def test_the_inner_loop_is_found_in_machine_code():
    assembly = """
.L_x_0:
        /*0000*/       MOV R1, R2 ;
.L_x_1:
        /*0010*/       FFMA R1, R2, R3, R1 ;
.L_x_2:
        /*0020*/       FFMA R1, R2, R3, R1 ;
        /*0030*/  @!P0 BRA `(.L_x_1) ;
        /*0040*/   @P1 BRA `(.L_x_0) ;
        /*0050*/       EXIT ;
        /*0060*/       BRA `(.L_x_2) ;
"""
    assert inner_loop_length(assembly) == 3


@pytest.mark.slow
def test_the_accelerator_benchmark_runs_in_its_tiny_mode():
    output = python(ROOT / "benchmarks" / "accelerator.py", "--tiny")
    assert output.count("| agrees |  | agrees |") == 3 and "category game" in output
