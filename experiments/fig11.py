"""Fig. 11: XCS languages are easier to learn."""

import common
import published
from common import sized

import ilm_jax as ilm


def main() -> None:
    # The figure's data have n = 10 and a bottleneck of 100, though its caption says 8 and 50.
    model = ilm.SemiSupervised(n=10, bottleneck=100, auto_size=300, auto_steps=8)
    model = sized(model, ilm.SemiSupervised(bottleneck=75, epochs=30))
    figure = ilm.plot(common.simulate("run", model, generations=sized(30, 8)), "loss")
    for generation, means in published.FIG_11.items():
        common.draw_published(figure.axes[:3], means, hollow=generation == 1)
    figure.note("Hollow ones are of generation 1, and filled ones of generation 30.")
    common.save(figure)


if __name__ == "__main__":
    common.start(main)
