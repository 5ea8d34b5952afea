"""What a newcomer is told on first changing a model."""

import numpy as np
import pytest
from support import Applier, Counter, simulate

import ilm_jax as ilm

pytestmark = [pytest.mark.usefixtures("no_compiling"), pytest.mark.tiny]


def test_a_misspelt_step_is_pointed_out_and_a_helper_is_not():
    with pytest.warns(ilm.IlmWarning, match="transmitt replaces nothing.* transmit,") as warned:

        class Misspelt(ilm.OneWay):
            def transmitt(self, key, signals):
                return signals

            def measures(self, names):
                return names

    assert len(warned) == 1 and warned[0].filename == __file__


def test_a_step_that_returns_nothing_is_named():
    class Silent(ilm.OneWay):
        def transmit(self, key, signals):
            pass

    with pytest.raises(ilm.SettingError, match=r"transmit\(\) gave None"):
        simulate(Silent(n=3))


@pytest.mark.parametrize(
    ("function", "remedy"), [(lambda state: 1.0 if state > 0 else 0.0, "static=True"), (np.exp, "jax.numpy")]
)
def test_jaxs_error_gains_the_remedy(function, remedy):
    with pytest.raises(TypeError) as raised:
        simulate(Applier(function=function))
    assert remedy in "".join(raised.value.__notes__)


class Untyped(Counter):
    lapses = 0.1


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: simulate(Untyped(), {"lapses": [0, 1]}), "lapses: float = 0.1"),
        (lambda: simulate(ilm.OneWay(bottleneck=[5, 10])), "in the sweep"),
        (lambda: simulate(ilm.OneWay(bottleneck="10-50")), "first:last:step"),
        (lambda: ilm.plot("runs/demo"), "load"),
        (lambda: ilm.Language(np.arange(64))["01"], "not 6 facts"),
    ],
)
def test_a_refusal_names_the_remedy(mistake, words):
    with pytest.raises(ilm.IlmError, match=words):
        mistake()
