"""Folders of image files, against the arrays that they were made from."""

import itertools

import numpy as np
import pytest
from PIL import Image, ImageCms

import ilm_jax as ilm
from ilm_jax.cli.main import dispatch

FACTS = [facts for facts in itertools.product(("cone", "disc"), ("jade", "plum")) for _ in range(2)]
PICTURES = np.random.default_rng(0).integers(256, size=(8, 2, 3, 3), dtype=np.uint8)
UPRIGHT = np.array([[0, 51, 102], [153, 204, 255]], np.uint8)


def fill(folder, pattern):
    paths = [pattern.format(*facts, place) for place, facts in enumerate(FACTS)]
    for path, picture in zip(paths, PICTURES, strict=True):
        (folder / path).parent.mkdir(exist_ok=True)
        Image.fromarray(picture).save(folder / path)
    (folder / "._hidden.png").write_text("not an image")
    return paths


def write_table(folder, paths):
    rows = [
        f"{row},{path},{shape},{colour}\n"
        for row, (path, (shape, colour)) in enumerate(zip(paths, FACTS, strict=True))
    ]
    (folder / "facts.csv").write_text(",File,shape,colour\n" + "".join(rows[::-1]))


def read_one(folder, image, name="a.png", **options):
    image.save(folder / name, **options)
    Image.new("L", (3, 2)).save(folder / "b.png")
    return ilm.read_images(folder).prototypes[0] * 255


@pytest.mark.parametrize("pattern", ["{}_{}_{}.png", "{}-{}-{}.BMP", "{}/{}_{}.tif"])
def test_facts_in_the_names(tmp_path, pattern):
    fill(tmp_path, pattern)
    assert ilm.read_images(tmp_path, "part1,part2") == ilm.Images(PICTURES, FACTS)
    with pytest.raises(
        ilm.SettingError, match=r"end in a number.*part2=jade, part3=0.*`meaning=part1,part2`"
    ):
        ilm.read_images(tmp_path)


def test_facts_in_a_table(tmp_path, capsys):
    write_table(tmp_path, fill(tmp_path, "all/{2}.png"))
    (tmp_path / "all/stray.png").touch()
    assert ilm.read_images(tmp_path) == ilm.Images(PICTURES, FACTS)
    assert "facts are shape, colour. Other files, such as all/stray.png" in capsys.readouterr().err
    assert ilm.read_images(tmp_path / "facts.csv", "colour") == ilm.Images(
        PICTURES, [row[1] for row in FACTS]
    )


def test_an_image_is_read_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # To be shown a quarter turn clockwise.
    np.testing.assert_allclose(read_one(tmp_path, Image.fromarray(np.rot90(UPRIGHT)), exif=exif), UPRIGHT)


def test_an_image_has_its_true_colours(tmp_path):
    deep = Image.fromarray(UPRIGHT.astype(np.uint16) * 257)
    ink = Image.fromarray(np.dstack([0 * UPRIGHT, 255 - UPRIGHT]))
    for image in (deep, ink):
        np.testing.assert_allclose(read_one(tmp_path, image), UPRIGHT, atol=1e-3)
    indexed = Image.new("P", (3, 2), 1)
    indexed.putpalette([0, 0, 0, 200, 30, 10])
    np.testing.assert_allclose(read_one(tmp_path, indexed)[0, 0], [200, 30, 10], atol=1e-3)
    # In this profile the first channel is blue, and the last red.
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")
    np.testing.assert_allclose(read_one(tmp_path, indexed, icc_profile=swapped)[0, 0], [10, 30, 200], atol=1)
    (tmp_path / "a.png").unlink()
    cyan = Image.new("CMYK", (3, 2), (255, 0, 0, 0))
    np.testing.assert_allclose(read_one(tmp_path, cyan, "a.tif")[0, 0], [0, 255, 255])


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda path: path.unlink(), r"Cannot read 3.png \(No such file"),
        (lambda path: path.write_bytes(path.read_bytes()[:50]), "Cannot read 3.png .* damaged"),
        (lambda path: Image.new("L", (4, 2)).save(path), "3.png is 4 by 2 pixels, and 0.png is 3 by 2"),
        (
            lambda path: Image.fromarray(UPRIGHT).save(
                path, save_all=True, append_images=[Image.new("L", (3, 2))]
            ),
            "3.png has 2 frames",
        ),
        (
            lambda path: Image.fromarray(np.dstack([UPRIGHT | 255, UPRIGHT])).save(path),
            "white on transparency",
        ),
        (lambda path: path.with_name("more.csv").touch(), "the tables facts.csv, more.csv"),
        (lambda path: write_table(path.parent, ["0.png"] * 8), "line 3 repeats .* 0.png of line 2"),
    ],
    ids=itertools.count(),
)
def test_a_bad_folder_is_refused_with_the_cause(tmp_path, spoil, words):
    write_table(tmp_path, fill(tmp_path, "{2}.png"))
    spoil(tmp_path / "3.png")
    with pytest.raises(ilm.SettingError, match=words):
        ilm.read_images(tmp_path)


def test_facts_that_differ_in_case_are_one_or_two_as_the_user_says():
    with pytest.raises(ilm.IlmError, match="'up' on row 0, and 'Up' on row 2"):
        ilm.Images(PICTURES[:3], ["up", "down", "Up"])
    counts = [
        ilm.Images(PICTURES[:3], ["up", "down", "Up"], case=case).counts.tolist()
        for case in ("ignore", "keep")
    ]
    assert counts == [[1, 2], [1, 1, 1]]


@pytest.mark.slow
def test_a_folder_starts_a_run_that_its_flagfile_resumes(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    fill(tmp_path, "shapes/{}_{}_{}.png")
    sizes = "--bottleneck=2 --pairs=2 --hidden=2 --signal_n=2 --epochs=1 --replicates=1 --generations=1"
    dispatch(f"run --model=image --images=shapes --meaning=part1,part2 {sizes} --out=own".split())
    dispatch(["run", "--flagfile=own/flags.txt"])
    assert "already finished" in capsys.readouterr().err
