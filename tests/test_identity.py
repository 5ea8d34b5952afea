"""No run returns stale numbers, or another model's."""

import argparse
import dataclasses
import functools
import json
import types
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import xarray as xr
from flax import struct
from jax._src.interpreters import partial_eval
from support import Applier, Counter, Walk, assert_same_numbers, edit_manifest, simulate

import ilm_jax as ilm
from ilm_jax import tracing
from ilm_jax.model import compiled, form_of, is_built_in, target_of, with_target
from ilm_jax.run import engine

TINY = {"replicates": 2, "generations": 2}
KEY = jax.random.key(0)


def total(result):
    return result["total"].isel(replicate=0, generation=-1).values.tolist()


def adder(amount):
    class Adder(Counter):
        @compiled
        def step(self, key, state):
            return state + amount, {}

    return Adder()


def test_classes_with_the_same_fields_run_their_own_code():
    models = [adder(amount) for amount in range(40)]
    assert len(set(map(jax.tree.structure, models))) == 40
    assert all(jax.tree.structure(models[0]) != jax.tree.structure(other) for other in models[1:])
    step = jax.jit(lambda model: model.step(KEY, 0.0)[0])
    assert (
        [step(model) for model in models] == [model.step(KEY, 0.0)[0] for model in models] == list(range(40))
    )
    assert total(simulate(models[0], {"model": models[:12]}, **TINY)) == [2 * i for i in range(12)]


# A user's script. Each edit below makes a step add 2 in place of 1.
SCRIPT = '''
CONSTANT, TABLE, LIST, ARRAY = 1, {"amount": 1}, [1], np.ones(10**5)
ARGUMENTS = argparse.Namespace(amount=1)

class Callable:
    amount = 1
    def __call__(self): return self.amount
CALLABLE = Callable()

def helper(): return 1

@jax.jit
def jitted(x): return x * CONSTANT

@jax.custom_batching.custom_vmap
def batched(x): return x
batched.def_vmap(lambda size, is_batched, x: (x * TABLE.get("in a batch", 1), True))

class Mine(Counter):
    """Counts."""
    own_constant = 1

    @property
    def own_property(self): return 1

    @staticmethod
    def own_static(): return 1

    @jax.jit
    def own_jitted(self): return jnp.float32(1)

    def step(self, key, state):
        def nested(): return helper()
        one = jnp.asarray(ARRAY)[state.astype(int) * 0 + 70_000]
        amount = batched(jitted(one)) * TABLE["amount"] * LIST[0] * ARGUMENTS.amount * CALLABLE() * nested()
        own = self.own_constant * self.own_property * self.own_static() * self.own_jitted()
        return state + amount * own, {}
'''
EDITS = {
    "a global that a jitted helper reads": "CONSTANT = 2",
    "a dict": "TABLE['amount'] = 2",
    "a list": "LIST[0] = 2",
    "one element of a large array": "ARRAY[70_000] = 2",
    "an argparse value": "ARGUMENTS.amount = 2",
    "a callable object": "CALLABLE.amount = 2",
    "a nested function's helper": "def helper(): return 2",
    "a batching rule": "TABLE['in a batch'] = 2",
    "a class constant": "Mine.own_constant = 2",
    "a property": "Mine.own_property = property(lambda self: 2)",
    "a static method": "Mine.own_static = staticmethod(lambda: 2)",
    "a jitted method": "Mine.own_jitted = jax.jit(lambda self: jnp.float32(2))",
}


def run_script(text=SCRIPT):
    names = {"argparse": argparse, "jax": jax, "jnp": jnp, "np": np, "Counter": Counter, "__name__": "script"}
    exec(text, names)
    return names


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_an_edit_is_noticed_wherever_it_is(edit, tmp_path):
    script = run_script()
    assert total(simulate(script["Mine"](), out=tmp_path, **TINY)) == 2
    exec(edit, script)
    assert total(simulate(script["Mine"](), **TINY)) == 4
    for generations in (2, 3):
        with pytest.raises(ilm.FolderError, match="an edit has changed the step of Mine"):
            simulate(script["Mine"](), out=tmp_path, replicates=2, generations=generations)


def test_an_edit_that_leaves_the_program_the_same_is_not(tmp_path, capsys):
    simulate(run_script()["Mine"](), out=tmp_path, **TINY)
    edited = (
        SCRIPT.replace("Counts.", "Counts up.").replace("amount", "increment").replace("@jax.jit\n", "\n")
    )
    edited = edited.replace("        one =", "        unused = jnp.sin(state)\n        one =")
    assert total(simulate(run_script(edited)["Mine"](), out=tmp_path, replicates=2, generations=3)) == 3
    assert "cannot be compared" not in capsys.readouterr().err


def test_an_edit_inside_the_library_is_noticed(tmp_path, monkeypatch):
    game, options = ilm.CategoryGame(agents=4, labels=2), {"steps": 1, "replicates": 1, "out": tmp_path}
    simulate(game, **options)
    monkeypatch.setattr("ilm_jax.category.game.apd", lambda *_: 0.0)
    with pytest.raises(ilm.FolderError, match="changed the measure of category_game"):
        simulate(game, **options)


def test_a_direct_call_reads_a_global_as_it_is_now():
    scale = types.SimpleNamespace(value=1.0)
    model = ilm.OneWay(n=2, epochs=1, learning_rate=0, loss=lambda p, y: scale.value * (p - y) ** 2)
    state = model.init(KEY)
    before = model.step(KEY, state)[1]["loss"]
    scale.value = 2.0
    np.testing.assert_allclose(model.step(KEY, state)[1]["loss"], 2 * before)
    assert not is_built_in(model) and is_built_in(ilm.OneWay().resolve())


def test_a_repeated_scan_is_not_compiled_again_and_old_programs_are_released(monkeypatch):
    compiled_programs, compile_ = [], tracing.Program.compile

    def spy(program, *arguments):
        compiled_programs.append(weakref.ref(program))
        return compile_(program, *arguments)

    monkeypatch.setattr(tracing.Program, "compile", spy)
    for _ in range(2):
        simulate(adder(0.125), **TINY)
    assert len(compiled_programs) == 1

    alive, run = [], engine.Engine.run
    count = lambda: sum(program() is not None for program in compiled_programs)  # noqa: E731
    monkeypatch.setattr(engine.Engine, "run", lambda *arguments: alive.append(count()) or run(*arguments))
    functions = {str(k): functools.partial(jnp.add, k) for k in range(101, 121)}
    simulate(Applier(), {"function": functions}, threads=1, **TINY)
    assert len(compiled_programs) == 21 and max(alive) <= 12


def test_tracing_afresh_leaves_no_growing_heap_and_keeps_a_users_compiled_functions(monkeypatch):
    monkeypatch.setattr(tracing, "_MOST_TRACES", 20)
    traces = []
    users = jax.jit(lambda x: traces.append(1) or x)
    users(1.0)
    for _ in range(40):
        tracing.call_afresh(lambda x: jnp.where(x > 0, jnp.sin(x), x + 1), np.float32(1))
    assert partial_eval.trace_to_jaxpr.cache_info().currsize < 40
    assert users(2.0) == 2 and traces == [1]


@dataclasses.dataclass(frozen=True)
class Data:
    table: np.ndarray = dataclasses.field(compare=False)


class Reader(Counter):
    data: Data = ilm.setting(None, static=True)

    def step(self, key, state):
        return state + jnp.asarray(self.data.table)[50_000 + jax.random.randint(key, (), 0, 1)], {}


def test_large_arrays_are_told_apart_and_are_arguments_of_the_program(tmp_path, monkeypatch):
    # JAX would share the memory of an array that is aligned, as this one is.
    spare = np.ones(10**5 + 16, np.float32)
    first, second = Data(spare[-spare.ctypes.data % 64 // 4 :][: 10**5]), Data(np.ones(10**5, np.float32))
    second.table[50_000] = 3
    texts, lower = [], jax.stages.Lowered.compile
    monkeypatch.setattr(
        jax.stages.Lowered, "compile", lambda self, *a: texts.append(self.as_text()) or lower(self, *a)
    )
    assert total(simulate(Reader(), {"data": [first, second]}, **TINY)) == [2, 6]
    assert (
        all(len(text) < 300_000 and "x100000x" not in text for text in texts) and "<100000xf32>" in texts[-1]
    )
    simulate(Reader(data=first), out=tmp_path, **TINY)
    with pytest.raises(ilm.FolderError, match="data=Data"):
        simulate(Reader(data=second), out=tmp_path, **TINY)
    first.table[50_000] = 5
    assert total(simulate(Reader(data=Data(np.ones(10**5, np.float32))), **TINY)) == 2


def test_functions_are_labelled_by_name_and_judged_by_what_they_compute(tmp_path, steps_run):
    def one(x):
        return x + 1

    def renamed(x):
        return x + 1

    lambdas = [lambda x: x + 2, lambda x: x + 3]
    result = simulate(Applier(), {"function": [one, *lambdas]}, out=tmp_path, **TINY)
    assert result["function"].values.tolist() == ["one", "<lambda>", "<lambda> 2"]
    steps_run.clear()
    sweep = {"function": {"four": lambda x: x + 4, "three": lambdas[1], "two": lambdas[0], "one": renamed}}
    result = simulate(Applier(), sweep, out=tmp_path, **TINY)
    assert total(result.sel(function=["one", "two", "three", "four"])) == [2, 4, 6, 8]
    assert sum(steps_run) == 4


def test_traced_settings_that_are_objects_keep_their_classes_and_numbers(tmp_path):
    class Plus(struct.PyTreeNode):
        by: float = struct.field(repr=False)

        def apply(self, x):
            return x + self.by

    class Minus(Plus):
        def apply(self, x):
            return x - self.by

    class Ruled(Counter):
        rule: Plus = None

        def step(self, key, state):
            return self.rule.apply(state), {}

    assert form_of(Ruled(rule=Plus(1.0))) != form_of(Ruled(rule=Minus(1.0)))
    rules = [Plus(1.0), Minus(1.0), Plus(2.0)]
    assert total(simulate(Ruled(), {"rule": rules}, out=tmp_path, **TINY)) == [2, -2, 4]
    assert total(simulate(Ruled(), {"rule": [Plus(3.0), *rules]}, out=tmp_path, **TINY)) == [6, 2, -2, 4]


def test_optimisers_that_differ_in_any_way_have_different_digests():
    def digest(optimiser):
        def update(gradient):
            return optimiser.update(gradient, optimiser.init(gradient), gradient)[0]

        return tracing.Traced(update, np.ones(2, np.float32)).identify().digest

    def optimisers():
        schedules = [optax.linear_schedule(rate, 0, 9) for rate in (1, 2)]
        return [
            *map(optax.adam, [0.1, 0.2, *schedules]),
            optax.adam(0.1, b1=0.8),
            optax.sgd(0.1),
            optax.adamw(0.1),
        ]

    digests = list(map(digest, optimisers()))
    assert len(set(digests)) == len(digests) and digests == list(map(digest, optimisers()))


@pytest.mark.parametrize(
    "nest",
    [
        lambda f, x: jax.lax.fori_loop(0, 3, lambda _, y: f(y), x),
        lambda f, x: jax.lax.while_loop(lambda y: y < 9, f, x),
        lambda f, x: jax.lax.cond(x > 0, f, jnp.sin, x),
        lambda f, x: jax.checkpoint(f)(x),
        lambda f, x: jax.custom_vjp(f).defvjp(lambda y: (f(y), None), lambda _, g: (g,)) or f(x),
    ],
    ids=["scan", "while", "cond", "checkpoint", "custom_vjp"],
)
def test_a_digest_sees_inside_control_flow(nest):
    def digest(amount):
        return tracing.Traced(lambda x: nest(lambda y: y + amount, x), np.float32(1)).identify().digest

    assert digest(1) == digest(1) != digest(2)


def test_a_callback_is_never_served_from_an_old_program_and_is_replayed(tmp_path):
    def model(amount):
        add = functools.partial(np.add, np.float32(amount))
        return Applier(function=lambda x: jax.pure_callback(add, x, x, vmap_method="expand_dims"))

    assert total(simulate(model(1), out=tmp_path, **TINY)) == 2
    assert total(simulate(model(2), **TINY)) == 4
    with pytest.raises(ilm.FolderError, match="no longer gives the saved total"):
        simulate(model(2), out=tmp_path, **TINY)


def pretend_upgrade(out):
    def change(data):
        for identity in data["past"]["identities"]:
            identity["versions"]["jax_version"] = "0.1"
            identity["digests"]["step"] = "as that JAX traced it"
        data["environments"][0]["jax_version"] = "0.1"

    edit_manifest(out, change)


def test_an_upgrade_resumes_and_says_so_but_hides_no_edit(tmp_path, capsys):
    simulate(adder(1), out=tmp_path, **TINY)
    pretend_upgrade(tmp_path)
    with pytest.raises(ilm.FolderError, match="no longer gives the saved total"):
        simulate(adder(1.01), out=tmp_path, **TINY)
    result = simulate(adder(1), out=tmp_path, replicates=2, generations=3)
    assert total(result) == 3 and len(json.loads(result.attrs["environments"])) == 2
    assert "made with jax 0.1" in capsys.readouterr().err
    # From now on the digests can be compared again.
    with pytest.raises(ilm.FolderError, match="an edit has changed"):
        simulate(adder(1.00001), out=tmp_path, replicates=2, generations=3)


def test_steps_that_come_out_otherwise_are_never_spliced_onto_later_ones(tmp_path):
    simulate(adder(1), out=tmp_path, replicates=2, generations=9)
    pretend_upgrade(tmp_path)
    rounded_otherwise = adder(1.00001)
    simulate(rounded_otherwise, out=tmp_path, replicates=2, generations=4)
    assert_same_numbers(
        simulate(rounded_otherwise, out=tmp_path, replicates=2, generations=12),
        simulate(rounded_otherwise, replicates=2, generations=12),
    )


def test_a_new_setting_at_its_default_needs_no_migration(tmp_path, steps_run):
    class Before(Counter):
        name = "mine"

    class After(ilm.Model):
        name = "mine"
        scale: float = 1.0
        twin: object = None
        amount: float = 1.0
        init, measure = Counter.init, Counter.measure

        def resolve(self):
            return super().resolve().replace(twin=float(self.amount if self.twin is None else self.twin))

        def step(self, key, state):
            return state + self.scale * self.twin, {}

    simulate(Before(), {"amount": [1, 2]}, out=tmp_path, **TINY)
    with pytest.raises(ilm.FolderError, match="scale=unset"):
        simulate(After(scale=2), {"amount": [1, 2]}, out=tmp_path, **TINY)
    steps_run.clear()
    sweep = {"amount": [1, 2], "scale": [3, 1], "twin": lambda amount: amount}
    result = simulate(After(), sweep, out=tmp_path, replicates=2, generations=5)
    # The stored lineages' first step is replayed, and their second is not.
    assert sum(steps_run) == 4 * 5 + 4 * 3 + 4
    xr.testing.assert_identical(result, simulate(After(), sweep, replicates=2, generations=5))


def test_a_new_setting_hides_no_edit_behind_a_control_point_and_locks_out_no_old_code(tmp_path):
    class Before(Counter):
        name = "mine"

    class After(Before):
        name = "mine"
        scale: float = 0.5

        def step(self, key, state):
            return state + self.scale * self.amount, {}

    class Harmless(After):
        name = "mine"
        scale: float = 1.0

    sweep = {"amount": [0, 1]}
    first = simulate(Before(), sweep, out=tmp_path, **TINY)
    with pytest.raises(ilm.FolderError, match="no longer gives the saved total"):
        simulate(After(), sweep, out=tmp_path, **TINY)
    for model in (Harmless(), Before()):
        assert_same_numbers(simulate(model, sweep, out=tmp_path, **TINY), first)


def test_an_upgrade_hides_no_edit_behind_a_control_point(tmp_path):
    def scaled(factor):
        class Scaled(Counter):
            def step(self, key, state):
                return state + factor * self.amount, {}

        return Scaled()

    simulate(scaled(1), {"amount": [0, 1]}, out=tmp_path, replicates=4, generations=2)
    pretend_upgrade(tmp_path)
    with pytest.raises(ilm.FolderError, match="no longer gives the saved total"):
        simulate(scaled(2), {"amount": [0, 1]}, out=tmp_path, replicates=4, generations=2)


def test_randomness_that_is_not_from_the_key_is_refused(no_compiling):
    random = np.random.default_rng(0)
    with pytest.raises(ilm.SettingError, match="randomness from the key"):
        simulate(Applier(function=lambda state: state + random.random()), **TINY)


def test_a_baseline_is_part_of_a_run_and_follows_the_settings_that_it_uses(tmp_path):
    def model(draws):
        class Corrected(Counter):
            def hints(self):
                return ilm.Hints(
                    baseline=ilm.Baseline(
                        draws,
                        lambda model, number: {"total": model.amount * number},
                        lambda measures, means: {"total": measures["total"] - means["total"]},
                    )
                )

        return Corrected()

    result = simulate(model(3), {"amount": [1, 10]}, out=tmp_path, **TINY)
    assert result["naive_total"].values.tolist() == total(result) == [1, 10]
    assert total(simulate(model(3), {"amount": [5, 10, 1]}, out=tmp_path, **TINY)) == [5, 10, 1]
    with pytest.raises(ilm.FolderError, match="changed the baseline"):
        simulate(model(4), {"amount": [5, 10, 1]}, out=tmp_path, **TINY)


def test_the_target_travels_with_a_model_but_is_no_setting():
    model = with_target(Walk(), kernel="pallas").replace(drift=2.0)
    assert target_of(jax.tree.map(lambda leaf: leaf, model)).kernel == "pallas"
    assert model == Walk(2.0) and jax.tree.structure(model) != jax.tree.structure(Walk())
