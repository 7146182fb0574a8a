"""Finds the least breadth at which an approximate index reaches a recall, against the exact engine."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from math import ceil, sqrt
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from vecsearch.arrays import Ragged
from vecsearch.parallel import Progress
from vecsearch.search.queries import Hits, Queries, Selection
from vecsearch.store import Store

Search: TypeAlias = Callable[[Queries, Selection, int | None], Hits]
"""Searches at a breadth, or exactly for None."""

# Name -> the share of the vocabulary, from its start, that the words come from, and their weights.
_QUERY_KINDS = {
    "words": (1.0, (1,)),
    "analogies": (1.0, (1, 1, -1)),
    "frequent words": (0.05, (1,)),
    "frequent analogies": (0.05, (1, 1, -1)),
}
_TUNING_QUERIES = 2000
_FIRST_LOOK = 200
_CHECKING_QUERIES = 1000
_STANDARD_ERRORS = 3
_STEP = 1.15
_WIDEST = 4096


@dataclass(frozen=True)
class Tuning:
    """How an approximate index was tuned, and what it then reached on queries that played no part in that."""

    kind: str
    k: int
    target: float
    """The recall that was asked for."""
    recall: float
    """The lowest of `recalls`."""
    recalls: dict[str, float]
    """Recall at `k` for each kind of query."""
    breadth: int | None
    """FAISS's efSearch or nprobe. None if no setting reaches the target, so that the exact engine answers."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class _Sample:
    """Random queries of one kind, with their exact answers."""

    def __init__(self, store: Store, search: Search, kind: str, k: int, size: int, seed: int) -> None:
        share, weights = _QUERY_KINDS[kind]
        pool = np.flatnonzero(store.norms)
        pool = pool[: max(int(len(pool) * share), 100)]
        rows = np.random.default_rng([seed, *kind.encode()]).choice(pool, (size, len(weights)))
        self.search = search
        self.queries = Queries.of_rows(store.unit, rows, np.array(weights, np.float32))
        self.selection = Selection(k, excluded=Ragged.from_matrix(rows))
        exact = search(self.queries, self.selection, None)
        self.wanted = exact.rows.lengths
        self.last = np.append(np.float32(0), exact.scores)[exact.rows.offsets[1:]]

    def recalls(self, breadth: int | None, size: int) -> npt.NDArray[np.float64]:
        """The recall of each of the first queries, counted by score so that a tie is no miss."""
        hits = self.search(self.queries.part(0, size), self.selection.part(0, size), breadth)
        owners, wanted = hits.rows.owners, self.wanted[:size]
        found = np.bincount(owners, hits.scores >= self.last[owners], size)
        return np.divide(found, wanted, out=np.ones(size), where=wanted > 0)

    def is_reached(self, target: float, breadth: int) -> bool:
        """Whether all such queries, not just these, reach `target`. A first look saves most runs."""
        few = self.recalls(breadth, _FIRST_LOOK)
        if few.mean() + _standard_error(few) < target:
            return False
        recalls = self.recalls(breadth, len(self.wanted))
        return bool(recalls.mean() - _STANDARD_ERRORS * _standard_error(recalls) >= target)


def _standard_error(recalls: npt.NDArray[np.float64]) -> float:
    """Of the mean, as if one more query had found nothing: a sample with no miss proves little."""
    return sqrt((recalls.var() + 1 / len(recalls)) / len(recalls))


def tune(store: Store, search: Search, kind: str, target: float, k: int, progress: Progress) -> Tuning:
    """Widen the search until every kind of query reaches `target`, then measure it on new queries."""
    tuning = Tuning(kind, k, target, 1.0, dict.fromkeys(_QUERY_KINDS, 1.0), None)
    if target > 1 - _STANDARD_ERRORS * _standard_error(np.ones(_TUNING_QUERIES)):
        return tuning
    breadth, steps = 1, 2 * len(_QUERY_KINDS)
    for done, name in enumerate(_QUERY_KINDS, 1):
        sample = _Sample(store, search, name, k, _TUNING_QUERIES, seed=1)
        while not sample.is_reached(target, breadth):
            breadth = ceil(breadth * _STEP)
            if breadth > max(_WIDEST, 16 * k):
                return tuning
        progress(done, steps)
    recalls = {}
    for done, name in enumerate(_QUERY_KINDS, len(_QUERY_KINDS) + 1):
        sample = _Sample(store, search, name, k, _CHECKING_QUERIES, seed=2)
        recalls[name] = round(float(sample.recalls(breadth, _CHECKING_QUERIES).mean()), 4)
        progress(done, steps)
    return replace(tuning, recall=min(recalls.values()), recalls=recalls, breadth=breadth)
