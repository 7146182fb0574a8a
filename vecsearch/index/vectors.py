"""`VectorIndex`: exact search over any vectors, with ids, changes and filters."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError, one_of
from vecsearch.index.changes import Ledger, empty_items, refuse_unknown
from vecsearch.index.found import Duplicates, Found, within_limit
from vecsearch.index.inputs import (
    as_ids,
    as_matrix,
    as_path,
    ids_in_file,
    is_number_id,
    metric_for_file,
    refuse_unordered,
)
from vecsearch.index.keywords import ItemOptions, RunOptions, Wanted
from vecsearch.index.rows import RowIndex
from vecsearch.index.subsets import Subset, filters, rows_outside
from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.runtime.checking import ALL
from vecsearch.runtime.files import PathLike
from vecsearch.runtime.parallel import Progress, thread_count
from vecsearch.search.approximate.tuning import Tuning
from vecsearch.search.metrics import COSINE, METRICS, Metric
from vecsearch.search.request import EVERY_ROW, Filter
from vecsearch.search.result import Hits
from vecsearch.store.ids import Ids
from vecsearch.store.items import Items

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_DUPLICATE_COSINE = 0.95
_ROUTINE_OPTIONS, _PLAIN, _MOST_ROUTINES = {"engine", "threads"}, {int, str, type(None)}, 16


class VectorIndex:
    """Vectors with ids, ready to search. Any number of threads may search and change it at once."""

    def __init__(
        self,
        vectors: npt.ArrayLike = (),
        metric: str | Metric = "cosine",
        ids: Any = None,
        *,
        threads: int | None = None,
    ) -> None:
        """Index a copy of a matrix, by "cosine", "dot" or "l2". `ids` are integers or strings, and count from 0."""
        self._metric = metric if isinstance(metric, Metric) else METRICS[one_of("metric", metric, METRICS)]
        self._threads = threads
        self._ledger = Ledger(empty_items(1, self._metric.takes_directions))
        self.add(vectors, ids)

    @classmethod
    def load(
        cls,
        source: PathLike,
        metric: str | None = None,
        ids: Any = None,
        *,
        threads: int | None = None,
        progress: Progress | None = None,
    ) -> Self:
        """What `save` wrote, or a file of vectors: see docs/vector-files.md.

        `metric` is by default the file's own, else the cosine. `ids` may also name a column, or a file of them.
        """
        from vecsearch.formats import matrix_files, saved_items
        from vecsearch.formats.matrix_files.kinds import is_saved

        path = as_path("source", source)
        if not is_saved(path):
            named = ids_in_file(ids)
            vectors, own_ids, own_metric = matrix_files.read(path, named, progress)
            return cls(
                vectors,
                metric_for_file(metric, own_metric),
                own_ids if ids is None or named else ids,
                threads=threads,
            )
        if ids is not None:
            raise InputError(f"{path} is a saved index, which has its own ids")
        saved = saved_items.read(path)
        items, index = saved.items, cls((), metric or saved.metric, threads=threads)
        if items.store.is_unit == index._metric.takes_directions:
            index._ledger = Ledger(items, saved.next_id, saved.width)
        elif saved.width is not None:
            index.add(items.store.originals(ALL), items.live_ids)
            index._ledger.next_id = saved.next_id
        return index

    @classmethod
    def build(
        cls,
        source: Any,
        path: PathLike,
        metric: str | None = None,
        ids: Any = None,
        *,
        threads: int | None = None,
        progress: Progress | None = None,
    ) -> Self:
        """Write a saved index of any size in constant memory, and open it: see docs/scale.md.

        `source` is a file as for `load`, a matrix that can be sliced, or an iterable of matrices or (matrix, ids).
        """
        from vecsearch.index.loading import build

        build(source, as_path("path", path), metric, ids, threads, progress)
        return cls.load(path, threads=threads)

    def save(self, path: PathLike, *, progress: Progress | None = None) -> None:
        """Write one file that `load` maps in milliseconds. An old file stays whole until the new one is."""
        from vecsearch.formats import saved_items

        items, next_id, width = self._ledger.state()
        whole = items.whole()
        RowIndex(whole.store, self._threads).ready_to_save(self._metric, items.store)
        saved_items.save(
            saved_items.Saved(whole, self._metric.name, next_id, width), as_path("path", path), progress
        )

    def __len__(self) -> int:
        return self._ledger.size

    def __contains__(self, id: object) -> bool:
        return (isinstance(id, str) or is_number_id(id)) and bool(self._ledger.rows(as_ids("id", id))[0] >= 0)

    def __repr__(self) -> str:
        return f"<VectorIndex: {len(self):,} vectors, {self.dimensions or 'any'} dimensions, {self.metric}>"

    def __copy__(self) -> Self:
        """An index that shares the vectors so far, and then changes by itself."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _ledger=Ledger(*self._ledger.state()))
        return twin

    @property
    def metric(self) -> str:
        return self._metric.name

    @property
    def dimensions(self) -> int | None:
        """The width of the vectors, once there has been a matrix."""
        return self._ledger.width

    @property
    def ids(self) -> Ids:
        """The items' ids, in the order in which they were added. Masks and graphs follow that order."""
        return self._ledger.now().live_ids

    def vector(self, id: Any) -> Floats:
        """An item's vector, or a matrix for a list of ids. Under the cosine, it is equal to float32 rounding."""
        items = self._ledger.now()
        vectors = items.store.originals(_known_rows(items, id))
        vector: Floats = vectors[0] if isinstance(id, str | int | np.integer) else vectors
        return vector

    def add(self, vectors: npt.ArrayLike, ids: Any = None) -> Ids:
        """Add the rows of a matrix, or one vector, and return their ids. A refused change changes nothing."""
        matrix = as_matrix("the vectors", vectors, self.dimensions, may_be_one=True)
        refuse_unordered(ids)
        ids = None if ids is None else as_ids("ids", ids)
        return self._ledger.add(matrix, ids, thread_count(self._threads))

    def remove(self, ids: Any) -> None:
        """Remove items by id, or what is left of a subset. If an id is unknown, none is removed."""
        is_subset = isinstance(ids, Subset)
        self._ledger.remove(ids.ids if is_subset else as_ids("ids", ids), may_be_unknown=is_subset)

    def subset(self, chosen: Any) -> Subset:
        """Some ids, or a mask with one value for each item, made ready for `candidates` or `exclude`."""
        items = self._ledger.now()
        return Subset(items.ids(np.flatnonzero(~rows_outside(items, chosen, "The subset"))))

    def search(self, queries: npt.ArrayLike, k: int | None = None, **options: Unpack[ItemOptions]) -> Found:
        """The `k` (10) nearest items to each row of a matrix, or to one vector."""
        items, _, width = self._ledger.state()
        matrix = as_matrix("the queries", queries, width, may_be_one=True)
        if not len(items):
            items = empty_items(matrix.shape[1] or 1, items.store.is_unit)
        if (
            len(matrix) == 1
            and options.keys() <= _ROUTINE_OPTIONS
            and {type(k), *map(type, options.values())} <= _PLAIN
        ):
            if (routine := items.routines.get(key := (k, *options.items()))) is None:
                routine = self._new_routine(items, key, k, options)
            hits = routine(matrix)
        else:
            hits = self._hits(
                items, len(matrix), k, options, partial(RowIndex(items.store, self._threads).search, matrix)
            )
        return Found(hits.rows.offsets, items.ids(hits.rows.values), hits.scores)

    def nearest(self, ids: Any, k: int | None = None, **options: Unpack[ItemOptions]) -> Found:
        """The `k` (10) nearest items to each of these. An item is not its own neighbour."""
        items = self._ledger.now()
        hits = self._neighbours(items, _known_rows(items, ids), k, options)
        return Found(hits.rows.offsets, items.ids(hits.rows.values), hits.scores)

    def knn_graph(self, k: int | None = None, **options: Unpack[ItemOptions]) -> "csr_matrix":
        """A square sparse matrix over the items in order. Each row has the scores of `k` (10) neighbours."""
        items = self._ledger.now()
        return self._neighbours(items, items.live, k, options, are_all=True).graph(items.live)

    def duplicates(self, threshold: float | None = None, k: int | None = None, **options: Any) -> Duplicates:
        """Every pair that meets `threshold`, by default a cosine of 0.95. With `k`, each item's best `k` before it."""
        if threshold is None and self._metric is not COSINE:
            raise InputError(f"Under the metric {self.metric}, duplicates needs a threshold")
        threshold = _DUPLICATE_COSINE if threshold is None else threshold
        items, wanted = (
            self._ledger.now(),
            Wanted.of(k, 0, {**options, "threshold": threshold}, RunOptions, self._metric),
        )
        asked = np.ones(len(items.store), np.bool_) if items.store.removed is None else ~items.store.removed
        parts, count = [Hits.none(0)], 0
        for _, hits in RowIndex(items.store, self._threads).earlier(asked, wanted):
            parts.append(hits)
            count = within_limit(count + len(hits.scores), threshold)
        rows, scores = Hits.join(parts).as_pairs(self._metric.is_distance)
        return Duplicates(items.ids(rows[0]), items.ids(rows[1]), scores, rows)

    def build_approximate(
        self,
        kind: str = "ivf",
        recall: float = 0.95,
        k: int = 10,
        *,
        queries: npt.ArrayLike | None = None,
        threads: int | None = None,
        progress: Progress | None = None,
    ) -> Tuning:
        """Build an "ivf" or "hnsw" index that reaches `recall` at `k`, for searches that name it as `engine`.

        It is tuned on `queries`, if given. Vectors that are added later are found at once, and removed ones never.
        """

        def whole(before: Items) -> Items:
            RowIndex((items := before.whole()).store, self._threads).inherit(before.store, kind == "hnsw")
            return items

        items = self._ledger.replace(whole)
        rows = RowIndex(items.store, self._threads)
        tuning = rows.build_approximate(kind, self._metric, recall, k, queries, threads, progress)
        items.routines.clear()
        return tuning

    def _new_routine(
        self, items: Items, key: object, k: int | None, options: ItemOptions
    ) -> Callable[[Any], Hits]:
        """Checking the options and choosing a way take as long as a short search, so single queries do it once."""
        if len(items.routines) >= _MOST_ROUTINES:
            items.routines.clear()
        wanted = Wanted.of(k, 10, options, ItemOptions, self._metric)
        return items.routines.setdefault(key, RowIndex(items.store, self._threads).routine(wanted))

    def _neighbours(
        self, items: Items, asking: Ints, k: int | None, options: ItemOptions, are_all: bool = False
    ) -> Hits:
        rows = RowIndex(items.store, self._threads)

        def answer(wanted: Wanted, allowed: Filter, some: Ints | None) -> Hits:
            if are_all and some is None:
                return rows.graph(asking, wanted, allowed)
            return rows.answer(
                rows.stored(asking if some is None else asking[some], self._metric), wanted, allowed
            )

        return self._hits(items, len(asking), k, options, answer)

    def _hits(
        self,
        items: Items,
        count: int,
        k: int | None,
        options: ItemOptions,
        answer: Callable[[Wanted, Filter, Ints | None], Hits],
    ) -> Hits:
        """`answer` takes the queries that share a filter, or None for all."""
        wanted, parts, order, done = Wanted.of(k, 10, options, ItemOptions, self._metric), [], [], 0
        if "candidates" not in options and "exclude" not in options:
            return answer(wanted, EVERY_ROW, None)
        for some, allowed in filters(items, count, options.get("candidates"), options.get("exclude")):
            if some is None:
                return answer(wanted, allowed, None)
            parts.append(answer(wanted._replace(progress=None), allowed, some))
            order.append(some)
            if wanted.progress is not None:
                wanted.progress(done := done + len(some), count)
        return Hits.join(parts).take(np.concatenate(order).argsort())


def _known_rows(items: Items, ids: Any) -> Ints:
    ids = ids.ids if isinstance(ids, Subset) else as_ids("ids", ids)
    refuse_unknown(items, ids, rows := items.rows(ids))
    return rows
