"""The last step of every engine: score the pairs that might be in the result, and rank them."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from vecsearch.runtime.arrays import Floats, Ints, Ragged
from vecsearch.search.job import LOWEST, Job
from vecsearch.search.result import Hits

Scored: TypeAlias = tuple[Ints, Ints, Floats]
"""Queries, rows and scores, side by side."""

_SPARE_PAIRS = 512
_FEW_PAIRS = 200


class Finalists:
    """The pairs that one thread has found for a job. It never holds many more than the result needs."""

    def __init__(self, job: Job) -> None:
        self.job, self.settled = job, False
        self.parts: list[Scored] = []
        self._held = 0
        self.bar = np.full(len(job), LOWEST, np.float32)
        """The least score with which a row later than those offered so far can get in. It must beat ties."""

    def add(self, queries: Ints, places: Ints, scores: Floats | None = None) -> None:
        """Offer allowed pairs, each once. `scores` are given only if they are the job's final ones."""
        job = self.job
        if scores is None:
            scores = job.score(queries, places)
        keep = (scores >= job.floor[queries]).nonzero()[0]
        self.parts.append((queries[keep], job.segment.row_numbers(places[keep]), scores[keep]))
        self._held += len(keep)
        if job.k is not None and self._held > 2 * job.k * len(job) + _SPARE_PAIRS:
            self.settle()

    def settle(self) -> None:
        """Keep each query's best k, and raise its floor to the k-th score."""
        job = self.job
        if job.k is not None:
            hits = rank(self.parts, len(job), job.k)
            self.parts, self._held, self.settled = [pairs_of(hits)], len(hits.scores), True
            kth = hits.kth(job.k, -np.inf)
            np.maximum(job.floor, kth, out=job.floor)
            if job.segment.is_ascending:
                self.bar = np.nextafter(kth, np.float32(np.inf))


def pairs_of(hits: Hits, first_row: int = 0) -> Scored:
    return hits.rows.owners, hits.rows.values + first_row, hits.scores


def rank(parts: Sequence[Scored], count: int, k: int | None) -> Hits:
    """The best k for each of `count` queries. Ties go to the earlier row."""
    if not parts:
        return Hits.none(count)
    queries, rows, scores = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    order = _best_first(rows, scores)
    if count == 1:
        order = order[:k]
        return Hits(Ragged(np.array((0, len(order))), rows[order]), scores[order])
    # NumPy sorts up to 16 bits by radix.
    order = order[queries[order].astype(np.min_scalar_type(count - 1)).argsort(kind="stable")]
    counts = np.bincount(queries, minlength=count)
    if k is not None:
        order = order[np.arange(len(order)) - (counts.cumsum() - counts).repeat(counts) < k]
        counts = np.minimum(counts, k)
    return Hits(Ragged.from_lengths(counts, rows[order]), scores[order])


def _best_first(rows: Ints, scores: Floats) -> Ints:
    """The order by falling score, then by row."""
    if len(rows) < _FEW_PAIRS:
        return np.lexsort((rows, -scores))
    # One integer key sorts several times faster. Flipping a negative float's low bits makes it sort as an int.
    bits = (0 - scores).view(np.int32)
    return (((bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64) << 32) | rows).argsort()
