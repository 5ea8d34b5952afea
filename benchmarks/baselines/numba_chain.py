"""The semi-supervised model in Numba: a loop over lineages, on all cores."""

import numba
import numpy as np

ONE, RATE = np.float32(1), np.float32(5)
ENCODER, DECODER = 0, 2
compiled = numba.njit(fastmath=True)


@compiled
def forward(kernels: np.ndarray, biases: np.ndarray, units: np.ndarray, first: int, last: int) -> None:
    n = units.shape[1]
    for layer in range(first, last):
        for j in range(n):
            total = biases[layer, j]
            for i in range(n):
                total += kernels[layer, j, i] * units[layer, i]
            units[layer + 1, j] = ONE / (ONE + np.exp(-total))


@compiled
def set_bits(row: np.ndarray, code: int) -> None:
    for i in range(len(row)):
        row[i] = code >> i & 1


@compiled
def sgd(
    kernels: np.ndarray,
    biases: np.ndarray,
    units: np.ndarray,
    first: int,
    last: int,
    source: int,
    target: int,
) -> float:
    n = units.shape[1]
    error, delta = units[5], units[6]
    set_bits(units[first], source)
    forward(kernels, biases, units, first, last)
    loss = np.float32(0)
    for j in range(n):
        miss = units[last, j] - np.float32(target >> j & 1)
        loss += miss * miss
        error[j] = miss * np.float32(2 / n)
    for layer in range(last - 1, first - 1, -1):
        for j in range(n):
            delta[j] = error[j] * units[layer + 1, j] * (ONE - units[layer + 1, j])
            error[j] = 0
        for j in range(n):
            step = RATE * delta[j]
            biases[layer, j] -= step
            for i in range(n):
                error[i] += kernels[layer, j, i] * delta[j]
                kernels[layer, j, i] -= step * units[layer, i]
    return loss / n


@compiled
def table(kernels: np.ndarray, biases: np.ndarray, units: np.ndarray, first: int) -> np.ndarray:
    n = units.shape[1]
    outputs = np.zeros(2**n, np.int64)
    for code in range(2**n):
        set_bits(units[first], code)
        forward(kernels, biases, units, first, first + 2)
        for j in range(n):
            outputs[code] |= (units[first + 2, j] > 0.5) << j
    return outputs


@compiled
def compositionality(language: np.ndarray, n: int) -> float:
    kept = np.ones(n)
    for fact in range(n):
        with_fact = language[np.arange(2**n) >> fact & 1 == 1]
        shares = np.array([(with_fact >> word & 1).mean() for word in range(n)])
        word = np.minimum(shares, 1 - shares).argmin()
        p = shares[word]
        kept[word] = min(kept[word], -p * np.log2(p) - (1 - p) * np.log2(1 - p) if 0 < p < 1 else 0)
    return 1 - kept.mean()


@compiled
def naive(n: int) -> tuple[np.ndarray, np.ndarray]:
    limit = np.sqrt(3 / n)
    return np.random.uniform(-limit, limit, (4, n, n)).astype(np.float32), np.zeros((4, n), np.float32)


@compiled
def chain(seed: int, generations: int, n: int, bottleneck: int, epochs: int) -> np.ndarray:
    np.random.seed(seed)
    units, results = np.zeros((7, n), np.float32), np.zeros((generations, 5))
    kernels, biases = naive(n)
    tutor = table(kernels, biases, units, ENCODER)
    for generation in range(generations):
        taught = np.random.permutation(2**n)[:bottleneck]
        observed = np.random.permutation(2**n)[: 3 * bottleneck]
        kernels, biases = naive(n)
        for _ in range(epochs):
            first, second, loss = np.random.permutation(taught), np.random.permutation(taught), 0.0
            for i in range(bottleneck):
                loss += sgd(kernels, biases, units, DECODER, 4, tutor[first[i]], first[i])
                loss += sgd(kernels, biases, units, ENCODER, 2, second[i], tutor[second[i]])
                for _ in range(20):
                    meaning = observed[np.random.randint(len(observed))]
                    loss += sgd(kernels, biases, units, ENCODER, 4, meaning, meaning)
        language = table(kernels, biases, units, ENCODER)
        understood = table(kernels, biases, units, DECODER)[tutor] == np.arange(2**n)
        x = len(np.unique(language)) / 2**n
        results[generation] = (
            x,
            compositionality(language, n),
            (language == tutor).mean(),
            understood.mean(),
            loss,
        )
        tutor = language
    return results


@numba.njit(parallel=True)
def chains(lineages: int, generations: int, n: int, bottleneck: int, epochs: int) -> np.ndarray:
    """The raw x, c, s, Eq. 8 and loss, by lineage and generation."""
    results = np.zeros((lineages, generations, 5))
    for lineage in numba.prange(lineages):
        results[lineage] = chain(lineage, generations, n, bottleneck, epochs)
    return results
