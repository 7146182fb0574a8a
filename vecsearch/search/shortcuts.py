"""Ways to turn a search into cheaper ones with the same result."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from vecsearch.runtime.arrays import Ints, Mask
from vecsearch.search.job import LOWEST
from vecsearch.search.request import Hits, Queries, Selection
from vecsearch.store.segment import SAMPLE_STRIDE, Store

Search = Callable[[Store, Queries, Selection], Hits]


def among_few(search: Search, store: Store, queries: Queries, selection: Selection, banned: Mask) -> Hits:
    """Search a copy of the few rows that are not banned."""
    rows = np.flatnonzero(~banned[: selection.stop])
    if not len(rows):
        return Hits.none(len(queries))
    excluded = selection.excluded
    if excluded is not None:
        places = rows.searchsorted(excluded.values)
        excluded = excluded._replace(values=places).only(rows.take(places, mode="clip") == excluded.values)
    hits = search(store.take(rows), queries, replace(selection, stop=None, banned=None, excluded=excluded))
    return Hits(hits.rows._replace(values=rows[hits.rows.values]), hits.scores)


def from_guessed_floors(
    search: Search, quietly: Search, store: Store, queries: Queries, selection: Selection
) -> Hits:
    """For a large k, start from floors that a sample of the rows suggests, and spare the long climb to them.

    A query that finds k rows above its guess has its exact result. The rare others are searched again.
    """
    k, stop, banned, excluded = selection.k or 0, selection.stop or 0, selection.banned, selection.excluded
    expected = (k + (0 if excluded is None else int(excluded.lengths.max()))) / SAMPLE_STRIDE
    rank = int(expected + 3.5 * expected**0.5 + 2)
    if banned is not None:
        banned = None if banned is store.zero_rows else banned[::SAMPLE_STRIDE].copy()
    sampled = quietly(
        store.sample,
        queries,
        Selection(rank, None, -(-stop // SAMPLE_STRIDE), banned, None, selection.by_dot),
    )
    guessed = sampled.rows.lengths == rank
    floor = np.full(len(queries), LOWEST, np.float32)
    floor[guessed] = sampled.scores[sampled.rows.offsets[1:][guessed] - 1]
    hits = search(store, queries, replace(selection, floor=floor))
    missed = np.flatnonzero(guessed & (hits.rows.lengths < k))
    if not len(missed):
        return hits
    return hits.replacing(missed, quietly(store, queries.take(missed), selection.take(missed)))


def related_together(queries: Queries) -> Ints | None:
    """An order that puts shuffled queries beside those they share words with. None if there is nothing to gain.

    Chunks of them then need small tables, as the sections of an ordered set do.
    """
    terms, lines = queries.terms, len(queries.basis)
    if terms is None or len(terms) < 8 * max(lines, 512):
        return None
    if np.count_nonzero(np.bincount(terms[: len(terms) // 2].ravel())) < 0.9 * lines:
        return None
    groups, columns = np.arange(lines), np.ascontiguousarray(terms.T)
    keys = []
    for _ in range(3):  # Each round spreads a group's least line further. Any order is correct.
        least = groups[columns].min(axis=0)
        for column in columns:
            np.minimum.at(groups, column, least)
        keys.append(groups[columns].max(axis=0).astype(np.uint16))
    return np.lexsort(keys)
