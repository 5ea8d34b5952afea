"""The forms in which the field keeps its tables. Each holds a language whose scores are known."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest

import ilm_jax as ilm
from ilm_jax.cli.main import dispatch
from ilm_jax.languages.cells import texts
from ilm_jax.languages.options import Reading
from ilm_jax.languages.reader import read_table

STRUCTURE = ["topographic_similarity", "positional_disentanglement", "bag_of_symbols_disentanglement"]
FACTS = list(itertools.product(range(3), repeat=2))
WORDS = pd.DataFrame(
    [(["cone", "cube", "disc"][a], ["jade", "plum", "rust"][b], "pkt"[a] + "aéu"[b]) for a, b in FACTS],
    columns=["shape", "colour", "word"],
)
TOKENS = [[(4, 14, 41)[a], (1, 11, 144)[b]] for a, b in FACTS]
ONE_HOT = [np.eye(3)[list(facts)] for facts in FACTS]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(table, name="words.csv", encoding="utf-8"):
    text = table if isinstance(table, str) else table.to_csv(index=False)
    with open(name, "w", encoding=encoding, newline="") as file:
        file.write(text)
    return name


def is_perfect(table, meaning="shape,colour", signal="word", **options):
    scores = ilm.score(table, meaning, signal, permutations=1, **options)
    return np.allclose(scores[STRUCTURE], 1) and scores["size"].tolist() == [9]


def heard(table, **options):
    signals = set()
    ilm.score(table, "shape,colour", "word", distance=lambda *pair: signals.update(pair) or 1, **options)
    return signals


@pytest.mark.parametrize(
    "written",
    [
        list,
        tuple,
        np.array,
        lambda row: np.array(row, float),
        lambda row: list(np.array(row)),
        lambda row: [f"it's {number}" for number in row],
        "{0[0]} {0[1]}".format,
        "{0[0]},{0[1]}".format,
        "c({0[0]}, {0[1]})".format,
        "tensor({}, device='cuda:0', dtype=torch.int32)".format,
    ],
    ids=itertools.count(),
)
def test_a_list_is_of_symbols_in_a_dataframe_and_in_its_file(written):
    table = WORDS.assign(word=list(map(written, TOKENS)))
    assert is_perfect(table) and is_perfect(saved(table))


def test_a_lone_number_is_one_symbol_among_lists_and_otherwise_a_word():
    assert heard(WORDS[:3].assign(word=["13", "13 7", "7.0 13"])) == {("13",), ("13", "7"), ("7", "13")}
    assert heard(WORDS[:3].assign(word=["13", "07", "[pa]"])) == {"13", "07", "[pa]"}
    assert heard(WORDS[:3].assign(word=["13", "13 7", "?"]), split="none") == {"13", "13 7", "?"}


@pytest.mark.parametrize(("written", "split"), [("-", "-"), (" . ", "."), ("  ", " "), (" ", "space")])
def test_split_names_what_separates_syllables(written, split):
    words = [("ta", "tam", "a")[a] + written + ("ma", "at", "mat")[b] for a, b in FACTS]
    assert is_perfect(saved(WORDS.assign(word=words)), split=split)


def test_a_letter_keeps_its_diacritics():
    words = [("t\u032a", "t", "n\u032a")[a] + ("\u025b\u0303", "\u025b", "\u0254\u0303")[b] for a, b in FACTS]
    assert is_perfect(saved(WORDS.assign(word=words)))
    assert heard(WORDS.assign(word=words)) == set(words)


def test_symbols_after_the_end_do_not_count(capsys):
    rows = [[*row, 0, place % 4] for place, row in enumerate(TOKENS)]
    assert is_perfect(WORDS.assign(word=rows), end=0) and not is_perfect(WORDS.assign(word=rows))
    assert is_perfect(saved(WORDS.join(pd.DataFrame(rows).astype({2: float}))), signal="0,1,2,3", end=0)
    assert is_perfect(WORDS.assign(word=WORDS["word"] + "." + WORDS["shape"]), end=".")
    assert heard(WORDS[:4].assign(word=["0 5", "5 0", "5 6", ""]), end=0) == {(), ("5",), ("5", "6")}
    assert not capsys.readouterr().err
    assert is_perfect(WORDS, end="EOS") and "No signal has" in capsys.readouterr().err


@pytest.mark.parametrize(
    "meanings",
    [
        FACTS,
        [f"{a} {b}" for a, b in FACTS],
        [f"({shape}, {colour})" for shape, colour, _ in WORDS.values],
        [(shape, colour) for shape, colour, _ in WORDS.values],
        ONE_HOT,
        [rows.ravel() for rows in ONE_HOT],
        [rows.ravel().astype(bool).tolist() for rows in ONE_HOT],
    ],
    ids=itertools.count(),
)
def test_each_element_of_a_meaning_is_a_fact_unless_it_is_one_hot(meanings):
    table = WORDS.assign(input=meanings)
    assert is_perfect(table, "input") and is_perfect(saved(table), "input")
    assert ilm.score(table, "input:plain", "word")["topographic_similarity"].item() == 0


def test_one_hot_columns_are_facts_and_other_bits_stay_bits():
    assert is_perfect(WORDS.join(pd.DataFrame([rows.ravel() for rows in ONE_HOT])), range(6))
    bits = [row for row in itertools.product((0, 1), repeat=4) if sum(row) == 2]
    table = pd.DataFrame({"bits": bits, "word": ["".join(map(str, row)) for row in bits]})
    assert ilm.score(table, "bits", "word", distance="hamming")[STRUCTURE[0]].item() == pytest.approx(1)


def test_a_list_of_quantities_needs_its_brackets():
    apart = WORDS.join(pd.DataFrame(TOKENS, columns=["x", "y"])).assign(point=TOKENS)
    expected = ilm.score(apart, "x:numeric,y:numeric", "word")
    pd.testing.assert_frame_equal(ilm.score(saved(apart), "point:numeric", "word"), expected)
    with pytest.raises(ilm.LanguageError, match="'1 200' is not a number"):
        ilm.score(WORDS[:2].assign(size=["1 200", "2 400"]), "size:numeric", "word")


def test_a_users_distance_gets_a_list_whole():
    seen = set()
    ilm.score(
        WORDS.assign(input=FACTS), "input", "word", meaning_distance=lambda *pair: seen.update(pair) or 1
    )
    assert seen == {(facts,) for facts in FACTS}


@pytest.mark.parametrize("name", ["../my_films/{}_{}.gif", "C:\\films\\{}-{}.jpeg", "{}_dark-{}"])
def test_the_parts_of_a_files_name_are_facts(name):
    images = [name.format(shape, colour) for shape, colour, _ in WORDS.values]
    assert is_perfect(
        saved(WORDS.assign(image=images).to_json(orient="records"), "words.json"), "image:parts"
    )


def test_na_is_missing_or_a_word_as_the_user_says():
    path = saved(WORDS.replace({"ta": "NA", "tu": "?"}))
    for missing, counts in (("NA", [8, 1]), ("NA,?", [7, 2]), ("none", [9, 0])):
        assert ilm.score(path, "shape,colour", "word", missing=missing).iloc[0, :2].tolist() == counts


@pytest.mark.parametrize("odd", ["Cube", "cube.", "\uff43\uff55\uff42\uff45"])
def test_values_that_differ_in_case_or_width_are_one_or_two_as_the_user_says(odd):
    path = saved(WORDS.assign(shape=WORDS["shape"].mask(WORDS.index == 4, odd)))
    for meaning, by in (("shape,colour", None), ("colour", "shape")):
        with pytest.raises(
            ilm.LanguageError, match=f"'cube' on line 5, and '{odd}' on line 6: .*`case=keep`"
        ):
            ilm.score(path, meaning, "word", by=by)
    assert is_perfect(path, case="ignore") and not is_perfect(path, case="keep")
    assert len(ilm.score(path, "colour", "word", by="shape", case="keep")) == 4
    assert heard(WORDS[:3].assign(word=["ka", "Ka", "KA"]), case="ignore") == {"ka", "Ka", "KA"}


def test_a_stress_mark_survives_in_a_tab_separated_file():
    words = ['"pata', 'pa"ta', '"pa"ta', "pata", '"kita']
    table = WORDS[:5].assign(word=words, note="x")
    raw = "".join("\t".join(row) + "\r\n" for row in [table.columns, *table.values])
    assert heard(saved(raw)) == set(words)
    assert heard(saved(table.assign(note="a\tb\nc").to_csv(sep="\t", quoting=1))) == set(words)


WIDE = """Chain,item,Form.0,Seen.1,Form.1,Seen.10,Form.10,Seen.2,Form.2,Form.notes
x,a,zz,1,lo,0,la,1,lo,
x,b,yy,0,nimu,1,nima,0,nima,typo
"""


def test_a_column_for_each_generation(capsys):
    dispatch(
        [
            "score",
            saved(WIDE),
            "--meaning=item",
            "--signal=form.{generation}",
            "--by=Chain",
            "--along=generation",
        ]
    )
    rows = [line.split(",") for line in capsys.readouterr().out.splitlines()[1:]]
    assert [(row[1], row[-1]) for row in rows] == [("0", ""), ("1", "1.0"), ("2", "0.125"), ("10", "0.25")]
    assert ilm.score(pd.read_csv("words.csv"), "item", "Form.{round}")["round"].tolist() == [
        "0",
        "1",
        "2",
        "10",
    ]


def test_a_second_column_for_each_generation_keeps_in_step():
    names = ["generation", "item", "Form.{generation}", "Seen.{generation}"]
    table = read_table(saved(WIDE), lambda _: names, Reading())
    assert list(map(" ".join, zip(*(texts(table[name]) for name in names), strict=True))) == [
        *(
            "0 a zz ",
            "0 b yy ",
            "1 a lo 1",
            "1 b nimu 0",
            "2 a lo 1",
            "2 b nima 0",
            "10 a la 0",
            "10 b nima 1",
        )
    ]


def test_workbooks_records_and_other_encodings_give_the_same_language():
    with pd.ExcelWriter("book.xlsx") as book:
        pd.DataFrame({"notes": ["pilot"]}).to_excel(book, sheet_name="About")
        WORDS.to_excel(book, sheet_name="Words", startrow=2)
    nested = [
        {"shape": shape, "colour": colour, "reply": {"word": word}} for shape, colour, word in WORDS.values
    ]
    expected = ilm.Language([[(2, 1, 3)[a], (0, 5, 4)[b]] for a, b in FACTS], values=3, alphabet=6)
    for path, signal, options in (
        ("book.xlsx", "word", {}),
        (saved(json.dumps(nested), "nested.json"), "reply.word", {}),
        (saved(WORDS.to_json(orient="records", lines=True), "lines.jsonl"), "word", {}),
        (saved(WORDS, "old.csv", "cp1252"), "word", {"encoding": "cp1252"}),
        (saved(WORDS, "wide.csv", "utf-16"), "word", {"encoding": "utf-16"}),
    ):
        assert is_perfect(path, signal=signal, **options)
        assert ilm.read_language(path, meaning="shape,colour", signal=signal, **options) == expected


def test_language_files_and_frequencies_may_be_workbooks_or_records():
    language = ilm.Language([[2, 0], [1, 1], [0, 4]], values=3, alphabet=5)
    table = language.to_frame().assign(count=[7, 0.5, 2])[::-1]
    table.to_excel("book.xlsx")
    for path in ("book.xlsx", saved(table.to_json(orient="records"), "records.json")):
        assert ilm.read_language(path) == language
        assert ilm.read_frequencies(path).table.tolist() == [7, 0.5, 2]


def test_among_sheets_that_would_do_the_user_chooses():
    with pd.ExcelWriter("book.xlsx") as book:
        WORDS[:4].to_excel(book, sheet_name="Pilot")
        WORDS.to_excel(book, sheet_name="Main")
    for sheet in (None, "Other"):
        with pytest.raises(ilm.LanguageError, match="`sheet`: Pilot, Main"):
            is_perfect("book.xlsx", sheet=sheet)
    assert is_perfect("book.xlsx", sheet="Main")


def test_each_of_several_files_is_named_in_a_column_and_in_messages(capsys):
    paths = [saved(WORDS.replace("pa", "pi"), "p10.csv"), saved(WORDS.iloc[::-1, ::-1], "p2.csv")]
    dispatch(["score", *paths, "--meaning=shape,colour", "--signal=word", "--along=file"])
    rows = [line.split(",") for line in capsys.readouterr().out.splitlines()[1:]]
    assert [(row[0], row[-2]) for row in rows] == [("p2.csv", ""), ("p10.csv", "0.888889")]
    with pytest.raises(ilm.LanguageError, match=r"'cube' on line 5 of p10.csv, and 'Cube' on line 5 of p3"):
        ilm.score([*paths, saved(WORDS.replace("cube", "Cube"), "p3.csv")], "shape", "word")
    with pytest.raises(ilm.LanguageError, match="given twice"):
        ilm.score(paths * 2, "shape", "word")


def test_a_log_of_trials_keeps_each_meanings_last_answer():
    log = pd.concat([WORDS.assign(word="zzz")[2:7], WORDS[::-1]])
    assert is_perfect(log, repeats="last")
    chain = pd.concat([log.assign(time=1), WORDS.assign(time=2)])
    assert ilm.score(chain, "shape,colour", "word", along="time", repeats="last")["stability"][1] == 1
    first, second = (
        ilm.read_language(saved(table), meaning="shape,colour", signal="word", repeats="last")
        for table in (log, WORDS)
    )
    assert first == second
    assert ilm.read_language(saved("meaning,signal\n0,0\n1,0\n0,0\n0,1\n"), repeats="last") == ilm.Language(
        [1, 0]
    )


def test_without_meanings_rows_correspond_by_their_order():
    paths = [saved("word\nzoom\nlate\nabba\n", "1.csv"), saved("word\nboom\n\nabba\n\n", "2.csv")]
    scores = ilm.score(paths, signal="word", along="file")
    assert ilm.plot_scores(scores).axes[0].get_xlim() == (-0.05, 1.05)
    last = scores.iloc[1]
    assert last[["blank", "compared", "stability", "transmission_error"]].tolist() == [1, 2, 0.5, 0.125]
    assert last[STRUCTURE].isna().all()
    with pytest.raises(ilm.LanguageError, match=r"line 2 of 3.csv has 1 rows, .* has 3"):
        ilm.score([*paths, saved("word\nboom\n", "3.csv")], signal="word", along="file")


HEAD = "m,word\n"


@pytest.mark.parametrize(
    ("name", "text", "options", "words"),
    [
        ("a.csv", HEAD + "a,ka\nb,NA\n", {}, "line 3: the word NA .* `missing=NA` .* `missing=none`"),
        ("a.csv", HEAD + "a,ka\n#N/A,ki\n", {}, "line 3: the m #N/A"),
        ("a.csv", HEAD + "a,ka\nNA,ki\n", {"missing": "NA"}, "line 3 has no m"),
        ("a.csv", HEAD + "2,ka\n2.0,ki\n", {}, "'2' on line 2, and '2.0' on line 3"),
        ("a.csv", HEAD + "a,1 2\nb,ka\n", {}, "line 3: the word 'ka' is not a flat list"),
        ("a.csv", HEAD + "a,[1 2 ... 8 9]\n", {}, "line 2: .* is not a flat list"),
        ("a.csv", HEAD + "a,[[1 0] [0 1]]\n", {}, "line 2: .* is not a flat list"),
        (
            "a.csv",
            HEAD + "1 2,ka\n1 3,ki\n1 2 3,ku\n",
            {},
            "line 4: .* 3 parts, where others have 2: .* m:plain",
        ),
        ("a.csv", HEAD + 'a,ka\nb,"ki\n', {}, "line 3 opens a quotation"),
        ("a.csv", HEAD + 'a,"ka"ta\nb,ki\n', {}, "line 2 opens a quotation"),
        ("a.csv", HEAD + "a,ké\n", {"encoding": "ascii"}, "not ascii text"),
        ("a.csv", HEAD, {"encoding": "klingon"}, "`encoding=klingon` is not known"),
        ("a.csv", HEAD, {"repeats": "first"}, "give last"),
        ("a.csv", HEAD, {"splits": "-"}, "no option splits"),
        ("a.xlsx", HEAD, {}, "not a whole Excel workbook"),
        ("a.xls", HEAD, {}, "save it as .xlsx"),
        ("a.json", '[{"m": 1,\n"word": ka}]', {}, "line 2 is not JSON"),
        ("a.json", '{"m": [1], "word": ["ka"]}', {}, "not a list of records"),
        ("a.json", '[{"m": 1, "word": "ka"}, {"word": "ki"}]', {}, "record 2 has no m"),
    ],
    ids=itertools.count(),
)
def test_what_is_doubtful_or_broken_is_refused_with_its_cause(name, text, options, words):
    with pytest.raises(ilm.IlmError, match=words):
        ilm.score(saved(text, name), "m", "word", **options)
