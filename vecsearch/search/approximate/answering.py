"""Approximate search of a store: an index proposes, and the exact engine answers the queries that it doubts."""

from collections.abc import Callable

import numpy as np

from vecsearch.errors import InputError
from vecsearch.search.approximate.attachments import Built, built
from vecsearch.search.approximate.lists import Lists
from vecsearch.search.approximate.proposer import Proposed, Proposer
from vecsearch.search.planner import search_segment
from vecsearch.search.request import Formula, How, Request
from vecsearch.search.result import Hits
from vecsearch.store.segment import Segment

_MORE_NEIGHBOURS, _MOST_NEIGHBOURS = 8, 1024
"""A threshold alone is met by asking for so many times more, until the last one falls short of it."""
_QUERIES_TO_RECOGNISE = 16


def route(first: Segment, segment: Segment, request: Request, how: How) -> Callable[[Request], Hits]:
    """The way to most of the exact result in `segment`, for `request` or one like it with other queries.

    `first` has the index that `how.engine` names. `request` comes from `Request.for_segment`, and has a `k`.
    """
    index, exactly = built(first, how.engine, how.threads), How("auto", how.threads, how.progress)
    if request.queries.formula is not Formula.SUM:
        raise InputError(
            f"The {how.engine} engine ranks by one cosine, not by 3CosMul or the like. Use auto."
        )
    if request.metric is not index.proposer.metric:
        raise InputError(
            f"The {how.engine} index was built for the metric {index.proposer.metric.name}, "
            f"not {request.metric.name}. Use auto."
        )
    proposer = index.proposer if segment is first else _for_later(index, segment, how.threads)
    setting = index.tuning.settings.get("words" if _are_words(segment, request) else "vectors")
    count, propose = len(request.queries), None
    if proposer and setting and count and request.k and not request.filter.listed:
        propose = proposer.route(segment, request, setting, index.tuning.k, how)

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
    def nearest(own: Request, how: How) -> Hits:
        return route(first, segment, own := own.for_segment(segment), how)(own)

    if request.k is not None:
        hits = nearest(request._replace(floor=None), how)  # A high floor would make every query look easy.
        return hits if request.floor is None else hits.reaching(request.floor)
    hits = nearest(request._replace(k=(k := built(first, how.engine, how.threads).tuning.k)), how)
    while k <= _MOST_NEIGHBOURS and len(full := (hits.rows.lengths == k).nonzero()[0]):
        k *= _MORE_NEIGHBOURS
        more = request.take(full)._replace(k=k if k <= _MOST_NEIGHBOURS else None)
        hits = hits.replacing(full, nearest(more, how._replace(progress=None)))
    return hits


def _for_later(index: Built, segment: Segment, threads: int) -> Proposer | None:
    """Vectors that were added get lists with the same clusters, once there are enough of them."""
    if not (isinstance(lists := index.proposer, Lists) and lists.suits(segment)):
        return None
    tag, own = segment.notes.get("later lists", (None, None))
    if tag != lists.tag:
        own = Lists(segment, lists.metric, lists.extended(segment, np.empty(0, np.int64), threads))
        segment.notes["later lists"] = lists.tag, own
    return own  # type: ignore[no-any-return]


def _are_words(segment: Segment, request: Request) -> bool:
    """Whether the queries are the one row that each excludes."""
    queries, excluded = request.queries, request.filter.excluded
    if excluded is None or queries.terms is not None or len(excluded.values) != len(queries):
        return False
    some = slice(None, None, len(queries) // _QUERIES_TO_RECOGNISE + 1)
    return segment.rows(excluded.values[some]).tobytes() == queries.basis[some].tobytes()
