"""Ways to turn a search into cheaper ones with the same result."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from vecsearch.runtime.arrays import Ints, Ragged
from vecsearch.search.job import LOWEST, Job, given_floor
from vecsearch.search.ranking import Finalists, rank
from vecsearch.search.request import Filter, How, Queries, Request
from vecsearch.search.result import Hits
from vecsearch.store.segment import SAMPLE_STRIDE, Segment

Search: TypeAlias = Callable[[Segment, Request, How], Hits]

_LARGE_BATCH = 32
_FEW_FOR_A_QUERY, _FEW_FOR_A_BATCH = 1 / 32, 1 / 4
"""The shares of the rows below which gathering them costs less than passing over the others."""
_GUESSING_K, _GUESSING_RESULTS, _ROWS_A_NEIGHBOUR = 48, 400, 64
_STANDARD_DEVIATIONS = 3.5
_FEWEST_TO_REGROUP, _QUERIES_A_LINE = 4096, 8
_LINES_IN_A_SHUFFLED_HALF = 0.9
_REGROUPING_ROUNDS = 3


def few_allowed(request: Request) -> Ints | None:
    """The rows that are not banned, if they are so few that a view of them is quicker to search."""
    stop, banned = request.filter.stop or 0, request.filter.banned
    share = _FEW_FOR_A_BATCH if len(request.queries) > _LARGE_BATCH else _FEW_FOR_A_QUERY
    if banned is None or request.filter.allowed_rows() >= stop * share:
        return None
    return np.flatnonzero(~banned[:stop])


def from_lists(segment: Segment, request: Request, listed: Ragged) -> Hits:
    """Where each query lists its own rows, just those pairs are scored."""
    job = Job(segment, request)
    keys = np.sort(listed.owners << 32 | listed.values)
    keys = keys[np.diff(keys, prepend=-1) > 0]
    queries, places = keys >> 32, keys & 0xFFFFFFFF
    finalists, allowed = Finalists(job), job.allowed(queries, places)
    finalists.add(queries[allowed], places[allowed])
    return rank(finalists.parts, len(job), job.k)


def is_worth_guessing(request: Request) -> bool:
    k = request.k or 0
    is_large = _GUESSING_K <= k <= (request.filter.stop or 0) // _ROWS_A_NEIGHBOUR
    return is_large and request.filter.before is None and len(request.queries) * k >= _GUESSING_RESULTS


def from_guessed_floors(search: Search, segment: Segment, request: Request, how: How) -> Hits:
    """For a large k, start from floors that a sample of the rows suggests, and spare the long climb to them.

    A query that finds k rows above its guess has its exact result. The rare others are searched again.
    """
    k, (stop, banned, excluded, *_), quietly = request.k or 0, request.filter, how._replace(progress=None)
    expected = (k + (0 if excluded is None else excluded.longest)) / SAMPLE_STRIDE
    place = int(expected + _STANDARD_DEVIATIONS * expected**0.5 + 2)
    banned = None if banned is None or banned is segment.zero_rows else banned[::SAMPLE_STRIDE].copy()
    sampled = request._replace(k=place, filter=Filter(-(-(stop or 0) // SAMPLE_STRIDE), banned))
    floor = search(segment.sample, sampled.for_segment(segment.sample), quietly).kth(place, LOWEST)
    given = given_floor(request.floor)
    hits = search(segment, request._replace(floor=np.maximum(floor, given)), how)
    missed = np.flatnonzero((floor > given) & (hits.rows.lengths < k))
    return hits.replacing(missed, search(segment, request.take(missed), quietly)) if len(missed) else hits


def related_together(queries: Queries) -> Ints | None:
    """An order that puts shuffled queries beside those they share words with. None if there is nothing to gain.

    Chunks of them then need small tables, as the sections of an ordered set do.
    """
    terms, lines = queries.terms, len(queries.basis)
    if terms is None or len(terms) < max(_QUERIES_A_LINE * lines, _FEWEST_TO_REGROUP):
        return None
    if np.count_nonzero(np.bincount(terms[: len(terms) // 2].ravel())) < _LINES_IN_A_SHUFFLED_HALF * lines:
        return None
    groups, columns = np.arange(lines), np.ascontiguousarray(terms.T)
    keys = []
    for _ in range(
        _REGROUPING_ROUNDS
    ):  # Each round spreads a group's least line further. Any order is correct.
        least = groups[columns].min(axis=0)
        for column in columns:
            np.minimum.at(groups, column, least)
        keys.append(groups[columns].max(axis=0).astype(np.uint16))
    return np.lexsort(keys)
