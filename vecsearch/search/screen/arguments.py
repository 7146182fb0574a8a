"""The arguments of the Numba scan: what it reads of a segment and of the queries, and its working memory."""

from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from vecsearch.runtime.arrays import Floats, Ints, Mask
from vecsearch.search.screen.codes import QueryCodes, RowCodes

UInts = npt.NDArray[np.uint32]

DIRECT = -1
"""In place of a `Formula`: query i is basis vector i, and the table holds only a few of them at a time."""

HELD, CREDIT = 0, 1

SCALE, BIAS, OWN, EACH, SCRATCH, BLOCK_LINES = range(6)
"""The lines of `Work.block`. An estimate is off by at most OWN x the query's length + EACH x its codes' error."""

LARGEST_K = 8192
"""Raising a floor takes time in proportion to k. Past this, the scan leaves it to the finalists."""


class Rows(NamedTuple):
    """A segment and its `Frame`, by place. An array that plays no part is empty."""

    codes: RowCodes
    coarse: bool
    order: Ints
    """Each place's row of `floats`."""
    floats: Floats
    centre: Floats
    scales: Floats
    lengths: Floats
    biases: Floats
    banned: Mask
    rounding: np.float32


class Asked(NamedTuple):
    basis: Floats
    """Each of these vectors has a line in the table."""
    codes: QueryCodes
    formula: int
    terms: UInts
    """queries x 3: the lines of b, a and c. Without an a, the first term stands there too."""
    pairs: UInts
    """The distinct (b, a). Their lines of `Work.peaks` follow those of the basis."""
    halves: UInts
    """Two a query: the flat places in `Work.peaks` that bound its score, for its offset and for c."""
    weights: Floats
    """Two a query: its length (for SUM, one over the sum's), and its codes' error, which in a sum partly cancels."""
    shifts: Floats
    """For DIRECT, queries x 2: the offset, raised by how far rounding can move it, and that distance."""
    excluded_offsets: Ints
    excluded: UInts
    """Each query's in order."""
    before: Ints
    k: int
    """0 if the scan is not to raise floors."""
    earning: int
    """The credit that each block adds."""


class Work(NamedTuple):
    """One thread's memory."""

    table: Floats
    """lines x rows: estimates from the codes."""
    peaks: Floats
    """For each line and each pair, its largest value in each strip of the block."""
    precise: Floats
    """lines x BLOCK: estimates from the floats, where `known` has the bit set."""
    known: npt.NDArray[np.uint64]
    read: Mask
    """The places whose floats were read, for the caller to check. Empty if there is no need."""
    block: Floats
    suspects: Ints
    floor: Floats
    best: Floats
    """Each query's best lower bounds so far, falling: k of them, rounded up to whole lanes."""
    shares: Floats
    """threads x queries, common to all threads: a score that each has k / threads rows for. Together they have k."""
    thread: int
    """This thread's line of `shares`, or -1 if it has none."""
    queries: UInts
    places: UInts
    uppers: Floats
    """With `queries` and `places`: the survivors."""
    counts: Ints
    """At HELD, the number of survivors. At CREDIT, how many more rows may pass before the screen stops paying."""
