"""Do signals that are longer than their meanings help a language to evolve?"""

import common
from common import sized

import ilm_jax as ilm


def main() -> None:
    # The hidden layer is held fixed, so that only the signal changes.
    model = ilm.SemiSupervised(n=8, bottleneck=75, hidden=12)
    result = common.simulate(
        "scan", model, {"signal_n": sized([8, 10, 12, 16], [10])}, generations=sized(50, 8)
    )
    common.save(ilm.plot(result, "time"))


if __name__ == "__main__":
    common.start(main)
