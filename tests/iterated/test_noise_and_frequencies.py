"""A noisy channel, and meanings that come up unequally often."""

import jax
import numpy as np
import pytest
import reference
from scipy.stats import chisquare
from support import assert_agrees, assert_same_numbers, simulate

import ilm_jax as ilm
from ilm_jax.iterated.spaces import strings
from ilm_jax.iterated.variants.frequencies import Frequencies, Zipf

KEY = jax.random.key(0)
DRAWS = 400_000


@pytest.mark.parametrize("alphabet", [2, 5])
def test_each_word_is_misheard_alone_as_any_other_symbol(alphabet):
    space, said = strings(2, alphabet), 1
    heard = jax.jit(space.misheard)(KEY, np.full(DRAWS, said, np.uint32), 0.3)
    kept = reference.digits(np.arange(space.size), 2, alphabet) == reference.digits(said, 2, alphabet)
    expected = np.where(kept, 0.7, 0.3 / (alphabet - 1)).prod(1)
    assert chisquare(np.bincount(heard), DRAWS * expected).pvalue > 0.001


@pytest.mark.parametrize(
    ("size", "exponent"), [(5, 1), (256, 1), (256, 2.5), (3**7, 0.3), (2**22, 1.1), (10**6 + 1, 0.01)]
)
def test_zipfs_law_is_followed_from_the_commonest_meaning_to_the_rarest(size, exponent):
    drawn = np.asarray(jax.jit(lambda exponent: Zipf(size, exponent).draw(KEY, DRAWS))(exponent))
    weights = np.arange(1, size + 1) ** -float(exponent)
    assert drawn.max() < size
    by_rank = np.searchsorted(np.unique(np.geomspace(1, size, 60).astype(int))[:-1], np.arange(size), "right")
    for cell in (by_rank, np.arange(size) % 64):
        expected = DRAWS * np.bincount(cell, weights) / weights.sum()
        assert chisquare(np.bincount(cell[drawn], minlength=len(expected)), expected).pvalue > 0.001


def test_every_bit_of_a_32_bit_meaning_is_drawn_and_a_steep_law_gives_only_the_first():
    draw = jax.jit(lambda exponent: Zipf(2**32, exponent).draw(KEY, 20_000))
    np.testing.assert_allclose(reference.bits(draw(1e-9), 32).mean(0), 0.5, atol=0.015)
    assert not draw(100.0).any()


def test_a_users_frequencies_are_followed_and_a_weight_of_0_is_never_drawn():
    weights = np.array([0, 3e300, 0, 1e300, 4e300, 0])
    counts = np.bincount(Frequencies(weights).draw(KEY, DRAWS), minlength=6)
    assert not counts[weights == 0].any()
    assert chisquare(counts[weights > 0], DRAWS * np.array([3, 1, 4]) / 8).pvalue > 0.001


@pytest.mark.tuned
@pytest.mark.slow
def test_a_point_is_the_same_alone_and_in_a_scan_and_the_plain_one_is_the_plain_chain():
    model, options = (
        ilm.SemiSupervised(n=6, epochs=3, autoencoder="both"),
        {"replicates": 3, "generations": 3},
    )
    scan = simulate(model, {"noise": [0, 0.2], "zipf": [0, 1], "bottleneck": [12, 40]}, **options)
    for point in ({"noise": 0, "zipf": 0}, {"noise": 0.2, "zipf": 1}):
        alone = simulate(model.replace(bottleneck=12, **point), **options)
        names = ["loss", "raw_stability", "compositionality", "intelligibility"]
        assert_same_numbers(scan.sel(bottleneck=12, **point)[names], alone[names])
    assert len(np.unique(scan["loss"][..., 0, 1, 0, 0])) == 8


@pytest.mark.parametrize(
    ("settings", "figures"),
    [
        ({"noise": 0.15}, {3: [(0.767, 0.153), (0.444, 0.224)], 10: [(0.895, 0.12), (0.78, 0.208)]}),
        ({"zipf": 1}, {3: [(0.43, 0.084), (0.245, 0.114)], 10: [(0.57, 0.127), (0.508, 0.151)]}),
    ],
)
@pytest.mark.slow
def test_chains_agree_with_an_independent_implementation(settings, figures):
    result = simulate(
        ilm.SemiSupervised(bottleneck=72, keep_languages=True, **settings), replicates=64, generations=10
    )
    for generation, both in figures.items():
        for name, (mean, sd) in zip(("raw_expressivity", "raw_stability"), both, strict=True):
            assert_agrees(result[name].sel(generation=generation), mean, sd, 128)
    if "zipf" in settings:
        stability = result["meaning_stability"].sel(generation=10)
        assert_agrees(stability[:, :8].mean("meaning"), 0.96, 0.07, 128)
        assert_agrees(stability[:, 128:].mean("meaning"), 0.39, 0.2, 128)


@pytest.mark.slow
def test_a_plain_run_extends_to_noise_and_skew(tmp_path):
    model, sweep = ilm.OneWay(n=4, epochs=2), {"noise": [0, 0.1], "zipf": [0, 1]}
    simulate(model, out=tmp_path, replicates=2, generations=1)
    extended, fresh = (
        simulate(model, sweep, out=out, replicates=2, generations=2) for out in (tmp_path, None)
    )
    assert_same_numbers(extended.drop_vars("weighted_stability"), fresh.drop_vars("weighted_stability"))
    assert_same_numbers(
        extended["weighted_stability"].sel(generation=2), fresh["weighted_stability"].sel(generation=2)
    )


@pytest.mark.parametrize("sample", [0, 256])
@pytest.mark.parametrize("setting", ["zipf", "frequencies"])
@pytest.mark.slow
def test_weighted_stability_weighs_meanings_by_how_often_they_come_up(setting, sample):
    weights = np.arange(1, 257) ** -1.5
    skew = {"zipf": 1.5} if setting == "zipf" else {"frequencies": 7 * weights}
    result = simulate(
        ilm.Obverter(bottleneck=300, epochs=5, measure_sample=sample, **skew), replicates=1, generations=1
    )
    same = ilm.last_language(result).signals == ilm.language_of(ilm.last_tutor(result)).signals
    expected = np.average(same, weights=weights)
    assert result["weighted_stability"][0, 1].item() == pytest.approx(expected, abs=0.1 if sample else 1e-6)
    assert result["raw_stability"][0, 1] == same.mean() < expected - 0.2


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"noise": 1.5}, "at most 1"),
        ({"zipf": -1}, "at least 0"),
        ({"frequencies": [1, -1, 1, 1]}, "negative for meaning 1"),
        ({"frequencies": [1, 1, None, 1]}, "missing or infinite for meaning 2"),
        ({"frequencies": [0] * 4}, "all zero"),
        ({"frequencies": [1] * 3}, "has 3 numbers.* 4 meanings"),
        ({"frequencies": "words.csv"}, "read_frequencies"),
        ({"frequencies": [1] * 4, "zipf": 1}, "only one"),
        ({"bottleneck": 5}, "from 1 to 4"),
    ],
)
def test_what_is_impossible_is_refused_with_its_cause(settings, words):
    with pytest.raises(ilm.SettingError, match=words):
        simulate(ilm.OneWay(n=2, **settings))


@pytest.mark.parametrize(
    "text",
    [
        "4\n0.5\n0\n2\n",
        "\ufeff4\r\n0,5\r\n0\r\n2\r\n\r\n",
        "4, 0.5, 0, 2\n",
        "Counts from the corpus\n\nFrequency\n4\n0.5\n0\n2\n",
        "weight;meaning\n2;11\n4;00\n0;10\n0,5;01\n",
        "meaning,signal,count\n3,a,2\n0,b,4\n2,c,0\n1,d,0.5\n",
        "fact1\tfact2\tfreq\n1\t1\t2\n1\t0\t0\n0\t1\t.5\n0\t0\t4\n",
    ],
)
def test_files_as_people_save_them_give_the_same_frequencies(text, tmp_path):
    (tmp_path / "use.csv").write_bytes(text.encode())
    assert ilm.read_frequencies(tmp_path / "use.csv").table.tolist() == [4, 0.5, 0, 2]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("4\n-1\n", "line 2 has a negative"),
        ("4\nNA\n", "line 2: .* not a number"),
        ("meaning,frequency\n00,1\n01,\n10,1\n11,1\n", "line 3 has no frequency"),
        ("meaning,frequency\n00,1\n10,1\n11,1\n", "meaning 01 is missing"),
        ("meaning;frequency\n0;7,5\n1;1.200\n", "line 3: .* thousands point"),
        ("meaning,size\n0,1\n1,1\n", "no column is named 'frequency'"),
    ],
)
def test_a_bad_file_gets_a_message_with_its_line(text, words, tmp_path):
    (tmp_path / "use.csv").write_text(text)
    with pytest.raises(ilm.LanguageError, match=words):
        ilm.read_frequencies(tmp_path / "use.csv")


def test_an_array_file_is_read_and_never_unpickled(tmp_path):
    np.save(tmp_path / "use.npy", [3, 1])
    assert ilm.read_frequencies(tmp_path / "use.npy").table.tolist() == [3, 1]
    np.save(tmp_path / "use.npy", np.array([3, None]))
    with pytest.raises(ilm.LanguageError, match="not an array of numbers"):
        ilm.read_frequencies(tmp_path / "use.npy")
