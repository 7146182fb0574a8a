"""A search of the inverted lists: the exact engine's scan, taken to the lists that each query calls for."""

from typing import NamedTuple

import numpy as np

from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.runtime.crew import lead
from vecsearch.search.approximate.probing import distinct, probes, rate, rating, widen, with_room
from vecsearch.search.job import Job
from vecsearch.search.screen.arguments import CREDIT, END, HELD, NEXT, PAIRS_A_RUN
from vecsearch.search.screen.direct import scan_direct
from vecsearch.search.screen.direct_passes import DirectScreen, Kept, Pairs, by_kept_pass
from vecsearch.search.screen.passes import Coded, new_survivors

_DEVIATIONS = 3
"""An estimate's usual error is about its margin over the root of the dimensions. Rows within so many of those of the
floor get their final score."""
_LISTS_FOR_ONE_AROUND = 48
_CREDIT_A_NEIGHBOUR, _CREDIT_A_QUERY, _MORE_ROOM = 48, 2048, 4
"""With more survivors than this, rows tie in crowds, which the exact engine copes with."""


class Layout(NamedTuple):
    """A segment's lists as the kernels read them."""

    coded: Coded
    starts: Ints
    centres: Floats
    """Their codes."""
    frame: Floats
    """Their lengths and their biases."""


class Visitor(Kept):
    """It takes a round for each of its `ladders`. The floors of the queries that those give up become infinite."""

    def __init__(self, job: Job, layout: Layout, coarse: bool, ladders: tuple[Floats, ...]) -> None:
        scan, axes, self.ladders = (
            DirectScreen(job, coarse, layout.coded).arguments(job),
            layout.coded.axes,
            ladders,
        )
        most = _MORE_ROOM * scan.most
        found = new_survivors(job, True, most + 2 * PAIRS_A_RUN, job.threads)._replace(earning=0)
        found.counts[CREDIT] = len(job) * (_CREDIT_A_NEIGHBOUR * (job.k or 0) + _CREDIT_A_QUERY)
        super().__init__(job, scan._replace(found=found, caution=0.0, most=most))
        far, narrowing = (
            len(layout.starts) // _LISTS_FOR_ONE_AROUND + 2,
            min(_DEVIATIONS / axes.width**0.5, 1.0),
        )
        self.rating = rating(layout.centres, axes.cuts, layout.frame, scan.lines, far, narrowing)
        self.probes = probes(self.rating, scan.tally.floor, layout.starts, coarse, found.counts)
        self._make_room(0)

    def _make_room(self, pairs: int) -> None:
        self.probes = with_room(self.probes, pairs)
        self.scan = self.scan._replace(askers=self.probes.askers, visits=self.probes.visits)

    def survivors(self, job: Job, threads: int) -> Pairs | None:
        rows, tally, found, numbers, lines, coarse = self.scan[:6]
        counts, is_first = found.counts, True
        rate(self.rating, lines, numbers, coarse)
        for ladder in self.ladders:
            while pairs := widen(self.probes, numbers, ladder, is_first):
                self._make_room(2 * pairs)
            is_first = False
            while counts.item(NEXT) < counts.item(END):
                lead(scan_direct, self.scan, threads)
                if counts.item(CREDIT) < 0 or counts.item(HELD) > self.scan.most // 2:
                    return None
        job.floor[:], held = tally.floor, distinct(found, rows.places)
        return found.queries[:held].copy(), found.positions[:held].copy()
