"""Obversion: an agent with only a decoder says whichever signal it would itself understand best."""

from jaxtyping import Array

from ilm_jax.errors import SettingError
from ilm_jax.iterated.fast.search import cheapest_signals
from ilm_jax.iterated.fast.tables import Answers
from ilm_jax.iterated.networks import Network, Weights
from ilm_jax.iterated.spaces import Costs, Symbols
from ilm_jax.model import Target


def obvert(decoder: Network, weights: Weights, meanings: Array, hardware: Target) -> Array:
    """e(m) = argmax over s of P(m | s), and the lowest signal on a tie (Eq. 7).

    P(m | s) is the product, over the facts, of the probability that the decoder gives to m's value.
    """
    signal_space, meaning_space = decoder.source, decoder.target
    if not isinstance(meaning_space, Symbols):
        raise SettingError(
            "Obversion needs meanings that are ilm.Bits or ilm.Symbols: subclass one of those."
        )

    def minus_log_probabilities(signal: Array) -> Costs:
        return meaning_space.costs(decoder.logits(weights, signal))

    costs = Answers(minus_log_probabilities, signal_space)
    return cheapest_signals(costs, signal_space.size, meaning_space, meanings, hardware)
