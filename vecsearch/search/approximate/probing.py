"""Kernels that choose the lists for the scan: how far each is from each query, and which to visit next."""

from functools import partial
from typing import NamedTuple

import numpy as np

from vecsearch.runtime.arrays import Bytes, Floats, Ints
from vecsearch.runtime.bits import MASK_BYTES, bytes_between, count_bits, signed
from vecsearch.runtime.jit import direct_kernel, inlined
from vecsearch.runtime.lanes import LANES, at, larger, largest, load, lowest_bit, splat, store
from vecsearch.search.job import LOWEST
from vecsearch.search.screen.arguments import END, HELD, NEXT, PAIRS_A_RUN, RUN, SmallInts, Survivors
from vecsearch.search.screen.estimates import block_bytes, estimate_run, estimate_tile, line_up, queue_size
from vecsearch.search.screen.kernels.kernel import BLOCK, STRIP
from vecsearch.search.screen.products import KEEP_ALL, KERNEL, TILE_ROWS
from vecsearch.search.screen.quantizing import BAR, LAST_REACH, REACH, RECORDS, SHIFT

FIRST_LOOK, SECOND_LOOK, REST = range(3)
"""A second look is for the queries that found too few rows to have a k-th score."""

_MORE_IN_A_SECOND_LOOK = 8
_QUERIES_A_GROUP = 32
"""They share the unpacking of the centres, and their scores are to stay in the second-level cache."""
_FARTHEST, _STEP_BITS = 255, 19
"""A list's *distance* is how far its score lies below the best one, as a byte: 16 steps for each of 16 doublings."""
_FLOAT_OF_DISTANCE_0 = (127 - 16) * 16
_SCATTERING = 0x61C8864680B583EB


class Rating(NamedTuple):
    """The lists' centres, and the memory to score them in."""

    codes: Floats
    cuts: Ints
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


def rating(codes: Floats, cuts: Ints, frame: Floats, lines: Floats, far: int, narrowing: float) -> Rating:
    """`frame` has a row of lengths and one of biases, in whole blocks."""
    (count, size), (lengths, biases), centres = lines.shape, frame, frame.shape[1]
    scores = min(count, _QUERIES_A_GROUP) * (centres + LANES)
    floats = np.empty(frame.size + size * (1 + TILE_ROWS) + scores + LANES, np.float32)
    floats = floats[-floats.ctypes.data % 64 // 4 :]
    floats[: frame.size] = frame.ravel()
    queue = np.empty(queue_size(max(centres // STRIP, _QUERIES_A_GROUP)), np.int64)
    widest = 2 * float(lengths.max()), -float(biases[biases > -np.inf].min(initial=0))
    own = np.empty((count, centres), np.uint8), np.empty(count, np.float32)
    return Rating(codes, cuts, floats, queue, *own, far, widest, narrowing)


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
def _write_distances(scores: Floats, widest: float, distances: Bytes, far: int) -> float:
    """Returns about the score of rank `far`."""
    peaks = splat(-np.inf)
    for place in range(0, len(distances), LANES):
        peaks = larger(load(scores, place), peaks)
    best, scale = largest(peaks), np.float32(1 / max(widest, 1e-37))
    for i in range(np.uint64(len(distances))):
        steps = np.int32(np.float32((best - scores[i]) * scale).view(np.int32) >> np.int32(_STEP_BITS))
        distances[i] = min(
            max(np.int32(steps - np.int32(_FLOAT_OF_DISTANCE_0)), np.int32(0)), np.int32(_FARTHEST)
        )
    gap = np.int32(_distance_of(distances, far)[0] + _FLOAT_OF_DISTANCE_0 << _STEP_BITS).view(np.float32)
    return float(best - gap * widest)


@partial(direct_kernel, variant=type(KERNEL).__name__, allocates=False)
def rate(rating: Rating, lines: Floats, numbers: Floats, coarse: bool) -> None:
    """Fill in the distances of the queries whose `lines` and `numbers` these are, and narrow their margins."""
    codes, cuts, floats, queue, distances, around, far, widest, narrowing = rating
    (count, size), centres = lines.shape, distances.shape[1]
    line, stride = 2 * centres, centres + LANES
    table = line + size * (1 + TILE_ROWS)
    for first in range(0, count, 1 if coarse else _QUERIES_A_GROUP):
        group, ahead = 1 if coarse else min(_QUERIES_A_GROUP, count - first), (0, 0, 0)
        if coarse:
            for i in range(0, size, LANES):
                store(floats, line + i, load(lines, first * size + i))
            floats[line + BAR] = -np.inf  # Both planes: four bits cannot tell close centres apart.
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
            score = _write_distances(scores, length * widest[0] + widest[1], distances[query], far)
            around[query] = score + lines[query, SHIFT]
            lines[query, RECORDS + REACH] *= narrowing
            lines[query, LAST_REACH] *= narrowing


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
def _cut_up(first: int, last: int, askers: tuple[int, int], visits: SmallInts, count: int) -> int:
    """Add the visits that take these askers to these positions, each within the scan's limits. Returns their end."""
    while first < last:
        (asker, end), stop = askers, min(first + RUN, last)
        while asker < end:
            most = (
                end - asker
                if (stop - first) * (end - asker) <= PAIRS_A_RUN
                else PAIRS_A_RUN // (stop - first)
            )
            visits[count, 0], visits[count, 1], visits[count, 2], visits[count, 3] = (
                first,
                stop,
                asker,
                asker + most,
            )
            count, asker = count + 1, asker + most
        first = stop
    return count


class Rule(NamedTuple):
    """The breadth of the first look, and then of each query: see breadths.py."""

    first: float
    usual: float
    most: float = 0.0
    """A query that needs more is given up."""
    widest: float = 0.0
    cut: float = 0.0
    score_height: float = 0.0
    score_slope: float = 0.0
    lead_height: float = 0.0
    lead_slope: float = 0.0


class Probes(NamedTuple):
    """How far some queries have got, and the memory for their next visits."""

    distances: Bytes
    around: Floats
    floors: Floats
    reached: Ints
    """The distance from which each query goes on, and in a second column, the one that it is to get to."""
    starts: Ints
    """Of the lists, and then where they end."""
    runs: int
    """Of the longest list."""
    coarse: bool
    counts: Ints
    chosen: SmallInts
    owners: SmallInts
    """Lists and their queries, side by side."""
    askers: SmallInts
    visits: SmallInts
    ends: Ints


def probes(rating: Rating, floors: Floats, starts: Ints, coarse: bool, counts: Ints) -> Probes:
    runs, reached = -(-int(np.diff(starts).max()) // RUN), np.zeros((len(floors), 2), np.int64)
    none, ends = np.empty(0, np.int32), np.empty(len(starts), np.int64)
    return Probes(
        rating.distances,
        rating.around,
        floors,
        reached,
        starts,
        runs,
        coarse,
        counts,
        none,
        none,
        none,
        none,
        ends,
    )


def with_room(own: Probes, pairs: int) -> Probes:
    lists = len(own.starts)
    visits = own.runs * (pairs if own.coarse else lists + pairs // (PAIRS_A_RUN // RUN))
    memory = (np.empty(shape, np.int32) for shape in (pairs, pairs, pairs, (visits + 1, 4)))
    return Probes(*own[:8], *memory, own.ends)  # type: ignore[arg-type, call-arg]


@partial(direct_kernel, allocates=False)
def widen(probes: Probes, numbers: Floats, rule: Rule, turn: int) -> int:
    """Plan the visits that take each query as far as its floor calls for. Returns 0, or the room that it lacks.

    The floor of a query that `rule` gives up becomes infinite.
    """
    distances, around, floors, reached, starts, _, coarse, counts, chosen, owners, askers, visits, ends = (
        probes
    )
    lists, most, pairs, count = len(starts) - 1, 0, 0, 0
    for query in range(len(distances)):
        length, breadth = numbers[query, 0] if len(numbers) else np.float32(1), rule.first
        if turn == SECOND_LOOK:
            breadth = _MORE_IN_A_SECOND_LOOK * breadth if floors[query] <= LOWEST else 0
        elif turn == REST:
            score, lead = floors[query] / length, (floors[query] - around[query]) / length
            breadth = np.exp(
                max(rule.score_height - rule.score_slope * score, rule.lead_height - rule.lead_slope * lead)
            )
            breadth = min(breadth, rule.widest) if score >= rule.cut else np.inf
        reached[query, 0], reached[query, 1] = 0 if turn == FIRST_LOOK else reached[query, 0], -1
        if turn == REST and not breadth < max(rule.most, rule.first) + 1:
            floors[query] = np.inf
        elif turn == FIRST_LOOK or breadth >= rule.first + 1:
            reached[query, 1], within = _distance_of(distances[query], int(breadth))
            most += within
    if most > len(askers):
        return most
    for query in range(len(distances)):
        own, nearest, farthest = distances[query], reached[query, 0], reached[query, 1]
        for place in range(0, lists if nearest <= farthest else 0, MASK_BYTES):
            bits = bytes_between(own, place, nearest, farthest) & ~(-2 << min(lists - place, MASK_BYTES) - 1)
            while bits:
                chosen[np.uint64(pairs)], owners[np.uint64(pairs)] = place + lowest_bit(bits), query
                pairs, bits = pairs + 1, bits & bits - 1
        reached[query, 0] = max(nearest, farthest + 1)
    if not coarse:
        _group(owners, chosen[:pairs], ends, askers)
    for i in range(pairs if coarse else lists):
        if coarse:  # Queries go one by one.
            askers[i], number, some = owners[i], signed(chosen[i]), (i, i + 1)
        else:
            number, some = i, (ends[i - 1] if i else 0, ends[i])
        count = _cut_up(starts[number], starts[number + 1], some, visits, count)
    counts[NEXT], counts[END] = 0, count
    return 0


@direct_kernel
def distinct(found: Survivors, places: SmallInts) -> int:
    """Turn the survivors' positions into places, and keep each pair once. Returns how many there are."""
    held, bits, kept = found.counts[HELD], 4, 0
    while 1 << bits < 2 * held:
        bits += 1
    seen = np.zeros(1 << bits, np.int64)
    for i in range(held):
        query, place = found.queries[i], signed(places[found.positions[i]])
        key = (query << 32 | place) + 1
        slot = key * _SCATTERING >> 64 - bits & len(seen) - 1
        while seen[slot] and seen[slot] != key:
            slot = slot + 1 & len(seen) - 1
        found.queries[kept], found.positions[kept] = query, place
        kept, seen[slot] = kept + (seen[slot] != key), key
    return kept
