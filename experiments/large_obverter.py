"""The paper's open question: does the Obverter evolve an XCS language at n = 20?"""

import os
from concurrent.futures import ThreadPoolExecutor

import common
import pandas as pd
import xarray as xr
from common import sized

import ilm_jax as ilm


def exact_scores(result: xr.Dataset) -> pd.DataFrame:
    """Obverts each replicate's last pupil and tutor in full. The scores are stored, as they are slow."""
    n, replicates = result.attrs["n"], result["replicate"].values
    path = common.folder() / f"exact_n{n}_{result.attrs['scan_id']}.csv"
    if path.exists():
        return pd.read_csv(path, index_col="replicate")

    def score(replicate: int) -> list[float]:
        pupil, tutor = (
            ilm.language_of(last(result, replicate=replicate)) for last in (ilm.last_agent, ilm.last_tutor)
        )
        return [ilm.expressivity(pupil), ilm.compositionality(pupil), ilm.stability(pupil, tutor)]

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        scores = pd.DataFrame(pool.map(score, replicates), pd.Index(replicates, name="replicate"), common.XCS)
    naive = ilm.Obverter(n=n, measure_sample=0).baseline()
    for name in common.XCS:
        scores[f"raw_{name}"] = scores[name]
        scores[name] = ilm.bias_corrected(scores[name].to_numpy(), naive[name])
    scores.to_csv(path.with_suffix(".draft"))
    path.with_suffix(".draft").replace(path)
    return scores


def main() -> None:
    figure, ((*tracks, final),) = ilm.page(1, 3)
    results, rows = {}, {}
    for n in sized([14, 16, 18, 20], [8]):
        model = ilm.Obverter(n=n, measure_sample=sized(1024, 64))
        results[n] = common.simulate(
            f"n{n}", model, replicates=10, generations=sized(100, 30), measure_every=5
        )
        scores = exact_scores(results[n])[list(common.XCS)]
        rows[n] = {**scores.mean(), "reached XCS": f"{(scores > 0.95).all(axis=1).sum()} of {len(scores)}"}
        final.plot(
            n + (scores.index - len(scores) / 2) / len(scores), scores["expressivity"], "ko", markersize=3
        )
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("n").round(4)
    print(f"\nThe last generation, measured exactly\n{table.to_string()}")

    for panel, name in zip(tracks, ("compositionality", "stability"), strict=True):
        by_n = xr.concat([result[name] for result in results.values()], xr.DataArray(list(results), dims="n"))
        ilm.draw_series(panel, by_n.assign_attrs(long_name=f"{name} (estimated)"), "n", band="sd")
    tracks[0].legend(title="n", frameon=False, fontsize="small")
    final.set(xlabel="n", ylabel="last expressivity (exact)", xticks=list(results), ylim=(-0.03, 1.04))
    common.save(figure)


if __name__ == "__main__":
    common.start(main)
