"""Each lineage's last language as data, so that it can be read for good, without the code that spoke it.

It is a text: each meaning's signal as a hexadecimal code, with a semicolon between agents.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax
import numpy as np
import xarray as xr

from ilm_jax.compiling.tracing import leaf_names
from ilm_jax.iterated.chain import Chain
from ilm_jax.iterated.speakers import agent_shapes, tabulate
from ilm_jax.model import unstacked
from ilm_jax.store.ledger import Ledger
from ilm_jax.store.manifest import DIVERGED
from ilm_jax.store.states import unpack

if TYPE_CHECKING:
    from ilm_jax.run.groups import PointGroup

_MOST_SIGNALS_EACH, _MOST_SIGNALS_IN_ALL = 2**16, 2**23
_MOST_OBVERTED_PAIRS = 2**32


def last_languages(ledger: Ledger, groups: Sequence["PointGroup"]) -> np.ndarray:
    """A text for each lineage. It is empty where there is no language to keep."""
    texts = np.full(len(ledger.reached), "", object)
    has_diverged = (ledger.values[DIVERGED] == 1).any(1)
    for group, record in zip(groups, ledger.manifest.groups, strict=True):
        chains, lineages = group.models, ledger.lineages(ledger.points(record.ids))
        sound = np.flatnonzero(~has_diverged[lineages])
        if not isinstance(chains, Chain) or not len(sound):
            continue
        chain = unstacked(chains, 0)
        signals, agent = chain.agents * chain.meaning_space.size, agent_shapes(chain)
        is_large = signals > min(_MOST_SIGNALS_EACH, _MOST_SIGNALS_IN_ALL // len(texts))
        is_slow = set(agent) == {"decoder"} and signals * chain.signal_space.size > _MOST_OBVERTED_PAIRS
        paths = leaf_names({"agents": agent})
        if (
            is_large
            or is_slow
            or paths != [leaf.path for leaf in record.layout if leaf.path[:7] == "agents/"]
        ):
            continue
        arrays = unpack(ledger.states[lineages[sound]], record.layout)
        agents = jax.tree.unflatten(jax.tree.structure(agent), [arrays[path] for path in paths])
        own = jax.tree.map(lambda leaf, at=sound // ledger.request.replicates: leaf[at], chains)
        tables = group.call(tabulate, own, agents)
        texts[lineages[sound]] = _as_texts(tables, chain.signal_space.size)
    return texts


def stored_signals(lineage: xr.Dataset) -> list[np.ndarray] | None:
    """Each agent's signal for every meaning, if the results have them."""
    text = lineage["last_language"].item() if "last_language" in lineage else ""
    return [np.array([int(code, 16) for code in row.split()]) for row in text.split(";")] if text else None


def _as_texts(tables: np.ndarray, signal_count: int) -> list[str]:
    digits = np.min_scalar_type(signal_count - 1).newbyteorder(">")
    return [
        ";".join(row.tobytes().hex(" ", digits.itemsize) for row in table) for table in tables.astype(digits)
    ]
