"""Scoring tables of words: many small groups against the `mantel` package, and one very large group."""

import itertools
import tempfile
from pathlib import Path

import mantel
import numpy as np
import pandas as pd
from rapidfuzz.distance import Levenshtein
from timing import Table, duration, seconds, start, warm_seconds, whole_process

import ilm_jax as ilm

FACTS = ["shape", "colour", "motion"]
SYLLABLES = np.array([consonant + vowel for consonant in "gklmnpwh" for vowel in "aeiou"])
SHUFFLES = 1000


def utterances(meanings: np.ndarray, ragged: bool) -> pd.DataFrame:
    """A syllable for each fact, of which a third are drawn at random. Ragged words have up to one more."""
    rng = np.random.default_rng(0)
    regular = (meanings + 7 * np.arange(3)) % len(SYLLABLES)
    spoken = np.where(rng.random(meanings.shape) < 1 / 3, rng.choice(len(SYLLABLES), meanings.shape), regular)
    endings = rng.choice(["", "n", "la"] if ragged else [""], len(meanings))
    words = ["".join(row) + ending for row, ending in zip(SYLLABLES[spoken], endings, strict=True)]
    return pd.DataFrame(meanings, columns=FACTS).assign(word=words)


def with_mantel_package(table: pd.DataFrame, correlation: str) -> list[float]:
    similarities = []
    for _, group in table.groupby("group"):
        pairs = list(itertools.combinations(zip(group[FACTS].values.tolist(), group["word"], strict=True), 2))
        meanings = [sum(a != b for a, b in zip(one[0], other[0], strict=True)) for one, other in pairs]
        signals = [Levenshtein.normalized_distance(one[1], other[1]) for one, other in pairs]
        similarities.append(mantel.test(meanings, signals, SHUFFLES, correlation, "upper").r)
    return similarities


def compare_groups(report: Table, ragged: bool, correlation: str) -> None:
    meanings = np.tile(list(itertools.product(range(3), repeat=3)), (500, 1))
    table = utterances(meanings, ragged).assign(group=np.arange(len(meanings)) // 27)

    def ours() -> pd.DataFrame:
        return ilm.score(table, FACTS, "word", by="group", correlation=correlation, permutations=SHUFFLES)

    expected = with_mantel_package(table[:270], correlation)
    np.testing.assert_allclose(ours()["topographic_similarity"][:10], expected, atol=1e-9)
    label = f"500 groups of 27 rows, {correlation}, words of {'many lengths' if ragged else 'one length'}"
    report.compare([label], seconds(lambda: with_mantel_package(table, correlation)), warm_seconds(ours))


def main() -> None:
    report = Table("work", "the mantel package", "ours", "times faster")
    compare_groups(report, ragged=True, correlation="pearson")
    compare_groups(report, ragged=False, correlation="spearman")
    table = utterances(np.random.default_rng(1).integers(50, size=(100_000, 3)), ragged=False)
    warm = warm_seconds(lambda: ilm.score(table, FACTS, "word"), 1)
    report.add("100,000 rows in one group", "", duration(warm), "")
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := Path(folder, "words.csv"), index=False)
        flags = [f"--meaning={','.join(FACTS)}", "--signal=word"]
        process = whole_process("-m", "ilm_jax", "score", str(path), *flags, cache=folder)
    report.add(
        "the same, as a command", "", f"{duration(process.seconds)}, in {process.gigabytes:.2f} GB", ""
    )


if __name__ == "__main__":
    start(main)
