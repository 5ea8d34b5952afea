"""Fig. 4: the Obverter evolves an XCS language, best at a middling bottleneck."""

import common
import published
from common import sized

import ilm_jax as ilm


def main() -> None:
    # The figure's scan gave every pupil about 1,000 examples, though its text says 20 epochs.
    sweep = {
        "bottleneck": sized(range(10, 151, 10), range(20, 51, 30)),
        "epochs": lambda bottleneck: round(1000 / bottleneck),
    }
    scan = common.simulate("scan", ilm.Obverter(n=8), sweep, generations=50)
    common.save(
        common.replicate_rows({"bottleneck 50": scan.sel(bottleneck=50)}, published=[published.FIG_4_ABC]),
        "_abc",
    )
    common.save(common.ribbon_rows({"about 1,000 examples in all": scan}, [published.FIG_4_DEF]), "_def")


if __name__ == "__main__":
    common.start(main)
