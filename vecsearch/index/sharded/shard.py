"""What runs on a worker: preparing a shard, searching it, and merging what the shards found."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from zlib import crc32

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError
from vecsearch.index.found import Found
from vecsearch.index.inputs import as_matrix, checked_queries
from vecsearch.index.keywords import Wanted
from vecsearch.index.rows import RowIndex
from vecsearch.index.sharded.cluster import own_threads
from vecsearch.index.subsets import filters
from vecsearch.index.vectors import VectorIndex
from vecsearch.runtime.arrays import Bytes, Floats, Ints, Mask, Ragged, aligned_empty
from vecsearch.runtime.checking import Guard
from vecsearch.search.engines import ENGINES
from vecsearch.search.job import LOWEST, given_floor
from vecsearch.search.metrics import METRICS, Metric
from vecsearch.search.request import Queries, Request
from vecsearch.search.result import Hits
from vecsearch.search.searching import search
from vecsearch.store.ids import Ids, Numbers, keys_of
from vecsearch.store.items import Items


class Summary(NamedTuple):
    """All that the client learns of a shard."""

    rows: int
    neighbours: int
    """The rows that can be found: under the cosine, those that are not zero."""
    width: int | None
    metric: str
    has_strings: bool
    is_counted: bool
    """Whether its ids are 0, 1, 2 and so on."""


@dataclass(frozen=True)
class Batch:
    """Queries as they travel."""

    vectors: Floats
    exclude: Any = None
    """Ids or a mask over all shards' rows, or a list with one of those for each query."""
    rows: Ints | None = None
    """In a graph, each query's own row among all shards'."""
    usable: Mask | None = None

    def __sizeof__(self) -> int:
        return self.vectors.nbytes


@dataclass(frozen=True)
class Matches:
    """Hits whose rows count on through the shards, and the ids of those rows. In a graph, the rows are the ids."""

    hits: Hits
    ids: Ids

    def __sizeof__(self) -> int:
        return self.hits.rows.values.nbytes + self.hits.scores.nbytes + self.ids.nbytes

    def found(self) -> Found:
        return Found(self.hits.rows.offsets, self.ids, self.hits.scores)


class Shard:
    """One segment with its codes. If Dask spills it, or retires its worker, they go along and are not built again."""

    def __init__(
        self, items: Items, metric: Metric, width: int | None, reopen: Callable[[], "Shard"] | None = None
    ) -> None:
        """`reopen` is for a shard that is only a map of its file."""
        self.items, self.metric, self.width, self._reopen = items, metric, width, reopen
        self._counted: Items | None = None

    def __sizeof__(self) -> int:
        segment = self.items.store.first
        return 0 if self._reopen else sum(part.nbytes for part in (segment.image, *segment.cache.values()))

    def __reduce__(self) -> tuple[Any, ...]:
        if self._reopen:
            return self._reopen, ()
        return _restored, (self.items, self.metric, self.width, dict(self.items.store.first.cache))

    def summary(self) -> Summary:
        items, zeros = self.items, self.items.store.first.zero_rows
        is_counted = np.array_equal(self._ids(), np.arange(len(items)))
        neighbours = len(items) - (0 if zeros is None else int(zeros.sum()))
        return Summary(len(items), neighbours, self.width, self.metric.name, items.has_strings, is_counted)

    def _ids(self) -> Ids:
        return self.items.ids(np.arange(len(self.items)))

    def ids_in_buckets(self, count: int) -> list[Ids]:
        """An id falls into the same bucket in every shard."""
        ids = hashes = self._ids()
        if self.items.has_strings:
            hashes = np.array([crc32(one.encode(errors="surrogatepass")) for one in ids], np.int64)
        buckets = hashes % count
        return np.split(ids[buckets.argsort()], np.bincount(buckets, minlength=count).cumsum()[:-1])

    def as_queries(self, first: int, rows: range, exclude: Any) -> Batch:
        """Some of the rows of a shard that starts at row `first`, as they are stored."""
        places = np.arange(rows.start, rows.stop)
        questions = RowIndex(self.items.store).stored(places - first, self.metric)
        return Batch(questions.batch(places - rows.start)[0].basis, exclude, places, questions.usable)

    def search(
        self, batch: Batch, *earlier: Matches, span: range, is_counted: bool, wanted: Wanted, abreast: int
    ) -> Matches:
        """The best of this shard and of `earlier` ones, whose k-th scores spare it most of its work.

        It holds the rows `span`. If `is_counted`, those are its ids too. `abreast` is for `own_threads`.
        """
        store, count = self.items.store, len(batch.vectors)
        if len(store) != len(span):
            raise InputError(f"A shard of {len(span):,} rows was read again, and now has {len(store):,}")
        if is_counted and self._counted is None:
            self._counted = Items(store, Numbers(np.arange(span.start, span.stop)))
        items = self._counted or self.items
        ((_, allowed),) = filters(items, count, None, _within(batch.exclude, span))
        if batch.rows is not None:
            allowed = allowed.leaving_out(
                Ragged.from_matrix(batch.rows[:, None]).between(span.start, span.stop)
            )
        floor: Any = wanted.floor
        if earlier and wanted.k is not None and wanted.engine in ENGINES:
            floor = np.maximum(earlier[0].hits.kth(wanted.k, LOWEST), given_floor(floor))
        request = Request(Queries(batch.vectors), wanted.k, allowed, self.metric, floor)
        how = RowIndex(store, own_threads(abreast)).how(wanted.engine, wanted.threads)
        if batch.usable is None:
            rows, scores = search(store, request, how)
        else:
            rows, scores = search(store, request.take(batch.usable.nonzero()[0]), how).spread(batch.usable)
        hits = Hits(Ragged(rows.offsets, rows.values + span.start), scores)
        ids = items.ids(rows.values) if batch.rows is None else hits.rows.values
        return merged(wanted.k, *earlier, Matches(hits, ids)) if earlier else Matches(hits, ids)


def _within(exclude: Any, span: range) -> Any:
    if isinstance(exclude, list):
        return [_within(one, span) for one in exclude]
    return exclude[span.start : span.stop] if exclude is not None and exclude.dtype == np.bool_ else exclude


def _restored(items: Items, metric: Metric, width: int | None, cache: dict[str, Bytes]) -> Shard:
    for tag, codes in cache.items():
        items.store.first.cache[tag] = room = aligned_empty(len(codes))
        room[:] = codes
        room.flags.writeable = False
    return Shard(items, metric, width)


@contextmanager
def _naming(place: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise error if place in str(error) else InputError(f"In {place}: {error}") from None


def of_file(path: str, metric: str | None, ids: str | None) -> Shard:
    with _naming(path):
        index = VectorIndex.load(path, metric, ids, threads=own_threads())
    return _prepared(index, partial(of_file, path, metric, ids))


def of_chunk(name: str, metric: str, vectors: npt.ArrayLike, ids: Any = None) -> Shard:
    with _naming(name):
        return _prepared(VectorIndex(vectors, metric, ids, threads=own_threads()))


def _prepared(index: VectorIndex, reopen: Callable[[], Shard] | None = None) -> Shard:
    items, metric = index._ledger.now().whole(), METRICS[index.metric]
    RowIndex(items.store, own_threads()).ready_to_save(metric, items.store)
    is_mapped = type(items.store.first.guard) is not Guard
    return Shard(items, metric, index.dimensions, reopen if is_mapped else None)


def queries_at(matrix: npt.NDArray[Any], rows: Ints | None, metric: Metric, exclude: Any) -> Batch:
    return Batch(checked_queries(matrix, rows, metric.takes_directions, not metric.takes_directions), exclude)


def queries_of_chunk(name: str, width: int | None, metric: Metric, exclude: Any, chunk: Any) -> Batch:
    with _naming(name):
        return queries_at(as_matrix("the queries", chunk, width), None, metric, exclude)


def refuse_shared_ids(names: list[str], *ids: Ids) -> None:
    """`ids` are one bucket of each shard."""
    every = np.concatenate(ids)
    if len(repeats := keys_of(every).repeats()):
        twice = every.item(repeats[0])
        first, second, *_ = (name for name, some in zip(names, ids, strict=True) if twice in some.tolist())
        raise InputError(
            f"The id {twice!r:.200} is in both {first} and {second}. "
            "Give each item an id of its own, or pass renumber=True to count the rows from 0."
        )


def merged(k: int | None, *parts: Matches) -> Matches:
    """The best `k` of what some shards found for the same queries."""
    columns = ((part.hits.rows.owners, part.hits.rows.values, part.hits.scores, part.ids) for part in parts)
    queries, rows, scores, ids = map(np.concatenate, zip(*columns, strict=True))
    keys = np.empty(len(rows), np.complex128)  # They sort by query, then by falling score.
    keys.real, keys.imag = queries, -scores
    order = keys.argsort(kind="stable")  # Each part is in order already, so this only merges them.
    keys = keys[order]
    levels = np.cumsum(keys != np.roll(keys, 1))  # Ties share one, and go to the earlier row.
    order = order[(levels * (rows.max(initial=0) + 1) + rows[order]).argsort(kind="stable")]
    counts = sum(part.hits.rows.lengths for part in parts)
    best = Ragged.from_lengths(np.asarray(counts), order)
    if k is not None:
        best = best.only(np.arange(len(order)) < (best.offsets[:-1] + min(k, len(order))).repeat(counts))
    return Matches(Hits(Ragged(best.offsets, rows[best.values]), scores[best.values]), ids[best.values])


def finished(wanted: Wanted, least: float | None, *parts: Matches) -> Matches:
    """The last merge, with scores as users get them. Any below `least` are raised to it, and then tie."""
    matches = merged(wanted.k, *parts) if len(parts) > 1 else parts[0]
    rows, scores = matches.hits
    if least is not None and (scores < least).any():
        return merged(None, Matches(Hits(rows, np.maximum(scores, np.float32(least))), matches.ids))
    return Matches(Hits(rows, wanted.metric.shown(scores)), matches.ids)


def joined(*parts: Matches) -> Matches:
    """Batches, one after another."""
    return Matches(Hits.join([part.hits for part in parts]), np.concatenate([part.ids for part in parts]))


def as_chunk(name: str, width: int | None, matches: Matches) -> npt.NDArray[Any]:
    """The ids or the scores: a matrix of this width, or without one, an array of arrays."""
    flat, offsets = matches.ids if name == "ids" else matches.hits.scores, matches.hits.rows.offsets
    if width is not None:
        return flat.reshape(len(offsets) - 1, width)
    return np.fromiter(np.split(flat, offsets[1:-1]), object, len(offsets) - 1)
