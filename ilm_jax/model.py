"""The protocol between a model and the driver that scans, checkpoints and distributes it."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Self, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, PRNGKeyArray

from ilm_jax import compiler
from ilm_jax.settings import impossible, internal, real, setting_fields

Measures = dict[str, Array]
Method = TypeVar("Method", bound=Callable[..., Any])
Mapper = Callable[[Callable[[Any], Any], Iterable[Any]], Iterable[Any]]


class Model(struct.PyTreeNode):
    """Settings, as a pytree, with three pure functions written for one lineage.

    A subclass declares its settings as fields and writes `init`, `step` and `measure`. Every other
    method has a default that suits a small model.
    """

    clock: ClassVar[str] = "generation"
    """What one step is called, and so the name of the results' time dimension."""
    default_length: ClassVar[int] = 50
    default_measure_every: ClassVar[int] = 1
    default_replicates: ClassVar[int] = 25
    name: ClassVar[str] = ""
    """The name in results. The class's own is used if this is empty."""
    dims: ClassVar[dict[str, tuple[str, ...]]] = {}
    """The dimension names of each measure that is not a scalar."""
    goal: ClassVar[str | None] = None
    """A boolean measure. Its first time is recorded, and a run may stop a lineage there."""

    platform: str | None = internal(None)
    kernel: str = internal("xla")

    def init(self, key: PRNGKeyArray) -> Any:
        """The first state: a pytree of arrays."""
        raise NotImplementedError

    def step(self, key: PRNGKeyArray, state: Any) -> tuple[Any, Measures]:
        """The next state, and diagnostics that are recorded beside its measures."""
        raise NotImplementedError

    def measure(self, key: PRNGKeyArray, state: Any) -> Measures:
        """Named numbers that describe a state."""
        raise NotImplementedError

    def resolve(self) -> Self:
        """Fills in the settings that follow from others, and refuses impossible ones."""
        # 1 and 1.0 must be the same setting.
        reals = [name for name, field in setting_fields(self).items() if field.type in (float, "float")]
        return self.replace(**{name: real(name, getattr(self, name), -math.inf) for name in reals})

    def ready(self) -> Self:
        """This model in a form that can be traced."""
        return self.resolve()

    @classmethod
    def stack(cls, models: Sequence[Self]) -> Self:
        """Joins models that differ only in traced settings into one, to `vmap` over."""
        return jax.tree.map(lambda *values: np.stack(values), *(model.resolve() for model in models))

    def coordinates(self) -> dict[str, list[Any]]:
        """Labels for the dimensions in `dims`. The others count from 0."""
        return {}

    def notes(self) -> list[str]:
        """What a user should be told before the run starts."""
        return []

    def annotations(self) -> dict[str, dict[str, str]]:
        """Attributes for the results' variables."""
        return {}

    def why_no_goal(self) -> str | None:
        """What keeps a run from stopping at `goal`, if anything does."""
        return None if self.goal else f"{model_name(self)} has no such goal"

    def diverged(self, state: Any) -> Array:
        """Whether the state has gone wrong for good. Such a lineage stops, and is not scored."""
        return any_leaf(jnp.isnan, state)

    def baseline_names(self) -> tuple[str, ...]:
        return ()

    def baseline(self, mapper: Mapper = map) -> dict[str, float]:
        """Constants for `correct`, under `baseline_names`. They may depend on static settings only."""
        return {}

    def correct(self, measures: Measures, baseline: dict[str, Any]) -> Measures:
        """Turns raw measures into those that are recorded."""
        return measures

    def blank_memo(self) -> Any:
        """Arrays in which one measurement leaves work for the next. They are never stored."""
        return None

    def recall(self, state: Any, memo: Any) -> tuple[Any, Any]:
        """The state as `measure` will get it, and the next memo. Results must not depend on the memo."""
        return state, memo

    def cost(self) -> float:
        """The relative cost of a step. Lineages of like cost share a batch."""
        return 1.0

    def cpu_batch(self) -> int:
        """How many lineages one core should step together."""
        return 16

    def batch_invariant(self) -> bool:
        """Whether `step` rounds alike in batches of any size. If not, batches are padded to one size."""
        return False

    def resting(self, rests: Array) -> Self:
        """Settings that make `step` cheap if `rests`, in a lane whose result will be thrown away."""
        return self

    def workspace(self) -> tuple[int, int]:
        """Roughly the bytes that one lineage needs beyond its state: to step, and to be measured."""
        return 0, 0

    def choose_kernel(self, device: Any, requested: str) -> str:
        """Which kernel will step this model on a device: "xla" or "pallas"."""
        if requested == "pallas":
            raise impossible("kernel", requested, "auto or xla, since this model has no fused kernel")
        return "xla"

    @property
    def on_cpu(self) -> bool:
        return (self.platform or jax.default_backend()) == "cpu"


def compiled(method: Method) -> Method:
    """Runs a model's method compiled and with its defaults filled in, even when it is called directly."""
    jitted = compiler.jit(method)

    @functools.wraps(method)
    def call(model: Model, *args: Any, **kwargs: Any) -> Any:
        return jitted(model.ready(), *args, **kwargs)

    return cast(Method, call)


def model_name(model: Model) -> str:
    return vars(type(model)).get("name") or type(model).__name__


def any_leaf(test: Callable[[Array], Array], tree: Any) -> Array:
    """Whether any number in a pytree passes the test."""
    return test(jnp.concatenate([jnp.ravel(leaf).astype(float) for leaf in jax.tree.leaves(tree)])).any()
