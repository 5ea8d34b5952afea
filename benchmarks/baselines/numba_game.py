"""The category game as a single-threaded Numba loop."""

import numba
import numpy as np

AGENTS, LABELS = 100, 10
SCALES = np.array([0.5, 1.0, 2.0])
compiled = numba.njit(fastmath=True)


@compiled
def distance(first: np.ndarray, second: np.ndarray) -> float:
    return np.sqrt((first[0] - second[0]) ** 2 + (first[1] - second[1]) ** 2 + (first[2] - second[2]) ** 2)


@compiled
def assertion(mu: np.ndarray, prior: np.ndarray, pp: float, above: np.ndarray) -> int:
    level, z, integral = 1.0, 1 - pp, 0.0
    for hedged in np.argsort(-mu):
        integral += (level - mu[hedged]) / z
        above[hedged], level = integral, mu[hedged]
        z += (2 * pp - 1) * prior[hedged]
    integral += level / z
    best, best_score, ties = 0, -1.0, 0
    for said in range(2 * len(mu)):
        hedged = said % len(mu)
        score = prior[hedged] * (
            pp * (integral - above[hedged]) if said < len(mu) else (1 - pp) * above[hedged]
        )
        if score > best_score:
            best, best_score, ties = said, score, 1
        elif score == best_score:
            ties += 1
            best = said if np.random.random() * ties < 1 else best
    return best


@compiled
def game(seed: int, steps: int, pp: float, pv: float, pq: float) -> float:
    """The last APD."""
    np.random.seed(seed)
    prototypes, bounds = np.random.random((AGENTS, LABELS, 3)), np.random.uniform(0.5, 2, (AGENTS, LABELS))
    weights, order = np.random.uniform(0.2, 0.8, AGENTS), np.arange(AGENTS)
    prior = np.repeat(np.array([pv, 1 - pv - pq, pq]), LABELS) / LABELS
    mu, above, point = np.zeros(3 * LABELS), np.zeros(3 * LABELS), np.zeros(3)
    for _ in range(steps):
        np.random.shuffle(order)
        for pair in range(AGENTS // 2):
            speaker, listener = order[2 * pair], order[2 * pair + 1]
            for axis in range(3):
                point[axis] = np.random.random()
            for label in range(LABELS):
                relative = distance(prototypes[speaker, label], point) / bounds[speaker, label]
                for hedge in range(3):
                    mu[hedge * LABELS + label] = max(0, 1 - relative / SCALES[hedge])
            said = assertion(mu, prior, pp, above)
            label, scale, negated = said % LABELS, SCALES[said // LABELS % 3], said >= 3 * LABELS
            prototype, bound, weight = prototypes[listener, label], bounds[listener, label], weights[speaker]
            gap = distance(prototype, point)
            fit = max(0, 1 - gap / (scale * bound))
            if (1 - fit if negated else fit) < weight:
                target = (weight if negated else 1 - weight) * scale
                u = min(1, target)
                for axis in range(3):
                    prototype[axis] += (1 - u) * (1 - target * bound / gap) * (point[axis] - prototype[axis])
                bounds[listener, label] = u * gap / target + (1 - u) * bound
        for agent in range(AGENTS):
            weights[agent] += 1e-4
            if weights[agent] >= 0.8:
                prototypes[agent], bounds[agent] = (
                    np.random.random((LABELS, 3)),
                    np.random.uniform(0.5, 2, LABELS),
                )
                weights[agent] = 0.2
    total = 0.0
    for first in range(AGENTS):
        for second in range(first):
            for label in range(LABELS):
                total += distance(prototypes[first, label], prototypes[second, label])
                total += abs(bounds[first, label] - bounds[second, label]) / 2
    return total / (LABELS * AGENTS * (AGENTS - 1) / 2)
