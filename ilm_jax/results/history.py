"""The languages that a run with `keep_languages` recorded on its way."""

from typing import Any

import jax
import numpy as np
import xarray as xr

from ilm_jax.compiling import compiler
from ilm_jax.errors import SettingError
from ilm_jax.images.space import Pictures
from ilm_jax.iterated import measures
from ilm_jax.iterated.fast.counting import count_pairs
from ilm_jax.iterated.fast.tables import every_code
from ilm_jax.iterated.spaces import Space, Symbols, strings
from ilm_jax.languages.language import Language
from ilm_jax.languages.spoken import as_language
from ilm_jax.results.images import images_of
from ilm_jax.results.lineages import last_language, sizes_of
from ilm_jax.results.selection import listing, one_lineage, scan_axes, settings_of, skipped, some_points
from ilm_jax.settings.declaring import whole

_SETTLED_SHARE = 0.5
"""A word says a fact if it carries more than this share of the fact's information."""


def language_at(result: xr.Dataset, generation: int | None = None, agent: int = 0, **where: Any) -> Language:
    """An agent's language in one generation, by default the last. Keywords choose the lineage.

    Any generation but the last needs a run with `keep_languages=True`.
    """
    lineage = one_lineage(result, where)
    if "last_generation" not in lineage:
        raise SettingError("These results are not of an iterated learning model, so they hold no languages.")
    last = lineage["last_generation"].item()
    if generation is None:
        generation = last if "generation" in lineage.dims else lineage["generation"].item()
    if generation == last and not keeps_languages(lineage):
        return last_language(lineage, agent)
    languages = recorded_languages(lineage, agent)
    if generation not in languages:
        raise SettingError(
            f"`keep_languages` kept only this lineage's measured generations, {listing(list(languages))}, "
            f"and not {generation}: choose one of them, or run again with a lower `measure_every`."
        )
    return languages[generation]


def keeps_languages(point: xr.Dataset) -> bool:
    return "language" in point and str(settings_of(point).get("keep_languages")) in ("1", "1.0", "True")


def recorded_languages(lineage: xr.Dataset, agent: int = 0) -> dict[int, Language]:
    """One lineage's languages, by generation."""
    tables, sizes = _tables(lineage), sizes_of(lineage)
    agent = whole("agent", agent, 0, int(settings_of(lineage)["agents"]) - 1)
    tables = tables.isel(agent=agent).dropna("generation")
    return {table["generation"].item(): as_language(table.values, sizes) for table in tables}


def settling(result: xr.Dataset) -> xr.Dataset:
    """For each fact, the `word` that says it in the end, and the `generation` since which that word has.

    A word says a fact if it is the fact's most informative, and carries over half of its information.
    Both are NaN for a fact that no word says in the lineage's last generation.
    """
    axes = scan_axes(result)
    by_point = [
        _settling(result.sel(where)).expand_dims({axis: [at] for axis, at in where.items()})
        for where in some_points(result, axes, result["diverged"].size)
        if not skipped(result).sel(where).all()
    ]
    joined = xr.merge(by_point, join="outer", compat="no_conflicts")
    return joined.reindex({axis: result[axis].values for axis in axes})


def _settling(point: xr.Dataset) -> xr.Dataset:
    tables, (meanings, signals) = _tables(point), _spaces(point)
    rows = tables.fillna(0).values.reshape(-1, meanings.size).astype(np.uint32)
    words = np.asarray(_words_that_say(rows, meanings, signals)).reshape(*tables.shape[:-1], -1)
    recorded = tables.isel(meaning=0, drop=True).notnull()
    said = xr.DataArray(
        words, {**recorded.coords, "fact": np.arange(meanings.length)}, (*recorded.dims, "fact")
    )
    last = tables["generation"].where(recorded).max("generation")
    word = said.where((said["generation"] == last) & (said >= 0)).max("generation")
    last_change = said["generation"].where(recorded & (said != word)).fillna(-1).max("generation")
    since = said["generation"].where(said["generation"] > last_change).min("generation")
    return xr.Dataset({"word": word, "generation": since.where(word.notnull()).transpose(*word.dims)})


def _saying_words(tables: jax.Array, meanings: Space, signals: Symbols) -> jax.Array:
    """[table, fact]: the word that says the fact, or -1."""

    def of_one(table: jax.Array) -> jax.Array:
        told = measures.information(count_pairs(every_code(meanings), table, meanings, signals))
        share = told.max(1) * np.log(signals.base) / np.log(meanings.base)
        return jax.numpy.where(share > _SETTLED_SHARE, told.argmax(1), -1)

    return jax.lax.map(of_one, tables)


_words_that_say = compiler.jit(_saying_words, ("meanings", "signals"))


def _spaces(point: xr.Dataset) -> tuple[Space, Symbols]:
    (n, signal_n, values, alphabet), images = sizes_of(point), images_of(point)
    return Pictures(images) if images else strings(n, values), strings(signal_n, alphabet)


def _tables(point: xr.Dataset) -> xr.DataArray:
    """[..., generation, meaning]: the recorded signals, without the padding that other points need."""
    if not keeps_languages(point):
        raise SettingError(
            "These results hold only each lineage's last language: to keep every generation's, "
            "run again with `keep_languages`, into another `out`."
        )
    tables = point["language"].isel(meaning=slice(_spaces(point)[0].size))
    tables = tables if "generation" in tables.dims else tables.expand_dims("generation")
    return tables.reset_coords(drop=True).transpose(..., "generation", "meaning")
