"""Each transformation of plain code, held against `vmap` of that code."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from pupils import assert_close

import ilm_jax as ilm
from ilm_jax.compiling.jaxprs import equations
from ilm_jax.numerics import draws, fusion, lanes
from ilm_jax.numerics.accelerators import in_kernel, side_by_side
from ilm_jax.numerics.primitives import repeat
from ilm_jax.numerics.tiles import in_one_tile, in_tiles
from ilm_jax.numerics.wide import one_at_a_time

TABLE = np.linspace(-1, 1, 12, dtype=np.float32).reshape(4, 3)


def convolved(x, kernel, **options):
    numbers = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x[None], kernel, dimension_numbers=numbers, **options)


def with_gradient(function):
    def both(x, *rest):
        return jax.value_and_grad(lambda x: jnp.sin(function(x, *rest)).sum())(x)

    return both


def some_rows(x):
    return (abs(x[:5]) * 3).astype(jnp.int32) - 2


RULES = {
    "batched product": (lambda x, y: jnp.einsum("abc,cda->dba", x, y), (2, 3, 4), (4, 5, 2)),
    "product over two axes": (lambda x, y: jnp.tensordot(x, y, ((2, 0), (0, 1))), (2, 3, 4), (4, 2)),
    "long product": (jnp.dot, (3, 100), (100,)),
    "long sum over two axes": (lambda x: x.sum((0, 2)), (9, 2, 11)),
    "shared constant": (lambda x: x @ TABLE + TABLE[0], (4,)),
    "extremes": (lambda x: x.max(0) * x.argmax(0) + x.min() + x.prod(0), (3, 4)),
    "moves": (lambda x: jnp.concatenate([x[::-1, 1::2].T, jnp.pad(x, ((1, 0), (0, 0)))[:2, :3]]), (3, 4)),
    "split and stack": (lambda x: jnp.stack([*jnp.split(x, 2)[0], x[3]], 1), (4, 3)),
    "rows, some out of range": (lambda x, y: jnp.take(x, some_rows(y), 0, fill_value=0.5), (3, 2), (5,)),
    "rows, clipped": (lambda x, y: x[some_rows(y).reshape(5, 1)], (4, 2, 2), (5,)),
    "a slice that varies": (lambda x, y: lax.dynamic_slice(x, some_rows(y)[:1], [2]), (4,), (5,)),
    "convolution": (
        functools.partial(convolved, window_strides=(2, 1), padding=((1, 2), (0, -1)), rhs_dilation=(1, 2)),
        (4, 5, 2),
        (3, 2, 2, 3),
    ),
    "scan": (
        lambda x, y: lax.scan(lambda c, r: (jnp.tanh(c @ y + r), c), x[0], x, reverse=True)[1],
        (3, 2),
        (2, 2),
    ),
    "power": (lambda x: 0.9**x + abs(x) ** 0.9, (3,)),
}
FALLBACKS = {
    "cumulative sum": (lambda x: jnp.cumsum(x, 1), (2, 3)),
    "sort": (jnp.sort, (5,)),
    "cond": (lambda x: lax.cond(x[0] > 0, jnp.sin, lambda x: x @ jnp.outer(x, x), x), (3,)),
    "pooling": (lambda x: nn.max_pool(x, (2,), (2,)), (4, 2)),
    "along an axis": (lambda x, y: jnp.take_along_axis(x, some_rows(y)[:, None] % 3, 1), (5, 3), (5,)),
    "grouped convolution": (
        functools.partial(convolved, window_strides=(1, 1), padding="SAME", feature_group_count=2),
        (3, 3, 2),
        (2, 2, 1, 2),
    ),
}


def random_arrays(shapes, count, seed=0):
    rng = np.random.default_rng(seed)
    return [np.float32(rng.normal(size=(count, *shape))) for shape in shapes]


@pytest.mark.parametrize("cases", [RULES, FALLBACKS], ids=["rules", "fallbacks"])
def test_operations_and_their_gradients_equal_vmap(cases, monkeypatch):
    def every_case(arguments):
        return {name: with_gradient(cases[name][0])(*given) for name, given in arguments.items()}

    by_vmap, fell_back = lanes._by_vmap, set()
    monkeypatch.setattr(
        lanes, "_by_vmap", lambda one, *given: fell_back.add(one.name) or by_vmap(one, *given)
    )
    arguments = {name: random_arrays(shapes, 5) for name, (_, *shapes) in cases.items()}
    got, expected = (ilm.jit(jax.vmap(one))(arguments) for one in (in_tiles(every_case), every_case))
    for name in cases:
        assert_close(got[name], expected[name], 1e-4, name)
    slow = {"conv_general_dilated", "dot_general", "gather", "scatter-add", "scan", "cumsum", "sort", "cond"}
    assert bool(fell_back & slow) == (cases is FALLBACKS), fell_back


def test_keys_give_the_same_draws_in_lanes():
    def draw(words):
        keys = draws.substream(draws.as_philox(words), 7, words[0]), draws.portable(draws.as_philox(words), 1)
        return [jax.random.bits(key, (3,)) for key in keys], draws.shuffled(keys[0], words[1] % 9, 8)

    words = np.random.default_rng(0).integers(2**32, size=(17, 2), dtype=np.uint32)
    assert_close(ilm.jit(jax.vmap(in_tiles(draw)))(words), jax.jit(jax.vmap(draw))(words), 0)


UNARY = [
    *(
        jnp.tanh,
        jax.nn.sigmoid,
        jax.nn.relu,
        jax.nn.gelu,
        jax.nn.softplus,
        jax.nn.softmax,
        jax.nn.log_softmax,
    ),
    lambda x: jax.nn.standardize(x, epsilon=0.1),
    lambda x: x / jnp.sqrt((x * x).sum() + 1),
    lambda x: x * x.mean() - x.max() / 3,
    lambda x: jnp.exp(-(x**2)),
    lambda x: jax.nn.softmax(x.reshape(2, -1)).ravel(),
]
BINARY = [jnp.add, jnp.multiply, jnp.maximum, lambda x, y: 0.3 * x - x * y, lambda x, y: x / (1 + y * y)]


def generated_training(seed, width):
    """Ragged, nested loops of SGD on a random program with three matrices."""
    steps = np.random.default_rng(seed).integers(1000, size=(7, 4))

    def loss(weights, x):
        values = [x]
        for number, (kind, which, first, second) in enumerate(steps):
            a, b, matrix = (
                values[-1 - first % min(2, len(values))],
                values[second % len(values)],
                weights[number % 3],
            )
            a = (a @ matrix if which % 2 else matrix @ a) if number < 3 or kind % 3 == 0 else a
            values.append(UNARY[which % len(UNARY)](a) if kind % 2 else BINARY[which % len(BINARY)](a, b))
        return jnp.mean((sum(values[1:]) / 7 - x) ** 2)

    def train(weights, examples, rate, counts):
        def learn(x, state):
            value, slopes = jax.value_and_grad(loss)(state[0], x)
            return jax.tree.map(lambda weight, slope: weight + -rate * slope, state[0], slopes), state[
                1
            ] + value

        def iteration(i, state):
            return repeat(
                counts[2], 17, lambda k, state: learn(examples[(i + k) % 4], state), learn(examples[i], state)
            )

        return repeat(
            counts[0], 2, lambda _, state: repeat(counts[1], 3, iteration, state), (weights, jnp.float32(0))
        )

    *weights, examples, rates = random_arrays([(width, width)] * 3 + [(4, width), ()], 18, seed)
    counts = np.random.default_rng(seed).integers([3, 4, 18], size=(18, 3), dtype=np.int32)
    counts[0] = 2, 3, 17
    return train, ([matrix / np.float32(width**0.5) for matrix in weights], examples, abs(rates) / 50, counts)


def check_generated(seed, width, transforms):
    train, arguments = generated_training(seed, width)
    expected = jax.jit(jax.vmap(train))(*arguments)
    assert abs(expected[0][0][0] - arguments[0][0][0]).max() > 1e-5
    results = [ilm.jit(jax.vmap(transform(train)))(*arguments) for transform in transforms]
    for result in results:
        assert_close(result, expected, 1e-4)
    return train, arguments, results[0]


@pytest.mark.parametrize("seed", range(3))
def test_generated_programs_equal_vmap_and_round_alike_alone(seed):
    train, arguments, together = check_generated(seed, (6, 16, 10)[seed % 3], [in_tiles])
    first = functools.partial(jax.tree.map, lambda x: x[0])
    assert_close(ilm.jit(in_tiles(train))(*first(arguments)), first(together), 0)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3, 5))
def test_generated_programs_equal_vmap_when_wide_or_on_an_accelerator(seed):
    check_generated(seed, 6, [in_one_tile, side_by_side, functools.partial(in_kernel, interpret=True)])
    check_generated(seed, 70, [one_at_a_time])


def test_nested_vmaps_are_one_batch_and_a_captured_constant_is_not_copied():
    def scaled(scale, rows):
        return jax.vmap(in_tiles(lambda x: scale * (jnp.asarray(TABLE) @ x)))(rows)

    scales, rows = random_arrays([(), (5, 3)], 2)
    (call,) = (
        one
        for one in equations(jax.make_jaxpr(jax.vmap(scaled))(scales, rows).jaxpr)
        if "calls" in one.params
    )
    assert sorted(atom.aval.shape for atom in call.invars) == [(4, 3), (10,), (10, 3)]
    assert_close(jax.vmap(scaled)(scales, rows), scales[:, None, None] * (rows @ TABLE.T), 1e-6)


def test_what_a_users_code_prints_is_not_lost(capfd):
    def count(turns):
        return repeat(turns, 3, lambda i, total: jax.debug.print("turn {}", i) or total + i, jnp.int32(0))

    assert jax.block_until_ready(jax.jit(in_tiles(count))(2)) == 1
    jax.effects_barrier()
    assert capfd.readouterr().out.split() == ["turn", "0", "turn", "1"]


def test_single_kernels_are_given_up_if_xla_drops_the_attribute(monkeypatch):
    assert fusion.can_compile_whole.__wrapped__()
    monkeypatch.setattr("jax.experimental.xla_metadata.set_xla_metadata", lambda value, **_: value)
    # From jax 0.12, XLA gives a small loop that attribute unasked.
    assert fusion.can_compile_whole.__wrapped__() == (jax.__version_info__ >= (0, 12))
