"""The two FAISS indexes behind approximate search: how each is built, and how it proposes rows."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import faiss
import numpy as np

from vecsearch.runtime.arrays import Bytes, Floats, Ints
from vecsearch.runtime.openmp import on_this_thread, openmp_team
from vecsearch.runtime.parallel import Progress, spans
from vecsearch.search import planner
from vecsearch.search.job import pair_products
from vecsearch.search.request import Queries, Selection
from vecsearch.store.segment import Store

_LINKS = 32
_BUILD_BREADTH = 100
_ROWS_A_LIST_TO_TRAIN = 48
_TRAINING_ROUNDS = 8
_SECOND_CHOICES = 16
_LEAST_EXACT_COST = 500
"""On a small store the exact engine is cheaper than this, but who builds an index means it to be used."""
_CODES_A_FINALIST = 400
"""At this ratio, rescoring the finalists takes a small part of the time that scanning the codes does."""


class Request(NamedTuple):
    """What to ask FAISS for."""

    rows: int
    parameters: Any
    work: int
    """Roughly in proportion to the time that one query takes."""


class Proposer(ABC):
    """A FAISS index over a store. `breadth` is its one dial: more is slower, and misses less."""

    def __init__(self, store: Store, image: Bytes) -> None:
        """Open the index that `build` serialized. FAISS reads `image` in place where it can."""
        self.image = image
        self._requests: dict[tuple[int, int], Request] = {}
        reader = faiss.ZeroCopyIOReader(faiss.swig_ptr(image), len(image))
        self.index = faiss.read_index(reader, faiss.IO_FLAG_SKIP_STORAGE)
        self.index.referenced_objects = [image, reader]
        if self.index.d != store.dimensions:
            raise ValueError("its width is not that of the vectors")

    @staticmethod
    @abstractmethod
    def build(store: Store, threads: int, progress: Progress) -> Bytes:
        """The serialized index, without the float32 vectors."""

    @abstractmethod
    def costs(self, k: int) -> tuple[int, float]:
        """The least breadth that is worth trying, and the breadth that takes as long as an exact search."""

    @abstractmethod
    def _request(self, breadth: int, wanted: int) -> Request: ...

    def request(self, breadth: int, wanted: int) -> Request:
        """The request that should find the best `wanted` rows."""
        known = self._requests.get((breadth, wanted))
        return known or self._requests.setdefault((breadth, wanted), self._request(breadth, wanted))

    def propose(self, vectors: Floats, request: Request) -> Ints:
        """A line of rows for each vector. It may repeat rows, and is filled up with -1."""
        vectors, shape = np.ascontiguousarray(vectors, np.float32), (len(vectors), request.rows)
        scores, rows, pointer = np.empty(shape, np.float32), np.empty(shape, np.int64), faiss.swig_ptr
        arguments = shape[0], pointer(vectors), shape[1], pointer(scores), pointer(rows), request.parameters
        on_this_thread(self.index.search_c, *arguments)
        return rows


class Graph(Proposer):
    """HNSW. The graph is walked over the store's own vectors, and breadth is `efSearch`."""

    def __init__(self, store: Store, image: Bytes) -> None:
        super().__init__(store, image)
        if not isinstance(self.index, faiss.IndexHNSWFlat) or self.index.ntotal != len(store):
            raise ValueError("it is not a graph of these vectors")
        flat = store.faiss_index
        self.index.own_fields = False
        self.index.storage = flat
        flat.thisown = True  # SWIG takes the assignment for a gift.
        self.index.referenced_objects.append(flat)

    @staticmethod
    def build(store: Store, threads: int, progress: Progress) -> Bytes:
        index = faiss.IndexHNSWFlat(store.dimensions, _LINKS, faiss.METRIC_INNER_PRODUCT)
        index.hnsw.efConstruction = _BUILD_BREADTH
        with openmp_team(threads) as run:
            for start, stop in spans(len(store), max(2**19 // max(store.dimensions, 256), 16)):
                run(index.add, store.unit[start:stop])
                progress(stop, len(store))
        image: Bytes = faiss.serialize_index(index, faiss.IO_FLAG_SKIP_STORAGE)
        return image

    def costs(self, k: int) -> tuple[int, float]:
        return k + 1, max(self.index.ntotal / 300, _LEAST_EXACT_COST + 4 * k)

    def _request(self, breadth: int, wanted: int) -> Request:
        breadth = min(max(breadth, wanted), self.index.ntotal)
        return Request(wanted, faiss.SearchParametersHNSW(efSearch=breadth), breadth)


class Lists(Proposer):
    """Inverted lists of 4-bit fast-scan codes. Each row is in two lists, and breadth is `nprobe`."""

    def __init__(self, store: Store, image: Bytes) -> None:
        super().__init__(store, image)
        if not isinstance(self.index, faiss.IndexIVFPQFastScan) or self.index.ntotal > 2 * len(store):
            raise ValueError("its lists are not of these vectors")

    @staticmethod
    def build(store: Store, threads: int, progress: Progress) -> Bytes:
        rows, width, random = np.flatnonzero(store.norms), store.dimensions, np.random.default_rng(0)
        count = max(1, min(int(3 * len(rows) ** 0.5), len(rows) // _ROWS_A_LIST_TO_TRAIN))
        sample = store.unit[random.permutation(rows)[: count * _ROWS_A_LIST_TO_TRAIN]]
        centres = Store.from_vectors(sample[:count])
        for done in range(_TRAINING_ROUNDS):
            centres = _moved_to_their_means(centres, sample, threads)
            progress(done + 1, 3 * _TRAINING_ROUNDS)

        # The codes describe row - centre, which is smallest with the centres as long as the usual cosine.
        sample = sample[random.integers(len(sample), size=4096)]
        nearest, cosines = _nearest_centres(centres, sample, 1, threads)
        shortened = centres.unit * max(cosines.mean(), np.float32(0.01))
        coarse = faiss.IndexFlatIP(width)
        coarse.add(shortened)
        pieces = width if width % 2 else width // 2
        index = faiss.IndexIVFPQ(coarse, width, count, pieces, 4, faiss.METRIC_INNER_PRODUCT)
        with openmp_team(threads) as run:
            run(index.pq.train, sample - shortened[nearest[:, 0]])
            index.is_trained = True
            for start, stop in spans(len(rows), max(2**22 // max(width, 256), 16)):
                some = rows[start:stop]
                vectors = store.unit[some]
                for lists in _lists_for(centres, vectors, threads):
                    run(index.add_core, len(some), *map(faiss.swig_ptr, (vectors, some, lists)))
                progress(len(rows) + 2 * stop, 3 * len(rows))
            image: Bytes = faiss.serialize_index(run(faiss.IndexIVFPQFastScan, index))
        return image

    def costs(self, k: int) -> tuple[int, float]:
        return 1, max(0.4 * self.index.nlist, _LEAST_EXACT_COST)

    def _request(self, breadth: int, wanted: int) -> Request:
        lists, codes = self.index.nlist, self.index.ntotal
        finalists = 3 * wanted + max(breadth * codes // (lists * _CODES_A_FINALIST), breadth // 2)
        finalists, probes = min(finalists, max(codes, wanted)), min(breadth, lists)
        return Request(finalists, faiss.SearchParametersIVF(nprobe=probes), finalists + probes)


KINDS: dict[str, type[Proposer]] = {"hnsw": Graph, "ivf": Lists}


def _nearest_centres(centres: Store, vectors: Floats, k: int, threads: int) -> tuple[Ints, Floats]:
    hits = planner.search(centres, Queries(vectors), Selection(k), "auto", threads)
    return hits.rows.values.reshape(len(vectors), -1), hits.scores.reshape(len(vectors), -1)


def _moved_to_their_means(centres: Store, vectors: Floats, threads: int) -> Store:
    """One round of spherical k-means. A centre that no vector chose stays where it is."""
    from scipy.sparse import csr_matrix

    nearest = _nearest_centres(centres, vectors, 1, threads)[0][:, 0]
    members = csr_matrix(
        (np.ones(len(vectors), np.float32), (nearest, np.arange(len(vectors)))), (len(centres), len(vectors))
    )
    sums = members @ vectors
    return Store.from_vectors(np.where(sums.any(axis=1, keepdims=True), sums, centres.unit))


def _lists_for(centres: Store, vectors: Floats, threads: int) -> list[Ints]:
    """Each vector's nearest centre, and a second one whose residual points another way.

    A query that misses the first list through the residual then tends to find the second (SOAR, Sun et al.).
    """
    near, cosines = _nearest_centres(centres, vectors, _SECOND_CHOICES, threads)
    first, others = near[:, 0].copy(), near[:, 1:]
    if not others.size:
        return [first]
    between = pair_products(centres.unit, first.repeat(others.shape[1]), centres.unit, others.ravel())
    gap = 1 - cosines[:, :1]
    overlap = gap - cosines[:, 1:] + between.reshape(others.shape)
    loss = overlap**2 / np.maximum(2 * gap, 1e-6) - 2 * cosines[:, 1:]
    return [first, others[np.arange(len(near)), loss.argmin(axis=1)]]
