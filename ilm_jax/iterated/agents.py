"""What a trained agent says and understands."""

from collections.abc import Mapping, Sequence

from jaxtyping import Array

from ilm_jax.iterated.fast.tables import decide_each, logits_of
from ilm_jax.iterated.networks import Agent, Network
from ilm_jax.model import Target


def respond(
    networks: Mapping[str, Network], route: Sequence[str], agent: Agent, codes: Array, hardware: Target
) -> Array:
    """Passes codes through some of an agent's networks in turn, and takes the last one's decision."""
    first, *later = route

    def decide(logits: Array) -> Array:
        space = networks[first].target
        for name in later:
            logits = logits_of(networks[name], agent[name], space.probabilities(logits))
            space = networks[name].target
        return space.decide(logits)

    return decide_each(networks[first], agent[first], codes, decide, hardware)
