"""The indexes that a workload is run on: what they have in common, and our own."""

import logging
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

from vecsearch.benchmark.contests import OURS
from vecsearch.benchmark.timing import once
from vecsearch.benchmark.workload import Workload
from vecsearch.index.vectors import VectorIndex
from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.search.screen.codes import row_codes

Search: TypeAlias = Callable[[Floats], Ints]
"""Queries -> k rows for each."""

_LOADING_ROWS = 4096


class UnfitError(Exception):
    """A peer cannot do this workload. The message says why."""


class Searcher:
    """One library's index over the rows of a workload, whose queries it may be tuned on."""

    name: ClassVar[str]
    package: ClassVar[str] = "numpy"
    is_approximate: ClassVar[bool] = False
    is_apart: ClassVar[bool] = False
    """Whether it runs in a process of its own, as native code that we do not depend on may abort or print."""
    builds: ClassVar[Sequence[Mapping[str, Any]]] = ({},)
    """The keywords of `build` among which its best lie."""
    index: Any

    def __init__(self, work: Workload, threads: int, **build: Any) -> None:
        self.work, self.threads = work, threads
        self.built = ", ".join(name if value is True else f"{name} {value}" for name, value in build.items())
        self.load()
        self.build_seconds, self.index = once(lambda: self.build(**build))

    def load(self) -> None:
        """What a process does once, and is no part of the build."""
        import_module(self.package)

    def build(self) -> Any:
        raise NotImplementedError

    def ways(self, batch: int, recall: float | None = None) -> dict[str, Search]:
        """The settings, by name, among which the fastest lies for this many queries a call."""
        raise NotImplementedError

    def sample(self) -> int | None:
        """The most queries of a call that it is timed on."""
        return None

    def size(self) -> int:
        """In bytes, with the vectors."""
        return self.work.rows.nbytes


def saved_size(save: Callable[[str], object]) -> int:
    """The bytes that `save` writes at a path, be it a file or a folder."""
    with tempfile.TemporaryDirectory() as folder:
        save(f"{folder}/index")
        return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())


class Exact(Searcher):
    """Its build includes saving it, and the codes that searches would otherwise make as they go."""

    name, engine = OURS, "auto"

    def load(self) -> None:
        self._small().search(self.work.queries, self.work.k, engine="screen")

    def build(self) -> Any:
        index = VectorIndex(self.work.rows, self.work.metric, threads=self.threads)
        self.prepare(index)
        return index

    def prepare(self, index: VectorIndex) -> None:
        row_codes(index._ledger.now().store.first, index._metric, True, self.threads)
        self._size = saved_size(index.save)

    def ways(self, batch: int, recall: float | None = None) -> dict[str, Search]:
        return {"": lambda queries: self.index.search(queries, self.work.k, engine=self.engine).ids}

    def size(self) -> int:
        return self._size

    def _small(self) -> VectorIndex:
        return VectorIndex(self.work.rows[:_LOADING_ROWS], self.work.metric, threads=self.threads)


class Gpu(Exact):
    """Its build includes sending the rows to the card."""

    name, package, is_apart, engine = f"{OURS} gpu", "torch", True, "gpu"

    def load(self) -> None:
        self.prepare(self._small())

    def prepare(self, index: VectorIndex) -> None:
        index.search(self.work.queries[:1], self.work.k, engine=self.engine)
        self._size = self.work.rows.nbytes


class Ivf(Exact):
    """Its build includes tuning for the first recall. It tunes itself, unless the queries were given."""

    name, engine, is_approximate = f"{OURS} ivf", "ivf", True
    _recall: float | None = None

    def load(self) -> None:
        log = logging.getLogger("vecsearch.search")
        level = log.level
        log.setLevel(logging.ERROR)  # Its warnings would be about rows and a recall that nobody asked for.
        try:
            self._small().build_approximate(self.engine)
        finally:
            log.setLevel(level)

    def prepare(self, index: VectorIndex) -> None:
        pass

    def ways(self, batch: int, recall: float | None = None) -> dict[str, Search]:
        if recall != self._recall:
            given = {"queries": self.work.queries} if self.work.are_given else {}
            seconds, _ = once(
                partial(self.index.build_approximate, self.engine, recall, self.work.k, **given)
            )
            self.build_seconds += seconds if self._recall is None else 0
            self._recall = recall
        return super().ways(batch)

    def size(self) -> int:
        return saved_size(self.index.save)


class Hnsw(Ivf):
    name, engine = f"{OURS} hnsw", "hnsw"
