"""Kernels around the scan of the lists: which to visit next, and what survives."""

from functools import partial
from typing import NamedTuple

import numpy as np

from vecsearch.runtime.arrays import Bytes, Floats, Ints
from vecsearch.runtime.bits import MASK_BYTES, bytes_between, signed
from vecsearch.runtime.jit import direct_kernel, inlined
from vecsearch.runtime.lanes import lowest_bit
from vecsearch.search.approximate.rating import Rating, distance_of
from vecsearch.search.job import LOWEST
from vecsearch.search.screen.arguments import END, HELD, NEXT, PAIRS_A_RUN, RUN, SmallInts, Survivors

FIRST_LOOK, SECOND_LOOK, REST = range(3)
"""A second look is for the queries that found too few rows to have a k-th score."""

_MORE_IN_A_SECOND_LOOK = 8
_SCATTERING = 0x61C8864680B583EB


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
            most = end - asker
            if (stop - first) * most > PAIRS_A_RUN:
                most = PAIRS_A_RUN // (stop - first)
            visits[count, 0], visits[count, 1] = first, stop
            visits[count, 2], visits[count, 3] = asker, asker + most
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
    seen, none = (rating.distances, rating.around), np.empty(0, np.int32)
    ends = np.empty(len(starts), np.int64)
    return Probes(*seen, floors, reached, starts, runs, coarse, counts, none, none, none, none, ends)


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
            reached[query, 1], within = distance_of(distances[query], int(breadth))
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
