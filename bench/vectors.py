"""Any embeddings."""

import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial

import numpy as np
from parts import Race, main, part, vectors_file
from processes import measure_process, python

from vecsearch import VectorIndex, adapters
from vecsearch.benchmark.answers import agreement
from vecsearch.benchmark.peers import FaissFlat, ScikitLearn
from vecsearch.benchmark.searchers import Searcher
from vecsearch.benchmark.timing import Timing, measure, measure_each, measure_peer, once
from vecsearch.benchmark.units import duration, number
from vecsearch.benchmark.workload import Workload
from vecsearch.runtime.parallel import thread_count

QUERIES, K = 4096, 10
CHANGES = 5000


@cache
def held_out() -> tuple[np.ndarray, np.ndarray]:
    """The rows to index, and the queries."""
    matrix = np.load(vectors_file("minilm.npy"))
    return matrix[:-QUERIES], matrix[-QUERIES:]


def at_its_best(kind: type[Searcher], metric: str, rows: np.ndarray, queries: np.ndarray) -> Timing:
    work = Workload.of(rows, metric, K, queries[:1])
    asked = queries / np.linalg.norm(queries, axis=1, keepdims=True) if metric == "cosine" else queries
    ways = kind(work, thread_count(None)).ways(len(queries)).values()
    return min((measure_peer(partial(search, asked), 3) for search in ways), key=lambda one: one.seconds)


def through_index(metric: str, rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    index = VectorIndex(rows, metric)
    return lambda queries: index.search(queries, K).ids


def through_flat(kind: type, rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    flat = kind(rows.shape[1])
    flat.add(rows)
    return lambda queries: flat.search(queries, K)[1]


def through_estimator(metric: str, rows: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    name = "euclidean" if metric == "l2" else metric
    estimator = adapters.NearestNeighbors(n_neighbors=K, algorithm="brute", metric=name, n_jobs=-1).fit(rows)
    return lambda queries: estimator.kneighbors(queries)[1]


@part("A batch under each metric")
def metrics() -> Iterator[Race]:
    """The last 4,096 rows of `minilm.npy` ask for their 10 nearest among the other 112,601 (384 dimensions).
    FAISS is a flat index at its best batch size, and scikit-learn is its brute force on all cores, which for the
    cosine is faster by L2 on unit rows.
    """
    rows, queries = held_out()
    for metric, flat in ("cosine", None), ("dot", adapters.IndexFlatIP), ("l2", adapters.IndexFlatL2):
        peers = {"FAISS": (at_its_best(FaissFlat, metric, rows, queries), 5)}
        ways = {f"`VectorIndex`, {metric}": (through_index(metric, rows), ["FAISS"])}
        if flat is not None:
            ways[f"`{flat.__name__}`"] = through_flat(flat, rows), ["FAISS"]
        if metric != "dot":
            peers["scikit-learn"] = at_its_best(ScikitLearn, metric, rows, queries), 15
            ways[f"`VectorIndex`, {metric}"][1].append("scikit-learn")
            ways[f"`NearestNeighbors`, {metric}"] = through_estimator(metric, rows), list(peers)
        for job, (search, names) in ways.items():
            ours = measure(partial(search, queries), 9)
            for name in names:
                theirs, target = peers[name]
                same = agreement(rows, queries, ours.answer, theirs.answer, metric)
                yield Race(job, ours, {name: theirs}, target, same)


@part("Far from the origin")
def offset() -> Iterator[Race]:
    """The same under L2, scaled to a spread of 1 and moved by 1,000 in every dimension. The answers are compared
    with FAISS's on the data moved back. The last column is how many of FAISS's own agree with those.
    """
    rows, queries = (one / held_out()[0].std() + np.float32(1000) for one in held_out())
    ours, theirs = (
        measure(partial(through_index("l2", rows), queries)),
        at_its_best(FaissFlat, "l2", rows, queries),
    )
    right = at_its_best(FaissFlat, "l2", rows - np.float32(1000), queries - np.float32(1000)).answer
    same, their_own = (agreement(rows, queries, one.answer, right, "l2") for one in (ours, theirs))
    yield Race("4,096 queries", ours, {"FAISS": theirs}, 5, same, {"FAISS's": f"{their_own:.0%}"})


def against(job: str, seconds: float, base: float, most: float) -> dict[str, str]:
    target = f"at most {most:g}" + ", missed" * (seconds > most * base)
    return {
        "Job": job,
        "Time": duration(seconds),
        "Against the first row": number(seconds / base),
        "Target": target,
    }


@part("Filters")
def filters() -> Iterator[dict[str, str]]:
    """Held-out queries on `minilm.npy`, by the cosine. A subset is a random share of the rows, made once."""
    (rows, queries), random = held_out(), np.random.default_rng(0)
    index = VectorIndex(rows)
    plain = measure_each(index.search, queries[:1000]).seconds
    yield {"Job": "One query", "Time": duration(plain)}
    for share, most in (0.5, 1.3), (0.1, 1.3), (0.01, 1):
        search = partial(index.search, candidates=index.subset(random.random(len(rows)) < share))
        yield against(
            f"One query among {share:.0%}", measure_each(search, queries[:1000]).seconds, plain, most
        )
    lists = random.integers(len(rows), size=(QUERIES, 100))
    for job, options in {
        "unfiltered": {},
        "each with 100 `exclude`": {"exclude": lists},
        "each with 100 `candidates`": {"candidates": lists},
    }.items():
        yield {
            "Job": f"4,096 queries, {job}",
            "Time": duration(measure(partial(index.search, queries, **options)).seconds),
        }


@part("Changes")
def changes() -> Iterator[dict[str, str]]:
    """5,000 single adds, and then as many removals, on `minilm.npy` and on its rows repeated with noise. Each mean
    includes merging the changes in. The batch is 4,096 held-out queries, against a fresh index of the same items.
    """
    (rows, queries), random = held_out(), np.random.default_rng(0)
    for size in len(rows) - CHANGES, 1_000_000:
        matrix = rows[np.arange(size) % len(rows)]
        matrix[len(rows) :] += 0.1 * random.standard_normal(matrix[len(rows) :].shape, np.float32)
        index = VectorIndex(matrix)
        index.search(queries)

        def each(change: Callable[[object], object], items: np.ndarray, index: VectorIndex = index) -> float:
            return (
                once(lambda: ([change(item) for item in items], index.search(queries[0], candidates=[])))[0]
                / CHANGES
            )

        means = (
            each(index.add, rows[-CHANGES:]),
            each(index.remove, random.choice(size, CHANGES, replace=False)),
        )
        fresh = VectorIndex(index.vector(index.ids))
        changed, unchanged = (
            measure(partial(one.search, queries), warm_ups=2).seconds for one in (index, fresh)
        )
        yield {
            "Rows": f"{size:,}",
            "One add": duration(means[0]),
            "One removal": duration(means[1]),
            "Target": "100 µs" + ", missed" * (max(means) > 100e-6),
            "A batch afterwards": duration(changed),
            "Against a fresh index": number(changed / unchanged),
            "Its target": "at most 1.3" + ", missed" * (changed > 1.3 * unchanged),
        }


OURS_COLD = "import vecsearch; vecsearch.VectorIndex(rows, 'l2').search(queries, 10)"
FAISS_COLD = "import faiss; flat = faiss.IndexFlatL2(384); flat.add(rows); flat.search(queries, 10)"
READING = f"import sys, numpy; rows, queries = numpy.split(numpy.load(sys.argv[1]), [-{QUERIES}])\n"


@part("Building, and the first batch")
def first_batch() -> Iterator[Race]:
    """Whole processes that read `minilm.npy`, index it under L2 and answer 4,096 held-out queries. The very first
    run of an installation also compiles the scan.
    """
    ours, theirs = (python(READING + code, vectors_file("minilm.npy")) for code in (OURS_COLD, FAISS_COLD))
    peer = {"FAISS": measure_process(theirs, 3)}
    yield Race("A new process", measure_process(ours, 3), peer, 1)
    with tempfile.TemporaryDirectory() as folder:
        yield Race("The very first run", measure_process(ours, 1, 0, {"NUMBA_CACHE_DIR": folder}), peer)


if __name__ == "__main__":
    main()
