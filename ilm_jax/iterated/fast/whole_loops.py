"""Compiling the innermost training loop as one function, on the versions of JAX that would not.

A step is some twenty tiny kernels. Before jax 0.12, a CPU spends longer dispatching them than running
them. XLA has an emitter that compiles a loop whole, and an attribute that asks for it.
"""

import functools
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from ilm_jax import compiler
from ilm_jax.iterated.fast.lanes import LaneTraining
from ilm_jax.iterated.fast.recognise import as_stack
from ilm_jax.iterated.learning import Pupil, Task
from ilm_jax.iterated.lessons import Pairs
from ilm_jax.iterated.networks import Weights

T = TypeVar("T")


class WholeLoopTraining(LaneTraining):
    """For stacks of dense layers. That emitter lacks some operations that a user's module might have."""

    _is_inside = False

    def repeat(self, count: Array, body: Callable[[Array, Pupil], Pupil], pupil: Pupil) -> Pupil:
        sizes, repeat = self.syllabus.sizes, super().repeat
        if count is not (sizes.auto_steps if self.learner.unsupervised else sizes.bottleneck):
            return repeat(count, body, pupil)
        return self._whole(lambda pupil: repeat(count, body, pupil), pupil)

    def learn(self, task: Task, pupil: Pupil, pair: Pairs, rate: Array) -> Pupil:
        learn = super().learn
        return self._whole(lambda pupil: learn(task, pupil, pair, rate), pupil)

    def update(self, pupil: Pupil, name: str, gradient: Weights, rate: Array) -> Pupil:
        # Each update is made to wait for the end of the backward pass. Otherwise XLA updates a layer
        # that it has still to read, and so has to copy it.
        stack = as_stack(self.learner.networks[name])
        assert stack is not None and pupil.active is not None
        active = pupil.active & ~_never(stack.layers(gradient)[0]["bias"][0])
        return super().update(pupil._replace(active=active), name, gradient, rate)

    def _whole(self, function: Callable[[Pupil], Pupil], pupil: Pupil) -> Pupil:
        if self._is_inside:
            return function(pupil)
        self._is_inside = True
        try:
            return _as_one_kernel(function, pupil)
        finally:
            self._is_inside = False


@functools.cache
def is_needed_and_works() -> bool:
    """The attribute is XLA's own affair, so a trial must show that it is still understood."""
    if compiler.COMPILES_LOOPS_WHOLE:
        return False

    def halve_thrice(x: Array) -> Array:
        return _as_one_kernel(lambda x: lax.fori_loop(0, x[0].astype(int), lambda _, x: x / 2, x), x)

    try:
        with jax.core.eval_context():
            x = jax.device_put(np.array([3, 8], np.float32), jax.local_devices(backend="cpu")[0])
            program = jax.jit(halve_thrice).lower(x).compile(compiler.compiler_options("cpu"))
            return "xla_cpu_small_call" in str(program.as_text()) and program(x).tolist() == [0.375, 1]
    except (ImportError, TypeError, jax.errors.JaxRuntimeError):
        return False


def _as_one_kernel(function: Callable[[T], T], argument: T) -> T:
    from jax.experimental.xla_metadata import set_xla_metadata

    traced, shapes = jax.make_jaxpr(function, return_shape=True)(argument)

    @jax.jit
    def kernel(constants: list[Array], leaves: list[Array]) -> list[Array]:
        first, *rest = jax.core.eval_jaxpr(traced.jaxpr, constants, *leaves)
        # The emitter aborts the process on an input that is never read, so each one is.
        never = functools.reduce(jnp.logical_or, (_never(x.ravel()[0]) for x in (*constants, *leaves)))
        return [jnp.where(never, 0, first), *rest]

    first, *rest = kernel(traced.consts, jax.tree.leaves(argument))
    # The attributes go to the call that made this value.
    first = set_xla_metadata(first, xla_cpu_small_call="true", inlineable="false")
    return jax.tree.unflatten(jax.tree.structure(shapes), [first, *rest])


def _never(x: Array) -> Array:
    """False. XLA takes it to depend on x, and LLVM then sees that it does not, so it costs nothing."""
    return x.astype(jnp.float32) > jnp.inf
