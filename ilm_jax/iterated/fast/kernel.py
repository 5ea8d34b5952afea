"""A Pallas kernel that runs a whole epoch of a pupil's training, with its weights in a GPU's registers.

XLA draws the epoch's lessons, from the usual streams, and launches one block of threads for each pupil.
"""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jaxtyping import Array, PyTree, UInt32

from ilm_jax.iterated.fast.fixed_loops import FixedLoops
from ilm_jax.iterated.fast.layout import padded_width
from ilm_jax.iterated.fast.recognise import Stack, as_stack
from ilm_jax.iterated.learning import Learner, Pupil, Training
from ilm_jax.iterated.lessons import Pairs, Syllabus, autoencoder_draws, epoch_order
from ilm_jax.iterated.networks import Agent, Weights
from ilm_jax.iterated.objectives import LossFunction
from ilm_jax.iterated.spaces import Bits, Space

_WORD = 32
# These limits were found by compiling. `make check-cuda` holds some networks that reach them.
_LAYER_WEIGHTS_PER_WARP = 256
_WEIGHTS_PER_WARP = 1024
_MOST_LAYERS = {1: 12, 2: 14, 4: 14, 8: 8, 16: 4}
"""In all of a pupil's networks, by the number of warps."""


def train_fused(
    learner: Learner, agents: Agent, syllabi: Syllabus, *, interpret: bool
) -> tuple[Agent, Array]:
    """Trains pupils along a leading axis."""
    stacks = stacks_of(learner)

    def train(agent: Agent, syllabus: Syllabus) -> tuple[Agent, Array]:
        syllabus = syllabus._replace(
            taught=_packed(learner, syllabus.taught), observed=_packed(learner, syllabus.observed)
        )
        padded = {name: _padded(stacks[name], weights) for name, weights in agent.items()}
        trained, losses = _Launches(learner, syllabus, interpret).run(padded)
        return {name: _unpadded(stacks[name], trained[name], agent[name]) for name in agent}, losses

    return jax.vmap(train)(agents, syllabi)


class _Launches(FixedLoops):
    """The training outside the kernel."""

    def __init__(self, learner: Learner, syllabus: Syllabus, interpret: bool):
        super().__init__(learner, syllabus)
        self._interpret = interpret

    def run_epoch(self, epoch: Array, pupil: Pupil) -> Pupil:
        learner, syllabus, capacity = self.learner, self.syllabus, self.learner.capacity
        order_epoch = epoch * learner.shuffles_each_epoch
        taught = epoch_order(syllabus, order_epoch, len(learner.supervised), capacity.bottleneck)
        observed = None
        if learner.unsupervised:
            draw = jax.vmap(lambda i: autoencoder_draws(syllabus, epoch, i, capacity.auto_steps))
            observed = draw(jnp.arange(capacity.bottleneck))
        sizes = syllabus.sizes._replace(bottleneck=pupil.active * syllabus.sizes.bottleneck)
        lessons = Syllabus(None, taught, observed, sizes, syllabus.rate_in(epoch))  # type: ignore[arg-type]
        before = pupil._replace(log=None, active=None)

        def kernel(epoch_ref: Any, lesson_refs: Any, before_refs: Any, after_refs: Any) -> None:
            numbers = {name: _read(getattr(lesson_refs, name)) for name in ("sizes", "learning_rate")}
            training = _InRegisters(learner, lesson_refs._replace(**numbers))
            after = training.run_epoch(_read(epoch_ref), _read(before_refs))
            for ref, values in zip(jax.tree.leaves(after_refs), jax.tree.leaves(after), strict=True):
                ref[...] = values

        (after,) = pl.pallas_call(
            kernel,
            out_shape=[jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype), before)],
            interpret=self._interpret,
            compiler_params=None if self._interpret else _triton_params(warps(learner)),
            name="train_pupils",
        )(epoch, lessons, before)
        return after._replace(log=pupil.log, active=pupil.active)


class _InRegisters(Training):
    """Inside the kernel, every width is padded to a power of two, and a value cannot be indexed.

    The syllabus refers to this epoch's lessons, already drawn and in order.
    """

    def shuffle(self, epoch: Array) -> Callable[[int, Array], Pairs]:
        return lambda task, iteration: _read_words(self.syllabus.taught, task, iteration)

    def observe(self, epoch: Array, iteration: Array) -> Callable[[Array], Pairs]:
        return lambda step: _read_words(self.syllabus.observed, iteration, step)

    def embed(self, space: Space, codes: Array) -> Array:
        unit, word = lax.iota(jnp.uint32, padded_width(space.width)), codes[0]
        for number in range(1, len(codes)):
            word = jnp.where(unit >= number * _WORD, codes[number], word)
        return jnp.where((word >> (unit % _WORD)) & 1 == 1, jnp.float32(1), jnp.float32(0))

    def logits(self, name: str, weights: Weights, x: Array) -> Array:
        stack = stacks_of(self.learner)[name]
        for number, (kernel, bias) in enumerate(weights["layers"]):
            x = _without_padding(stack.activation(x), stack.widths[number]) if number else x
            x = (kernel * jnp.expand_dims(x, 1 - number % 2)).sum(number % 2) + bias
        return x

    def probabilities(self, space: Space, logits: Array) -> Array:
        if isinstance(space, Bits):
            return _without_padding(space.probabilities(logits), space.width)
        _, odds, totals = _softmax_terms(space, logits)
        return _without_padding(odds / totals, space.width)

    def mean_loss(self, terms: LossFunction, space: Space, outputs: Array, targets: Array) -> Array:
        if terms == space.cross_entropy and not isinstance(space, Bits):
            shifted, _, totals = _softmax_terms(space, outputs)
            return (targets * (jnp.log(totals) - shifted)).sum() * (1 / space.length)
        return _without_padding(terms(outputs, targets), space.width).sum() * (1 / space.width)


def _softmax_terms(space: Space, logits: Array) -> tuple[Array, Array, Array]:
    """Each logit less the largest at its position, its exponential, and their total at that position."""
    shape = (len(logits),) * 2
    down, across = (lax.div(lax.broadcasted_iota(jnp.int32, shape, axis), space.base) for axis in (0, 1))
    shifted = logits - jnp.where(down == across, lax.stop_gradient(logits)[:, None], -jnp.inf).max(0)
    odds = jnp.exp(shifted)
    return shifted, odds, jnp.where(down == across, odds[:, None], 0).sum(0)


def stacks_of(learner: Learner) -> dict[str, Stack]:
    return {
        name: stack for name, network in learner.trained_networks().items() if (stack := as_stack(network))
    }


def warps(learner: Learner) -> int | None:
    """The fewest groups of 32 threads whose registers hold one pupil and its backward pass, if any do."""
    widths = [map(padded_width, stack.widths) for stack in stacks_of(learner).values()]
    layers = [inputs * units for each in widths for inputs, units in itertools.pairwise(each)]
    spaces = [network.target for network in learner.trained_networks().values()]
    softmaxes = [padded_width(space.width) ** 2 for space in spaces if not isinstance(space, Bits)]
    needed = max(max(layers + softmaxes) / _LAYER_WEIGHTS_PER_WARP, sum(layers) / _WEIGHTS_PER_WARP)
    return next(
        (count for count, most in _MOST_LAYERS.items() if count >= needed and len(layers) <= most), None
    )


def _triton_params(warps: int | None) -> Any:
    from jax.experimental.pallas import triton

    return triton.CompilerParams(num_warps=warps, num_stages=1)


def _packed(learner: Learner, pairs: Pairs) -> Pairs:
    """Each code's units, which are 0 or 1, as the bits of a few words. The kernel needs no other space."""
    spaces: dict[str, Space] = {}
    for task in learner.tasks:
        first, last = (learner.networks[name] for name in (task.networks[0], task.networks[-1]))
        spaces |= {task.source: first.source, task.target: last.target}

    def pack(side: str, codes: Array | None) -> UInt32[Array, "example word"] | None:
        if codes is None or side not in spaces:
            return None
        units = spaces[side].embed(codes).T.astype(jnp.uint32)
        units = jnp.pad(units, [(0, 0), (0, -units.shape[1] % _WORD)]).reshape(len(codes), -1, _WORD)
        return (units << lax.broadcasted_iota(jnp.uint32, units.shape, 2)).sum(2, dtype=jnp.uint32)

    return Pairs(*map(pack, pairs._fields, pairs))  # type: ignore[arg-type]


def _padded(stack: Stack, weights: Weights) -> Weights:
    """Every other layer is transposed, so that the threads that compute a unit also hold its next weights."""

    def pad(array: Array) -> Array:
        return jnp.pad(array, [(0, padded_width(size) - size) for size in array.shape])

    layers = enumerate(stack.layers(weights))
    return {"layers": [(pad(_turned(layer["kernel"], n)), pad(layer["bias"])) for n, layer in layers]}


def _unpadded(stack: Stack, padded: Weights, like: Weights) -> Weights:
    weights = jax.tree.map(lambda leaf: leaf, like)
    for number, (layer, (kernel, bias)) in enumerate(
        zip(stack.layers(weights), padded["layers"], strict=True)
    ):
        inputs, units = layer["kernel"].shape
        layer.update(kernel=_turned(kernel, number)[:inputs, :units], bias=bias[:units])
    return weights


def _turned(kernel: Array, number: int) -> Array:
    return kernel.T if number % 2 else kernel


def _read(refs: PyTree) -> PyTree:
    return jax.tree.map(lambda ref: ref[...], refs)


def _read_words(refs: Pairs, *index: Array | int) -> Pairs:
    return jax.tree.map(lambda ref: [ref[(*index, word)] for word in range(ref.shape[-1])], refs)


def _without_padding(x: Array, units: int) -> Array:
    """A padded sigmoid unit would otherwise give 0.5."""
    return x if len(x) == units else jnp.where(lax.iota(jnp.int32, len(x)) < units, x, 0)
