"""The way into this package: one search over all of a store's segments."""

from collections.abc import Callable
from functools import partial

import numpy as np

from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.search.approximate import answering
from vecsearch.search.approximate.attachments import KINDS, built
from vecsearch.search.approximate.lists import Lists
from vecsearch.search.engines import ENGINES, gpu
from vecsearch.search.graph import among_themselves
from vecsearch.search.job import LOWEST, Job
from vecsearch.search.planner import search_segment
from vecsearch.search.ranking import pairs_of, rank
from vecsearch.search.request import EVERY_ROW, Filter, How, Queries, Request
from vecsearch.search.result import Hits
from vecsearch.store.snapshot import Store

ENGINE_NAMES = (*ENGINES, *KINDS)


def search(store: Store, request: Request, how: How) -> Hits:
    """An approximate engine's index is the first segment's."""
    is_exact = how.engine not in KINDS
    search_one = search_segment if is_exact else partial(answering.search, store.first)
    if not len(store) and not is_exact:
        return Hits.none(len(request.queries))
    if how.engine == "gpu":
        gpu.device()  # Refused alike whether or not this search would reach the card.
    store.check()
    if len(store.segments) == 1 and store.removed is None:
        hits = search_one(store.first, request, how)
    else:
        allowed, floor, hits = (
            request.filter.banning(store.removed),
            request.floor,
            Hits.none(len(request.queries)),
        )
        # The newest and smallest first: if the data has drifted, theirs are the floors that spare the others' work.
        for number in reversed(range(len(store.segments))):
            segment, start = store.segments[number], store.starts[number]
            if is_exact and request.k is not None and len(hits.scores):
                floor = np.maximum(hits.kth(request.k, LOWEST), LOWEST if floor is None else floor)
            part = request._replace(filter=allowed.between(start, start + len(segment)), floor=floor)
            more = search_one(segment, part, how._replace(progress=None) if number else how)
            if len(more.scores):
                hits = rank([pairs_of(hits), pairs_of(more, start)], len(request.queries), request.k)
    store.check()
    return hits


def routine(store: Store, request: Request, how: How) -> Callable[[Floats], Hits]:
    """`search` for one query after another, with the choices made once. `request` has a `k`, and no filter."""
    first, (_, k, _, metric, _) = store.first, request
    index = answering.index_for(first, request, how) if how.engine in KINDS and len(first) else None
    if index is None or index.proposer.covered < len(store):
        return lambda vectors: search(store, Request(Queries(vectors), k, EVERY_ROW, metric), how)
    _, k, allowed, *_ = request = request._replace(filter=Filter(banned=store.removed)).for_segment(first)
    route, attachment = answering.route(index, first, request, how), index.attachment

    def answer(vectors: Floats) -> Hits:
        own = Request(Queries(vectors), k, allowed, metric)
        if first.attachments[how.engine] is not attachment:
            return search(store, own, how)
        first.check()
        hits = route(own)
        first.check()
        return hits

    return answer


def graph(store: Store, request: Request, how: How) -> Hits | None:
    """As `among_themselves`, with hits for every row of the store up to the filter's `stop`."""
    if len(store.segments) > 1:
        return None
    hits = among_themselves(store.first, request._replace(filter=request.filter.banning(store.removed)), how)
    store.check()
    return hits


def best_order(store: Store, rows: Ints, how: How) -> Ints | None:
    """The quickest order to ask for these rows, if it matters: those that visit the same lists go together."""
    if how.engine != "ivf" or not len(rows):
        return None
    lists = built(store.first, how.engine, how.threads).proposer
    assert isinstance(lists, Lists)
    return np.append(lists.homes[:, 0], lists.count).take(rows, mode="clip").argsort(kind="stable")


def every_score(store: Store, query: Queries) -> Floats:
    """One query's final score for each row."""
    parts = [Job(one, Request(query, None)).score_all(slice(0, len(one))) for one in store.segments]
    store.check()
    return np.concatenate(parts)[:, 0]
