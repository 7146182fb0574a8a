"""One job timed for vecsearch and for each peer, with the answers compared."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from threadpoolctl import threadpool_limits

from vecsearch.benchmark.machine import Bystanders
from vecsearch.benchmark.timing import MemoryGrowth, Timing, measure, measure_each, measure_peer

OURS = "vecsearch"
SINGLE_QUERIES = 500

Contestant: TypeAlias = Callable[[slice], Any]
"""Does a slice of a contest's items, and returns its answers."""


def queries_a_call(batch: int) -> str:
    return f"{batch:,} {'query' if batch == 1 else 'queries'} a call"


@dataclass
class Entry:
    """One contestant's result."""

    timing: Timing
    memory: int | None
    """How far the process's peak memory rose while it ran."""
    is_disturbed: bool = False
    """Whether other programs took processor time that it could have used."""
    setting: str = ""
    agreement: float | None = None
    """The share of its answers that equal those of our exact engine."""
    recall: float | None = None
    target: float | None = None
    """The recall that it was tuned for."""
    build_seconds: float | None = None
    least_build_seconds: float | None = None
    """Of all the builds that were tried."""
    index_bytes: int | None = None


@dataclass
class Contest:
    """`items` things of one kind, done by each contestant. A single item is another one in each run."""

    job: str
    items: int
    unit: str
    judge: Callable[[Any, Any], float] | None
    """The agreement of our answers and a peer's, which may be for the first items only."""
    budget: float
    """About how many seconds each contestant gets."""
    threads: int
    """For the peers' BLAS and OpenMP."""
    singles: int = SINGLE_QUERIES
    entries: dict[str, Entry] = field(default_factory=dict)

    def add_ours(self, call: Contestant) -> None:
        self.entries[OURS] = self.fastest({"": call}, is_ours=True)

    def add_peer(self, name: str, *variants: Contestant, sample: int | None = None) -> None:
        ways = {str(number): call for number, call in enumerate(variants)}
        entry = self.entries[name] = replace(self.fastest(ways, False, sample), setting="")
        entry.agreement = self.judge(self.ours.answer, entry.timing.answer) if self.judge else None

    def fastest(self, ways: Mapping[str, Contestant], is_ours: bool, sample: int | None = None) -> Entry:
        """The fastest way to run a contestant. It does at most `sample` items, and its time is scaled up."""
        count, timer = min(sample or self.items, self.items), measure if is_ours else measure_peer
        with nullcontext() if is_ours else threadpool_limits(self.threads), MemoryGrowth() as growth:
            others = Bystanders()
            timings = {setting: self._time(timer, call, count) for setting, call in ways.items()}
            is_disturbed = others.crowd_out(self.threads)
        best = min(timings, key=lambda setting: timings[setting].seconds)
        return Entry(timings[best], growth.size, is_disturbed, best)

    @property
    def ours(self) -> Timing:
        return self.entries[OURS].timing

    @property
    def peers(self) -> dict[str, Timing]:
        return {name: entry.timing for name, entry in self.entries.items() if not name.startswith(OURS)}

    def _time(self, timer: Callable[..., Timing], call: Contestant, count: int) -> Timing:
        if self.items > 1:
            return timer(partial(call, slice(count)), budget=self.budget).scaled(self.items / count)
        each = measure_each(call, [slice(i, i + 1) for i in range(self.singles)], self.budget)
        return Timing(each.runs, np.concatenate(each.answer))
