"""Both papers' mathematics in plain float64 NumPy, written as the papers state it."""

import itertools

import numpy as np


def bits(codes, width):
    return (np.asarray(codes, np.int64)[..., None] >> np.arange(width - 1, -1, -1) & 1).astype(float)


def layers(weights):
    """A network as [kernel, bias] lists, which `sgd_step` changes in place."""
    return [
        [np.array(weights[name][part], float) for part in ("kernel", "bias")] for name in ("hidden", "output")
    ]


def sigmoid(x):
    return 0.5 * (1 + np.tanh(x / 2))


def logits(network, x):
    (first, first_bias), (second, second_bias) = network
    return sigmoid(x @ first + first_bias) @ second + second_bias


def gradients(network, x, y, cross_entropy=False):
    units = [x]
    for kernel, bias in network:
        units.append(sigmoid(units[-1] @ kernel + bias))
    p = units[-1]
    if cross_entropy:
        loss, error = -np.mean(y * np.log(p) + (1 - y) * np.log(1 - p)), (p - y) / (p * (1 - p) * len(y))
    else:
        loss, error = np.mean((p - y) ** 2), 2 * (p - y) / len(y)
    slopes = []
    for (kernel, _), before, after in reversed(list(zip(network, units, units[1:], strict=False))):
        delta = error * after * (1 - after)
        slopes.insert(0, [np.outer(before, delta), delta])
        error = kernel @ delta
    return loss, slopes


def sgd_step(network, x, y, rate, cross_entropy=False):
    loss, slopes = gradients(network, x, y, cross_entropy)
    for layer, layer_slopes in zip(network, slopes, strict=True):
        for weight, slope in zip(layer, layer_slopes, strict=True):
            weight -= rate * slope
    return loss


def log_probabilities(decoder, meanings):
    """log P(m | s), with a row for each meaning and a column for each signal."""
    signal_n, n = len(decoder[0][0]), len(decoder[1][1])
    z, facts = logits(decoder, bits(np.arange(2**signal_n), signal_n)), bits(meanings, n)
    return -(facts @ np.logaddexp(0, -z).T + (1 - facts) @ np.logaddexp(0, z).T)


def entropies(signals, n, meanings=None):
    facts, words = bits(np.arange(2**n) if meanings is None else meanings, n), bits(signals, n)
    table = np.zeros((n, n))
    for i, j in itertools.product(range(n), repeat=2):
        p = words[facts[:, i] == 1, j].mean()
        table[i, j] = -sum(q * np.log2(q) for q in sorted((p, 1 - p)) if q > 0)
    return table


def compositionality(signals, n, meanings=None):
    kept = np.ones(n)
    for fact in entropies(signals, n, meanings):
        kept[fact.argmin()] = min(kept[fact.argmin()], fact.min())
    return 1 - kept.mean()


def positional_disentanglement(signals, n):
    def entropy(*columns):
        shares = np.unique(np.column_stack(columns), axis=0, return_counts=True)[1] / 2**n
        return -(shares * np.log2(shares)).sum()

    gaps = []
    for word in bits(signals, n).T:
        if entropy(word) > 0:
            information = sorted(
                entropy(word) + entropy(fact) - entropy(word, fact) for fact in bits(np.arange(2**n), n).T
            )
            gaps.append((information[-1] - information[-2]) / entropy(word))
    return np.mean(gaps)


def posterior(mu, pp, pv, pq):
    """Lists the label sets and their assertion sets. The result runs [negated, hedge, label]."""
    labels = sorted(np.ndindex(mu.shape), key=lambda label: -mu[label])
    levels = [1, *(mu[label] for label in labels), 0]

    def prior(negated, hedge, _):
        return (1 - pp if negated else pp) * (pv, 1 - pv - pq, pq)[hedge] / mu.shape[1]

    result = np.zeros((2, *mu.shape))
    for size in range(len(labels) + 1):
        assertions = [(0, *label) for label in labels[:size]] + [(1, *label) for label in labels[size:]]
        total = sum(prior(*assertion) for assertion in assertions)
        for assertion in assertions if total > 0 else []:
            result[assertion] += prior(*assertion) * (levels[size] - levels[size + 1]) / total
    return result


def digits(codes, length, base):
    return np.asarray(codes, np.int64)[..., None] // base ** np.arange(length - 1, -1, -1) % base


def embedded(codes, length, base):
    """Bits as they are, and anything larger one-hot."""
    symbols = digits(codes, length, base)
    return symbols.astype(float) if base == 2 else np.eye(base)[symbols].reshape(*symbols.shape[:-1], -1)


def symbol_log_probabilities(z, base):
    """[example, position, symbol], from a row of logits for each example."""
    z = np.stack([0 * z, z], -1) if base == 2 else z.reshape(len(z), -1, base)
    return z - np.logaddexp.reduce(z, -1, keepdims=True)


def conditional_entropies(facts, words, alphabet):
    """H(word | fact) / log(alphabet), from a row of each for every meaning."""

    def entropy(*columns):
        shares = np.unique(np.column_stack(columns), axis=0, return_counts=True)[1] / len(facts)
        return -(shares * np.log(shares)).sum()

    return np.array([[entropy(fact, word) - entropy(fact) for word in words.T] for fact in facts.T]) / np.log(
        alphabet
    )


def many_valued_compositionality(facts, words, alphabet):
    kept = np.ones(words.shape[1])
    for fact in conditional_entropies(facts, words, alphabet).round(9):
        kept[fact.argmin()] = min(kept[fact.argmin()], fact.min())
    return 1 - kept.mean()
