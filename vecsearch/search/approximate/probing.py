"""Kernels that choose the lists for the scan: how far each is from each query, and which to visit next."""

from functools import partial
from typing import NamedTuple

import numpy as np

from vecsearch.runtime.arrays import Bytes, Floats, Ints
from vecsearch.runtime.bits import MASK_BYTES, bytes_between, count_bits, signed
from vecsearch.runtime.jit import direct_kernel, inlined
from vecsearch.runtime.lanes import LANES, at, larger, largest, load, lowest_bit, splat, store
from vecsearch.search.screen.arguments import PAIRS_A_RUN, RUN, SmallInts
from vecsearch.search.screen.estimates import block_bytes, estimate_run, estimate_tile, line_up, queue_size
from vecsearch.search.screen.kernels.kernel import BLOCK, STRIP
from vecsearch.search.screen.products import KEEP_ALL, KERNEL, TILE_ROWS
from vecsearch.search.screen.quantizing import BAR, LAST_REACH, REACH, RECORDS

_QUERIES_A_GROUP = 32
"""They share the unpacking of the centres, and their scores are to stay in the second-level cache."""
_FARTHEST, _STEP_BITS = 255, 19
"""A list's *distance* is how far its score lies below the best one, as a byte: 16 steps for each of 16 doublings."""
_FLOAT_OF_DISTANCE_0 = (127 - 16) * 16


class Rating(NamedTuple):
    """The lists' centres, and the memory to score them in."""

    codes: Floats
    cuts: Ints
    floats: Floats
    """The centres' lengths and their biases, a line, a tile, and the scores of a group of queries."""
    queue: Ints
    distances: Bytes
    """Queries x centres."""
    widest: tuple[float, float]
    """No two scores of a query lie further apart than its length times the first, plus the second."""
    narrowing: float
    """What the scan's margins are to be multiplied by."""


def rating(codes: Floats, cuts: Ints, frame: Floats, lines: Floats, narrowing: float) -> Rating:
    """`frame` has a row of lengths and one of biases, in whole blocks."""
    (count, size), (lengths, biases), centres = lines.shape, frame, frame.shape[1]
    scores = min(count, _QUERIES_A_GROUP) * (centres + LANES)
    floats = np.empty(frame.size + size * (1 + TILE_ROWS) + scores + LANES, np.float32)
    floats = floats[-floats.ctypes.data % 64 // 4 :]
    floats[: frame.size] = frame.ravel()
    queue = np.empty(queue_size(max(centres // STRIP, _QUERIES_A_GROUP)), np.int64)
    widest = 2 * float(lengths.max()), -float(biases[biases > -np.inf].min(initial=0))
    return Rating(codes, cuts, floats, queue, np.empty((count, centres), np.uint8), widest, narrowing)


@inlined
def _write_distances(scores: Floats, widest: float, distances: Bytes) -> None:
    peaks = splat(-np.inf)
    for place in range(0, len(distances), LANES):
        peaks = larger(load(scores, place), peaks)
    best, scale = largest(peaks), np.float32(1 / max(widest, 1e-37))
    for i in range(np.uint64(len(distances))):
        steps = np.int32(np.float32((best - scores[i]) * scale).view(np.int32) >> np.int32(_STEP_BITS))
        distances[i] = min(
            max(np.int32(steps - np.int32(_FLOAT_OF_DISTANCE_0)), np.int32(0)), np.int32(_FARTHEST)
        )


@partial(direct_kernel, variant=type(KERNEL).__name__, allocates=False)
def rate(rating: Rating, lines: Floats, numbers: Floats, coarse: bool) -> None:
    """Fill in the distances of the queries whose `lines` and `numbers` these are, and narrow their margins."""
    codes, cuts, floats, queue, distances, widest, narrowing = rating
    (count, size), centres = lines.shape, distances.shape[1]
    line, stride = 2 * centres, centres + LANES
    table = line + size * (1 + TILE_ROWS)
    for first in range(0, count, 1 if coarse else _QUERIES_A_GROUP):
        group, ahead = 1 if coarse else min(_QUERIES_A_GROUP, count - first), (0, 0, 0)
        if coarse:
            for i in range(0, size, LANES):
                store(floats, line + i, load(lines, first * size + i))
            floats[line + BAR] = np.inf  # The first plane will do.
            estimate_run(codes, cuts, 0, centres, floats, (0, centres, line, table), queue)
        line_up(queue, signed(lines.ctypes.data) + 4 * first * size, group, size)
        for start in range(0, 0 if coarse else centres, TILE_ROWS):
            if start % BLOCK == 0:
                ahead = block_bytes(cuts, (start + BLOCK) % centres)
            frame, room = (at(floats, start), at(floats, centres + start)), (at(floats, line + size), queue)
            test, cell = (signed(KEEP_ALL), frame[0]), size - TILE_ROWS
            ahead = estimate_tile((codes, cuts, 1), start, frame, (group, cell), room, test, ahead)[1]
            for query in range(group):
                for i in range(0, TILE_ROWS, LANES):
                    store(
                        floats,
                        table + query * stride + start + i,
                        load(lines, (first + query) * size + cell + i),
                    )
        for query in range(first, first + group):
            length = numbers[query, 0] if len(numbers) else 1.0
            scores = floats[table + (query - first) * stride :]
            _write_distances(scores, length * widest[0] + widest[1], distances[query])
            lines[query, RECORDS + REACH] *= narrowing
            lines[query, LAST_REACH] *= narrowing


@inlined
def _distance_of(distances: Bytes, breadth: int) -> tuple[int, int]:
    """The least distance within which there are so many lists, and how many there then are."""
    low, high, within = 0, _FARTHEST, len(distances)
    while low < high:
        middle, count = (low + high) >> 1, 0
        for place in range(0, len(distances), MASK_BYTES):
            count += count_bits(bytes_between(distances, place, 0, middle))
        low, high, within = (middle + 1, high, within) if count < breadth else (low, middle, count)
    return low, within


@inlined
def _group(askers: SmallInts, chosen: SmallInts, ends: Ints, grouped: SmallInts) -> None:
    """Sort the askers by the lists that they have chosen, and note where each list's end."""
    for i in range(len(ends)):
        ends[i] = 0
    for i in range(len(chosen)):
        ends[np.uint32(chosen[i] + 1)] += 1
    for i in range(1, len(ends)):
        ends[i] += ends[i - 1]
    for i in range(len(chosen)):
        grouped[np.uint64(ends[np.uint32(chosen[i])])] = askers[i]
        ends[np.uint32(chosen[i])] += 1


@inlined
def _cut_up(starts: Ints, chosen: SmallInts, ends: Ints, visits: SmallInts) -> int:
    """Write the visits that there is room for, and count all. Line i takes list `chosen[i]` to askers up to `ends[i]`."""
    count = first = 0
    for i in range(len(chosen)):
        for start in range(starts[chosen[i]], starts[chosen[i] + 1] if ends[i] > first else 0, RUN):
            stop = min(start + RUN, starts[chosen[i] + 1])
            most = (
                PAIRS_A_RUN // (stop - start)
                if (stop - start) * (ends[i] - first) > PAIRS_A_RUN
                else PAIRS_A_RUN
            )
            asker = first
            while asker < ends[i]:
                if count < len(visits):
                    visits[count, 0], visits[count, 1] = start, stop
                    visits[count, 2], visits[count, 3] = asker, min(asker + most, ends[i])
                count, asker = count + 1, asker + most
        first = ends[i]
    return count


@direct_kernel
def widen(
    distances: Bytes, reached: Ints, asked: tuple[Floats, Floats], ladder: Floats, starts: Ints, coarse: bool
) -> tuple[SmallInts, SmallInts]:
    """The `askers` and `visits` that take each query on from the distance that it has `reached` to the one it needs.

    `asked` is the floors and the `numbers`. A line of `ladder` has a score, and the breadth for a floor that is no higher,
    at unit length. A breadth of infinity gives the query up, whose floor then becomes that.
    """
    (floors, numbers), count, lists, most = asked, len(distances), len(starts) - 1, 0
    limits = np.empty(count, np.int64)
    for query in range(count):
        floor, breadth = floors[query] / (numbers[query, 0] if len(numbers) else np.float32(1)), np.float32(0)
        for step in range(len(ladder)):
            breadth = breadth if floor > ladder[step, 0] else max(breadth, ladder[step, 1])
        limits[query] = -1
        if breadth == np.inf:
            floors[query] = np.inf
        elif breadth:
            limits[query], within = _distance_of(distances[query], int(breadth))
            most += within
    chosen, askers, pairs = np.empty(most, np.int32), np.empty(most, np.int32), 0
    for query in range(count):
        own, nearest, limit = distances[query], reached[query], limits[query]
        for place in range(0, lists if nearest <= limit else 0, MASK_BYTES):
            bits = bytes_between(own, place, nearest, limit) & ~(-2 << min(lists - place, MASK_BYTES) - 1)
            while bits:
                chosen[np.uint64(pairs)], askers[np.uint64(pairs)] = place + lowest_bit(bits), query
                pairs, bits = pairs + 1, bits & bits - 1
        reached[query] = max(nearest, limit + 1)
    ends = np.empty(pairs if coarse else lists + 1, np.int64)
    if coarse:  # Queries go one by one.
        for i in range(pairs):
            ends[i] = i + 1
    else:
        grouped = np.empty(pairs, np.int32)
        _group(askers, chosen[:pairs], ends, grouped)
        askers, chosen, pairs = grouped, np.empty(lists, np.int32), lists
        for i in range(lists):
            chosen[i] = i
    visits = np.empty((0, 4), np.int32)
    for _ in range(2):
        size = _cut_up(starts, chosen[:pairs], ends, visits)
        visits = visits if size == len(visits) else np.empty((size, 4), np.int32)
    return askers, visits
