"""The exact peers, each at its best. All return a matrix of rows.

`own` gives each query's own rows (queries x any number), which are left out of its answer.
"""

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import faiss
import numpy as np

from vecsearch.benchmark.contests import Contestant
from vecsearch.benchmark.searchers import Search, Searcher, UnfitError
from vecsearch.index.gensim_calls import keyed_vectors
from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.runtime.parallel import spans

HAS_GENSIM = find_spec("gensim") is not None
FAISS_SAMPLE = 4096
"""The most queries that FAISS is timed on."""

_FAISS_BATCHES = (1024, 4096)
_FAISS_DIRECT_QUERIES = 32
_NUMPY_ONE_BY_ONE = 4
_NUMPY_SCORES = 2**26
_GENSIM_SAMPLE_PRODUCTS = 2**30
_USEARCH_SAMPLE = 64


def without_own(ids: Ints, own: Ints, k: int) -> Ints:
    """The first k of each line of `ids` that are not in that line of `own`."""
    if not own.size:
        return ids
    is_own = (ids[:, :, None] == own[:, None, :]).any(axis=2)
    return np.take_along_axis(ids, is_own.argsort(axis=1, kind="stable")[:, :k], axis=1)


def analogy_vectors(unit: Floats, triples: Ints) -> Floats:
    """b - a + c for each line (a, b, c) of rows."""
    return unit[triples[:, 1]] - unit[triples[:, 0]] + unit[triples[:, 2]]


def faiss_metric(metric: str) -> int:
    return int(faiss.METRIC_L2 if metric == "l2" else faiss.METRIC_INNER_PRODUCT)


def faiss_size(index: Any) -> int:
    sizes: list[int] = []

    def count(piece: bytes) -> int:
        sizes.append(len(piece))
        return len(piece)

    faiss.write_index(index, faiss.PyCallbackIOWriter(count))
    return sum(sizes)


def faiss_ways(index: Any, batch: int, k: int) -> dict[str, Search]:
    """The settings among which a flat index's best lies, for `batch` queries a call."""

    def search(most: int, blas: bool, queries: Floats) -> Ints:
        usual = faiss.cvar.distance_compute_blas_threshold
        faiss.cvar.distance_compute_blas_threshold = 0 if blas else 2**31 - 1
        try:
            return np.concatenate([index.search(queries[a:b], k)[1] for a, b in spans(len(queries), most)])
        finally:
            faiss.cvar.distance_compute_blas_threshold = usual

    if batch == 1:
        return {"": lambda queries: index.search(queries, k)[1]}
    if batch <= _FAISS_DIRECT_QUERIES:
        return {"with BLAS": partial(search, batch, True), "without BLAS": partial(search, batch, False)}
    sizes = {min(most, batch) for most in _FAISS_BATCHES}
    return {f"{most:,} at a time" * (len(sizes) > 1): partial(search, most, True) for most in sizes}


def leaving_out(ways: dict[str, Search], queries: Floats, k: int, own: Ints) -> list[Contestant]:
    """Searches with room for the queries' own rows, as contestants that answer a slice of `queries`."""

    def ask(search: Search, some: slice) -> Ints:
        return without_own(search(queries[some]), own[some], k)

    return [partial(ask, search) for search in ways.values()]


def faiss_variants(
    index: Any, queries: Floats, k: int, own: Ints, batch: int | None = None
) -> list[Contestant]:
    """For `batch` queries a call, by default all."""
    return leaving_out(faiss_ways(index, batch or len(queries), k + own.shape[1]), queries, k, own)


def numpy_sample(unit: Floats) -> int:
    """The queries that NumPy is timed on: as many as give 256 MB of scores."""
    return max(_NUMPY_SCORES // len(unit), 16)


def gensim_sample(unit: Floats) -> int:
    """The queries that gensim is timed on."""
    return min(max(_GENSIM_SAMPLE_PRODUCTS // unit.size, 4), 500)


def numpy_search(rows: Floats, queries: Floats, k: int, own: Ints | None = None, bias: Any = None) -> Ints:
    """A matrix product and a partition. `bias` is added to each row's scores."""
    scores, found = queries @ rows.T, np.empty((len(queries), k), np.int64)
    if bias is not None:
        scores += bias
    if own is not None:
        np.put_along_axis(scores, own, -np.inf, axis=1)
    for line, out in zip(scores, found, strict=True):
        best = line.argmax(keepdims=True) if k == 1 else line.argpartition(-k)[-k:]
        out[:] = best[(-line[best]).argsort()]
    return found


def numpy_table_analogies(unit: Floats, triples: Ints) -> Ints:
    """One product of the distinct words with the vocabulary, then a subtract, add and argmax a question."""
    distinct, terms = np.unique(triples, return_inverse=True)
    table = unit[distinct] @ unit.T
    scores = np.empty(len(unit), np.float32)
    found = np.empty((len(triples), 1), np.int64)
    lines: Any = terms.reshape(triples.shape).tolist()
    for (a, b, c), own, out in zip(lines, triples, found, strict=True):
        np.subtract(table[b], table[a], out=scores)
        scores += table[c]
        scores[own] = -np.inf
        out[0] = scores.argmax()
    return found


def gensim_vectors(words: Sequence[str], unit: Floats) -> Any:
    """`KeyedVectors` over the same matrix, with its norms computed."""
    vectors = keyed_vectors(words, unit)
    vectors.norms = unit.any(axis=1) + np.float32(1e-30)
    return vectors


def gensim_search(vectors: Any, terms: Sequence[tuple[Any, Any]], k: int) -> Ints:
    """`most_similar` in a loop, for each (positive, negative) of `terms`."""
    found = [vectors.most_similar(positive, negative, topn=k) for positive, negative in terms]
    return np.array([[vectors.key_to_index[word] for word, _ in answer] for answer in found])


def usearch_metric(metric: str) -> Any:
    from usearch.index import MetricKind

    return MetricKind.L2sq if metric == "l2" else MetricKind.IP


class FaissFlat(Searcher):
    name, package = "FAISS", "faiss"

    def build(self) -> Any:
        index = faiss.IndexFlat(self.work.rows.shape[1], faiss_metric(self.work.metric))
        index.add(self.work.rows)
        return index

    def ways(self, batch: int, recall: float | None = None) -> dict[str, Search]:
        return faiss_ways(self.index, batch, self.work.k)


class Numpy(Searcher):
    """The nearest row by L2 has the largest product less half its squared length."""

    name = "NumPy"

    def build(self) -> Any:
        return -np.vecdot(self.work.rows, self.work.rows) / 2 if self.work.metric == "l2" else None

    def ways(self, batch: int, recall: float | None = None) -> dict[str, Search]:
        search = partial(numpy_search, self.work.rows, k=self.work.k, bias=self.index)
        if 1 < batch <= _NUMPY_ONE_BY_ONE:
            return {
                "": search,
                "one by one": lambda queries: np.vstack([search(one[None]) for one in queries]),
            }
        return {"": search}

    def sample(self) -> int:
        return numpy_sample(self.work.rows)


class ScikitLearn(Searcher):
    """Brute force. Unit rows rank by L2 as by the cosine, and its Euclidean search is the faster one."""

    name, package = "scikit-learn", "sklearn"

    def load(self) -> None:
        import_module("sklearn.neighbors")

    def build(self) -> Any:
        from sklearn.neighbors import NearestNeighbors

        if self.work.metric == "dot":
            raise UnfitError("it has no dot product")
        return NearestNeighbors(n_neighbors=self.work.k, algorithm="brute").fit(self.work.rows)

    def ways(self, batch: int, recall: float | None = None) -> dict[str, Search]:
        return {"": partial(self.index.kneighbors, return_distance=False)}

    def sample(self) -> int:
        return _FAISS_BATCHES[0]


class Gensim(Searcher):
    name, package = "gensim", "gensim"

    def build(self) -> Any:
        if self.work.metric != "cosine":
            raise UnfitError("it has only the cosine")
        return gensim_vectors(list(map(str, range(len(self.work.rows)))), self.work.rows)

    def ways(self, batch: int, recall: float | None = None) -> dict[str, Search]:
        return {"": lambda queries: gensim_search(self.index, [([one], []) for one in queries], self.work.k)}

    def sample(self) -> int:
        return gensim_sample(self.work.rows)


class UsearchExact(Searcher):
    name, package, is_apart = "USearch", "usearch", True

    def build(self) -> Any:
        from usearch.index import search

        metric = usearch_metric(self.work.metric)
        return partial(search, self.work.rows, metric=metric, exact=True, threads=self.threads)

    def ways(self, batch: int, recall: float | None = None) -> dict[str, Search]:
        return {"": lambda queries: self.index(queries, self.work.k).keys.reshape(len(queries), -1)}

    def sample(self) -> int:
        return _USEARCH_SAMPLE
