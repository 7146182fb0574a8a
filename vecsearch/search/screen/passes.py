"""The screened search: the Numba scan rules out nearly every row, and FAISS scores the rest."""

from itertools import accumulate
from typing import Any

import numpy as np
import numpy.typing as npt

from vecsearch.runtime.arrays import Floats, Ints, aligned_empty
from vecsearch.runtime.lanes import LANES
from vecsearch.search.engines.engine import Pass
from vecsearch.search.engines.exhaustive import Exhaustive
from vecsearch.search.engines.tiles import FEWEST_QUERIES, Tiles
from vecsearch.search.job import Job
from vecsearch.search.metrics import Metric, pair_products
from vecsearch.search.ranking import Finalists
from vecsearch.search.request import Queries
from vecsearch.search.rounding import UNDERFLOW, blas_error
from vecsearch.search.screen.arguments import (
    BLOCK_LINES,
    CREDIT,
    DIRECT,
    HELD,
    LARGEST_K,
    Asked,
    Rows,
    UInts,
    Work,
)
from vecsearch.search.screen.codes import MIXING_ERROR, QueryCodes, RowCodes, encode_queries, row_codes
from vecsearch.search.screen.kernels.kernel import BLOCK, COARSE, FINE, GROUP
from vecsearch.search.screen.products import KERNEL
from vecsearch.search.screen.scan import scan
from vecsearch.store.segment import Segment

_DIRECT_LINES = 2 * GROUP
_BLAS_TABLE_FLOATS, _MOST_BLAS_BLOCKS = 2**20, 64
_CROSS_TERM_ROUNDING = 1.05
_QUERIES_TO_COMPARE = 999

# The scan is defeated when more rows pass than float32 tiles would cost. It starts with credit for floors to rise.
_PAYING_SHARE_FINE, _PAYING_SHARE_OTHERWISE = 1 / 16, 1 / 2
_CREDIT_A_NEIGHBOUR, _CREDIT_A_QUERY, _CREDIT_A_PASS = 12, 384, 2**14
_ROWS_AFTER_A_DEFEAT = 2**16
_ROOM_A_NEIGHBOUR, _ROOM_A_DIRECT_QUERY, _ROOM_A_PASS = 8, 512, 2**15


def _frozen(array: npt.NDArray[Any] | None, kind: type = np.float32) -> npt.NDArray[Any]:
    """A read-only, contiguous view: the one array type for which the scan is compiled. None becomes empty."""
    view = np.empty(0, kind) if array is None else np.ascontiguousarray(array).view()
    view.setflags(write=False)
    return view


_NO_PAIRS = np.empty((0, 2), np.uint32)
_NO_CODES = RowCodes(_frozen(None, np.uint8), _frozen(None), _frozen(None), _frozen(None, np.int32))


def _aligned(*shapes: tuple[int, int]) -> list[Floats]:
    """Matrices that each start a cache line, if their widths are whole lines."""
    ends = list(accumulate(height * width for height, width in shapes))
    room = aligned_empty(4 * ends[-1]).view(np.float32)
    return [
        room[end - height * width : end].reshape(height, width)
        for end, (height, width) in zip(ends, shapes, strict=True)
    ]


def _direct_terms(count: int) -> tuple[UInts, UInts, UInts]:
    """`Asked.terms`, `pairs` and `halves` for queries that share nothing."""
    lines = np.arange(count, dtype=np.uint32)[:, None]
    if KERNEL.multiplies:
        lines %= _DIRECT_LINES
    return lines.repeat(3, axis=1), _NO_PAIRS, lines.repeat(2, axis=1)


def _shared_terms(queries: Queries, terms: Ints) -> tuple[UInts, UInts, UInts]:
    """The same for two terms, or for an analogy's three in any order."""
    if terms.shape[1] == 2:
        return terms[:, (0, 0, 1)].astype(np.uint32, "C"), _NO_PAIRS, terms.astype(np.uint32, "C")
    (b, a, c), lines, some = queries.analogy_terms(), len(queries.basis), slice(_QUERIES_TO_COMPARE)
    # b and c count alike, so a's partner is whichever makes fewer pairs.
    if len(np.unique(c[some] * lines + a[some])) < len(np.unique(b[some] * lines + a[some])):
        b, c = c, b
    keys, numbers = np.unique(b * lines + a, return_inverse=True)
    columns = (b, a, c), np.divmod(keys, lines), (lines + numbers, c)
    return tuple(np.stack(some, axis=1).astype(np.uint32) for some in columns)  # type: ignore[return-value]


def _sum_errors(terms: UInts, errors: Floats, remainders: Floats) -> Floats:
    """The length of each query's remainders, summed as b - a + c."""
    lines = np.ascontiguousarray(terms.T, np.int64)
    squares: Floats = _CROSS_TERM_ROUNDING * (errors**2)[lines].sum(axis=0)
    for i, j, factor in (0, 1, -2), (1, 2, -2), (0, 2, 2):
        squares += factor * pair_products(remainders, lines[i], remainders, lines[j])
    return np.sqrt(np.maximum(squares, 0))


def _rows_of(segment: Segment, metric: Metric, bits: int, threads: int) -> Rows:
    """The segment as the scan reads it, with no row banned."""
    if (metric, bits) not in segment.notes:
        lengths, scales, centre, biases = metric.frame(segment, threads)
        segment.notes[metric, bits] = Rows(
            codes=row_codes(segment, metric, KERNEL, bits, threads) if KERNEL.multiplies else _NO_CODES,
            coarse=bits == COARSE,
            order=_frozen(segment.order, np.int64),
            floats=segment.floats,
            centre=_frozen(np.zeros(segment.dimensions, np.float32) if centre is None else centre),
            scales=_frozen(scales),
            lengths=_frozen(lengths),
            biases=_frozen(biases),
            banned=_frozen(None, np.bool_),
            rounding=np.float32(4 * blas_error(segment.dimensions) + MIXING_ERROR),
        )
    rows: Rows = segment.notes[metric, bits]
    return rows


class Screen:
    """A job in the form that the scan reads, shared by the threads that work on it."""

    def __init__(self, job: Job, is_shared: bool, bits: int = FINE, threads: int = 1) -> None:
        """Shared queries combine lines of one table. They must be `Queries.fit_table`."""
        rows = _rows_of(job.segment, job.metric, bits, threads)
        self.rows = rows if job.banned is None else rows._replace(banned=_frozen(job.banned))
        self.asked = self._asked(job, is_shared, bits)
        self.shares = np.full((job.threads, len(job)), -np.inf, np.float32)
        self.free_shares = iter(range(job.threads if job.threads > 1 else 0))

    def _asked(self, job: Job, is_shared: bool, bits: int) -> Asked:
        queries, (vectors, lengths, offsets), rounding = job.queries, job.probes, self.rows.rounding
        basis = queries.basis if is_shared else vectors
        if KERNEL.multiplies:
            codes, remainders = encode_queries(basis, lengths, KERNEL, bits)
        else:
            zeros, none = np.zeros(len(basis), np.float32), np.empty(0, np.int32)
            codes, remainders = QueryCodes(none, zeros, zeros, none), zeros[:, None]
        weights, shifts = np.ones((len(job), 2), np.float32), np.zeros((len(job), 2), np.float32)
        if not is_shared or queries.terms is None or queries.weights is None:
            formula, (terms, pairs, halves) = DIRECT, _direct_terms(len(job))
            weights[:, 1] = codes.errors[: len(job)]
            if lengths is not None:
                weights[:, 0] = lengths
                shifts += UNDERFLOW * (1 + lengths[:, None] + 2 * job.segment.longest)
                if offsets is not None:
                    shifts += rounding * np.abs(offsets[:, None])
                    shifts[:, 0] += offsets
        else:
            formula, (terms, pairs, halves) = int(queries.formula), _shared_terms(queries, queries.terms)
            weights[:] = queries.weights[:, :2]
            if job.sum_lengths is not None:
                weights[:, 0] = 1 / np.maximum(job.sum_lengths, 1e-30)
                weights[:, 1] = (_sum_errors(terms, codes.errors, remainders) + 3 * rounding) * weights[:, 0]
        excluded = job.exclusions
        keys = excluded.values if len(job) == 1 else excluded.owners << 32 | excluded.values
        paying_share = _PAYING_SHARE_FINE if job.linear and bits == FINE else _PAYING_SHARE_OTHERWISE
        return Asked(
            basis=_frozen(basis),
            codes=codes,
            formula=formula,
            terms=terms,
            pairs=pairs,
            halves=halves.ravel() * np.uint32(LANES),
            weights=weights.ravel(),
            shifts=shifts,
            excluded_offsets=_frozen(excluded.offsets),
            excluded=np.sort(keys).astype(np.uint32),
            before=_frozen(job.before, np.int64),
            k=job.k if job.k and job.k <= LARGEST_K else 0,
            earning=int(len(job) * BLOCK * paying_share),
        )

    def __call__(self, job: Job, finalists: Finalists) -> Pass:
        return _Pass(job, finalists, self)


class _Pass(Pass):
    def __init__(self, job: Job, finalists: Finalists, screen: Screen) -> None:
        super().__init__(job, finalists)
        self.screen, asked, k = screen, screen.asked, job.k or 0
        is_shared, lines = asked.formula != DIRECT, len(asked.basis)
        if KERNEL.multiplies:
            height, width = len(asked.codes.scales) if is_shared else _DIRECT_LINES, BLOCK
        else:
            blocks = min(max(_BLAS_TABLE_FLOATS // lines // BLOCK, 1), _MOST_BLAS_BLOCKS)
            height, width = lines, blocks * BLOCK
        self.fallback: Pass | None = None
        self.resting = 0
        each = _ROOM_A_NEIGHBOUR * (k + 1) + (0 if is_shared else _ROOM_A_DIRECT_QUERY)
        room = len(job) * each + _ROOM_A_PASS
        best_width = -(-asked.k // LANES) * LANES if asked.k > 1 else 0
        table, peaks, block, best = _aligned(
            (height, width), (height + len(asked.pairs), LANES), (BLOCK_LINES, BLOCK), (len(job), best_width)
        )
        best.fill(-np.inf)
        block.fill(0)
        self.work = Work(
            table=table,
            peaks=peaks,
            precise=np.empty((height, BLOCK), np.float32),
            known=np.empty((height, BLOCK // 64), np.uint64),
            read=np.zeros(0 if job.segment.guard.checked_all else job.stop, np.bool_),
            block=block,
            suspects=np.empty(len(job), np.int64),
            floor=job.floor.copy(),
            best=best,
            shares=screen.shares,
            thread=next(screen.free_shares, -1),
            queries=np.empty(room, np.uint32),
            places=np.empty(room, np.uint32),
            uppers=np.empty(room, np.float32),
            counts=np.array((0, len(job) * (_CREDIT_A_NEIGHBOUR * k + _CREDIT_A_QUERY) + _CREDIT_A_PASS)),
        )

    def scan(self, start: int, stop: int) -> None:
        """Where the bounds prove too loose to pay, the rest of these rows go through float32 tiles."""
        job, work, resume = self.job, self.work, 0
        while start < stop and (resume or self.resting <= 0):
            end = stop if KERNEL.multiplies else self._fill_table(start, stop)
            start, resume = self._sift(start, end, resume)
            if work.counts[CREDIT] < 0 and not resume:
                work.counts[CREDIT], self.resting = 0, _ROWS_AFTER_A_DEFEAT
        if start < stop:
            kind = Tiles if job.linear and len(job) >= FEWEST_QUERIES else Exhaustive
            self.fallback = self.fallback or kind(job, self.finalists)
            self.fallback.scan(start, stop)
            self.resting -= stop - start

    def _fill_table(self, start: int, stop: int) -> int:
        """By BLAS, for as many rows as fit. Returns where they end."""
        frame, whole = self.job.frame, self.work.table
        places = slice(start, min(stop, start + whole.shape[1]))
        table = whole[:, : places.stop - start]
        np.matmul(self.screen.asked.basis, frame.rows(self.job.segment, places).T, out=table)
        frame.finish(table.T, places)
        if frame.biases is not None:
            table += self.screen.rows.rounding * np.abs(frame.biases[places])
        whole[:, table.shape[1] : -(-table.shape[1] // BLOCK) * BLOCK] = 0
        return int(places.stop)

    def _sift(self, start: int, stop: int, resume: int) -> tuple[int, int]:
        job, work = self.job, self.work
        np.maximum(work.floor, job.floor, out=work.floor)
        reached, resume = scan(self.screen.rows, self.screen.asked, work, start, stop, resume)
        if len(work.read):
            job.segment.check(start + work.read[start:stop].nonzero()[0])
        np.maximum(work.floor, job.floor, out=job.floor)
        if reached < stop:
            self._drop_beaten()
            if work.counts[HELD] > len(work.uppers) // 2:
                self._hand_over()
        return reached, resume

    def _drop_beaten(self) -> None:
        work, held = self.work, self.work.counts[HELD]
        keep = (~(work.uppers[:held] < self.job.floor.take(work.queries[:held]))).nonzero()[0]
        for array in work.queries, work.places, work.uppers:
            array[: len(keep)] = array.take(keep)
        work.counts[HELD] = len(keep)

    def _hand_over(self) -> None:
        work, held = self.work, self.work.counts[HELD]
        self.finalists.add(work.queries[:held].astype(np.int64), work.places[:held].astype(np.int64))
        work.counts[HELD] = 0

    def finish(self) -> None:
        if self.work.thread >= 0:
            np.maximum(self.job.floor, self.screen.shares.min(axis=0), out=self.job.floor)
        self._drop_beaten()
        self._hand_over()
