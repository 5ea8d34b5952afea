"""What a trained agent says and understands."""

from jaxtyping import Array, PRNGKeyArray, UInt32

from ilm_jax import draws
from ilm_jax.iterated.fast.search import obvert, obvert_all
from ilm_jax.iterated.fast.tables import threshold, threshold_all
from ilm_jax.iterated.learning import Agent, Learner
from ilm_jax.iterated.networks import naive_weights, sizes


def naive_agent(key: PRNGKeyArray, learner: Learner) -> Agent:
    """An untrained agent, with a network for each supervised task."""
    return {
        task.name: naive_weights(
            draws.substream(key, int(task.name == "decoder")),
            learner.width(task.source),
            learner.hidden,
            learner.width(task.target),
        )
        for task in learner.supervised
    }


def encode(agent: Agent, meanings: UInt32[Array, "meaning"] | None, on_cpu: bool) -> UInt32[Array, "meaning"]:
    """The signals for some meanings, or for all if they are None. An agent with no encoder obverts."""
    if "encoder" in agent:
        some, whole, weights = threshold, threshold_all, agent["encoder"]
    else:
        some, whole, weights = obvert, obvert_all, agent["decoder"]  # type: ignore[assignment]
    return whole(weights, on_cpu) if meanings is None else some(weights, meanings, on_cpu)


def decode(agent: Agent, signals: UInt32[Array, "*shape"], on_cpu: bool) -> UInt32[Array, "*shape"]:
    """The meanings that the agent's decoder takes from some signals."""
    if signals.size < 2 ** sizes(agent["decoder"])[0]:
        return threshold(agent["decoder"], signals.ravel(), on_cpu).reshape(signals.shape)
    table = threshold_all(agent["decoder"], on_cpu)
    return table.at[signals].get(mode="promise_in_bounds", wrap_negative_indices=False)


def agent_widths(agent: Agent) -> tuple[int, int]:
    """The lengths of the agent's meanings and of its signals."""
    return sizes(agent["encoder"])[::2] if "encoder" in agent else sizes(agent["decoder"])[::-2]  # type: ignore[return-value]
