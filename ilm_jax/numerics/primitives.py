"""Two marks that plain code leaves in its trace, so that it can be run in a quicker way.

`repeat` marks a loop. `transformation` marks a function whose calls should be run together. A trace holds
only the plain code: the quicker form is made once, when the program is compiled.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import ClosedJaxpr, Jaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import batching, mlir
from jaxtyping import Array, ArrayLike

from ilm_jax.numerics.graphs import Graph, Operation, Value, with_scaled_factors

T = TypeVar("T")


def repeat(count: ArrayLike, most: int, body: Callable[[Array, T], T], state: T) -> T:
    """`state = body(i, state)` for each i below `count`. The count may be traced, and is at most `most`."""
    leaves, tree = jax.tree.flatten(state)
    jaxpr, captured, _ = _trace(body, np.int32(0), state)
    if jaxpr.effects:  # Such as jax.debug.print, which only JAX's own loop would keep.
        return lax.fori_loop(jnp.int32(0), jnp.int32(count), body, state)
    return jax.tree.unflatten(
        tree, _repeat.bind(jnp.int32(count), *captured, *leaves, jaxpr=jaxpr, most=most)
    )


class Loop(NamedTuple):
    """A `repeat` in a graph. Its body takes what it captured, the turn's number, and the state."""

    body: Graph
    most: int
    count: Any
    captured: list[Any]
    state: list[Any]

    @classmethod
    def of(cls, operation: Operation, count: Any, *operands: Any) -> "Loop":
        cut = len(operands) - len(operation.outputs)
        body = with_scaled_factors(Graph.of(operation.params["jaxpr"]))
        return cls(body, operation.params["most"], count, list(operands[:cut]), list(operands[cut:]))

    @property
    def state_inputs(self) -> list[Value]:
        return self.body.inputs[len(self.captured) + 1 :]

    def stages(self) -> tuple[Graph, Graph, Graph]:
        """The body in three parts: what never changes, what depends on the turn's number, and the rest.

        The first takes what is captured. The second takes the first's results and the number. The third takes
        the results of both, and the state.
        """
        before, rest = self.body.split(self.body.inputs[len(self.captured) :])
        each_turn, step = rest.split(self.state_inputs)
        own = [value for value in each_turn.outputs if value not in before.outputs]
        inputs = [*before.outputs, *own, *self.state_inputs]
        return before, each_turn._replace(outputs=own), step._replace(inputs=inputs)


def transformation(
    run: Callable[..., Sequence[Array]],
    is_batch_invariant: Callable[[Graph], bool] = lambda graph: True,
    scratch_bytes: Callable[[Graph], int] = lambda graph: 0,
) -> Callable[..., Any]:
    """Makes `transform(function, **options)`, which gives a function that computes the same.

    However many `vmap`s surround it, all its calls go at once to `run(graph, operands, varies, **options)`.
    The results, and the operands that vary, have a first axis of calls. The other two functions inform the
    driver: whether a call is sure to round alike among any number of others, and how much more memory it
    needs than the plain code would.
    """

    def evaluate(*operands: Array, jaxpr: ClosedJaxpr, varies: Any, options: Any, **_: object) -> Any:
        return run(Graph.of(jaxpr), operands, varies, **dict(options))

    def shapes(*_: object, jaxpr: ClosedJaxpr, calls: int, **rest: object) -> list[Any]:
        return [jax.core.ShapedArray((calls, *aval.shape), aval.dtype) for aval in jaxpr.out_avals]

    def merge_axes(operands: list[Array], axes: list[int | None], **params: Any) -> tuple[Any, Any]:
        size = next(x.shape[axis] for x, axis in zip(operands, axes, strict=True) if axis is not None)
        calls, varied = params["calls"], params["varies"]

        def merged(x: Array, axis: int | None, varies: bool) -> Array:
            if axis is None and not varies:
                return x
            x = lax.expand_dims(x, [0]) if axis is None else jnp.moveaxis(x, axis, 0)
            x = x if varies else lax.expand_dims(x, [1])
            return jnp.broadcast_to(x, (size, calls, *x.shape[2:])).reshape(size * calls, *x.shape[2:])

        varies = tuple(was or axis is not None for was, axis in zip(varied, axes, strict=True))
        changes = {"calls": size * calls, "varies": varies}
        results = primitive.bind(*map(merged, operands, axes, varied), **params | changes)
        return [x.reshape(size, calls, *x.shape[1:]) for x in results], [0] * len(results)

    primitive = _primitive(run.__name__.lstrip("_"), evaluate, shapes, merge_axes)

    def transform(function: Callable[..., T], **options: Any) -> Callable[..., T]:
        def call(*arguments: Any) -> T:
            jaxpr, captured, tree = _trace(function, *arguments)
            if jaxpr.effects:
                return function(*arguments)
            leaves = [lax.expand_dims(jnp.asarray(leaf), [0]) for leaf in jax.tree.leaves(arguments)]
            varies = (False,) * len(captured) + (True,) * len(leaves)
            graph = Graph.of(jaxpr)
            advice = {"batch_invariant": is_batch_invariant(graph), "scratch_bytes": scratch_bytes(graph)}
            results = primitive.bind(
                *captured, *leaves, jaxpr=jaxpr, calls=1, varies=varies, options=(*options.items(),), **advice
            )
            return tree.unflatten([lax.squeeze(result, [0]) for result in results])

        return call

    return transform


def _trace(function: Callable[..., Any], *arguments: Any) -> tuple[ClosedJaxpr, list[Any], Any]:
    """A jaxpr that first takes the arrays that the function captures; those arrays; the result's tree."""
    closed, shapes = jax.make_jaxpr(lambda *given: function(*given), return_shape=True)(*arguments)
    inner = closed.jaxpr
    inputs, origin = [*inner.constvars, *inner.invars], inner.debug_info.with_unknown_names()
    jaxpr = Jaxpr([], inputs, inner.outvars, inner.eqns, inner.effects, origin)
    return ClosedJaxpr(jaxpr, []), list(closed.consts), jax.tree.structure(shapes)


def _primitive(
    name: str, evaluate: Callable[..., Any], shapes: Callable[..., Any], batch: Callable[..., Any]
) -> Primitive:
    primitive = Primitive(name)
    primitive.multiple_results = True
    primitive.def_impl(lambda *operands, **params: jax.jit(functools.partial(evaluate, **params))(*operands))
    primitive.def_abstract_eval(shapes)
    batching.primitive_batchers[primitive] = batch
    mlir.register_lowering(primitive, mlir.lower_fun(evaluate))
    return primitive


def _loop(count: Array, *operands: Array, jaxpr: ClosedJaxpr, most: int) -> list[Array]:
    cut = len(operands) - len(jaxpr.out_avals)

    def turn(number: Array, state: list[Array]) -> list[Array]:
        return list(jaxpr_as_fun(jaxpr)(*operands[:cut], number, *state))

    return lax.fori_loop(np.int32(0), count, turn, list(operands[cut:]))


def _loop_shapes(*_: object, jaxpr: ClosedJaxpr, most: int) -> list[Any]:
    return list(jaxpr.out_avals)


def _batched_loop(operands: list[Array], axes: list[int | None], **params: Any) -> tuple[Any, Any]:
    results = jax.vmap(functools.partial(_loop, **params), tuple(axes))(*operands)
    return results, [0] * len(results)


_repeat = _primitive("repeat", _loop, _loop_shapes, _batched_loop)
