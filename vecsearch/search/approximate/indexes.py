"""The two FAISS indexes behind approximate search: how each is built, and how it proposes rows."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import faiss
import numpy as np

from vecsearch.runtime.arrays import Bytes, Floats, Ints
from vecsearch.runtime.openmp import on_this_thread, openmp_team
from vecsearch.runtime.parallel import Progress, spans
from vecsearch.search.metrics import pair_products
from vecsearch.search.planner import search_segment
from vecsearch.search.request import How, Queries, Request
from vecsearch.store.segment import Segment

_LINKS = 32
_BUILD_BREADTH = 100
_ROWS_A_LIST_TO_TRAIN = 48
_TRAINING_ROUNDS = 8
_SECOND_CHOICES = 16
_LEAST_EXACT_COST = 500
"""On a small segment the exact engine is cheaper than this, but who builds an index means it to be used."""
_CODES_A_FINALIST = 400
"""At this ratio, rescoring the finalists takes a small part of the time that scanning the codes does."""


class Probing(NamedTuple):
    """What to ask FAISS for."""

    rows: int
    parameters: Any
    work: int
    """Roughly in proportion to the time that one query takes."""


class Proposer(ABC):
    """A FAISS index over a segment. `breadth` is its one dial: more is slower, and misses less."""

    def __init__(self, segment: Segment, image: Bytes) -> None:
        """Open the index that `build` serialized. FAISS reads `image` in place where it can."""
        self.image = image
        self._probings: dict[tuple[int, int], Probing] = {}
        reader = faiss.ZeroCopyIOReader(faiss.swig_ptr(image), len(image))
        self.index = faiss.read_index(reader, faiss.IO_FLAG_SKIP_STORAGE)
        self.index.referenced_objects = [image, reader]
        if self.index.d != segment.dimensions:
            raise ValueError("its width is not that of the vectors")

    @staticmethod
    @abstractmethod
    def build(segment: Segment, threads: int, progress: Progress) -> Bytes:
        """The serialized index, without the float32 vectors."""

    @abstractmethod
    def costs(self, k: int) -> tuple[int, float]:
        """The least breadth that is worth trying, and the breadth that takes as long as an exact search."""

    @abstractmethod
    def _probing(self, breadth: int, wanted: int) -> Probing: ...

    def probing(self, breadth: int, wanted: int) -> Probing:
        """What to ask that should find the best `wanted` rows."""
        known = self._probings.get((breadth, wanted))
        return known or self._probings.setdefault((breadth, wanted), self._probing(breadth, wanted))

    def propose(self, vectors: Floats, probing: Probing) -> Ints:
        """A line of rows for each vector. It may repeat rows, and is filled up with -1."""
        vectors, shape = np.ascontiguousarray(vectors, np.float32), (len(vectors), probing.rows)
        scores, rows, pointer = np.empty(shape, np.float32), np.empty(shape, np.int64), faiss.swig_ptr
        arguments = shape[0], pointer(vectors), shape[1], pointer(scores), pointer(rows), probing.parameters
        on_this_thread(self.index.search_c, *arguments)
        return rows


class Graph(Proposer):
    """HNSW. The graph is walked over the segment's own vectors, and breadth is `efSearch`."""

    def __init__(self, segment: Segment, image: Bytes) -> None:
        super().__init__(segment, image)
        if not isinstance(self.index, faiss.IndexHNSWFlat) or self.index.ntotal != len(segment):
            raise ValueError("it is not a graph of these vectors")
        flat = segment.faiss_index
        self.index.own_fields = False
        self.index.storage = flat
        flat.thisown = True  # SWIG takes the assignment for a gift.
        self.index.referenced_objects.append(flat)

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

    def costs(self, k: int) -> tuple[int, float]:
        return k + 1, max(self.index.ntotal / 300, _LEAST_EXACT_COST + 4 * k)

    def _probing(self, breadth: int, wanted: int) -> Probing:
        breadth = min(max(breadth, wanted), self.index.ntotal)
        return Probing(wanted, faiss.SearchParametersHNSW(efSearch=breadth), breadth)


class Lists(Proposer):
    """Inverted lists of 4-bit fast-scan codes. Each row is in two lists, and breadth is `nprobe`."""

    def __init__(self, segment: Segment, image: Bytes) -> None:
        super().__init__(segment, image)
        if not isinstance(self.index, faiss.IndexIVFPQFastScan) or self.index.ntotal > 2 * len(segment):
            raise ValueError("its lists are not of these vectors")

    @staticmethod
    def build(segment: Segment, threads: int, progress: Progress) -> Bytes:
        rows, width, random = np.flatnonzero(segment.norms), segment.dimensions, np.random.default_rng(0)
        count = max(1, min(int(3 * len(rows) ** 0.5), len(rows) // _ROWS_A_LIST_TO_TRAIN))
        sample = segment.rows(random.permutation(rows)[: count * _ROWS_A_LIST_TO_TRAIN])
        centres = Segment.from_vectors(sample[:count])
        for done in range(_TRAINING_ROUNDS):
            centres = _moved_to_their_means(centres, sample, threads)
            progress(done + 1, 3 * _TRAINING_ROUNDS)

        # The codes describe row - centre, which is smallest with the centres as long as the usual cosine.
        sample = sample[random.integers(len(sample), size=4096)]
        nearest, cosines = _nearest_centres(centres, sample, 1, threads)
        shortened = centres.floats * max(cosines.mean(), np.float32(0.01))
        coarse = faiss.IndexFlatIP(width)
        coarse.add(shortened)
        pieces = width if width % 2 else width // 2
        index = faiss.IndexIVFPQ(coarse, width, count, pieces, 4, faiss.METRIC_INNER_PRODUCT)
        with openmp_team(threads) as run:
            run(index.pq.train, sample - shortened[nearest[:, 0]])
            index.is_trained = True
            for start, stop in spans(len(rows), max(2**22 // max(width, 256), 16)):
                some = rows[start:stop]
                vectors = segment.rows(some)
                for lists in _lists_for(centres, vectors, threads):
                    run(index.add_core, len(some), *map(faiss.swig_ptr, (vectors, some, lists)))
                progress(len(rows) + 2 * stop, 3 * len(rows))
            image: Bytes = faiss.serialize_index(run(faiss.IndexIVFPQFastScan, index))
        return image

    def costs(self, k: int) -> tuple[int, float]:
        return 1, max(0.4 * self.index.nlist, _LEAST_EXACT_COST)

    def _probing(self, breadth: int, wanted: int) -> Probing:
        lists, codes = self.index.nlist, self.index.ntotal
        finalists = 3 * wanted + max(breadth * codes // (lists * _CODES_A_FINALIST), breadth // 2)
        finalists, probes = min(finalists, max(codes, wanted)), min(breadth, lists)
        return Probing(finalists, faiss.SearchParametersIVF(nprobe=probes), finalists + probes)


KINDS: dict[str, type[Proposer]] = {"hnsw": Graph, "ivf": Lists}


def _nearest_centres(centres: Segment, vectors: Floats, k: int, threads: int) -> tuple[Ints, Floats]:
    hits = search_segment(centres, Request(Queries(vectors), k), How(threads=threads))
    return hits.rows.values.reshape(len(vectors), -1), hits.scores.reshape(len(vectors), -1)


def _moved_to_their_means(centres: Segment, vectors: Floats, threads: int) -> Segment:
    """One round of spherical k-means. A centre that no vector chose stays where it is.

    For 343,000 x 300, all rounds take 1.3 s this way. FAISS's k-means takes 8.0 s, or 2.1 s with its BLAS set right.
    """
    from scipy.sparse import csr_matrix

    nearest = _nearest_centres(centres, vectors, 1, threads)[0][:, 0]
    members = csr_matrix(
        (np.ones(len(vectors), np.float32), (nearest, np.arange(len(vectors)))), (len(centres), len(vectors))
    )
    sums = members @ vectors
    return Segment.from_vectors(np.where(sums.any(axis=1, keepdims=True), sums, centres.floats))


def _lists_for(centres: Segment, vectors: Floats, threads: int) -> list[Ints]:
    """Each vector's nearest centre, and a second one whose residual points another way.

    A query that misses the first list through the residual then tends to find the second (SOAR, Sun et al.).
    """
    near, cosines = _nearest_centres(centres, vectors, _SECOND_CHOICES, threads)
    first, others = near[:, 0].copy(), near[:, 1:]
    if not others.size:
        return [first]
    between = pair_products(centres.floats, first.repeat(others.shape[1]), centres.floats, others.ravel())
    gap = 1 - cosines[:, :1]
    overlap = gap - cosines[:, 1:] + between.reshape(others.shape)
    loss = overlap**2 / np.maximum(2 * gap, 1e-6) - 2 * cosines[:, 1:]
    return [first, others[np.arange(len(near)), loss.argmin(axis=1)]]
