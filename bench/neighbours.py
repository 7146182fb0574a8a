"""Exact nearest neighbours."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from gpu import Torch
from parts import Race, main, part, vectors_file
from processes import VECSEARCH, measure_process, python
from stand_ins import numbered, real, stand_in
from word_contests import WordArena, random_rows

import vecsearch
from vecsearch.benchmark import answers, peers
from vecsearch.benchmark.timing import MemoryGrowth, measure, measure_each
from vecsearch.benchmark.units import duration, megabytes, number
from vecsearch.benchmark.workload import Workload

BUDGET = 1.5
BATCHES = (1, 16, 256, 4096)


def by_batch(index: vecsearch.Index, target: float, k: int = 10) -> Iterator[Race]:
    arena = WordArena(index, BUDGET)
    for batch in BATCHES:
        yield Race.of(arena.nearest(batch, k), target=target)


@part("By batch size")
def batches() -> Iterator[Race]:
    """`index.nearest` with k = 10 for random words of `lg.bin` (342,912 x 300). FAISS is an `IndexFlatIP` at
    its fastest batch size and path. NumPy is timed on at most 195 of a call's queries and gensim on 10, and
    their times are scaled up.
    """
    arena = WordArena(real(), 2 * BUDGET)
    headlines = {
        1: "Nearest words, 1 query",
        16: "Nearest words, 16 queries",
        4096: "Nearest words, 4,096 queries",
    }
    for batch, target in zip(BATCHES, (3.5, 5, 4, 4), strict=True):
        contest = arena.nearest(batch)
        more = {"Our 99th percentile": duration(contest.ours.p99) if batch == 1 else ""}
        yield Race.of(contest, target=target, headline=headlines.get(batch), more=more)


@part("100 dimensions")
def narrow() -> Iterator[Race]:
    """The same on `glove100.txt` (341,479 x 100)."""
    return by_batch(real("glove100.txt"), 3)


@part("768 dimensions")
def wide() -> Iterator[Race]:
    """The same on 150,000 rows of `lg.bin`, projected at random into 768 dimensions, with noise added."""
    return by_batch(stand_in(150_000, 768), 3)


@part("100 neighbours")
def hundred() -> Iterator[Race]:
    """`lg.bin`, k = 100."""
    return by_batch(real(), 3, k=100)


@part("1,000 neighbours")
def thousand() -> Iterator[Race]:
    """`lg.bin`, k = 1,000."""
    return by_batch(real(), 1, k=1000)


@part("gensim's call")
def most_similar() -> Iterator[Race]:
    """`most_similar` with the same arguments on both sides, for a new query each time, on the first words of
    `lg.bin`.
    """
    for size in 1000, 13_000, None:
        index = real(limit=size)
        theirs, unit = index.to_gensim(), index._embeddings.store.unit
        triples = random_rows(index, 900).reshape(-1, 3)
        words = [index._embeddings.names.take(triple) for triple in triples] * 5
        kinds = {
            "one word": ([([a], []) for a, _, _ in words], unit[triples[:, 0]]),
            "b - a + c": ([([b, c], [a]) for a, b, c in words], peers.analogy_vectors(unit, triples)),
        }
        for kind, (queries, vectors) in kinds.items():
            timings = [
                measure_each(lambda query, call=side.most_similar: call(*query), queries, BUDGET)
                for side in (index, theirs)
            ]
            found = [
                [index._embeddings.names.rows(dict(pairs)) for pairs in one.answer[:300]] for one in timings
            ]
            same = answers.agreement(unit, vectors, *found)
            yield Race(f"{len(index):,} words, {kind}", timings[0], {"gensim": timings[1]}, 1, same)


@part("Data that defeats the screen")
def hostile() -> Iterator[Race]:
    """100,000 x 300, k = 10, against FAISS alone: the aim is to stay within 1.5 times its time.
    Near-duplicates are one vector plus 3% of a real one, the clusters four vectors plus 1%, and the ties one
    plus 0.1%, which puts all cosines within 0.000002 of 1. The huge component is 30 times the length of the rest.
    """
    unit = real(limit=100_000)._embeddings.store.unit
    spike = np.zeros(unit.shape[1], np.float32)
    spike[7] = 30
    indexes = {
        "Near-duplicates": lambda: numbered(unit[0] + np.float32(0.03) * unit),
        "Four tight clusters": lambda: numbered(
            unit[np.arange(len(unit)) % 4 * 999] + np.float32(0.01) * unit
        ),
        "Ties within rounding": lambda: numbered(unit[0] + np.float32(0.001) * unit),
        "One huge component": lambda: numbered(unit + spike),
        "Identical rows (`lg-cased.bin`)": lambda: real("lg-cased.bin", 100_000),
    }
    for name, make in indexes.items():
        arena = WordArena(make(), BUDGET / 3)
        for batch in 1, 16, 1024:
            contest = arena.nearest(batch)
            faiss = contest.entries["FAISS"]
            yield Race(
                f"{name}, {contest.job}", contest.ours, {"FAISS": faiss.timing}, 1 / 1.5, faiss.agreement
            )


@part("A million queries")
def million() -> Iterator[dict[str, str]]:
    """One `index.nearest` call, k = 10, on the bundled sample. Memory is the rise in the process's peak."""
    index = vecsearch.load()
    for count in 10_000, 100_000, 1_000_000:
        words = index._embeddings.names.take(random_rows(index, count))
        for _ in range(3):
            index.nearest(words[:1000])
        with MemoryGrowth() as growth:
            timing = measure(lambda words=words: index.nearest(words), repeats=1, warm_ups=0, least=0)
        result = timing.answer.ids.nbytes + timing.answer.scores.nbytes
        yield {
            "Queries": f"{count:,}",
            "Time": duration(timing.seconds),
            "Queries a second": number(count / timing.seconds),
            "Result": megabytes(result),
            "Peak memory": megabytes(growth.size),
        }


@part("PyTorch and USearch")
def heavier_peers() -> Iterator[Race]:
    """`lg.bin`, k = 10. PyTorch is `topk` of a matrix product on the processor, and USearch is its exact
    search, timed on at most 64 queries.
    """
    arena = WordArena(real(), BUDGET)
    work = Workload.over(arena.unit, k=11)
    others = Torch(work, arena.threads, device="cpu"), peers.UsearchExact(work, arena.threads)
    for batch in BATCHES[:3]:
        contest, rows = arena.exact(batch), arena.rows(batch)
        for peer in others:
            variants = peers.leaving_out(peer.ways(batch), arena.unit[rows], 10, rows[:, None])
            contest.add_peer(peer.name, *variants, sample=peer.sample())
        yield Race.of(contest)


GENSIM_SCRIPT = """
import sys
from gensim.models import KeyedVectors
path = sys.argv[1]
if path.endswith(".kv"):
    vectors = KeyedVectors.load(path, mmap="r")
else:
    vectors = KeyedVectors.load_word2vec_format(path, binary=True)
for query in sys.stdin.read().split():
    for word, score in vectors.most_similar(query):
        print(query, word, score, sep="\\t")
"""


@part("From the command line")
def command() -> Iterator[Race]:
    """The whole process of `vecsearch nearest` on `lg.bin`, beside a script that does the same with gensim.
    For the saved index, gensim maps its own format. gensim's script is run once.
    """
    index = real()
    words = [word for word in index.words[1000:3000] if word.isalpha()]
    with tempfile.TemporaryDirectory() as folder:
        saved, pickled = Path(folder, "lg.vecsearch"), Path(folder, "lg.kv")
        index.save(saved)
        index.to_gensim().save(str(pickled))
        jobs = [
            ("1 word, word2vec binary", vectors_file("lg.bin"), vectors_file("lg.bin"), 1),
            ("1 word, saved index", saved, pickled, 1),
            ("200 words, saved index", saved, pickled, 200),
        ]
        for job, our_file, their_file, count in jobs:
            lines = "\n".join(words[:count])
            ours = measure_process([*VECSEARCH, "nearest", "-v", our_file], stdin=lines)
            theirs = measure_process(python(GENSIM_SCRIPT, their_file), repeats=1, warm_ups=0, stdin=lines)
            found = [
                index._embeddings.names.rows(one.answer.split()[1::3]).reshape(count, -1)
                for one in (ours, theirs)
            ]
            same = answers.agreement(index._embeddings.store.unit, index[words[:count]], *found)
            memory = {"Peak memory": megabytes(ours.peak_bytes), "gensim's": megabytes(theirs.peak_bytes)}
            yield Race(job, ours, {"gensim": theirs}, agreement=same, more=memory)


if __name__ == "__main__":
    main()
