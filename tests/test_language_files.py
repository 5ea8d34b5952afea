import numpy as np
import pytest

import ilm_jax as ilm

CLEAN = "meaning,signal\n00,001\n01,000\n10,110\n11,011\n"


def read(tmp_path, text):
    (tmp_path / "language.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return ilm.read_language(tmp_path / "language.csv")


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
        (CLEAN.replace("001", "1"), "line 2: the signal 1 does not have 3 bits"),
        (CLEAN.replace("110", "1100"), "line 4: the signal 1100 does not have 3 bits"),
        (CLEAN.replace(",110", ""), "line 4 has no signal"),
        (CLEAN.replace("110", "110,1"), "line 4 has more cells"),
        (CLEAN.replace("signal", "signal,signal"), "line 1 names a column twice"),
        ("meaning,signal\n" + "0" * 40 + ",1\n", "line 2: .* at most 24"),
        ("meaning,signal\n", "no rows"),
        (CLEAN.partition("\n")[2], "header meaning,signal"),
        ("", "header meaning,signal"),
        (CLEAN.encode("utf-16"), "save it as CSV UTF-8"),
    ],
)
def test_a_bad_file_gets_a_message_with_its_line(tmp_path, text, words):
    with pytest.raises(ilm.LanguageError, match=words):
        read(tmp_path, text)


def test_a_written_language_reads_back_with_its_leading_zeros(tmp_path):
    language = ilm.Language(np.random.default_rng(0).integers(2**17, size=2**17), signal_n=32)
    ilm.write_language(language, tmp_path / "language.csv")
    assert ilm.read_language(tmp_path / "language.csv") == language
