"""The screened search: the Numba scan rules out nearly every row, and FAISS scores the rest."""

from typing import Any

import numpy as np
import numpy.typing as npt

from vecsearch.arrays import Floats
from vecsearch.parallel import spans
from vecsearch.search import instructions
from vecsearch.search.codes import BLOCK, COARSE, FINE, GROUP, QueryCodes, RowCodes, encode_queries, row_codes
from vecsearch.search.engine import Engine
from vecsearch.search.finalists import Finalists
from vecsearch.search.job import Job, pair_products
from vecsearch.search.lanes import LANES
from vecsearch.search.queries import Formula
from vecsearch.search.scan import CREDIT, HELD, MULTIPLIES, Asked, Rows, UInts, Work, scan
from vecsearch.search.tiles import Exhaustive, Tiles
from vecsearch.store import aligned_empty

_DIRECT_LINES = 2 * GROUP
_BLAS_TABLE = 2**20


def _frozen(array: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """A read-only, contiguous view: the one array type for which the scan is compiled."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


_NO_FLOATS, _NO_INTS = _frozen(np.empty(0, np.float32)), _frozen(np.empty(0, np.int32))
_NO_MASK = _frozen(np.empty(0, np.bool_))
_NO_CODES = RowCodes(_frozen(np.empty(0, np.uint8)), _NO_FLOATS, _NO_FLOATS, _NO_INTS)


def _aligned(height: int, width: int) -> Floats:
    return aligned_empty(4 * height * width).view(np.float32).reshape(height, width)


def _three_terms(job: Job, shared: bool) -> tuple[UInts, Floats]:
    """`Asked.terms` and `Asked.weights`. A query with fewer terms repeats its first, at no weight."""
    terms, weights = np.zeros((len(job), 3), np.uint32), np.zeros((len(job), 3), np.float32)
    queries = job.queries
    if not shared or queries.terms is None or queries.weights is None:
        lines = np.arange(0, 2 * len(job), 2, np.uint32)
        terms[:], weights[:, 0] = (lines % (2 * _DIRECT_LINES) if MULTIPLIES else lines)[:, None], 1
        return terms, weights
    given = queries.terms.shape[1]
    terms[:, :given], terms[:, given:], weights[:, :given] = (
        queries.terms,
        queries.terms[:, :1],
        queries.weights,
    )
    terms *= 2
    if queries.formula is Formula.PRODUCT:
        terms = np.take_along_axis(terms, np.argsort(-weights, axis=1, kind="stable"), axis=1)
        terms[:, 2] += 1
    elif queries.formula is Formula.LOGISTIC:
        terms[:, 0] += weights[:, 0] < 0
    elif job.lengths is not None:
        terms += weights < 0
        weights /= np.where(job.lengths > 0, np.maximum(job.lengths, 1e-30), np.inf)[:, None]
    return terms, weights


def _sum_errors(terms: UInts, weights: Floats, errors: Floats, remainders: Floats) -> Floats:
    """The length of each query's weighted sum of remainders."""
    wide = weights.T.astype(np.float64)
    lines = np.ascontiguousarray(terms.T >> 1, np.int64)
    separate = np.abs(wide) * errors[lines]
    # The second term covers rounding in the cross terms, which may cancel the first.
    squares = (separate**2).sum(axis=0) + separate.sum(axis=0) ** 2 / 50
    for i, j in (0, 1), (0, 2), (1, 2):
        squares += 2 * wide[i] * wide[j] * pair_products(remainders, lines[i], remainders, lines[j])
    return np.sqrt(squares).astype(np.float32)


class Screen:
    """A job in the form that the scan reads, shared by the threads that work on it."""

    def __init__(self, job: Job, shared: bool, bits: int = FINE, threads: int = 1) -> None:
        store, basis = job.store, job.queries.basis if shared else job.vectors
        paired = (
            bits == FINE and instructions.instruction_path() == "avx512" and instructions.has_spare_adders()
        )
        steps = (store.dimensions + 3) // 12 if paired else 0
        terms, weights = _three_terms(job, shared)
        rounding = np.float32(2 * job.rounding)
        if MULTIPLIES:
            codes = row_codes(store, bits, threads)
            query_codes, remainders = encode_queries(basis, bits, steps)
            errors = (
                _sum_errors(terms, weights, query_codes.errors, remainders) if shared else query_codes.errors
            )
        else:
            zeros, none = np.zeros(len(basis), np.float32), np.empty(0, np.int32)
            codes, query_codes, errors = (
                _NO_CODES,
                QueryCodes(none, zeros, zeros, none),
                np.zeros(len(job), np.float32),
            )
        if shared:
            errors += rounding * (np.abs(weights) @ np.ones(3, np.float32))
        self.rows = Rows(
            codes,
            bits == COARSE,
            steps,
            store.unit,
            _frozen(store.norms) if job.by_dot else _NO_FLOATS,
            _NO_MASK if job.banned is None else _frozen(job.banned),
            rounding,
        )
        self.asked = Asked(
            query_codes,
            len(basis),
            shared,
            int(job.queries.formula),
            terms,
            weights,
            errors,
            _frozen(job.exclusions.offsets),
            _frozen(job.exclusions.values),
            _frozen(basis),
            len(job) * BLOCK // (16 if job.linear else 2),
        )

    def __call__(self, job: Job, finalists: Finalists) -> Engine:
        return _Pass(job, finalists, self)


class _Pass(Engine):
    def __init__(self, job: Job, finalists: Finalists, screen: Screen) -> None:
        super().__init__(job, finalists)
        self.screen, asked, k = screen, screen.asked, job.k or 0
        if MULTIPLIES:
            height, width = len(asked.codes.scales) if asked.shared else _DIRECT_LINES, BLOCK
        else:
            height, width = asked.lines, min(max(_BLAS_TABLE // asked.lines // BLOCK, 1), 64) * BLOCK
        self.defeated = False
        capacity = len(job) * (8 * k + (8 if asked.shared else 512)) + 2**15
        self.work = Work(
            _aligned(height, width),
            _aligned(2 * height, LANES),
            np.empty((height, BLOCK), np.float32),
            np.empty((height, BLOCK // 64), np.uint64),
            _aligned(3, BLOCK),
            np.empty(len(job), np.uint32),
            job.floor.copy(),
            np.full((len(job), k), -np.inf, np.float32),
            np.empty(capacity, np.uint32),
            np.empty(capacity, np.uint32),
            np.empty(capacity, np.float32),
            np.array((0, len(job) * (8 * k + 1024) + 2**14)),
        )

    def scan(self, start: int, stop: int) -> None:
        """Where the bounds prove too loose to pay, the rest of these rows go through float32 tiles."""
        job, work = self.job, self.work
        row, resume = start, 0
        while row < stop:
            row, resume = self._sift(
                row, stop if MULTIPLIES else min(stop, row + work.table.shape[1]), resume
            )
            if work.counts[CREDIT] < 0 and not resume:
                work.counts[CREDIT] = 0
                self.defeated = True
                (Tiles if job.linear and len(job) > 2 else Exhaustive)(job, self.finalists).scan(row, stop)
                return

    def _sift(self, start: int, stop: int, resume: int) -> tuple[int, int]:
        job, work, screen = self.job, self.work, self.screen
        if not MULTIPLIES:
            table = work.table[:, : stop - start]
            np.matmul(screen.asked.basis, job.store.unit[start:stop].T, out=table)
            if job.by_dot:
                table *= job.store.norms[start:stop]
            work.table[:, stop - start : -(-(stop - start) // BLOCK) * BLOCK] = 0
        np.maximum(work.floor, job.floor, out=work.floor)
        row, resume = scan(screen.rows, screen.asked, work, start, stop, resume)
        np.maximum(work.floor, job.floor, out=job.floor)
        if row < stop:
            self._drop_beaten()
            if work.counts[HELD] > len(work.uppers) // 2:
                self._hand_over()
        return row, resume

    def _drop_beaten(self) -> None:
        work, held = self.work, self.work.counts[HELD]
        keep = (~(work.uppers[:held] < self.job.floor.take(work.queries[:held]))).nonzero()[0]
        for array in work.queries, work.rows, work.uppers:
            array[: len(keep)] = array.take(keep)
        work.counts[HELD] = len(keep)

    def _hand_over(self) -> None:
        work, held = self.work, self.work.counts[HELD]
        self.finalists.add(work.queries[:held].astype(np.int64), work.rows[:held].astype(np.int64))
        work.counts[HELD] = 0

    def finish(self) -> None:
        self._drop_beaten()
        self._hand_over()
        if self.screen.rows.coarse:  # The planner turns to fine codes while the debt is positive.
            tallies = self.job.store.tallies
            tallies["coarse debt"] = max(tallies["coarse debt"] + (48 if self.defeated else -4), -192)
