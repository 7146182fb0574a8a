"""The scan's cosines: a block's table of estimates from the codes, and single float32 ones on demand."""

import numpy as np

from vecsearch.runtime.jit import inlined
from vecsearch.runtime.lanes import LANES, Lanes, load, load_first, maxima, splat, store, total
from vecsearch.search.screen.arguments import Asked, Rows, Work
from vecsearch.search.screen.codes import BLOCK, GROUP, STRIP
from vecsearch.search.screen.instructions import instruction_path
from vecsearch.search.screen.products import (
    COARSE_ROWS,
    FINE_QUERIES,
    FINE_ROWS,
    LINE,
    multiply_coarse,
    multiply_fine,
)

MULTIPLIES = instruction_path() != "blas"
"""Whether the scan fills its own table. If not, the caller fills it with float32 products."""

_HOPELESS = np.float32(-np.inf)
_NO_EXCESS = np.zeros(BLOCK, np.int32)


@inlined
def describe_block(rows: Rows, work: Work, start: int, count: int) -> tuple[Lanes, Lanes]:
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
    if len(rows.banned):
        for i in range(np.uint64(count)):  # With this margin no bound reaches a floor.
            block[1, i] = _HOPELESS if rows.banned[np.uint64(start) + i] else block[1, i]
    return maxima(block, BLOCK), maxima(block, 2 * BLOCK)


@inlined
def multiply(rows: Rows, asked: Asked, work: Work, start: int, line: int, place: int) -> None:
    """Fill GROUP lines of the table from `place` on, for the basis vectors from `line` on."""
    codes, queries = rows.codes, asked.codes
    size = len(codes.packed) // len(codes.scales)
    lines = size * STRIP // LINE
    words = line * (len(queries.packed) // len(queries.scales))
    scales, table = work.block[0], work.table
    if rows.coarse:
        for q in range(min(GROUP, len(asked.basis) - line)):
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
    calls = (len(asked.basis) + FINE_QUERIES - 1) // FINE_QUERIES
    pace = min(LINE, (FINE_ROWS * LINE // STRIP + calls - 1) // calls)
    for q in range(0, min(GROUP, len(asked.basis) - line), FINE_QUERIES):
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
def cosine(rows: Rows, asked: Asked, work: Work, line: int, place: int, row: int) -> Lanes:
    """The float32 cosine of a basis vector with a row, worked out once for all the queries that share it.

    `place` is the vector's line in the table. If scores are multiplied by norms, so is this.
    """
    i = row & (BLOCK - 1)
    bit = np.uint64(1) << np.uint64(i & 63)
    if not work.known[place, i >> 6] & bit:
        width = rows.unit.shape[1]
        left, right, rest = line * width, row * width, width % LANES
        sums = load_first(asked.basis, left, rest) * load_first(rows.unit, right, rest)
        for j in range(rest, width, LANES):
            sums = sums + load(asked.basis, left + j) * load(rows.unit, right + j)
        work.cosines[place, i] = total(sums) * rows.norms[row] if len(rows.norms) else total(sums)
        work.known[place, i >> 6] |= bit
        if len(work.read):
            work.read[row] = True
    return splat(work.cosines[place, i])
