"""Finds the cheapest way for an approximate index to reach a recall, on sample queries with exact answers.

An index misses most when a query has no close neighbours, and that shows in the scores that it finds. So it
is cheaper to search narrowly and pass the few doubtful queries to the exact engine than to search widely
for all.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from math import ceil, inf, sqrt
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from vecsearch.runtime.arrays import Floats, Ragged
from vecsearch.runtime.parallel import Progress
from vecsearch.search.request import Filter, Queries, Request
from vecsearch.search.result import Hits
from vecsearch.store.segment import Segment

Doubles: TypeAlias = npt.NDArray[np.float64]

NO_CUT = -2.0
"""Below every cosine."""

_QUERIES = 2000
_STANDARD_ERRORS = 4
_STEP = 1.35
_CUTS = 200


class _Kind(NamedTuple):
    """Queries that are weighted sums of random words. With no weights, they are random directions."""

    name: str
    share: float
    """The words come from this first part of the vocabulary."""
    weights: tuple[int, ...]
    excludes: bool = True
    """The query's own words may not answer it."""


# A word of the index is much easier to answer than any other vector, so each group has its own setting.
# Every kind has to reach the recall. The first two of a group also decide what is cheapest.
_GROUPS = {
    "words": (_Kind("words", 1.0, (1,)), _Kind("frequent words", 0.05, (1,))),
    "vectors": (
        _Kind("analogies", 1.0, (1, 1, -1)),
        _Kind("frequent analogies", 0.05, (1, 1, -1)),
        _Kind("means", 0.05, (1,) * 8, excludes=False),
        _Kind("word vectors", 1.0, (1,), excludes=False),
        _Kind("noise", 1.0, (), excludes=False),
    ),
}


@dataclass(frozen=True)
class Setting:
    breadth: int
    """FAISS's efSearch or nprobe."""
    cut: float = NO_CUT
    """A query whose k-th score is no higher than this goes to the exact engine."""


Search: TypeAlias = Callable[[Setting | None, Request], Hits]
"""Searches with a setting, or exactly for None."""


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
    """Recall at `k`, for each kind of query."""
    exact_shares: dict[str, float]
    """The share of the queries that went to the exact engine, for each kind."""
    settings: dict[str, Setting]
    """For "words" and for other "vectors". Empty if the target is so high that all go to the exact engine."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Tuning":
        settings = {
            group: Setting(int(one["breadth"]), float(one["cut"])) for group, one in saved["settings"].items()
        }
        tuning = cls(**{**saved, "k": int(saved["k"]), "settings": settings})
        if min(tuning.k, *(setting.breadth for setting in settings.values()), 1) < 1:
            raise ValueError("its settings are out of range")
        return tuning


class _Trial(NamedTuple):
    """For each query of a sample, what the index alone gave at some breadth."""

    recalls: Doubles
    """Counted by score, so that a tie is no miss."""
    last_scores: Floats

    def recalls_with(self, cuts: npt.ArrayLike) -> Doubles:
        """For each cut, the recalls once the doubtful queries have been answered exactly."""
        return np.where(self.last_scores <= np.asarray(cuts)[..., None], 1, self.recalls)

    def lowest_cut(self, target: float, least: float) -> float:
        """The lowest cut, from `least` up, that assures `target`. The highest always does."""
        places = np.linspace(0, len(self.recalls) - 1, _CUTS, dtype=int)
        cuts = np.maximum(np.append(least, np.sort(self.last_scores)[places]), least)
        return float(cuts[(_assured(self.recalls_with(cuts)) >= target).argmax()])

    def exact_share(self, cut: float) -> float:
        return float((self.last_scores <= cut).mean())


class _Sample:
    """Random queries of one kind, with their exact answers."""

    def __init__(self, segment: Segment, search: Search, kind: _Kind, k: int, size: int, seed: int) -> None:
        pool, random = np.flatnonzero(segment.norms), np.random.default_rng([seed, *kind.name.encode()])
        rows = random.choice(pool[: max(int(len(pool) * kind.share), 100)], (size, len(kind.weights)))
        if kind.weights:
            queries = Queries.of_rows(segment.rows, rows, np.array(kind.weights, np.float32))
        else:
            queries = Queries(Segment.from_vectors(random.standard_normal((size, segment.dimensions))).floats)
        self.search = search
        self.request = Request(
            queries, k, Filter(excluded=Ragged.from_matrix(rows) if kind.excludes else None)
        )
        exact = search(None, self.request)
        self.wanted, self.last_scores = exact.rows.lengths, _last_scores(exact)

    def trial(self, breadth: int) -> _Trial:
        hits = self.search(Setting(breadth), self.request)
        owners, wanted = hits.rows.owners, self.wanted
        found = np.bincount(owners, hits.scores >= self.last_scores[owners], len(wanted))
        return _Trial(
            np.divide(found, wanted, out=np.ones(len(wanted)), where=wanted > 0), _last_scores(hits)
        )


def _last_scores(hits: Hits) -> Floats:
    return np.append(np.float32(0), hits.scores)[hits.rows.offsets[1:]]


def _assured(recalls: Doubles) -> Any:
    """The recall that all queries like these reach, along the last axis.

    The variance is raised as if one more query had found nothing: a sample with no miss proves little.
    """
    size = recalls.shape[-1]
    return recalls.mean(axis=-1) - _STANDARD_ERRORS * np.sqrt(recalls.var(axis=-1) + 1 / size) / sqrt(size)


def _cheapest(samples: list[_Sample], target: float, breadth: int, exact_cost: float) -> Setting:
    """Widen from `breadth` until that alone costs more than the best setting so far."""
    best, least = Setting(breadth), inf
    while breadth < least:
        trials, cut, cost = [], NO_CUT, inf
        for sample in samples:
            trials.append(sample.trial(breadth))
            cut = trials[-1].lowest_cut(target, cut)
            cost = breadth + exact_cost * sum(trial.exact_share(cut) for trial in trials[:2]) / 2
            if cost >= least:
                break
        if cost < least:
            best, least = Setting(breadth, cut), cost
        breadth = ceil(breadth * _STEP)
    return best


def tune(
    segment: Segment,
    search: Search,
    kind: str,
    target: float,
    k: int,
    costs: tuple[int, float],
    progress: Progress,
) -> Tuning:
    """The settings at which each kind of query reaches `target`, and their recall on new queries.

    `costs` are the least breadth that is worth trying, and the breadth that takes as long as an exact search.
    """
    recalls = {one.name: 1.0 for kinds in _GROUPS.values() for one in kinds}
    exact_shares, settings = dict(recalls), {}
    if target <= _assured(np.ones(_QUERIES)):
        for done, (group, kinds) in enumerate(_GROUPS.items(), 1):
            samples = [_Sample(segment, search, one, k, _QUERIES, seed=1) for one in kinds]
            setting = settings[group] = _cheapest(samples, target, *costs)
            for one in kinds:
                trial = _Sample(segment, search, one, k, _QUERIES, seed=2).trial(setting.breadth)
                recalls[one.name] = round(float(trial.recalls_with(setting.cut).mean()), 4)
                exact_shares[one.name] = trial.exact_share(setting.cut)
            progress(done, len(_GROUPS))
    return Tuning(kind, k, target, min(recalls.values()), recalls, exact_shares, settings)
