"""The arguments that both Numba scans take: what they read of a segment, and what they find."""

from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from vecsearch.runtime.arrays import Floats, Ints, Mask

UInts = npt.NDArray[np.uint32]
SmallInts = npt.NDArray[np.int32]

RUN, PAIRS_A_RUN = 2048, 2**17
"""The most rows that a thread takes at a time, and the most pairs, all of which may survive."""

LARGEST_K = 8192
"""Raising a floor takes time in proportion to k. Past this, the scan leaves it to the finalists."""

CREDIT, NEXT, END, HELD = range(4)
"""In `Survivors.counts`: how many more rows may pass before the screen stops paying, the first row that no thread has
taken, the one to stop at, and how many survivors there are. While several threads scan, each has a share of the arrays
and a count of its own."""


class Rows(NamedTuple):
    """A segment's codes and its `Frame`, by position. An array that plays no part is empty."""

    codes: Floats
    cuts: Ints
    places: SmallInts
    order: Ints
    """Each place's row of `floats`."""
    floats: Floats
    lengths: Floats
    biases: Floats
    banned: Mask
    """By place."""
    rounding: Any
    """A float32: how far rounding can take a product of unit vectors from its final score."""


class Tally(NamedTuple):
    """What is known of each query's result, shared by all threads. Query i has the slot `first + i`."""

    floor: Floats
    best: Floats
    """Each slot's best lower bounds so far, falling: k of them, rounded up to whole lanes."""
    locks: Ints
    """Empty if only one thread has `best`."""
    k: int
    """0 if the scan is not to raise floors."""
    first: int
    mirrored: bool
    """Whether the queries are rows and every position has a slot, so that each pair counts for both."""
    stop: int
    """This and the rest are the filter, by place."""
    excluded_offsets: Ints
    excluded: Ints
    """Each query's in order."""
    before: Ints


class Survivors(NamedTuple):
    queries: Ints
    positions: Ints
    uppers: Floats
    counts: Ints
    earning: int
    """The credit that each block adds."""
