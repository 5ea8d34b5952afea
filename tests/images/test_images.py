import itertools
import pickle
import re

import flax.linen as nn
import jax
import numpy as np
import optax
import pytest
import reference
from pupils import assert_close, make_learner, random_weights, train_plainly
from support import assert_agrees, assert_same_numbers, finish, simulate, start

import ilm_jax as ilm
from ilm_jax.analysis.images import word_effects
from ilm_jax.cli.main import dispatch
from ilm_jax.compiling import tracing
from ilm_jax.images import glyphs, segments
from ilm_jax.iterated.lessons import Pairs, Sizes, Syllabus, autoencoder_draws, epoch_order
from ilm_jax.model import prepared
from ilm_jax.numerics.wide import one_at_a_time
from ilm_jax.results.images import images_of

KEY = jax.random.key(0)
SMALL = {"signal_n": 4, "hidden": 12, "bottleneck": 4, "pairs": 12, "epochs": 3, "auto_steps": 2}


def stripes(facts, copies=6, seed=0):
    """Each fact lights one pixel in a row of its own. The examples are shuffled."""
    rng = np.random.default_rng(seed)
    facts = rng.permutation(np.repeat(facts, copies, 0))
    return np.eye(4)[facts] * rng.uniform(0.7, 1, (len(facts), 1, 1)), facts


CUBE = stripes(list(itertools.product(range(2), repeat=3)))
RAGGED = stripes([(0, 0), (0, 1), (1, 0), (2, 0), (2, 1)])


def speak_in_numpy(agent, images):
    route = reference.layers(agent["image_encoder"]), reference.layers(agent["word_encoder"])
    return reference.logits(route[1], reference.sigmoid(reference.logits(route[0], images))) > 0


def draw_in_numpy(agent, bits):
    for name in ("word_decoder", "image_decoder"):
        bits = reference.sigmoid(reference.logits(reference.layers(agent[name]), bits))
    return bits


def test_glyphs_have_the_authors_segments_and_the_noise_that_was_asked_for():
    data = ilm.ImageModel().meaning_space.data
    clean, copies = data.prototypes, data.rows[128:].reshape(128, 100, 28, 28)
    assert clean[127].sum() == 3 * 4 * 16 + 4 * 6 * 4 and not copies[0].any()
    assert clean[0b1000000, 2:6, 6:22].all() and clean[0b0000010, 16:22, 22:26].all()
    np.testing.assert_array_equal(np.tensordot(data.facts, clean[2 ** np.arange(7)[::-1]], 1), clean)

    # These glyphs look the same upside down, so turning them does not move their centres of mass.
    balanced = [number for number in range(1, 128) if (clean[number] == clean[number, ::-1, ::-1]).all()]
    copies, clean = copies[balanced], clean[balanced, None]
    y, x = np.mgrid[:28, :28] - 13.5
    mass = copies.sum((2, 3))
    lost = 1 - mass / clean.sum((2, 3))
    assert (lost.mean(), lost.std()) == pytest.approx((0.03, 0.03), abs=0.003)
    centres = [(copies * axis).sum((2, 3)) / mass for axis in (y, x)]
    assert [centre.std() for centre in centres] == pytest.approx([0.4, 0.4], abs=0.025)
    bar, (down, across) = copies[0], (centre[0, :, None, None] for centre in centres)
    moment = (bar * (x - across + 1j * (y - down)) ** 2).sum((1, 2))
    assert balanced[0] == 0b0001000 and (np.angle(moment) / 2).std() == pytest.approx(0.05, abs=0.01)


def test_a_move_shares_a_pixel_between_its_neighbours_and_a_quarter_turn_is_exact():
    glyph = glyphs.clean_glyph(np.array([1, 1, 0, 0, 0, 1, 0]))
    moved, turned = glyphs.displaced(glyph, np.array([0, np.pi / 2]), np.array([[0.3, -1], [0, 0]]))
    np.testing.assert_allclose(moved, np.roll(0.7 * glyph + 0.3 * np.roll(glyph, 1, 0), -1, 1), atol=1e-9)
    np.testing.assert_allclose(turned, np.rot90(glyph), atol=1e-9)


def test_an_iterations_steps_match_numpy_whether_tuned_or_plain():
    model = ilm.ImageModel(signal_n=7, thought=9, word_hidden=11)
    learner, rows = make_learner(model, 2, 2, 5, 15), model.meaning_space.data.rows
    networks = enumerate(learner.networks.items())
    agent = {name: random_weights(network, seed, 0.1) for seed, (name, network) in networks}
    taught = Pairs(np.uint32([5000, 12000]), np.uint32([0b1010011, 0b0001110]))
    observed = Pairs(np.uint32([300, 4000, 7000, 9000, 12900]), None)
    sizes = Sizes(*np.int32([2, 2, 5, 15]))
    syllabus = Syllabus(np.uint32([1, 2]), taught, observed, sizes, np.float32(5), np.float32(0.95))
    syllabus = jax.tree.map(jax.numpy.asarray, syllabus)

    own = {name: reference.layers(weights) for name, weights in agent.items()}
    see, say, hear, draw = (own[name] for name in learner.networks)
    images, signals = np.stack([epoch_order(syllabus, 0, copy, 2) for copy in range(2)], 1)
    losses = np.zeros((4, 2))
    for epoch, iteration in np.ndindex(2, 2):
        rate, x, s = 5 * 0.95**epoch, rows[images[:, iteration]], reference.bits(signals[:, iteration], 7)
        losses[0, epoch] += reference.sgd_step(see + say, x[0], s[0], rate)
        losses[1, epoch] += reference.sgd_step(hear + draw, s[1], x[1], rate)
        for image in rows[autoencoder_draws(syllabus, epoch, iteration, 15).meanings]:
            losses[2, epoch] += reference.sgd_step(see + draw, image, image, rate)
            thought = reference.sigmoid(reference.logits(see, image))
            losses[3, epoch] += reference.sgd_step(say + hear, thought, thought, rate)

    tuned = tracing.call_afresh(one_at_a_time(learner.train), agent, syllabus)
    for trained, log in (tuned, *train_plainly(learner, [(agent, syllabus)])):
        assert_close({name: reference.layers(weights) for name, weights in trained.items()}, own, 2e-5)
        np.testing.assert_allclose(log, losses / [[2], [2], [30], [30]], rtol=1e-4)


def test_the_tutor_names_400_distinct_images_of_40_glyphs_and_at_first_at_random():
    model = ilm.ImageModel()
    taught = np.array(model.choose_meanings(KEY))[:400]
    observed = np.array(model.choose_observations(KEY, taught))[:1200]
    assert (len(set(taught)), len(set(observed))) == (400, 1200)
    assert min(*taught, *observed) >= 128 and max(*taught, *observed) < 128 * 101
    assert (len(set((taught - 128) // 100)), len(set((observed - 128) // 100))) == (40, 128)
    assert len(set(np.array(model.signals(model.init(KEY), taught))[0])) > 300


def test_draws_are_even_over_the_images_of_meanings_with_unequal_numbers():
    data = ilm.Images(np.zeros((10, 2)), [0, 0, 1, 1, 1, 2, 2, 2, 2, 2])
    model, keys = ilm.ImageModel(images=data, bottleneck=2, pairs=4), jax.random.split(KEY, 3000)
    taught = np.array(ilm.jit(jax.vmap(model.choose_meanings))(keys))
    assert all(len(set(row)) == 4 for row in taught)
    # Each meaning is drawn with either other one, each a third of the time.
    pooled = {2: (5, 7), 3: (5, 8), 5: (7, 8)}
    expected = [sum(4 / size for size in pooled[count]) / 3 for count in data.counts.repeat(data.counts)]
    np.testing.assert_allclose(np.bincount(taught.ravel())[3:] / 3000, expected, atol=0.03)

    common = model.replace(frequencies=[3, 0, 1], auto_size=4096)
    seen = np.bincount(common.choose_observations(KEY, taught[0]), minlength=13)[3:] / 4096
    np.testing.assert_allclose(seen, [3 / 8] * 2 + [0] * 3 + [1 / 20] * 5, atol=0.025)


def test_a_given_first_language_names_every_example_of_a_meaning_alike():
    data, language = ilm.Images(*CUBE), ilm.Language([5, 1, 7, 0, 2, 2, 3, 6])
    model = ilm.ImageModel(images=data, initial=language, pairs=5)
    said = model.signals(model.init(KEY), np.arange(8, 56))
    np.testing.assert_array_equal(said[0], language.signals.repeat(6))


def test_the_authors_score_is_the_best_choice_of_seven_words():
    def plainly(bits):
        bits = np.where(bits.mean(0) > 0.5, 1 - bits, bits)
        return max(
            sum(1 / total for total in (*some.sum(0), *some.sum(1)) if total) / 14
            for some in (bits[:, choice] for choice in itertools.combinations(range(bits.shape[1]), 7))
        )

    matrices = np.random.default_rng(0).integers(2, size=(20, 7, 10))
    scores = segments.segment_compositionality(jax.numpy.asarray(matrices))
    np.testing.assert_allclose(scores, list(map(plainly, matrices)), rtol=1e-6)
    assert segments.segment_compositionality(1 - np.eye(7, 12)[:, ::-1]) == 1
    assert list(map(segments.random_score, (7, 10, 12))) == pytest.approx([0.46, 0.57, 0.61], abs=0.008)


@pytest.mark.tuned
@pytest.mark.slow
def test_the_first_two_generations_agree_with_the_authors():
    """Means and standard deviations over ten replicates, from Lee, Bullock and Houghton's data."""
    result = simulate(ilm.ImageModel(), replicates=4, generations=2)
    losses = {
        ("encoder", 1, 15): (0.2692, 0.0077),
        ("decoder", 1, 1): (0.0886, 0.0016),
        ("decoder", 1, 15): (0.1206, 0.0032),
        ("encoder", 2, 15): (0.0422, 0.0076),
        ("decoder", 2, 15): (0.0346, 0.004),
        ("image_autoencoder", 2, 1): (0.0711, 0.0029),
        ("image_autoencoder", 2, 15): (0.0178, 0.0033),
        ("word_autoencoder", 2, 1): (0.0179, 0.004),
    }
    for (network, generation, epoch), published in losses.items():
        ours = result["loss"].sel(network=network, generation=generation, epoch=epoch)
        assert_agrees(ours, *published, replicates=10, slack=0.003)
    last = result.sel(generation=2)
    assert_agrees(last["raw_expressivity"], 0.6422, 0.1649, replicates=10)
    assert_agrees(last["raw_stability"], 0.343, 0.0822, replicates=10)

    lit = ilm.ImageModel().meaning_space.data.rows[2 ** np.arange(7)]
    raw = segments.segment_compositionality(speak_in_numpy(ilm.last_agent(result), lit).astype(int))
    assert last["segment_compositionality"][0] == pytest.approx((raw - 0.57) / 0.43, abs=0.02)


@pytest.mark.tuned
@pytest.mark.slow
def test_a_program_takes_the_data_as_one_input_for_all_its_lineages(monkeypatch):
    compiled, compile_it = [], tracing.Program.compile
    monkeypatch.setattr(
        tracing.Program, "compile", lambda *given: compiled.append(given[0]) or compile_it(*given)
    )
    data = ilm.Images(np.random.default_rng(0).random((4001, 100)), np.arange(4001) % 6)
    simulate(ilm.ImageModel(images=data, **SMALL | {"hidden": 100}, agents=2), replicates=2, generations=1)
    # The chain's program and the naive baseline's share one copy.
    (first,), (second,) = (program._constants.values() for program in compiled)
    assert first is second and first.shape == (4007, 100)
    for text in (program._run.as_text() for program in compiled):
        assert not re.search(r",4007,100\]|\[4007,100\]\S* (constant|copy|fusion)", text)


@pytest.mark.slow
def test_a_users_file_runs_from_the_command_line_and_outlives_its_path(tmp_path):
    path, out = tmp_path / "own.npz", tmp_path / "run"
    np.savez(path, images=CUBE[0], facts=CUBE[1])
    flags = ["run", "--model=image", "--replicates=2", "--generations=2", "--keep_languages", f"--out={out}"]
    flags += [f"--{name}={value}" for name, value in SMALL.items()]
    finish(start(*flags, f"--images={path}"))
    assert f"--images={path}" in (out / "flags.txt").read_text()
    moved = path.rename(tmp_path / "moved.npz")
    np.savez(path, images=CUBE[0] * 0.99, facts=CUBE[1])
    assert "--images" in finish(start(*flags, f"--images={path}"), 1)
    finish(start(*flags, f"--images={moved}"))
    path.unlink()
    moved.unlink()

    result = ilm.load(out)
    agent, language = ilm.last_agent(result), ilm.last_language(result)
    means = np.array([CUBE[0][(CUBE[1] == facts).all(1)].mean(0) for facts in np.ndindex(2, 2, 2)]).reshape(
        8, -1
    )
    assert language == ilm.Language(speak_in_numpy(agent, means)) == ilm.language_at(result, generation=2)
    heard = reference.bits(ilm.language_at(result, generation=1).signals, 4)
    nearest = np.square(draw_in_numpy(agent, heard)[:, None] - means).sum(2).argmin(1)
    assert result["intelligibility"].sel(replicate=0, generation=2) == (nearest == np.arange(8)).mean()
    assert (result["taught"].sel(generation=2).sum("meaning") == 12).all()
    finish(start("plot", out, "--kind=images"))
    assert (out / "images.png").exists()


@pytest.mark.tuned
@pytest.mark.slow
def test_a_scan_of_communities_resumes_and_each_lineage_is_as_it_is_alone(tmp_path):
    model, sweep = ilm.ImageModel(images=ilm.Images(*CUBE), agents=2, **SMALL), {"pairs": [12, 20]}
    simulate(model, sweep, replicates=2, generations=1, out=tmp_path)
    # Equal data are the same run, wherever they come from.
    scan = simulate(model.replace(images=ilm.Images(*CUBE)), sweep, replicates=2, generations=3, out=tmp_path)
    assert_same_numbers(scan.sel(pairs=12, replicate=[0]), simulate(model, replicates=1, generations=3))
    assert scan["agreement_within"].notnull().all()


class Convolution(nn.Module):
    @nn.compact
    def __call__(self, x):
        return nn.Dense(4)(nn.tanh(nn.Conv(3, (2, 2))(x.reshape(2, 4, 1))).ravel())


@pytest.mark.parametrize("own", [{}, {"image_encoder": Convolution()}], ids=["library", "own module"])
@pytest.mark.slow
def test_missing_combinations_are_measured_and_drawn_but_make_no_whole_language(own, tmp_path):
    model = ilm.ImageModel(images=ilm.Images(*RAGGED), keep_languages=True, **SMALL, **own)
    simulate(model, replicates=1, generations=2, out=tmp_path)
    result = ilm.load(tmp_path)
    agent, last = ilm.last_agent(result), result.sel(replicate=0, generation=2)
    signals = ilm.encode(agent, np.arange(5))
    np.testing.assert_array_equal(signals, last["language"][0])
    assert last["raw_expressivity"] == np.float32(len(set(signals)) / 5)
    assert ilm.settling(result).sizes["fact"] == 2
    for whole in (ilm.last_language, lambda result: ilm.language_at(result, generation=1)):
        with pytest.raises(ilm.LanguageError, match=r"3\^2 combinations.* only 5"):
            whole(result)
    dispatch(["export", str(tmp_path), f"--out={tmp_path}/language.csv"])
    rows = np.loadtxt(tmp_path / "language.csv", int, delimiter=",", skiprows=1)
    np.testing.assert_array_equal(rows, np.hstack([model.images.facts, reference.bits(signals, 4)]))

    seen, drawn = np.reshape(ilm.plot(result, "images").subfigs[0].axes, (2, -1))
    for top, bottom in zip(seen, drawn, strict=True):
        assert np.abs(RAGGED[0] - top.images[0].get_array()).max((1, 2)).min() < 1e-6
        expected = draw_in_numpy(agent, np.array(list(bottom.get_title()), float))
        np.testing.assert_allclose(bottom.images[0].get_array().ravel(), expected, atol=1e-5)
    np.testing.assert_array_equal(images_of(last).facts, model.images.facts)


def test_a_words_picture_is_what_setting_it_changes():
    pictures = np.random.default_rng(0).random((3, 5))
    effects = word_effects(lambda words: words @ pictures, np.array([[0, 1, 1], [1, 1, 0]]), 2)
    np.testing.assert_allclose(effects, pictures[None])


def test_data_of_any_kind_and_order_give_the_same_meanings():
    images, facts = RAGGED
    levels = np.rint(images * 255).astype(np.uint8)
    names = np.array([["circle", "square", "star"], ["blue", "red", ""]])[[0, 1], facts]
    mixed = np.array([names[:, 0], 10 * facts[:, 1] - 3], object).T
    plain = ilm.Images(levels / np.float32(255), facts)
    assert plain == ilm.Images(levels, names) == ilm.Images(levels, mixed) != ilm.Images(images, facts)
    assert plain == ilm.Images(levels, np.rec.fromarrays([names[:, 0], facts[:, 1] / 2]))
    np.testing.assert_allclose(plain.prototypes[3], levels[(facts == (2, 0)).all(1)].mean(0) / 255, atol=1e-7)
    given = np.eye(4)[plain.facts]
    np.testing.assert_array_equal(ilm.Images(levels, facts, given).prototypes, given)


def with_nan(array, place):
    array = np.array(array, float)
    array[place] = np.nan
    return array


class Tripwire:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"facts": None, "labels": CUBE[1]}, "holds images, labels, but no array called facts"),
        ({"facts": CUBE[1][1:]}, r"48 images.*\(47, 3\)"),
        ({"images": with_nan(CUBE[0], (7, 1, 1))}, r"images\[7\] holds a NaN"),
        ({"facts": with_nan(CUBE[1], (9, 0))}, r"facts\[9\] holds a NaN"),
        ({"images": CUBE[0] * 255}, "scale them"),
        ({"images": CUBE[0][:0]}, r"shape \(0, 3, 4\)"),
        ({"facts": CUBE[1] * [1, 0, 1]}, r"facts\[:, 1\] takes 1 value"),
        ({"prototypes": CUBE[0][:7]}, r"\(8, 3, 4\) is needed"),
        ({"facts": np.array([Tripwire()] * 48)}, "never unpickled"),
    ],
)
def test_a_bad_file_is_refused_with_the_cause(changes, words, tmp_path):
    arrays = {"images": CUBE[0], "facts": CUBE[1], **changes}
    np.savez(tmp_path / "bad.npz", **{name: array for name, array in arrays.items() if array is not None})
    with pytest.raises(ilm.SettingError, match=f"bad.npz: .*{words}"):
        ilm.read_images(tmp_path / "bad.npz")


def test_a_file_that_is_missing_or_no_archive_is_refused(tmp_path):
    with pytest.raises(ilm.SettingError, match="No such file"):
        ilm.read_images(tmp_path / "own.npz")
    (tmp_path / "own.npz").write_bytes(pickle.dumps(Tripwire()))
    with pytest.raises(ilm.SettingError, match=r"not a whole \.npz file"):
        ilm.read_images(tmp_path / "own.npz")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"images": ilm.Images(*CUBE)}, r"too few examples.*`pairs=12`"),
        ({"images": ilm.Images(*CUBE), "shift": 1}, "`shift` makes the glyphs noisy"),
        ({"images": "own.npz"}, "read_images"),
        ({"n": 8}, "use 7"),
        ({"bottleneck": 129}, "1 to 128"),
        ({"auto_size": 12801}, "1 to 12800"),
        ({"dimming": -1}, "dimming"),
        ({"encoder": ilm.MLP(3, 10)}, "image_encoder"),
        (
            {"image_encoder": ilm.MLP(3, 10), "image_decoder": ilm.MLP(3, 784), "hidden": 9},
            "would do nothing",
        ),
        ({"images": ilm.Images(*RAGGED), "initial": ilm.Language(range(9), values=3)}, "lack some"),
    ],
)
def test_a_setting_that_makes_no_sense_is_refused(settings, words):
    with pytest.raises(ilm.SettingError, match=words):
        ilm.ImageModel(**settings).resolve()


def test_pairs_cannot_outgrow_their_arrays_inside_a_run():
    with pytest.raises(ilm.SettingError, match=r"`pairs`.*from 1 to 512"):
        prepared(ilm.ImageModel()).replace(pairs=600)


def test_the_rate_decays_only_where_there_is_a_rate():
    assert ilm.ImageModel().resolve().resolve().rate_decay == 0.95
    assert ilm.ImageModel(optimizer=optax.adam(0.01)).resolve().resolve().rate_decay is None
