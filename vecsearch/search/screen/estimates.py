"""The scan's products: a block's table of estimates from the codes, and single float32 ones on demand."""

import numpy as np

from vecsearch.runtime.jit import inlined
from vecsearch.runtime.lanes import LANES, Lanes, load, load_first, maxima, splat, store, total
from vecsearch.search.screen.arguments import BIAS, EACH, OWN, SCALE, Asked, Rows, Work
from vecsearch.search.screen.kernels.kernel import BLOCK, GROUP, STRIP
from vecsearch.search.screen.products import KERNEL, LINE, multiply_coarse, multiply_fine

# Numba can freeze plain constants into a kernel, but not an object's attributes.
MULTIPLIES, FINE_QUERIES = KERNEL.multiplies, KERNEL.fine_queries
FINE_ROWS, COARSE_ROWS = KERNEL.fine_rows, KERNEL.coarse_rows

_HOPELESS = np.float32(-np.inf)


@inlined
def bias_error(rows: Rows, place: int | np.uint64) -> np.float32:
    """How far rounding can move the part of a score that is the row's bias. Estimates are raised by this."""
    return rows.rounding * abs(rows.biases[place]) if len(rows.biases) else np.float32(0)


@inlined
def describe_block(rows: Rows, work: Work, start: int, count: int) -> tuple[Lanes, Lanes]:
    """Fill `work.block`, and return the largest of each of its margins, strip by strip."""
    block, codes, first = work.block, rows.codes, np.uint64(start)
    if len(rows.lengths):
        for i in range(np.uint64(BLOCK)):
            block[EACH, i] = rows.lengths[first + i] if i < count else 0
    if len(rows.biases):
        for i in range(np.uint64(count)):
            block[BIAS, i] = rows.biases[first + i] + bias_error(rows, first + i)
    for i in range(0, BLOCK, LANES):
        length = load(block, EACH * BLOCK + i) if len(rows.lengths) else splat(1)
        error = splat(0)
        if MULTIPLIES:
            error = load(codes.errors, start + i)
            store(block, SCALE * BLOCK + i, length * load(codes.scales, start + i))
        store(block, OWN * BLOCK + i, length * (error + splat(rows.rounding)))
        store(block, EACH * BLOCK + i, length * (error + splat(1)))
    if len(rows.banned):
        for i in range(np.uint64(count)):  # With this margin no bound reaches a floor.
            block[OWN, i] = _HOPELESS if rows.banned[first + i] else block[OWN, i]
    return maxima(block, OWN * BLOCK), maxima(block, EACH * BLOCK)


@inlined
def multiply(rows: Rows, asked: Asked, work: Work, start: int, line: int, place: int) -> None:
    """Fill GROUP lines of the table from `place` on, for the basis vectors from `line` on."""
    codes, queries, block = rows.codes, asked.codes, work.block
    size = len(codes.packed) // len(codes.scales)
    lines = size * STRIP // LINE
    words = line * (len(queries.packed) // len(queries.scales))
    # Each group of queries prefetches its share of the next block, so that memory is never waited for.
    calls = (len(asked.basis) + FINE_QUERIES - 1) // FINE_QUERIES
    pace = min(LINE, (FINE_ROWS * LINE // STRIP + calls - 1) // calls)
    for q in range(0, min(GROUP, len(asked.basis) - line), 1 if rows.coarse else FINE_QUERIES):
        some = queries.packed[words + q :], queries.scales[line + q :], queries.excess[line + q :]
        ahead = BLOCK * size + min((line + q) // FINE_QUERIES * pace * lines, FINE_ROWS * size)
        for i in range(0, BLOCK, COARSE_ROWS if rows.coarse else FINE_ROWS):
            at = start + i
            tile = codes.packed[at * size :], block[SCALE, i:], codes.excess[at:], block[BIAS, i:]
            if rows.coarse:
                multiply_coarse(tile, some, work.table[place + q, i:], (lines, COARSE_ROWS * size, LINE))
            else:
                multiply_fine(tile, some, work.table[place + q, i:], (lines, ahead, pace))


@inlined
def precisely(rows: Rows, asked: Asked, work: Work, line: int, slot: int, place: int) -> Lanes:
    """An estimate from the floats, worked out once for all the queries that share the basis vector.

    `line` is that vector's number, and `slot` its line in the table.
    """
    i = place & (BLOCK - 1)
    bit = np.uint64(1) << np.uint64(i & 63)
    if not work.known[slot, i >> 6] & bit:
        width, row = rows.floats.shape[1], rows.order[place] if len(rows.order) else place
        left, right, rest = line * width, row * width, width % LANES
        values = load_first(rows.floats, right, rest) - load_first(rows.centre, 0, rest)
        sums = load_first(asked.basis, left, rest) * values
        for j in range(rest, width, LANES):
            sums = sums + load(asked.basis, left + j) * (load(rows.floats, right + j) - load(rows.centre, j))
        scale = rows.scales[place] if len(rows.scales) else np.float32(1)
        work.precise[slot, i] = total(sums) * scale + work.block[BIAS, i]
        work.known[slot, i >> 6] |= bit
        if len(work.read):
            work.read[place] = True
    return splat(work.precise[slot, i])
