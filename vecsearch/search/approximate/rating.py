"""The kernel that scores the lists' centres, and says how far each is from each query."""

from functools import partial
from typing import NamedTuple

import numpy as np

from vecsearch.runtime.arrays import Bytes, Floats, Ints
from vecsearch.runtime.bits import MASK_BYTES, bytes_between, count_bits, signed
from vecsearch.runtime.jit import direct_kernel, inlined
from vecsearch.runtime.lanes import LANES, at, larger, largest, load, splat, store
from vecsearch.search.screen.estimates import block_bytes, estimate_run, estimate_tile, line_up, queue_size
from vecsearch.search.screen.kernels.kernel import BLOCK, STRIP
from vecsearch.search.screen.products import KEEP_ALL, KERNEL, TILE_ROWS
from vecsearch.search.screen.quantizing import BAR, LAST_REACH, REACH, RECORDS, SHIFT

_QUERIES_A_GROUP = 32
"""They share the unpacking of the centres, and their scores are to stay in the second-level cache."""
_FARTHEST, _STEP_BITS = 255, 19
"""A list's *distance* is how far its score lies below the best one, as a byte: 16 steps for each of 16 doublings."""
_FLOAT_OF_DISTANCE_0 = (127 - 16) * 16


class Rating(NamedTuple):
    """The lists' centres, and the memory to score them in."""

    codes: Floats
    cuts: Ints
    tiled: Floats
    """The queries' lines for the product of tiles. Empty to take the scan's own lines one by one."""
    floats: Floats
    """The centres' lengths and their biases, a line, a tile, and the scores of a group of queries."""
    queue: Ints
    distances: Bytes
    """Queries x centres."""
    around: Floats
    """Each query's score with the centre of rank `far`."""
    far: int
    widest: tuple[float, float]
    """No two scores of a query lie further apart than its length times the first, plus the second."""
    narrowing: float
    """What the scan's margins are to be multiplied by."""


def rating(
    codes: Floats, cuts: Ints, frame: Floats, count: int, tiled: Floats, far: int, narrowing: float
) -> Rating:
    """For so many queries. `frame` has a row of lengths and one of biases, in whole blocks."""
    size, (lengths, biases), centres = tiled.shape[1], frame, frame.shape[1]
    scores = min(count, _QUERIES_A_GROUP) * (centres + LANES)
    floats = np.empty(frame.size + size * (1 + TILE_ROWS) + scores + LANES, np.float32)
    floats = floats[-floats.ctypes.data % 64 // 4 :]
    floats[: frame.size] = frame.ravel()
    queue = np.empty(queue_size(max(centres // STRIP, _QUERIES_A_GROUP)), np.int64)
    widest = 2 * float(lengths.max()), -float(biases[biases > -np.inf].min(initial=0))
    own = np.empty((count, centres), np.uint8), np.empty(count, np.float32)
    return Rating(codes, cuts, tiled, floats, queue, *own, far, widest, narrowing)


@inlined
def distance_of(distances: Bytes, breadth: int) -> tuple[int, int]:
    """The least distance within which there are so many lists, and how many there then are."""
    low, high, within = 0, _FARTHEST, len(distances)
    while low < high:
        middle, count = (low + high) >> 1, 0
        for place in range(0, len(distances), MASK_BYTES):
            count += count_bits(bytes_between(distances, place, 0, middle))
        low, high, within = (middle + 1, high, within) if count < breadth else (low, middle, count)
    return low, within


@inlined
def _write_distances(scores: Floats, widest: float, distances: Bytes, far: int) -> float:
    """Returns about the score of rank `far`."""
    peaks = splat(-np.inf)
    for place in range(0, len(distances), LANES):
        peaks = larger(load(scores, place), peaks)
    best, scale = largest(peaks), np.float32(1 / max(widest, 1e-37))
    for i in range(np.uint64(len(distances))):
        steps = np.int32(np.float32((best - scores[i]) * scale).view(np.int32) >> np.int32(_STEP_BITS))
        steps = max(np.int32(steps - np.int32(_FLOAT_OF_DISTANCE_0)), np.int32(0))
        distances[i] = min(steps, np.int32(_FARTHEST))
    gap = np.int32(distance_of(distances, far)[0] + _FLOAT_OF_DISTANCE_0 << _STEP_BITS).view(np.float32)
    return float(best - gap * widest)


@partial(direct_kernel, variant=type(KERNEL).__name__, allocates=False)
def rate(rating: Rating, lines: Floats, numbers: Floats) -> None:
    """Fill in the distances of the queries whose `lines` and `numbers` these are, and narrow their margins."""
    codes, cuts, tiled, floats, queue, distances, around, far, widest, narrowing = rating
    (count, size), centres, coarse = lines.shape, distances.shape[1], not len(tiled)
    line, stride = 2 * centres, centres + LANES
    table = line + size * (1 + TILE_ROWS)
    for first in range(0, count, 1 if coarse else _QUERIES_A_GROUP):
        group, ahead = 1 if coarse else min(_QUERIES_A_GROUP, count - first), (0, 0, 0)
        if coarse:
            for i in range(0, size, LANES):
                store(floats, line + i, load(lines, first * size + i))
            floats[line + BAR] = -np.inf  # Both planes: four bits cannot tell close centres apart.
            estimate_run(codes, cuts, 0, centres, floats, (0, centres, line, table), queue)
        line_up(queue, signed(tiled.ctypes.data) + 4 * first * size, group, size)
        for start in range(0, 0 if coarse else centres, TILE_ROWS):
            if start % BLOCK == 0:
                ahead = block_bytes(cuts, (start + BLOCK) % centres)
            frame, room = (at(floats, start), at(floats, centres + start)), (at(floats, line + size), queue)
            test, cell = (signed(KEEP_ALL), frame[0]), size - TILE_ROWS
            ahead = estimate_tile((codes, cuts, 1), start, frame, (group, cell), room, test, ahead)[1]
            for query in range(group):
                for i in range(0, TILE_ROWS, LANES):
                    scores = load(tiled, (first + query) * size + cell + i)
                    store(floats, table + query * stride + start + i, scores)
        for query in range(first, first + group):
            length = numbers[query, 0] if len(numbers) else 1.0
            own = floats[table + (query - first) * stride :]
            score = _write_distances(own, length * widest[0] + widest[1], distances[query], far)
            around[query] = score + lines[query, SHIFT]
            lines[query, RECORDS + REACH] *= narrowing
            lines[query, LAST_REACH] *= narrowing
