"""The approximate peers, and the sweep that finds their fastest settings for a recall."""

from collections.abc import Callable
from contextlib import suppress
from math import sqrt
from pathlib import Path
from typing import Any, ClassVar

import faiss
import numpy as np

from vecsearch.benchmark.peers import faiss_metric, faiss_size, usearch_metric
from vecsearch.benchmark.searchers import Search, Searcher, UnfitError, saved_size
from vecsearch.benchmark.timing import once
from vecsearch.benchmark.units import percent
from vecsearch.benchmark.workload import Workload
from vecsearch.runtime.arrays import Floats

_FINENESS = 1.02
"""A breadth is within this ratio of the least that reaches the recall."""
_CLOSE_TO_BEST, _FINALISTS = 1.25, 3
"""Settings within this ratio of the best time in the sweep are timed properly, up to this many."""
_HOPELESS_SECONDS, _HOPELESS_SECONDS_A_PRODUCT = 2.0, 1e-10
"""A sweep ends at a setting that takes longer than both. The second is several times a flat search's."""
_NO_LONGER_BEST = 2
"""And at one that takes this many times as long as another that reached the recall."""
_RESCORED = (32, 20, 13, 9, 6, 4, 3, 2)
"""Candidates to rescore in float32, as multiples of k."""
_QUERIES_WITH_DEPTHS = 1536
"""For each of their many settings. A graph gets all, since the few queries that it fails make its recall noisy."""
_DEGREE, _GRAPH_BUILD_BREADTH = 32, 200
_TRAINING_ROWS_A_LIST = 40
_SYMPHONY_LEAST_WIDTH = 64


def least_reaching(reaches: Callable[[int], bool], least: int, most: int) -> int | None:
    """Doubles, then bisects, until the answer is within `_FINENESS` of the least that `reaches`."""
    low, high = least - 1, least
    while not reaches(high):
        if high >= most:
            return None
        low, high = high, min(2 * high, most)
    while high > max(low + 1, low * _FINENESS):
        middle = (low + high) // 2
        low, high = (low, middle) if reaches(middle) else (middle, high)
    return high


class Swept(Searcher):
    """Its recall rises with its breadth, which is a number of lists or a graph's queue, and with its depth."""

    is_approximate = True
    label: ClassVar[str]
    depths: ClassVar[tuple[int, ...]] = (1,)
    """The deepest first."""

    def __init__(self, work: Workload, threads: int, **build: Any) -> None:
        self.breadths = work.k, len(work.rows)
        """The least and the most."""
        self._tried: dict[tuple[int, int], tuple[float, float]] = {}
        self._asked = work.queries[: _QUERIES_WITH_DEPTHS if len(self.depths) > 1 else None]
        super().__init__(work, threads, **build)

    def at(self, breadth: int, depth: int) -> Search:
        raise NotImplementedError

    def ways(self, batch: int, recall: float | None = None) -> dict[str, Search]:
        seconds: dict[tuple[int, int], float] = {}
        products = self.work.rows.size * len(self._asked)
        limit, least = max(_HOPELESS_SECONDS, _HOPELESS_SECONDS_A_PRODUCT * products), self.breadths[0]
        for depth in self.depths:
            if (breadth := self._least_breadth(least, depth, recall or 1, limit)) is None:
                break
            least, seconds[breadth, depth] = breadth, self._try(breadth, depth)[1]
            limit = _NO_LONGER_BEST * min(seconds.values())
        if not seconds:
            reached, breadth = max((one[0], -breadth) for (breadth, _), one in self._tried.items())
            raise UnfitError(f"it reached a recall of only {percent(reached)}, at {self._named(-breadth)}")
        best = sorted(seconds, key=seconds.__getitem__)[:_FINALISTS]
        return {
            self._named(*one): self.at(*one)
            for one in best
            if seconds[one] <= _CLOSE_TO_BEST * seconds[best[0]]
        }

    def _named(self, breadth: int, depth: int | None = None) -> str:
        return self.label.format(breadth, (depth or self.depths[0]) * self.work.k)

    def _try(self, breadth: int, depth: int) -> tuple[float, float]:
        """The recall and the seconds."""
        if (breadth, depth) not in self._tried:
            seconds, found = once(self.at(breadth, depth), self._asked)
            self._tried[breadth, depth] = self.work.recall(found), seconds
        return self._tried[breadth, depth]

    def _least_breadth(self, least: int, depth: int, recall: float, limit: float) -> int | None:
        def reaches(breadth: int) -> bool:
            reached, seconds = self._try(breadth, depth)
            if reached < recall and seconds > limit:
                raise TimeoutError
            return reached >= recall

        with suppress(TimeoutError):
            return least_reaching(reaches, least, self.breadths[1])
        return None

    def lists(self, factor: float) -> int:
        """That many times the root of the rows, while each has enough to train on. They bound the breadth."""
        count = len(self.work.rows)
        self.breadths = 1, max(min(round(factor * sqrt(count)), count // _TRAINING_ROWS_A_LIST), 1)
        return self.breadths[1]


class FaissHnsw(Swept):
    name, package, label = "FAISS HNSW", "faiss", "efSearch {}"

    def build(self) -> Any:
        index = faiss.IndexHNSWFlat(self.work.rows.shape[1], _DEGREE, faiss_metric(self.work.metric))
        index.hnsw.efConstruction = _GRAPH_BUILD_BREADTH // 2
        index.add(self.work.rows)
        return index

    def at(self, breadth: int, depth: int) -> Search:
        parameters = faiss.SearchParametersHNSW(efSearch=breadth)
        return lambda queries: self.index.search(queries, self.work.k, params=parameters)[1]

    def size(self) -> int:
        return faiss_size(self.index)


class FaissFastScan(Swept):
    """Inverted lists of 4-bit product codes, whose best are rescored in float32."""

    name, package, label, depths = "FAISS fast-scan", "faiss", "nprobe {}, rescoring {}", _RESCORED
    builds = ({}, {"residual": True})

    def build(self, residual: bool = False) -> Any:
        """Codes of the rows in fewer lists, or of their residuals in more."""
        rows, metric = self.work.rows, faiss_metric(self.work.metric)
        if len(rows) < 16 * _TRAINING_ROWS_A_LIST:
            raise UnfitError(f"it needs {16 * _TRAINING_ROWS_A_LIST} rows to train its codes")
        codes = -(-rows.shape[1] // 2)
        padding = f"Pad{2 * codes}," * (rows.shape[1] % 2)
        recipe = f"{padding}IVF{self.lists(1 + residual)},PQ{codes}x4fs{'r' * residual},RFlat"
        index = faiss.index_factory(rows.shape[1], recipe, metric)
        faiss.extract_index_ivf(index).cp.max_points_per_centroid = 2 * _TRAINING_ROWS_A_LIST
        index.train(rows)
        index.add(rows)
        return index

    def at(self, breadth: int, depth: int) -> Search:
        inner = faiss.SearchParametersIVF(nprobe=breadth)
        parameters = faiss.IndexRefineSearchParameters(k_factor=depth, base_index_params=inner)
        return lambda queries: self.index.search(queries, self.work.k, params=parameters)[1]

    def size(self) -> int:
        return faiss_size(self.index)


class Scann(Swept):
    name, package, is_apart, label, depths = "ScaNN", "scann", True, "{} leaves, rescoring {}", _RESCORED

    def build(self) -> Any:
        import scann

        rows, metric, leaves = self.work.rows, self.work.metric, self.lists(1)
        is_l2, is_cosine = metric == "l2", metric == "cosine"
        builder = scann.scann_ops_pybind.builder(rows, self.work.k, "squared_l2" if is_l2 else "dot_product")
        builder.set_n_training_threads(self.threads).tree(
            leaves,
            leaves,
            training_sample_size=max(100_000, _TRAINING_ROWS_A_LIST * leaves),
            spherical=is_cosine,
            quantize_centroids=True,
            soar_lambda=None if is_l2 else 1.5,
        )
        # The threshold is a score, so it suits unit rows alone.
        builder.score_ah(2, anisotropic_quantization_threshold=0.2 if is_cosine else np.nan)
        index = builder.reorder(self.work.k).build()
        index.set_num_threads(self.threads)
        return index

    def at(self, breadth: int, depth: int) -> Search:
        index, setting = self.index, (self.work.k, depth * self.work.k, breadth)

        def search(queries: Floats) -> Any:
            if len(queries) == 1 and len(found := index.search(queries[0], *setting)[0]) == setting[0]:
                return found[None]
            share = min(-(-len(queries) // self.threads), 256)
            return index.search_batched_parallel(queries, *setting, batch_size=share)[0]

        return search

    def size(self) -> int:
        def save(path: str) -> None:
            Path(path).mkdir()
            self.index.serialize(path)

        return saved_size(save)


class SymphonyQg(Swept):
    name, package, is_apart, label = "SymphonyQG", "rabitqlib", True, "ef {}"
    builds = ({"degree": _DEGREE}, {"degree": 2 * _DEGREE})

    def build(self, degree: int = _DEGREE) -> Any:
        from rabitqlib import SymqgIndex

        if self.work.rows.shape[1] < _SYMPHONY_LEAST_WIDTH:
            raise UnfitError(f"it needs {_SYMPHONY_LEAST_WIDTH} dimensions")
        index = SymqgIndex(
            self.work.rows.shape[1],
            max_degree=degree,
            ef_construction=_GRAPH_BUILD_BREADTH,
            metric="ip" if self.work.metric == "dot" else "l2",
            seed=0,
        )
        index.add(self.work.rows, num_threads=self.threads)
        return index

    def at(self, breadth: int, depth: int) -> Search:
        search, k, threads = self.index.search, self.work.k, self.threads
        return lambda queries: search(queries, k, breadth, num_threads=min(threads, len(queries)))[0]

    def size(self) -> int:
        return saved_size(self.index.save)


class UsearchHnsw(Swept):
    name, package, is_apart, label = "USearch HNSW", "usearch", True, "expansion {}"

    def build(self) -> Any:
        from usearch.index import Index

        rows = self.work.rows
        # Half precision is faster, but only unit rows are sure to fit its range.
        kind = "f16" if self.work.metric == "cosine" else "f32"
        index = Index(
            ndim=rows.shape[1], metric=usearch_metric(self.work.metric), dtype=kind, connectivity=_DEGREE
        )
        index.add(np.arange(len(rows)), rows, threads=self.threads)
        return index

    def at(self, breadth: int, depth: int) -> Search:
        def search(queries: Floats) -> Any:
            self.index.expansion_search = breadth
            found = self.index.search(queries, self.work.k, threads=min(self.threads, len(queries)))
            return np.resize(found.keys, (len(queries), self.work.k))

        return search

    def size(self) -> int:
        return int(self.index.serialized_length)
