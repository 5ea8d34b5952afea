"""Language contact, after Bullock and Houghton (2024): which parent language survives a mixture?"""

import common
from common import sized

import ilm_jax as ilm


def main() -> None:
    model = ilm.SemiSupervised(n=10, bottleneck=80, auto_size=240, auto_steps=15, initial="contact")
    mixes = sized([mix / 100 for mix in range(50, 101, 5)], [0.5, 0.75])
    result = common.simulate("scan", model, {"mix": mixes}, replicates=50, generations=sized(19, 3))
    common.save(ilm.plot(result, measures=["similarity_a", "similarity_b", "compositionality"]))


if __name__ == "__main__":
    common.start(main)
