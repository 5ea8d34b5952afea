"""Deciding between the fused kernel and XLA, by trying the kernel on the device."""

import dataclasses
import functools
import importlib.util
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ilm_jax import draws
from ilm_jax.errors import SettingError, tell
from ilm_jax.iterated.fast.batches import BatchTrainer
from ilm_jax.iterated.fast.fixed_loops import FixedLoops
from ilm_jax.iterated.fast.recognise import as_stack
from ilm_jax.iterated.learning import Learner
from ilm_jax.iterated.lessons import Pairs, Sizes, Syllabus
from ilm_jax.iterated.networks import Agent
from ilm_jax.iterated.spaces import Bits, Symbols
from ilm_jax.tracing import Traced

_LEAST_CAPABILITY = 8
TRIAL_SIZES = Sizes(bottleneck=4, epochs=2, auto_size=4, auto_steps=2)
_TRIAL_PUPILS = 5
_TRIAL_RATE = 0.25
"""Low enough that no activation magnifies rounding."""
_TOLERANCE = 1e-4

_verdicts: dict[Hashable, str | None] = {}


def choose_kernel(learner: Learner, device: Any, requested: str) -> str:
    """`auto` takes the fused kernel only on a GPU. Asked for by name, it is interpreted on a CPU."""
    if requested == "xla" or (requested == "auto" and device.platform != "gpu"):
        return "xla"
    reason = _unsuitable(learner, device) or _remembered_trial(learner, device)
    if reason is None:
        return "pallas"
    if requested == "pallas":
        raise SettingError(f"`kernel=pallas` cannot be used, because {reason}: use `kernel=xla`.")
    tell(f"Training with XLA, not the fused kernel, because {reason}.")
    return "xla"


def _unsuitable(learner: Learner, device: Any) -> str | None:
    from ilm_jax.iterated.fast import kernel

    networks = learner.trained_networks().values()
    if device.platform == "tpu":
        return "it is written for GPUs"
    if learner.optimizer != "sgd" or learner.rate_schedule or not isinstance(learner.loss, str):
        return "it has only the default optimiser and the named losses"
    if not all(map(as_stack, networks)):
        return "it holds only stacks of dense layers"
    if any(type(space) not in (Bits, Symbols) for one in networks for space in (one.source, one.target)):
        return "it reads only bits and symbols"
    if any(task.through for task in learner.tasks):
        return "it cannot pass examples through other networks first"
    if kernel.warps(learner) is None:
        return "these networks are too large for a GPU's registers"
    return obstacle(device) if device.platform == "gpu" else None


def obstacle(gpu: Any) -> str | None:
    """Why no model can have the kernel on this GPU, if none can."""
    major = str(getattr(gpu, "compute_capability", "")).partition(".")[0]
    if major.isdigit() and int(major) < _LEAST_CAPABILITY:
        return (
            f"it needs a card of compute capability {_LEAST_CAPABILITY}.0, "
            f"and the {gpu.device_kind} has {gpu.compute_capability}"
        )
    if not has_triton():
        return (
            f"jax {jax.__version__} has no Pallas Triton back end "
            "(to get one, pip install 'jax[cuda12]<0.12' or 'jax[cuda13]<0.12')"
        )
    return None


def has_triton() -> bool:
    return importlib.util.find_spec("jax.experimental.pallas.triton") is not None


def _remembered_trial(learner: Learner, device: Any) -> str | None:
    """A trial takes seconds to compile, so its verdict stands for as long as the training is the same."""
    learner = dataclasses.replace(learner, capacity=TRIAL_SIZES)
    plain = Traced(functools.partial(_train_plainly, learner), *jax.eval_shape(lambda: trial_pupils(learner)))
    key = plain.identify().digest, device
    if key not in _verdicts:
        _verdicts[key] = _failed_trial(learner, device)
    return _verdicts[key]


def _failed_trial(learner: Learner, device: Any) -> str | None:
    """Compares the weights and losses after a few ragged steps."""
    from ilm_jax.iterated.fast import kernel

    def outcome(trainer: BatchTrainer) -> np.ndarray:
        results = jax.jit(functools.partial(trainer, learner))(*pupils)
        return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(results)])

    with jax.default_device(device):
        pupils = jax.jit(lambda: trial_pupils(learner))()
        expected = outcome(_train_plainly)
        try:
            fused = outcome(functools.partial(kernel.train_fused, interpret=device.platform == "cpu"))
        except Exception as error:  # Each compiler has errors of its own.
            return (
                f"it failed to compile ({(str(error).strip() or type(error).__name__).splitlines()[0][:120]})"
            )
    if not np.allclose(fused, expected, rtol=_TOLERANCE, atol=_TOLERANCE):
        return f"it disagrees with XLA on this device, by {np.abs(fused - expected).max():.1g}"
    return None


def _train_plainly(learner: Learner, agents: Agent, syllabi: Syllabus) -> tuple[Agent, Array]:
    return jax.vmap(lambda agent, syllabus: FixedLoops(learner, syllabus).run(agent))(agents, syllabi)


def trial_pupils(learner: Learner) -> tuple[Agent, Syllabus]:
    networks, bottleneck = learner.trained_networks(), TRIAL_SIZES.bottleneck
    fewest = min(space.size for network in networks.values() for space in (network.source, network.target))

    def one_pupil(number: Array) -> tuple[Agent, Syllabus]:
        key = draws.substream(jax.random.key(0), number)
        codes = draws.up_to(key, np.uint32(fewest - 1), bottleneck)
        pairs = Pairs(codes, codes[::-1])
        sizes = jax.tree.map(jnp.int32, TRIAL_SIZES._replace(bottleneck=bottleneck - number % 2))
        agent = {name: network.naive_weights(key) for name, network in networks.items()}
        return agent, Syllabus(draws.key_words(key), pairs, pairs, sizes, jnp.float32(_TRIAL_RATE))

    return jax.vmap(one_pupil)(jnp.arange(_TRIAL_PUPILS))
