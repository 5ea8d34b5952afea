"""Steering what XLA computes in one loop, and what it stores, on a CPU. No value changes."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jaxtyping import Array

from ilm_jax.compiling import compiler
from ilm_jax.compiling.jaxprs import equations

ELEMENTWISE = frozenset(
    """abs add add_any and atan2 ceil clamp clz convert_element_type cos div eq erf exp exp2 expm1 floor ge gt
    integer_pow is_finite le log log1p logistic lt max min mul mulhi ne neg not one_minus_square or pow rem
    population_count round rsqrt select_n shift_left shift_right_arithmetic shift_right_logical sign sin sqrt
    square sub tanh xor""".split()  # noqa: SIM905
)
MOVES = frozenset(
    """bitcast_convert_type broadcast_in_dim concatenate dynamic_slice dynamic_update_slice gather iota pad
    reshape rev slice split squeeze stack tile transpose unstack""".split()  # noqa: SIM905
)
KEYS = frozenset(f"random_{verb}" for verb in ("bits", "fold_in", "seed", "split", "unwrap", "wrap"))
_KNOWN_TO_COMPILE_WHOLE = (
    ELEMENTWISE | MOVES | KEYS | {"jit", "platform_index", "reduce_max", "scan", "stored", "while"}
)
"""XLA's whole-loop emitter lacks some operations, and may then abort the process."""


def never(x: Array) -> Array:
    """False. XLA takes it to depend on x, and LLVM then sees that it does not, so it costs nothing."""
    return lax.gt(x.astype(np.float32), np.float32(np.inf))


def stored(x: Array) -> Array:
    """`folds.computed_once`, for use inside a loop that is compiled whole."""
    return _stored.bind(x) if jnp.issubdtype(x.dtype, jnp.number) else x


def _divided_by_one(x: Array) -> Array:
    """On a CPU, XLA never repeats a division, and LLVM drops this one.

    A barrier would be plainer, but a plain `jax.jit` removes barriers, and the whole-loop emitter of jax 0.10
    fails on them. A GPU does repeat the division, and all that leads to it.
    """
    return lax.div(x, lax.select(never(x), lax.full_like(x, 2), lax.full_like(x, 1)))


_stored = Primitive("stored")
_stored.def_impl(lambda x: x)
_stored.def_abstract_eval(lambda x: x)
batching.defvectorized(_stored)
mlir.register_lowering(_stored, mlir.lower_fun(lax.optimization_barrier, multiple_results=False))
mlir.register_lowering(_stored, mlir.lower_fun(_divided_by_one, multiple_results=False), platform="cpu")


def compiled_whole(function: Callable[..., list[Array]], *operands: Array) -> list[Array]:
    """Calls a function that XLA is asked to compile whole, loops and all.

    A training step is some twenty tiny kernels, and a CPU spends longer dispatching them than running them.
    """

    @jax.jit
    def kernel(*operands: Array) -> list[Array]:
        first, *rest = function(*operands)
        # The emitter aborts the process on an input that is never read, so each one is.
        unread = functools.reduce(jnp.logical_or, (never(_corner(x)) for x in operands if x.size))
        return [jnp.where(unread, jnp.zeros_like(first), first), *rest]

    first, *rest = kernel(*operands)
    is_known = {
        one.primitive.name for one in equations(kernel.trace(*operands).jaxpr.jaxpr)
    } <= _KNOWN_TO_COMPILE_WHOLE
    return [
        _marked(first) if is_known and all(x.size for x in operands) and can_compile_whole() else first,
        *rest,
    ]


def _corner(x: Array) -> Array:
    x = jax.random.key_data(x) if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else x
    return lax.slice(x, [0] * x.ndim, [1] * x.ndim).reshape(())


def _marked(result: Array) -> Array:
    """The attributes go to the call that made this value."""
    from jax.experimental.xla_metadata import set_xla_metadata

    return set_xla_metadata(result, xla_cpu_small_call="true", inlineable="false")


@functools.cache
def can_compile_whole() -> bool:
    """The attribute is XLA's own affair, so a trial must show that it is still understood."""
    halve = jax.jit(lambda x: lax.fori_loop(0, x[0].astype(np.int32), lambda _, x: x / 2, x))
    try:
        with jax.core.eval_context():
            x = jax.device_put(np.array([3, 8], np.float32), jax.local_devices(backend="cpu")[0])
            program = jax.jit(lambda x: _marked(halve(x))).lower(x).compile(compiler.compiler_options("cpu"))
            return "xla_cpu_small_call" in str(program.as_text()) and program(x).tolist() == [0.375, 1]
    except (ImportError, TypeError, jax.errors.JaxRuntimeError):
        return False
