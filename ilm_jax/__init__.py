"""Iterated learning models and the hedged category game, in JAX.

Names load on first use, so importing this is quick and changes nothing global.
"""

import importlib
from typing import Any

__version__ = "0.2.0"

_EXPORTS = {
    "iterated.models": ["Obverter", "OneWay", "SemiSupervised"],
    "images.model": ["ImageModel"],
    "images.data": ["Images"],
    "images.files": ["read_images"],
    "iterated.chain": ["Chain"],
    "iterated.transmission": ["ChainState"],
    "iterated.learning": ["DECODE", "DESCRIBE", "ENCODE", "OVERHEAR", "Task"],
    "iterated.lessons": ["Pairs"],
    "iterated.networks": ["MLP", "Network"],
    "iterated.spaces": ["Bits", "Space", "Symbols"],
    "iterated.measures": ["bias_corrected"],
    "category.game": ["CategoryGame", "Population"],
    "category.labels": ["Label", "appropriateness", "listener_update"],
    "category.assertion": ["Assertion", "consonant_mass", "posterior"],
    "category.measures": ["alo", "apd"],
    "model": ["Model"],
    "hints": ["Baseline", "Hints", "Memo"],
    "settings": ["setting"],
    "compiler": ["cache_compilations", "jit"],
    "errors": ["FolderError", "IlmError", "IlmWarning", "LanguageError", "SettingError"],
    "driver": ["simulate"],
    "results.files": ["load"],
    "results.combine": ["combine"],
    "run.hosts": ["Hosts"],
    "keys": ["streams"],
    "results.selection": ["last_state"],
    "languages.table": ["Language"],
    "languages.files": ["read_language", "write_language"],
    "languages.table_scores": ["score"],
    "analysis.transmission": ["plot_scores"],
    "languages.frequency_files": ["read_frequencies"],
    "languages.spoken": ["encode", "language_of"],
    "languages.scores": [
        *("expressivity", "compositionality", "stability", "intelligibility", "fact_word_map"),
        *("simple_compositionality", "positional_disentanglement", "topographic_similarity", "mantel_test"),
    ],
    "results.history": ["language_at", "settling"],
    "results.lineages": ["last_agent", "last_language", "last_tutor", "populations"],
    "analysis.xcs": ["best_bottleneck", "fit_bottleneck_line", "generations_to_xcs"],
    "analysis.statistics": ["paired_difference"],
    "analysis.summary": ["summarise"],
    "analysis.figures": ["plot", "save_figure"],
    "analysis.portraits": ["plot_languages", "plot_populations"],
    "analysis.panels": ["draw_replicates", "draw_ribbon", "draw_series"],
    "analysis.pages": ["page"],
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'ilm_jax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"ilm_jax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
