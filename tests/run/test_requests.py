"""A request is carried out as it was made, or refused before anything runs."""

import json
from typing import ClassVar

import h5netcdf
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from support import Counter, Walk, simulate

import ilm_jax as ilm
from ilm_jax.results.selection import attachment, settings_of
from ilm_jax.run.grid import make_grid

pytestmark = pytest.mark.tiny

TINY = {"replicates": 2, "generations": 2}


def measuring(**values):
    class Measurer(Counter):
        def measure(self, key, state):
            return values

    return Measurer()


def test_settings_may_have_the_names_of_the_drivers_own_things(tmp_path):
    class Mine(Counter):
        kernel: int = ilm.setting(3, static=True)
        cost: float = 5.0
        platform: float = 7.0
        baseline: float = 1.0
        seed: int = 11
        replicate: int = 1
        sizes: dict = ilm.setting({"extra": 0}, static=True)

        def step(self, key, state):
            return state + self.kernel * self.cost * self.platform * self.replicate + self.sizes["extra"], {}

    result = simulate(Mine(), {"replicate": [1, 2]}, out=tmp_path, **TINY)
    assert result["total"].sel(replicate=0, generation=1).values.tolist() == [105, 210]
    assert result["replicate_setting"].values.tolist() == [1, 2]
    shown = {
        name: result.attrs[name] for name in ("kernel", "ilm_jax_kernel", "seed", "seed_setting", "sizes")
    }
    assert shown == {
        "kernel": 3,
        "ilm_jax_kernel": "xla",
        "seed": 0,
        "seed_setting": 11,
        "sizes": "{'extra': 0}",
    }
    with pytest.raises(ilm.SettingError, match=r"setting called step.*rename"):

        class Clash(Counter):
            step: float = 0.1


def test_a_model_on_an_axis_keeps_the_settings_that_it_was_given():
    models = [ilm.Obverter(n=8), ilm.OneWay(8), ilm.OneWay(n=5).replace(n=8), ilm.Obverter(), "one_way"]
    grid = make_grid(ilm.SemiSupervised(n=10, epochs=3), {"model": dict(enumerate(models))})
    assert [(grid.points[cell].n, grid.points[cell].epochs) for cell in grid.cells] == [(8, 3)] * 3 + [
        (10, 3)
    ] * 2


def test_integers_are_recorded_exactly(tmp_path):
    class Signals(Counter):
        def step(self, key, state):
            return state + jnp.where(state == 1, jnp.nan, 1), {"count": jnp.int32(2**30 + 1)}

        def measure(self, key, state):
            return {"signal": jnp.uint32(2**32 - 3), "small": jnp.uint16(65_535), "flag": state > 0}

    with pytest.warns(ilm.IlmWarning, match="diverged"):
        simulate(Signals(), out=tmp_path, replicates=1, generations=3)
    result = ilm.load(tmp_path).isel(replicate=0)
    np.testing.assert_array_equal(result["signal"], [2**32 - 3, 2**32 - 3, np.nan, np.nan])
    np.testing.assert_array_equal(result["count"], [np.nan, 2**30 + 1, 2**30 + 1, np.nan])
    assert (result["signal"].dtype, result["small"].dtype) == (np.float64, np.float32)
    table = pd.read_csv(tmp_path / "results.csv", dtype=str, keep_default_na=False)
    assert table["signal"].tolist() == ["4294967293", "4294967293", ""]
    assert table["count"].tolist() == ["", "1073741825", "1073741825"]


def test_a_long_table_is_kept_out_of_the_manifest_the_csv_and_the_summary(tmp_path):
    class Tables(Counter):
        dims: ClassVar = {"language": ("agent", "meaning")}

        def measure(self, key, state):
            return {"total": state, "language": jnp.arange(2**20, dtype=jnp.uint32)[None] * 4095}

    result = simulate(Tables(), out=tmp_path, replicates=1, generations=2)
    assert (result["language"] == np.arange(2**20, dtype=np.uint32) * 4095).all()
    assert (tmp_path / "checkpoints" / "run.json").stat().st_size < 10_000
    with np.load(tmp_path / "checkpoints" / "history" / "000001.npz") as history:
        assert history["labels"].nbytes < 1000
    assert "language" not in (tmp_path / "results.csv").read_text() + ilm.summarise(result)
    with pytest.raises(ilm.SettingError, match=r"needs 1,6\d\d\.\d GB"):
        simulate(Tables(), replicates=1000, generations=99)


@pytest.mark.parametrize(
    ("model", "sweep", "words"),
    [
        (measuring(**{"train/loss": 1.0}), None, "'train/loss' has a name that netCDF cannot hold"),
        (measuring(generation=1.0), None, "'generation' has a name that the results already use"),
        (measuring(last_state=1.0), None, "already use"),
        (measuring(diverged=1.0), None, "already use"),
        (measuring(nested={"a": 1.0}), None, "not a real number"),
        (type("Flat", (Walk,), {"dims": {"position": ("x", "y")}})(), None, "correct the model's dims"),
        (type("Forgetful", (Counter,), {"step": lambda self, key, state: state})(), None, "two things"),
        (
            type("Growing", (Counter,), {"step": lambda *_: (jnp.ones(2), {})})(),
            None,
            r"float32\[\] into float32\[2\]",
        ),
        (
            type("Big", (Counter,), {"__annotations__": {"size": int}, "size": 3 * 10**9})(),
            None,
            "`size=3000000000` is too large",
        ),
        (
            type("Big", (Counter,), {"__annotations__": {"size": int}, "size": 1})(),
            {"size": [1, 10**30]},
            "too large",
        ),
        (Counter(), {"model": [Counter(), ilm.CategoryGame()]}, "run them apart"),
    ],
)
def test_what_the_results_cannot_hold_is_refused_first(model, sweep, words, tmp_path, no_compiling):
    with pytest.raises(ilm.SettingError, match=words):
        simulate(model, sweep, out=tmp_path / "out")
    assert not any(tmp_path.iterdir())


def test_a_state_is_given_only_for_the_time_that_it_is_of():
    result = simulate(Counter(), replicates=1, generations=3)
    assert ilm.last_state(result) == ilm.last_state(result, generation=3) == 3
    for selection, where in [
        (result, {"generation": 1}),
        (result.sel(generation=1), {}),
        (result.sel(generation=[0, 1]), {}),
    ]:
        with pytest.raises(ilm.SettingError, match="which is 3, not 1"):
            ilm.last_state(selection, **where)


def test_a_dict_names_an_axis_and_files_keep_their_names(tmp_path):
    result = simulate(Counter(), {"amount": {"slow": 1, "fast": 5}}, **TINY)
    assert result["total"].sel(amount="fast", replicate=0, generation=2) == 10
    assert settings_of(result.sel(amount="fast"))["amount"] == 5

    paths = [tmp_path / "plain.csv", tmp_path / "a" / "same.csv", tmp_path / "b" / "same.csv"]
    for path, signals in zip(paths, [[0, 1, 2, 3], [3, 2, 1, 0], [0, 2, 1, 3]], strict=True):
        path.parent.mkdir(exist_ok=True)
        ilm.write_language(signals, path)
    contacts = {"apart": np.eye(2), "together": np.ones((2, 2))}
    grid = make_grid(
        ilm.OneWay(n=2, agents=2), {"initial": map(ilm.read_language, paths), "contacts": contacts}
    )
    assert grid.axes["initial"].labels == ["plain.csv", str(paths[1]), str(paths[2])]
    assert grid.axes["contacts"].labels == ["apart", "together"] and len(grid.points) == 6


def test_attachments_come_back_for_the_selected_lineage(tmp_path):
    class Attaching(Walk):
        def report(self):
            return ilm.Report(attachments=lambda: {"text": str(self.walkers) * 10**6})

    simulate(Attaching(), {"walkers": [2, 3]}, out=tmp_path, **TINY)
    lineage = ilm.load(tmp_path).sel(walkers=3, replicate=0)
    assert attachment(lineage, "text") == "3" * 10**6 and attachment(lineage, "other") is None
    assert (tmp_path / "results.csv").stat().st_size < 5000


def test_other_tools_read_the_files_plainly(tmp_path):
    result = simulate(Walk(), {"drift": [-9.0, 9.0]}, out=tmp_path, seed=2**40, **TINY)
    assert (
        len(result.to_dataframe())
        == len(xr.load_dataset(tmp_path / "results.nc").to_dataframe())
        == 2 * 2 * 3 * 2
    )
    table = pd.read_csv(tmp_path / "results.csv", dtype=str)
    assert set(table["reached_xcs"]) == {"TRUE", "FALSE"} and set(table["diverged"]) == {"FALSE"}
    with h5netcdf.File(tmp_path / "results.nc") as file:
        attributes = [
            *file.attrs.items(),
            *(pair for name in file.variables for pair in file[name].attrs.items()),
        ]
    assert [name for name, value in attributes if np.asarray(value).dtype == np.int64] == ["seed"]
    assert json.loads(result.attrs["environments"])[0]["ilm_jax_version"] == ilm.__version__
