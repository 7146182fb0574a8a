"""The scan for queries that share their terms: fill a table of the terms' cosines, and bound each query from it."""

from functools import partial
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from vecsearch.runtime.arrays import Floats, Ints, Mask
from vecsearch.runtime.bits import signed
from vecsearch.runtime.jit import direct_kernel, inlined, kernel
from vecsearch.runtime.lanes import (
    LANES,
    Lanes,
    at,
    lane,
    larger,
    load,
    load_first,
    lowest_bit,
    maxima,
    reaching,
    splat,
    store,
    total,
)
from vecsearch.search.screen.arguments import CREDIT, HELD, Rows, Survivors, Tally
from vecsearch.search.screen.estimates import block_bytes, estimate_tile, line_up
from vecsearch.search.screen.formulas import (
    PRODUCT,
    SUM,
    Asked,
    from_floats,
    holds_below,
    offset,
    score,
    sum_margin,
    term_margin,
)
from vecsearch.search.screen.kernels.kernel import BLOCK, STRIP
from vecsearch.search.screen.products import KEEP_ALL, KERNEL, MULTIPLIES, TILE_ROWS
from vecsearch.search.screen.quantizing import strip_start
from vecsearch.search.screen.tally import drop_beaten, hold, is_candidate, is_excluded, raise_floor

ONES, ZEROS, REACHES, SCRATCH, BLOCK_LINES = range(5)
"""The lines of `Work.block`."""

_RUN = 8
"""Analogies are cleared this many at a time, since nearly all are clear of any one block."""
_DIMENSIONS_A_SUSPECT, _DIMENSIONS_A_READ, _DIMENSIONS_A_STAGE = 40, 120, 32
"""What a strip that is looked into costs, a row whose floats are read, and ending a stage, in dimensions of a line."""


class Work(NamedTuple):
    """One thread's memory."""

    table: Floats
    """The lines of the basis, which end in their estimates for a block. Or BLAS's products, for several blocks."""
    peaks: Floats
    """For each line and each pair, its largest value in each strip of the block."""
    block: Floats
    tile: Floats
    queue: Ints
    precise: Floats
    """lines x BLOCK: estimates from the floats, where `known` has the bit set."""
    known: npt.NDArray[np.uint64]
    suspects: Ints
    read: Mask
    """The places whose floats were read, for the caller to check. Empty if there is no need."""
    depth: Floats
    """The last stage that the table takes in, and what leaving out the others has cost of late."""


class Scan(NamedTuple):
    rows: Rows
    asked: Asked
    work: Work
    tally: Tally
    found: Survivors


@inlined
def _estimates(work: Work, line: int, column: int) -> Lanes:
    return load(work.table, line * work.table.shape[1] + column)


@inlined
def _describe(rows: Rows, work: Work, stage: int, start: int, count: int) -> Lanes:
    """Write down the rows' reaches, with which a banned one meets no floor. Returns the largest in each strip."""
    for i in range(0, BLOCK, STRIP):
        if MULTIPLIES:
            reach = load(rows.codes, strip_start(rows.cuts, stage, start + i, 1))
        store(work.block, REACHES * BLOCK + i, reach if MULTIPLIES else splat(rows.rounding))
    if len(rows.banned):
        for i in range(count):
            if rows.banned[signed(rows.places[start + i]) if MULTIPLIES else start + i]:
                work.block[REACHES, i] = -np.inf
    return maxima(work.block, REACHES * BLOCK)


@inlined
def _find_pair_peaks(formula: int, asked: Asked, work: Work, column: int) -> None:
    """The best offset of each pair in each strip. It is far below b's best less a's worst, as the two go together."""
    for pair in range(len(asked.pairs)):
        b, a = asked.pairs[pair, 0], asked.pairs[pair, 1]
        for i in range(0, BLOCK, LANES):
            reach = load(work.block, REACHES * BLOCK + i)
            high = _estimates(work, b, column + i) + term_margin(formula, asked, b, reach)
            low = _estimates(work, a, column + i) - term_margin(formula, asked, a, reach)
            store(work.block, SCRATCH * BLOCK + i, offset(formula, high, low))
        store(work.peaks, (len(asked.basis) + pair) * LANES, maxima(work.block, SCRATCH * BLOCK))


@inlined
def _lead(
    formula: int, asked: Asked, work: Work, floor: Floats, stage: int, query: int, reach: Lanes
) -> Lanes:
    """How far a query's best case in each strip lies above its floor."""
    offsets = load(work.peaks, asked.halves[np.uint64(2 * query)])
    cs = load(work.peaks, asked.halves[np.uint64(2 * query + 1)])
    if formula == SUM:
        cs = cs + sum_margin(formula, asked, stage, query, reach)
    return score(formula, asked, query, offsets, cs) - splat(floor[np.uint64(query)])


@inlined
def _find_suspects(
    formula: int, asked: Asked, work: Work, floor: Floats, stage: int, first: int, reach: Lanes
) -> int:
    """List the queries whose best case reaches their floor, as query << 16 | a bit for each strip where it does."""
    count, last = 0, len(asked.terms)
    for start in range(first, last, _RUN):
        if (formula == SUM or formula == PRODUCT) and start + _RUN <= last:  # noqa: SIM109
            lead = splat(-1)
            for i in range(_RUN):
                lead = larger(lead, _lead(formula, asked, work, floor, stage, start + i, reach))
            if not reaching(lead, 0):
                continue
        for query in range(start, min(start + _RUN, last)):
            strips = reaching(_lead(formula, asked, work, floor, stage, query, reach), 0)
            work.suspects[np.uint64(count)] = query << 16 | strips
            count += strips != 0
    return count


@inlined
def _term(rows: Rows, asked: Asked, work: Work, line: int, i: int, place: int, column: int) -> Lanes:
    """The cosine of the block's i-th row from its floats, worked out once for all the queries that share the line."""
    if not MULTIPLIES:
        return splat(work.table[line, column + i])
    bit = np.uint64(1) << np.uint64(i & 63)
    if not work.known[line, i >> 6] & bit:
        width, row = rows.floats.shape[1], rows.order[place] if len(rows.order) else place
        left, right, rest = line * width, row * width, width % LANES
        sums = load_first(asked.basis, left, rest) * load_first(rows.floats, right, rest)
        for j in range(rest, width, LANES):
            sums = sums + load(asked.basis, left + j) * load(rows.floats, right + j)
        work.precise[line, i] = total(sums)
        work.known[line, i >> 6] |= bit
        if len(work.read):
            work.read[place] = True
    return splat(work.precise[line, i])


@inlined
def _sift(scan: Scan, stage: int, query: int, start: int, column: int) -> None:
    """Add to the survivors those rows of the strip at `start` that could be in the query's result."""
    rows, asked, work, tally, found = scan
    formula, i = asked.formula, start & (BLOCK - 1)
    terms = asked.terms[query, 0], asked.terms[query, 1], asked.terms[query, 2]
    reach = load(work.block, REACHES * BLOCK + i)
    b = _estimates(work, terms[0], column + i) + term_margin(formula, asked, terms[0], reach)
    a = _estimates(work, terms[1], column + i) - term_margin(formula, asked, terms[1], reach)
    c = _estimates(work, terms[2], column + i) + term_margin(formula, asked, terms[2], reach)
    uppers = score(
        formula, asked, query, offset(formula, b, a), c + sum_margin(formula, asked, stage, query, reach)
    )
    bits = reaching(uppers, tally.floor[query])
    while bits:
        position, upper = start + lowest_bit(bits), lane(uppers, lowest_bit(bits))
        place, bits = signed(rows.places[position]) if MULTIPLIES else position, bits & bits - 1
        if upper < tally.floor[query] or not is_candidate(rows, tally, query, place):
            continue
        found.counts[CREDIT] -= 1
        for term in range(3):
            b, a, c = (
                a,
                c,
                _term(rows, asked, work, asked.terms[query, term], position & (BLOCK - 1), place, column),
            )
        upper = lane(from_floats(formula, asked, query, b, a, c, rows.rounding), 0)
        if upper < tally.floor[query] or is_excluded(tally, query, place):
            continue
        hold(found, found.counts[HELD], query, position, upper)
        found.counts[HELD] += 1
        lower = lane(from_floats(formula, asked, query, b, a, c, -rows.rounding), 0)
        if holds_below(formula, lower):
            raise_floor(tally, query, lower, np.float32(0))


@partial(kernel, allocates=False)
def best_of_seeds(
    asked: Asked, cosines: Floats, offsets: Ints, left_out: Ints, rounding: float, out: Floats
) -> None:
    """For each query, sixteen lower bounds of different rows, given its terms' `cosines` with some rows.

    `left_out` has each query's columns that may not answer. The last line of `cosines` is room to work in.
    """
    formula, width, room = asked.formula, cosines.shape[1], cosines[len(cosines) - 1]
    for query in range(len(asked.terms)):
        b, a, c = asked.terms[query, 0] * width, asked.terms[query, 1] * width, asked.terms[query, 2] * width
        for i in range(0, width, LANES):
            terms = load(cosines, b + i), load(cosines, a + i), load(cosines, c + i)
            store(room, i, from_floats(formula, asked, query, terms[0], terms[1], terms[2], -rounding))
        for i in range(offsets[query], offsets[query + 1]):
            room[np.uint64(left_out[i])] = -np.inf
        best = splat(-np.inf)
        for i in range(0, width, LANES):
            best = larger(load(room, i), best)
        store(out, query * LANES, best)


@inlined
def _fill_table(rows: Rows, work: Work, stages: int, block: int) -> None:
    (lines, size), room = work.table.shape, (at(work.tile, 0), work.queue)
    frame, ahead = (
        (at(work.block, ONES * BLOCK), at(work.block, ZEROS * BLOCK)),
        block_bytes(rows.cuts, block + BLOCK),
    )
    line_up(room[1], signed(work.table.ctypes.data), lines, size)
    for i in range(0, BLOCK, TILE_ROWS):
        table, test = (lines, size - BLOCK + i), (signed(KEEP_ALL), frame[0])
        ahead = estimate_tile((rows.codes, rows.cuts, stages), block + i, frame, table, room, test, ahead)[1]


def _scan_table(scan: Scan, start: int, stop: int, resume: int) -> tuple[int, int]:
    """Sift positions `start` (a multiple of BLOCK) to `stop`, skipping the queries before `resume` in the first block.

    Stops early when the survivors' arrays are full, or after a block that uses up the credit.
    Returns the `start` and `resume` to go on with.
    """
    rows, asked, work, tally, found = scan
    formula, lines = asked.formula, len(asked.basis)
    for block in range(start, stop, BLOCK):
        count, stage = min(BLOCK, stop - block), int(work.depth[0])
        column = work.table.shape[1] - BLOCK if MULTIPLIES else block - start
        reach = _describe(rows, work, stage, block, count)
        if not reaching(reach, 0):  # Every row is banned.
            continue
        if MULTIPLIES:
            _fill_table(rows, work, stage + 1, block)
        for line in range(lines):
            peaks = maxima(work.table, line * work.table.shape[1] + column)
            store(work.peaks, line * LANES, peaks + term_margin(formula, asked, line, reach))
            for word in range(BLOCK // 64):
                work.known[line, word] = 0
        # With the formula known at compile time, the commonest loops have no branch in them.
        if formula == SUM:
            _find_pair_peaks(SUM, asked, work, column)
            suspects = _find_suspects(SUM, asked, work, tally.floor, stage, resume, reach)
        elif formula == PRODUCT:
            _find_pair_peaks(PRODUCT, asked, work, column)
            suspects = _find_suspects(PRODUCT, asked, work, tally.floor, stage, resume, reach)
        else:
            suspects = _find_suspects(formula, asked, work, tally.floor, stage, resume, reach)
        credit, looks = found.counts[CREDIT], 0
        for suspect in range(suspects):
            query, strips = work.suspects[suspect] >> 16, work.suspects[suspect] & 0xFFFF
            if found.counts[HELD] + BLOCK > len(found.uppers):
                found.counts[HELD] = drop_beaten(tally, found, 0, found.counts[HELD], 0)
                return block, query
            while strips:
                _sift(scan, stage, query, block + lowest_bit(strips) * STRIP, column)
                strips, looks = strips & strips - 1, looks + 1
        if formula == SUM and MULTIPLIES:
            spent = looks * _DIMENSIONS_A_SUSPECT + (credit - found.counts[CREDIT]) * _DIMENSIONS_A_READ
            _adjust_depth(work.depth, rows.cuts, spent / lines)
        resume = 0
        found.counts[CREDIT] += found.earning
        if found.counts[CREDIT] < 0:
            stop = block + count
            break
    found.counts[HELD] = drop_beaten(tally, found, 0, found.counts[HELD], 0)
    return stop, 0


@inlined
def _adjust_depth(depth: Floats, cuts: Ints, spent: float) -> None:
    """Take in a stage more while the rows that pass cost more than it would, and one less while they cost far less."""
    stage = int(depth[0])
    depth[1] += (spent - depth[1]) / 8
    if stage + 2 < len(cuts) and depth[1] > 1.5 * (cuts[stage + 2] - cuts[stage + 1] + _DIMENSIONS_A_STAGE):
        depth[0], depth[1] = stage + 1, depth[1] / 2
    elif stage and 3 * depth[1] < cuts[stage + 1] - cuts[stage] + _DIMENSIONS_A_STAGE:
        depth[0], depth[1] = stage - 1, depth[1] * 2


scan_table = direct_kernel(_scan_table, type(KERNEL).__name__, allocates=False)
