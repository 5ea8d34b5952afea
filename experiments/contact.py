"""Language contact, after Bullock and Houghton (2024): which parent language survives a mixture?"""

import common
import published
from common import sized

import ilm_jax as ilm


def main() -> None:
    model = ilm.SemiSupervised(n=10, bottleneck=80, auto_size=240, auto_steps=15, initial="contact")
    mixes = sized([mix / 100 for mix in range(50, 101, 5)], [0.5, 0.75])
    result = common.simulate("scan", model, {"mix": mixes}, replicates=50, generations=sized(19, 3))
    figure = ilm.plot(result, measures=["compositionality", "similarity_a", "similarity_b"])
    at_the_end = {mix: [means[19][1], *means[19][3:]] for mix, means in published.CONTACT.items()}
    common.draw_published(figure.axes, at_the_end, replicates=50)
    common.save(figure)


if __name__ == "__main__":
    common.start(main)
