"""The queries that an approximate index is tuned on, and what comes of that.

An index misses most when a query has no close neighbours, and that shows in the scores that it finds. So both kinds
take a first look, and go on as the k-th score then calls for.
"""

from dataclasses import asdict, dataclass
from math import sqrt
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from vecsearch.runtime.arrays import Floats, Ints, Mask, Ragged
from vecsearch.search.metrics import Metric
from vecsearch.search.planner import search_segment
from vecsearch.search.request import Filter, How, Queries, Request
from vecsearch.search.result import Hits
from vecsearch.store.segment import Segment, normalize

Doubles: TypeAlias = npt.NDArray[np.float64]

NO_CUT = -2.0
"""Below every cosine."""
STORED = "words", "frequent words"
"""The kinds of query that are rows of the index."""
FEWEST_QUERIES, MOST_QUERIES = 4, 6000
"""Of one kind. A third of them only measure the recall."""

MOST_EXCLUDED = 3
"""The terms of an analogy."""

_MADE_UP_QUERIES = 3000
_STANDARD_ERRORS = 4
_RARE_FOR_A_FREQUENT = 20
"""Vocabularies are in the order of frequency, and their first words are asked for most."""
_ROWS_A_MEAN = 2, 4, 8, 16, 32
_NOISE_LENGTHS = 0.25, 1
"""Under L2, as shares of a row's distance from the centre. Nearer ones are harder."""


@dataclass(frozen=True)
class Setting:
    breadth: int
    """Of the first look: the lists to scan, or FAISS's efSearch."""
    cut: float = NO_CUT
    """A query whose k-th score is then no higher than this goes to the exact engine."""
    curves: tuple[tuple[float, float], ...] = ()
    """For lists, the heights and slopes that say how far a query goes on: see breadths.py."""
    widest: int = 0
    usual: int = 0
    """The mean breadth, from which a search plans its threads."""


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
    """For stored "words" or items, and for other "vectors". A group with none goes to the exact engine."""
    nbytes: int = 0
    """The memory that the index adds."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Tuning":
        settings = {group: _setting(**one) for group, one in saved["settings"].items()}
        tuning = cls(**{**saved, "k": int(saved["k"]), "settings": settings})
        if min(tuning.k, *(setting.breadth for setting in settings.values()), 1) < 1:
            raise ValueError("its settings are out of range")
        return tuning


def _setting(breadth: int, cut: float, curves: Any = (), widest: int = 0, usual: int = 0) -> Setting:
    curves = tuple((float(height), float(slope)) for height, slope in curves)
    return Setting(int(breadth), float(cut), curves, int(widest), int(usual))


class Sample:
    """Queries of one kind, with their exact answers."""

    def __init__(self, segment: Segment, request: Request, threads: int) -> None:
        self.request, self.exact = request, search_segment(segment, request, How(threads=threads))

    def __len__(self) -> int:
        return len(self.request.queries)

    def shares(self, owners: Ints, counted: Mask | None, of_none: int = 1) -> Doubles:
        """For each query, the share of its true neighbours that are counted."""
        wanted, counts = self.exact.rows.lengths, np.bincount(owners, counted, len(self))
        return np.where(wanted > 0, counts / np.maximum(wanted, 1), of_none)

    def recalls(self, hits: Hits) -> Doubles:
        """Counted by score, so that a tie is no miss."""
        owners = hits.rows.owners
        return self.shares(owners, hits.scores >= last_scores(self.exact)[owners])


def last_scores(hits: Hits) -> Floats:
    return np.append(np.float32(0), hits.scores)[hits.rows.offsets[1:]]


def assured(recalls: Doubles) -> Any:
    """The recall that all queries like these reach, along the last axis.

    The variance is raised as if one more query had found nothing: a sample with no miss proves little.
    """
    size = recalls.shape[-1]
    return recalls.mean(axis=-1) - _STANDARD_ERRORS * np.sqrt(recalls.var(axis=-1) + 1 / size) / sqrt(size)


def falls_short(recalls: Doubles, target: float) -> bool:
    """Beyond doubt."""
    return bool(1 - assured(1 - recalls) < target)


def shuffled_rows(segment: Segment) -> tuple[Ints, Ints]:
    """The rows that can be found, in random order: some to tune on, and the others, which may train an index."""
    rows = np.flatnonzero(segment.norms) if segment.is_unit else np.arange(len(segment))
    rows = np.random.default_rng(0).permutation(rows)
    spare = min(MOST_QUERIES, len(rows) // 2)
    return rows[: max(spare, 1)], rows[spare:]


def requests(segment: Segment, metric: Metric, k: int, given: Floats | None) -> dict[str, Request]:
    """By kind: the `STORED` ones, and either the queries that were given, or others made up from rows and noise."""
    random, (spare, others), size = np.random.default_rng(1), shuffled_rows(segment), len(segment)

    def asking(vectors: Floats, own: Ints | None = None) -> Request:
        return Request(
            Queries(vectors), k, Filter(excluded=own if own is None else Ragged.from_matrix(own)), metric
        )

    spare = np.resize(spare, max(len(spare), FEWEST_QUERIES))
    frequent = random.choice(np.sort(others)[: max(len(others) // _RARE_FOR_A_FREQUENT, 1)], _MADE_UP_QUERIES)
    asked = {
        kind: asking(segment.rows(rows), rows[:, None])
        for kind, rows in zip(STORED, (spare, frequent), strict=True)
    }
    if given is not None:
        return {**asked, "queries": asking(given[random.permutation(len(given))[:MOST_QUERIES]])}
    terms = random.integers(size, size=(_MADE_UP_QUERIES, max(_ROWS_A_MEAN)))
    terms[::2] //= _RARE_FOR_A_FREQUENT
    sums = segment.rows(terms[:, 0]) - segment.rows(terms[:, 1]) + segment.rows(terms[:, 2])
    counts, means = random.choice(_ROWS_A_MEAN, (len(terms), 1)).astype(np.float32), np.zeros_like(sums)
    for done, column in enumerate(terms.T):
        means += segment.rows(column) * ((done < counts) / counts)
    noise, frame = (
        Segment.from_vectors(random.standard_normal((len(sums), segment.dimensions))).floats,
        metric.frame(segment, 1),
    )
    if metric.takes_directions:
        sums, means = (np.where(normalize(one, one)[:, None] > 0, one, noise) for one in (sums, means))
    elif frame.centre is not None and frame.lengths is not None:
        lengths = frame.lengths[random.choice(spare, len(noise))] * random.uniform(
            *_NOISE_LENGTHS, len(noise)
        )
        noise = frame.centre + noise * lengths.astype(np.float32)[:, None]
    return {
        **asked,
        "analogies": asking(sums, terms[:, :MOST_EXCLUDED]),
        "means": asking(means),
        "noise": asking(noise),
    }
