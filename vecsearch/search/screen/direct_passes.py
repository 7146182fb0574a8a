"""The screened search for queries that are vectors."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import ClassVar, TypeAlias

import numpy as np

from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.runtime.crew import lead
from vecsearch.search.job import Job
from vecsearch.search.ranking import Finalists
from vecsearch.search.request import Filter
from vecsearch.search.rounding import UNDERFLOW
from vecsearch.search.screen.arguments import END, HELD, NEXT, Rows, Tally
from vecsearch.search.screen.direct import Scan, room, scan_direct
from vecsearch.search.screen.passes import (
    NO_LOSSES,
    NO_NUMBERS,
    Coded,
    ScreenedPass,
    coded,
    most_held,
    new_survivors,
    new_tally,
    query_lines,
    tally_filter,
)
from vecsearch.search.screen.products import KERNEL
from vecsearch.search.screen.quantizing import encode_queries
from vecsearch.store.segment import normalize

Pairs: TypeAlias = tuple[Ints, Ints]
"""Queries and places."""

_DEVIATIONS = 4
"""An estimate's usual error is under its margin over the root of the first stage's dimensions. Floors are guessed so
many of those lower. Too high a guess costs a pass over the floats."""
_ROOM_A_QUERY = 32
_SECONDS_TO_STAY_ALONE = 0.02
_MOST_IDLE = 8
_NO_VISITS = np.empty((0, 4), np.int32)


def _probes(job: Job, rows: Rows) -> tuple[Floats, Floats]:
    """The probes at unit length, and `Scan.numbers`."""
    vectors, lengths, offsets = job.probes
    if lengths is None:
        return vectors, NO_NUMBERS
    normalize(vectors, unit := np.empty_like(vectors))
    numbers = np.empty((len(job), 3), np.float32)
    numbers[:, 0], numbers[:, 2] = lengths, UNDERFLOW * (1 + lengths + 2 * job.segment.longest)
    if offsets is not None:
        numbers[:, 2] += rows.rounding * np.abs(offsets)
    numbers[:, 1] = numbers[:, 2] if offsets is None else numbers[:, 2] + offsets
    return unit, numbers


class DirectScreen:
    """A job in the form that the scan reads."""

    def __init__(
        self, job: Job, coarse: bool = False, codes: Coded | None = None, tally: Tally | None = None
    ) -> None:
        self.codes, self.coarse, self.tally = codes or coded(job.segment, job.metric), coarse, tally
        (unit, self.numbers), axes = _probes(job, self.codes.rows), self.codes.axes
        self.lines = query_lines(axes, axes.turned(unit), KERNEL.tile_rows, self.numbers, coarse)

    def __call__(self, job: Job, finalists: Finalists) -> "DirectPass":
        return DirectPass(job, finalists, self)

    def arguments(self, job: Job, more_room: int = 1, pairs_a_run: int = 0) -> Scan:
        """For one pass, on all the job's threads.

        It holds so many times the usual survivors. A run has every query, unless its visit limits the pairs.
        """
        floats, queues, run = room(self.lines, job.threads)
        tally = self.tally or new_tally(job.floor, job, job.threads > 1)
        if tally.k:
            job.guesses.append(tally.best[:, tally.k - 1])
        most = more_room * (most_held(job) + _ROOM_A_QUERY * len(job))
        caution = _DEVIATIONS / int(self.codes.axes.cuts[1]) ** 0.5
        found = new_survivors(job, True, most + 2 * (pairs_a_run or run * len(job)), job.threads)
        asked = self.numbers, self.lines, self.coarse, min(caution, 1.0)
        everyone = np.arange(len(job), dtype=np.int32), _NO_VISITS
        return Scan(self.codes.filtered(job), tally, found, *asked, floats, queues, run, most, *everyone)


class DirectPass(ScreenedPass):
    """It spreads each call over the job's threads itself."""

    def __init__(self, job: Job, finalists: Finalists, screen: DirectScreen) -> None:
        self.arguments = screen.arguments(job)
        super().__init__(job, finalists, screen.codes, self.arguments.found)

    def sift(self, start: int, stop: int, resume: int) -> tuple[int, int]:
        self.found.counts[NEXT], self.found.counts[END] = start, stop
        lead(scan_direct, self.arguments, self.job.threads)
        return min(self.found.counts.item(NEXT), stop), 0


class Kept(ABC):
    """A pass for one query that the next one takes over, since setting it up takes as long as a short scan."""

    busy: ClassVar[set["Kept"]] = set()
    alone_until = 0.0
    """While other threads ask too, each keeps to its own processor."""

    def __init__(self, job: Job, scan: Scan) -> None:
        self.scan, self.counts = scan, scan.found.counts.copy()
        self.filter: Filter | None = None
        """The one that `scan` has."""

    @abstractmethod
    def survivors(self, job: Job, threads: int) -> Pairs | None:
        """The pairs that could be in the result. None if there are too many to hold."""

    def renew(self, job: Job, codes: Coded) -> None:
        """Make the scan as it would be for this job. It keeps a `floor` of its own."""
        scan, axes, (unit, numbers) = self.scan, codes.axes, _probes(job, codes.rows)
        if (
            job.filter is not self.filter
            or job.banned is not job.filter.banned
            or numbers is not scan.numbers
        ):
            tally = Tally(*scan.tally[:6], *tally_filter(job))
            self.scan = scan = Scan(codes.filtered(job), tally, scan.found, numbers, *scan[4:])
            self.filter = job.filter if job.banned is job.filter.banned else None
        encode_queries(
            axes.turned(unit), numbers, axes.cuts, axes.rounding, True, False, scan.lines, NO_LOSSES
        )
        scan.found.counts[:], scan.tally.floor[0] = self.counts, job.floor.item()
        scan.tally.best.fill(-np.inf)


def by_kept_pass(job: Job, codes: Coded, make: Callable[[], Kept], key: object = None) -> Pairs | None:
    """One query's survivors, from an idle pass for such a job and `key`, or else from a new one."""
    if (spare := codes.idle.get(key := (job.k, job.threads, key))) is None:
        if len(codes.idle) >= _MOST_IDLE:
            codes.idle.clear()
        spare = codes.idle[key] = []
    try:
        kept: Kept = spare.pop()
    except IndexError:
        kept = make()
    try:
        Kept.busy.add(kept)
        if len(Kept.busy) > 1:
            Kept.alone_until = monotonic() + _SECONDS_TO_STAY_ALONE
        kept.renew(job, codes)
        pairs = kept.survivors(job, job.threads if monotonic() > Kept.alone_until else 1)
    finally:
        Kept.busy.discard(kept)
    spare.append(kept)
    return pairs


class _Single(Kept):
    def __init__(self, job: Job, codes: Coded) -> None:
        super().__init__(job, DirectScreen(job, True, codes).arguments(job))
        self.counts[END] = codes.end(job.stop)
        self.guesses = job.guesses

    def survivors(self, job: Job, threads: int) -> Pairs | None:
        lead(scan_direct, scan := self.scan, threads)
        queries, positions, _, counts, _ = scan.found
        held, job.guesses = counts.item(HELD), [guess.copy() for guess in self.guesses]
        if counts.item(NEXT) < counts.item(END):
            return None
        return queries[:held].copy(), scan.rows.places.take(positions[:held]).astype(np.int64)


def single_survivors(best: bool, threads: int, job: Job) -> Pairs | None:
    codes = coded(job.segment, job.metric, best, threads)
    return by_kept_pass(job, codes, partial(_Single, job, codes), job.stop)
