"""A search of the inverted lists: the exact engine's scan, taken to the lists that each query calls for."""

from functools import partial
from math import inf, log
from typing import NamedTuple

import numpy as np

from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.runtime.blas import single_threaded_blas
from vecsearch.runtime.crew import lead
from vecsearch.runtime.parallel import processors, run_tasks, spans
from vecsearch.search.approximate.breadths import Look
from vecsearch.search.approximate.probing import REST, Rule, distinct, probes, widen, with_room
from vecsearch.search.approximate.proposer import NONE_DOUBTFUL, Proposed, Route, in_chunks
from vecsearch.search.approximate.rating import rate, rating
from vecsearch.search.approximate.tuning import Sample, Setting
from vecsearch.search.job import Job
from vecsearch.search.ranking import rank
from vecsearch.search.request import How, Request
from vecsearch.search.screen.arguments import CREDIT, END, HELD, NEXT, PAIRS_A_RUN, SmallInts
from vecsearch.search.screen.direct import scan_direct
from vecsearch.search.screen.direct_passes import DirectScreen, Kept, Pairs, by_kept_pass
from vecsearch.search.screen.passes import Coded
from vecsearch.store.segment import Segment

_DEVIATIONS = 3
"""An estimate's usual error is about its margin over the root of the dimensions. Rows within so many of those of the
floor get their final score."""
_LISTS_FOR_EXACT = 3
_LISTS_FOR_ONE_AROUND = 48
"""A query's lead is over the centre at the end of the nearest one in so many."""
_CREDIT_A_NEIGHBOUR, _CREDIT_A_QUERY, _MORE_ROOM = 48, 2048, 4
"""With more survivors than this, rows tie in crowds, which the exact engine copes with."""
_DISTANCES_A_CHUNK, _RESULTS_A_CHUNK, _MOST_A_CHUNK = 2**24, 2**19, 2048
_ROOM_A_USUAL_LIST = 3
_ASKERS_A_LIST = 1.5
"""With fewer, queries go one by one and start with the first four bits."""
_FEWEST_IN_TILES = 4
_FEWEST_ABREAST, _BYTES_A_THREAD = 512, 2**19
"""With fewer queries, threads share the lists: as many threads as get so many bytes each."""


class Layout(NamedTuple):
    """A segment's lists as the kernels read them."""

    coded: Coded
    starts: Ints
    centres: Floats
    """Their codes."""
    frame: Floats
    """Their lengths and their biases."""

    @property
    def most_lists(self) -> int:
        """A query that needs more is answered sooner by the exact engine."""
        return len(self.starts) // _LISTS_FOR_EXACT + 1

    def chunk(self, k: int) -> int:
        """The most queries in one job."""
        return max(min(_DISTANCES_A_CHUNK // len(self.starts), _RESULTS_A_CHUNK // k, _MOST_A_CHUNK), 1)

    def route(
        self, segment: Segment, count: int, k: int, setting: Setting, widening: float, how: How
    ) -> Route:
        """For so many queries at a time."""
        (score_height, score_slope), (lead_height, lead_slope) = setting.curves
        curves = score_height + log(widening), score_slope, lead_height + log(widening), lead_slope
        first, widest = float(setting.breadth), setting.widest * widening
        usual = max(setting.usual * widening, first)
        rule = Rule(first, usual, float(self.most_lists), widest, float(setting.cut), *curves)
        share, are_abreast = rule.usual / len(self.starts), count >= _FEWEST_ABREAST
        worth = 1 + int(count * share * self.coded.rows.codes.nbytes / 2 / _BYTES_A_THREAD)
        crew = 1 if are_abreast else min(how.threads, processors(), worth)

        def one(request: Request) -> Proposed:
            job = Job(segment, request if request.k == k else request._replace(k=k), crew)
            pairs = by_kept_pass(job, self.coded, partial(Visitor, job, self, True, rule), rule)
            return _ranked(job, request, pairs)

        def many(request: Request) -> Proposed:
            job = Job(segment, request._replace(k=k), crew)
            visitor = Visitor(job, self, len(job) * share < _ASKERS_A_LIST, rule)
            return _ranked(job, request, visitor.survivors(job, crew))

        if count == 1 and how.progress is None:
            return one
        how = how if are_abreast else how._replace(threads=1)
        return partial(single_threaded_blas(in_chunks), many, most=self.chunk(k), how=how)


class Visitor(Kept):
    """It takes a first look, and goes on by its rule. The floors of the queries that it gives up become infinite."""

    def __init__(self, job: Job, layout: Layout, coarse: bool, rule: Rule) -> None:
        scan = DirectScreen(job, coarse, layout.coded).arguments(job, _MORE_ROOM, PAIRS_A_RUN)
        found, axes = scan.found._replace(earning=0), layout.coded.axes
        found.counts[CREDIT] = len(job) * (_CREDIT_A_NEIGHBOUR * (job.k or 0) + _CREDIT_A_QUERY)
        super().__init__(job, scan._replace(found=found, caution=0.0))
        far, self.rule = len(layout.starts) // _LISTS_FOR_ONE_AROUND + 2, rule
        narrowing = min(_DEVIATIONS / axes.width**0.5, 1.0)
        tiled = scan.lines
        if coarse:  # Few queries meet in a list, but all meet every centre.
            tiled = tiled[:0] if len(job) < _FEWEST_IN_TILES else DirectScreen(job, False, layout.coded).lines
        self.rating = rating(layout.centres, axes.cuts, layout.frame, len(job), tiled, far, narrowing)
        self.probes = probes(self.rating, scan.tally.floor, layout.starts, coarse, found.counts)
        self._make_room(int(len(job) * _ROOM_A_USUAL_LIST * rule.usual))

    def _make_room(self, pairs: int) -> None:
        self.probes = with_room(self.probes, pairs)
        self.scan = self.scan._replace(askers=self.probes.askers, visits=self.probes.visits)

    def survivors(self, job: Job, threads: int) -> Pairs | None:
        rows, tally, found, numbers, lines = self.scan[:5]
        counts = found.counts
        rate(self.rating, lines, numbers)
        for turn in range(REST + bool(self.rule.most)):
            while pairs := widen(self.probes, numbers, self.rule, turn):
                self._make_room(2 * pairs)
            while counts.item(NEXT) < counts.item(END):
                lead(scan_direct, self.scan, threads)
                if counts.item(CREDIT) < 0 or counts.item(HELD) > self.scan.most // 2:
                    return None
        job.floor[:], held = tally.floor, distinct(found, rows.places)
        return found.queries[:held].copy(), found.positions[:held].copy()


def _ranked(job: Job, request: Request, pairs: Pairs | None) -> Proposed:
    count, floor = len(job.floor), job.floor
    if pairs is None:
        return Proposed.nothing(count)
    hits = rank([(*pairs, job.score(*pairs))], count, request.k)
    doubtful = NONE_DOUBTFUL if count == 1 and floor.item() < inf else (floor == inf).nonzero()[0]
    if request.floor is None and len(hits.scores) < count * (request.k or 0):
        doubtful = ((floor == inf) | (hits.rows.lengths < (request.k or 0))).nonzero()[0]
    return Proposed(hits if request.floor is None else hits.reaching(request.floor), doubtful)


@single_threaded_blas
def first_look(
    segment: Segment, layout: Layout, homes: SmallInts, sample: Sample, lists: int, threads: int
) -> Look:
    """What so many lists show of each query, and how many it would need."""
    request, rule = sample.request.for_segment(segment), Rule(float(lists), float(lists))

    def look(span: tuple[int, int]) -> tuple[Floats, Ints]:
        visitor = Visitor(job := Job(segment, request.take(slice(*span))), layout, False, rule)
        is_whole = visitor.survivors(job, 1) is not None
        tally, lengths, distances = visitor.scan.tally, job.probes.lengths, visitor.rating.distances
        with np.errstate(all="ignore"):
            scores = tally.best[:, tally.k - 1]
            signs = np.stack((scores, scores - visitor.rating.around)) / (1 if lengths is None else lengths)
        signs[:, ~(np.isfinite(signs).all(axis=0) & is_whole)] = -inf
        true = sample.exact.rows.take(slice(*span))
        own = np.where(homes[true.values] < 0, homes[true.values, :1], homes[true.values])
        counts = np.array([np.bincount(line, minlength=256) for line in distances])
        nearest = distances[true.owners[:, None], own].min(axis=1)
        return signs.T.astype(np.float32), 1 + (counts.cumsum(axis=1) - counts)[true.owners, nearest]

    parts = spans(len(sample), min(layout.chunk(request.k or 0), -(-len(sample) // threads)))
    return Look(sample, *map(np.concatenate, zip(*run_tasks(look, parts, threads), strict=True)))
