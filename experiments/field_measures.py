"""The field's other measures beside the paper's, as a language evolves and as one collapses."""

import common
from common import sized

import ilm_jax as ilm


def main() -> None:
    models = sized(["semi_supervised", "obverter", "one_way"], ["one_way"])
    model = ilm.SemiSupervised(n=8, field_measures=True)
    result = common.simulate("scan", model, {"model": models}, generations=sized(50, 10))
    measures = [
        "raw_expressivity",
        "topographic_similarity",
        "positional_disentanglement",
        "simple_compositionality",
    ]
    last = result[[*measures, "raw_compositionality"]].isel(generation=-1).mean("replicate")
    print(f"\n{last.reset_coords(drop=True).to_dataframe().round(2).to_string()}")
    common.save(ilm.plot(result, measures=measures))


if __name__ == "__main__":
    common.start(main)
