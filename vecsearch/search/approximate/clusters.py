"""The clusters of the inverted lists: their means by k-means, and the two that each row belongs to.

Unit vectors are clustered by direction, and others by distance. The exact engine finds the nearest means.
"""

import faiss
import numpy as np

from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.runtime.parallel import Progress, spans
from vecsearch.search.metrics import SQUARED_L2, pair_products
from vecsearch.search.planner import search_segment
from vecsearch.search.request import How, Queries, Request
from vecsearch.search.screen.arguments import SmallInts
from vecsearch.store.segment import Segment

ROWS_A_TILE = 32
"""Of the widest kernel. Lists are whole tiles."""
NO_HOME = -1

_LISTS_A_ROOT, _FEWEST_ROWS_A_LIST = 6, 96
_ROWS_A_LIST_BY_ROUND = 16, 16, 24, 24, 32, 48, 64, 96, 96
"""Early rounds move the means far, which few rows suffice for."""
_CHOICES, _ALIGNMENT_WEIGHT = 10, 1.5
_FLOATS_AT_ONCE = 2**22


def trained(segment: Segment, rows: Ints, threads: int, progress: Progress) -> Floats:
    """The means of clusters of `rows`, which are in random order."""
    from scipy.sparse import csr_matrix

    count = max(
        1, min(int(_LISTS_A_ROOT * len(segment) ** 0.5), len(segment) // _FEWEST_ROWS_A_LIST, len(rows))
    )
    means, taken = segment.rows(rows[:count]), count
    for done, each in enumerate(_ROWS_A_LIST_BY_ROUND, 1):
        centres, sums, sizes = _centres(segment, means), np.zeros(means.shape), np.zeros((count, 1))
        sample = np.sort(
            rows.take(np.arange(taken, taken := taken + min(each * count, len(rows))), mode="wrap")
        )
        for span in spans(len(sample), _at_once(segment, count)):
            vectors = segment.rows(sample[slice(*span)])
            nearest, columns = _nearest(centres, vectors, 1, threads)[0][:, 0], np.arange(len(vectors))
            sums += (
                csr_matrix((np.ones(len(vectors), np.float32), (nearest, columns)), (count, len(vectors)))
                @ vectors
            )
            sizes[:, 0] += np.bincount(nearest, minlength=count)
        np.divide(sums, sizes, out=means, where=sizes > 0, casting="same_kind")
        progress(done, len(_ROWS_A_LIST_BY_ROUND))
    return means


def homes_of(segment: Segment, means: Floats, threads: int, progress: Progress | None = None) -> SmallInts:
    """Each row's nearest cluster, and a second one from which it lies in another direction.

    A query that misses the first through the row's residual then tends to find the second (SOAR, Sun et al.).
    """
    centres, homes = _centres(segment, means), np.full((len(segment), 2), NO_HOME, np.int32)
    losses = np.zeros(len(segment), np.float32)
    for span in spans(len(segment), _at_once(segment, len(means))):
        near, squares = _nearest(centres, segment.rows(some := slice(*span)), _CHOICES, threads)
        homes[some, 0], others, own = near[:, 0], near[:, 1:], squares[:, :1].astype(np.float64)
        if others.size:
            firsts, points = near[:, 0].repeat(others.shape[1]), centres.floats
            between = pair_products(points, firsts, points, others.ravel(), faiss.pairwise_indexed_L2sqr)
            alignment = (own + squares[:, 1:] - between.reshape(others.shape)) / 2
            loss = squares[:, 1:] + _ALIGNMENT_WEIGHT * alignment**2 / np.maximum(own, 1e-300)
            homes[some, 1] = others[np.arange(len(near)), loss.argmin(axis=1)]
            losses[some] = -own[:, 0]
        if progress is not None:
            progress(span[1], len(segment))
    if segment.zero_rows is not None:
        homes[segment.zero_rows] = NO_HOME
    return _in_whole_tiles(homes, losses, len(means))


def _in_whole_tiles(homes: SmallInts, losses: Floats, count: int) -> SmallInts:
    """Where a list would start a tile that it cannot fill, the rows that gain least from a second home leave it."""
    firsts, seconds = (np.bincount(side + 1, minlength=count + 1) for side in homes.T)
    staying = seconds - (firsts + seconds) % ROWS_A_TILE
    staying = np.where(staying < seconds // 2, seconds, staying)
    order = np.lexsort((losses, homes[:, 1]))
    homes[order[np.arange(len(order)) >= (seconds.cumsum() - seconds + staying).repeat(seconds)], 1] = NO_HOME
    return homes


def by_list(homes: SmallInts, count: int) -> tuple[Ints, Ints]:
    """Where each list starts, and then ends, and the rows of all. A list's last row repeats to fill its last tile."""
    lists = (homes.ravel() + 1).astype(np.min_scalar_type(count))  # NumPy sorts up to 16 bits by radix.
    sizes, rows = np.bincount(lists, minlength=count + 1), lists.argsort(kind="stable") // 2
    times, ends, spare = np.ones(len(rows), np.int64), sizes.cumsum(), -sizes[1:] % ROWS_A_TILE
    times[: ends[0]], times[ends[1:][spare > 0] - 1] = 0, 1 + spare[spare > 0]
    return np.append(0, (sizes[1:] + spare).cumsum()), rows.repeat(times)


def _at_once(segment: Segment, count: int) -> int:
    return max(_FLOATS_AT_ONCE // segment.dimensions, 4 * count)


def _centres(segment: Segment, means: Floats) -> Segment:
    return Segment.from_vectors(Segment.from_vectors(means, is_unit=segment.is_unit).floats, is_unit=False)


def _nearest(centres: Segment, vectors: Floats, k: int, threads: int) -> tuple[Ints, Floats]:
    """The centres, and the squares of their distances."""
    hits = search_segment(centres, Request(Queries(vectors), k, metric=SQUARED_L2), How("screen", threads))
    return hits.rows.values.reshape(len(vectors), -1), -hits.scores.reshape(len(vectors), -1)
