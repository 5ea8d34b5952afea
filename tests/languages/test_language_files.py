import numpy as np
import pytest

import ilm_jax as ilm

CLEAN = "meaning,signal\n00,001\n01,000\n10,110\n11,011\n"
TERNARY = "meaning,signal\n" + "".join(f"{a}{b},{b}{a}\n" for a in range(3) for b in range(3))
WORDS = "Size,Shape,Word,A,B\n10,star,ki,k,i\n9,star,ka,k,a\n9,disc,ia,i,a\n10,disc,ii,i,i\n"


def read(tmp_path, text, **options):
    (tmp_path / "language.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return ilm.read_language(tmp_path / "language.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", " , ", "   ")),
        *(CLEAN.replace("\n", ending) for ending in ("\r\n", "\r", "\n\n", "\n,\n", ",\n")),
        CLEAN.upper(),
        "\ufeff" + CLEAN.rstrip(),
        "Each meaning and its signal, from the pilot\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        "# " + CLEAN,
        "# " + CLEAN.replace(",", " "),
        "# meaning,signal\n" + CLEAN,
        CLEAN.replace("10,110", "meaning,signal\n10,110"),
        "m0,m1,s0,s1,s2\n0,0,0,0,1\n0,1,0,0,0\n1,0,1,1,0\n1,1,0,1,1\n",
        "# fact_1 fact_2 word_10 word_8 word_9\n0 0 1.0e+00 0 0\n0 1 0 0 0\n1 0 0 1 1\n1 1 1 0 1\n",
        'note,Signal,Meaning\n"a, b","011","11"\n,001,00\n,110,10\n,000,01\n',
    ],
)
def test_files_as_people_save_them_give_the_same_language(tmp_path, text):
    assert read(tmp_path, text) == ilm.Language([1, 0, 6, 3], signal_n=3)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN.replace("10,110\n", ""), "meaning 10 is missing, after line 3"),
        (CLEAN + "01,111\n", "line 6 repeats the meaning 01 of line 3"),
        ("Title\n\n" + CLEAN.replace("110", "1O0"), "line 6: .* stray character 'O'"),
        (CLEAN.replace("110", "1.1E+2"), "line 4: .* spreadsheet"),
        ("meaning,signal\n0,1\n1,0\n10,110\n11,11\n", "line 2: .* spreadsheet"),
        (CLEAN.replace("001", "1"), "line 2: the signal '1' does not have 3 digits"),
        (CLEAN.replace("110", "1100"), "line 4: the signal '1100' does not have 3 digits"),
        (CLEAN.replace(",110", ""), "line 4 has no signal"),
        (CLEAN.replace("110", "110,1"), "line 4 has more cells"),
        (CLEAN.replace("signal", "signal,signal"), "line 1 names a column twice"),
        ("meaning,signal\n" + "0" * 40 + ",1\n", "line 2: .* at most 24"),
        ("meaning,signal\n", "no rows"),
        (CLEAN.partition("\n")[2], "header meaning,signal"),
        ("", "header meaning,signal"),
        (CLEAN.replace("110", "120"), "line 4: .* stray character '2'"),
        (CLEAN.replace("10,", "20,"), "line 4: .* stray character '2'"),
        ("m0,s0,s1\n0,0,1\n1,2,0\n", "line 3: the s0 '2' is a stray value"),
        ("m0,m1,s0\n0,0,1\n0,1,1\n1,0,0\n1,2,0\n", "line 5: the m1 '2' is a stray value"),
        ("m0,s0,alphabet\n0,0,3\n1,2,4\n", "line 3: the alphabet '4'"),
        (TERNARY.replace("12,21\n", ""), "meaning 12 is missing"),
        (TERNARY.replace(",21", ",23"), "line 7: .* only 0 to 2, or give a larger `alphabet`"),
        (CLEAN.replace("01,000", '01,"000'), "line 3 opens a quotation"),
        ("Shape,Word\n1,ka\n", "Its columns are: Shape, Word"),
        (CLEAN.encode("utf-16"), "save it as CSV UTF-8, .* `encoding=utf-16`"),
    ],
)
def test_a_bad_file_gets_a_message_with_its_line(tmp_path, text, words):
    with pytest.raises(ilm.LanguageError, match=words):
        read(tmp_path, text)


def test_a_written_language_reads_back_with_its_leading_zeros(tmp_path):
    language = ilm.Language(np.random.default_rng(0).integers(2**17, size=2**17), signal_n=32)
    ilm.write_language(language, tmp_path / "language.csv")
    assert ilm.read_language(tmp_path / "language.csv") == language


@pytest.mark.parametrize(
    ("n", "values", "signal_n", "alphabet", "used"),
    [
        (2, 3, 2, 3, 3),
        (2, 12, 3, 30, 30),
        (3, 2, 2, 5, 2),
        (2, 4, 11, 2, 2),
        (1, 11, 1, 11, 1),
        (2, 3, 1, 2**32, 9),
    ],
)
def test_a_many_valued_language_reads_back_whatever_symbols_it_uses(
    tmp_path, n, values, signal_n, alphabet, used
):
    rows = np.random.default_rng(0).integers(used, size=(values**n, signal_n))
    language = ilm.Language(rows, values=values, alphabet=alphabet)
    ilm.write_language(language, tmp_path / "language.csv")
    assert ilm.read_language(tmp_path / "language.csv") == language
    assert read(tmp_path, language.to_frame()[::-1].to_csv(sep=";")) == language


def test_strings_of_digits_have_the_alphabet_of_their_values_unless_it_is_given(tmp_path):
    rows = [[b, a] for a in range(3) for b in range(3)]
    assert read(tmp_path, TERNARY) == ilm.Language(rows, values=3)
    assert read(tmp_path, TERNARY, alphabet=12) == ilm.Language(rows, values=3, alphabet=12)
    assert read(tmp_path, CLEAN.replace("110", "120"), alphabet=3)["10"] == "120"


@pytest.mark.parametrize("signal", ["Word", ["a", "b"]])
def test_a_complete_table_of_words_is_a_language(tmp_path, signal):
    # disc, star; 9, 10; and a, i, k are each numbered from 0.
    rows = [[1, 0], [1, 1], [2, 0], [2, 1]]
    assert read(tmp_path, WORDS, meaning="Shape,Size", signal=signal) == ilm.Language(rows, alphabet=3)
    assert read(tmp_path, WORDS, meaning="Shape,Size", signal=signal, alphabet=7) == ilm.Language(
        rows, alphabet=7
    )


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        (WORDS.replace("9,disc,ia,i,a\n", ""), {}, r"\(Shape=disc, Size=9\) is missing.* 3 of the 4"),
        (WORDS + "9,star,ka\n", {}, "line 6 repeats the meaning .* of line 3"),
        (WORDS + "9,ring,ka\n10,ring,ki\n", {}, "same number of values.* Shape has 3, Size has 2"),
        (WORDS.replace("ia", ""), {}, "line 4 has no signal"),
        (WORDS.replace("ia", "iak"), {}, "line 4: the signal 'iak' has length 3, where others have 2"),
        (WORDS.replace("star,", "star," + "k" * 19).replace("disc,", "disc," + "a" * 19), {}, "at most 20"),
        (WORDS, {"alphabet": 2}, "use 3 symbols"),
        (WORDS, {"signal": None}, "name the columns of both"),
    ],
)
def test_a_table_that_cannot_start_a_chain_is_told_what_it_lacks(tmp_path, text, options, words):
    with pytest.raises(ilm.IlmError, match=words):
        read(tmp_path, text, **{"meaning": "Shape,Size", "signal": "Word", **options})


def frequencies(tmp_path, text):
    (tmp_path / "use.csv").write_bytes(text.encode())
    return ilm.read_frequencies(tmp_path / "use.csv").table.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "800;0,5\n",
        "800 0,5\n",
        "800,0.5,\n",
        "800\n0,5\n",
        "count\n800\n0.5\n\n\n",
        "Counts,,\n800,,\n0.5,,\n",
        "meanings,frequencies\n1,0.5\n0,800\n",
        "meaning_id,count\n1,0.5\n0,800\n",
        "word,Meaning,counts\nka,1,0.5\nmi,0,800\n",
    ],
)
def test_frequencies_are_in_row_order_only_where_they_stand_alone(tmp_path, text):
    assert frequencies(tmp_path, text) == [800, 0.5]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        *((f"0{gap}800\n1{gap}400\n", "no header, and .* line 1 could be several") for gap in ",;\t| "),
        (",0\n1,400\n0,800\n", "no header"),
        ("meaning_id,count\n2,400\n1,800\n", "line 2: the meaning_id '2' has the stray"),
        ("id,count\n1,400\n0,800\n", "beside count it has id, which may be the meanings"),
        (",count\n1,400\n0,800\n", "beside count it has column 1"),
        ("count,\n400,1\n800,0\n", "beside count it has column 2"),
        ("Shape,Word,frequency\nstar,ka,400\ndisc,mi,800\n", "it has Shape, Word, .* column named meaning"),
        ("count\n400\n\n800\n", "line 3 has no count"),
        ("count,,\n,,\n400,,\n800,,\n", "line 2 has no count"),
        ('400\n""\n800\n', "line 2 has no frequency"),
        ("star,400\ndisc,800\n", "no column is named 'frequency'"),
    ],
)
def test_frequencies_whose_meanings_are_in_doubt_are_refused(tmp_path, text, words):
    with pytest.raises(ilm.LanguageError, match=words):
        frequencies(tmp_path, text)
