"""Approximate nearest neighbours.

VECSEARCH_BENCH_ROWS=N uses only the first N words, for a quick look.
"""

import os
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import faiss
import numpy as np
from parts import Race, main, part
from stand_ins import real

import vecsearch
from vecsearch.benchmark import answers, peers
from vecsearch.benchmark.arena import Arena, random_rows
from vecsearch.benchmark.timing import Timing, measure_peer, once, settle
from vecsearch.benchmark.units import duration, megabytes, number, percent
from vecsearch.evaluation.readers.analogy_sets import read_analogies
from vecsearch.index.lookup import find_rows
from vecsearch.runtime.arrays import Ints
from vecsearch.runtime.openmp import openmp_team
from vecsearch.runtime.parallel import thread_count
from vecsearch.search.approximate.proposals import built

UNSEEN = 2000


def faiss_own(index: vecsearch.Index, kind: str) -> Callable[[np.ndarray], Any]:
    """FAISS's search alone, on the same index with the same settings. For ivf, `IndexRefine` rescores."""
    opened = built(index._embeddings.store.first, kind)
    count, parameters, _ = opened.proposer.probing(opened.tuning.settings["words"].breadth, 11)
    if kind == "hnsw":
        return partial(opened.proposer.index.search, k=11, params=parameters)
    refining = faiss.IndexRefine(
        index._embeddings.store.first.faiss_index, index._embeddings.store.first.faiss_index
    )
    refining.base_index = opened.proposer.index  # The constructor refuses lists that hold each row twice.
    both = faiss.IndexRefineSearchParameters(k_factor=count / 11, base_index_params=parameters)
    return partial(refining.search, k=11, params=both)


def unseen_recalls(index: vecsearch.Index, kind: str) -> dict[str, str]:
    unit, google = index._embeddings.store.unit, read_analogies("google")
    questions = find_rows(index._embeddings.names, google.words)[google.inputs]
    questions = np.random.default_rng(7).permutation(questions[(questions >= 0).all(axis=1)])[:UNSEEN]
    rows = random_rows(index, 4 * UNSEEN, seed=7).reshape(-1, 4)

    def words(rows: Ints) -> str:
        ask = partial(index.nearest, index._embeddings.names.take(rows), 10)
        return percent(answers.recall(unit, unit[rows], ask(engine=kind).ids, ask().ids))

    def analogies(triples: Ints) -> str:
        ask = partial(index.analogy, [index._embeddings.names.take(triple) for triple in triples], 10)
        return percent(
            answers.recall(unit, peers.analogy_vectors(unit, triples), ask(engine=kind).ids, ask().ids)
        )

    return {
        "Recall: words": words(rows[:, 0]),
        "Google analogies": analogies(questions),
        "Random analogies": analogies(rows[:, 1:]),
    }


def by_recall(kind: str) -> Iterator[dict[str, str]]:
    index = real(limit=int(os.environ.get("VECSEARCH_BENCH_ROWS", 0)) or None)
    arena = Arena(index, 1.0)
    for recall in 0.95, 0.9, 0.99:
        started = time.perf_counter()
        tuning = index.build_approximate(kind, recall)
        seconds = time.perf_counter() - started
        contests = [arena.exact(batch) for batch in (1, 4096)]
        for contest in contests:
            arena.add_engine(contest, kind, kind)
        single, batch = (Race(one.job, one.entries[kind].timing, {"exact": one.ours}) for one in contests)
        ours, theirs = against_faiss(index, kind)
        batch_by_faiss = measure_peer(partial(faiss_own(index, kind), arena.unit[arena.rows(4096)]), budget=1)
        added = ours.seconds / theirs.seconds - 1
        is_target = recall == 0.95
        size = f"{len(index):,} words, {megabytes(len(index._embeddings.store.first.attachments[kind]))}"
        yield {
            "Recall asked for": str(recall),
            **unseen_recalls(index, kind),
            "Words passed to exact": f"{tuning.exact_shares['words']:.1%}",
            "1 query": duration(single.ours.seconds),
            "Mean": duration(statistics.fmean(single.ours.runs)),
            "Against exact": f"**{number(single.ratio)}×**"
            + f" (target 5×{missed(single.ratio < 5)})" * is_target,
            "Added to FAISS's own": f"{duration(ours.seconds - theirs.seconds)}, {added:.0%}"
            + f" (target 15%{missed(added >= 0.15)})" * is_target,
            "4,096 queries, against exact": f"{number(batch.ratio)}×",
            "and against FAISS's own": f"{number(batch_by_faiss.seconds / batch.ours.seconds)}×",
            "Build": f"{duration(seconds)}, " + (size if is_target else "tuning only"),
        }


def missed(is_missed: bool) -> str:
    return ", missed" * is_missed


def measure_in_turns(*sides: tuple[Callable[[Any], Any], Sequence[Any]]) -> list[Timing]:
    """The latencies of calls on their own inputs, 20 each in turn, so that a drift in speed falls on all."""
    settle()
    runs: list[list[float]] = [[] for _ in sides]
    for start in range(0, len(sides[0][1]), 20):
        for (call, inputs), times in zip(sides, runs, strict=True):
            times += [once(call, one)[0] for one in inputs[start : start + 20]]
    return [Timing(tuple(times)) for times in runs]


def against_faiss(index: vecsearch.Index, kind: str) -> list[Timing]:
    """Single queries through `index.nearest` and through FAISS alone, in turns, each for different words."""
    rows = random_rows(index, 2000, seed=3)
    search, vectors = faiss_own(index, kind), list(index._embeddings.store.unit[rows[1000:], None])
    with openmp_team(1) as on_one_thread:
        ours = partial(index.nearest, engine=kind), index._embeddings.names.take(rows[:1000])
        return on_one_thread(measure_in_turns, ours, (search, vectors))


@part("Inverted lists")
def ivf() -> Iterator[dict[str, str]]:
    """`engine="ivf"` on `lg.bin`, k = 10, for random words. Each recall is over 2,000 queries that tuning
    did not see. FAISS's own time is `IndexRefine` over the same lists with the same settings, given a ready
    vector and not asked for words.
    """
    return by_recall("ivf")


@part("HNSW")
def hnsw() -> Iterator[dict[str, str]]:
    """The same for `engine="hnsw"`. FAISS's own time is its search of the same graph."""
    return by_recall("hnsw")


@part("Beside USearch")
def usearch() -> Iterator[Race]:
    """Single queries on the first 50,000 words of `lg.bin`, k = 10. USearch has its default graph over
    float32 vectors, and the least expansion at which it matches our recall on the timed words.
    """
    from usearch.index import Index

    index = real(limit=50_000)
    arena, rows = Arena(index), Arena(index).rows(1)
    graph = Index(ndim=index.dimensions, metric="ip", dtype="f32")
    graph.add(np.arange(len(index)), arena.unit.copy(), threads=thread_count(None))
    vectors, contest = arena.unit[rows], arena.exact(1)

    def ask(some: slice) -> Ints:
        found = graph.search(vectors[some], 11, threads=1).keys.astype(np.int64)
        return peers.without_own(found.reshape(-1, 11), rows[some, None], 10)

    for kind in "ivf", "hnsw":
        index.build_approximate(kind, 0.95)
        arena.add_engine(contest, kind, kind)
        ours = contest.entries[kind]
        for expansion in np.geomspace(11, 2000, 30):
            graph.expansion_search = int(expansion)
            recall = answers.recall(arena.unit, vectors, ask(slice(None)), contest.ours.answer)
            if recall >= ours.recall:
                break
        contest.add_peer("USearch", ask)
        recalls = {"Our recall": percent(ours.recall), "USearch's": percent(recall)}
        yield Race(kind, ours.timing, {"USearch": contest.entries["USearch"].timing}, more=recalls)


if __name__ == "__main__":
    main()
