"""The autoencoder's direction: are 'both' faster, 'signal' a failure, and 'none' the one-way model?"""

import common
import numpy as np
from common import sized

import ilm_jax as ilm


def main() -> None:
    model = ilm.SemiSupervised(n=8, bottleneck=75, epochs=30)
    length = sized(50, 4)
    directions = sized(["meaning", "both", "signal", "none"], ["meaning", "both"])
    scan = common.simulate(
        "directions", model, {"autoencoder": directions}, replicates=100, generations=length
    )
    # A naive tutor has few signals to overhear, so try a first language that has them all, too.
    arbitrary = model.replace(
        initial=sized(ilm.Language(np.random.default_rng(0).permutation(2**8)), "naive")
    )
    common.simulate(
        "expressive_start", arbitrary, {"autoencoder": directions[:3]}, replicates=100, generations=length
    )
    common.simulate(
        "one_way", ilm.OneWay(n=8, bottleneck=75, epochs=sized(30, 20)), replicates=100, generations=length
    )
    print(f"\n{ilm.generations_to_xcs(scan).reset_coords(drop=True).to_dataframe().round(2).to_string()}")
    gain = ilm.paired_difference(scan["xcs_generation"].fillna(length), autoencoder="meaning").sel(
        autoencoder="both"
    )
    print(
        "\nGenerations to XCS, both less meaning: {:.2f} ({:.2f} to {:.2f})".format(
            *gain.to_dataarray().values
        )
    )
    common.save(ilm.plot(scan))


if __name__ == "__main__":
    common.start(main)
