"""Tracing code as it is now, and compiling each distinct program once.

JAX caches a trace by its function's identity, so it misses a changed global. We trace afresh, and
reuse only compiled programs, by a digest of what they compute.
"""

import collections
import contextlib
import functools
import threading
import uuid
import weakref
from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager
from itertools import compress
from typing import Any, Generic, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.extend.core import Jaxpr
from jax.interpreters.partial_eval import dce_jaxpr_consts
from jaxtyping import Array, PyTree

from ilm_jax.compiling import guards
from ilm_jax.compiling.compiler import adapted, compiler_options
from ilm_jax.compiling.fingerprint import Fingerprinter, array_digest, hashed

T = TypeVar("T")

_LARGEST_EMBEDDED = 2**14
"""A constant with more elements is an argument of the compiled program, not a part of it."""
_MOST_TRACES = 10_000
_context = jax.make_user_context()
_device_copies: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()
_copying = threading.Lock()


class TraceContext:
    """The code as it stands now. Within `tracing()`, JAX reuses only the traces of this context."""

    def __init__(self) -> None:
        _trim_traces()

    def tracing(self) -> AbstractContextManager[None]:
        return _context(self)


def _trim_traces() -> None:
    """JAX would keep every context's traces of its own functions. This leaves compiled functions alone."""
    with contextlib.suppress(ImportError, AttributeError):
        from jax._src.interpreters.partial_eval import trace_to_jaxpr

        if trace_to_jaxpr.cache_info().currsize > _MOST_TRACES:
            trace_to_jaxpr.cache_clear()


class Traced:
    """A function's computation on arguments of given shapes. Calling it runs none of the function's code."""

    def __init__(self, function: Callable[..., PyTree], *arguments: PyTree):
        trace = jax.make_jaxpr(lambda *given: function(*given), return_shape=True)
        self.closed, self.shapes = trace(*arguments)
        self.arguments = arguments

    @functools.cached_property
    def _pruned(self) -> tuple[Jaxpr, list[bool], list[bool]]:
        return dce_jaxpr_consts(self.closed.jaxpr, [True] * len(self.closed.out_avals))

    @property
    def needed(self) -> Jaxpr:
        """The jaxpr, without its checks or anything else that its result does not need."""
        return self._pruned[0]

    def __call__(self, *arguments: PyTree) -> PyTree:
        constants, inputs = self._used(jax.tree.leaves(arguments))
        return self.unflatten(jax.core.eval_jaxpr(self.needed, constants, *inputs))

    def checked(self, *arguments: PyTree) -> tuple[PyTree, Array]:
        """The result, and the code of the first of its checks that failed."""
        outputs, failure = guards.evaluate(self.closed, jax.tree.leaves(arguments))
        return self.unflatten(outputs), failure

    def unflatten(self, outputs: list[Array]) -> PyTree:
        return jax.tree.unflatten(jax.tree.structure(self.shapes), outputs)

    @property
    def has_large_constants(self) -> bool:
        return any(jnp.size(value) > _LARGEST_EMBEDDED for value in self.closed.consts)

    def identify(self) -> "Fingerprint":
        constants, names = self._used(leaf_names(self.arguments))
        avals: list[Any] = [variable.aval for variable in self.needed.invars]
        inputs = [f"{name} {aval.dtype} {aval.shape}" for name, aval in zip(names, avals, strict=True)]
        reader = Fingerprinter()
        outputs, effects = reader.outputs(self.needed, constants, inputs)
        digest = hashed(sorted(zip(leaf_names(self.shapes), outputs, strict=True)), effects)
        return Fingerprint(digest, frozenset(names), reader.calls_python)

    def _used(self, inputs: list[T]) -> tuple[list[Any], list[T]]:
        _, constants_used, inputs_used = self._pruned
        return list(compress(self.closed.consts, constants_used)), list(compress(inputs, inputs_used))


class Fingerprint(NamedTuple):
    digest: str
    """Equal for two traces only if they compute the same, apart from their callbacks."""
    used: frozenset[str]
    """The paths of the arguments that matter, such as "0/learning_rate"."""
    calls_python: bool


class Program:
    """A trace, compiled with the tuned options. It returns the leaves of the result."""

    def __init__(self, traced: Traced, device: Any = None, name: str = "program"):
        platform = jax.default_backend() if device is None else device.platform
        jaxpr, constants = adapted(traced.closed.jaxpr, platform), traced.closed.consts
        large = {place: value for place, value in enumerate(constants) if jnp.size(value) > _LARGEST_EMBEDDED}
        self._constants = {place: _device_copy(value, device) for place, value in large.items()}

        def program(given: dict[int, Array], leaves: list[Array]) -> list[Array]:
            values = [given.get(place, value) for place, value in enumerate(constants)]
            return jax.core.eval_jaxpr(jaxpr, values, *leaves)

        program.__name__ = name
        self._run: Any = jax.jit(program, compiler_options=compiler_options(platform))

    def compile(self, *arguments: PyTree) -> Self:
        """Compiles now, not on the first call, and lets go of the trace."""
        self._run = self._run.lower(self._constants, jax.tree.leaves(arguments)).compile()
        return self

    def __call__(self, *arguments: PyTree) -> list[Array]:
        return self._run(self._constants, jax.tree.leaves(arguments))

    @classmethod
    def to_pickle(cls, traced: Traced, device: Any, *arguments: PyTree) -> Self:
        """Compiled apart from JAX's cache, since a program that came from there cannot be saved again."""
        with _without_caching():
            return cls(traced, device, name=f"program_{uuid.uuid4().hex}").compile(*arguments)

    def __getstate__(self) -> tuple[object, ...]:
        assert not self._constants
        return *serialize(self._run), self._run.runtime_executable().local_devices()[0].id

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        data, inputs, outputs, number = state
        devices = [device for device in jax.local_devices() if device.id == number]
        self._constants, self._run = (
            {},
            deserialize_and_load(data, inputs, outputs, execution_devices=devices),
        )


def _without_caching() -> AbstractContextManager[object]:
    """Saves JAX from writing an entry that nothing will read."""
    try:
        from jax._src.config import persistent_cache_min_compile_time_secs
    except ImportError:
        return contextlib.nullcontext()
    return persistent_cache_min_compile_time_secs(float("inf"))


class LruCache(Generic[T]):
    """Keeps the few values that were last asked for."""

    def __init__(self, size: int):
        self._size = size
        self._values: collections.OrderedDict[Hashable, T] = collections.OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._lock:
            value = self._values.get(key)
        value = make() if value is None else value
        with self._lock:
            self._values[key] = value
            self._values.move_to_end(key)
            while len(self._values) > self._size:
                self._values.popitem(last=False)
        return value


programs: LruCache[Callable[..., PyTree]] = LruCache(24)
"""A chain has a large one and a small one. Each can hold a thousand of Linux's 65,530 memory mappings."""


def signature(*arguments: PyTree) -> Hashable:
    """The names, shapes and types of the arrays that a program takes or returns."""
    return *leaf_names(arguments), *map(jax.typeof, jax.tree.leaves(arguments))


def call_afresh(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """Calls a function compiled, as its code and all that it reads stand now."""
    with TraceContext().tracing():
        traced = Traced(function, *arguments)
        if messages := guards.messages_in(traced.closed):
            traced = Traced(traced.checked, *arguments)
        fingerprint = traced.identify()
    key = fingerprint.digest, signature(*arguments), tuple(leaf_names(traced.shapes))
    program = Program(traced) if fingerprint.calls_python else programs.get(key, lambda: Program(traced))
    result = traced.unflatten(program(*arguments))
    if messages:
        result, failure = result
        guards.raise_any(failure, messages)
    return result


def path_name(path: tuple[object, ...]) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def leaf_names(tree: PyTree) -> list[str]:
    return [path_name(path) for path, _ in jax.tree.leaves_with_path(tree)]


def _device_copy(array: Any, device: Any) -> Array:
    """One copy for all the programs that read it, which later changes to the array cannot reach."""
    key = array_digest(array), device or jax.config.values["jax_default_device"] or jax.local_devices()[0]
    with _copying:
        if (copy := _device_copies.get(key)) is None:
            # On a CPU, `device_put` may share a NumPy array's memory, even if it is told not to.
            own = array if isinstance(array, jax.Array) else np.array(array)
            copy = _device_copies[key] = jax.device_put(own, device, may_alias=False).block_until_ready()
    return copy
