"""The Numba scan: estimate a block's cosines, bound each query's scores, and keep the rows that could win.

A row is dropped only if an upper bound on its score lies below the query's floor, and a floor only ever rises
to the k-th best of lower bounds. docs/architecture.md derives the bounds.
"""

import numpy as np

from vecsearch.runtime.jit import inlined, kernel
from vecsearch.runtime.lanes import (
    LANES,
    Lanes,
    lane,
    larger,
    load,
    lowest_bit,
    maxima,
    reaching,
    shifted,
    smaller,
    splat,
    store,
)
from vecsearch.search.screen.arguments import CREDIT, DIRECT, EACH, HELD, OWN, SCRATCH, Asked, Rows, Work
from vecsearch.search.screen.bounds import (
    PRODUCT,
    SUM,
    bound,
    holds_below,
    offset,
    score,
    sum_margin,
    term_margin,
    weight_of,
)
from vecsearch.search.screen.estimates import MULTIPLIES, bias_error, describe_block, multiply, precisely
from vecsearch.search.screen.kernels.kernel import BLOCK, GROUP, STRIP
from vecsearch.search.screen.products import KERNEL

_RUN = 8
"""Analogies are cleared this many at a time, since nearly all are clear of any one block."""


@inlined
def _estimates(work: Work, place: int, column: int) -> Lanes:
    return load(work.table, place * work.table.shape[1] + column)


@inlined
def _find_pair_peaks(formula: int, asked: Asked, work: Work, column: int) -> None:
    """The best offset of each pair in each strip. It is far below b's best less a's worst, as the two go together."""
    for pair in range(len(asked.pairs)):
        b, a = asked.pairs[pair, 0], asked.pairs[pair, 1]
        for i in range(0, BLOCK, LANES):
            own, each = load(work.block, OWN * BLOCK + i), load(work.block, EACH * BLOCK + i)
            high = _estimates(work, b, column + i) + term_margin(formula, asked, b, own, each)
            low = _estimates(work, a, column + i) - term_margin(formula, asked, a, own, each)
            store(work.block, SCRATCH * BLOCK + i, offset(formula, high, low))
        store(work.peaks, (len(asked.basis) + pair) * LANES, maxima(work.block, SCRATCH * BLOCK))


@inlined
def _lead(formula: int, asked: Asked, work: Work, query: int, own: Lanes, each: Lanes) -> Lanes:
    """How far a query's best case in each strip lies above its floor."""
    offsets = load(work.peaks, asked.halves[np.uint64(2 * query)])
    cs = load(work.peaks, asked.halves[np.uint64(2 * query + 1)])
    best = score(formula, asked, query, offsets, cs)
    if formula <= SUM:
        best = best + sum_margin(formula, asked, query, own, each)
    return best - splat(work.floor[np.uint64(query)])


@inlined
def _find_suspects(
    formula: int, asked: Asked, work: Work, first: int, last: int, own: Lanes, each: Lanes
) -> int:
    """List the queries whose best case reaches their floor, as query << 16 | a bit for each strip where it does."""
    count = 0
    for start in range(first, last, _RUN):
        if (formula == SUM or formula == PRODUCT) and start + _RUN <= last:  # noqa: SIM109
            lead = splat(-1)
            for i in range(_RUN):
                lead = larger(lead, _lead(formula, asked, work, start + i, own, each))
            if not reaching(lead, 0):
                continue
        for query in range(start, min(start + _RUN, last)):
            strips = reaching(_lead(formula, asked, work, query, own, each), 0)
            work.suspects[np.uint64(count)] = query << 16 | strips
            count += strips != 0
    return count


@inlined
def _may_answer(asked: Asked, query: int, place: int) -> bool:
    low, end = asked.excluded_offsets[query], asked.excluded_offsets[query + 1]
    high = end
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if asked.excluded[middle] < place else (low, middle)
    return bool(low == end or asked.excluded[low] != place)


@inlined
def _raise_floor(asked: Asked, work: Work, query: int, lower: np.float32) -> None:
    """Insert `lower` among the query's best lower bounds. Sixteen at a time with no branch, this beats a heap."""
    if asked.k > 1:
        width, before, value = work.best.shape[1], splat(np.inf), splat(lower)
        for place in range(query * width, (query + 1) * width, LANES):
            these = load(work.best, place)
            store(work.best, place, larger(these, smaller(shifted(before, these), value)))
            before = these
        lower = work.best[query, asked.k - 1]
        if work.thread >= 0:
            least = work.shares[work.thread, query] = work.best[query, (asked.k - 1) // len(work.shares)]
            for thread in range(len(work.shares)):
                least = min(least, work.shares[thread, query])
            lower = max(lower, least)
    work.floor[query] = max(work.floor[query], lower)


@inlined
def _sift(rows: Rows, asked: Asked, work: Work, query: int, start: int, stop: int, column: int) -> None:
    """Add to the survivors those rows of the strip at `start` that could be in the query's result."""
    formula, terms, zero, i = asked.formula, asked.terms, splat(0), start & (BLOCK - 1)
    b = _estimates(work, terms[query, 0], column + i)
    a = _estimates(work, terms[query, 1], column + i)
    c = _estimates(work, terms[query, 2], column + i)
    own, each = load(work.block, OWN * BLOCK + i), load(work.block, EACH * BLOCK + i)
    uppers = bound(formula, asked, query, b, a, c, own, each)
    bits = reaching(uppers, work.floor[query])
    if not bits:
        return
    lowers = bound(formula, asked, query, b, a, c, zero - own, zero - each)
    if len(asked.before):
        stop = min(stop, asked.before[query])
    while bits:
        i = lowest_bit(bits)
        bits &= bits - 1
        place, lower, upper = start + i, lane(lowers, i), lane(uppers, i)
        if place >= stop or upper < work.floor[query] or (len(rows.banned) and rows.banned[place]):
            continue
        work.counts[CREDIT] -= 1
        # Floats make a floor tight. Unless they are shared, only likely winners repay reading the row.
        if MULTIPLIES and (formula != DIRECT or (asked.k and upper + lower > 2 * work.floor[query])):
            line = query if formula == DIRECT else terms[query, 2]
            b = a = c = precisely(rows, asked, work, line, terms[query, 2], place)
            if formula != DIRECT:
                b = precisely(rows, asked, work, terms[query, 0], terms[query, 0], place)
                a = precisely(rows, asked, work, terms[query, 1], terms[query, 1], place)
            rounding = splat(rows.rounding * rows.lengths[place] if len(rows.lengths) else rows.rounding)
            if formula == SUM:
                rounding = rounding * splat(3 * weight_of(asked, query, 0))
            upper = lane(bound(formula, asked, query, b, a, c, rounding, zero), 0)
            if upper < work.floor[query]:
                continue
            lower = lane(bound(formula, asked, query, b, a, c, zero - rounding, zero), 0)
        if not _may_answer(asked, query, place):
            continue
        held = work.counts[HELD]
        work.queries[held], work.places[held], work.uppers[held] = query, place, upper
        work.counts[HELD] = held + 1
        # Estimates were raised by these two, which a lower bound must take off instead.
        lower -= np.float32(2) * (asked.shifts[query, 1] + bias_error(rows, place))
        if asked.k and lower > work.floor[query] and holds_below(formula, lower):
            _raise_floor(asked, work, query, lower)


def _scan(rows: Rows, asked: Asked, work: Work, start: int, stop: int, resume: int) -> tuple[int, int]:
    """Sift rows `start` (a multiple of BLOCK) to `stop`, skipping the queries before `resume` in the first block.

    Stops early when the survivors' arrays are full, or after a block that uses up the credit.
    Returns the `start` and `resume` to go on with.
    """
    formula, lines = asked.formula, len(asked.basis)
    for block in range(start, stop, BLOCK):
        count, column = min(BLOCK, stop - block), 0 if MULTIPLIES else block - start
        own, each = describe_block(rows, work, block, count)
        if not reaching(own, 0):  # Every row is banned.
            continue
        for first in range(0, lines, len(work.table)):
            last = min(first + len(work.table), lines)
            for line in range(first, last):
                place = line - first
                if MULTIPLIES and line % GROUP == 0:
                    multiply(rows, asked, work, block, line, place)
                peaks = maxima(work.table, place * work.table.shape[1] + column)
                store(work.peaks, place * LANES, peaks + term_margin(formula, asked, line, own, each))
                for word in range(BLOCK // 64):
                    work.known[place, word] = 0
            # With the formula known at compile time, the commonest loops have no branch in them.
            if formula == DIRECT:
                suspects = _find_suspects(DIRECT, asked, work, max(first, resume), last, own, each)
            elif formula == SUM:
                _find_pair_peaks(SUM, asked, work, column)
                suspects = _find_suspects(SUM, asked, work, resume, len(asked.terms), own, each)
            elif formula == PRODUCT:
                _find_pair_peaks(PRODUCT, asked, work, column)
                suspects = _find_suspects(PRODUCT, asked, work, resume, len(asked.terms), own, each)
            else:
                suspects = _find_suspects(formula, asked, work, resume, len(asked.terms), own, each)
            for suspect in range(suspects):
                query, strips = work.suspects[suspect] >> 16, work.suspects[suspect] & 0xFFFF
                if work.counts[HELD] + BLOCK > len(work.uppers):
                    return block, query
                while strips:
                    _sift(rows, asked, work, query, block + lowest_bit(strips) * STRIP, stop, column)
                    strips &= strips - 1
        resume = 0
        work.counts[CREDIT] += asked.earning
        if work.counts[CREDIT] < 0:
            return block + count, 0
    return stop, 0


scan = kernel(_scan, variant=type(KERNEL).__name__)
