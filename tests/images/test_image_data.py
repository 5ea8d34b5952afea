import unicodedata

import numpy as np
import pytest

import ilm_jax as ilm

MASKS = np.array([[0, 1], [1, 1], [0, 0], [1, 0]], np.uint8)


def test_a_mask_of_bytes_is_black_and_white():
    masks = ilm.Images(MASKS, [0, 0, 1, 1])
    assert masks.prototypes.tolist() == [[0.5, 1], [0.5, 0]]
    assert masks == ilm.Images(MASKS * 255, [0, 0, 1, 1])
    assert ilm.Images(MASKS * 255, [0, 0, 1, 1], MASKS[:2]).prototypes.tolist() == MASKS[:2].tolist()


def test_one_dark_image_among_grey_ones_is_no_mask():
    greys = np.array([[0, 1], [0, 255]], np.uint8)
    np.testing.assert_allclose(ilm.Images(greys, [0, 1]).prototypes, greys / 255)


@pytest.mark.parametrize(
    "as_array",
    [np.array, lambda words: np.array(words, object), lambda words: [word.encode() for word in words]],
)
def test_a_facts_spellings_are_one_value(as_array):
    words = ["carré", unicodedata.normalize("NFD", "carré"), "rond", " rond"]
    assert ilm.Images(MASKS, as_array(words)) == ilm.Images(MASKS, [0, 0, 1, 1])


@pytest.mark.parametrize(
    ("facts", "words"), [(["a", None, "b", "b"], r"facts\[1\]"), (["a", 1, "b", "b"], "numbers and words")]
)
def test_a_missing_or_mixed_fact_is_refused(facts, words):
    with pytest.raises(ilm.SettingError, match=words):
        ilm.Images(MASKS, np.array(facts, object))
