"""`engine="faiss"`: batched k-NN on the FAISS index."""

import logging
from functools import cache, partial

import faiss
import numpy as np

from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.runtime.blas import misjudged_blas
from vecsearch.runtime.openmp import openmp_team
from vecsearch.search.engines.engine import Engine
from vecsearch.search.job import LOWEST, Job
from vecsearch.search.ranking import Finalists

log = logging.getLogger(__name__)

_MOST_RESULTS = 2**21


@cache
def warn_of_misjudged_blas() -> None:
    """Say once if FAISS runs on slow kernels."""
    for message in misjudged_blas("faiss"):
        log.warning("%s", message)


class Flat(Engine):
    """Asks FAISS for a few more rows than k, and asks again for more until no tie at the cut is left out."""

    def __init__(self, job: Job, finalists: Finalists, threads: int) -> None:
        super().__init__(job, finalists)
        self.threads = threads

    def scan(self, start: int, stop: int) -> None:
        job = self.job
        spare = min(int(job.exclusions.lengths.max()), 8) + 2
        self._ask(np.flatnonzero(job.floor < np.inf), (job.k or 32) + spare, start, stop)

    def _ask(self, queries: Ints, count: int, start: int, stop: int) -> None:
        job, slack = self.job, self.job.slack(start, stop)
        count = min(count, stop - start)
        step = max(1, _MOST_RESULTS // count)
        for some in (queries[first : first + step] for first in range(0, len(queries), step)):
            scores, rows = self._nearest(job.vectors[some], count, start, stop)
            allowed = job.allowed(some[:, None], rows)
            if job.k is not None:
                kth = np.where(allowed & (allowed.cumsum(axis=1) == job.k), scores - slack, LOWEST).max(
                    axis=1
                )
                job.floor[some] = np.maximum(job.floor[some], kth)
            alive = scores + slack >= job.floor[some, None]
            unfinished = alive[:, -1] & (count < stop - start)
            lines, columns = np.nonzero(alive & allowed & ~unfinished[:, None])
            self.finalists.add(some[lines], rows[lines, columns])
            self._ask(some[unfinished], count * 16, start, stop)

    def _nearest(self, vectors: Floats, count: int, start: int, stop: int) -> tuple[Floats, Ints]:
        store, rows = self.job.store, self.job.store.rows(slice(start, stop))
        with openmp_team(self.threads) as run:
            # For batches too small for BLAS, a selector would also cost FAISS its other fast path.
            if not self.job.by_dot and vectors.size >= faiss.cvar.distance_compute_blas_threshold:
                within = faiss.SearchParameters(sel=faiss.IDSelectorRange(start, stop))
                scores, ids = run(partial(store.faiss_index.search, params=within), vectors, count)
                return scores, ids
            if self.job.by_dot:
                rows = rows * store.norms[start:stop, None]
            scores, ids = run(faiss.knn, vectors, rows, count, faiss.METRIC_INNER_PRODUCT)
        return scores, np.where(ids < 0, -1, ids + start)
