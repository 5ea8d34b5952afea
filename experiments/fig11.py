"""Fig. 11: XCS languages are easier to learn."""

import common
from common import sized

import ilm_jax as ilm


def main() -> None:
    # The figure's data have n = 10 and a bottleneck of 100, though its caption says 8 and 50.
    model = ilm.SemiSupervised(n=10, bottleneck=100, auto_size=300, auto_steps=8)
    common.save(ilm.plot(common.simulate("run", model, generations=sized(30, 4)), "loss"))


if __name__ == "__main__":
    common.start(main)
