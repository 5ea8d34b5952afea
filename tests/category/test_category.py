import itertools

import jax
import numpy as np
import pytest
import reference
from hypothesis import given, strategies as st
from scipy.stats import chisquare
from support import assert_agrees, simulate

import ilm_jax as ilm
from ilm_jax.category.assertion import choose_assertion
from ilm_jax.category.fast.population import random_order
from ilm_jax.compiling.tracing import call_afresh
from ilm_jax.numerics import draws

SCALES = np.float32([0.5, 1, 2])
posterior, update = jax.jit(ilm.posterior), jax.jit(ilm.listener_update)
seeds = st.integers(0, 2**32 - 1)
hedge_priors = st.sampled_from([(0.0, 0.0), (0.7, 0.1), (0.1, 0.7), (0.7, 0.3), (0.4, 0.2), (1.0, 0.0)])
positive_priors = st.sampled_from([0.0, 0.01, 0.45, 0.5, 0.57, 0.99, 1.0])


@jax.jit
def choose(*arguments):
    said = choose_assertion(*arguments)
    return 3 * said.negated + said.hedge, said.label


def random_fits(seed, labels, *more):
    """Coarse distances, so that labels often tie."""
    gaps = np.random.default_rng(seed).integers(0, 24, (labels, *more)) / 10
    return np.float32(np.maximum(0, 1 - gaps[None] / SCALES.reshape(3, *[1] * gaps.ndim)))


@given(seeds, st.sampled_from([2, 10, 70]), positive_priors, hedge_priors)
def test_the_posterior_matches_the_listed_sets_and_sums_to_1(seed, labels, pp, hedges):
    mu = random_fits(seed, labels)
    got = posterior(mu, pp, *hedges)
    pv, pq = hedges
    np.testing.assert_allclose(got, reference.posterior(mu.astype(float), pp, pv, min(pq, 1 - pv)), atol=2e-6)
    assert got.sum() == pytest.approx(1, abs=1e-5) or pp in (0, 1)


@given(seeds, positive_priors, hedge_priors)
def test_the_speaker_makes_a_most_probable_assertion_with_a_prior(seed, pp, hedges):
    mu = random_fits(seed, 4, 8)
    kinds, labels = choose(mu, pp, *hedges, np.random.default_rng(seed).random(8, np.float32))
    priors = np.outer([pp, 1 - pp], [hedges[0], 1 - sum(hedges), hedges[1]]).ravel()
    for dialogue, (kind, label) in enumerate(zip(kinds, labels, strict=True)):
        expected = reference.posterior(mu[..., dialogue].astype(float), pp, *hedges).reshape(6, 4)
        assert expected[kind, label] == pytest.approx(expected.max(), abs=1e-6)
        assert priors[kind] > 1e-9


@pytest.mark.parametrize(
    ("pp", "hedges", "tied"), [(0.3, (0.0, 0.0), 3), (0.3, (0.4, 0.2), 7), (1.0, (1.0, 0.0), 4)]
)
def test_ties_favour_no_assertion(pp, hedges, tied):
    # Only the first label fits at all, and not as "very".
    mu = np.zeros((3, 4, 8400), np.float32)
    mu[1:, 0] = [[0.2], [0.6]]
    kinds, labels = choose(mu, pp, *hedges, np.random.default_rng(0).random(8400, np.float32))
    counts = np.unique(4 * kinds + labels, return_counts=True)[1]
    assert len(counts) == tied
    assert chisquare(counts).pvalue > 0.001


@given(st.floats(0, 5), st.floats(0.01, 3), st.floats(0.01, 1), st.floats(1, 9))
def test_very_narrows_and_quite_widens(gap, bound, very, quite):
    fits = [ilm.appropriateness(gap, bound, scale) for scale in (very, 1.0, quite)]
    assert 0 <= fits[0] <= fits[1] <= fits[2] <= 1
    assert ilm.appropriateness(gap, bound, very, negated=True) == 1 - fits[0]


@given(seeds, st.sampled_from([0.5, 1.0, 2.0]), st.booleans())
def test_a_listener_moves_until_mu_is_w_and_only_if_it_disagrees(seed, scale, negated):
    rng = np.random.default_rng(seed)
    prototype, point = rng.random((2, 3, 50), np.float32)
    bound, weight = np.float32(rng.uniform(0.1, 2, 50)), np.float32(rng.uniform(0.2, 0.8, 50))
    new_prototype, new_bound = map(np.asarray, update(prototype, bound, point, weight, scale, negated))

    gap = np.linalg.norm(point - prototype, axis=0)
    agrees = np.asarray(ilm.appropriateness(gap, bound, scale, negated) >= weight)
    after = ilm.appropriateness(np.linalg.norm(point - new_prototype, axis=0), new_bound, scale, negated)
    np.testing.assert_allclose(after[~agrees], weight[~agrees], atol=1e-4)
    assert (new_prototype == prototype)[:, agrees].all() and (new_bound == bound)[agrees].all()
    target = (weight if negated else 1 - weight) * scale
    rescales = np.minimum(1, target)
    np.testing.assert_allclose(
        new_bound[~agrees], (rescales * gap / target + (1 - rescales) * bound)[~agrees], rtol=1e-5
    )


def test_a_point_on_the_prototype_changes_nothing():
    prototype, bound = ilm.listener_update(np.ones(3), 1.0, np.ones(3), 0.5, negated=True)
    assert (prototype.tolist(), bound) == ([1, 1, 1], 1)


@pytest.mark.parametrize(("agents", "labels"), [(2, 2), (5, 4), (6, 3)])
def test_apd_matches_numpy_and_alo_a_numerical_maximum(agents, labels):
    rng = np.random.default_rng(agents)
    prototypes, bounds = rng.random((agents, labels, 2)), rng.uniform(0.1, 0.8, (agents, labels))
    apart = [
        np.linalg.norm(prototypes[i] - prototypes[j], axis=1) + abs(bounds[i] - bounds[j]) / 2
        for i, j in itertools.combinations(range(agents), 2)
    ]
    assert jax.jit(ilm.apd)(prototypes, bounds) == pytest.approx(np.mean(apart), abs=1e-6)
    square = np.stack(np.meshgrid(*[np.linspace(0, 1, 500)] * 2), -1).reshape(-1, 1, 1, 2)
    mu = np.maximum(0, 1 - np.linalg.norm(square - prototypes, axis=-1) / bounds)
    peaks = [np.minimum(mu[..., i], mu[..., j]).max(0) for i, j in itertools.combinations(range(labels), 2)]
    assert jax.jit(ilm.alo)(prototypes, bounds) == pytest.approx(np.mean(peaks), abs=0.003)


@pytest.mark.parametrize("count", [1025, 2**16])
def test_a_large_population_is_paired_in_the_order_of_its_random_numbers(count):
    key = draws.as_philox(np.array([3, 4], np.uint32))
    expected = np.argsort(jax.random.bits(key, (count,), np.uint32), kind="stable")
    np.testing.assert_array_equal(jax.jit(random_order, static_argnums=1)(key, count), expected)


@pytest.mark.parametrize(
    ("agents", "age_step"), [(7, 0.05), (1501, 0.05), (301, 0.003)], ids=["small", "many reborn", "a few"]
)
def test_a_step_changes_one_label_of_each_listener_and_renews_the_old(agents, age_step):
    game = ilm.CategoryGame(agents=agents, labels=3, dimensions=2, age_step=age_step)
    before = jax.jit(game.init)(jax.random.key(0))
    before = before._replace(first_weights=before.first_weights.at[0].set(0.799))
    after, _ = ilm.jit(game.step)(jax.random.key(1), before)
    old, changed = (
        np.asarray(before.first_weights + age_step >= 0.8),
        np.asarray(before.labels != after.labels).any(2),
    )
    assert changed[old].all() and changed[~old].sum(1).max() == 1
    assert changed[~old].sum() <= agents // 2 == after.tally[1].sum()
    np.testing.assert_allclose(
        game.weights(after), np.where(old, 0.2, before.first_weights + age_step), rtol=1e-6
    )
    newborn = game.newborn_labels(draws.portable(jax.random.key(1), 2), np.arange(agents))
    np.testing.assert_array_equal(after.labels[old], newborn[old])
    assert 0.5 <= after.bounds[old].min() <= after.bounds[old].max() <= 2


# (APD, sd, ALO, sd) after 10,000 steps at pp = 0.45, 0.54 and 0.57,
# from 20 runs of an independent implementation.
INDEPENDENT = {
    "none": [(0.991, 0.008, 0.124, 0.011), (0.721, 0.029, 0.525, 0.068), (0.395, 0.018, 0.917, 0.007)],
    "very": [(0.991, 0.008, 0.465, 0.010), (0.764, 0.016, 0.653, 0.008), (0.312, 0.026, 0.883, 0.004)],
    "quite": [(0.748, 0.009, 0.022, 0.007), (0.551, 0.010, 0.886, 0.002), (0.552, 0.010, 0.886, 0.002)],
}


@pytest.mark.tuned
@pytest.mark.slow
def test_the_papers_four_findings():
    result = simulate(
        ilm.CategoryGame(), {"hedges": list(INDEPENDENT), "pp": [0.45, 0.54, 0.57]}, replicates=6
    )
    last = result.isel(step=-1)
    for hedges, figures in INDEPENDENT.items():
        for place, figure in enumerate(figures):
            point = last.sel(hedges=hedges).isel(pp=place)
            assert_agrees(point["apd"], *figure[:2], replicates=20, slack=0.01)
            assert_agrees(point["alo"], *figure[2:], replicates=20, slack=0.01)

    apd, alo = (last[name].mean("replicate").to_pandas() for name in ("apd", "alo"))
    assert (
        apd.loc["none", 0.45] > 2 * apd.loc["none", 0.57]
        and alo.loc["none", 0.57] > 5 * alo.loc["none", 0.45]
    )
    assert apd.loc["very", 0.57] < apd.loc["none", 0.57]
    assert alo.loc["quite", 0.45] < alo.loc["none", 0.45]
    assert result["apd"].sel(step=500, pp=0.57).mean("replicate").values == pytest.approx(
        [0.45, 0.57, 0.66], abs=0.03
    )

    np.testing.assert_allclose(last["assertions"].sum("assertion"), 1, rtol=1e-6)
    np.testing.assert_allclose(
        last["assertions"].sel(hedges="none", assertion=["plain", "not plain"]).sum("assertion"), 1, rtol=1e-6
    )
    for population, step in zip(
        ilm.populations(result, hedges="very", pp=0.54, replicate=2), (0, -1), strict=True
    ):
        recorded = result["apd"].sel(hedges="very", pp=0.54, replicate=2)[step].item()
        assert ilm.apd(population.prototypes, population.bounds) == pytest.approx(recorded, abs=1e-5)


def small_game(**steps):
    return type("Mine", (ilm.CategoryGame,), steps)(agents=6, labels=2, dimensions=2, age_step=0.05)


def saying(hedge=1, negated=False, label=0):
    return lambda self, key, labels, points: ilm.Assertion(
        *(np.full(3, one) for one in (hedge, negated, label))
    )


@pytest.mark.parametrize(
    ("step", "function", "words"),
    [
        ("pair_agents", lambda self, key: None, "must return 2 arrays"),
        ("pair_agents", lambda self, key: (np.arange(3.0), np.arange(3)), r"float32\[3\] for its speakers"),
        ("pair_agents", lambda self, key: (np.arange(2), np.arange(3)), r"integers of shape \[3\]"),
        ("pair_agents", lambda self, key: (np.arange(3), np.array([3, 4, 3])), "listen twice"),
        ("pair_agents", lambda self, key: (np.arange(3) - 1, np.arange(3, 6)), "speakers out of range"),
        ("pair_agents", lambda self, key: (np.arange(3), np.arange(4, 7)), "listeners out of range"),
        ("draw_points", lambda self, key, count: np.ones((count, 2)), r"shape \[2, 3\]"),
        ("draw_points", lambda self, key, count: np.full((2, count), np.inf), "infinity"),
        ("make_assertions", saying(label=2), "labels out of range: use 0 to 1"),
        ("make_assertions", saying(hedge=3), "hedges out of range"),
        ("make_assertions", saying(negated=0.5), "for its negations"),
        ("update", lambda self, key, label, *_: label._replace(bound=1.0), "1.0 for its bounds"),
        ("update", lambda self, key, label, *_: label._replace(bound=-label.bound), "negative bound"),
        ("newborn_labels", lambda self, key, agents: np.ones((len(agents), 2, 2)), r"shape \[6, 2, 3\]"),
        ("newborn_labels", lambda self, key, agents: -np.ones((len(agents), 2, 3)), "negative bound"),
        ("weights", lambda self, population: np.full(6, 0.8), "none would outlive a step"),
        ("weights", lambda self, population: 0.5, r"shape \[6\]"),
        ("hedge_scales", lambda self: jax.numpy.zeros(3), "make each positive"),
    ],
)
def test_a_step_that_returns_nonsense_is_named(step, function, words):
    # The real assertions take the longest to compile.
    others = {} if step == "hedge_scales" else {"make_assertions": saying()}
    game, key = small_game(**others | {step: function}), jax.random.key(0)
    ones = np.ones((6, 2, 3), np.float32)
    population = ilm.Population(ones, np.full(6, 0.79), np.zeros(6, np.int32), np.zeros((2, 6), np.int32))
    with pytest.raises(ilm.SettingError, match=rf"{step}\(\).*{words}"):
        # Compiling only what the checks need is quicker.
        call_afresh(lambda population: game.step(key, population) and None, population)


def test_a_users_points_and_assertions_have_independent_keys():
    game = small_game(
        draw_points=lambda self, key, count: jax.random.uniform(key, (2, count)),
        make_assertions=lambda self, key, labels, points: ilm.Assertion(
            np.ones(3, int), jax.random.uniform(key, (2, 3))[0] == points[0], np.zeros(3, int)
        ),
    )
    after, _ = game.step(jax.random.key(1), game.init(jax.random.key(0)))
    assert after.tally[1].tolist() == [0, 3, 0, 0, 0, 0]
