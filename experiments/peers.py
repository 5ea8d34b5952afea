"""Pupils who also learn from each other: does a community then come to one language sooner?"""

import common
import jax
from common import sized
from jax import Array

import ilm_jax as ilm


class WithPeers(ilm.SemiSupervised):
    peer_epochs: int = 0
    """After their tutors' lessons, pupils teach each other for this many epochs, at most `epochs`."""

    def step(self, key: Array, state: ilm.ChainState) -> tuple[ilm.ChainState, dict]:
        from_tutors, from_peers = jax.random.split(key)
        state, losses = super().step(from_tutors, state)
        pupils, _ = self.replace(epochs=self.peer_epochs).teach(from_peers, state, state.agents)
        return state._replace(agents=pupils), losses


def main() -> None:
    model = WithPeers(bottleneck=75, agents=sized(8, 2))
    result = common.simulate(
        "scan", model, {"peer_epochs": sized([0, 2, 20], [0, 20])}, generations=sized(30, 3)
    )
    is_shared = result["agreement_within"] > 0.9
    first = is_shared.idxmax("generation").where(is_shared.any("generation"), float("inf"))
    print("\nThe median generation at which agents first agree on 90% of meanings")
    print(first.median("replicate").to_pandas())
    common.save(ilm.plot(result, "time", ["expressivity", "compositionality", "agreement_within"]))


if __name__ == "__main__":
    common.start(main)
