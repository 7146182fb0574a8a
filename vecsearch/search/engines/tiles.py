"""The engines that need no compiling: float32 scores, a tile of rows x queries at a time, in NumPy."""

import numpy as np
import numpy.typing as npt

from vecsearch.runtime.arrays import Floats, Ints, Mask
from vecsearch.runtime.blas import single_threaded_blas, threaded_blas
from vecsearch.runtime.caching import cached_property
from vecsearch.runtime.parallel import spans
from vecsearch.search.engines.engine import Engine
from vecsearch.search.job import LOWEST, Job
from vecsearch.search.ranking import Finalists, best_for_one, best_of
from vecsearch.search.request import Hits
from vecsearch.search.rounding import ULP, blas_error, nearly_one, scorer_error

_TILE_SCORES = 2**18
_BLAS_THREADING = 2**18 + 2**17
"""Multiply-adds below which BLAS stays on one thread by itself."""

Pairs = tuple[Ints, Ints]


def search_small(job: Job, all_threads: bool) -> Hits:
    """A job that fits one tile, in as few NumPy calls as it takes."""
    rows, slack = job.store.rows(slice(job.stop)), 0.0
    work = rows.size * len(job)
    if job.linear and work > 2**16:
        product = rows.dot if all_threads or work < _BLAS_THREADING else single_threaded_blas(rows.dot)
        with threaded_blas:
            scores = product(job.vectors.T.copy())
        scores, slack = job.masked(scores, 0), job.slack(0, job.stop)
    else:
        scores = job.score_all(0, job.stop)
    if len(job) == 1:
        return _search_one(job, scores[:, 0], slack)
    if job.k is not None:
        _raise_floors(job, job.k, scores, slack)
    found, queries = _places(scores >= np.maximum(job.floor - slack, LOWEST))
    finalists = Finalists(job)
    finalists.add(queries, found)
    return best_of([finalists])


def _search_one(job: Job, scores: Floats, slack: float) -> Hits:
    floor = cut = float(job.floor[0])
    if job.k is not None:
        ordered = scores.copy()
        ordered.partition(-job.k)
        cut = max(floor, float(ordered[-job.k]) - slack)
    found = (scores >= max(cut - slack, LOWEST)).nonzero()[0]
    if not slack:
        return best_for_one(found, scores[found], job.k)
    hits = best_for_one(found, job.score(np.zeros(len(found), np.int64), found), job.k)
    return hits if floor == LOWEST else hits.only(hits.scores >= floor)


def _raise_floors(job: Job, k: int, scores: Floats, slack: float | Floats) -> None:
    """Raise each floor to a score that k of these rows reach. Each score lies within `slack` of its final one."""
    if k == 1:
        kth = scores.max(axis=0)
    else:
        # Selecting is slow, so do it among the maxima of 8k groups, which nearly always hold the best k.
        depth = len(scores) // (8 * k)
        if depth > 1:
            scores = scores[: depth * 8 * k].reshape(depth, 8 * k, -1).max(axis=0)
        ordered = scores.T.copy()
        ordered.partition(-k)
        kth = ordered[:, -k]
    np.maximum(job.floor, kth - slack, out=job.floor)


def _places(alive: Mask) -> Pairs:
    """`np.nonzero`, several times faster."""
    if alive.flags.c_contiguous:
        return np.divmod(alive.ravel().nonzero()[0], alive.shape[1])
    queries, rows = np.divmod(alive.T.ravel().nonzero()[0], len(alive))
    return rows, queries


def _survivors(job: Job, scores: Floats, floor: Floats, slack: float | Floats) -> Pairs:
    """The (row, query) places of the scores that could reach `floor`."""
    with np.errstate(over="ignore"):
        alive = scores >= np.maximum(floor - slack, LOWEST)
        if job.k and np.count_nonzero(alive) > len(job) * (2 * job.k + len(scores) // 64):
            _raise_floors(job, job.k, scores, slack)
            alive &= scores >= job.floor - slack
    return _places(alive)


class Exhaustive(Engine):
    """Gives every pair its final score. For a few queries, any formula, and rows that all but tie."""

    def scan(self, start: int, stop: int) -> None:
        job = self.job
        for first, last in spans(stop, max(_TILE_SCORES // 4 // max(len(job), len(job.vectors)), 64), start):
            scores = job.score_all(first, last)
            rows, queries = _survivors(job, scores, np.maximum(job.floor, self.finalists.bar), 0)
            self.finalists.add(queries, rows + first, scores[rows, queries])


class Tiles(Engine):
    """Screens `Formula.SUM` with BLAS products, which are within rounding of the final scores.

    Where that lets a crowd through, it bans surplus copies of a row and measures rows from a common centre.
    Rows that differ only by rounding must all be scored.
    """

    _crowded = False
    _hopeless = 0

    def scan(self, start: int, stop: int) -> None:
        job = self.job
        height = max(min(_TILE_SCORES // len(job), 8192), 256, 8 * (job.k or 0))
        for first, last in spans(stop, height, start):
            if self._hopeless % 16:  # Now and then, see whether screening has begun to pay again.
                self._hopeless += 1
                Exhaustive(job, self.finalists).scan(first, last)
                continue
            rows, queries = self._screen(first, last)
            crowd = len(job) * (3 * (job.k or height) + (last - first) // 32)
            if len(rows) > crowd and not self._crowded:
                self._crowded = True
                job.ban_copies()
                rows, queries = self._screen(first, last)
            if len(rows) > max(crowd, len(job) * (last - first) * 0.4):
                self._hopeless += self.finalists.settled
                Exhaustive(job, self.finalists).scan(first, last)
                self.finalists.settle()
            else:
                self.finalists.add(queries, rows + first)

    @cached_property
    def _columns(self) -> Floats:
        return np.ascontiguousarray(self.job.vectors.T)

    @cached_property
    def _wide_vectors(self) -> npt.NDArray[np.float64]:
        return self.job.vectors.astype(np.float64)

    @cached_property
    def _analogies(self) -> tuple[Ints, Ints, Ints, Floats] | None:
        """The lines of b, a and c and one over the sum's length, if the queries share enough words to pay."""
        queries, lengths = self.job.queries, self.job.lengths
        if lengths is None or not queries.fit_table or 2 * len(queries.basis) > len(queries):
            return None
        return *queries.analogy_terms(), np.reciprocal(np.maximum(lengths, np.float32(1e-30)))

    def _screen(self, start: int, stop: int) -> Pairs:
        job, width = self.job, self.job.store.dimensions
        rows, error = job.store.rows(slice(start, stop)), blas_error(width)
        spread: float | Floats = 1.0
        final_error = error
        if self._crowded and len(job) >= 32 and (rows[::16] @ rows[0]).min() > 0.99:
            # BLAS errs in proportion to the lengths that it multiplies, and these offsets are short.
            offsets = rows - rows[0]
            scores = offsets @ self._columns
            scores += (self._wide_vectors @ rows[0].astype(np.float64)).astype(np.float32)
            error = error * float(np.vecdot(offsets, offsets).max()) ** 0.5 + 4 * ULP
            if scores.max() < nearly_one(width) - final_error:
                final_error = scorer_error(width)
        elif self._analogies is not None and not self._crowded:
            b, a, c, factors = self._analogies
            table = job.queries.basis @ rows.T
            scores = table.take(b, axis=0)
            scores -= table.take(a, axis=0)
            scores += table.take(c, axis=0)
            scores *= factors[:, None]
            scores, spread = scores.T, 3 * factors
        else:
            scores = rows @ self._columns
        slack = np.asarray((error * spread + final_error) * job.largest_norm(start, stop), np.float32)
        return _survivors(job, job.masked(scores, start), job.floor, slack)
