"""Approximate nearest neighbours.

VECSEARCH_BENCH_ROWS=N uses only the first N rows of each file, for a quick look.
"""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np
from exact import unit_rows
from parts import Race, main, part
from stand_ins import real

from vecsearch import VectorIndex
from vecsearch.benchmark import answers
from vecsearch.benchmark.approximate_peers import FaissFastScan, Scann, SymphonyQg, least_reaching
from vecsearch.benchmark.contests import OURS, Entry
from vecsearch.benchmark.peers import analogy_vectors, without_own
from vecsearch.benchmark.searchers import Exact, Ivf
from vecsearch.benchmark.timing import measure, once
from vecsearch.benchmark.trials import Trials
from vecsearch.benchmark.units import duration, number, percent
from vecsearch.benchmark.workload import Workload
from vecsearch.evaluation.readers.analogy_sets import read_analogies
from vecsearch.index.lookup import find_rows
from vecsearch.runtime.parallel import thread_count

FILES = {"lg.bin": "Word vectors", "minilm.npy": "Sentence embeddings"}
RECALLS, K, BUDGET, SINGLES = (0.95, 0.99), 10, 1.0, 2000
PEERS = SymphonyQg, Scann, FaissFastScan
AGAINST_SYMPHONY = {"lg.bin": {0.95: 4, 0.99: 10}, "minilm.npy": {0.95: 1.5, 0.99: 2}}
AGAINST_LISTS, AGAINST_SCANN_SINGLE, AGAINST_BUILD, AGAINST_DESCENT = 4, 1.5, 3, 3
MOST_MEMORY = 0.6
"""As a share of the matrix."""
GRAPH_RECALL, GRAPH_SAMPLE = 0.95, 4096


def rows_of(name: str) -> np.ndarray:
    return unit_rows(name)[: int(os.environ.get("VECSEARCH_BENCH_ROWS", 0)) or None]


@cache
def workloads(name: str) -> tuple[Workload, Workload]:
    """To score, and to tune the peers on."""
    return Workload.of(rows_of(name), "cosine", K).split()


def missed(is_missed: bool) -> str:
    return ", missed" * bool(is_missed)


def race(job: str, ours: Entry, name: str, theirs: Entry, target: float | None) -> Race:
    more = {
        "Our recall": percent(ours.recall),
        "Theirs": percent(theirs.recall),
        "Their setting": theirs.setting,
        "Machine": "busy" * (ours.is_disturbed or theirs.is_disturbed),
    }
    return Race(job, ours.timing, {name: theirs.timing}, target, more=more)


@part("Beside the fastest peers")
def peers() -> Iterator[Race]:
    """`engine="ivf"` by the cosine, k = 10, for 4,096 rows held out of the index. Each peer has the fastest
    of its builds and settings that reaches the recall on other held-out rows. Single queries are 2,000 of the
    4,096. Our build includes tuning for recall 0.95, and is set against each peer's quickest build, without its sweep.
    """
    for file, label in FILES.items():
        (work, tuning), left_out = workloads(file), {}
        trials = Trials(work, tuning, (len(work.queries), 1), RECALLS, BUDGET, thread_count(None), SINGLES)
        contests = trials.run((Exact, Ivf, *PEERS), left_out)
        if left_out:
            raise RuntimeError(f"Some contestants are missing: {left_out}")
        for contest in contests:
            for recall in RECALLS:
                job, ours = (
                    f"`{file}`, {contest.job}, recall {recall}",
                    contest.entries[f"{Ivf.name} {recall}"],
                )
                targets = {Scann: AGAINST_SCANN_SINGLE}
                if contest.items > 1:
                    targets = dict.fromkeys(PEERS, AGAINST_LISTS) | {
                        SymphonyQg: AGAINST_SYMPHONY[file][recall]
                    }
                races = [
                    race(job, ours, peer.name, contest.entries[f"{peer.name} {recall}"], targets.get(peer))
                    for peer in PEERS
                ]
                closest = min(races, key=lambda one: one.ratio)
                headline = (
                    f"{label}, {contest.items:,} queries at recall {recall}" if contest.items > 1 else None
                )
                yield from (replace(one, headline=headline) if one is closest else one for one in races)
                yield race(job, ours, "Our exact engine", contest.entries[OURS], None)
        ours, *theirs = (contests[0].entries[f"{kind.name} {RECALLS[0]}"] for kind in (Ivf, *PEERS))
        for peer, entry in zip(PEERS, theirs, strict=True):
            target = AGAINST_BUILD if peer is SymphonyQg else None
            yield Race(
                f"`{file}`, building", ours.build_seconds, {peer.name: entry.least_build_seconds}, target
            )


def google_triples(work: Workload) -> np.ndarray:
    """The rows of a, b and c for questions of the Google set whose words are in the index of `lg.bin`."""
    google, words = read_analogies("google"), real()._embeddings
    in_file = np.flatnonzero(words.store.norms)[work.places]
    triples = find_rows(words.names, google.words)[google.inputs]
    return in_file.searchsorted(triples[np.isin(triples, in_file).all(axis=1)])


def recall_of(index: VectorIndex, rows: np.ndarray, queries: np.ndarray, **options: object) -> float:
    ask = partial(index.search, queries, K, **options)
    return answers.recall(rows, queries, ask(engine="ivf").ids, ask().ids)


@part("The recall reached, and memory")
def recalls() -> Iterator[dict[str, str]]:
    """Recall at 10 for 4,096 queries of each kind, none of which tuning saw. Analogies are b - a + c without those
    three rows: Google questions on `lg.bin`, and random rows on `minilm.npy`. Held-out rows should overshoot by at
    most half the remaining error. Memory is what the lists add, as a share of the float32 matrix.
    """
    for file in FILES:
        work, random = workloads(file)[0], np.random.default_rng(7)
        rows, count, index = work.rows, len(work.queries), VectorIndex(work.rows)
        triples = google_triples(work) if file == "lg.bin" else random.integers(len(rows), size=(count, 3))
        triples = random.permutation(triples)[:count]
        directions = random.standard_normal(work.queries.shape, np.float32)
        for recall in RECALLS:
            seconds, tuning = once(partial(index.build_approximate, "ivf", recall=recall, k=K))
            reached = {
                "Held-out rows": recall_of(index, rows, work.queries),
                "Analogies": recall_of(index, rows, analogy_vectors(rows, triples), exclude=triples),
                "Random directions": recall_of(index, rows, directions),
            }
            overshoot, added = (reached["Held-out rows"] - recall) / (1 - recall), tuning.nbytes / rows.nbytes
            yield {
                "File": f"`{file}`",
                "Recall asked for": str(recall),
                **{kind: percent(share) + missed(share < recall) for kind, share in reached.items()},
                "Overshoot": f"{overshoot:.0%}" + missed(overshoot > 0.5),
                "Build": duration(seconds) + ", tuning only" * (recall != RECALLS[0]),
                "Memory": number(added) + missed(added > MOST_MEMORY),
            }


@part("The approximate graph")
def graph() -> Iterator[Race]:
    """`knn_graph(10, engine="ivf")` on `minilm.npy`, with both sides' code compiled. pynndescent has the fewest
    neighbours a row at which its first 10 reach recall 0.95, on 4,096 of the rows.
    """
    from pynndescent import NNDescent

    rows = rows_of("minilm.npy")
    some = np.linspace(0, len(rows) - 1, min(GRAPH_SAMPLE, len(rows))).astype(int)
    recall = partial(answers.recall, rows, rows[some], exact=VectorIndex(rows).nearest(some, K).ids)

    def descend(rows: np.ndarray, width: int) -> np.ndarray:
        settings = {
            "n_neighbors": width,
            "low_memory": False,
            "n_jobs": thread_count(None),
            "random_state": 0,
        }
        built = NNDescent(rows, "euclidean", **settings)  # On unit rows, its fastest metric.
        return built.neighbor_graph[0]

    def build_and_graph() -> VectorIndex:
        index = VectorIndex(rows)
        index.build_approximate("ivf", recall=GRAPH_RECALL, k=K)
        index.knn_graph(k=K, engine="ivf")
        return index

    whole = measure(build_and_graph, 1, 1)
    ours = measure(partial(whole.answer.knn_graph, k=K, engine="ivf"), 3, 0, 10)

    def their_recall(found: np.ndarray) -> float:
        return recall(without_own(found[some], some[:, None], K))

    width = least_reaching(lambda width: their_recall(descend(rows, width)) >= GRAPH_RECALL, K + 1, 8 * K)
    descent = measure(partial(descend, rows, width), 3, 0, 10)
    more = {
        "Our recall": percent(recall(ours.answer.indices.reshape(-1, K)[some])),
        "Theirs": percent(their_recall(descent.answer)),
        "Their setting": f"{width} neighbours",
    }
    theirs = {"pynndescent": descent}
    yield Race("The graph, with the lists built", ours, theirs, AGAINST_DESCENT, more=more)
    yield Race("Indexing, building, tuning and the graph", whole, theirs, more=more)


if __name__ == "__main__":
    main()
