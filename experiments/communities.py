"""Two communities of four: how much talk between them makes their languages merge?"""

import common
from common import sized

import ilm_jax as ilm


def main() -> None:
    model = ilm.SemiSupervised(n=8, bottleneck=75, agents=sized(8, 4), communities=2)
    shares = sized([0, 0.05, 0.1, 0.15, 0.18, 0.2, 0.22, 0.25, 0.3, 0.5], [0, 0.5])
    result = common.simulate(
        "scan", model, {"cross_talk": shares}, replicates=sized(25, 4), generations=sized(60, 15)
    )
    merged = (result["agreement_between"].isel(generation=-1) > 0.5).mean("replicate")
    print(
        "\nThe share of replicates whose communities agree on most "
        f"meanings\n{merged.to_pandas().to_string()}"
    )
    common.save(ilm.plot(result, measures=["agreement_within", "agreement_between", "distinct_languages"]))


if __name__ == "__main__":
    common.start(main)
