"""The screened search: the Numba scan rules out nearly every row, and FAISS scores the rest."""

from typing import Any

import numpy as np
import numpy.typing as npt

from vecsearch.runtime.arrays import Floats, Ints, aligned_empty
from vecsearch.runtime.lanes import LANES
from vecsearch.search.engines.engine import Engine
from vecsearch.search.engines.tiles import Exhaustive, Tiles
from vecsearch.search.history import record_outcome
from vecsearch.search.job import Job, pair_products
from vecsearch.search.ranking import Finalists
from vecsearch.search.request import Queries
from vecsearch.search.rounding import blas_error
from vecsearch.search.screen import instructions
from vecsearch.search.screen.arguments import CREDIT, DIRECT, HELD, LARGEST_K, Asked, Rows, UInts, Work
from vecsearch.search.screen.codes import (
    BLOCK,
    COARSE,
    FINE,
    GROUP,
    QueryCodes,
    RowCodes,
    encode_queries,
    row_codes,
)
from vecsearch.search.screen.estimates import MULTIPLIES
from vecsearch.search.screen.scan import scan

_DIRECT_LINES = 2 * GROUP
_MIXING_ERROR = 2 * 32**0.5 * blas_error(32)
"""What rounding adds when the codes' dimensions are rotated, 32 at a time, on both sides."""
_REST = 2**16
"""Rows that go through tiles after a defeat, before the screen is tried again."""
_BLAS_TABLE = 2**20


def _frozen(array: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """A read-only, contiguous view: the one array type for which the scan is compiled."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


_NO_FLOATS, _NO_INTS = _frozen(np.empty(0, np.float32)), _frozen(np.empty(0, np.int32))
_NO_MASK = _frozen(np.empty(0, np.bool_))
_NO_PAIRS = np.empty((0, 2), np.uint32)
_NO_CODES = RowCodes(_frozen(np.empty(0, np.uint8)), _NO_FLOATS, _NO_FLOATS, _NO_INTS)


def _aligned(height: int, width: int) -> Floats:
    return aligned_empty(4 * height * width).view(np.float32).reshape(height, width)


def _direct_terms(count: int) -> tuple[UInts, UInts, UInts]:
    """`Asked.terms`, `pairs` and `halves` for queries that share nothing."""
    lines = np.arange(count, dtype=np.uint32)[:, None]
    if MULTIPLIES:
        lines %= _DIRECT_LINES
    return lines.repeat(3, axis=1), _NO_PAIRS, lines.repeat(2, axis=1)


def _shared_terms(queries: Queries, terms: Ints) -> tuple[UInts, UInts, UInts]:
    """The same for two terms, or for an analogy's three in any order."""
    if terms.shape[1] == 2:
        return terms[:, (0, 0, 1)].astype(np.uint32, "C"), _NO_PAIRS, terms.astype(np.uint32, "C")
    (b, a, c), lines = queries.analogy_terms(), len(queries.basis)
    # b and c count alike, so a's partner is whichever makes fewer pairs.
    if len(np.unique(c[:999] * lines + a[:999])) < len(np.unique(b[:999] * lines + a[:999])):
        b, c = c, b
    keys, numbers = np.unique(b * lines + a, return_inverse=True)
    columns = (b, a, c), np.divmod(keys, lines), (lines + numbers, c)
    return tuple(np.stack(some, axis=1).astype(np.uint32) for some in columns)  # type: ignore[return-value]


def _sum_errors(terms: UInts, errors: Floats, remainders: Floats) -> Floats:
    """The length of each query's remainders, summed as b - a + c."""
    lines = np.ascontiguousarray(terms.T, np.int64)
    # The extra 5% covers rounding in the cross terms, which may cancel the rest.
    squares: Floats = 1.05 * (errors**2)[lines].sum(axis=0)
    for i, j, factor in (0, 1, -2), (1, 2, -2), (0, 2, 2):
        squares += factor * pair_products(remainders, lines[i], remainders, lines[j])
    return np.sqrt(np.maximum(squares, 0))


class Screen:
    """A job in the form that the scan reads, shared by the threads that work on it."""

    def __init__(self, job: Job, shared: bool, bits: int = FINE, threads: int = 1) -> None:
        """`shared` queries combine lines of one table. They must be `Queries.fit_table`."""
        store, queries = job.store, job.queries
        basis = queries.basis if shared else job.vectors
        paired = (
            bits == FINE and instructions.instruction_path() == "avx512" and instructions.has_spare_adders()
        )
        steps = (store.dimensions + 3) // 12 if paired else 0
        rounding = np.float32(4 * blas_error(store.dimensions) + _MIXING_ERROR)
        if MULTIPLIES:
            codes = row_codes(store, bits, threads)
            query_codes, remainders = encode_queries(basis, bits, steps)
        else:
            zeros, none = np.zeros(len(basis), np.float32), np.empty(0, np.int32)
            codes, query_codes, remainders = _NO_CODES, QueryCodes(none, zeros, zeros, none), zeros[:, None]
        if not shared or queries.terms is None or queries.weights is None:
            formula, weights = DIRECT, query_codes.errors[:, None].repeat(2, axis=1)
            terms = _direct_terms(len(job))
        else:
            formula, weights = int(queries.formula), queries.weights[:, :2].copy()
            terms = _shared_terms(queries, queries.terms)
            if job.lengths is not None:
                weights[:, 0] = 1 / np.maximum(job.lengths, 1e-30)
                weights[:, 1] = (
                    _sum_errors(terms[0], query_codes.errors, remainders) + 3 * rounding
                ) * weights[:, 0]
        self.rows = Rows(
            codes,
            bits == COARSE,
            steps,
            store.unchecked,
            _frozen(store.norms) if job.by_dot else _NO_FLOATS,
            _NO_MASK if job.banned is None else _frozen(job.banned),
            rounding,
        )
        self.asked = Asked(
            _frozen(basis),
            query_codes,
            formula,
            terms[0],
            terms[1],
            terms[2].ravel() * np.uint32(LANES),
            weights.ravel(),
            _frozen(job.exclusions.offsets),
            _frozen(job.exclusions.values),
            job.k if job.k and job.k <= LARGEST_K else 0,
            len(job) * BLOCK // (16 if job.linear and bits == FINE else 2),
        )
        self.shares = np.full((job.threads, len(job)), -np.inf, np.float32)
        self.free_shares = iter(range(job.threads if job.threads > 1 else 0))

    def __call__(self, job: Job, finalists: Finalists) -> Engine:
        return _Pass(job, finalists, self)


class _Pass(Engine):
    def __init__(self, job: Job, finalists: Finalists, screen: Screen) -> None:
        super().__init__(job, finalists)
        self.screen, asked, k = screen, screen.asked, job.k or 0
        shared, lines = asked.formula != DIRECT, len(asked.basis)
        if MULTIPLIES:
            height, width = len(asked.codes.scales) if shared else _DIRECT_LINES, BLOCK
        else:
            height, width = lines, min(max(_BLAS_TABLE // lines // BLOCK, 1), 64) * BLOCK
        self.fallback: Engine | None = None
        self.scanned = self.given_up = self.rescored = self.resting = 0
        capacity = len(job) * (8 * k + (8 if shared else 512)) + 2**15
        best = _aligned(len(job), -(-asked.k // LANES) * LANES if asked.k > 1 else 0)
        best.fill(-np.inf)
        self.work = Work(
            _aligned(height, width),
            _aligned(height + len(asked.pairs), LANES),
            np.empty((height, BLOCK), np.float32),
            np.empty((height, BLOCK // 64), np.uint64),
            np.zeros(0 if job.store.guard.checked_all else job.stop, np.bool_),
            _aligned(4, BLOCK),
            np.empty(len(job), np.int64),
            job.floor.copy(),
            best,
            screen.shares,
            next(screen.free_shares, -1),
            np.empty(capacity, np.uint32),
            np.empty(capacity, np.uint32),
            np.empty(capacity, np.float32),
            np.array((0, len(job) * (12 * k + 384) + 2**14)),
        )

    def scan(self, start: int, stop: int) -> None:
        """Where the bounds prove too loose to pay, the rest of these rows go through float32 tiles."""
        job, work = self.job, self.work
        row, resume = start, 0
        self.scanned += stop - start
        while row < stop and (resume or self.resting <= 0):
            end = stop if MULTIPLIES else min(stop, row + work.table.shape[1])
            row, resume = self._sift(row, end, resume)
            if work.counts[CREDIT] < 0 and not resume:
                work.counts[CREDIT], self.resting = 0, _REST
        if row < stop:
            if self.fallback is None:
                self.fallback = (Tiles if job.linear and len(job) > 2 else Exhaustive)(job, self.finalists)
            self.fallback.scan(row, stop)
            self.given_up += stop - row
            self.resting -= stop - row

    def _sift(self, start: int, stop: int, resume: int) -> tuple[int, int]:
        job, work, screen = self.job, self.work, self.screen
        if not MULTIPLIES:
            table = work.table[:, : stop - start]
            np.matmul(screen.asked.basis, job.store.rows(slice(start, stop)).T, out=table)
            if job.by_dot:
                table *= job.store.norms[start:stop]
            work.table[:, stop - start : -(-(stop - start) // BLOCK) * BLOCK] = 0
        np.maximum(work.floor, job.floor, out=work.floor)
        row, resume = scan(screen.rows, screen.asked, work, start, stop, resume)
        if len(work.read):
            job.store.guard.check(start + work.read[start:stop].nonzero()[0])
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
        self.rescored += int(held)
        work.counts[HELD] = 0

    def finish(self) -> None:
        if self.work.thread >= 0:
            np.maximum(self.job.floor, self.screen.shares.min(axis=0), out=self.job.floor)
        self._drop_beaten()
        self._hand_over()
        # Measured against the next best way. Coarse codes save as much time as rescoring one row in 12 takes.
        coarse, scanned = self.screen.rows.coarse, max(self.scanned, 1)
        loss = self.given_up / scanned * 7 + self.rescored / len(self.job) / scanned * 12 * coarse - 1
        if self.job.k is not None:  # What passes a low threshold says nothing about the data.
            record_outcome(self.job.store, COARSE if coarse else FINE, loss)
