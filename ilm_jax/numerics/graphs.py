"""A traced function as a flat list of operations, which is easy to rewrite and to evaluate in new ways.

JAX's tutorial "Writing custom Jaxpr interpreters" explains the idea.
"""

import collections
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Literal, Primitive

from ilm_jax.compiling.jaxprs import called, opened


class Unsupported(NotImplementedError):
    """A transformation cannot run this graph. The message completes "because ..."."""


@dataclasses.dataclass(eq=False)
class Value:
    shape: tuple[int, ...]
    dtype: Any
    constant: Any = None

    @property
    def is_literal(self) -> bool:
        return self.constant is not None and not self.shape

    @property
    def is_float(self) -> bool:
        return jax.dtypes.issubdtype(self.dtype, np.floating)


@dataclasses.dataclass(eq=False)
class Operation:
    primitive: Primitive
    params: dict[str, Any]
    inputs: list[Value]
    outputs: list[Value]
    context: Any
    """The settings of JAX's under which it was traced."""
    is_scaled_factor: bool = False
    """True if `with_scaled_factors` made it."""

    @property
    def name(self) -> str:
        return self.primitive.name

    @property
    def is_outer_product(self) -> bool:
        if self.name != "dot_general" or any(len(value.shape) != 1 for value in self.inputs):
            return False
        return len(self.outputs[0].shape) == 2

    def __call__(self, *operands: Any, **changes: Any) -> Any:
        """The operation as JAX has it: one result, or a list for the primitives that have several."""
        with self.context.manager:
            return self.primitive.bind(*operands, **self.params | changes)


class Graph(NamedTuple):
    inputs: list[Value]
    operations: list[Operation]
    outputs: list[Value]

    @classmethod
    def of(cls, jaxpr: Any) -> "Graph":
        """With every call written out, and without the operations that no output needs."""
        inputs, operations = [_value(variable) for variable in jaxpr.jaxpr.invars], list[Operation]()
        outputs = _write_out(jaxpr, inputs, operations)
        return cls(inputs, operations, outputs).pruned()

    def pruned(self) -> "Graph":
        needed, operations = set(self.outputs), []
        for operation in reversed(self.operations):
            if not needed.isdisjoint(operation.outputs):
                needed.update(operation.inputs)
                operations.append(operation)
        return self._replace(operations=operations[::-1])

    def up_to(self, value: Value) -> "Graph":
        return self._replace(outputs=[value]).pruned()

    def onward_from(self, value: Value) -> "Graph":
        """With this value as its only input."""
        later = [operation for operation in self.operations if value not in operation.outputs]
        return Graph([value], later, self.outputs).pruned()

    def makers(self) -> dict[Value, Operation]:
        return {value: operation for operation in self.operations for value in operation.outputs}

    def readers(self) -> dict[Value, list[Operation]]:
        readers = collections.defaultdict(list)
        for operation in self.operations:
            for value in dict.fromkeys(operation.inputs):
                readers[value].append(operation)
        return readers

    def run(
        self,
        inputs: Iterable[Any],
        apply: Callable[..., Any] = Operation.__call__,
        constant: Callable[[Any], Any] = lambda array: array,
    ) -> list[Any]:
        """The outputs, with `apply(operation, *operands)` in the place of each operation."""
        known = dict(zip(self.inputs, inputs, strict=True))

        def read(value: Value) -> Any:
            return known[value] if value in known else constant(value.constant)

        for operation in self.operations:
            result = apply(operation, *map(read, operation.inputs))
            results = result if operation.primitive.multiple_results else [result]
            known.update(zip(operation.outputs, results, strict=True))
        return list(map(read, self.outputs))

    def split(self, late_inputs: Sequence[Value]) -> tuple["Graph", "Graph"]:
        """All that can be computed without these inputs, and the rest.

        The second graph takes the first one's outputs, and then the late inputs.
        """
        late, before, after = set(late_inputs), [], []
        for operation in self.operations:
            if late.isdisjoint(operation.inputs):
                before.append(operation)
            else:
                after.append(operation)
                late.update(operation.outputs)
        read = [*(value for operation in after for value in operation.inputs), *self.outputs]
        passed = [value for value in dict.fromkeys(read) if value not in late and not value.is_literal]
        early_inputs = [value for value in self.inputs if value not in late]
        return Graph(early_inputs, before, passed), Graph([*passed, *late_inputs], after, self.outputs)


def with_scaled_factors(graph: Graph) -> Graph:
    """Moves a transposition or a scaling of an outer product onto its factors.

    A dense layer's gradient is such a product. So -rate * outer(delta, x).T becomes outer(-rate * x, delta),
    which saves a multiplication for each weight.
    """
    readers, products, operations = graph.readers(), dict[Value, Operation](), []
    for operation in graph.operations:
        *scalars, last = sorted(operation.inputs, key=lambda value: len(value.shape)) or [None]  # type: ignore[list-item]
        product = products.get(last) if len(readers[last]) == 1 else None
        if product and operation.name == "transpose" and operation.params["permutation"] == (1, 0):
            operation = dataclasses.replace(product, inputs=product.inputs[::-1], outputs=operation.outputs)
        elif product and operation.name == "mul" and not scalars[0].shape:
            left, right = product.inputs
            if left.dtype == last.dtype == operation.outputs[0].dtype:
                scaled = Value(left.shape, left.dtype)
                operations.append(
                    dataclasses.replace(
                        operation, inputs=[*scalars, left], outputs=[scaled], is_scaled_factor=True
                    )
                )
                operation = dataclasses.replace(product, inputs=[scaled, right], outputs=operation.outputs)
        if operation.is_outer_product:
            products[operation.outputs[0]] = operation
        operations.append(operation)
    return graph._replace(operations=operations).pruned()


def padded_shape(shape: Sequence[int]) -> tuple[int, ...]:
    """With each size raised to a power of two, as a GPU kernel needs."""
    return tuple(1 << (size - 1).bit_length() for size in shape)


def _value(variable: Any, constant: Any = None) -> Value:
    return Value(variable.aval.shape, variable.aval.dtype, constant)


def _write_out(closed: Any, inputs: list[Value], operations: list[Operation]) -> list[Value]:
    """Appends a jaxpr's operations, and returns its outputs."""
    jaxpr, constants = opened(closed)
    values = dict(zip(jaxpr.invars, inputs, strict=True))
    values |= zip(jaxpr.constvars, map(_value, jaxpr.constvars, constants), strict=True)

    def read(atom: Any) -> Value:
        is_literal = isinstance(atom, Literal)
        return _value(atom, np.asarray(atom.val, atom.aval.dtype)) if is_literal else values[atom]

    for equation in jaxpr.eqns:
        operands, params = list(map(read, equation.invars)), equation.params
        if inner := called(equation):
            results = _write_out(inner, operands, operations)
        elif _changes_nothing(equation):
            results = operands
        else:
            results = list(map(_value, equation.outvars))
            operations.append(Operation(equation.primitive, params, operands, results, equation.ctx))
        values.update(zip(equation.outvars, results, strict=True))
    return list(map(read, jaxpr.outvars))


def _changes_nothing(equation: Any) -> bool:
    if equation.primitive.name == "convert_element_type":
        return equation.invars[0].aval.dtype == equation.outvars[0].aval.dtype
    return equation.primitive.name in ("stop_gradient", "copy")
