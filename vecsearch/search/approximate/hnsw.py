"""`engine="hnsw"`: FAISS's graph, walked over the segment's own vectors. Its breadth is `efSearch`."""

from functools import partial
from math import ceil, inf, sqrt
from typing import Any, NamedTuple

import faiss
import numpy as np
import numpy.typing as npt

from vecsearch.runtime.arrays import Bytes, Floats, Ints, Ragged
from vecsearch.runtime.openmp import on_this_thread, openmp_team
from vecsearch.runtime.parallel import Progress, spans
from vecsearch.search.approximate.proposer import NONE_DOUBTFUL, Proposed, Proposer, Route, in_chunks
from vecsearch.search.approximate.tuning import (
    NO_CUT,
    Doubles,
    Sample,
    Setting,
    assured,
    last_scores,
)
from vecsearch.search.job import LOWEST, Job
from vecsearch.search.metrics import Metric
from vecsearch.search.ranking import rank
from vecsearch.search.request import How, Request
from vecsearch.search.result import Hits
from vecsearch.store.segment import Segment

_LINKS, _BUILD_BREADTH = 32, 100
_ROWS_A_BREADTH, _LEAST_EXACT_COST = 300, 500
"""An exact search costs as much as a breadth of the rows over the first. On a small segment it is cheaper than the
second, but who builds an index means it to be used."""
_MOST_WANTED = 4000
_SPARE_UNDER_A_FILTER = 1.5
_CHUNK_QUERIES, _CHUNK_WORK = 512, 2**18
"""Queries, and queries x breadth, in one FAISS call, so that Ctrl-C is noticed soon."""
_WIDENING, _CUTS = 1.35, 200
_QUERIES_A_BAND = 400
"""The recall must also hold among so many with like scores, or easy queries would make up for hard ones."""


class _Trial(NamedTuple):
    """For each query of a sample, what the graph alone gave at some breadth."""

    recalls: Doubles
    last_scores: Floats

    def lowest_cut(self, target: float, least: float) -> float:
        """The lowest cut, from `least` up, that assures `target`, and meets it in each band of like scores."""
        order, places = self.last_scores.argsort(), np.linspace(0, len(self.recalls) - 1, _CUTS, dtype=int)
        cuts: npt.NDArray[Any] = np.maximum(np.append(least, self.last_scores[order[places]]), least)
        recalls = np.where(self.last_scores <= cuts[:, None], 1, self.recalls)[:, order]
        bands = np.array_split(recalls, max(len(order) // _QUERIES_A_BAND, 1), axis=1)
        lowest = np.min([assured(recalls), *(band.mean(axis=1) for band in bands)], axis=0)
        return float(cuts[(lowest >= target).argmax()])


class Graph(Proposer):
    version = 1

    def __init__(self, segment: Segment, metric: Metric, image: Bytes) -> None:
        super().__init__(segment, metric, image)
        reader = faiss.ZeroCopyIOReader(faiss.swig_ptr(image), len(image))
        self.index = index = faiss.read_index(reader, faiss.IO_FLAG_SKIP_STORAGE)
        if not isinstance(index, faiss.IndexHNSWFlat) or (index.ntotal, index.d) != segment.floats.shape:
            raise ValueError("it is not a graph of these vectors")
        flat = segment.faiss_index
        index.own_fields, index.storage = False, flat
        flat.thisown = True  # SWIG takes the assignment for a gift.
        index.referenced_objects = [image, reader, flat]
        self._parameters: dict[int, Any] = {}

    @staticmethod
    def build(segment: Segment, threads: int, progress: Progress) -> Bytes:
        index = faiss.IndexHNSWFlat(segment.dimensions, _LINKS, faiss.METRIC_INNER_PRODUCT)
        index.hnsw.efConstruction = _BUILD_BREADTH
        with openmp_team(threads) as run:
            for start, stop in spans(len(segment), max(2**19 // max(segment.dimensions, 256), 16)):
                run(index.add, segment.rows(slice(start, stop)))
                progress(stop, len(segment))
        image: Bytes = faiss.serialize_index(index, faiss.IO_FLAG_SKIP_STORAGE)
        return image

    def tuned(self, segment: Segment, samples: list[Sample], target: float, threads: int) -> Setting | None:
        """Widen until that alone costs more than the best so far. The first two samples decide what is cheapest."""
        k = samples[0].request.k or 0
        breadth, exact_cost = k + 1, max(len(segment) / _ROWS_A_BREADTH, _LEAST_EXACT_COST + 4 * k)
        best, least = None, inf
        while breadth < least:
            trials, cut, cost = [], NO_CUT, inf
            for sample in samples:
                hits = self.propose(segment, sample.request, Setting(breadth), k, How(threads=threads)).hits
                trials.append(_Trial(sample.recalls(hits), last_scores(hits)))
                cut = trials[-1].lowest_cut(target, cut)
                shares = sum(float((trial.last_scores <= cut).mean()) for trial in trials[:2])
                if (cost := breadth + exact_cost * shares / len(samples[:2])) >= least:
                    break
            if cost < least:
                best, least = Setting(breadth, cut), cost
            breadth = ceil(breadth * _WIDENING)
        return best

    def route(
        self, segment: Segment, request: Request, setting: Setting, tuned_k: int, how: How
    ) -> Route | None:
        size, count, k = len(segment), len(request.queries), request.k or 0
        allowed, excluded = request.filter.allowed_rows(), request.filter.excluded
        # So many of the best rows of all that enough of them should be allowed.
        thinning = 1 if allowed == size else _SPARE_UNDER_A_FILTER * size / max(allowed, 1)
        wanted = ceil(max(k, tuned_k) * thinning)
        breadth = ceil(setting.breadth * sqrt(wanted / tuned_k))
        wanted += 0 if excluded is None else excluded.longest
        if wanted > min(allowed, _MOST_WANTED) or 2 * allowed < size:
            return None
        breadth, cut = min(max(breadth, wanted), size), np.float32(setting.cut)
        if count > 1 or request.floor is not None or request.filter.before is not None or how.progress:
            many = partial(self._for_many, segment, wanted, breadth, tuned_k, cut)
            return partial(in_chunks, many, most=min(_CHUNK_QUERIES, _CHUNK_WORK // breadth), how=how)
        return partial(self._for_one, segment, wanted, breadth, tuned_k, cut)

    def _walk(self, vectors: Floats, wanted: int, breadth: int) -> Ints:
        """A line of rows for each vector, filled up with -1."""
        if (parameters := self._parameters.get(breadth)) is None:
            parameters = self._parameters[breadth] = faiss.SearchParametersHNSW(efSearch=breadth)
        vectors, shape = np.ascontiguousarray(vectors, np.float32), (len(vectors), wanted)
        scores, rows, pointer = np.empty(shape, np.float32), np.empty(shape, np.int64), faiss.swig_ptr
        arguments = len(vectors), pointer(vectors), wanted, pointer(scores), pointer(rows), parameters
        on_this_thread(self.index.search_c, *arguments)
        return rows

    def _for_one(
        self, segment: Segment, wanted: int, breadth: int, tuned_k: int, cut: np.float32, request: Request
    ) -> Proposed:
        """Sets take 20 us less than the arrays of a batch."""
        job, k = Job(segment, request), request.k or 0
        proposed = set(self._walk(job.vectors, wanted, breadth)[0].tolist())
        proposed.difference_update(() if job.excluded is None else job.excluded.values.tolist())
        rows = np.array([row for row in proposed if 0 <= row < job.stop], np.int64)
        rows = rows if job.banned is None else rows[~job.banned[rows]]
        scores = job.score(np.zeros(len(rows), np.int64), rows)
        order = np.lexsort((rows, -scores))
        if len(rows) < max(k, tuned_k) or scores[order[tuned_k - 1]] <= cut:
            return Proposed.nothing(1)
        return Proposed(Hits(Ragged(np.array((0, k)), rows[order[:k]]), scores[order[:k]]), NONE_DOUBTFUL)

    def _for_many(
        self, segment: Segment, wanted: int, breadth: int, tuned_k: int, cut: np.float32, request: Request
    ) -> Proposed:
        job, k = Job(segment, request), request.k or 0
        rows = self._walk(job.vectors, wanted, breadth)
        allowed, scores = (
            job.allowed(np.arange(len(job))[:, None], rows),
            np.full(rows.shape, -np.inf, np.float32),
        )
        scores[allowed] = job.score(allowed.nonzero()[0], rows[allowed])
        ordered = np.sort(scores, axis=1)
        sure = (ordered[:, -tuned_k] > cut) & (ordered[:, -k] > LOWEST)
        kept = scores >= np.maximum(job.floor, ordered[:, -k])[:, None]
        return Proposed(
            rank([(kept.nonzero()[0], rows[kept], scores[kept])], len(job), k), (~sure).nonzero()[0]
        )
