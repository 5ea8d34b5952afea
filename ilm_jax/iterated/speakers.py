"""Making an agent speak again after its run, from its weights and what the results hold.

A released model is rebuilt from its settings. Any other's code may be gone or edited by then, so the
results keep its way of speaking as a program, exported by `jax.export`.
"""

import base64
import contextlib
import functools
import json
import zlib
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ilm_jax.compiling import compiler
from ilm_jax.errors import SettingError
from ilm_jax.iterated.fast.tables import every_code
from ilm_jax.iterated.networks import Agent
from ilm_jax.model import compiled, is_released, prepared, with_target
from ilm_jax.numerics import draws

if TYPE_CHECKING:
    from ilm_jax.iterated.chain import Chain

EXPORTED = "speaker"
_BLOCK = 1024


class LanguageSizes(NamedTuple):
    """A meaning is n facts with so many values each, and a signal is `signal_n` words from an alphabet."""

    n: int
    signal_n: int
    values: int
    alphabet: int

    @classmethod
    def of(cls, chain_or_language: object) -> Self:
        return cls(*(getattr(chain_or_language, name) for name in cls._fields))

    def has_all(self, meanings: int) -> bool:
        """Whether so many meanings are every combination of facts. A data set may lack some."""
        return meanings == self.values**self.n


class Speaker(NamedTuple):
    """One model's way of speaking and understanding, for any agent of that model."""

    n: int
    signal_n: int
    values: int
    alphabet: int
    meanings: int
    """How many there are. A data set may lack some combinations of facts."""
    speak: Callable[[Agent, np.ndarray | None], np.ndarray]
    """(agent, some meanings or None for all) -> signals."""
    understand: Callable[[Agent, np.ndarray], np.ndarray] | None
    draw: Callable[[Agent, np.ndarray], np.ndarray] | None = None
    """(agent, signals) -> a row of outputs for each, if the model has more to show than its decision."""


def speaker_of(chain: "Chain") -> Speaker:
    chain = prepared(chain)
    return Speaker(
        *LanguageSizes.of(chain),
        chain.meaning_space.size,
        lambda agent, meanings: np.asarray(_speak(chain, agent, meanings)),
        (lambda agent, signals: np.asarray(chain.understand(agent, jnp.asarray(signals))))
        if chain.can_understand()
        else None,
    )


def agent_shapes(chain: "Chain") -> Agent:
    return jax.eval_shape(lambda: chain.naive_agent(jax.random.key(0)))


def tabulate(chains: "Chain", agents: Agent) -> Array:
    """[lineage, agent, meaning]: every signal, given a model and a generation of agents for each lineage."""

    def of_lineage(lineage: tuple["Chain", Agent]) -> Array:
        return jax.lax.map(lambda agent: _speak(lineage[0], agent, None), lineage[1])

    return jax.lax.map(of_lineage, (chains, agents))


def attachments(chain: "Chain", draw: Callable[..., Array] | None = None) -> dict[str, str]:
    """The exported program, for a chain that its settings alone could not rebuild."""
    if is_released(chain):
        return {}
    chain = with_target(chain, platform="cpu", kernel="xla")
    agent = agent_shapes(chain)
    settings, structure = jax.tree.flatten_with_path(chain)
    functions: dict[str, Callable[..., Array]] = {"speak": _speak} | ({"draw": draw} if draw else {})
    if chain.can_understand():
        functions["understand"] = lambda chain, agent, signals: chain.understand(agent, signals)

    def export(function: Callable[..., Array]) -> str:
        def call(values: list[Array], agent: Agent, codes: Array) -> Array:
            return function(jax.tree.unflatten(structure, values), agent, codes)

        arguments = [jnp.asarray(value) for _, value in settings], agent, np.zeros(_BLOCK, np.uint32)
        program = jax.export.export(jax.jit(call), platforms=["cpu"])(*arguments)
        return base64.b64encode(zlib.compress(program.serialize())).decode()

    names = [jax.tree_util.keystr(path, simple=True) for path, _ in settings]
    programs = {}
    for name, function in functions.items():
        # JAX cannot export a callback.
        with contextlib.suppress(NotImplementedError):
            programs[name] = export(function)
    sizes = {"sizes": LanguageSizes.of(chain), "meanings": chain.meaning_space.size}
    return {EXPORTED: json.dumps({**sizes, "settings": names, **programs})}


def exported_speaker(text: str, settings: Mapping[str, object]) -> Speaker:
    """The speaker that `attachments` stored, at a point with these settings."""
    stored = json.loads(text)
    n, signal_n, values, alphabet = stored["sizes"]
    count = stored.get("meanings", values**n)

    def run(name: str, agent: Agent, codes: np.ndarray) -> np.ndarray:
        try:
            program = jax.export.deserialize(bytearray(zlib.decompress(base64.b64decode(stored[name]))))
            # The results need not show a setting that the program does not read.
            numbers = [
                np.zeros(like.shape, like.dtype) for like in program.in_avals[: len(stored["settings"])]
            ]
            for place in set(program.module_kept_var_idx) & set(range(len(numbers))):
                numbers[place] = np.asarray(settings[stored["settings"][place]], numbers[place].dtype)
            return _in_blocks(program.call, (numbers, jax.device_get(dict(agent))), codes)
        except (KeyError, ValueError, NotImplementedError, jax.errors.JaxRuntimeError) as error:
            raise SettingError(
                f"The networks stored with these results cannot be run here ({str(error).splitlines()[0]}): "
                "pass their model too, as in language_of(last_agent(result), model)."
            ) from None

    def speak(agent: Agent, meanings: np.ndarray | None) -> np.ndarray:
        return run("speak", agent, np.arange(count, dtype=np.uint32) if meanings is None else meanings)

    understand, draw = (
        functools.partial(run, name) if name in stored else None for name in ("understand", "draw")
    )
    return Speaker(n, signal_n, values, alphabet, count, speak, understand, draw)


def _in_blocks(program: Callable[..., Array], arguments: tuple[object, ...], codes: np.ndarray) -> np.ndarray:
    """An exported program takes a fixed number of codes, on a CPU."""
    blocks = np.pad(codes, (0, -len(codes) % _BLOCK)).reshape(-1, _BLOCK)
    call = compiler.jit(lambda given, blocks: jax.lax.map(functools.partial(program, *given), blocks))
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        return np.concatenate(jax.device_get(call(arguments, blocks)))[: len(codes)]


@compiled
def _speak(chain: "Chain", agent: Agent, meanings: np.ndarray | None) -> Array:
    codes = every_code(chain.meaning_space) if meanings is None else jnp.asarray(meanings)
    return chain.speak(draws.portable(jax.random.key(0)), agent, codes).astype(np.uint32)
