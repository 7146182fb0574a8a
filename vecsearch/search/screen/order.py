"""The order in which codes are stored: like rows together, so that those which a query cannot rule out share tiles.

Rows move only within their *tier*, so a search of the first rows still reads only the first codes.
"""

from itertools import pairwise

import numpy as np

from vecsearch.runtime.arrays import Floats, Ints, gram
from vecsearch.runtime.parallel import spans
from vecsearch.search.metrics import Frame
from vecsearch.store.segment import Segment, by_blocks, normalize
from vecsearch.store.spools import empty

_TIER_ENDS = (300_000 * 2.0 ** np.arange(-6, 14)).astype(np.int64)
"""Each is twice the last. One of them is where analogy sets stop by default."""
_CLUSTERS, _LEADING_AXES, _ROUNDS = 256, 64, 3
"""More of any gained under 1% on real vectors."""
_FLOATS_A_WINDOW = 2**27
"""Rows are encoded in this order, so all of a window is read once for each cluster. It has to fit the disk cache."""


def tier_end(stop: int) -> int:
    return int(_TIER_ENDS[_TIER_ENDS.searchsorted(stop)])


def clustered(segment: Segment, frame: Frame, sample: Floats, axes: Floats, threads: int) -> Ints:
    """The places by tier, window and cluster. `sample` has some rows' directions, and `axes` the strongest first."""
    leading = np.ascontiguousarray(axes[:_LEADING_AXES, : segment.dimensions].T, np.float32)
    centres, keys = _centres(sample @ leading).T.copy(), empty(len(segment), np.uint8)

    def assign(some: slice) -> None:
        keys[some] = (frame.rows(segment, some) @ leading @ centres).argmax(axis=1)

    by_blocks(assign, len(segment), max(segment.dimensions, _CLUSTERS), threads)
    order = empty(len(segment), np.int64)
    for first, last in pairwise([0, *np.minimum(_TIER_ENDS, len(segment)).tolist()]):
        for start, stop in spans(last, _FLOATS_A_WINDOW // max(segment.dimensions, _CLUSTERS), first):
            order[start:stop] = start + keys[start:stop].argsort(kind="stable")
    return order


def _centres(points: Floats) -> Floats:
    """Spherical k-means, with like centres side by side, as a tile may span two."""
    centres = points[:: len(points) // _CLUSTERS][:_CLUSTERS].copy()
    for _ in range(_ROUNDS):
        normalize(centres, centres)
        members = (points @ centres.T).argmax(axis=1) == np.arange(_CLUSTERS)[:, None]
        centres = members.astype(np.float32) @ points
    normalize(centres, centres)
    cosines, chain = gram(centres.T), [0]
    while len(chain) < _CLUSTERS:
        cosines[:, chain[-1]] = -2
        chain.append(int(cosines[chain[-1]].argmax()))
    return centres[chain]
