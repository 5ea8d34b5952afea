"""A researcher swaps one part of a model, using only public names."""

import functools
import shutil

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import reference
from support import ROOT, assert_same_numbers, python, simulate

import ilm_jax as ilm

pytestmark = pytest.mark.tiny

SMALL = {"n": 4, "bottleneck": 10, "epochs": 3}
BITS = np.float32(reference.bits(np.arange(16), 4))
BRIEF = {"replicates": 2, "generations": 2}


class Gated(nn.Module):
    gain: float = 1.0

    @nn.compact
    def __call__(self, x):
        x = nn.LayerNorm()(2 * x - 1)
        return self.gain * nn.Dense(4)(nn.tanh(nn.Dense(6)(x)) * nn.sigmoid(nn.Dense(6)(x)))


def logits(module, params, x):
    with jax.numpy_rank_promotion("allow"):
        return np.asarray(module.apply({"params": params}, x), float)


def spoken_by(module, agent):
    """The language that the paper defines, from the module's own outputs."""
    if "encoder" in agent:
        return (logits(module, agent["encoder"], BITS) > 0) @ [8, 4, 2, 1]
    z = logits(module, agent["decoder"], BITS)
    return (BITS @ z.T - np.logaddexp(0, z).sum(1)).argmax(1)


@pytest.mark.parametrize(
    ("kind", "parts"),
    [(ilm.Obverter, ["decoder"]), (ilm.OneWay, ["encoder"]), (ilm.SemiSupervised, ["encoder", "decoder"])],
)
@pytest.mark.slow
def test_an_agent_says_what_its_module_computes_and_its_run_extends(kind, parts, tmp_path):
    model, sweep = kind(**SMALL, **dict.fromkeys(parts, Gated())), {"learning_rate": [0.3, 1.0]}
    simulate(model, sweep, out=tmp_path, replicates=2, generations=1)
    result = simulate(model, sweep, out=tmp_path, **BRIEF)
    assert_same_numbers(result, simulate(model, sweep, **BRIEF))
    where = {"learning_rate": 0.3, "replicate": 1}
    stored, last = ilm.load(tmp_path), result.sel(generation=2, **where)
    agent, language = ilm.last_agent(stored, **where), ilm.last_language(stored, **where)
    np.testing.assert_array_equal(language.signals, spoken_by(Gated(), agent))
    before = spoken_by(Gated(), ilm.last_tutor(stored, **where))
    assert last["raw_stability"] == np.mean(language.signals == before)
    assert last["raw_expressivity"] == len(set(language.signals)) / 16
    if "decoder" in parts:
        assert last["intelligibility"] == ilm.intelligibility(before, agent)
    assert ilm.language_of(dict(agent), model) == language


@pytest.mark.tuned
@pytest.mark.slow
def test_a_language_is_read_back_in_a_process_that_lacks_the_module(tmp_path):
    result = simulate(ilm.OneWay(**SMALL, encoder=Gated()), out=tmp_path, **BRIEF)
    script = "import ilm_jax as ilm, sys; print(ilm.last_language(ilm.load(sys.argv[1])).signals.tolist())"
    assert python("-c", script, tmp_path).strip() == str(spoken_by(Gated(), ilm.last_agent(result)).tolist())


@pytest.mark.parametrize(("activation", "depth"), [("tanh", 1), ("relu", 2)])
@pytest.mark.parametrize("kind", [ilm.OneWay, ilm.Obverter])
@pytest.mark.slow
def test_an_agent_speaks_through_its_own_activation(kind, activation, depth):
    result = simulate(kind(**SMALL, activation=activation, depth=depth, learning_rate=0.5), **BRIEF)
    expected = spoken_by(ilm.MLP(4, 4, depth, getattr(nn, activation)), ilm.last_agent(result))
    np.testing.assert_array_equal(ilm.last_language(result).signals, expected)
    assert result["raw_expressivity"][0, -1] == len(set(expected)) / 16


def test_attention_drops_out_only_in_training_and_a_target_is_found_by_name():
    class Attending(nn.Module):
        @nn.compact
        def __call__(self, x, mask=None, *, target=None):
            assert mask is None
            heard = nn.MultiHeadDotProductAttention(1, dropout_rate=0.5)(x.reshape(4, 1)).ravel()
            return heard + (0 if target is None else target)

    network, x = ilm.Network(Attending(), ilm.Bits(4), ilm.Bits(4)), jnp.arange(4.0)
    weights = network.naive_weights(jax.random.key(0))
    spoken = network.logits(weights, x)
    np.testing.assert_allclose(network.logits(weights, x, target=x), spoken + x, rtol=1e-6)
    assert not np.allclose(network.logits(weights, x, jax.random.key(1)), spoken)


class AlwaysNoisy(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(8)(x) + jax.random.normal(self.make_rng("dropout"), (8,))


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (ilm.OneWay(encoder=nn.Dense(7)), r"shape \(7,\), and 8 logits .* nn.Dense\(8\)"),
        (ilm.OneWay(encoder=nn.Sequential([nn.BatchNorm(False)])), "batch_stats .* nn.LayerNorm"),
        (ilm.OneWay(encoder=AlwaysNoisy()), "has_rng"),
        (ilm.OneWay(encoder=nn.GRUCell(8)), "cannot be called on one example"),
        (ilm.OneWay(encoder=nn.Dense), "an instance"),
        (ilm.OneWay(encoder=nn.Dense(8), depth=2), "`depth` would do nothing"),
        (ilm.Obverter(encoder=nn.Dense(8)), "no encoder to replace"),
        (ilm.Obverter(learning_rate=optax.constant_schedule(1), rate_decay=0.5), "give it alone"),
        (ilm.OneWay(optimizer=functools.partial(optax.adam, b1=0.8)), "give yours a `learning_rate`"),
        (ilm.OneWay(optimizer=optax.adabelief), "give yours a `learning_rate`"),
        (ilm.OneWay(optimizer=optax.lbfgs, learning_rate=1), "needs only gradients and weights"),
        (ilm.OneWay(loss=lambda outputs, targets: None), "`loss` must take .* return numbers"),
        (type("Mute", (ilm.OneWay,), {"train": lambda self, key, pupil, *_: pupil})(), "two things"),
        (type("Absent", (ilm.OneWay,), {"new_pupil": lambda *_: None})(), "new_pupil.* an agent"),
        (type("Blank", (ilm.OneWay,), {"measure": lambda *_: None})(), "must be a dict"),
        (ilm.Chain(), "lists no task"),
    ],
)
def test_a_part_that_does_not_fit_is_refused_before_the_run(model, words, no_compiling):
    with pytest.raises(ilm.SettingError, match=words):
        simulate(model)


@pytest.mark.parametrize(
    ("task", "words"),
    [
        (ilm.Task("echo", ("mouth",), "meanings", "signals"), "networks from encoder, decoder"),
        (ilm.Task("echo", ("encoder",), "ideas", "signals"), '"meanings" or "signals"'),
        (ilm.Task("echo", ("decoder",), "meanings", "signals"), "do not lead from meanings to signals"),
        (ilm.ENCODE, "share a name"),
    ],
)
def test_a_task_that_does_not_fit_is_refused(task, words, no_compiling):
    class Mine(ilm.Chain):
        supervised = (ilm.ENCODE, task)

    with pytest.raises(ilm.SettingError, match=words):
        simulate(Mine(signal_n=9))


@pytest.mark.parametrize("name", ["capacity", "train"])
def test_a_setting_may_not_hide_a_part_of_the_chain(name):
    with pytest.raises(ilm.SettingError, match=f"setting called {name}"):
        type("Mine", (ilm.OneWay,), {"__annotations__": {name: int}, name: 3})


@pytest.mark.tuned
@pytest.mark.slow
def test_an_edit_to_the_networks_one_line_is_honoured_everywhere(tmp_path):
    """A student changes the sigmoid to tanh, in a copy of the library."""
    copy = shutil.copytree(ROOT / "ilm_jax", tmp_path / "ilm_jax") / "iterated" / "networks.py"
    assert copy.read_text().count("jax.nn.sigmoid") == 1
    copy.write_text(copy.read_text().replace("jax.nn.sigmoid", "jnp.tanh"))
    script = f"import ilm_jax as ilm; ilm.simulate(ilm.Obverter(**{SMALL}), out='run', **{BRIEF})"
    python("-c", script, cwd=tmp_path)
    edited, tanh = ilm.load(tmp_path / "run"), simulate(ilm.Obverter(**SMALL, activation="tanh"), **BRIEF)
    assert_same_numbers(edited[["loss", "stability"]], tanh[["loss", "stability"]])


@pytest.mark.tuned
@pytest.mark.slow
def test_a_chain_that_lists_an_autoencoder_is_the_semi_supervised_model():
    class Listed(ilm.Chain):
        supervised = (ilm.DECODE, ilm.ENCODE)
        unsupervised = (ilm.DESCRIBE,)

    ours, theirs = (
        simulate(kind(n=6, bottleneck=9, epochs=2), **BRIEF) for kind in (ilm.SemiSupervised, Listed)
    )
    assert_same_numbers(theirs["loss"], ours["loss"])
    assert (theirs["loss"].sel(network="autoencoder", generation=1) > 0).all()


@pytest.mark.slow
def test_a_module_may_read_a_traced_setting():
    class Tunable(ilm.OneWay):
        gain: float = 1.0

        def networks(self):
            return {"encoder": ilm.Network(Gated(self.gain), self.meaning_space, self.signal_space)}

    scan = simulate(Tunable(**SMALL, learning_rate=0.2), {"gain": [0.5, -2.0]}, replicates=2, generations=1)
    for gain in (0.5, -2.0):
        alone = simulate(
            ilm.OneWay(**SMALL, learning_rate=0.2, encoder=Gated(gain)), replicates=2, generations=1
        )
        np.testing.assert_allclose(scan["loss"].sel(gain=gain), alone["loss"], atol=1e-4)
        assert ilm.last_language(scan, gain=gain) == ilm.last_language(alone)


class Recording(ilm.SemiSupervised):
    """Learns nothing, and reports what it was shown."""

    def train(self, key, pupil, taught, observed):
        return pupil, {"meanings": taught.meanings, "signals": taught.signals, "seen": observed.meanings}


def shown(kind, **settings):
    model = kind(n=4, bottleneck=8, auto_size=4, initial=ilm.Language(range(16)), **settings)
    state = model.init(jax.random.key(0))
    after, diagnostics = model.step(jax.random.key(1), state)
    return state, after, {name: np.int64(values).tolist() for name, values in diagnostics.items()}


def test_each_step_of_a_generation_can_be_overridden_alone():
    _, plain, lessons = shown(Recording)
    assert lessons["signals"] == lessons["meanings"] and len(set(lessons["meanings"])) == 8

    class Evens(Recording):
        def choose_meanings(self, key):
            return 2 * jnp.arange(self.capacity.bottleneck)

    class Watching(Recording):
        def choose_observations(self, key, taught):
            return taught[::2]

    class Garbled(Recording):
        def transmit(self, key, signals):
            return signals ^ 1

    class Inheriting(Recording):
        def new_pupil(self, key, tutor):
            return tutor

    assert shown(Evens)[2] == {**lessons, "meanings": [*range(0, 16, 2)], "signals": [*range(0, 16, 2)]}
    assert shown(Watching)[2] == {**lessons, "seen": lessons["meanings"][::2]}
    assert shown(Garbled)[2] == {**lessons, "signals": [signal ^ 1 for signal in lessons["signals"]]}
    before, after, unchanged = shown(Inheriting)
    assert unchanged == lessons and jax.tree.all(jax.tree.map(np.array_equal, before.agents, after.agents))
    assert not jax.tree.all(jax.tree.map(np.array_equal, before.agents, plain.agents))


def test_a_users_speech_is_what_is_taught_measured_and_read_back():
    class Terse(ilm.OneWay):
        mask: int = 15

        def speak(self, key, agent, meanings):
            return (super().speak(key, agent, meanings) ^ meanings) & self.mask

    result = simulate(Terse(**SMALL), {"mask": [1, 15]}, **BRIEF)
    for mask in (1, 15):
        expected = (spoken_by(ilm.MLP(4, 4), ilm.last_agent(result, mask=mask)) ^ np.arange(16)) & mask
        np.testing.assert_array_equal(ilm.last_language(result, mask=mask).signals, expected)
        assert result["raw_expressivity"].sel(mask=mask)[0, -1] == len(set(expected)) / 16
    assert result["naive_expressivity"].sel(mask=1) <= 2 / 16 < result["naive_expressivity"].sel(mask=15)


def overriding(**steps):
    return type("Mine", (Recording,), steps)(n=3, values=3, bottleneck=9, autoencoder="both")


def resized(**sizes):
    def teach(self, *given):
        return Recording.teach(self.replace(**{name: size(self) for name, size in sizes.items()}), *given)

    return {"teach": teach}


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ({"choose_meanings": lambda self, key: jnp.arange(3)}, "self.capacity.bottleneck"),
        ({"transmit": lambda self, key, signals: signals / 2}, r"transmit\(\) gave float32.*integers"),
        ({"speak": lambda self, key, agent, meanings: None}, r"speak\(\) gave None"),
        (resized(bottleneck=lambda self: 200), "`bottleneck` only to a whole number from 1 to 16"),
        (resized(epochs=lambda self: self.epochs / 2), "`epochs` only to a whole number"),
    ],
)
def test_a_step_of_the_wrong_shape_or_type_is_refused_before_the_run(steps, words, no_compiling):
    with pytest.raises(ilm.SettingError, match=words):
        simulate(overriding(**steps))


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ({"choose_meanings": lambda self, key: jnp.arange(16) + 19}, "choose_meanings.*outside.*0 to 26"),
        ({"choose_observations": lambda self, key, taught: -jnp.arange(32)}, "choose_observations.*outside"),
        ({"transmit": lambda self, key, signals: signals.at[0].set(27)}, "transmit.*outside"),
        ({"overhear": lambda self, key, spoken: spoken.astype(jnp.int32) - 27}, "overhear.*outside"),
        ({"speak": lambda self, key, agent, meanings: meanings + 27}, "speak.*outside"),
        (resized(bottleneck=lambda self: 2 * self.bottleneck), "`bottleneck` only to a whole number"),
        (resized(auto_size=lambda self: self.auto_size + 1), "`auto_size` above 27"),
    ],
)
def test_a_step_that_gives_an_impossible_code_or_size_stops_the_run(steps, words):
    model = overriding(**steps)
    state = ilm.SemiSupervised(n=3, values=3).init(jax.random.key(0))
    with pytest.raises(ilm.SettingError, match=words):
        model.step(jax.random.key(1), state)


def test_the_driver_checks_what_is_understood_and_lets_padding_be():
    model = overriding(
        choose_meanings=lambda self, key: jnp.arange(16) + 18,
        understand=lambda self, agent, signals: signals + 1,
    )
    with pytest.raises(ilm.SettingError, match=r"understand\(\) gave a code outside"):
        simulate(model, replicates=1, generations=1)


def test_a_users_measure_can_hear_the_tutors_or_measure_another_state():
    given = ilm.Language(np.random.default_rng(0).permutation(16))

    class Listening(ilm.OneWay):
        def measure(self, key, state):
            echo = super().measure(key, state._replace(tutors=state.agents, generation=state.generation + 5))
            heard = (self.tutors_signals(state)[0] == given.signals).mean()
            return super().measure(key, state) | {"heard": heard, "echo": echo["raw_stability"]}

    result = simulate(Listening(**SMALL, initial=given), **BRIEF).sel(generation=[1, 2])
    assert (result["heard"].values[:, 0] == 1).all() and (result["heard"].values[:, 1] < 0.5).all()
    assert (result["echo"] == 1).all() and (result["raw_stability"].sel(generation=1) < 1).all()


@pytest.mark.slow
def test_each_step_of_the_game_can_be_overridden_alone():
    class Pairing(ilm.CategoryGame):
        def pair_agents(self, key):
            return jnp.array([0]), jnp.array([3])

    class Pointing(Pairing):
        def draw_points(self, key, count):
            return jnp.full((self.dimensions, count), 9.0)

    class Asserting(Pointing):
        def make_assertions(self, key, labels, points):
            return ilm.Assertion(hedge=jnp.array([1]), negated=jnp.array([False]), label=jnp.array([2]))

    class Jumping(Asserting):
        def update(self, key, label, points, said, weight):
            return ilm.Label(points, weight)

    class Cloning(ilm.CategoryGame):
        def newborn_labels(self, key, agents):
            return jnp.ones((len(agents), self.labels, self.dimensions + 1))

    def play(kind, **settings):
        game = kind(agents=4, labels=3, dimensions=2, **settings)
        before = game.init(jax.random.key(0))
        return jax.device_get((before, game.step(jax.random.key(1), before)[0]))

    before, after = play(Asserting)
    assert np.argwhere((before.labels != after.labels).any(2)).tolist() == [[3, 2]]
    expected = ilm.listener_update(
        before.prototypes[3, 2], before.bounds[3, 2], np.full(2, 9.0), before.first_weights[0]
    )
    np.testing.assert_allclose(after.labels[3, 2], [*expected.prototype, expected.bound], rtol=1e-5)
    assert after.tally[1].tolist() == [0, 1, 0, 0, 0, 0]
    assert play(Jumping)[1].labels[3, 2].tolist() == [9, 9, before.first_weights[0]]
    # No label reaches so far, so the speaker negates one.
    assert play(Pointing)[1].tally[1].tolist() == [0, 0, 0, 0, 1, 0]
    assert all((population.labels == 1).all() for population in play(Cloning, age_step=1))
    result = simulate(Cloning(agents=4), replicates=1, steps=1)
    with pytest.raises(ilm.SettingError, match="game="):
        ilm.populations(result)
    assert (ilm.populations(result, Cloning())[0].labels == 1).all()


@pytest.mark.parametrize(
    ("name", "model", "where"),
    [
        ("chain", ilm.SemiSupervised(n=3, epochs=2, auto_steps=2), {"bottleneck": 4}),
        ("game", ilm.CategoryGame(agents=4, labels=2), {"hedges": "very"}),
    ],
)
def test_the_random_streams_are_those_of_the_first_release(name, model, where):
    released = ilm.last_state(ilm.load(ROOT / "tests/fixtures/version_1" / name), replicate=1, **where)
    now = ilm.last_state(
        simulate(model.replace(**where), replicates=2, **{f"{model.clock}s": 2}), replicate=1
    )
    jax.tree.map(lambda got, expected: np.testing.assert_allclose(got, expected, atol=1e-5), now, released)
