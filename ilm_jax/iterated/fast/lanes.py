"""Training many pupils at once, each in its own lane: every array has a last axis of pupils."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from ilm_jax.folds import sum_rows
from ilm_jax.iterated.fast import layers
from ilm_jax.iterated.fast.recognise import as_stack
from ilm_jax.iterated.learning import Pupil, Training, with_network
from ilm_jax.iterated.networks import Activation, Weights
from ilm_jax.iterated.objectives import LossFunction, objective
from ilm_jax.iterated.spaces import Space


class SharedLoops(Training):
    """Pupils with different amounts to learn go round the same loops."""

    def turns(self, count: Array) -> Array | int:
        return count.max()

    def repeat(self, count: Array, body: Callable[[Array, Pupil], Pupil], pupil: Pupil) -> Pupil:
        """The pupils that have finished their own count sit out."""
        own_count = count if pupil.active is None else jnp.where(pupil.active, count, 0)

        def turn(number: Array, pupil: Pupil) -> Pupil:
            return body(number, pupil._replace(active=number < own_count))._replace(active=None)

        finished = lax.fori_loop(jnp.int32(0), self.turns(count), turn, pupil._replace(active=None))
        return finished._replace(active=pupil.active)

    def update(self, pupil: Pupil, name: str, gradient: Weights, rate: Array) -> Pupil:
        active, before = pupil.active, (pupil.weights[name], pupil.optimizer_states[name])
        assert active is not None
        with jax.numpy_rank_promotion("allow"):
            # An optimiser may take norms or count steps, so it must see one pupil at a time.
            after = self.each_pupil(self.descend)(*before, gradient, rate)
            kept = jax.tree.map(lambda new, old: jnp.where(active, new, old), after, before)
        return with_network(pupil, name, *kept)


class LaneTraining(SharedLoops):
    def each_pupil(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return jax.vmap(function, in_axes=-1, out_axes=-1)

    def embed(self, space: Space, codes: Array) -> Array:
        return layers.kept(space.embed(codes))

    def logits(self, name: str, weights: Weights, x: Array) -> Array:
        network = self.learner.networks[name]
        if (stack := as_stack(network)) is None:
            return super().logits(name, weights, x)
        for number, layer in enumerate(stack.layers(weights)):
            x = self.activate(stack.activation, x, stack.widths[number]) if number else x
            x = self.dense(layer["kernel"], layer["bias"], x)
        return self.keep(x) if objective(self.learner.loss, network.target).reads_logits else x

    def keep(self, x: Array) -> Array:
        return layers.stored(x)

    def dense(self, kernel: Array, bias: Array, x: Array) -> Array:
        return layers.dense(kernel, bias, x)

    def activate(self, activation: Activation, z: Array, units: int) -> Array:
        return layers.activate(activation, z)

    def probabilities(self, space: Space, logits: Array) -> Array:
        return layers.probabilities(space, logits)

    def mean_loss(self, terms: LossFunction, space: Space, outputs: Array, targets: Array) -> Array:
        each = self.each_pupil(terms)(space.arranged(outputs), space.arranged(targets))
        return _mean_of_rows(each.reshape(-1, outputs.shape[-1]))


@jax.custom_jvp
def _mean_of_rows(terms: Array) -> Array:
    return sum_rows(terms) * (1 / len(terms))


# The derivative of a sum that is written out term by term would be a pile of padded copies.
_mean_of_rows.defjvps(lambda tangent, _, terms: tangent.sum(0) * (1 / len(terms)))
