"""What a user should be told about a chain's measures."""

import math

from ilm_jax.iterated.checks import setting_checks
from ilm_jax.iterated.settings import ChainSettings

_ESTIMATED = (
    *(
        f"{raw}{name}"
        for raw in ("", "raw_")
        for name in ("compositionality", "agent_compositionality", "stability")
    ),
    *("weighted_stability", "intelligibility", "round_trip", "similarity_a", "similarity_b"),
    *("agreement_within", "agreement_between", "distinct_languages"),
    *("simple_compositionality", "positional_disentanglement", "topographic_similarity"),
    "bag_of_symbols_disentanglement",
)


def attributes(chain: ChainSettings) -> dict[str, dict[str, str]]:
    return {name: {"estimate": "from measure_sample meanings"} for name in _ESTIMATED if chain.measure_sample}


def before_the_run(chain: ChainSettings) -> tuple[str, ...]:
    notes = []
    if chain.measure_sample:
        could_be_exact = setting_checks.table_bits(chain) <= setting_checks.most_table_bits(chain)
        notes.append(
            f"At n = {chain.n}, measures are estimated from {chain.measure_sample} meanings"
            f"{' (`measure_sample=0` is exact)' * could_be_exact}, and expressivity is not recorded."
        )
    if _measures_are_slow(chain):
        notes.append(
            "Measures are slow at this size. The bias correction takes 40 of them before the first "
            "generation, and `measure_every` spaces out the rest."
        )
    if chain.signal_n < chain.n or chain.signal_space.size < chain.meaning_space.size:
        notes.append(_ceilings(chain))
    unused = [
        name
        for name in ("encoder", "decoder")
        if getattr(chain, name) and name not in chain.trained_networks()
    ]
    return (*notes, *(f"This model has no {name}, so that module is not used." for name in unused))


def _measures_are_slow(chain: ChainSettings) -> bool:
    """Whether measuring one agent takes about half a second or more."""
    if chain.obverts():
        return chain.signal_space.size > 2 ** (21 if chain.measure_sample else 17)
    return (chain.measure_sample or chain.meaning_space.size) > 2**22


def _ceilings(chain: ChainSettings) -> str:
    signals, meanings = chain.signal_space.size, chain.meaning_space.size
    one_fact_of_a_word = min(1, math.log(chain.values) / math.log(chain.alphabet))
    return (
        f"With {signals:,} signals of {chain.signal_n} words for {meanings:,} meanings of {chain.n} facts, "
        f"raw expressivity can reach {min(1, signals / meanings):.3g}, and a language that uses all its "
        f"signals equally can reach a raw compositionality of {one_fact_of_a_word:.3g}."
    )
