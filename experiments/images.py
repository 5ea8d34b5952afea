"""Lee, Bullock and Houghton's glyphs: 10 words at the usual noise, and 7 or 12 at a heavier one."""

import common
import published
from common import sized

import ilm_jax as ilm

HEAVIER_NOISE = {"dimming": 0.1, "shift": 0.5, "rotation": 0.1}
CONDITIONS = {
    "k10": ("k = 10, usual noise", ilm.ImageModel(signal_n=10)),
    "k7": ("k = 7, heavier noise", ilm.ImageModel(signal_n=7).replace(**HEAVIER_NOISE)),
    "k12": ("k = 12, heavier noise", ilm.ImageModel(signal_n=12).replace(**HEAVIER_NOISE)),
}
MEASURES = ("raw_expressivity", "segment_compositionality", "raw_stability")


def main() -> None:
    results = {
        title: common.simulate(
            name,
            sized(model, model.replace(epochs=1, auto_steps=1)),
            replicates=sized(10, 2),
            generations=sized(40, 1),
        )
        for name, (title, model) in sized(CONDITIONS, {"k10": CONDITIONS["k10"]}).items()
    }
    common.save(common.replicate_rows(results, MEASURES, list(published.IMAGES.values()), 10))
    common.save(ilm.plot(next(iter(results.values())), "images"), "_agent")


if __name__ == "__main__":
    common.start(main)
