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
from flax import struct
from jax._src.interpreters import partial_eval
from jax.experimental import checkify
from support import Applier, Counter, Walk, assert_same_numbers, contents, edit_manifest, simulate

import ilm_jax as ilm
from ilm_jax import release
from ilm_jax.compiling import tracing
from ilm_jax.compiling.fingerprint import is_readable
from ilm_jax.model import compiled, form_of, is_built_in, model_name, target_of, with_target
from ilm_jax.run import engine
from ilm_jax.run.groups import TraceCache, make_group

pytestmark = pytest.mark.tiny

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


def test_an_edit_that_leaves_the_program_the_same_is_not(tmp_path):
    simulate(run_script()["Mine"](), out=tmp_path, **TINY)
    edited = (
        SCRIPT.replace("Counts.", "Counts up.").replace("amount", "increment").replace("@jax.jit\n", "\n")
    )
    edited = edited.replace("        one =", "        unused = jnp.sin(state)\n        one =")
    assert total(simulate(run_script(edited)["Mine"](), out=tmp_path, replicates=2, generations=3)) == 3


def play(out, steps):
    return simulate(ilm.CategoryGame(agents=4, labels=2), steps=steps, replicates=2, measure_every=1, out=out)


def test_a_constant_changed_inside_an_unedited_release_is_noticed(tmp_path, monkeypatch):
    play(tmp_path, 1)
    monkeypatch.setattr("ilm_jax.category.game.OLDEST", 0.9)
    with pytest.raises(ilm.FolderError, match=r"an edit has changed .* of category_game"):
        play(tmp_path, 1)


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
    functions = {str(k): functools.partial(jnp.add, k) for k in range(101, 133)}
    simulate(Applier(), {"function": functions}, threads=1, **TINY)
    assert len(compiled_programs) == 33 and max(alive) <= 24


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


def with_gradient(forward, backward):
    function = jax.custom_vjp(lambda x: forward(x))
    function.defvjp(lambda x: (forward(x), None), lambda _, gradient: (backward(gradient),))
    return function


@pytest.fixture(params=[False, True], ids=["usual", "next"])
def jax_primitives(request):
    """JAX has options that replace some primitives by ones that hold Python objects."""
    names = [name for name in ("jax_remat3", "jax_custom_vjp3") if name in jax.config.values]
    before = {name: jax.config.values[name] for name in names}
    for name in names:
        jax.config.update(name, request.param or before[name])
    yield request.param
    for name in names:
        jax.config.update(name, before[name])


@pytest.mark.parametrize(
    "nest",
    [
        lambda f, x: jax.lax.fori_loop(0, 3, lambda _, y: f(y), x),
        lambda f, x: jax.lax.while_loop(lambda y: y < 9, f, x),
        lambda f, x: jax.lax.cond(x > 0, f, jnp.sin, x),
        lambda f, x: jax.checkpoint(f)(x),
        lambda f, x: with_gradient(f, jnp.sin)(x),
        lambda f, x: jax.grad(with_gradient(jnp.sin, f))(x),
    ],
    ids=["scan", "while", "cond", "checkpoint", "custom_vjp", "its_gradient"],
)
def test_a_digest_sees_inside_control_flow_or_says_that_it_cannot(nest, jax_primitives):
    def digest(amount):
        return tracing.Traced(lambda x: nest(lambda y: y + amount, x), np.float32(1)).identify().digest

    assert digest(1) == digest(1) != digest(2) or (jax_primitives and not is_readable(digest(1)))


def test_a_digest_sees_the_option_that_changes_random_numbers():
    def draw(is_partitionable):
        def function(key):
            with jax.threefry_partitionable(is_partitionable):
                return jax.random.uniform(key, (3,))

        return tracing.call_afresh(function, KEY).tolist(), function(KEY).tolist()

    (first, true_first), (second, true_second) = draw(True), draw(False)
    assert first == true_first != second == true_second


def test_a_debugging_check_leaves_a_digest_as_it_is():
    def digest(check):
        return tracing.Traced(lambda x: check(x) or x + 1, np.float32(1)).identify().digest

    assert digest(lambda x: checkify.debug_check(x > 0, "positive")) == digest(lambda x: None)


def with_callback(amount):
    add = functools.partial(np.add, np.float32(amount))
    return Applier(function=lambda x: jax.pure_callback(add, x, x, vmap_method="expand_dims"))


def test_a_callback_is_never_served_from_an_old_program_nor_taken_to_be_the_same(tmp_path):
    assert total(simulate(with_callback(1), out=tmp_path, **TINY)) == 2
    assert total(simulate(with_callback(2), **TINY)) == 4
    with pytest.raises(ilm.FolderError, match=r"has a callback.*same_model"):
        simulate(with_callback(1), out=tmp_path, **TINY)
    assert total(simulate(with_callback(1), out=tmp_path, replicates=2, generations=3, same_model=True)) == 3


def test_printing_does_not_make_a_model_another(tmp_path):
    simulate(Applier(function=lambda x: x + 1), out=tmp_path, **TINY)
    printing = Applier(function=lambda x: jax.debug.print("{}", x) or x + 1)
    assert "same_model" not in simulate(printing, out=tmp_path, **TINY).attrs


def pretend_upgrade(out):
    def change(data):
        for identity in data["past"]["identities"]:
            identity["versions"]["jax_version"] = "0.1"
            identity["digests"]["step"] = "as that JAX traced it"
        data["environments"][0]["jax_version"] = "0.1"

    edit_manifest(out, change)


def test_after_an_upgrade_a_users_model_stops_until_they_vouch_for_it(tmp_path):
    simulate(adder(1), out=tmp_path, **TINY)
    pretend_upgrade(tmp_path)
    before = contents(tmp_path)
    for generations in (2, 3):
        with pytest.raises(
            ilm.FolderError, match=r"step of Adder .* jax \(0\.1 to .*Nothing is lost.*same_model"
        ):
            simulate(adder(1), out=tmp_path, replicates=2, generations=generations)
    assert contents(tmp_path) == before and total(ilm.load(tmp_path)) == 2

    simulate(adder(1), out=tmp_path, same_model=True, **TINY)
    assert "jax (0.1" in ilm.load(tmp_path).attrs["same_model"]
    # From now on the digests can be compared again, and the record stays.
    result = simulate(adder(1), out=tmp_path, replicates=2, generations=3)
    assert total(result) == 3 and "jax (0.1" in result.attrs["same_model"]
    assert len(json.loads(result.attrs["environments"])) == 2
    with pytest.raises(ilm.FolderError, match="an edit has changed"):
        simulate(adder(1.00001), out=tmp_path, replicates=2, generations=3)


@pytest.mark.parametrize("before", [True, False], ids=["released", "edited"])
@pytest.mark.parametrize("after", [True, False], ids=["released", "edited"])
def test_a_built_in_model_crosses_an_upgrade_only_if_unedited_on_both_sides(
    tmp_path, monkeypatch, before, after
):
    monkeypatch.setattr(release, "is_unedited", lambda: before)
    play(tmp_path, 1)
    pretend_upgrade(tmp_path)
    monkeypatch.setattr(release, "is_unedited", lambda: after)
    if before and after:
        assert "same_model" not in play(tmp_path, 2).attrs
    else:
        with pytest.raises(ilm.FolderError, match="same_model"):
            play(tmp_path, 2)


@pytest.mark.parametrize("model", [ilm.OneWay(n=2), ilm.CategoryGame(agents=4, labels=2)], ids=model_name)
def test_an_edit_to_a_comment_in_a_clone_changes_no_digest(model, monkeypatch):
    digests = []
    for is_unedited in (True, False):
        monkeypatch.setattr(release, "is_unedited", lambda answer=is_unedited: answer)
        digests.append(make_group([model.resolve()], [0], "cpu", TraceCache()).digests())
    assert digests[0] == digests[1] and all(map(is_readable, digests[0].values()))


def test_the_stamp_sees_any_edit_but_not_a_checkouts_line_endings(tmp_path):
    (tmp_path / "inner").mkdir()
    source, checksums = tmp_path / "inner" / "spaces.py", []
    for text in (b"x > 0\n", b"x > 0\r\n", b"x < 0\n"):
        source.write_bytes(text)
        checksums.append(release.checksum(tmp_path))
        (tmp_path / "inner" / ".#spaces.py").write_text("an editor's lock")
    assert checksums[0] == checksums[1] != checksums[2]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("ilm_jax.category.game.apd", functools.partial(lambda *_: 0.0)),
        ("ilm_jax.Bits.decide", jax.jit(lambda self, logits: logits < 0)),
        ("ilm_jax.OneWay.signal_space", property(lambda self: None)),
    ],
)
def test_a_function_that_a_script_has_replaced_is_an_edit(name, value, monkeypatch):
    monkeypatch.delattr(release, "is_unedited")  # The tests have replaced this one.
    assert not release.is_patched()
    monkeypatch.setattr(name, value)
    assert release.is_patched()


def test_only_a_public_model_with_plain_settings_is_built_in():
    class OneWay(ilm.OneWay):
        name = "one_way"

    assert is_built_in(ilm.OneWay(initial=ilm.Language([0, 1, 2, 3]), frequencies=[1, 2, 3, 4]))
    others = OneWay(), ilm.OneWay(activation=jnp.tanh), ilm.OneWay(encoder=ilm.MLP(2, 2)), ilm.Chain()
    assert not any(map(is_built_in, others))


def test_vouching_pairs_functions_by_their_labels_and_never_swaps_data(tmp_path):
    one, two = (lambda x: x + 1), (lambda x: x + 2)
    simulate(Applier(), {"function": {"one": one, "two": two}}, out=tmp_path, **TINY)
    pretend_upgrade(tmp_path)
    options = {"out": tmp_path, "replicates": 2, "generations": 3, "same_model": True}
    assert total(simulate(Applier(), {"function": {"two": two, "one": one}}, **options)) == [6, 3]

    class Listener(Counter):
        initial: object = ilm.setting(None, static=True)

    simulate(Listener(initial=ilm.Language([0, 1])), overwrite=True, **options)
    with pytest.raises(ilm.FolderError, match="`initial=language"):
        simulate(Listener(initial=ilm.Language([1, 0])), **options)


def test_steps_that_come_out_otherwise_are_never_spliced_onto_later_ones(tmp_path):
    simulate(adder(1), out=tmp_path, replicates=2, generations=9)
    pretend_upgrade(tmp_path)
    rounded_otherwise = adder(1.00001)
    simulate(rounded_otherwise, out=tmp_path, replicates=2, generations=4, same_model=True)
    assert_same_numbers(
        simulate(rounded_otherwise, out=tmp_path, replicates=2, generations=12),
        simulate(rounded_otherwise, replicates=2, generations=12),
    )


def test_stored_points_are_those_where_a_new_setting_has_its_default(tmp_path, steps_run):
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
    result = simulate(After(), sweep, out=tmp_path, replicates=2, generations=5, same_model=True)
    assert sum(steps_run) == 4 * 5 + 4 * 3
    assert_same_numbers(result, simulate(After(), sweep, replicates=2, generations=5))


def test_a_new_setting_hides_no_edit_and_locks_out_no_old_code(tmp_path):
    class Before(Counter):
        name = "mine"

    class After(Before):
        name = "mine"
        scale: float = 0.5

        def step(self, key, state):
            return state + self.scale * self.amount, {}

    class Harmless(Before):
        name = "mine"
        colour: str = ilm.setting("red", static=True)
        unused: float = 1.0

    sweep = {"amount": [0, 1]}
    first = simulate(Before(), sweep, out=tmp_path, **TINY)
    with pytest.raises(ilm.FolderError, match="an edit has changed the step"):
        simulate(After(), sweep, out=tmp_path, **TINY)
    for model in (Harmless(), Before()):
        assert_same_numbers(simulate(model, sweep, out=tmp_path, **TINY), first)


def test_resolve_runs_once():
    class Halved(Counter):
        def resolve(self):
            return super().resolve().replace(amount=self.amount / 2)

    result = simulate(Halved(amount=8), **TINY)
    assert result.attrs["amount"] == 4 and total(result) == 8


def test_randomness_that_is_not_from_the_key_is_refused(no_compiling):
    random = np.random.default_rng(0)
    with pytest.raises(ilm.SettingError, match="randomness from the key"):
        simulate(Applier(function=lambda state: state + random.random()), **TINY)


def test_a_baseline_is_part_of_a_run_and_follows_the_settings_that_it_uses(tmp_path):
    def model(draws):
        class Corrected(Counter):
            def bias_correction(self):
                return ilm.Baseline(
                    draws,
                    lambda model, number: {"total": model.amount * number},
                    lambda measures, means: {"total": measures["total"] - means["total"]},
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


def test_a_search_is_comparable_and_its_options_count():
    def digest(side):
        return tracing.Traced(lambda x: jnp.searchsorted(x, 1.0, side=side), jnp.zeros(3)).identify()

    assert not digest("left").calls_python and digest("left") == digest("left") != digest("right")
