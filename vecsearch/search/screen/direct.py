"""The scan for queries that are vectors: estimate a stage, drop what cannot reach its floor, and go on with the rest.

A row is dropped only if an upper bound on its score lies below the floor. Floors are *guessed* from the estimates, and
the driver checks afterwards that k rows do reach them. docs/architecture.md derives the bound.
"""

from typing import NamedTuple

import numpy as np

from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.runtime.atomics import add, peek
from vecsearch.runtime.bits import signed
from vecsearch.runtime.crew import crewed
from vecsearch.runtime.jit import direct_kernel, inlined
from vecsearch.runtime.lanes import LANES, Lanes, at, lane, load, lowest_bit, reaching, smaller, splat, store
from vecsearch.search.screen.arguments import (
    CREDIT,
    END,
    HELD,
    NEXT,
    PAIRS_A_RUN,
    RUN,
    Rows,
    SmallInts,
    Survivors,
    Tally,
)
from vecsearch.search.screen.estimates import block_bytes, estimate_run, estimate_tile, queue_size, tile_bytes
from vecsearch.search.screen.kernels.kernel import BLOCK, STRIP
from vecsearch.search.screen.products import BY_EITHER, BY_QUERY, KERNEL, TILE_ROWS
from vecsearch.search.screen.quantizing import BAR, LAST_REACH, SHIFT, strip_start
from vecsearch.search.screen.tally import (
    drop_beaten,
    floor_of,
    hold,
    is_candidate,
    is_excluded,
    raise_floor,
)

_ROUNDING_IN_A_MARGIN = np.float32(2**-11)
"""Two estimates of one pair differ by less than this share of it, as multiplying and adding may be fused or not."""

# A thread's floats: the rows' lengths, biases and coarse estimates, its copy of the queries' lines, and a tile.
_LENGTHS, _BIASES, _ESTIMATES, _LINES = range(0, 4 * RUN, RUN)


class Scan(NamedTuple):
    rows: Rows
    tally: Tally
    found: Survivors
    numbers: Floats
    """Empty for unit vectors. Else each query's length, its offset raised by what rounding can move it, and that."""
    lines: Floats
    """From `encode_queries`, with room for a tile's estimates."""
    coarse: bool
    """Whether to take the queries one by one, and most strips from their first plane alone."""
    caution: float
    """The share of its margin that is taken off an estimate to guess a floor."""
    floats: Floats
    queues: Ints
    """With `floats`, a row for each thread."""
    run: int
    most: int
    """No thread takes more rows once it has more survivors than this, which leaves room for two runs."""
    askers: SmallInts
    """The queries that meet each run of rows."""
    visits: SmallInts
    """Empty to scan rows in order. Else the runs to scan, which `NEXT` and `END` then count: the first position and the
    last, and the first and the last of `askers`. Such codes have one stage, and may hold a row twice."""


def room(lines: Floats, threads: int) -> tuple[Floats, Ints, int]:
    """`Scan.floats`, `queues` and `run`."""
    floats = _LINES + lines.size + lines.shape[1] * TILE_ROWS + LANES
    queue = queue_size(max(RUN // STRIP, len(lines)))
    run = min(max(PAIRS_A_RUN // len(lines) // BLOCK, 1) * BLOCK, RUN)
    return np.empty((threads, floats), np.float32), np.empty((threads, queue), np.int64), run


@inlined
def _describe(rows: Rows, floats: Floats, start: int, stop: int) -> bool:
    """Write down the rows' lengths, and their biases raised by what rounding can move them. False if all are banned.

    A banned row gets a bias with which it reaches no floor.
    """
    count, first, biases, banned = np.uint64(stop - start), np.uint64(start), floats[_BIASES:], np.int32(0)
    if len(rows.lengths):
        for i in range(count):
            floats[i] = rows.lengths[first + i]
    if len(rows.biases):
        for i in range(count):
            biases[i] = rows.biases[first + i] + rows.rounding * abs(rows.biases[first + i])
    if len(rows.banned):
        for i in range(count):
            bias = biases[i] if len(rows.biases) else np.float32(0)
            is_banned = rows.banned[np.uint32(rows.places[first + i])]
            biases[i], banned = np.float32(-np.inf) if is_banned else bias, np.int32(banned + is_banned)
    return bool(banned < stop - start)


@inlined
def _sift(scan: Scan, query: int, start: int, estimates: Lanes, margins: Lanes, held: int) -> int:
    """Hold those rows of the strip at `start` that could win, and raise floors by them. Returns where they end."""
    rows, tally, found, slot = scan.rows, scan.tally, scan.found, scan.tally.first + query
    uppers, least = estimates + margins, splat(tally.floor[np.uint64(slot)])
    bits = reaching(uppers - (smaller(least, load(tally.floor, start)) if tally.mirrored else least), 0)
    while bits:
        i, bits = lowest_bit(bits), bits & bits - 1
        position, place, upper = start + i, signed(rows.places[np.uint64(start + i)]), lane(uppers, i)
        if upper < floor_of(tally, query, position) or not is_candidate(rows, tally, query, place):
            continue
        # A pair counts once, and not at all with a row that asks nothing, whose floor is infinite.
        if tally.mirrored and (position >= slot or tally.floor[np.uint64(slot)] == np.inf):
            continue
        if is_excluded(tally, query, place):
            continue
        hold(found, held, query, position, upper)
        guess, held = lane(estimates - margins * splat(scan.caution), i), held + 1
        blur = np.float32(0)
        if len(scan.numbers):  # Estimates were raised by these two, which a floor must take off instead.
            blur = rows.rounding * abs(rows.biases[np.uint64(position)]) if len(rows.biases) else blur
            blur += scan.numbers[np.uint64(query), 2]
        alike = blur + lane(margins, i) * _ROUNDING_IN_A_MARGIN if len(scan.visits) else np.float32(0)
        for side in range(1 + tally.mirrored):
            raise_floor(tally, position if side else slot, guess - np.float32(2) * blur, alike)
        if not tally.mirrored:  # Spares a branch that is hard to predict.
            bits &= reaching(uppers, tally.floor[np.uint64(slot)])
    return held


@inlined
def _set_bar(tally: Tally, floats: Floats, line: int, query: int) -> None:
    floor = tally.floor[np.uint64(tally.first + query)]
    floats[np.uint64(line + BAR)] = floor - floats[np.uint64(line + SHIFT)]


@inlined
def _run_at(scan: Scan, turn: int, end: int) -> tuple[int, int, int, int]:
    """As a line of `Scan.visits`."""
    if not len(scan.visits):
        return turn, min(turn + scan.run, end), 0, len(scan.lines)
    visits, line = scan.visits, np.uint64(min(turn, end - 1))
    return signed(visits[line, 0]), signed(visits[line, 1]), signed(visits[line, 2]), signed(visits[line, 3])


@inlined
def _scan_run(
    scan: Scan, floats: Floats, queue: Ints, run: tuple[int, int, int, int], following: int, held: int
) -> int:
    """Scan the rows that `floats` describes, a query at a time or a tile at a time. Returns where the survivors end."""
    rows, tally, coarse, size = scan.rows, scan.tally, scan.coarse, scan.lines.shape[1]
    start, stop, askers, last = run[0], run[1], scan.askers[run[2] : run[3]], len(rows.cuts) - 2
    lines, count, ahead = signed(floats.ctypes.data) + 4 * _LINES, len(askers), (0, 0, 0)
    for piece in range(count if coarse else (stop - start + TILE_ROWS - 1) // TILE_ROWS):
        row = piece * TILE_ROWS
        if row % BLOCK == 0:
            ahead = block_bytes(rows.cuts, start + row + BLOCK if start + row + BLOCK < stop else following)
            for i in range(count if len(scan.floats) > 1 else 0):  # Other threads raise floors too.
                query = signed(askers[np.uint64(i)])
                _set_bar(tally, floats, _LINES + query * size, query)
        if coarse:
            query = signed(askers[np.uint64(piece)])
            places = _LENGTHS, _BIASES, _LINES + query * size, _ESTIMATES
            strips = estimate_run(rows.codes, rows.cuts, start, stop, floats, places, queue)
        else:
            if len(scan.visits):
                next_tile = start + row + TILE_ROWS
                ahead = tile_bytes(rows.cuts, next_tile if next_tile < stop else following)
            for asker in range(np.uint64(count)):
                queue[asker] = lines + signed(np.uint32(askers[asker]) * np.uint64(np.uint32(4 * size)))
            codes, memory = (rows.codes, rows.cuts, last + 1), (at(floats, _LINES + scan.lines.size), queue)
            frame = at(floats, _LENGTHS + row), at(floats, _BIASES + row)
            test = BY_EITHER if tally.mirrored else BY_QUERY, at(tally.floor, start + row)
            left, ahead = estimate_tile(
                codes, start + row, frame, (count, size - TILE_ROWS), memory, test, ahead
            )
            strips = left * (TILE_ROWS // STRIP)
        for i in range(strips):
            if coarse:
                row = queue[np.uint64(i)]
                cell = _ESTIMATES + row
            else:
                address, part = queue[np.uint64(i * STRIP // TILE_ROWS)], i * STRIP % TILE_ROWS
                query = signed(np.uint32(address - lines) // np.uint32(4 * size))
                row, cell = piece * TILE_ROWS + part, _LINES + (query + 1) * size - TILE_ROWS + part
            line = _LINES + query * size
            sides = load(rows.codes, strip_start(rows.cuts, last, start + row, 1))
            reach = splat(floats[np.uint64(line + LAST_REACH)])
            estimates = load(floats, cell) + splat(floats[np.uint64(line + SHIFT)])
            margins = sides * load(floats, _LENGTHS + row) * reach
            held = _sift(scan, query, start + row, estimates, margins, held)
            _set_bar(tally, floats, line, query)
    return held


@inlined
def _work(scan: Scan, seat: int) -> None:
    """Take rows until there are none, the survivors' arrays are full, or the credit is used up."""
    counts, floats = scan.found.counts, scan.floats[seat]
    floats = floats[-signed(floats.ctypes.data) % 64 // 4 :]
    for i in range(0, scan.lines.size, LANES):
        store(floats, _LINES + i, load(scan.lines, i))
    for query in range(len(scan.lines)):
        _set_bar(scan.tally, floats, _LINES + query * scan.lines.shape[1], query)
    for i in range(0, RUN, LANES):
        store(floats, _LENGTHS + i, splat(1))
        store(floats, _BIASES + i, splat(0))
    first = seat * (len(scan.found.uppers) // len(scan.floats))
    held = first + counts[HELD + seat]
    step, end = 1 if len(scan.visits) else scan.run, counts[END]
    turn = add(counts, NEXT, step)
    while turn < end:
        # A batch takes its next run beforehand, so as to prefetch it.
        run, before, may_go_on = _run_at(scan, turn, end), held, held - first <= scan.most
        may_go_on &= peek(counts, CREDIT) >= 0
        following = add(counts, NEXT, step) if may_go_on and not scan.coarse else end
        if _describe(scan.rows, floats, run[0], run[1]):
            held = _scan_run(scan, floats, scan.queues[seat], run, _run_at(scan, following, end)[0], held)
            if scan.found.earning or held != before:
                add(counts, CREDIT, scan.found.earning * (scan.run // BLOCK) + before - held)
        turn = add(counts, NEXT, step) if may_go_on and scan.coarse else following
    counts[HELD + seat] = held - first


@inlined
def _gather(scan: Scan) -> None:
    counts, share, kept = scan.found.counts, len(scan.found.uppers) // len(scan.floats), 0
    for seat in range(len(scan.floats)):
        kept = drop_beaten(scan.tally, scan.found, seat * share, seat * share + counts[HELD + seat], kept)
        counts[HELD + seat] = 0
    counts[HELD] = kept


scan_direct = direct_kernel(crewed(_work, _gather), type(KERNEL).__name__, allocates=False)
