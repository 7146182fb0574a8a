"""Approximate search of a store: an index proposes, and the exact engine answers the queries that it doubts."""

from collections.abc import Callable

import numpy as np

from vecsearch.errors import InputError
from vecsearch.search.approximate.attachments import Built, built, for_added
from vecsearch.search.approximate.proposer import Proposed
from vecsearch.search.planner import search_segment
from vecsearch.search.ranking import pairs_of, rank
from vecsearch.search.request import Formula, How, Request
from vecsearch.search.result import Hits
from vecsearch.store.segment import Segment

_MORE_NEIGHBOURS, _MOST_NEIGHBOURS = 12, 1024
"""A threshold alone is met by asking for so many times more, until the last one falls short of it."""
_QUERIES_TO_RECOGNISE = 16


def index_for(first: Segment, request: Request, how: How) -> Built:
    """The index that `how.engine` names, if it can take such a request."""
    index = built(first, how.engine, how.threads)
    if request.queries.formula is not Formula.SUM:
        raise InputError(
            f"The {how.engine} engine ranks by one cosine, not by 3CosMul or the like. Use auto."
        )
    if request.metric is not index.proposer.metric:
        raise InputError(
            f"The {how.engine} index was built for the metric {index.proposer.metric.name}, "
            f"not {request.metric.name}. Use auto."
        )
    return index


def route(index: Built, segment: Segment, request: Request, how: How) -> Callable[[Request], Hits]:
    """The way to most of the exact result, for `request` or one like it with other queries.

    `request` comes from `Request.for_segment`, and allows only rows that the index covers.
    """
    setting = index.tuning.settings.get("words" if _are_words(segment, request) else "vectors")
    count, propose, exactly = len(request.queries), None, How("auto", how.threads, how.progress)
    if setting and count and request.k and not request.filter.listed:
        propose = index.proposer.route(segment, request, setting, index.tuning.k, how)

    def answer(own: Request) -> Hits:
        own.metric.prepared(segment, own.queries.basis)
        hits, doubtful = propose(own) if propose else Proposed.nothing(count)
        if len(doubtful) == count:
            return search_segment(segment, own, exactly)
        if len(doubtful):
            hits = hits.replacing(
                doubtful, search_segment(segment, own.take(doubtful), How(threads=how.threads))
            )
            if how.progress is not None:
                how.progress(count, count)
        return hits

    return answer


def search(first: Segment, segment: Segment, request: Request, how: How) -> Hits:
    """`segment` is `first`, which has the index, or a later one of the same store."""
    index: Built | None = index_for(first, request, how)
    if index and segment is not first:
        index = for_added(index, segment, how.threads)
    if index is None:
        return search_segment(segment, request, how._replace(engine="auto"))
    if (covered := index.proposer.covered) == len(segment):
        return _among_covered(index, segment, request, how)
    if (key := ("rows from", covered)) not in segment.notes:
        segment.notes[key] = segment.view(np.arange(covered, len(segment)))
    allowed = request.filter
    added = request._replace(filter=allowed.between(covered, len(segment)))
    known = request._replace(
        filter=allowed._replace(stop=min(covered, covered if allowed.stop is None else allowed.stop))
    )
    parts = (
        _among_covered(index, segment, known, how),
        search_segment(segment.notes[key], added, How(threads=how.threads)),
    )
    return rank(list(map(pairs_of, parts)), len(request.queries), request.k)


def _among_covered(index: Built, segment: Segment, request: Request, how: How) -> Hits:
    def nearest(own: Request, how: How) -> Hits:
        return route(index, segment, own := own.for_segment(segment), how)(own)

    if request.k is not None:
        hits = nearest(request._replace(floor=None), how)  # A high floor would make every query look easy.
        return hits if request.floor is None else hits.reaching(request.floor)
    hits = nearest(request._replace(k=(k := index.tuning.k)), how)
    while k <= _MOST_NEIGHBOURS and len(full := (hits.rows.lengths == k).nonzero()[0]):
        k *= _MORE_NEIGHBOURS
        more = request.take(full)._replace(k=k if k <= _MOST_NEIGHBOURS else None)
        hits = hits.replacing(full, nearest(more, how._replace(progress=None)))
    return hits


def _are_words(segment: Segment, request: Request) -> bool:
    """Whether the queries are the one row that each excludes."""
    queries, excluded = request.queries, request.filter.excluded
    if excluded is None or queries.terms is not None or len(excluded.values) != len(queries):
        return False
    some = slice(None, None, len(queries) // _QUERIES_TO_RECOGNISE + 1)
    return segment.rows(excluded.values[some]).tobytes() == queries.basis[some].tobytes()
