"""The bias and error of sampled measures, against the exact ones for the same chains at n = 16."""

from timing import Table, start

import ilm_jax as ilm

MEASURES = ("raw_compositionality", "raw_stability", "intelligibility")


def main() -> None:
    model = ilm.SemiSupervised(n=16, bottleneck=160, epochs=30)
    result = ilm.simulate(model, {"measure_sample": [0, 256, 1024, 4096]}, generations=10, progress=False)
    errors = result[list(MEASURES)].sel(generation=slice(1, None))
    errors = errors.drop_sel(measure_sample=0) - errors.sel(measure_sample=0, drop=True)
    table = Table("meanings", *(f"{name}: bias, RMS error" for name in MEASURES))
    for size in errors["measure_sample"].values:
        each = [errors[name].sel(measure_sample=size) for name in MEASURES]
        table.add(
            size, *(f"{error.mean().item():+.4f}, {(error**2).mean().item() ** 0.5:.4f}" for error in each)
        )


if __name__ == "__main__":
    start(main)
