"""What both kinds of approximate index are: they propose rows, and the exact engines' last step ranks them."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from vecsearch.runtime.arrays import Bytes, Ints
from vecsearch.runtime.parallel import Progress, run_tasks, spans
from vecsearch.search.approximate.tuning import Sample, Setting
from vecsearch.search.metrics import Metric
from vecsearch.search.request import How, Request
from vecsearch.search.result import Hits
from vecsearch.store.segment import Segment

NONE_DOUBTFUL: Ints = np.empty(0, np.int64)


class Proposed(NamedTuple):
    hits: Hits
    doubtful: Ints
    """The queries that the exact engine is to answer instead, in order."""

    @classmethod
    def nothing(cls, count: int) -> "Proposed":
        return cls(Hits.none(count), np.arange(count))


Route: TypeAlias = Callable[[Request], Proposed]


class Proposer(ABC):
    """An index over a segment. It does not keep the segment alive, which keeps it."""

    version: int
    """Of `image`."""

    def __init__(self, segment: Segment, metric: Metric, image: Bytes) -> None:
        """Open what `build` made, or raise ValueError. `image` is read in place."""
        self.metric, self.image = metric, image
        self.covered = self.built_on = len(segment)
        """The first rows, which it knows, and how many it knew when it was tuned."""

    @staticmethod
    @abstractmethod
    def build(segment: Segment, threads: int, progress: Progress) -> Bytes:
        """The index as it is saved."""

    @abstractmethod
    def tuned(self, segment: Segment, samples: list[Sample], target: float, threads: int) -> Setting | None:
        """The cheapest setting that assures each sample of the recall. None if only an exact search does."""

    @abstractmethod
    def route(
        self, segment: Segment, request: Request, setting: Setting, tuned_k: int, how: How
    ) -> Route | None:
        """The way to answer `request`, or one like it with other queries. None if the exact engine is to.

        `request` comes from `Request.for_segment`, and has a `k`.
        """

    def propose(
        self, segment: Segment, request: Request, setting: Setting, tuned_k: int, how: How
    ) -> Proposed:
        route = self.route(segment, request := request.for_segment(segment), setting, tuned_k, how)
        return route(request) if route else Proposed.nothing(len(request.queries))

    @staticmethod
    def can_run() -> bool:
        """On this processor."""
        return True

    def nbytes(self, segment: Segment) -> int:
        return len(self.image)


def in_chunks(propose: Route, request: Request, most: int, how: How) -> Proposed:
    """`propose` for even chunks of at most so many queries, on all the threads."""
    count, counting, done = len(request.queries), threading.Lock(), 0

    def answer(span: tuple[int, int]) -> Proposed:
        nonlocal done
        hits, doubtful = propose(request if span == (0, count) else request.take(slice(*span)))
        if how.progress is not None:
            with counting:
                how.progress(done := done + span[1] - span[0] - len(doubtful), count)
        return Proposed(hits, doubtful + span[0])

    chunks = -(-count // (max(most, 1) * how.threads)) * how.threads
    hits, doubtful = zip(*run_tasks(answer, spans(count, -(-count // chunks)), how.threads), strict=True)
    return Proposed(Hits.join(hits), np.concatenate(doubtful))
