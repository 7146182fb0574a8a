"""`engine="faiss"`: FAISS's batched k-NN, in place on the floats of the flat index."""

import logging
from collections.abc import Iterator
from functools import cache, partial

import faiss
import numpy as np

from vecsearch.errors import InputError
from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.runtime.blas import misjudged_blas
from vecsearch.runtime.openmp import openmp_team
from vecsearch.runtime.parallel import spans
from vecsearch.search.engines.engine import Pass, Plan, Task
from vecsearch.search.job import LOWEST, Job
from vecsearch.search.ranking import Finalists

log = logging.getLogger(__name__)

_CHUNK = 4096
_MOST_FLOATS, _MOST_RESULTS = 2**25, 2**21
_FIRST_GUESS_WITHOUT_K = 32
_SPARE_ROWS, _MOST_FOR_EXCLUSIONS = 2, 8
_GROWTH = 16


def offers(task: Task) -> Iterator[Plan]:
    """It runs only when asked for. It spreads each call over the threads itself, so to the driver it costs nothing."""
    if not task.linear:
        raise InputError(
            "The faiss engine ranks by one inner product, and this method does not. Use the auto engine."
        )
    warn_of_misjudged_blas()
    yield Plan(lambda job: partial(Flat, threads=task.threads), 0, _CHUNK, products=1 / task.threads)


@cache
def warn_of_misjudged_blas() -> None:
    """Say once if FAISS runs on slow kernels."""
    for message in misjudged_blas("faiss"):
        log.warning("%s", message)


class Flat(Pass):
    """Asks FAISS for a few more rows than k, and asks again for more until no tie at the cut is left out."""

    def __init__(self, job: Job, finalists: Finalists, threads: int) -> None:
        super().__init__(job, finalists)
        self.threads = threads

    def scan(self, start: int, stop: int) -> None:
        job = self.job
        count = job.k or _FIRST_GUESS_WITHOUT_K
        count += min(job.exclusions.longest, _MOST_FOR_EXCLUSIONS) + _SPARE_ROWS
        for span in spans(stop, _MOST_FLOATS // job.segment.dimensions, start):
            self._ask(np.flatnonzero(job.floor < np.inf), count, slice(*span))

    def _ask(self, queries: Ints, count: int, span: slice) -> None:
        job, size = self.job, span.stop - span.start
        count = min(count, size)
        for first, last in spans(len(queries), max(1, _MOST_RESULTS // count)):
            some = queries[first:last]
            scores, places = self._nearest(some, count, span)
            slack = np.broadcast_to(np.float32(job.slack(span)), len(job))[some, None]
            allowed = job.allowed(some[:, None], places)
            if job.k is not None:
                is_kth = allowed & (allowed.cumsum(axis=1) == job.k)
                kth = np.where(is_kth, scores - slack, LOWEST).max(axis=1)
                job.floor[some] = np.maximum(job.floor[some], kth)
            alive = scores + slack >= job.floor[some, None]
            unfinished = alive[:, -1] & (count < size)
            lines, columns = np.nonzero(alive & allowed & ~unfinished[:, None])
            self.finalists.add(some[lines], places[lines, columns])
            self._ask(some[unfinished], count * _GROWTH, span)

    def _nearest(self, queries: Ints, count: int, span: slice) -> tuple[Floats, Ints]:
        frame, probes = self.job.frame, self.job.probes
        rows, vectors = frame.rows(self.job.segment, span), probes.vectors[queries]
        if frame.scales is not None:
            rows = rows * frame.scales[span, None]
        if frame.biases is not None:  # A bias is one more dimension.
            rows = np.column_stack((rows, frame.biases[span]))
            vectors = np.column_stack((vectors, np.ones(len(vectors), np.float32)))
        with openmp_team(self.threads) as run:
            scores, lines = run(faiss.knn, vectors, rows, count, faiss.METRIC_INNER_PRODUCT)
        if probes.offsets is not None:
            scores += probes.offsets[queries, None]
        return scores, np.where(lines < 0, -1, lines + span.start)
