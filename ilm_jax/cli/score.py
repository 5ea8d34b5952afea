"""Prints the measures of the language in a CSV file with the columns meaning and signal.
They are raw: none is corrected for what a naive agent would score.
"""

from absl import flags

from ilm_jax.languages.files import read_language

OPERANDS = ("FILE",)


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("against", None, "Another language file, for stability.", values)
    flags.DEFINE_integer(
        "seed", 0, "Seeds the Mantel test, and the pairs sampled above n = 12.", flag_values=values
    )
    flags.DEFINE_integer("permutations", 999, "Permutations in the Mantel test.", flag_values=values)


def execute(values: flags.FlagValues, arguments: list[str], path: str) -> None:
    language = read_language(path)
    other = None if values.against is None else read_language(values.against)

    from ilm_jax.compiler import cache_compilations
    from ilm_jax.languages import scores

    cache_compilations()
    measures = (
        scores.expressivity,
        scores.compositionality,
        scores.simple_compositionality,
        scores.positional_disentanglement,
    )
    results = {measure.__name__: measure(language) for measure in measures}
    results["topographic_similarity"], results["mantel_p"] = scores.mantel_test(
        language, values.permutations, values.seed
    )
    if other is not None:
        results["stability"] = scores.stability(language, other)
    for name, value in results.items():
        print(f"{name}: {round(value, 6) + 0.0}")
