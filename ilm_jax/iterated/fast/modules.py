"""Training a batch of pupils whose networks are a user's own modules, on a CPU.

In lanes, `vmap` would move the pupils' axis to the front and back again around each of a module's
operations. So here it stays in front.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from ilm_jax.iterated.fast.fixed_loops import FixedLoops
from ilm_jax.iterated.learning import Learner
from ilm_jax.iterated.lessons import Sizes, Syllabus
from ilm_jax.iterated.networks import Agent, Weights
from ilm_jax.tracing import Traced


def train_modules(learner: Learner, agents: Agent, syllabi: Syllabus) -> tuple[Agent, Array]:
    longest = jax.tree.map(jnp.max, syllabi.sizes)
    return jax.vmap(lambda agent, own: _ModuleTraining(learner, own, longest).run(agent))(agents, syllabi)


class _ModuleTraining(FixedLoops):
    def __init__(self, learner: Learner, syllabus: Syllabus, longest: Sizes):
        super().__init__(learner, syllabus)
        self.longest = longest

    def logits(self, name: str, weights: Weights, x: Array) -> Array:
        with nn.intercept_methods(_dense_as_sum):
            return super().logits(name, weights, x)


def _dense_as_sum(call: Callable[..., Any], args: Any, kwargs: Any, context: Any) -> Any:
    """A batch of tiny matrix products is a loop of library calls. As sums, they fuse with what follows."""
    is_dense = type(context.module) is nn.Dense and context.method_name == "__call__"
    weights = context.module.variables.get("params", {}) if is_dense else {}
    if set(weights) != {"kernel", "bias"} or kwargs or jnp.ndim(args[0]) != 1:
        return call(*args, **kwargs)
    (x,), kernel, bias = args, weights["kernel"], weights["bias"]
    stock = Traced(lambda x: lax.dot_general(x, kernel, (((0,), (0,)), ((), ()))) + bias, x)
    # Flax lets the layer be called only once, so its trace serves both to compare and to run.
    layer = Traced(call, x)
    if str(layer.closed) != str(stock.closed):
        return layer(x)
    return (x[:, None] * kernel).sum(0) + bias
