"""Deciding between the fused kernel and XLA, by trying the kernel on the device."""

import dataclasses
import functools
import importlib.util
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ilm_jax import draws
from ilm_jax.errors import SettingError, tell
from ilm_jax.iterated.fast.batches import BatchTrainer, train_in_batch, train_together
from ilm_jax.iterated.fast.recognise import as_stack
from ilm_jax.iterated.learning import Learner
from ilm_jax.iterated.lessons import Pairs, Sizes, Syllabus
from ilm_jax.iterated.spaces import Bits

WIDEST = 32
_TRIAL = Sizes(bottleneck=4, epochs=2, auto_size=4, auto_steps=2)
_TRIAL_PUPILS = 5
_TOLERANCE = 1e-4


def choose_kernel(learner: Learner, device: Any, requested: str) -> str:
    """`auto` takes the fused kernel only on a GPU. Asked for by name, it is interpreted on a CPU."""
    if requested == "xla" or (requested == "auto" and device.platform != "gpu"):
        return "xla"
    reason = _unsuitable(learner, device.platform) or _failed_trial(learner, device)
    if reason is None:
        return "pallas"
    if requested == "pallas":
        raise SettingError(f"`kernel=pallas` cannot be used, because {reason}: use `kernel=xla`.")
    tell(f"Training with XLA, not the fused kernel, because {reason}.")
    return "xla"


def _unsuitable(learner: Learner, platform: str) -> str | None:
    networks = learner.trained_networks().values()
    stacks = list(map(as_stack, networks))
    if learner.optimizer != "sgd" or learner.rate_schedule or not isinstance(learner.loss, str):
        return "it has only the default optimiser and the named losses"
    if not all(stacks):
        return "it holds only stacks of dense layers"
    if not all(type(space) is Bits for network in networks for space in (network.source, network.target)):
        return "it reads only bits"
    if max(max(stack.widths) for stack in stacks if stack) > WIDEST:
        return f"it holds layers of at most {WIDEST} units"
    if platform == "tpu":
        return "it is written for GPUs"
    if platform == "gpu" and not has_triton():
        return f"jax {jax.__version__} has no Pallas Triton back end (install the cuda extra)"
    return None


def has_triton() -> bool:
    return importlib.util.find_spec("jax.experimental.pallas.triton") is not None


def _failed_trial(learner: Learner, device: Any) -> str | None:
    from ilm_jax.iterated.fast import kernel

    learner = dataclasses.replace(learner, capacity=_TRIAL)
    with jax.default_device(device):
        expected = _trial(learner, train_together)
        try:
            fused = _trial(learner, functools.partial(kernel.train_fused, interpret=device.platform == "cpu"))
        except Exception as error:  # Each compiler has errors of its own.
            return (
                f"it failed to compile ({(str(error).strip() or type(error).__name__).splitlines()[0][:120]})"
            )
    if not np.allclose(fused, expected, rtol=_TOLERANCE, atol=_TOLERANCE):
        return f"it disagrees with XLA on this device, by {np.abs(fused - expected).max():.1g}"
    return None


def _trial(learner: Learner, trainer: BatchTrainer) -> np.ndarray:
    """The weights and losses after a few ragged steps."""

    def one_pupil(number: jax.Array) -> Any:
        key = draws.substream(jax.random.key(0), number)
        networks = learner.trained_networks()
        fewest = min(
            space.size for network in networks.values() for space in (network.source, network.target)
        )
        codes = draws.up_to(key, np.uint32(fewest - 1), _TRIAL.bottleneck)
        pairs = Pairs(codes, codes[::-1])
        sizes = jax.tree.map(jnp.int32, _TRIAL._replace(bottleneck=_TRIAL.bottleneck - number % 2))
        syllabus = Syllabus(draws.key_words(key), pairs, pairs, sizes, jnp.float32(1))
        agent = {name: network.naive_weights(key) for name, network in networks.items()}
        return train_in_batch(learner, trainer, agent, syllabus)

    results = jax.jit(jax.vmap(one_pupil))(jnp.arange(_TRIAL_PUPILS))
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(results)])
