"""One job timed for vecsearch and for each peer, with the answers compared."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from threadpoolctl import threadpool_limits

from vecsearch.benchmark.timing import MemoryGrowth, Timing, measure, measure_each, measure_peer

OURS = "vecsearch"
SINGLE_QUERIES = 500

Contestant: TypeAlias = Callable[[slice], Any]
"""Does a slice of a contest's items, and returns its answers."""


@dataclass
class Entry:
    """One contestant's result."""

    timing: Timing
    memory: int | None
    """How far the process's peak memory rose while it ran."""
    agreement: float | None = None
    """The share of its answers that equal those of our exact engine."""
    recall: float | None = None


@dataclass
class Contest:
    """`items` things of one kind, done by each contestant. A single item is another one in each run."""

    job: str
    items: int
    unit: str
    judge: Callable[[Any, Any], float]
    """The agreement of our answers and a peer's, which may be for the first items only."""
    budget: float
    """About how many seconds each contestant gets."""
    threads: int
    """For the peers' BLAS and OpenMP."""
    entries: dict[str, Entry] = field(default_factory=dict)

    def add_ours(self, call: Contestant, name: str = OURS) -> Entry:
        with MemoryGrowth() as growth:
            timing = self._time(measure, call, self.items)
        self.entries[name] = Entry(timing, growth.size)
        return self.entries[name]

    def add_peer(self, name: str, *variants: Contestant, sample: int | None = None) -> None:
        """Enter the fastest way to run a peer. It does at most `sample` items, and its time is scaled up."""
        count = min(sample or self.items, self.items)
        with threadpool_limits(self.threads), MemoryGrowth() as growth:
            timings = [self._time(measure_peer, call, count) for call in variants]
        best = min(timings, key=lambda timing: timing.seconds)
        self.entries[name] = Entry(best, growth.size, self.judge(self.ours.answer, best.answer))

    @property
    def ours(self) -> Timing:
        return self.entries[OURS].timing

    @property
    def peers(self) -> dict[str, Timing]:
        return {name: entry.timing for name, entry in self.entries.items() if entry.agreement is not None}

    def _time(self, timer: Callable[..., Timing], call: Contestant, count: int) -> Timing:
        if self.items > 1:
            return timer(partial(call, slice(count)), budget=self.budget).scaled(self.items / count)
        each = measure_each(call, [slice(i, i + 1) for i in range(SINGLE_QUERIES)], self.budget)
        return Timing(each.runs, np.concatenate(each.answer))
