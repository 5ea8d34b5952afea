"""Training one pupil whose layers are wide enough to keep a core busy.

Its time goes in passes over its large kernels. So they take their updates only after each window of
the autoencoder's steps, and a first layer multiplies all of a window's examples at once.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from ilm_jax.folds import computed_once, row
from ilm_jax.iterated.fast import layers
from ilm_jax.iterated.fast.recognise import as_stack, same_program
from ilm_jax.iterated.fast.wide_layers import WideLayer, dense
from ilm_jax.iterated.learning import Learner, Pupil, Training, with_network
from ilm_jax.iterated.lessons import Pairs, Syllabus
from ilm_jax.iterated.networks import Agent, Weights
from ilm_jax.iterated.objectives import LossFunction
from ilm_jax.iterated.spaces import Space

WINDOW = 15
"""With a supervised step, these fill a vector register. It is fixed, so that rounding ignores a scan's r."""


class Foreseen(NamedTuple):
    """An example's code or its units, with its product with the first kernel of some networks."""

    example: Array
    products: dict[str, Array]


def can_train(learner: Learner) -> bool:
    """An optimiser of the user's may depend on the names or the shapes of the weights, which change here."""
    return isinstance(learner.optimizer, str) and all(map(as_stack, learner.trained_networks().values()))


class WideTraining(Training):
    """A network's weights are a `WideLayer` for each depth."""

    def __init__(self, learner: Learner, syllabus: Syllabus):
        super().__init__(learner, syllabus)
        networks = learner.trained_networks()
        self.stacks = {name: stack for name, network in networks.items() if (stack := as_stack(network))}

    def run(self, agent: Agent) -> tuple[Agent, Float[Array, "task epoch"]]:
        agent = jax.tree.map(jnp.asarray, agent)  # A copy, whose dictionaries can be changed.
        plain = {name: stack.layers(agent[name]) for name, stack in self.stacks.items()}
        widened: Agent = {
            name: {"layers": [WideLayer.of(layer, self._most_held(name)) for layer in own]}
            for name, own in plain.items()
        }
        trained, log = super().run(agent | widened)
        for name, own in plain.items():
            for layer, wide in zip(own, trained[name]["layers"], strict=True):
                layer.update(wide.plain())
        return agent, log

    def for_each(
        self,
        examples: Callable[[Array], Pairs],
        count: Array,
        body: Callable[[Pairs, Pupil], Pupil],
        pupil: Pupil,
    ) -> Pupil:
        if not any(layer.held for name in self.stacks for layer in pupil.weights[name]["layers"]):
            return super().for_each(examples, count, body, pupil)

        def run_window(number: Array, pupil: Pupil) -> Pupil:
            ahead = self._foresee(pupil.weights, jax.vmap(examples)(number * WINDOW + jnp.arange(WINDOW)))
            pupil = Training.for_each(
                self,
                lambda step: jax.tree.map(lambda rows: row(rows, step), ahead),
                jnp.minimum(count - number * WINDOW, WINDOW),
                body,
                pupil,
            )
            for name in self.stacks:
                settled = [layer.settled() for layer in pupil.weights[name]["layers"]]
                pupil = with_network(pupil, name, {"layers": settled}, pupil.optimizer_states[name])
            return pupil

        # Even if r is 0, the supervised steps must be settled.
        return self.repeat(jnp.maximum(1, (count + WINDOW - 1) // WINDOW), run_window, pupil)

    def embed(self, space: Space, codes: Array | Foreseen) -> Array | Foreseen:  # type: ignore[override]
        if isinstance(codes, Foreseen):
            return codes._replace(example=computed_once(space.embed(codes.example)))
        return computed_once(space.embed(codes))

    def logits(self, name: str, weights: Weights, x: Array | Foreseen) -> Array:
        x, products = x if isinstance(x, Foreseen) else (x, {})
        if name not in self.stacks:  # No task trains it.
            return super().logits(name, weights, x)
        first, *later = weights["layers"]
        x = dense(first, x, products.get(name))
        for layer in later:
            x = dense(layer, layers.activate(self.stacks[name].activation, x), None)
        return x

    def probabilities(self, space: Space, logits: Array) -> Array:
        return layers.probabilities(space, logits)

    def mean_loss(
        self, terms: LossFunction, space: Space, outputs: Array, targets: Array | Foreseen
    ) -> Array:
        targets = targets.example if isinstance(targets, Foreseen) else targets
        return super().mean_loss(terms, space, outputs, targets)

    def update(self, pupil: Pupil, name: str, gradient: Weights, rate: Array) -> Pupil:
        own, state = pupil.weights[name]["layers"], pupil.optimizer_states[name]
        if not any(layer.held for layer in own):
            return super().update(pupil, name, gradient, rate)

        def descend(layer: WideLayer, slope: WideLayer) -> WideLayer:
            if not slope.held:
                return self.descend({"layer": layer}, state, {"layer": slope}, rate)[0]["layer"]
            step = -rate * slope.bias
            return layer.replace(bias=layer.bias + step).holding(row(slope.held.inputs, 0), step)

        return with_network(pupil, name, {"layers": list(map(descend, own, gradient["layers"]))}, state)

    def _most_held(self, name: str) -> int:
        """The updates that a network takes in an iteration's first window, or 0 if they cannot be held."""
        supervised, unsupervised = (
            sum(name in task.networks for task in tasks)
            for tasks in (self.learner.supervised, self.learner.unsupervised)
        )
        return supervised + WINDOW * unsupervised if unsupervised and self._is_plain_sgd() else 0

    def _is_plain_sgd(self) -> bool:
        """Whether `descend` is just that. Only then is an update an outer product."""

        def plain(weights: Weights, _: optax.OptState, gradient: Weights, rate: Array) -> Weights:
            sgd = optax.sgd(rate)
            return optax.apply_updates(weights, sgd.update(gradient, sgd.init(weights))[0])

        weights, rate = {"kernel": np.ones((2, 2), np.float32)}, np.float32(1)
        state = jax.eval_shape(lambda weights, rate: self.optimizer(rate).init(weights), weights, rate)
        return same_program(lambda *given: self.descend(*given)[0], plain, weights, state, weights, rate)

    def _foresee(self, agent: Agent, window: Pairs) -> Pairs:
        """A window's examples, as `Foreseen`. The kernels that hold updates do not change within it."""
        ahead = {side: Foreseen(codes, {}) for side, codes in window._asdict().items() if codes is not None}
        for task in self.learner.unsupervised:
            name, (codes, products) = (task.through + task.networks)[0], ahead[task.source]
            if name in self.stacks and name not in products and (first := agent[name]["layers"][0]).held:
                examples = computed_once(self.learner.networks[name].source.embed(codes).T)
                products[name] = examples @ first.plain()["kernel"]
        return window._replace(**ahead)  # type: ignore[arg-type]
