"""Scoring experimenters' tables, against plain Python and SciPy."""

import csv
import io
import itertools
import unicodedata
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import python

import ilm_jax as ilm
from ilm_jax.cli.main import dispatch

COLUMNS = {"meaning": "Shape,Angle:circular,Size:numeric", "signal": "Word"}
FLAGS = [f"--{name}={value}" for name, value in COLUMNS.items()]


def levenshtein(one, other):
    above = list(range(len(other) + 1))
    for i, a in enumerate(one, 1):
        row = [i]
        for j, b in enumerate(other):
            row.append(min(row[-1] + 1, above[j + 1] + 1, above[j] + (a != b)))
        above = row
    return above[-1]


DISTANCES = {
    "edit": lambda a, b: levenshtein(a, b) / max(len(a), len(b)),
    "raw_edit": levenshtein,
    "hamming": lambda a, b: sum(x != y for x, y in zip(a, b, strict=True)),
}


def experiment(ragged=True):
    """Two chains, whose words grow more regular. The second chain's sizes span more."""
    rng = np.random.default_rng(0)
    rows = []
    for chain, generation, shape, angle in itertools.product("AB", (1, 2, 10), "xyz", (10, 130, 340)):
        regular = [shape, "aeiou"[angle % 7 % 5], "n"]
        letters = [
            rng.choice(list("ké")) if rng.random() < 0.7 / generation else letter for letter in regular
        ]
        word = "".join(letters) + "la" * (ragged and rng.random() < 0.3)
        rows.append((chain, generation, shape, angle, angle % 4 * (0.75 if chain == "A" else 4), word))
    return pd.DataFrame(rows, columns=["Chain", "Generation", "Shape", "Angle", "Size", "Word"])


def meaning_distance(a, b, size_range):
    turn = abs(a.Angle - b.Angle)
    return round((a.Shape != b.Shape) + min(turn, 360 - turn) / 180 + abs(a.Size - b.Size) / size_range, 9)


def words_table(*words):
    return pd.DataFrame({"a": np.arange(len(words)) // 2, "b": np.arange(len(words)) % 2, "word": words})


def entropy(*columns):
    return stats.entropy(list(Counter(zip(*columns, strict=True)).values()))


@pytest.fixture
def printed(tmp_path, capsys, monkeypatch):
    """What `score` prints for a file of this text."""
    monkeypatch.chdir(tmp_path)

    def run(text, *flags):
        (tmp_path / "words.csv").write_bytes(text.encode())
        dispatch(["score", "words.csv", *flags])
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("correlation", ["spearman", "pearson"])
@pytest.mark.parametrize("distance", DISTANCES)
def test_each_groups_measures_match_their_definitions(distance, correlation):
    table, apart = experiment(ragged=distance != "hamming"), DISTANCES[distance]
    scores = ilm.score(
        table, **COLUMNS, by="Chain", along="Generation", distance=distance, correlation=correlation
    )
    groups = dict(list(table.groupby(["Chain", "Generation"])))
    assert list(zip(scores["Chain"], scores["Generation"], strict=True)) == list(groups)
    for row in scores.itertuples():
        group = groups[row.Chain, row.Generation]
        pairs = list(itertools.combinations(group.itertuples(), 2))
        expected = getattr(stats, f"{correlation}r")(
            [meaning_distance(a, b, np.ptp(table["Size"])) for a, b in pairs],
            [apart(a.Word, b.Word) for a, b in pairs],
        )
        assert row.topographic_similarity == pytest.approx(expected.statistic, abs=1e-8)
        assert (row.size, row.blank, row.expressivity) == (9, 0, group["Word"].nunique() / 9)
        if row.Generation == 1:
            assert np.isnan([row.stability, row.transmission_error]).all()
            continue
        both = list(zip(groups[row.Chain, {2: 1, 10: 2}[row.Generation]]["Word"], group["Word"], strict=True))
        assert row.stability == np.mean([a == b for a, b in both])
        assert row.transmission_error == pytest.approx(np.mean([apart(a, b) for a, b in both]))


def test_distances_that_differ_only_by_rounding_are_tied():
    table = experiment().assign(Size=np.arange(54) % 11)
    pairs = list(itertools.combinations(table.itertuples(), 2))
    expected = stats.spearmanr(
        [abs(a.Size - b.Size) for a, b in pairs], [DISTANCES["edit"](a.Word, b.Word) for a, b in pairs]
    )
    scores = ilm.score(table.assign(Size=table["Size"] / 10), "Size:numeric", "Word")
    assert scores["topographic_similarity"].item() == pytest.approx(expected.statistic, abs=1e-12)


def mean_gap(features, table):
    gaps = []
    for word in (feature for feature in features if len(set(feature)) > 1):
        told = sorted(
            entropy(word) + entropy(table[f]) - entropy(word, table[f]) for f in ("Shape", "Angle", "Size")
        )
        gaps.append((told[-1] - told[-2]) / entropy(word))
    return np.mean(gaps)


@pytest.mark.parametrize("ragged", [True, False])
def test_each_groups_disentanglements_match_their_definitions(ragged):
    table = experiment(ragged).sample(45, random_state=0).assign(Size=np.arange(45) % 4)
    table.loc[table["Generation"] == 2, "Word"] = table["Word"].str[:3]
    scores = ilm.score(table, **COLUMNS, by="Chain,Generation")
    for row, (_, group) in zip(scores.itertuples(), table.groupby(["Chain", "Generation"]), strict=True):
        words = group["Word"].tolist()
        counts = [[word.count(letter) for word in words] for letter in set("".join(words))]
        assert row.bag_of_symbols_disentanglement == pytest.approx(mean_gap(counts, group))
        expected = mean_gap(zip(*words, strict=True), group) if len(set(map(len, words))) == 1 else np.nan
        assert row.positional_disentanglement == pytest.approx(expected, nan_ok=True)


def test_a_language_of_free_word_order_is_disentangled_only_as_a_bag():
    rows = [[a, 3 + b][:: 1 if (a + b) % 2 else -1] for a in range(3) for b in range(3)]
    language = ilm.Language(rows, values=3, alphabet=6)
    assert ilm.bag_of_symbols_disentanglement(language) == pytest.approx(1)
    assert ilm.positional_disentanglement(language) < 0.2


def test_with_one_fact_disentanglement_is_undefined(capsys):
    table = words_table("zok", "fen", "bau", "rix").assign(item=list("pqrs"), same="x")
    for meaning in ("item", "item,same"):
        assert ilm.score(table, meaning, "word").filter(like="disentanglement").isna().all(axis=None)
    assert "all meanings are equally far apart" in capsys.readouterr().err
    assert np.isnan(
        [ilm.positional_disentanglement([1, 0]), ilm.bag_of_symbols_disentanglement([1, 0])]
    ).all()


@pytest.mark.parametrize("kept", [2**23, 0])
def test_the_mantel_test_approaches_the_exact_one(kept, monkeypatch):
    monkeypatch.setattr("ilm_jax.languages.structure._MOST_PLACES_KEPT", kept)
    monkeypatch.setattr("ilm_jax.languages.structure._AT_ONCE", 24)
    table = words_table("ka", "kil", "ma", "mu", "po", "ka")
    meanings = [sum(a != b) for a, b in itertools.combinations(table[["a", "b"]].values, 2)]
    every = np.array(
        [
            np.corrcoef(meanings, [DISTANCES["edit"](*pair) for pair in itertools.combinations(words, 2)])[
                0, 1
            ]
            for words in itertools.permutations(table["word"])
        ]
    )
    scores = ilm.score(table, "a,b", "word", correlation="pearson", permutations=20_000).iloc[0]
    assert scores["mantel_z"] == pytest.approx((every[0] - every.mean()) / every.std(), abs=0.04)
    assert scores["mantel_p"] == pytest.approx((every >= every[0] - 1e-9).mean(), abs=0.01)


def test_the_mantel_test_follows_the_seed_and_not_the_other_groups():
    table = experiment()
    every, other_seed = (ilm.score(table, "Shape,Angle", "Word", by="Chain", seed=seed) for seed in (0, 1))
    alone = ilm.score(table[table["Chain"] == "B"], "Shape,Angle", "Word")
    assert alone["mantel_z"].item() == every["mantel_z"][1] != other_seed["mantel_z"][1]


def test_a_large_group_is_estimated_from_sampled_pairs():
    small = experiment().query("Generation == 2")
    pairs = list(itertools.product(small.itertuples(), repeat=2))
    expected = stats.spearmanr(
        [meaning_distance(a, b, np.ptp(small["Size"])) for a, b in pairs],
        [DISTANCES["edit"](a.Word, b.Word) for a, b in pairs],
    )
    scores = ilm.score(pd.concat([small] * 300), **COLUMNS, permutations=9).iloc[0]
    assert scores["topographic_similarity"] == pytest.approx(expected.statistic, abs=0.005)
    assert (scores["size"], scores["mantel_p"]) == (5400, 0.1)


def test_the_users_own_distances_are_used():
    table = experiment().query("Chain == 'A'")
    scores = ilm.score(
        table,
        "Shape,Angle",
        "Word",
        along="Generation",
        distance=lambda a, b: abs(len(a) - len(b)) + (a[0] != b[0]) / 2,
        meaning_distance=lambda a, b: abs(a[1] - b[1]),
    ).iloc[-1]
    before, last = (list(table[table["Generation"] == time].itertuples()) for time in (2, 10))

    def apart(a, b):
        return abs(len(a.Word) - len(b.Word)) + (a.Word[0] != b.Word[0]) / 2

    pairs = list(itertools.combinations(last, 2))
    expected = stats.spearmanr([abs(a.Angle - b.Angle) for a, b in pairs], [apart(*pair) for pair in pairs])
    assert scores["topographic_similarity"] == pytest.approx(expected.statistic)
    assert scores["transmission_error"] == pytest.approx(np.mean(list(map(apart, before, last))))


def test_columns_or_lists_of_symbols_score_as_letters_do():
    table = experiment()
    symbols = [[f"<{letter}>" for letter in word] for word in table["Word"]]
    table = table.join(pd.DataFrame([dict(enumerate(row)) for row in symbols])).assign(lists=symbols)
    expected = ilm.score(table, "Shape,Angle", "Word", by="Chain", along="Generation")
    for signal in (range(5), "lists"):
        pd.testing.assert_frame_equal(
            ilm.score(table, "Shape,Angle", signal, by="Chain", along="Generation"), expected
        )


def test_a_simulated_language_scores_as_its_table_does(tmp_path):
    rng = np.random.default_rng(0)
    first, second = (ilm.Language(np.where(rng.random(32) < 0.3, 5, np.arange(32))) for _ in range(2))
    scores = ilm.score(second)
    for name in ("expressivity", "topographic_similarity", "positional_disentanglement"):
        assert scores[name].item() == pytest.approx(getattr(ilm, name)(second), abs=1e-6)
    chain = pd.concat({0: first.to_frame(), 1: second.to_frame()}, names=["generation"])
    along = ilm.score(chain, along="generation")
    np.testing.assert_allclose(along[scores.columns][1:], scores)
    assert along["stability"][1] == ilm.stability(first, second)
    ilm.write_language(second, tmp_path / "bits.csv")
    pd.testing.assert_frame_equal(ilm.score(tmp_path / "bits.csv"), scores)


@pytest.mark.parametrize("n", [5, 13])
def test_there_is_one_mantel_test(n):
    language = ilm.Language(np.random.default_rng(0).permutation(2**n))
    scores = ilm.score(language, permutations=49, seed=3).iloc[0]
    assert ilm.mantel_test(language, 49, 3) == (scores["topographic_similarity"], scores["mantel_p"])
    assert ilm.topographic_similarity(language, 3) == scores["topographic_similarity"]


def test_a_perfect_many_valued_language_scores_1():
    language = ilm.Language([[11 - b, a + 5] for a in range(3) for b in range(3)], values=3, alphabet=12)
    scores = ilm.score(language)[["expressivity", "topographic_similarity", "positional_disentanglement"]]
    np.testing.assert_allclose(scores, 1)


def test_blank_responses_are_counted_and_left_out():
    table = experiment().query("Chain == 'A' and Generation < 10")
    blanked = table.assign(Word=table["Word"].mask(table.index == 2).mask(table.index == 13, " "))
    scores, expected = (
        ilm.score(rows, **COLUMNS, along="Generation") for rows in (blanked, table.drop([2, 13]))
    )
    assert scores[["size", "blank", "compared"]].values.tolist() == [[8, 1, 0], [8, 1, 7]]
    pd.testing.assert_frame_equal(scores, expected.assign(blank=1))


@pytest.mark.parametrize(
    ("words", "expressivity"), [(["ka"] * 4, 0.25), (["ka"], 1), (["ka", None, "ka"], 0.5), ([None] * 3, 0)]
)
def test_a_group_with_no_structure_to_measure_has_documented_values(words, expressivity):
    scores = ilm.score(words_table(*words), "a,b", "word").iloc[0]
    assert scores["expressivity":].tolist() == [expressivity, 0, 0, 1, 0, 0]


def test_words_stay_text(tmp_path):
    words = ["NA", "nan", "null", "007", "7", "1e3", "1000", "None"]
    words_table(*words).to_csv(tmp_path / "words.csv", index=False)
    heard = set()
    scores = ilm.score(
        tmp_path / "words.csv", "a,b", "word", missing="none", distance=lambda a, b: heard.update((a, b)) or 1
    )
    assert heard == set(words)
    assert scores[["size", "blank", "expressivity"]].values.tolist() == [[8, 0, 1]]


def test_generations_that_are_names_have_a_natural_or_a_given_order(capsys):
    table = experiment().query("Chain == 'A'")
    expected = ilm.score(table, **COLUMNS, along="Generation")["stability"]
    stages = pd.Categorical(
        table["Generation"].map({1: "pre", 2: "mid", 10: "end"}), ["pre", "mid", "end"], True
    )
    for names in ("g" + table["Generation"].astype(str), stages, table["Generation"] / 8 - 1):
        scores = ilm.score(table.assign(Generation=names), **COLUMNS, along="Generation")
        pd.testing.assert_series_equal(scores["stability"], expected)
        assert ilm.plot_scores(scores).axes[0].lines[0].get_xdata().argsort().tolist() == [0, 1, 2]
    assert not capsys.readouterr().err
    ilm.score(table.assign(Generation=list(stages)), **COLUMNS, along="Generation")
    assert "alphabetical: end, mid, pre" in capsys.readouterr().err


CLEAN = experiment().to_csv(index=False, lineterminator="\n")


@pytest.mark.parametrize(
    "text",
    [
        *(CLEAN.replace(",", separator) for separator in ";\t| "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace("Shape,Angle", "SHAPE , angle").replace("\n", "\r\n,,\r\n"),
        "\ufeffWord by Shape Angle Size Chain Generation\n\n" + CLEAN,
        experiment().sample(frac=1, random_state=0).to_csv(),
        unicodedata.normalize("NFD", CLEAN[:400]) + CLEAN[400:],
        CLEAN.replace("A,2,x,10,", "A,2.0,x,370,"),
    ],
    ids=itertools.count(),
)
def test_files_as_people_save_them_print_the_same_scores(printed, text):
    flags = [*FLAGS, "--by=Chain,Generation", "--along=Generation"]
    output = printed(text, *flags)
    assert output == printed(CLEAN, *flags)
    expected = ilm.score(experiment(), **COLUMNS, by="Chain", along="Generation")
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(output)), expected, atol=1e-6)


def test_printed_labels_stay_text(printed):
    labels = ["-1", "007", "7", "=1+1", "@a", "NA", 'a "b", c']
    text = words_table(*"abcdefg").assign(size=labels).to_csv(index=False)
    header, *rows = csv.reader(
        io.StringIO(printed(text, "--meaning=a", "--signal=word", "--by=size", "--missing=none"))
    )
    assert header[:2] == ["size_group", "size"]
    assert {row[0] for row in rows} == {"-1", "007", "7", "'=1+1", "'@a", "NA", 'a "b", c'}


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        (
            CLEAN,
            ["--signal=Wrod"],
            "named 'Wrod'. Its columns are: Chain, Generation, Shape, Angle, Size, Word",
        ),
        ("Title\n" + CLEAN, ["--meaning=x", "--signal=y"], "Its columns are: Chain, Generation"),
        (CLEAN, ["--meaning=Angle:round"], "named 'Angle:round'"),
        (CLEAN, ["--along=Generation"], r"line 31 repeats the meaning \(Shape=x.* of line 4"),
        (CLEAN + "A,1,x,10,1.5,\n", ["--by=Chain", "--along=Generation"], "line 56 repeats .* line 2:"),
        (CLEAN + "A,1,,10,1.5,ka\n", [], "line 56 has no Shape"),
        (CLEAN + "A,1,x,north,1.5,ka\n", [], "line 56: the Angle 'north' is not a number"),
        (CLEAN + 'A,1,x,10,"1,500",ka\n', [], "line 56: .* thousands"),
        (CLEAN.replace(",", " ") + "A 1 x 10 ka\n", [], "line 56 has too few cells"),
        (CLEAN, ["--distance=hamming"], r"line \d+: .* `distance=edit`"),
        (CLEAN, ["--distance=jaro"], "one of edit, raw_edit, hamming"),
        (CLEAN, ["--meaning=Shape,shape"], "names a column twice"),
        (CLEAN, ["--permutations=0"], "permutations=0"),
        (CLEAN, ["--against=words.csv"], "whole language files"),
        (CLEAN, ["--figure=a.png"], "`along`"),
        (CLEAN, ["--along=Generation", "--figure=a.jpg"], "figure=a.jpg"),
    ],
    ids=itertools.count(),
)
def test_bad_input_is_refused_with_its_cause(printed, text, flags, words):
    with pytest.raises(ilm.IlmError, match=words):
        printed(text, *FLAGS, *flags)


def test_a_distance_that_is_not_a_number_is_refused():
    with pytest.raises(ilm.SettingError, match="`distance` gave nan for 'ka' and 'mi'"):
        ilm.score(words_table("ka", "mi", "po"), "a,b", "word", distance=lambda a, b: np.nan)


def test_the_figure_has_a_line_for_each_chain_and_replaces_no_file_unasked(printed, tmp_path):
    scores = ilm.score(experiment(), **COLUMNS, by="Chain", along="Generation")
    error, structure, _ = ilm.plot_scores(scores).axes
    for panel, measure in ((error, "transmission_error"), (structure, "mantel_z")):
        for line, (_, chain) in zip(panel.lines, scores.groupby("Chain"), strict=False):
            np.testing.assert_array_equal(line.get_xydata(), chain[["Generation", measure]])
    assert [line.get_label() for line in error.lines] == ["A", "B"]

    flags = [*FLAGS, "--by=Chain", "--along=Generation", "--figure=mine.svg"]
    (tmp_path / "mine.svg").write_text("mine")
    with pytest.raises(ilm.FolderError, match="exists"):
        printed(CLEAN, *flags)
    assert (tmp_path / "mine.svg").read_text() == "mine"
    printed(CLEAN, *flags, "--overwrite")
    assert "transmission error" in (tmp_path / "mine.svg").read_text()


def test_scoring_a_table_starts_no_jax_back_end(tmp_path):
    (tmp_path / "words.csv").write_text(CLEAN, encoding="utf-8")
    output = python("-m", "ilm_jax", "score", tmp_path / "words.csv", *FLAGS, JAX_PLATFORMS="none_such")
    assert "size: 54\n" in output


@pytest.mark.tuned
@pytest.mark.slow
def test_a_complete_table_starts_a_chain_that_its_flagfile_resumes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    words_table("ké,a,ké,.", "ké,ké,a", "a,ké,a,.,a", "ké,a,ké").to_csv("words.csv", encoding="cp1252")
    (tmp_path / "use.csv").write_text("Fréquences\nmeaning,count\n0,1\n1,1\n2,1\n3,9\n3,1\n", "cp1252")
    run = "run --model=one_way --replicates=1 --generations=1 --meaning=a,b --signal=word --out=own"
    with pytest.raises(ilm.SettingError, match="give its file as `initial`"):
        dispatch(run.split())
    reading = "--frequencies=use.csv --split=, --end=. --encoding=cp1252 --repeats=last --missing=NA,?"
    dispatch([*run.split(), "--initial=words.csv", *reading.split()])
    result = ilm.load("own")
    assert (result.attrs["n"], result.attrs["signal_n"]) == (2, 3)
    assert result["raw_expressivity"].sel(generation=0).item() == 0.75
    dispatch(["run", "--flagfile=own/flags.txt"])
    assert "already finished" in capsys.readouterr().err
