"""The engines that need no compiling: float32 scores, a tile at a time, in NumPy."""

import numpy as np

from vecsearch.arrays import Floats, Ints
from vecsearch.parallel import spans
from vecsearch.search.engine import Engine
from vecsearch.search.finalists import best_for_one
from vecsearch.search.job import Job
from vecsearch.search.queries import Hits

_TILE_SCORES = 2**18
_CACHED_FLOATS = 2**16


def _raise_floor(job: Job, scores: Floats, slack: np.float32 | int) -> None:
    """Raise each floor to the k-th best of `scores`, which lie within `slack` of the final ones."""
    if job.k is not None and job.k <= scores.shape[1]:
        kth = scores.max(axis=1) if job.k == 1 else np.partition(scores, -job.k)[:, -job.k]
        np.maximum(job.floor, kth - slack, out=job.floor)


def survivors(job: Job, scores: Floats, slack: np.float32 | int = 0) -> Ints:
    """The flat places of the scores that could reach their query's floor."""
    with np.errstate(over="ignore"):
        alive = scores >= np.maximum(job.floor - slack, np.finfo(np.float32).min)[:, None]
        if job.k is not None and np.count_nonzero(alive) > len(job) * (2 * job.k + scores.shape[1] // 64):
            _raise_floor(job, scores, slack)
            alive = scores >= np.maximum(job.floor - slack, np.finfo(np.float32).min)[:, None]
    return np.flatnonzero(alive)


def search_one(job: Job) -> Hits:
    """A single query over a small store, in as few NumPy calls as it takes."""
    scores = job.score_all(0, job.stop)[0]
    floor = job.floor[0]
    if job.k is not None:
        ordered = scores.copy()
        ordered.partition(-job.k)
        floor = max(floor, ordered[-job.k])
    rows = (scores >= floor).nonzero()[0]
    return best_for_one(rows, scores[rows], job.k)


class Exhaustive(Engine):
    """Gives every pair its final score. For a few queries, any formula, and rows that all but tie."""

    def scan(self, start: int, stop: int) -> None:
        job = self.job
        height = _TILE_SCORES // max(len(job), len(job.vectors))
        if len(job.vectors) > 1:  # Later queries should find the rows in cache.
            height = min(height, _CACHED_FLOATS * (1 if len(job.vectors) > 8 else 4) // job.store.dimensions)
        for first, last in spans(stop, max(height, 16), start):
            scores = job.score_all(first, last)
            places = survivors(job, scores)
            queries, rows = np.divmod(places, last - first)
            self.finalists.add(queries, rows + first, scores.take(places))


class Tiles(Engine):
    """Screens `Formula.SUM` with BLAS products, which are within rounding of the final scores."""

    def scan(self, start: int, stop: int) -> None:
        job = self.job
        height = max(_TILE_SCORES // len(job), 512, 8 * (job.k or 0))
        for first, last in spans(stop, height, start):
            scores = job.masked(job.vectors @ job.store.unit[first:last].T, first)
            places = survivors(job, scores, job.slack(first, last))
            if len(places) > scores.size // 3 + 2 * (job.k or 0) * len(job):
                Exhaustive(job, self.finalists).scan(first, last)
            else:
                queries, rows = np.divmod(places, last - first)
                self.finalists.add(queries, rows + first)
