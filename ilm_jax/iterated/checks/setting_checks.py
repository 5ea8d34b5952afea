"""Filling in a chain's defaults, and refusing what is impossible, with the remedy.

Each check in `IN_ORDER` takes the model so far, and returns the settings that it has settled.
"""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import numpy as np
import optax

from ilm_jax.errors import SettingError
from ilm_jax.iterated.lessons import AUTO_RATIO
from ilm_jax.iterated.networks import ACTIVATIONS
from ilm_jax.iterated.objectives import LOSSES, OPTIMIZERS
from ilm_jax.iterated.variants.communities import CONTACTS
from ilm_jax.iterated.variants.frequencies import Frequencies
from ilm_jax.iterated.variants.origins import ORIGINS, GivenLanguage
from ilm_jax.model import model_name
from ilm_jax.settings.declaring import impossible, one_of, real, whole

if TYPE_CHECKING:
    from ilm_jax.iterated.models import SemiSupervised
    from ilm_jax.iterated.settings import ChainSettings

Settled = dict[str, object]
Check = Callable[..., Settled]

MOST_EXAMPLES = 2**20
MOST_AUTO_STEPS = 10_000
WIDEST = 4096
DEFAULT_SAMPLE = 1024
_LARGEST_BASE = 256
_LARGEST_BATCH = 4096
_STEEPEST_ZIPF = 100
_ADAPTIVE_RATE = 0.01
_CODE_BITS, _OBVERTED_CODE_BITS = 32, 24
_EXACT_BITS, _OBVERTED_EXACT_BITS, _OBVERTED_EXACT_BITS_BY_DEFAULT = 24, 20, 16


def _tasks(chain: "ChainSettings") -> Settled:
    if not chain.supervised:
        raise SettingError(
            f"{model_name(chain)} lists no task to learn: set supervised = (ilm.ENCODE,), say."
        )
    return {}


def _meanings(chain: "ChainSettings") -> Settled:
    values = whole("values", chain.values, 2, _LARGEST_BASE)
    return {"n": _length(chain, "n", chain.n, 2 if values == 2 else 1, "values", values), "values": values}


def _signals(chain: "ChainSettings") -> Settled:
    given = chain.initial if isinstance(chain.initial, GivenLanguage) else None
    alphabet = or_default(chain.alphabet, given.alphabet if given else chain.values)
    alphabet = whole("alphabet", alphabet, 2, _LARGEST_BASE)
    signal_n = or_default(chain.signal_n, given.signal_n if given else chain.n)
    return {"signal_n": _length(chain, "signal_n", signal_n, 1, "alphabet", alphabet), "alphabet": alphabet}


def _length(
    chain: "ChainSettings", name: str, value: object, shortest: int, base_name: str, base: int
) -> int:
    bits = _OBVERTED_CODE_BITS if chain.obverts() else _CODE_BITS
    why = f" for {model_name(chain)}" + f" at `{base_name}={base}`, so that codes fit {bits} bits" * (
        base > 2
    )
    return whole(name, value, shortest, max(k for k in range(bits + 1) if base**k <= 2**bits), why)


def _usage(chain: "ChainSettings") -> Settled:
    settled = {"noise": real("noise", chain.noise, 0, 1), "zipf": real("zipf", chain.zipf, 0, _STEEPEST_ZIPF)}
    if chain.frequencies is None:
        return settled
    if isinstance(settled["zipf"], float) and settled["zipf"] > 0:
        raise SettingError("`zipf` and `frequencies` both say how often meanings come up: give only one.")
    return {**settled, "frequencies": _frequencies(chain.frequencies, chain.meaning_space.size)}


def _frequencies(given: Any, meanings: int) -> Frequencies:
    try:
        frequencies = given if isinstance(given, Frequencies) else Frequencies(given)
    except (TypeError, ValueError):
        raise SettingError(
            "`frequencies` must be an array of numbers, or come from read_frequencies()."
        ) from None
    if frequencies.table.shape != (meanings,):
        raise SettingError(
            f"`frequencies` has {' by '.join(map(str, frequencies.table.shape or [1]))} numbers: "
            f"give one for each of the {meanings:,} meanings, or change `n` or `values`."
        )
    if frequencies.fault:
        raise SettingError(
            f"`frequencies` {frequencies.fault}: give each meaning a number, 0 or more, and not all 0."
        )
    return frequencies


def _lessons(chain: "ChainSettings") -> Settled:
    slope, intercept = chain.bottleneck_line
    meanings = chain.meaning_space.size
    fitted = max(1, round(slope * math.log2(meanings) + intercept))
    # In a small space the paper's line reaches every meaning, which would be no bottleneck at all.
    fitted = fitted if fitted < meanings else meanings // 2
    return {"bottleneck": _examples("bottleneck", or_default(chain.bottleneck, fitted), chain)}


def _epochs(chain: "ChainSettings") -> Settled:
    epochs = whole("epochs", chain.epochs, 1, 100_000)
    return {"epochs": epochs, "batch_size": whole("batch_size", chain.batch_size, 1, _LARGEST_BATCH)}


def _layers(chain: "ChainSettings") -> Settled:
    activation = _named("activation", chain.activation, ACTIVATIONS)
    return {"depth": whole("depth", chain.depth, 1, 16), "activation": activation}


def _architecture(chain: "ChainSettings") -> Settled:
    given, trained = own_modules(chain, "encoder", "decoder"), chain.trained_networks()
    if given and not given & trained:
        raise SettingError(
            f"{model_name(chain)} has no {min(given)} to replace: it has {', '.join(sorted(trained))}."
        )
    if not trained <= given:
        return {"hidden": whole("hidden", or_default(chain.hidden, chain.meaning_space.width), 1, WIDEST)}
    for name, default in {"hidden": None, "depth": 1, "activation": "sigmoid"}.items():
        if getattr(chain, name) != default:
            raise SettingError(
                f"`{name}` would do nothing, since every network is a module of yours: drop it."
            )
    return {}


def own_modules(chain: "ChainSettings", *settings: str) -> set[str]:
    """Those of these settings that hold a user's module."""
    given = {name for name in settings if getattr(chain, name) is not None}
    for name in given:
        if not isinstance(getattr(chain, name), nn.Module):
            raise impossible(name, getattr(chain, name), "an instance of a flax.linen module")
    return given


def _loss(chain: "ChainSettings") -> object:
    def named(loss: object) -> object:
        return _named("loss", loss, {"squared_error": optax.squared_error, **dict.fromkeys(LOSSES[1:])})

    if not isinstance(chain.loss, Mapping):
        return named(chain.loss)
    tasks = [task.name for task in chain.tasks()]
    for name in chain.loss.keys() - tasks:
        raise SettingError(
            f"`loss` names the task {name}, which this model lacks: it has {', '.join(tasks)}."
        )
    return {name: named(loss) for name, loss in chain.loss.items()}


def _objective(chain: "ChainSettings") -> Settled:
    loss = _loss(chain)
    optimizer, rate, schedule = chain.optimizer, chain.learning_rate, chain.rate_schedule
    if isinstance(optimizer, optax.GradientTransformation):
        for name in ("learning_rate", "rate_decay", "rate_schedule"):
            if getattr(chain, name) is not None:
                raise SettingError(
                    f"This `optimizer` has its rate built in, so `{name}` would do nothing: "
                    "pass a function of the rate, such as optax.adam."
                )
        return {"loss": loss}
    optimizer = _named("optimizer", optimizer, {name: getattr(optax, name) for name in OPTIMIZERS})
    if callable(rate):
        rate, schedule = None, rate
    if schedule is None:
        rate = real("learning_rate", _default_rate(chain, optimizer) if rate is None else rate, 0)
    elif rate is not None or chain.rate_decay is not None or not callable(schedule):
        raise SettingError("A schedule sets the rate at every step: give it alone, as `learning_rate`.")
    decay = None if chain.rate_decay is None else real("rate_decay", chain.rate_decay, 0, 1)
    rates = {"learning_rate": rate, "rate_schedule": schedule, "rate_decay": decay}
    return {"loss": loss, "optimizer": optimizer, **rates}


def _default_rate(chain: "ChainSettings", optimizer: object) -> float:
    """The paper's rates suit plain SGD. An optimiser that normalises its steps would diverge at them."""
    if optimizer not in OPTIMIZERS:
        raise SettingError(
            "No rate suits every `optimizer`, so give yours a `learning_rate`. For plain SGD the paper's is "
            f"{chain.default_learning_rate:g}, and optimisers like Adam want about {_ADAPTIVE_RATE}."
        )
    return chain.default_learning_rate if optimizer == "sgd" else _ADAPTIVE_RATE


def _measures(chain: "ChainSettings") -> Settled:
    check_flag("field_measures", chain.field_measures)
    check_flag("keep_languages", chain.keep_languages)
    meanings, bits = chain.meaning_space.size, table_bits(chain)
    if chain.keep_languages and bits > most_table_bits(chain):
        gigabytes = 16 * meanings / 1e9
        raise SettingError(
            f"`keep_languages` would record {meanings:,} meanings, or {gigabytes:,.2f} GB, for each "
            f"generation of each lineage, and it stops at 2^{most_table_bits(chain)}: drop it, or lower `n`."
        )
    if chain.measure_sample is None:
        by_default = _OBVERTED_EXACT_BITS_BY_DEFAULT if chain.obverts() else _EXACT_BITS
        return {"measure_sample": 0 if bits <= by_default else min(DEFAULT_SAMPLE, meanings)}
    sample = whole("measure_sample", chain.measure_sample, 0, min(meanings, MOST_EXAMPLES))
    if sample == 1:
        raise impossible("measure_sample", 1, "0 for exact measures, or at least 2 meanings")
    if sample == 0 and bits > most_table_bits(chain):
        raise SettingError(
            f"Exact measures of {model_name(chain)} stop at 2^{most_table_bits(chain)} meanings: "
            f"use `measure_sample={DEFAULT_SAMPLE}`."
        )
    return {"measure_sample": sample}


def table_bits(chain: "ChainSettings") -> float:
    """The size that governs the cost of a whole language. Obversion tries each signal for each meaning."""
    meanings, signals = math.log2(chain.meaning_space.size), math.log2(chain.signal_space.size)
    return (meanings + signals) / 2 if chain.obverts() else meanings


def most_table_bits(chain: "ChainSettings") -> int:
    return _OBVERTED_EXACT_BITS if chain.obverts() else _EXACT_BITS


def _origin(chain: "ChainSettings") -> Settled:
    if isinstance(chain.initial, GivenLanguage):
        sizes = ("n", "signal_n", "values", "alphabet")
        wanted = [
            f"`{name}={size}`"
            for name in sizes
            if (size := getattr(chain.initial, name)) != getattr(chain, name)
        ]
        if wanted:
            raise SettingError(f"The language in `initial` needs {' and '.join(wanted)}.")
    elif not isinstance(chain.initial, str) or chain.initial not in ORIGINS:
        raise impossible("initial", chain.initial, f"{', '.join(ORIGINS)}, or a language from read_language")
    if chain.initial != "contact":
        if chain.mix is not None:
            raise SettingError("`mix` applies only to language contact: add `initial=contact`.")
        return {}
    if chain.signal_n < chain.n or chain.alphabet < chain.values:
        raise SettingError(
            "`initial=contact` gives each fact a word, and each value a symbol: "
            "make `signal_n` at least `n`, and `alphabet` at least `values`."
        )
    return {"mix": real("mix", or_default(chain.mix, 0.5), 0, 1)}


def _community(chain: "ChainSettings") -> Settled:
    agents = whole("agents", chain.agents, 1, 1024)
    contacts, cross_talk = chain.contacts, chain.cross_talk
    if contacts is None:
        contacts = "everyone" if chain.communities is None and cross_talk is None else "communities"
    contacts = (
        one_of("contacts", contacts, CONTACTS) if isinstance(contacts, str) else _matrix(contacts, agents)
    )
    if contacts == "communities":
        cross_talk = real("cross_talk", or_default(cross_talk, 0.1), 0, 1)
    elif cross_talk is not None:
        raise SettingError("`cross_talk` applies only to `contacts=communities`.")
    communities = or_default(chain.communities, 2 if contacts == "communities" else 1)
    communities = whole("communities", communities, 1, agents, ", or raise `agents`")
    return {"agents": agents, "contacts": contacts, "communities": communities, "cross_talk": cross_talk}


def _matrix(contacts: object, agents: int) -> tuple[tuple[float, ...], ...]:
    try:
        matrix = np.asarray(contacts, float)
    except (TypeError, ValueError):
        matrix = np.empty(0)
    if matrix.shape != (agents, agents):
        raise SettingError(
            f"`contacts` must be one of {', '.join(CONTACTS)}, "
            f"or a {agents} by {agents} matrix for `agents={agents}`."
        )
    if not (np.isfinite(matrix).all() and (matrix >= 0).all() and (matrix.sum(1) > 0).all()):
        raise SettingError("`contacts` needs finite weights of 0 or more, with a positive one in every row.")
    return tuple(map(tuple, matrix.tolist()))


IN_ORDER: dict[str, Check] = {
    "tasks": _tasks,
    "meanings": _meanings,
    "signals": _signals,
    "usage": _usage,
    "lessons": _lessons,
    "epochs": _epochs,
    "layers": _layers,
    "architecture": _architecture,
    "objective": _objective,
    "measures": _measures,
    "origin": _origin,
    "community": _community,
}
"""By name, so that another kind of chain can replace some."""


def _autoencoder(chain: "SemiSupervised") -> Settled:
    one_of("autoencoder", chain.autoencoder, ("meaning", "signal", "both", "none"))
    one_of("auto_signals", chain.auto_signals, ("tutor", "uniform"))
    return {}


def _autoencoder_sizes(chain: "SemiSupervised") -> Settled:
    size = chain.auto_size
    if size is not None and chain.auto_ratio is not None:
        raise SettingError("`auto_size` and `auto_ratio` both set the size of A: give only one.")
    if size is None:
        size = real("auto_ratio", or_default(chain.auto_ratio, AUTO_RATIO), 0, above=True) * chain.bottleneck
        if not isinstance(size, jax.core.Tracer):
            size = max(1, round(min(size, _most_examples(chain))))
    if isinstance(size, str) and size != "same":
        raise impossible("auto_size", size, "a whole number, or same")
    if chain.auto_signals == "uniform":
        most = chain.signal_space.size
        whole("auto_size", chain.bottleneck if isinstance(size, str) else size, 1, most, " distinct signals")
    return {
        "auto_size": size if isinstance(size, str) else _examples("auto_size", size, chain),
        "auto_ratio": None,
        "auto_steps": whole("auto_steps", chain.auto_steps, 0, MOST_AUTO_STEPS),
    }


WITH_AUTOENCODER = {"autoencoder": _autoencoder, **IN_ORDER, "autoencoder sizes": _autoencoder_sizes}


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise impossible(name, value, "true or false")


def _examples(name: str, value: object, chain: "ChainSettings") -> int:
    where = f" at `n={chain.n}`" + f" and `values={chain.values}`" * (chain.values != 2)
    return whole(name, value, 1, _most_examples(chain), where)


def _most_examples(chain: "ChainSettings") -> int:
    by_frequency = chain.draws_by_frequency()
    is_unbounded = isinstance(by_frequency, jax.core.Tracer) or by_frequency
    return MOST_EXAMPLES if is_unbounded else most_distinct(chain)


def most_distinct(chain: "ChainSettings") -> int:
    return min(chain.meaning_space.size, MOST_EXAMPLES)


def _named(setting: str, value: object, choices: Mapping[str, object]) -> object:
    """A name, in place of the function that it stands for. Any other function stays as it is."""
    if not callable(value):
        return one_of(setting, value, choices)
    return next((name for name, function in choices.items() if function is value), value)


def or_default(value: object, default: object) -> Any:
    return default if value is None else value
