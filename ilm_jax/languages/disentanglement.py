"""The two disentanglements of Chaabouni et al. (2020), for all of a table's groups at once.

Each asks how far a feature of the signal tells of one fact only. A feature is a position, whose level is the
symbol there, or a symbol, whose level is its count. Only what occurs is tallied, since there may be very many
groups, symbols or values.
"""

import numpy as np
import pandas as pd
from scipy import sparse

from ilm_jax.iterated.variants import field_measures
from ilm_jax.languages.utterances import Utterances, combined


def by_positions(utterances: Utterances, groups: list[np.ndarray]) -> np.ndarray:
    """For each group of rows. It is NaN unless the group's signals have one length."""
    even = [place for place, rows in enumerate(groups) if len(set(utterances.lengths(rows).tolist())) <= 1]
    scores = np.full(len(groups), np.nan)
    if even:
        groups = [groups[place] for place in even]
        symbols, ends = _symbols(utterances, groups)
        positions = np.arange(ends[-1], dtype=ends.dtype) - ends[:-1].repeat(np.diff(ends))
        scores[even] = _scores(utterances, groups, positions, symbols, ends)
    return scores


def by_counts(utterances: Utterances, groups: list[np.ndarray]) -> np.ndarray:
    """The bag-of-symbols measure, for each group of rows."""
    symbols, ends = _symbols(utterances, groups)
    bags = sparse.csr_array(
        (np.ones_like(symbols), symbols, ends), (len(ends) - 1, symbols.max(initial=0) + 1)
    )
    bags.sum_duplicates()
    return _scores(utterances, groups, bags.indices, bags.data, bags.indptr)


def _symbols(utterances: Utterances, groups: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The groups' symbols end to end, numbered from 0, and the bounds of each row's among them."""
    rows = np.concatenate(groups)
    symbols, lengths = utterances.symbols(rows), utterances.lengths(rows)
    kind = sparse.get_index_dtype(maxval=len(symbols))
    return pd.factorize(symbols)[0].astype(kind), np.append(0, lengths.cumsum()).astype(kind)


def _scores(
    utterances: Utterances,
    groups: list[np.ndarray],
    features: np.ndarray,
    levels: np.ndarray,
    ends: np.ndarray,
) -> np.ndarray:
    """Row i has the `features` from ends[i] to ends[i + 1] at those `levels`, and lacks all others."""
    if len(utterances.facts) < 2 or not len(features):
        return np.full(len(groups), np.nan if len(utterances.facts) < 2 else 0.0)
    rows, sizes = np.concatenate(groups), np.array(list(map(len, groups)))
    group_of = np.arange(len(groups)).repeat(sizes)
    width, depth = int(features.max()) + 1, int(levels.max()) + 1
    columns = features.astype(sparse.get_index_dtype(maxval=width * depth)) * depth + levels
    has = sparse.csr_array((np.ones(len(columns), np.int32), columns, ends), (len(rows), width * depth))

    def entropies(classes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """H(feature | class) for each feature of each group, whose it is, and each group's class count."""
        members = np.bincount(classes)
        owners = np.empty(len(members), int)
        owners[classes] = group_of
        in_class = sparse.csr_array(
            (
                np.ones(len(rows), np.int32),
                (classes.astype(ends.dtype), np.arange(len(rows), dtype=ends.dtype)),
            )
        )
        tally = (in_class @ has).sorted_indices().tocoo()
        starts = np.flatnonzero(np.diff(tally.row.astype(int) * width + tally.col // depth, prepend=-1))
        among, total = members[tally.row], sizes[owners[tally.row]]
        terms = np.add.reduceat(field_measures.entropy_terms(tally.data, among, total), starts)
        lacking = among[starts] - np.add.reduceat(tally.data, starts)
        terms += field_measures.entropy_terms(lacking, among[starts], total[starts])
        places, found = pd.factorize(
            owners[tally.row[starts]] * width + tally.col[starts] // depth, sort=True
        )
        return np.bincount(places, terms), found // width, np.bincount(owners, minlength=len(groups))

    entropy, owners, _ = entropies(group_of)
    given = [entropies(combined([group_of, fact.codes[rows]])) for fact in utterances.facts]
    remaining, varying_facts = np.array([one[0] for one in given]), sum(one[2] > 1 for one in given)
    bounds = owners.searchsorted(np.arange(len(groups) + 1))
    parts = list(map(slice, bounds[:-1], bounds[1:]))
    scores = np.array([field_measures.disentanglement(entropy[part], remaining[:, part]) for part in parts])
    # With one fact that varies, there is no other to tell it from, and any words would score 1.
    return np.where((varying_facts < 2) & (np.bincount(owners, entropy, len(groups)) > 0), np.nan, scores)
