import itertools
from collections import Counter

import jax
import numpy as np
import pytest
from scipy.stats import chisquare

from ilm_jax.numerics import draws

KEY = draws.as_philox(np.array([1, 2], np.uint32))
KEYS = jax.random.split(KEY, 20_000)


@pytest.mark.parametrize("top", [0, 1, 224, 2**16 - 1, 2**16, 2**31 + 5, 2**32 - 1])
def test_up_to_is_the_high_word_of_an_exact_product(top):
    bits = jax.random.bits(KEY, (500,), np.uint32).tolist()
    assert draws.up_to(KEY, np.uint32(top), 500).tolist() == [word * (top + 1) >> 32 for word in bits]


@pytest.mark.parametrize(("size", "count"), [(8, 3), (8, 6), (7, 5)])
def test_every_subset_is_equally_likely(size, count):
    drawn = jax.jit(jax.vmap(lambda key: draws.distinct(key, size, count, 8)))(KEYS)[:, :count]
    seen = Counter(tuple(sorted(row)) for row in drawn.tolist())
    assert set(seen) == set(itertools.combinations(range(size), count))
    assert chisquare(list(seen.values())).pvalue > 0.001


@pytest.mark.parametrize(("bits", "count"), [(8, 256), (10, 1000), (32, 1000)])
def test_distinct_draws_are_distinct_whatever_the_padding(bits, count):
    draw = jax.jit(draws.distinct, static_argnums=(1, 3))
    drawn = draw(KEY, 2**bits, count, count).tolist()
    assert len(set(drawn)) == count
    assert 2 ** (bits - 1) < max(drawn) < 2**bits
    assert draw(KEY, 2**bits, count, 1024)[:count].tolist() == drawn


def test_every_order_is_equally_likely_whatever_the_padding():
    orders = jax.jit(jax.vmap(lambda key: draws.shuffled(key, 4, 4)))(KEYS)
    seen = Counter(map(tuple, orders.tolist()))
    assert set(seen) == set(itertools.permutations(range(4)))
    assert chisquare(list(seen.values())).pvalue > 0.001
    np.testing.assert_array_equal(
        jax.jit(jax.vmap(lambda key: draws.shuffled(key, 4, 16)))(KEYS)[:, :4], orders
    )


def test_single_elements_are_those_of_jaxs_own_draw():
    places = np.array([[0, 7], [99_999, 3]])
    np.testing.assert_array_equal(
        draws.uniform_at(KEY, jax.numpy.asarray(places)), draws.uniform(KEY, 100_000)[places]
    )
