"""Pupils who are born with some of their tutor's weights: does a language then need less teaching?"""

import common
import jax
from common import sized
from jax import Array
from jax.flatten_util import ravel_pytree

import ilm_jax as ilm


class Inheriting(ilm.SemiSupervised):
    inherited: float = 0.0
    """The chance that each weight starts as the tutor's, and not afresh."""

    def new_pupil(self, key: Array, tutor: dict) -> dict:
        naive_key, choice_key = jax.random.split(key)
        naive, rebuild = ravel_pytree(self.naive_agent(naive_key))
        is_inherited = jax.random.bernoulli(choice_key, self.inherited, naive.shape)
        return rebuild(jax.numpy.where(is_inherited, ravel_pytree(tutor)[0], naive))


def main() -> None:
    sweep = {
        "inherited": sized([0, 0.1, 0.25, 0.5, 0.75, 0.9, 1], [0, 1]),
        "bottleneck": sized([10, 20, 30, 75], [20, 75]),
    }
    result = common.simulate("scan", Inheriting(), sweep, replicates=32, generations=sized(40, 8))
    last = result[list(common.XCS)].isel(generation=-1)
    print(last.mean("replicate").reset_coords(drop=True).to_dataframe().unstack().round(2).to_string())
    common.save(common.series_row(last, by="bottleneck"))


if __name__ == "__main__":
    common.start(main)
