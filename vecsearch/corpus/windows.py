"""Counts the words in each word's windows, into a sparse matrix.

A batch of the corpus is indexed by word. Each row is then summed in a dense array that stays in cache, and
written out in column order. No list of pairs is ever made or sorted, and threads share nothing.
"""

from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt
from scipy.sparse import csr_matrix

from vecsearch.corpus.tokens import TokenStream
from vecsearch.runtime.arrays import Ints
from vecsearch.runtime.bits import prefetch
from vecsearch.runtime.jit import inlined, kernel
from vecsearch.runtime.lanes import lowest_bit
from vecsearch.runtime.parallel import Progress, run_tasks
from vecsearch.text.word_table import Ids

Bits: TypeAlias = npt.NDArray[np.uint64]
Counts: TypeAlias = npt.NDArray[np.signedinteger[Any]]
"""int32 while counting, if no cell can overflow it."""

BATCH = 2**23
"""The fewest tokens in a batch. Batches grow with the matrix, which each of them rewrites."""
_LARGEST_BATCH = 2**30
_BANDS = 64
_BANDS_A_THREAD = 4
_LEAST_BAND_PAIRS = 2**16
_ROW_TOKENS = 10
"""A row takes as much work as this many of its occurrences."""
_MOST_SEGMENTS = 4
_AHEAD = 12
_EXTRA_STARTS = 4
"""For the rare words and the line ends, and two that the counting sort needs."""


class _Band(NamedTuple):
    """The rows from `first` on, in compressed sparse row form."""

    first: int
    starts: Ints
    columns: Ids
    counts: Counts


class _Batch(NamedTuple):
    """Word `w` is at `places[starts[s, w]:starts[s, w + 1]]` of `tokens`, for each segment `s`."""

    tokens: Ids
    places: Ids
    starts: Ids


def count_windows(
    stream: TokenStream, before: int, after: int, threads: int, progress: Progress | None
) -> Any:
    """How often each word (column) is within `before` places before, or `after` after, each word (row)."""
    kind = np.min_scalar_type(-max(int(stream.counts[0]) * (before + after) + 1, 2**31))
    most_bands = stream.tokens * after // _LEAST_BAND_PAIRS + 1
    bands = _empty_bands(stream.counts, min(max(_BANDS, _BANDS_A_THREAD * threads), most_bands), kind)
    start = 0
    while start < stream.length:
        cells = sum(len(band.columns) for band in bands)
        size = min(max(BATCH, cells // 2), _LARGEST_BATCH, stream.length - start)
        batch = _read_batch(stream, start, size, after, threads)
        run_tasks(partial(_add_batch, bands, batch, before, after), range(len(bands)), threads)
        del batch
        start += size
        if progress is not None:
            progress(start, stream.length)
    return _stack(bands, threads)


def _empty_bands(counts: Ints, number: int, kind: np.dtype[Any]) -> list[_Band]:
    """Bands of rows that take about equal work."""
    work = np.cumsum(counts + _ROW_TOKENS)
    cuts = np.unique([*work.searchsorted(np.arange(number) * (work[-1] / number)), len(counts)]).tolist()
    nothing = np.empty(0, np.int32), np.empty(0, kind)
    return [_Band(first, np.zeros(stop - first + 1, np.int64), *nothing) for first, stop in pairwise(cuts)]


def _read_batch(stream: TokenStream, start: int, size: int, margin: int, threads: int) -> _Batch:
    """`size` tokens, indexed, between margins that hold the rest of their windows."""
    tokens = stream.read(start - margin, start + size + margin)
    segments = min(threads, _MOST_SEGMENTS)
    cuts = margin + np.arange(segments + 1) * size // segments
    places = np.empty(len(tokens) + _AHEAD, np.int32)
    starts = np.zeros((segments, len(stream.words) + _EXTRA_STARTS), np.int32)
    run_tasks(
        lambda s: _index_words(tokens, cuts[s], cuts[s + 1], starts[s], places), range(segments), threads
    )
    return _Batch(tokens, places, starts)


def _add_batch(bands: list[_Band], batch: _Batch, before: int, after: int, number: int) -> None:
    old, size = bands[number], batch.starts.shape[1] - _EXTRA_STARTS
    occurrences = np.diff(batch.starts[:, old.first : old.first + len(old.starts)]).sum(axis=0)
    room = int(np.minimum(np.diff(old.starts) + occurrences * (before + after), size).sum())
    new = _Band(
        old.first, np.zeros_like(old.starts), np.empty(room, np.int32), np.empty(room, old.counts.dtype)
    )
    sums, seen = np.zeros(size + 1, np.int64), np.empty(size + 1, np.int32)
    marks, groups = np.zeros(size // 64 + 1, np.uint64), np.zeros(size // 64**2 + 1, np.uint64)
    _count_rows(batch, before, after, old, new, (sums, seen, marks, groups))
    for array in (new.columns, new.counts):
        array.resize(new.starts[-1], refcheck=False)
    bands[number] = new


def _stack(bands: list[_Band], threads: int) -> Any:
    """The bands as one matrix. Each is freed as it is copied."""
    starts = np.concatenate([[0], *(np.diff(band.starts) for band in bands)]).cumsum()
    columns, counts = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.int64)

    def move(_: int) -> None:
        band = bands.pop()
        cells = slice(starts[band.first], starts[band.first] + len(band.columns))
        columns[cells], counts[cells] = band.columns, band.counts

    run_tasks(move, range(len(bands)), threads)
    matrix = csr_matrix((counts, columns, starts), shape=(len(starts) - 1,) * 2)
    matrix.has_canonical_format = True
    return matrix


@kernel
def _index_words(tokens: Ids, first: int, stop: int, starts: Ids, places: Ids) -> None:
    """A counting sort of the places from `first` to `stop` by their word, into the same part of `places`."""
    for place in range(first, stop):
        starts[np.uint64(tokens[np.uint64(place)] + 2)] += 1
    starts[0] = starts[1] = first
    for word in range(2, len(starts)):
        starts[word] += starts[word - 1]
    for place in range(first, stop):
        slot = np.uint64(tokens[np.uint64(place)] + 1)
        places[np.uint64(starts[slot])] = place
        starts[slot] += 1


@inlined
def _add_side(tokens: Ids, place: int, step: int, reach: int, sums: Ints, seen: Ids, found: int) -> int:
    """Add up to `reach` tokens on one side of `place` to `sums`, and list the new ones in `seen`."""
    for distance in range(1, reach + 1):
        word = tokens[np.uint64(place + step * distance)]
        if word == len(sums):  # A line's end.
            break
        seen[np.uint64(found)] = word
        found += sums[np.uint64(word)] == 0
        sums[np.uint64(word)] += 1
    return found


@kernel
def _count_rows(
    batch: _Batch, before: int, after: int, band: _Band, new: _Band, scratch: tuple[Ints, Ids, Bits, Bits]
) -> None:
    """new = band + the batch's counts, for the band's rows.

    `marks` has a bit for each column of the row, and `groups` one for each number in `marks`: reading them
    gives the columns in order. They and `sums` are zero again after each row.
    """
    tokens, places, starts = batch
    first, old_starts, old_columns, old_counts = band
    _, new_starts, new_columns, new_counts = new
    sums, seen, marks, groups = scratch
    sums[-1] = 1  # Rare words share this cell. They are never new, so they never become a column.
    one, cell = np.uint64(1), 0
    for row in range(len(old_starts) - 1):
        found = 0
        for old in range(old_starts[row], old_starts[row + 1]):
            seen[found] = old_columns[old]
            sums[np.uint64(old_columns[old])] = old_counts[old]
            found += 1
        for segment in range(len(starts)):
            for at in range(starts[segment, first + row], starts[segment, first + row + 1]):
                prefetch(tokens, places[np.uint64(at + _AHEAD)] - before)
                prefetch(tokens, places[np.uint64(at + _AHEAD)] + after)
                place = places[np.uint64(at)]
                found = _add_side(tokens, place, -1, before, sums, seen, found)
                found = _add_side(tokens, place, 1, after, sums, seen, found)
        for at in range(found):
            column = np.uint64(seen[at])
            marks[column >> 6] |= one << (column & 63)
            groups[column >> 12] |= one << (column >> 6 & 63)
        for group in range(len(groups)):
            group_bits, groups[group] = groups[group], 0
            while group_bits:
                mark = np.uint64(group * 64 + lowest_bit(group_bits))
                group_bits &= group_bits - one
                bits, marks[mark] = marks[mark], 0
                while bits:
                    column = mark * np.uint64(64) + np.uint64(lowest_bit(bits))
                    bits &= bits - one
                    new_columns[np.uint64(cell)], new_counts[np.uint64(cell)] = column, sums[column]
                    sums[column] = 0
                    cell += 1
        new_starts[row + 1] = cell
