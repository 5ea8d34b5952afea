"""A scan runs without its impossible corners."""

import numpy as np
import pandas as pd
import pytest
from support import Walk, assert_same_numbers, simulate

import ilm_jax as ilm
from ilm_jax.run.grid import make_grid

pytestmark = pytest.mark.tiny


class Fenced(Walk):
    fence: float = 1.0
    reach: float = 0.0

    def resolve(self):
        if self.drift > self.fence:
            raise ilm.SettingError(f"`drift={self.drift}` is past the fence.")
        return super().resolve().replace(reach=2.0 * self.fence)


def scan(drifts=(2.0, 1.0), fences=(1.0, 2.0), **options):
    return simulate(
        Fenced(), {"drift": drifts, "fence": fences}, **{"replicates": 3, "generations": 9} | options
    )


def test_skipped_points_are_marked_and_stay_out_of_everything(tmp_path, capsys):
    result = scan(out=tmp_path)
    assert "Skipping 1 of 4 points" in capsys.readouterr().err
    assert result["skipped"].values.tolist() == [[True, False], [False, False]]
    assert result["reach"].dims == ("fence",) and result.attrs["walkers"] == 2
    assert result["position"][0, 0].isnull().all() and not result["diverged"].any()
    np.testing.assert_array_equal(result["position"].sel(fence=2), scan(fences=[2.0])["position"][:, 0])
    for statistic in ilm.generations_to_xcs(result).values():
        np.testing.assert_array_equal(statistic.isnull(), result["skipped"])
    rows = pd.read_csv(tmp_path / "results.csv").groupby(["drift", "fence"]).size()
    assert rows.to_dict() == {(1, 1): 30, (1, 2): 30, (2, 2): 30}
    _, _, first, *_, last = ilm.summarise(result).splitlines()
    assert first.split() == ["2.0", "1.0", "skipped"] and last == "Skipped 1 of the 4 points."
    with pytest.raises(ilm.SettingError, match="skipped"):
        ilm.last_state(result, drift=2, fence=1)

    figure = ilm.plot(result)
    assert "1 point skipped" in figure.get_suptitle() and "skipped" in figure.get_supxlabel()
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[0, 1]]
    _, crosses, _, _ = ilm.plot(result.sel(fence=1)).axes[0].lines
    assert (crosses.get_marker(), crosses.get_xdata().tolist()) == ("x", [2])


def test_they_survive_loading_resuming_and_extending(tmp_path, steps_run):
    first = scan(out=tmp_path)
    assert_same_numbers(ilm.load(tmp_path), first)
    (tmp_path / "results.nc").unlink()
    assert (ilm.load(tmp_path)["skipped"] == first["skipped"]).all()
    steps_run.clear()
    assert_same_numbers(scan(out=tmp_path), first)
    assert not steps_run
    larger = {"drifts": (3.0, 2.0, 1.0), "fences": (1.0, 2.0, 3.0), "generations": 12, "replicates": 4}
    extended = scan(out=tmp_path, **larger)
    assert extended["skipped"].sum() == 3
    assert_same_numbers(extended, scan(**larger))


def test_a_skipped_bottleneck_is_never_the_best():
    grid = make_grid(ilm.Obverter(), {"n": [4, 8], "bottleneck": [10, 100]})
    assert grid.cells == [0, None, 1, 2] and "`bottleneck=100`" in grid.obstacle

    class Sized(Walk):
        n: float = 1.0
        bottleneck: float = 1.0

        def resolve(self):
            if self.bottleneck > self.n:
                raise ilm.SettingError("Too large.")
            return super().resolve().replace(drift=self.bottleneck**3)

    result = simulate(Sized(), {"n": [1.0, 2.0], "bottleneck": [2.0, 1.0]}, replicates=3, generations=9)
    line = ilm.fit_bottleneck_line(result)
    assert (line.slope, *line.slope_interval) == pytest.approx((1, 1, 1))
