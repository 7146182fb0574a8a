"""The Numba scan: estimate a block's cosines, bound each query's scores, and keep the rows that could win.

A row is dropped only if an upper bound on its score lies below the query's floor, and a floor only ever rises
to the k-th best of lower bounds. docs/architecture.md derives the bounds.
"""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from vecsearch.arrays import Floats, Ints, Mask
from vecsearch.jit import inlined, kernel
from vecsearch.search.codes import BLOCK, GROUP, STRIP, QueryCodes, RowCodes
from vecsearch.search.instructions import instruction_path
from vecsearch.search.lanes import (
    LANES,
    Lanes,
    exp,
    lane,
    larger,
    load,
    load_first,
    lowest_bit,
    reaching,
    maxima,
    minima,
    splat,
    sqrt,
    store,
    total,
)
from vecsearch.search.products import (
    COARSE_ROWS,
    FINE_QUERIES,
    FINE_ROWS,
    LINE,
    multiply_coarse,
    multiply_fine,
)
from vecsearch.search.queries import COSMUL_EPSILON, SAME_DIRECTION, Formula

MULTIPLIES = instruction_path() != "blas"
"""Whether the scan fills its own table. If not, the caller fills it with float32 products."""

_SUM, _PRODUCT, _DIRECTION = int(Formula.SUM), int(Formula.PRODUCT), int(Formula.DIRECTION)
_ONE = np.float32(1)
_NO_EXCESS = np.zeros(BLOCK, np.int32)

UInts = npt.NDArray[np.uint32]


class Rows(NamedTuple):
    codes: RowCodes
    coarse: bool
    steps: int
    """How many runs of twelve dimensions are multiplied in pairs."""
    unit: Floats
    norms: Floats
    """Empty, unless scores are multiplied by them."""
    banned: Mask
    """May be empty."""
    rounding: np.float32


class Asked(NamedTuple):
    codes: QueryCodes
    """Of the basis vectors, each of which has a line in the table."""
    lines: int
    shared: bool
    """Whether queries combine any lines. If not, query i is line i, and the table holds a few at a time."""
    formula: int
    terms: UInts
    """queries x 3: twice the term's line in the table, plus one if the score falls as that cosine rises."""
    weights: Floats
    errors: Floats
    """For SUM, the error of each query's weighted sum of codes, which is less than the sum of their errors."""
    excluded_offsets: Ints
    excluded: Ints
    basis: Floats
    earning: int
    """The credit that each block adds."""


class Work(NamedTuple):
    """One thread's memory."""

    table: Floats
    """lines x rows: estimated cosines."""
    extremes: Floats
    """For each line, its largest and its smallest estimate in each strip of the block."""
    cosines: Floats
    """lines x BLOCK: float32 cosines, where `known` has the bit set."""
    known: npt.NDArray[np.uint64]
    block: Floats
    """3 x BLOCK: each row's scale, and the margin of its estimates as `[1] + [2] x the query's error`."""
    suspects: UInts
    floor: Floats
    heaps: Floats
    """queries x k: the best lower bounds so far, least first."""
    queries: UInts
    rows: UInts
    uppers: Floats
    """With `queries` and `rows`: the survivors."""
    counts: Ints
    """At HELD, the number of survivors. At CREDIT, how many more rows may pass before the screen stops paying."""


HELD, CREDIT = 0, 1


@inlined
def _formula(formula: int, first: Lanes, second: Lanes, third: Lanes, weights: Floats, query: int) -> Lanes:
    """`queries.combine`, where it is positive. It rises or falls steadily with each term, so bounds carry through."""
    weight, other = splat(weights[query, 0]), splat(weights[query, 1])
    if formula == _SUM:
        return weight * first + other * second + splat(weights[query, 2]) * third
    zero, one = splat(0), splat(1)
    if formula == _PRODUCT:
        above = larger(one + first, zero) * larger(one + second, zero)
        return above / (splat(2) * larger(one + third, zero) + splat(4 * COSMUL_EPSILON))
    if formula == _DIRECTION:
        return larger(first - weight, zero) / sqrt(
            larger(splat(2) * (one - second), splat(SAME_DIRECTION**2))
        )
    return larger(second, zero) / (one + exp(zero - weight * first - other))


@inlined
def _describe_block(rows: Rows, work: Work, start: int, count: int) -> tuple[Lanes, Lanes]:
    """Fill `work.block`, and return the largest of each of its margins, strip by strip."""
    block, codes = work.block, rows.codes
    by_dot = len(rows.norms) > 0
    if by_dot:
        for i in range(BLOCK):
            block[2, i] = rows.norms[start + i] if i < count else 0
    for i in range(0, BLOCK, LANES):
        norm = load(block, 2 * BLOCK + i) if by_dot else splat(1)
        error = splat(0)
        if MULTIPLIES:
            error = load(codes.errors, start + i)
            store(block, i, norm * load(codes.scales, start + i))
        store(block, BLOCK + i, norm * (error + splat(rows.rounding)))
        store(block, 2 * BLOCK + i, norm * (error + splat(1)))
    return maxima(block, BLOCK), maxima(block, 2 * BLOCK)


@inlined
def _multiply(rows: Rows, asked: Asked, work: Work, start: int, line: int, place: int) -> None:
    """Fill GROUP lines of the table from `place` on, for the basis vectors from `line` on."""
    codes, queries = rows.codes, asked.codes
    size = len(codes.packed) // len(codes.scales)
    lines = size * STRIP // LINE
    words = line * (len(queries.packed) // len(queries.scales))
    scales, table = work.block[0], work.table
    if rows.coarse:
        for q in range(min(GROUP, asked.lines - line)):
            for i in range(0, BLOCK, COARSE_ROWS):
                multiply_coarse(
                    codes.packed[(start + i) * size :],
                    scales[i:],
                    queries.packed[words + q :],
                    queries.scales[line + q :],
                    queries.excess[line + q :],
                    table[place + q, i:],
                    lines,
                    COARSE_ROWS * size,
                )
        return
    # Each group of queries prefetches its share of the next block, so that memory is never waited for.
    calls = (asked.lines + FINE_QUERIES - 1) // FINE_QUERIES
    pace = min(LINE, (FINE_ROWS * LINE // STRIP + calls - 1) // calls)
    for q in range(0, min(GROUP, asked.lines - line), FINE_QUERIES):
        ahead = BLOCK * size + min((line + q) // FINE_QUERIES * pace * lines, FINE_ROWS * size)
        for i in range(0, BLOCK, FINE_ROWS):
            multiply_fine(
                codes.packed[(start + i) * size :],
                scales[i:],
                codes.excess[start + i :] if rows.steps else _NO_EXCESS,
                queries.packed[words + q :],
                queries.scales[line + q :],
                queries.excess[line + q :],
                table[place + q, i:],
                lines,
                rows.steps,
                ahead,
                pace,
            )


@inlined
def _summarize(asked: Asked, work: Work, place: int, column: int, margin: Lanes) -> None:
    """Set the extremes of a line of the table, widened by `margin`, and forget its cosines."""
    at = place * work.table.shape[1] + column
    store(work.extremes, 2 * place * LANES, maxima(work.table, at) + margin)
    if asked.shared:
        store(work.extremes, (2 * place + 1) * LANES, minima(work.table, at) - margin)
    for word in range(BLOCK // 64):
        work.known[place, word] = 0


@inlined
def _find_suspects(
    formula: int, asked: Asked, work: Work, first: int, last: int, own: Lanes, each: Lanes
) -> int:
    """List the queries whose best case reaches their floor, as query << 16 | a bit for each strip where it does."""
    terms, extremes, count = asked.terms, work.extremes, np.uint64(0)
    for query in range(np.uint64(first), np.uint64(last)):
        best = _formula(
            formula,
            load(extremes, terms[query, 0] * LANES),
            load(extremes, terms[query, 1] * LANES),
            load(extremes, terms[query, 2] * LANES),
            asked.weights,
            query,
        )
        if formula == _SUM:
            best = best + (own + each * splat(asked.errors[query]))
        strips = reaching(best, work.floor[query])
        work.suspects[count] = np.int64(query) << 16 | strips
        count += np.uint64(strips != 0)
    return np.int64(count)


@inlined
def _bounds(
    asked: Asked,
    query: int,
    first: Lanes,
    second: Lanes,
    third: Lanes,
    own: Lanes,
    each: Lanes,
    error: np.float32,
) -> tuple[Lanes, Lanes]:
    """The least and the most that a score can be, when each cosine is within `own + each x` its code's error."""
    formula, terms, weights = asked.formula, asked.terms, asked.weights
    if formula == _SUM:
        score, margin = _formula(_SUM, first, second, third, weights, query), own + each * splat(error)
        return score - margin, score + margin
    one, two, three = (
        _towards_best(asked, terms[query, 0], own, each),
        _towards_best(asked, terms[query, 1], own, each),
        _towards_best(asked, terms[query, 2], own, each),
    )
    return (
        _formula(formula, first - one, second - two, third - three, weights, query),
        _formula(formula, first + one, second + two, third + three, weights, query),
    )


@inlined
def _towards_best(asked: Asked, term: int, own: Lanes, each: Lanes) -> Lanes:
    return (own + each * splat(asked.codes.errors[term >> 1])) * splat(1 - 2 * np.int64(term & 1))


@inlined
def _may_answer(rows: Rows, asked: Asked, query: int, row: int) -> bool:
    if len(rows.banned) and rows.banned[row]:
        return False
    for place in range(asked.excluded_offsets[query], asked.excluded_offsets[query + 1]):  # noqa: SIM110
        if asked.excluded[place] == row:
            return False
    return True


@inlined
def _cosine(rows: Rows, asked: Asked, work: Work, query: int, term: int, row: int) -> Lanes:
    """A term's float32 cosine with a row (times its norm, if wanted), worked out once for all queries that share it."""
    place, i = np.int64(asked.terms[query, term] >> 1), row & (BLOCK - 1)
    bit = np.uint64(1) << np.uint64(i & 63)
    if not work.known[place, i >> 6] & bit:
        line, width = place if asked.shared else query, rows.unit.shape[1]
        whole, sums = width - width % LANES, splat(0)
        for j in range(0, whole, LANES):
            sums = sums + load(asked.basis, line * width + j) * load(rows.unit, row * width + j)
        rest = width - whole
        cosine = total(
            sums
            + load_first(asked.basis, line * width + whole, rest)
            * load_first(rows.unit, row * width + whole, rest)
        )
        work.cosines[place, i] = cosine * rows.norms[row] if len(rows.norms) else cosine
        work.known[place, i >> 6] |= bit
    return splat(work.cosines[place, i])


@inlined
def _raise_floor(work: Work, query: int, lower: np.float32) -> None:
    """Put `lower` in the place of the least of the query's k best lower bounds."""
    heaps, place, k = work.heaps, 0, work.heaps.shape[1]
    while 2 * place + 1 < k:
        child = 2 * place + 1
        child += heaps[query, min(child + 1, k - 1)] < heaps[query, child]
        if heaps[query, child] >= lower:
            break
        heaps[query, place] = heaps[query, child]
        place = child
    heaps[query, place] = lower
    work.floor[query] = max(work.floor[query], heaps[query, 0])


@inlined
def _sift(rows: Rows, asked: Asked, work: Work, query: int, start: int, stop: int, column: int) -> None:
    """Add to the survivors those rows of the strip at `start` that could be in the query's result."""
    terms, table, i = asked.terms, work.table, start & (BLOCK - 1)
    lowers, uppers = _bounds(
        asked,
        query,
        load(table, (terms[query, 0] >> 1) * table.shape[1] + column + i),
        load(table, (terms[query, 1] >> 1) * table.shape[1] + column + i),
        load(table, (terms[query, 2] >> 1) * table.shape[1] + column + i),
        load(work.block, BLOCK + i),
        load(work.block, 2 * BLOCK + i),
        asked.errors[query],
    )
    bits = reaching(uppers, work.floor[query])
    while bits:
        place = lowest_bit(bits)
        bits &= bits - 1
        row, lower, upper = start + place, lane(lowers, place), lane(uppers, place)
        if row >= stop or upper < work.floor[query] or not _may_answer(rows, asked, query, row):
            continue
        work.counts[CREDIT] -= 1
        # Float32 cosines make a floor tight. Unless they are shared, only likely winners repay reading the row.
        if MULTIPLIES and (asked.shared or (work.heaps.shape[1] and upper + lower > 2 * work.floor[query])):
            first = _cosine(rows, asked, work, query, 0, row)
            second = _cosine(rows, asked, work, query, 1, row) if asked.shared else first
            third = _cosine(rows, asked, work, query, 2, row) if asked.shared else first
            weights, rounding = asked.weights, rows.rounding * (rows.norms[row] if len(rows.norms) else _ONE)
            if asked.formula == _SUM:
                rounding *= abs(weights[query, 0]) + abs(weights[query, 1]) + abs(weights[query, 2])
            least, most = _bounds(asked, query, first, second, third, splat(rounding), splat(0), _ONE)
            lower, upper = lane(least, 0), lane(most, 0)
            if upper < work.floor[query]:
                continue
        held = work.counts[HELD]
        work.queries[held], work.rows[held], work.uppers[held] = query, row, upper
        work.counts[HELD] = held + 1
        if work.heaps.shape[1] and lower > work.floor[query] and (asked.formula == _SUM or lower > 1e-4):
            _raise_floor(work, query, lower)


def _scan(rows: Rows, asked: Asked, work: Work, start: int, stop: int, resume: int) -> tuple[int, int]:
    """Sift rows `start` (a multiple of BLOCK) to `stop`, skipping the queries before `resume` in the first block.

    Stops early when the survivors' arrays are full, or after a block that uses up the credit.
    Returns the `start` and `resume` to go on with.
    """
    span = asked.lines if asked.shared or not MULTIPLIES else len(work.table)
    for block in range(start, stop, BLOCK):
        count, column = min(BLOCK, stop - block), 0 if MULTIPLIES else block - start
        own, each = _describe_block(rows, work, block, count)
        for first in range(0, asked.lines, span):
            last = min(first + span, asked.lines)
            for line in range(first, last):
                if MULTIPLIES and line % GROUP == 0:
                    _multiply(rows, asked, work, block, line, line - first)
                margin = splat(0) if asked.formula == _SUM else own + each * splat(asked.codes.errors[line])
                _summarize(asked, work, line - first, column, margin)
            lowest, highest = max(first, resume), len(asked.terms) if asked.shared else last
            # With the formula known at compile time, the commonest loops have no branch in them.
            if asked.formula == _SUM:
                suspects = _find_suspects(_SUM, asked, work, lowest, highest, own, each)
            elif asked.formula == _PRODUCT:
                suspects = _find_suspects(_PRODUCT, asked, work, lowest, highest, own, each)
            else:
                suspects = _find_suspects(asked.formula, asked, work, lowest, highest, own, each)
            for suspect in range(suspects):
                query, strips = (
                    np.int64(work.suspects[suspect] >> 16),
                    np.int64(work.suspects[suspect] & 0xFFFF),
                )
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


scan = kernel(_scan, variant=instruction_path())
