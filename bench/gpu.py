"""Times `engine="gpu"` beside float32 `matmul` and `topk` on the same device. It needs the gpu extra, and no data.

Each row is a word of the bundled sample, part of another, and noise. The queries are held out. Times are from
NumPy queries to NumPy results, with both sides' rows on the card.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import click
import numpy as np
from parts import Race, markdown

import vecsearch
from vecsearch.benchmark.answers import agreement
from vecsearch.benchmark.searchers import Search, Searcher
from vecsearch.benchmark.timing import measure, measure_peer, once
from vecsearch.benchmark.units import duration, percent
from vecsearch.benchmark.workload import Workload
from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.runtime.parallel import spans, thread_count
from vecsearch.search.engines import gpu

K, TARGET = 10, 8
PEER = "float32 `matmul`, `topk`"
SECOND_WORD, NOISE = 0.7, 0.4
"""Lengths, beside a first word of 1."""
PEER_QUERIES, COMPARED_QUERIES = 1024, 256


def mixtures(sample: vecsearch.Index, count: int, seed: int) -> Floats:
    unit, random = sample._embeddings.store.unit, np.random.default_rng(seed)
    noise = random.standard_normal((2**16, unit.shape[1]), np.float32) * (NOISE / unit.shape[1] ** 0.5)
    rows = np.empty((count, unit.shape[1]), np.float32)
    for start, stop in spans(count, 2**12):
        a, b, c = (one[random.integers(len(one), size=stop - start)] for one in (unit, unit, noise))
        some = a + SECOND_WORD * b + c
        rows[start:stop] = some / np.sqrt(np.vecdot(some, some))[:, None]
    return rows


class Torch(Searcher):
    """`topk` of a float32 product, on the device of the gpu engine unless another is named."""

    name, package = "PyTorch", "torch"

    def build(self, device: str | None = None) -> Any:
        import torch

        from vecsearch.search.engines.gpu.card import free_bytes

        torch.set_num_threads(self.threads)
        self.send, self.batch = partial(torch.tensor, device=device or gpu.device()), PEER_QUERIES
        rows = self.send(self.work.rows)
        if device is None:
            self.batch = min(max(free_bytes(gpu.device()) // (3 * 4 * len(rows)), 1), PEER_QUERIES)
        return rows

    def search(self, queries: Floats) -> Ints:
        found = [
            (some @ self.index.T).topk(self.work.k).indices for some in self.send(queries).split(self.batch)
        ]
        return np.vstack([some.cpu().numpy() for some in found])

    def ways(self, batch: int, recall: float | None = None) -> dict[str, Search]:
        return {"": self.search}


def searches(rows: Floats, queries: Floats) -> Iterator[dict[str, str]]:
    once(partial(vecsearch.VectorIndex(rows[:1000]).search, queries[:2], engine="gpu"))  # Starts the card.
    index = vecsearch.VectorIndex(rows)
    search = partial(index.search, k=K, engine="gpu")
    yield {"Job": "The upload, with one query", "vecsearch": duration(once(search, queries[:1])[0])}
    batches = queries, queries[:256], queries[:1]
    timings = [measure(partial(search, some), warm_ups=1) for some in batches]
    exact = index.search(queries[:COMPARED_QUERIES], K)
    del index, search  # The peer gets the whole card.
    peer = Torch(Workload.over(rows, k=K), thread_count(None))
    for some, ours in zip(batches, timings, strict=True):
        theirs, count = measure_peer(partial(peer.search, some)), min(len(some), COMPARED_QUERIES)
        equal = (ours.answer.ids[:count] == exact.ids[:count]) & (
            ours.answer.scores[:count] == exact.scores[:count]
        )
        yield Race(
            f"A batch of {len(some):,} on {len(rows):,} rows",
            ours,
            {PEER: theirs},
            TARGET if some is queries else None,
            agreement(rows, some, ours.answer.ids, theirs.answer),
            {"Same bits as `auto`": percent(float(equal.all(axis=1).mean()))},
        ).cells()


def graph(rows: Floats) -> dict[str, str]:
    ours = measure(partial(vecsearch.VectorIndex(rows).knn_graph, K, engine="gpu"), warm_ups=1)
    theirs = measure_peer(partial(Torch(Workload.over(rows, k=K + 1), thread_count(None)).search, rows))
    same = agreement(rows, rows, ours.answer.indices.reshape(-1, K), theirs.answer[:, 1:])
    return Race(f"The k-NN graph of {len(rows):,} rows", ours, {PEER: theirs}, None, same).cells()


def google(sample: vecsearch.Index, rows: Floats) -> dict[str, str]:
    vectors = np.vstack((sample._embeddings.store.unit, rows[len(sample) :]))
    index = vecsearch.Index(
        [*sample.words, *(f"#{row}" for row in range(len(sample), len(vectors)))], vectors
    )
    score = partial(vecsearch.score_analogies, index, "google", restrict_vocab=len(index))
    ours, theirs = measure(partial(score, engine="gpu"), warm_ups=1), measure(score)
    pairs = zip(ours.answer.predictions, theirs.answer.predictions, strict=True)
    same = float(np.mean([one.candidates == other.candidates for one, other in pairs]))
    job = f"The Google set, {ours.answer.answered:,} questions on {len(index):,} words"
    return Race(job, ours, {"`auto`": theirs}, None, same).cells()


@click.command(help=__doc__)
@click.option("--rows", "size", type=click.IntRange(1000), default=3_000_000, show_default=True)
@click.option("--queries", "count", type=click.IntRange(1), default=19_544, show_default=True)
def main(size: int, count: int) -> None:
    try:
        device = gpu.device()
    except vecsearch.VecsearchError as error:
        raise click.ClickException(str(error)) from None
    import torch

    sample = vecsearch.load()
    rows, queries = mixtures(sample, size, 0), mixtures(sample, count, 1)
    table = [*searches(rows, queries), google(sample, rows[: size // 10]), graph(rows[: size // 10])]
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device.type
    print(f"{markdown(table)}\n\nOn {name}, with PyTorch {torch.__version__}, k = {K}.")


if __name__ == "__main__":
    main()
