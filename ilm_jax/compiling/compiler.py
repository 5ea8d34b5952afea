"""Compiling with the options and changes that make XLA's code fast, repeatable and safe to run."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import lax
from jax.extend.core import Jaxpr, JaxprEqn

from ilm_jax.compiling import jaxprs

COMPILES_LOOPS_WHOLE = jax.__version_info__ >= (0, 12)
"""Whether XLA gives small loops to its whole-loop emitter unasked. Before, that emitter fails on barriers."""
_DISABLED_PASSES = [
    # Keeps optimization barriers until after fusion, which is where they matter.
    "cse_barrier_expander",
    # Lineages already fill the cores, and handing these short loops to threads only slows them.
    "cpu-parallel-task-assigner",
    # It would move each step of a random key's schedule out of its loop, as a kernel to be compiled alone.
    "while-loop-invariant-code-motion",
    *([] if COMPILES_LOOPS_WHOLE else ["small-while-loop-hoisting"]),
]
_CPU_OPTIONS: dict[str, Any] = {
    # Library fusions cost more to call than these small arrays cost to compute.
    "xla_cpu_experimental_ynn_fusion_type": "",
    # Lets a loop update its weights in place.
    "xla_cpu_copy_insertion_use_region_analysis": True,
    "xla_disable_hlo_passes": ",".join(_DISABLED_PASSES),
    # With many small kernels ready at once, XLA hands them to other threads, which can double a step's cost.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_prefer_vector_width": 512,
    # Level 3 unrolls a short lane loop before it can be vectorised.
    "xla_backend_optimization_level": 2,
}
_GPU_OPTIONS: dict[str, Any] = {
    # Autotuning picks kernels by timing them, so two compilations could round differently.
    "xla_gpu_autotune_level": 0,
    "xla_gpu_exclude_nondeterministic_ops": True,
    # That leaves no kernel for a product that XLA has fused for Triton, so products go to cuBLAS.
    "xla_gpu_enable_triton_gemm": False,
}


def compiler_options(platform: str) -> dict[str, Any]:
    """The tuned options that this JAX knows. One that it has dropped costs speed, not the run."""
    options = {"cpu": _CPU_OPTIONS, "gpu": _GPU_OPTIONS}.get(platform, {})
    return dict(_known_options(tuple(options.items())))


@functools.cache
def _known_options(options: tuple[tuple[str, Any], ...]) -> tuple[tuple[str, Any], ...]:
    probe = jax.jit(lambda x: x).lower(jax.device_put(np.int32(0), jax.local_devices(backend="cpu")[0]))
    try:
        probe.compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return () if len(options) == 1 else sum((_known_options((option,)) for option in options), ())
    return options


def adapted(jaxpr: Jaxpr, platform: str) -> Jaxpr:
    """The same computation, without what would hang a CPU, or lose precision on an accelerator."""
    return jaxprs.edited(jaxpr, _one_matrix_at_a_time if platform == "cpu" else _in_full_precision)


def _one_matrix_at_a_time(equation: JaxprEqn) -> JaxprEqn:
    """LAPACK hands a batch of matrices to XLA's threads and waits. If all do so, none is left to work."""
    if equation.primitive.name not in jaxprs.LINEAR_ALGEBRA:
        return equation
    operands: list[Any] = [atom.aval for atom in equation.invars]
    batch_axes = max(operand.ndim for operand in operands) - 2

    def mapped(axes: int, *operands: Any) -> Any:
        if axes == 0:
            return equation.primitive.bind(*operands, **equation.params)
        return lax.map(lambda rows: mapped(axes - 1, *rows), operands)

    return jaxprs.replaced(equation, functools.partial(mapped, batch_axes)) if batch_axes else equation


def _in_full_precision(equation: JaxprEqn) -> JaxprEqn:
    """Unless it is asked otherwise, an accelerator multiplies with 10 bits or fewer of float32's 23."""
    if equation.primitive.name not in jaxprs.PRODUCTS or equation.params["precision"] is not None:
        return equation
    return equation.replace(params=equation.params | {"precision": (lax.Precision.HIGHEST,) * 2})


def jit(function: Callable[..., Any], static_argnames: tuple[str, ...] = ()) -> Callable[..., Any]:
    """`jax.jit` with the tuned options. Use it for the outermost function of your own loop."""

    inner = jax.jit(function, static_argnames=static_argnames, inline=True)

    @functools.wraps(function)
    def for_this_platform(*args: Any, **kwargs: Any) -> Any:
        closed, shapes = jax.make_jaxpr(lambda: function(*args, **kwargs), return_shape=True)()
        results = jax.core.eval_jaxpr(adapted(closed.jaxpr, jax.default_backend()), closed.consts)
        return jax.tree.unflatten(jax.tree.structure(shapes), results)

    @functools.cache
    def outermost() -> Callable[..., Any]:
        options = compiler_options(jax.default_backend())
        return jax.jit(for_this_platform, static_argnames=static_argnames, compiler_options=options)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        # Only the outermost jit may have options.
        return (inner if is_tracing(args, kwargs) else outermost())(*args, **kwargs)

    return call


def is_tracing(*arguments: object) -> bool:
    """Whether a call with these arguments is inside a JAX transformation."""
    # Inside jit, even a constant's negation is traced.
    leaves = [*jax.tree.leaves(arguments), jax.lax.neg(np.int32(0))]
    return any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
