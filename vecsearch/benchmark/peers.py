"""The peers, each at its best. All read the index's own unit vectors, and return a matrix of rows.

`own` gives each query's own rows (queries x any number), which are left out of its answer.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import faiss
import numpy as np
from threadpoolctl import threadpool_limits

from vecsearch.benchmark.timing import Call
from vecsearch.index.gensim_calls import flat_index, keyed_vectors
from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.runtime.parallel import spans, thread_count

_FAISS_BATCHES = (1024, 4096)
_NUMPY_SCORES = 2**26


@contextmanager
def peer_threads(threads: int | None) -> Iterator[None]:
    """Give the peers' BLAS and OpenMP as many threads as an index with this setting has."""
    with threadpool_limits(thread_count(threads)):
        yield


def without_own(ids: Ints, own: Ints | None, k: int) -> Ints:
    """The first k of each line of `ids` that are not in that line of `own`."""
    if own is None:
        return ids[:, :k]
    is_own = (ids[:, :, None] == own[:, None, :]).any(axis=2)
    return np.take_along_axis(ids, is_own.argsort(axis=1, kind="stable")[:, :k], axis=1)


def analogy_vectors(unit: Floats, triples: Ints) -> Floats:
    """b - a + c for each line (a, b, c) of rows."""
    return unit[triples[:, 1]] - unit[triples[:, 0]] + unit[triples[:, 2]]


def faiss_flat(unit: Floats) -> Any:
    """A plain `IndexFlatIP` with a copy of the rows."""
    return flat_index(unit)


def faiss_search(
    index: Any, queries: Floats, k: int, own: Ints | None = None, batch: int = 4096, blas: bool = True
) -> Ints:
    """`batch` queries a call, through FAISS's BLAS path or through its direct one."""
    threshold = faiss.cvar.distance_compute_blas_threshold
    faiss.cvar.distance_compute_blas_threshold = 0 if blas else 2**31 - 1
    try:
        count = k if own is None else k + own.shape[1]
        found = [index.search(queries[start:stop], count)[1] for start, stop in spans(len(queries), batch)]
    finally:
        faiss.cvar.distance_compute_blas_threshold = threshold
    return without_own(np.concatenate(found), own, k)


def faiss_variants(index: Any, queries: Floats, k: int, own: Ints | None = None) -> dict[str, Call]:
    """The settings among which FAISS's best lies, for `timing.best_variant`."""
    search = partial(faiss_search, index, queries, k, own)
    batches = sorted({min(batch, len(queries)) for batch in _FAISS_BATCHES})
    variants: dict[str, Call] = {f"BLAS, {batch:,} a call": partial(search, batch) for batch in batches}
    if len(queries) <= 32:
        variants["direct"] = partial(search, blas=False)
    return variants


def numpy_search(unit: Floats, queries: Floats, k: int, own: Ints | None = None) -> Ints:
    """A matrix product and a partition, for as many queries at a time as give 256 MB of scores."""
    found = np.empty((len(queries), k), np.int64)
    for start, stop in spans(len(queries), max(1, _NUMPY_SCORES // len(unit))):
        scores = queries[start:stop] @ unit.T
        if own is not None:
            np.put_along_axis(scores, own[start:stop], -np.inf, axis=1)
        for line, out in zip(scores, found[start:stop], strict=True):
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


def gensim_nearest(vectors: Any, queries: Sequence[str] | Floats, k: int) -> Ints:
    """`most_similar` in a loop, for words or for vectors."""
    return _rows(vectors, [vectors.most_similar([query], topn=k) for query in queries])


def gensim_analogies(vectors: Any, triples: Ints) -> Ints:
    """`most_similar` in a loop, for lines (a, b, c) of rows."""
    return _rows(vectors, [vectors.most_similar([b, c], [a], topn=1) for a, b, c in triples.tolist()])


def _rows(vectors: Any, answers: list[list[tuple[str, float]]]) -> Ints:
    return np.array([[vectors.key_to_index[word] for word, _ in answer] for answer in answers])
