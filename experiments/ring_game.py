"""The category game among neighbours on a ring, in a world whose points come in clusters."""

import common
import jax
import jax.numpy as jnp
from common import sized
from jax import Array

import ilm_jax as ilm


class Village(ilm.CategoryGame):
    partners: str = ilm.setting("anyone", static=True)
    clustered: float = 0.0
    """The share of points that lie near one of the cube's eight corners, and not just anywhere."""

    def pair_agents(self, key: Array) -> tuple[Array, Array]:
        if self.partners == "anyone":
            return super().pair_agents(key)
        start, backwards = jax.random.randint(key, (2,), 0, 2)
        speakers = start + 2 * jnp.arange(self.agents // 2)
        return speakers % self.agents, (speakers + 1 - 2 * backwards) % self.agents

    def draw_points(self, key: Array, count: int) -> Array:
        anywhere = super().draw_points(key, count)
        near_a_corner = 0.8 * jnp.round(anywhere) + 0.2 * (2 * anywhere % 1)
        return jnp.where(jax.random.bernoulli(key, self.clustered, (1, count)), near_a_corner, anywhere)


def main() -> None:
    sweep = {
        "clustered": [0, 1],
        "partners": sized(["anyone", "ring"], ["ring"]),
        "pp": sized([0.45, 0.5, 0.52, 0.54, 0.56, 0.58, 0.6, 0.65], [0.45, 0.6]),
    }
    result = common.simulate("scan", Village(), sweep, replicates=sized(10, 2), steps=sized(10_000, 2000))
    last = result[["apd", "alo"]].isel(step=-1).mean("replicate")
    print(last.reset_coords(drop=True).to_dataframe().unstack().round(2).to_string())
    common.save(ilm.plot(result.assign_coords(clustered=result["clustered"].astype(int).astype(str))))


if __name__ == "__main__":
    common.start(main)
