"""A search of the inverted lists: the exact engine's scan, taken to the lists that each query calls for."""

from typing import NamedTuple

import numpy as np

from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.runtime.crew import lead
from vecsearch.search.approximate.probing import rate, rating, widen
from vecsearch.search.job import Job
from vecsearch.search.screen.arguments import CREDIT, HELD, NEXT, PAIRS_A_RUN
from vecsearch.search.screen.direct import Scan, scan_direct
from vecsearch.search.screen.direct_passes import DirectScreen, Kept, Pairs, by_kept_pass
from vecsearch.search.screen.passes import Coded, new_survivors

_DEVIATIONS = 3
"""An estimate's usual error is about its margin over the root of the dimensions. Rows within so many of those of the
floor get their final score."""
_CREDIT_A_NEIGHBOUR, _CREDIT_A_QUERY = 48, 2048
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
        scan, axes = DirectScreen(job, coarse, layout.coded).arguments(job), layout.coded.axes
        found = new_survivors(job, True, scan.most + 2 * PAIRS_A_RUN, job.threads)._replace(earning=0)
        found.counts[CREDIT] = len(job) * (_CREDIT_A_NEIGHBOUR * (job.k or 0) + _CREDIT_A_QUERY)
        super().__init__(scan._replace(found=found, caution=0.0))
        narrowing = min(_DEVIATIONS / axes.width**0.5, 1.0)
        self.starts, self.ladders = layout.starts, ladders
        self.rating = rating(layout.centres, axes.cuts, layout.frame, scan.lines, narrowing)
        self.reached = np.zeros(len(job), np.int64)

    def survivors(self, job: Job, scan: Scan, threads: int) -> Pairs | None:
        _, tally, found, numbers, lines, coarse, *_ = scan
        counts, distances, starts, keys = found.counts, self.rating.distances, self.starts, []
        rate(self.rating, lines, numbers, coarse)
        self.reached.fill(0)
        for ladder in self.ladders:
            askers, visits = widen(distances, self.reached, (tally.floor, numbers), ladder, starts, coarse)
            counts[NEXT], arguments = 0, Scan(*scan[:-4], len(visits), scan.most, askers, visits)
            while counts.item(NEXT) < len(visits):
                if counts.item(HELD) > scan.most // 2:
                    keys.append(_taken(scan))
                lead(scan_direct, arguments, threads)
                if counts.item(CREDIT) < 0:
                    return None
        pairs = np.concatenate((*keys, _taken(scan))) if keys else _taken(scan)
        pairs.sort()
        pairs = np.append(pairs[:1], pairs[1:][pairs[1:] != pairs[:-1]])
        return pairs >> 32, pairs & 0xFFFFFFFF


def _taken(scan: Scan) -> Ints:
    """The survivors, which are no longer held, as query and place in one number."""
    queries, positions, _, counts, _ = scan.found
    held, counts[HELD] = counts.item(HELD), 0
    return queries[:held] << 32 | scan.rows.places.take(positions[:held])
