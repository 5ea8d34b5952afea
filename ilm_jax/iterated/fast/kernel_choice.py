"""Deciding between the fused kernel and XLA, by trying the kernel on the device."""

import dataclasses
import importlib.util
from collections.abc import Callable, Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ilm_jax.compiling.tracing import Traced
from ilm_jax.errors import SettingError, tell
from ilm_jax.iterated.learning import Learner
from ilm_jax.iterated.lessons import Pairs, Sizes, Syllabus
from ilm_jax.numerics import draws
from ilm_jax.numerics.accelerators import in_kernel, side_by_side
from ilm_jax.numerics.graphs import Unsupported

_LEAST_CAPABILITY = 8
_TRIAL_SIZES = Sizes(pairs=4, epochs=2, auto_size=4, auto_steps=2)
TRIAL_PUPILS = np.arange(5, dtype=np.int32)
_TRIAL_RATES = {"sgd": 0.25, "other": 0.01}
"""Low enough that no activation magnifies rounding."""
_TOLERANCE = 1e-4

_verdicts: dict[Hashable, str | None] = {}


def choose_kernel(learner: Learner, device: Any, requested: str) -> str:
    """`auto` takes the fused kernel only on a GPU. Asked for by name, it is interpreted on a CPU."""
    if requested == "xla" or (requested == "auto" and device.platform != "gpu"):
        return "xla"
    reason = obstacle(device) or _remembered_trial(learner, device)
    if reason is None:
        return "pallas"
    if requested == "pallas":
        raise SettingError(f"`kernel=pallas` cannot be used, because {reason}: use `kernel=xla`.")
    tell(f"Training with XLA, not the fused kernel, because {reason}.")
    return "xla"


def obstacle(device: Any) -> str | None:
    """Why no model can have the kernel on this device, if none can."""
    if device.platform != "gpu":
        return None if device.platform == "cpu" else "it is written for GPUs"
    major = str(getattr(device, "compute_capability", "")).partition(".")[0]
    if major.isdigit() and int(major) < _LEAST_CAPABILITY:
        return (
            f"it needs a card of compute capability {_LEAST_CAPABILITY}.0, "
            f"and the {device.device_kind} has {device.compute_capability}"
        )
    if not has_triton():
        return (
            f"jax {jax.__version__} has no Pallas Triton back end "
            "(to get one, pip install 'jax[cuda12]<0.12' or 'jax[cuda13]<0.12')"
        )
    return None


def has_triton() -> bool:
    return importlib.util.find_spec("jax.experimental.pallas.triton") is not None


def trial(learner: Learner, transform: Callable[..., Any], **options: object) -> Callable[[Array], Any]:
    """A function that trains some made-up pupils, by their numbers, for a few ragged steps."""
    learner = dataclasses.replace(learner, capacity=_TRIAL_SIZES)
    networks, count = learner.trained_networks(), _TRIAL_SIZES.pairs
    fewest = min(space.size for network in networks.values() for space in (network.source, network.target))
    rate = jnp.float32(_TRIAL_RATES["sgd" if learner.optimizer == "sgd" else "other"])

    def train(number: Array) -> Any:
        key = draws.substream(jax.random.key(0), number)
        codes = draws.up_to(key, np.uint32(fewest - 1), count)
        pairs = Pairs(codes, codes[::-1])
        sizes = jax.tree.map(jnp.int32, _TRIAL_SIZES._replace(pairs=count - number % 2))
        agent = {name: network.naive_weights(key) for name, network in networks.items()}
        return transform(learner.train, **options)(
            agent, Syllabus(draws.key_words(key), pairs, pairs, sizes, rate)
        )

    return jax.vmap(train)


def _remembered_trial(learner: Learner, device: Any) -> str | None:
    """A trial takes seconds to compile, so its verdict stands for as long as the training is the same."""
    key = Traced(trial(learner, side_by_side), TRIAL_PUPILS).identify().digest, device
    if key not in _verdicts:
        with jax.default_device(device):
            _verdicts[key] = _failed_trial(learner, interpret=device.platform == "cpu")
    return _verdicts[key]


def _failed_trial(learner: Learner, interpret: bool) -> str | None:
    def outcome(train: Callable[[Array], Any]) -> np.ndarray:
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(jax.jit(train)(TRIAL_PUPILS))])

    try:
        fused = outcome(trial(learner, in_kernel, interpret=interpret))
    except Exception as error:  # Each compiler has errors of its own.
        cause = (str(error).strip() or type(error).__name__).splitlines()[0][:120]
        return cause if isinstance(error, Unsupported) else f"it failed to compile ({cause})"
    expected = outcome(trial(learner, side_by_side))
    if not np.allclose(fused, expected, rtol=_TOLERANCE, atol=_TOLERANCE, equal_nan=True):
        return f"it disagrees with XLA on this device, by {np.abs(fused - expected).max():.1g}"
    return None
