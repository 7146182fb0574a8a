"""Exact search of real embeddings."""

from collections.abc import Callable, Iterator
from functools import partial

import faiss
import numpy as np
from parts import Race, main, part, vectors_file
from stand_ins import real

from vecsearch import VectorIndex
from vecsearch.benchmark import answers, peers
from vecsearch.benchmark.searchers import Searcher
from vecsearch.benchmark.timing import MemoryGrowth, Timing, measure, measure_each, measure_peer
from vecsearch.benchmark.units import duration, megabytes, number
from vecsearch.benchmark.workload import Workload
from vecsearch.index.gensim_calls import flat_index
from vecsearch.runtime.parallel import thread_count

QUERIES, K = 4096, 10
BATCHES = (4096, 256, 64, 16, 4, 1)
BUDGET = 1.5
TARGETS = {"minilm.npy": {4096: 10, 1: 12}, "xlmr.npy": {4096: 8, 1: 6}, "lg.bin": {4096: 7, 1: 8}}
HEADLINES = {4096: "4,096 queries", 1: "1 query"}


def unit_rows(name: str) -> np.ndarray:
    """A file's vectors at unit length, without those that are zero."""
    rows = np.load(vectors_file(name)) if name.endswith(".npy") else real(name)._embeddings.store.unit
    lengths = np.linalg.norm(rows, axis=1)
    return rows[lengths > 0] / lengths[lengths > 0, None]


def held_out(name: str, most: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """The rows to index, in the file's order, and queries drawn at random from among them."""
    rows = unit_rows(name)[: most and most + QUERIES]
    asking = np.random.default_rng(0).choice(len(rows), QUERIES, replace=False)
    return np.delete(rows, asking, axis=0), rows[asking]


def in_batches(search: Callable[[np.ndarray], np.ndarray], queries: np.ndarray, batch: int) -> Timing:
    """The time of one call, with new queries each time, and the answers of the first calls."""
    if batch == len(queries):
        return measure_peer(partial(search, queries), 5, BUDGET)
    timing = measure_each(search, np.split(queries, len(queries) // batch), BUDGET)
    return Timing(timing.runs, np.vstack(timing.answer))


def best_peers(others: list[Searcher], queries: np.ndarray, batch: int) -> dict[str, Timing]:
    """Each at its best setting. NumPy is timed on as many queries a call as suit it."""

    def timings(peer: Searcher) -> Iterator[Timing]:
        some, size = (queries[:1024], min(batch, 256)) if isinstance(peer, peers.Numpy) else (queries, batch)
        return (in_batches(search, some, size).scaled(batch / size) for search in peer.ways(size).values())

    return {peer.name: min(timings(peer), key=lambda one: one.seconds) for peer in others}


def races(label: str, rows: np.ndarray, queries: np.ndarray, targets: dict[int, float]) -> Iterator[Race]:
    index = VectorIndex(rows)
    others = [kind(Workload.over(rows, k=K), thread_count(None)) for kind in (peers.FaissFlat, peers.Numpy)]
    for _ in range(3):
        index.search(queries, K)
    for batch, target in targets.items():
        ours = in_batches(lambda some: index.search(some, K).ids, queries, batch)
        theirs = best_peers(others, queries, batch)
        same = min(answers.agreement(rows, queries, ours.answer, one.answer) for one in theirs.values())
        job = f"{label}, {batch:,} {'query' if batch == 1 else 'queries'}"
        headline = (
            f"Sentence embeddings, {HEADLINES[batch]}"
            if label == "`minilm.npy`" and batch in HEADLINES
            else None
        )
        yield Race(job, ours, theirs, target, same, {"A query": duration(ours.seconds / batch)}, headline)


@part("Held-out queries")
def queries() -> Iterator[Race]:
    """`VectorIndex.search` by the cosine, k = 10. 4,096 rows are held out of each file at random, and each call has
    new ones. `minilm.npy` is 116,697 x 384 sentence embeddings, `xlmr.npy` 250,002 x 768 token vectors, and `lg.bin`
    342,912 x 300 word vectors. FAISS is an `IndexFlatIP` at its fastest batch size and path. Three batches come first,
    so the codes lie along the principal axes, as in a saved index.
    """
    for name, targets in TARGETS.items():
        yield from races(f"`{name}`", *held_out(name), {batch: targets.get(batch, 5) for batch in BATCHES})


@part("Ten thousand rows")
def small() -> Iterator[Race]:
    """The same on the first rows of each file, and of `glove100.txt` (100 dimensions)."""
    for name in *TARGETS, "glove100.txt":
        yield from races(f"10,000 of `{name}`", *held_out(name, 10_000), dict.fromkeys((256, 16, 4, 1), 1))


@part("All rows against all")
def graphs() -> Iterator[Race]:
    """Warm calls of `knn_graph(10)`, and of `duplicates` with a cosine of 0.9. FAISS's `search` and `range_search`
    are timed on 4,096 of the rows, and scaled. They work out each pair twice, and we do so once.
    """
    for name, target in ("minilm.npy", 15), ("lg.bin", 10):
        rows = unit_rows(name)
        index, flat, some = (
            VectorIndex(rows),
            flat_index(rows),
            np.linspace(0, len(rows) - 1, QUERIES).astype(int),
        )
        for _ in range(3):
            index.search(rows[some])
        variants = peers.faiss_variants(flat, rows[some], K, some[:, None])
        theirs = min(
            (measure_peer(partial(call, slice(None)), 2) for call in variants), key=lambda one: one.seconds
        )
        ours = measure(partial(index.knn_graph, K), 3, 0, 10)
        same = answers.agreement(rows, rows[some], ours.answer.indices.reshape(-1, K)[some], theirs.answer)
        yield Race(
            f"`{name}`, the k-NN graph", ours, {"FAISS": theirs.scaled(len(rows) / QUERIES)}, target, same
        )
        faiss.cvar.distance_compute_blas_threshold = 0
        theirs = measure_peer(partial(flat.range_search, rows[some], 0.9), 2)
        ours = measure(partial(index.duplicates, 0.9), 3, 0, 10)
        counts = np.bincount(np.append(ours.answer.first, ours.answer.second), minlength=len(rows))[some]
        same = float(np.mean(counts + 1 == np.diff(theirs.answer[0])))
        yield Race(f"`{name}`, all pairs", ours, {"FAISS": theirs.scaled(len(rows) / QUERIES)}, target, same)


@part("What searching adds")
def preparing() -> Iterator[dict[str, str]]:
    """The first three batches of 4,096 queries on a new index, and then 200 single queries, with the scan loaded.
    The first builds plain codes, and the second those along the principal axes. Memory is the rise in the process's
    peak, and what is still held afterwards, as shares of the float32 matrix.
    """
    for name in TARGETS:
        rows, queries = held_out(name)
        VectorIndex(rows[:20_000]).search(queries, engine="screen")
        index = VectorIndex(rows)
        with MemoryGrowth() as growth:
            times = [measure(partial(index.search, queries), 1, 0, least=0).seconds for _ in range(3)]
            for query in queries[:200]:
                index.search(query)
        held = sum(map(len, index._ledger.now().store.first.cache.values()))
        yield {
            "File": f"`{name}`, {megabytes(rows.nbytes)}",
            **dict(zip(("First batch", "Second", "Third"), map(duration, times), strict=True)),
            "Peak": number(growth.size / rows.nbytes),
            "Held": number(held / rows.nbytes),
            "Target": "at most 0.4" + ", missed" * (growth.size > 0.4 * rows.nbytes),
        }


if __name__ == "__main__":
    main()
