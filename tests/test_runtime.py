"""A run neither hangs nor fails because of how JAX, or the computer around it, is set up."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from support import Counter, simulate

import ilm_jax as ilm
from ilm_jax import compiler, jaxprs

MATRICES = np.random.default_rng(0).normal(size=(2, 3, 4, 4)).astype(np.float32)
LINEAR_ALGEBRA = {
    "qr": lambda library, x: library.linalg.qr(x)[1],
    "solve": lambda library, x: library.linalg.solve(x, x * x),
    "svd": lambda library, x: library.linalg.svd(x)[1],
}


@pytest.mark.parametrize("function", LINEAR_ALGEBRA.values(), ids=LINEAR_ALGEBRA)
def test_lapack_gets_one_matrix_at_a_time(function):
    closed = jax.make_jaxpr(lambda x: function(jnp, x))(MATRICES)
    operations = jaxprs.equations(compiler.adapted(closed.jaxpr, "cpu"))
    assert {
        one.invars[0].aval.shape for one in operations if one.primitive.name in jaxprs.LINEAR_ALGEBRA
    } == {(4, 4)}
    np.testing.assert_allclose(
        ilm.jit(lambda x: function(jnp, x))(MATRICES), function(np, MATRICES), rtol=1e-4, atol=1e-4
    )


def test_many_orthogonal_initialisers_at_once_do_not_hang():
    class Rotating(Counter):
        def step(self, key, state):
            draw = jax.nn.initializers.orthogonal()
            return state + sum((draw(one, (48, 48)) ** 2).sum() for one in jax.random.split(key, 8)), {}

    result = simulate(Rotating(), replicates=64, generations=10)
    np.testing.assert_allclose(result["total"].sel(generation=10), 10 * 8 * 48, rtol=1e-4)
