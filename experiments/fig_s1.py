"""Fig. S1: how the sizes of B and A matter at n = 10."""

import common
import published
from common import sized

import ilm_jax as ilm


def main() -> None:
    model = ilm.SemiSupervised(n=sized(10, 8), epochs=30)
    bottlenecks = {"bottleneck": sized(range(10, 201, 10), range(15, 76, 60))}
    auto_sizes = {"auto_size": sized(range(50, 426, 25), range(25, 226, 200))}
    fixed_bottleneck = model.replace(bottleneck=100, epochs=sized(20, 30))
    rows = {
        "A is B": common.simulate("same", model.replace(auto_size="same"), bottlenecks, generations=19),
        "|A| = 3 |B|": common.simulate("triple", model.replace(auto_ratio=3), bottlenecks, generations=19),
        "|B| = 100": common.simulate("auto_size", fixed_bottleneck, auto_sizes, generations=19),
    }
    means = [published.FIG_S1_ABC, published.FIG_S1_DEF, published.FIG_S1_GHI]
    common.save(common.ribbon_rows(rows, means))


if __name__ == "__main__":
    common.start(main)
