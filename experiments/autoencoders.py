"""The autoencoder's direction: are 'both' faster, 'signal' a failure, and 'none' the one-way model?"""

import common
from common import sized

import ilm_jax as ilm


def main() -> None:
    model, length = ilm.SemiSupervised(n=8, bottleneck=75, epochs=30), sized(50, 8)
    directions = {"tutor": ["meaning", "both", "signal", "none"], "uniform": ["meaning", "both", "signal"]}
    directions = sized(directions, {"tutor": ["signal"], "uniform": ["both"]})
    figure, (panels,) = ilm.page(1, len(directions))
    for panel, (source, names) in zip(panels, directions.items(), strict=True):
        sweep = {"autoencoder": names}
        scan = common.simulate(
            source, model.replace(auto_signals=source), sweep, replicates=96, generations=length
        )
        print(f"\n{ilm.generations_to_xcs(scan).reset_coords(drop=True).to_dataframe().round(2).to_string()}")
        ilm.draw_series(panel, scan["expressivity"].sel(generation=slice(20)), "autoencoder")
        panel.set_title(f"auto_signals = {source}", fontsize="small")
    common.legend_beside(panels[-1], "autoencoder", of=panels[0])
    one_way = ilm.OneWay(n=8, bottleneck=75, epochs=sized(30, 20))
    common.simulate("one_way", one_way, replicates=96, generations=length)
    common.save(figure)


if __name__ == "__main__":
    common.start(main)
