"""Running code that was written for one pupil, or one example, on many at once.

Every array gains a last axis of *lanes*, which fills a core's vector registers. That axis has the length 1
where all lanes have the same value. This is `vmap`, with two differences that suit tiny networks: the new
axis stays last, and each sum is written out term by term. So XLA fuses a layer into one loop, and a lane's
rounding does not depend on its neighbours.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from ilm_jax.compiling.jaxprs import PRODUCTS, platform_branch
from ilm_jax.numerics import lane_rules
from ilm_jax.numerics.fusion import ELEMENTWISE, KEYS, MOVES, never, stored
from ilm_jax.numerics.graphs import Graph, Operation, Value
from ilm_jax.numerics.primitives import Loop

_ROUNDED_APART = {"div", "integer_pow", "mul", "one_minus_square", "rsqrt", "square"}
_FIXED_ORDER = (
    ELEMENTWISE
    | MOVES
    | KEYS
    | lane_rules.SUMS - {"conv_general_dilated"}
    | {"argmax", "optimization_barrier"}
)
_MOST_TERMS_FUSED = 8


class OverLanes:
    """A function of one array, traced once. Calling this gives it an array with a last axis of lanes."""

    def __init__(self, function: Callable[[Array], Any], like: jax.ShapeDtypeStruct):
        jaxpr, self._shapes = jax.make_jaxpr(lambda x: function(x), return_shape=True)(like)
        self.graph = Graph.of(jaxpr)

    def __call__(self, x: Array) -> Any:
        results = Lanes(x.shape[-1]).results(self.graph, [x])
        return jax.tree.unflatten(jax.tree.structure(self._shapes), results)

    @staticmethod
    def run(graph: Graph, x: Array) -> Array:
        """Likewise, for a part of the graph that has one result."""
        return Lanes(x.shape[-1]).results(graph, [x])[0]


def rounds_alike_at_any_width(graph: Graph) -> bool:
    """False if some arithmetic may be left to `vmap`, whose sums have no fixed order."""

    def has_fixed_order(operation: Operation) -> bool:
        if operation.name in ("repeat", "scan"):
            return rounds_alike_at_any_width(Graph.of(operation.params["jaxpr"]))
        if operation.name in ("cond", "platform_index", "while"):
            return not any(value.is_float for value in (*operation.inputs, *operation.outputs))
        return operation.name in _FIXED_ORDER

    return all(map(has_fixed_order, graph.operations))


def shared(array: Any) -> Any:
    """The same value in every lane."""
    return array[..., None] if isinstance(array, np.ndarray) else lax.expand_dims(array, [-1])


class Lanes:
    """Evaluates graphs over `width` lanes.

    Inside a loop, `active` says which lanes still have turns to take, and `zero` is -0.0 in each lane. It is
    computed as the program runs, so that the compiler cannot remove it: see `_rounded_apart`.
    """

    def __init__(
        self, width: int, on_cpu: bool = True, active: Array | None = None, zero: Array | None = None
    ):
        self.width, self.on_cpu, self.active, self.zero = width, on_cpu, active, zero

    def results(self, graph: Graph, inputs: Sequence[Array]) -> list[Array]:
        return list(map(self._spread, self._run(graph, inputs)))

    def _run(self, graph: Graph, inputs: Sequence[Array], held: Mapping[Value, Value] = {}) -> list[Array]:
        """Each value in `held` keeps, in the lanes that are not active, the input that it maps to."""
        readers, known = graph.readers(), dict(zip(graph.inputs, inputs, strict=True))

        def apply(operation: Operation, *operands: Array) -> Any:
            result = self._apply(operation, operands, readers[operation.outputs[0]])
            results = result if operation.primitive.multiple_results else [result]
            for x, value in zip(results, operation.outputs, strict=True):
                if old := held.get(value):
                    x = self._where_active(x, known[old], after=known.get(_last_use(old, readers)))
                if _is_worth_storing(value, operation, readers[value]):
                    x = stored(x if old else self._vectorisable(x))
                known[value] = x
            results = [known[value] for value in operation.outputs]
            return results if operation.primitive.multiple_results else results[0]

        return graph.run(inputs, apply, shared)

    def _apply(self, operation: Operation, operands: Sequence[Array], readers: list[Operation]) -> Any:
        rule = getattr(self, f"_on_{operation.name}", None) or lane_rules.rule_for(operation) or _no_rule
        zero = self.zero if operation.outputs[0].dtype == np.float32 else None
        if operation.name in PRODUCTS:
            is_update = operation.is_outer_product and len(readers) == 1
            result = rule(operation, *operands, start=None if is_update else zero)
        elif operation.name in _ROUNDED_APART and zero is not None:
            result = _rounded_apart(operation, rule, operands, zero)
        else:
            result = rule(operation, *operands)
        return _by_vmap(operation, *operands) if result is NotImplemented else result

    def _on_repeat(self, operation: Operation, *operands: Array) -> list[Array]:
        loop = Loop.of(operation, *operands)
        count = self._spread(loop.count) if self.active is None else jnp.where(self.active, loop.count, 0)
        zero = stored(jnp.where(count < 0, np.float32(1), np.float32(-0.0))) if self.on_cpu else None
        before, body = loop.body.split(loop.body.inputs[len(loop.captured) :])
        invariants = self._run(before, loop.captured)
        held, others = _where_to_hold(body, loop.state_inputs)

        def turn(number: Array, state: list[Array]) -> list[Array]:
            lanes = Lanes(self.width, self.on_cpu, number < count, zero)
            new = lanes._run(body, [*invariants, number[None], *state], held)
            return [lanes._where_active(x, state[k]) if k in others else x for k, x in enumerate(new)]

        # After each turn of a loop whose length it does not know, a GPU waits for the host.
        turns = count.max() if self.on_cpu else np.int32(loop.most)
        return lax.fori_loop(np.int32(0), turns, turn, list(map(self._spread, loop.state)))

    def _on_scan(self, operation: Operation, *operands: Array) -> list[Array]:
        body, params = Graph.of(operation.params["jaxpr"]), operation.params
        # The operands are constants, then the carry, and then arrays with a row for each turn.
        rows = sum(a.shape != b.shape for a, b in zip(operation.inputs, body.inputs, strict=True))
        carried = sum(a.shape == b.shape for a, b in zip(operation.outputs, body.outputs, strict=True))
        first, last = len(operands) - rows - carried, len(operands) - rows

        def turn(carry: list[Array], row: Sequence[Array]) -> tuple[list[Array], list[Array]]:
            results = list(map(self._vectorisable, self._run(body, [*operands[:first], *carry, *row])))
            return list(map(self._spread, results[:carried])), results[carried:]

        start = list(map(self._spread, operands[first:last]))
        carry, stacked = lax.scan(turn, start, operands[last:], params["length"], params["reverse"])
        return [*carry, *stacked]

    def _on_cond(self, operation: Operation, index: Array, *operands: Array) -> Any:
        """Only for `lax.platform_dependent`, whose branch is known by now."""
        branch = platform_branch(operation, self.on_cpu)
        return self._run(Graph.of(branch), operands) if branch else NotImplemented

    def _on_while(self, operation: Operation, *operands: Array) -> Any:
        """One lane after another, since `vmap` would make a pass over the whole state at each turn."""
        if not self.on_cpu:
            return NotImplemented
        lanes_first = [jnp.moveaxis(self._spread(x), -1, 0) for x in operands]
        return [jnp.moveaxis(x, 0, -1) for x in lax.map(lambda own: operation(*own), lanes_first)]

    def _where_active(self, new: Array, old: Array, after: Array | None = None) -> Array:
        """XLA computes this only once it has computed `after`."""
        assert self.active is not None
        active = self.active if after is None else self.active & ~never(after[(0,) * (after.ndim - 1)])
        return lax.select(jnp.broadcast_to(active, old.shape), self._spread(new), old)

    def _vectorisable(self, x: Array) -> Array:
        """LLVM unrolls a loop over lanes, and does not vectorise it, if its body is very short."""
        if self.zero is None or x.dtype != np.float32:
            return x
        # These few operations lengthen it. They are the same for each unit, so LLVM then moves them out.
        is_zero = math.prod([1 + self.zero, 2 + self.zero, 3 + self.zero, self.zero]) == 0
        return jnp.where(lax.expand_dims(is_zero, range(x.ndim - 1)), x, 0)

    def _spread(self, x: Array) -> Array:
        return jnp.broadcast_to(x, (*x.shape[:-1], self.width))


def _no_rule(*_: object, **__: object) -> Any:
    return NotImplemented


def _by_vmap(operation: Operation, *operands: Array) -> Any:
    """What has no rule of its own is slower, but still right."""
    axes = [None if x.shape[-1] == 1 else -1 for x in operands]
    alone = [x if axis else lax.squeeze(x, [-1]) for x, axis in zip(operands, axes, strict=True)]
    return jax.vmap(operation, axes, -1)(*alone) if any(axes) else jax.tree.map(shared, operation(*alone))


def _rounded_apart(
    operation: Operation, rule: Callable[..., Array], operands: Sequence[Array], zero: Array
) -> Array:
    """A product or a quotient whose rounding does not depend on the number of lanes.

    A compiler may or may not fuse a product with a sum, and so round once in place of twice. Once it has been
    added to `zero`, the result is the same either way. Only the terms of a matrix product, and an update of
    the weights, are left to be fused. Adding `zero` to a divisor also keeps XLA from rewriting a division.
    """

    def plus_zero(x: Array) -> Array:
        return x + lax.expand_dims(zero, range(x.ndim - 1))

    if operation.name == "rsqrt":
        return plus_zero(1 / plus_zero(lax.sqrt(operands[0])))
    if operation.name != "div" or operation.inputs[1].constant is not None:
        return plus_zero(rule(operation, *operands))
    x, divisor = operands[0], plus_zero(operands[1])
    if operation.inputs[1].shape == operation.outputs[0].shape:
        return plus_zero(rule(operation, x, divisor))
    # One divisor serves many elements, and multiplying is much quicker.
    return plus_zero(lax.mul(*jnp.broadcast_arrays(x, stored(1 / divisor))))


def _is_worth_storing(value: Value, maker: Operation, readers: list[Operation]) -> bool:
    """True where XLA would compute it again for each use: for each term of a product, say."""
    names, size = {reader.name for reader in readers}, math.prod(value.shape)
    if maker.name in ("repeat", "scan", "while") or maker.is_scaled_factor:
        return False
    if names & PRODUCTS or (maker.name in lane_rules.SUMS and not maker.is_outer_product):
        return True
    is_broadcast = any(
        math.prod(reader.outputs[0].shape) > size
        for reader in readers
        if reader.name in (*ELEMENTWISE, "broadcast_in_dim")
    )
    is_summed = size > _MOST_TERMS_FUSED and bool(names & lane_rules.SUMS)
    return maker.name not in MOVES and (is_broadcast or is_summed)


def _last_use(weights: Value, readers: Mapping[Value, list[Operation]]) -> Any:
    """What the last product with these weights leads to, if there is one.

    Their update is made to wait for it. Otherwise XLA may overwrite them too early, and so has to copy them.
    """
    products = [reader for reader in readers[weights] if reader.name in PRODUCTS]
    value = products[-1].outputs[0] if products else None
    while value and len(readers[value]) == 1 and readers[value][0].name in ELEMENTWISE:
        value = readers[value][0].outputs[0]
    return value


def _where_to_hold(body: Graph, state: list[Value]) -> tuple[dict[Value, Value], set[int]]:
    """A lane whose loop has ended must keep its state. It is cheapest to choose as each new value is made.

    Returns those values, each with the input that it replaces, and the places of any other parts.
    """
    makers, held, others = body.makers(), dict[Value, Value](), set()
    for place, (old, new) in enumerate(zip(state, body.outputs, strict=True)):
        # An inner loop leaves those lanes alone, so it is enough to hold what goes into it.
        while (inner := makers.get(new)) and inner.name == "repeat":
            new = inner.inputs[inner.outputs.index(new) - len(inner.outputs)]
        if new in makers and new not in held:
            held[new] = old
        elif new is not old:
            others.add(place)
    return held, others
