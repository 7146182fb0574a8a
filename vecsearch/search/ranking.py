"""The last step of every engine: score the pairs that might be in the result, and rank them."""

from collections.abc import Sequence

import numpy as np

from vecsearch.runtime.arrays import Floats, Ints, Ragged
from vecsearch.search.job import LOWEST, Job
from vecsearch.search.request import Hits


class Finalists:
    """The pairs that one thread has found for a job. It never holds many more than the result needs."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self._parts: list[tuple[Ints, Ints, Floats]] = []
        self._held = 0
        self.settled = False
        self.bar = np.empty(len(job), np.float32)
        """The least score with which a row later than those offered so far can get in. It must beat ties."""
        self.bar.fill(LOWEST)

    def add(self, queries: Ints, rows: Ints, scores: Floats | None = None) -> None:
        """Offer allowed pairs, each once. `scores` are given only if they are the job's final ones."""
        job = self.job
        if scores is None:
            scores = job.score(queries, rows)
        keep = (scores >= job.floor[queries]).nonzero()[0]
        self._parts.append((queries[keep], rows[keep], scores[keep]))
        self._held += len(keep)
        if job.k is not None and self._held > 2 * job.k * len(job) + 512:
            self.settle()

    def settle(self) -> None:
        """Keep each query's best k, and raise its floor to the k-th score."""
        job, hits = self.job, best_of([self])
        self._parts, self._held = [(hits.rows.owners, hits.rows.values, hits.scores)], len(hits.scores)
        full = (hits.rows.lengths == job.k).nonzero()[0]
        kth = hits.scores[hits.rows.offsets[full + 1] - 1]
        job.floor[full], self.bar[full] = (
            np.maximum(job.floor[full], kth),
            np.nextafter(kth, np.float32(np.inf)),
        )
        self.settled = True


def best_of(found: Sequence[Finalists]) -> Hits:
    """Each query's best k among the finalists of one job. Ties go to the earlier row."""
    job = found[0].job
    parts = [part for finalists in found for part in finalists._parts]
    if not parts:
        return Hits.none(len(job))
    queries, rows, scores = parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))
    if len(job) == 1:
        return best_for_one(rows, scores, job.k)
    order = _best_first(rows, scores)
    # A job has at most 65,536 queries, and NumPy sorts 16 bits by radix.
    order = order[queries[order].astype(np.uint16).argsort(kind="stable")]
    counts = np.bincount(queries, minlength=len(job))
    if job.k is not None and counts.min() >= job.k:
        order = order[((counts.cumsum() - counts)[:, None] + np.arange(job.k)).ravel()]
        return Hits(Ragged(np.arange(0, len(order) + 1, job.k), rows[order]), scores[order])
    if job.k is not None:
        order = order[np.arange(len(order)) - (counts.cumsum() - counts).repeat(counts) < job.k]
        counts = np.minimum(counts, job.k)
    return Hits(Ragged.from_lengths(counts, rows[order]), scores[order])


def best_for_one(rows: Ints, scores: Floats, k: int | None) -> Hits:
    """`best_of` for a single query."""
    order = _best_first(rows, scores)[:k]
    return Hits(Ragged(np.array((0, len(order))), rows[order]), scores[order])


def _best_first(rows: Ints, scores: Floats) -> Ints:
    """The order by falling score, then by row."""
    if len(rows) < 200:
        return np.lexsort((rows, -scores))
    # One integer key sorts several times faster. Flipping a negative float's low bits makes it sort as an int.
    bits = (0 - scores).view(np.int32)
    return (((bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64) << 32) | rows).argsort()
