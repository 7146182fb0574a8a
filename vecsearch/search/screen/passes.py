"""The screened search: a Numba scan rules out nearly every row, and FAISS scores the rest."""

from abc import abstractmethod
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.runtime.lanes import LANES
from vecsearch.search.engines.engine import Pass
from vecsearch.search.job import Job
from vecsearch.search.metrics import Frame, Metric
from vecsearch.search.ranking import Finalists
from vecsearch.search.rounding import blas_error
from vecsearch.search.screen.arguments import CREDIT, HELD, LARGEST_K, Rows, Survivors, Tally
from vecsearch.search.screen.axes import Axes, plain_axes
from vecsearch.search.screen.codes import READERS, RowCodes, row_codes
from vecsearch.search.screen.kernels.kernel import BLOCK
from vecsearch.search.screen.order import tier_end
from vecsearch.search.screen.products import KERNEL
from vecsearch.search.screen.quantizing import HEADER, RECORDS, encode_queries
from vecsearch.store.segment import Segment

# The scan is defeated when more rows pass than float32 tiles would cost. It starts with credit for floors to rise.
_PAYING_SHARE_FINE, _PAYING_SHARE_OTHERWISE = 1 / 16, 1 / 2
_CREDIT_A_NEIGHBOUR, _CREDIT_A_QUERY, _CREDIT_A_PASS = 12, 384, 2**14
_SHARE_IN_ADVANCE = 1 / 8
"""Of what all the rows will earn, since those that crowd together may come first."""
_ROOM_A_NEIGHBOUR, _ROOM_A_PASS = 8, 2**13


def frozen(array: npt.NDArray[Any] | None, kind: type = np.float32) -> npt.NDArray[Any]:
    """A read-only, contiguous view: the one array type for which the scans are compiled. None becomes empty."""
    if array is None:
        return _nothing(kind)
    view = np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view


@cache
def _nothing(kind: type) -> npt.NDArray[Any]:
    return frozen(np.empty(0, kind))


NO_NUMBERS, NO_LOSSES = np.empty((0, 3), np.float32), np.empty(0, np.float32)


class Coded(NamedTuple):
    """A segment as the scans read it, with no row banned."""

    rows: Rows
    axes: Axes
    is_best: bool
    idle: dict[object, list[Any]]
    """Working memory that single queries pass on."""

    def end(self, stop: int) -> int:
        """The position before which all the places before `stop` lie. Only codes in stages are reordered."""
        return (
            stop
            if len(self.axes.cuts) == 2
            else min(tier_end(stop), len(self.rows.order) or len(self.rows.floats))
        )

    def filtered(self, job: Job) -> Rows:
        return self.rows if job.banned is None else self.rows._replace(banned=frozen(job.banned))


def coded(segment: Segment, metric: Metric, best: bool = False, threads: int = 1) -> Coded:
    key = READERS, metric.codes_tag
    if (kept := segment.notes.get(key, {}).get(metric)) is not None and (kept.is_best or not best):
        return kept  # type: ignore[no-any-return]
    del kept
    no_codes = RowCodes(plain_axes(segment.dimensions), np.empty(0, np.int32), np.empty(0, np.float32))
    codes = row_codes(segment, metric, best, threads) if KERNEL.multiplies else no_codes
    rows = rows_of(segment, metric.frame(segment, threads), codes, len(segment))
    made = segment.notes.setdefault(key, {})[metric] = Coded(rows, codes.axes, best, {})
    return made


def rows_of(segment: Segment, frame: Frame, codes: RowCodes, positions: int) -> Rows:
    """`codes` have rows at so many positions."""
    lengths, biases = (
        frozen(one if one is None else one[codes.places[:positions]]) for one in (frame.lengths, frame.biases)
    )
    places, order, banned = frozen(codes.places), frozen(segment.order, np.int64), frozen(None, np.bool_)
    rounding = np.float32(4 * blas_error(segment.dimensions))
    return Rows(
        frozen(codes.words), codes.axes.cuts, places, order, segment.floats, lengths, biases, banned, rounding
    )


def new_tally(floor: Floats, job: Job, is_shared: bool = True) -> Tally:
    k = job.k if job.k and job.k <= LARGEST_K else 0
    best = np.empty((len(floor), -(-k // LANES) * LANES), np.float32)
    best.fill(-np.inf)
    return Tally(floor, best, np.zeros(len(floor) * is_shared, np.int64), k, 0, False, *tally_filter(job))


def tally_filter(job: Job) -> tuple[int, Ints, Ints, Ints]:
    offsets, excluded = job.excluded or (None, None)
    if excluded is not None and len(excluded) > 1:
        excluded = np.sort(excluded if len(job) == 1 else job.exclusions.owners << 32 | excluded) & 0xFFFFFFFF
    return job.stop, frozen(offsets, np.int64), frozen(excluded, np.int64), frozen(job.before, np.int64)


def query_lines(
    axes: Axes,
    turned: Floats,
    estimates: int,
    numbers: Floats = NO_NUMBERS,
    coarse: bool = False,
    losses: Floats = NO_LOSSES,
) -> Floats:
    """A line for each query, with room for so many estimates at its end. Its length is an odd number of cache lines,
    or the lines would compete for a few places in the cache."""
    words = RECORDS + turned.shape[1] // 4 + (len(axes.cuts) - 1) * HEADER + estimates
    lines = np.empty((len(turned), (-(-words // LANES) | 1) * LANES), np.float32)
    encode_queries(turned, numbers, axes.cuts, axes.rounding, coarse, KERNEL.pairs, lines, losses)
    return lines


def new_survivors(job: Job, is_fine: bool, size: int, threads: int = 1) -> Survivors:
    count, pairs = len(job), np.empty((2, threads * size), np.int64)
    counts = np.zeros(HELD + threads, np.int64)
    share = _PAYING_SHARE_FINE if is_fine else _PAYING_SHARE_OTHERWISE
    each = _CREDIT_A_NEIGHBOUR * (job.k or 0) + _CREDIT_A_QUERY + int(job.stop * share * _SHARE_IN_ADVANCE)
    counts[CREDIT], earning = count * each + _CREDIT_A_PASS, int(count * BLOCK * share)
    return Survivors(pairs[0], pairs[1], np.empty(threads * size, np.float32), counts, earning)


def most_held(job: Job) -> int:
    return len(job) * _ROOM_A_NEIGHBOUR * ((job.k or 0) + 1) + _ROOM_A_PASS


class ScreenedPass(Pass):
    """Its spans are positions of the codes. Where the bounds prove too loose to pay, it gives the job up."""

    def __init__(self, job: Job, finalists: Finalists, codes: Coded, found: Survivors) -> None:
        super().__init__(job, finalists)
        self.codes, self.found = codes, found

    @abstractmethod
    def sift(self, start: int, stop: int, resume: int) -> tuple[int, int]:
        """Run the scan. Returns the position at which it stopped, and the query to go on with there."""

    def scan(self, start: int, stop: int) -> None:
        job, counts, resume = self.job, self.found.counts, 0
        stop = self.codes.end(stop) if stop == job.stop else stop
        while start < stop and not job.is_given_up:
            start, resume = self.sift(start, stop, resume)
            if counts[CREDIT] < 0:
                job.is_given_up = True
            elif counts[HELD] > most_held(job) // 2:
                self.finish()

    def take(self) -> tuple[Ints, Ints, Floats]:
        """The survivors' queries, positions and upper bounds, which are no longer held."""
        queries, positions, uppers, counts, _ = self.found
        held, counts[HELD] = counts.item(HELD), 0
        return queries[:held], positions[:held], uppers[:held]

    def finish(self) -> None:
        queries, positions, _ = self.take()
        if not self.job.is_given_up:
            places = self.codes.rows.places[positions].astype(np.int64) if KERNEL.multiplies else positions
            self.finalists.add(queries, places)
