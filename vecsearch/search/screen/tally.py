"""What both scans do with a row that could win: hold it, and raise the floor."""

import numpy as np

from vecsearch.runtime.atomics import lock, unlock
from vecsearch.runtime.jit import inlined
from vecsearch.runtime.lanes import LANES, larger, load, reaching, shifted, smaller, splat, store
from vecsearch.search.screen.arguments import Rows, Survivors, Tally


@inlined
def floor_of(tally: Tally, query: int, position: int) -> np.float32:
    """The least score with which a pair can matter."""
    floor: np.float32 = tally.floor[np.uint64(tally.first + query)]
    return min(floor, tally.floor[np.uint64(position)]) if tally.mirrored else floor


@inlined
def is_candidate(rows: Rows, tally: Tally, query: int, place: int) -> bool:
    if place >= tally.stop or (len(tally.before) and place >= tally.before[np.uint64(query)]):
        return False
    return not (len(rows.banned) and rows.banned[np.uint64(place)])


@inlined
def is_excluded(tally: Tally, query: int, place: int) -> bool:
    if not len(tally.excluded):
        return False
    low, end = tally.excluded_offsets[query], tally.excluded_offsets[query + 1]
    high = end
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if tally.excluded[middle] < place else (low, middle)
    return bool(low < end and tally.excluded[low] == place)


@inlined
def hold(found: Survivors, i: int, query: int, position: int, upper: float) -> None:
    found.queries[np.uint64(i)], found.positions[np.uint64(i)], found.uppers[np.uint64(i)] = (
        query,
        position,
        upper,
    )


@inlined
def raise_floor(tally: Tally, slot: int, lower: np.float32, alike: np.float32) -> None:
    """Insert `lower` among a slot's best lower bounds. Sixteen at a time with no branch, this beats a heap.

    A bound that is less than `alike` from one that is there already is taken for the same row's.
    """
    if not (tally.k and lower > tally.floor[np.uint64(slot)]):
        return
    width, before, value = tally.best.shape[1], splat(np.inf), splat(lower)
    if len(tally.locks):
        lock(tally.locks, slot)
    first, last, is_known = slot * width, (slot + 1) * width, 0
    for place in range(first, last if alike else first, LANES):
        these = load(tally.best, place)
        is_known |= reaching(these, lower - alike) & reaching(splat(0) - these, -lower - alike)
    for place in range(first, first if is_known else last, LANES):
        these = load(tally.best, place)
        store(tally.best, place, larger(these, smaller(shifted(before, these), value)))
        before = these
    kth = tally.best[np.uint64(slot), np.uint64(tally.k - 1)]
    tally.floor[np.uint64(slot)] = max(tally.floor[np.uint64(slot)], kth)
    if len(tally.locks):
        unlock(tally.locks, slot)


@inlined
def drop_beaten(tally: Tally, found: Survivors, first: int, last: int, kept: int) -> int:
    """Move the survivors `first` to `last` that still reach their floors to `kept` on, and return where they end."""
    for i in range(np.uint64(first), np.uint64(last)):
        query, position, upper = found.queries[i], found.positions[i], found.uppers[i]
        hold(found, kept, query, position, upper)
        kept += not upper < floor_of(tally, query, position)
    return kept
