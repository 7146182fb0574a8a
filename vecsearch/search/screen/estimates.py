"""Estimates from the codes, stage by stage: for many queries and a tile of rows, or one query and a run of strips."""

from typing import Any, TypeAlias

import numpy as np

from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.runtime.bits import MASK_BYTES, bytes_between, prefetch, signed
from vecsearch.runtime.jit import inlined
from vecsearch.runtime.lanes import at, load, lowest_bit, reaching, splat, store
from vecsearch.search.screen.axes import STEP
from vecsearch.search.screen.kernels.kernel import BLOCK, GROUP, STRIP
from vecsearch.search.screen.products import (
    KEEP_ALL,
    TILE_QUERIES,
    TILE_ROWS,
    multiply_coarse,
    multiply_fine,
    scales_in,
    unpack,
)
from vecsearch.search.screen.quantizing import BAR, EXCESS, REACH, SCALE, record_start, strip_start

_LINE, _LINES_AHEAD = 64, 96

Fetch: TypeAlias = tuple[int, int, int]
"""The bytes of the codes to prefetch: from, to, and how far off as many more lie, if any do."""


def queue_size(count: int) -> int:
    """For so many entries, some that pad the last group, and a byte for each of those."""
    return count + GROUP + (count + GROUP + MASK_BYTES) // 8


@inlined
def _keep_flagged(queue: Ints, flags: Any, left: int) -> int:
    """Flags are set first and read afterwards, since a store whose place waits for a sum would hold up later loads."""
    kept = np.uint64(0)
    for first in range(0, left, MASK_BYTES):
        bits = bytes_between(flags, first, 1, 1) & ~(-2 << min(left - first - 1, MASK_BYTES - 1))
        while bits:
            queue[kept] = queue[np.uint64(first + lowest_bit(bits))]
            kept, bits = kept + np.uint64(1), bits & bits - 1
    return signed(kept)


@inlined
def block_bytes(cuts: Ints, start: int) -> Fetch:
    """The codes of the block at `start`."""
    return 4 * strip_start(cuts, 0, start, 0), 4 * strip_start(cuts, 0, start + BLOCK, 0), 0


@inlined
def tile_bytes(cuts: Ints, start: int) -> Fetch:
    """The codes of the tile at `start`, where there is one stage."""
    first = 4 * strip_start(cuts, 0, start, 0)
    return first, first + 4 * strip_start(cuts, 0, TILE_ROWS, 0), 4 * strip_start(cuts, 0, 0, 1)


@inlined
def line_up(queue: Ints, address: int, count: int, size: int) -> None:
    """Queue so many lines of `size` words."""
    for query in range(np.uint64(count)):
        queue[query] = address + signed(query) * 4 * size


@inlined
def estimate_tile(
    rows: tuple[Floats, Ints, int],
    start: int,
    frame: tuple[Any, Any],
    lines: tuple[int, int],
    room: tuple[Any, Ints],
    test: tuple[int, Any],
    to_fetch: Fetch,
) -> tuple[int, Fetch]:
    """Estimate the rows from `start` on for the queries whose lines are queued. Returns how many stay in the queue.

    `rows` is the codes, their cuts and the stages to take. `frame` points at the rows' lengths and biases.
    `lines` is their number, and the word in each for the estimates.
    `room` points at memory for a tile, beside the queue. `test` is the rule, and points at the rows' floors.
    What is left of `to_fetch` is returned too.
    """
    (codes, cuts, stages), (lengths, biases), (tile, queue), (count, cell) = rows, frame, room, lines
    flags, left = queue[count + GROUP :].view(np.uint8), count
    # Each step fetches a little of what comes next, so that memory is never waited for. A burst would be dropped.
    # The products go on by `slow` bytes a line, and unpacking makes up the rest, or the other plane, at its own `pace`.
    (ahead, end, other), base = to_fetch, signed(codes.ctypes.data)
    size, tiles = (end - ahead, 1) if other else (block_bytes(cuts, 0)[1], BLOCK // TILE_ROWS)
    turns = cuts[1] // 4 * -(-count // TILE_QUERIES) * tiles
    slow = min(size // turns + 1, _LINE)
    rest = size if other else max(size - turns * slow, 0)
    pace = min(rest // (cuts[1] // 4 * tiles * TILE_ROWS // STRIP) + 1, _LINE)
    for stage in range(stages):
        first, steps = strip_start(cuts, stage, start, 0), (cuts[stage + 1] - cuts[stage]) // STEP
        early, late = at(codes, first), at(codes, first + (steps + 1) * BLOCK)
        unpack(early, late, steps, lengths, tile, (base + ahead + other, pace))
        if not other:
            ahead = min(ahead + 2 * steps * (TILE_ROWS // STRIP) * pace, end)
        for i in range(TILE_QUERIES):
            queue[np.uint64(left + i)] = queue[np.uint64(left - 1)]
        own, table = (tile, 2 * steps, record_start(cuts, stage)), (cell, stage == 0, biases)
        for i in range(0, left, TILE_QUERIES):
            multiply_fine(own, at(queue, i), table, (test[0], test[1], at(flags, i)), (base + ahead, slow))
            ahead = min(ahead + 2 * steps * slow, end)
        if test[0] != KEEP_ALL:
            left = _keep_flagged(queue, flags, left)
            if not left:
                break
    return left, (ahead, end, other)


@inlined
def estimate_run(
    codes: Floats,
    cuts: Ints,
    start: int,
    stop: int,
    floats: Floats,
    places: tuple[int, int, int, int],
    queue: Ints,
) -> int:
    """The same for one query, which reads the second plane only of the strips that last through the first.

    It queues their distances from `start`.
    `places` are those in `floats` of the rows' lengths, their biases, the query's line and the estimates.
    """
    (lengths, biases, line, table), left = places, (stop - start + STRIP - 1) // STRIP
    for strip in range(np.uint64(left)):
        queue[strip] = strip * np.uint64(STRIP)
    words, flags = strip_start(cuts, 0, BLOCK, 0), queue[left + GROUP :].view(np.uint8)
    stages = len(cuts) - 1
    for turn in range(2 * stages):
        plane = signed(turn >= stages)
        stage = turn - plane * stages
        record, before = line + record_start(cuts, stage), table if turn else biases
        scale, reach, bar = splat(floats[record + SCALE]), splat(floats[record + REACH]), floats[line + BAR]
        first, steps = strip_start(cuts, stage, 0, plane), (cuts[stage + 1] - cuts[stage]) // STEP
        # The last three bits, r, add r - 4 to a number, and the product takes them for 4 (2r - 15).
        more = splat(plane * np.float32(floats[record + EXCESS]).view(np.int32) * (7 / 15))
        if plane:
            scale, bar = scale * splat(1 / 8), -np.inf
        lead = min(_LINES_AHEAD // (steps + 1) + 1, left)
        for i in range(-lead, left):
            later = start + queue[np.uint64(min(i + lead, left - 1))]
            ahead = first + (later >> 8) * words + (later & BLOCK - 1) * (steps + 1)
            prefetch(codes, ahead)
            if i < 0:
                for step in range(1, steps + 1):
                    prefetch(codes, ahead + step * STRIP)
                continue
            row = queue[np.uint64(i)]
            own = first + (start + row >> 8) * words + (start + row & BLOCK - 1) * (steps + 1)
            sums = multiply_coarse(at(codes, own), at(floats, record), steps, at(codes, ahead))
            sides, length = load(codes, own), load(floats, lengths + row)
            estimates = (sums + more) * (scales_in(sides) * length * scale) + load(floats, before + row)
            store(floats, table + row, estimates)
            flags[np.uint64(i)] = reaching(estimates + sides * length * reach, bar) != 0
        left = _keep_flagged(queue, flags, left)
        if not left:
            break
    return left
