"""`ShardedIndex`: exact search over more vectors than one machine holds."""

import os
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, pairwise
from math import isnan
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from vecsearch.errors import InputError, one_of
from vecsearch.index.found import Found
from vecsearch.index.inputs import as_ids, as_matrix, as_path
from vecsearch.index.keywords import RunOptions, Wanted
from vecsearch.index.rows import RESCALING_ERROR
from vecsearch.index.sharded import shard
from vecsearch.index.sharded.cluster import Cluster, Task, array_of, arrays, at_home, task
from vecsearch.index.sharded.shard import Matches, Shard, Summary
from vecsearch.index.subsets import Subset, is_mask, is_one_a_query, reusable
from vecsearch.runtime.parallel import spans, thread_count
from vecsearch.search.engines import ENGINES
from vecsearch.search.metrics import COSINE, METRICS
from vecsearch.search.searching import ENGINE_NAMES

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

_FLOATS_A_BATCH = 2**20
"""Of queries. They go through the scheduler with their exclusions, and Dask warns of more than 10 MB."""
_BATCHES_UNDER_WAY = 4
"""Enough to keep the workers busy. Each worker fetches all of them at once."""
_PARTS_A_MERGE = 16
_IDS_A_BUCKET = 2**23


class ShardOptions(RunOptions, total=False):
    exclude: Any
    """As for a `VectorIndex`."""


@dataclass(frozen=True, eq=False)
class ShardedFound:
    """Results that stay on the workers, as Dask arrays with the queries' chunks.

    They are matrices where every query is sure to have as many neighbours, and otherwise arrays of arrays.
    """

    ids: Any
    scores: Any
    _fetch: Callable[[], Found] = field(repr=False)

    def compute(self) -> Found:
        """Bring them all to this process."""
        return self._fetch()


class ShardedIndex:
    """Vectors spread over the current Dask client's workers. Results are those of one `VectorIndex` over all rows."""

    def __init__(
        self, source: Any, metric: str | None = None, ids: Any = None, *, renumber: bool = False
    ) -> None:
        """Prepare a shard for each chunk of a Dask array's rows, or for each of a list of files.

        `metric` is by default the files' own, else the cosine. `ids` are an array's ids, or name the files' column.
        Ids count on through the shards if each shard's own count from 0, or with `renumber`.
        """
        if metric is not None:
            one_of("metric", metric, METRICS)
        if isinstance(source, set | frozenset) or isinstance(ids, set | frozenset):
            raise InputError("Files and ids need an order, which a set does not keep")
        self._cluster = cluster = Cluster()
        lay_out = self._of_array if isinstance(source, arrays().Array) else self._of_files
        names, shards = lay_out(source, metric, ids)
        shards = cluster.kept(shards)
        summaries: list[Summary] = self._now(list, [at_home(None, Shard.summary, one) for one in shards])
        named = dict(zip(names, summaries, strict=True))
        self._metric = METRICS[_shared(named, "metric", "Pass metric= to search them all by one.")]
        self._width: int | None = _shared(named, "width", "All shards need the same number of dimensions.")
        self._neighbours = sum(one.neighbours for one in summaries)
        self._is_counted = renumber or all(one.is_counted for one in summaries)
        self._has_strings = not self._is_counted and any(one.has_strings and one.rows for one in summaries)
        filled = [number for number, one in enumerate(summaries) if one.rows] or [0]
        self._shards = [shards[number] for number in filled]
        starts = [0, *accumulate(summaries[number].rows for number in filled)]
        self._spans, self._size = [range(*pair) for pair in pairwise(starts)], starts[-1]
        if not self._is_counted and len(filled) > 1:
            self._refuse_clashes([names[one] for one in filled], [summaries[one] for one in filled])

    def _of_array(self, array: Any, metric: str | None, ids: Any) -> tuple[list[str], list[Task]]:
        chunks, sizes = _row_chunks("The vectors", array), array.chunks[0]
        columns = [chunks] if ids is None else [chunks, _id_chunks(ids, sizes)]
        names = [f"chunk {number} of the vectors" for number in range(len(chunks))]
        homes = self._cluster.dealt([1 if isnan(size) else size for size in sizes])
        return names, [
            at_home(home, partial(shard.of_chunk, name, metric or COSINE.name), *inputs)
            for name, home, *inputs in zip(names, homes, *columns, strict=True)
        ]

    def _of_files(self, source: Any, metric: str | None, ids: Any) -> tuple[list[str], list[Task]]:
        is_list = isinstance(source, Iterable) and not hasattr(source, "columns")
        paths = [source] if isinstance(source, str | os.PathLike) or not is_list else source
        names = []
        for path in paths:
            if not isinstance(path, str | os.PathLike):
                held = f" of {type(path).__name__}" * isinstance(source, list | tuple)
                raise InputError(
                    f"ShardedIndex takes a Dask array or a list of files, not {type(source).__name__}{held}. "
                    "For vectors in memory, use VectorIndex, or dask.array.from_array."
                )
            names.append(str(Path(as_path("A file", path)).absolute()))  # Workers have folders of their own.
        if not names:
            raise InputError("The list of files is empty")
        if not (ids is None or isinstance(ids, str)):
            raise InputError(f"For files, ids must be the name of a column, not {type(ids).__name__}")
        sizes = [Path(name).stat().st_size if Path(name).is_file() else 1 for name in names]
        homes = zip(names, self._cluster.dealt(sizes), strict=True)
        return names, [at_home(home, partial(shard.of_file, name, metric, ids)) for name, home in homes]

    def _refuse_clashes(self, names: list[str], summaries: list[Summary]) -> None:
        kinds = {one.has_strings: name for name, one in zip(names, summaries, strict=True)}
        if len(kinds) > 1:
            raise InputError(
                f"The ids of {kinds[True]} are strings, but those of {kinds[False]} are integers. "
                "Give all shards one kind, or pass renumber=True to count the rows from 0."
            )
        count = -(-len(self) // _IDS_A_BUCKET)
        split, check = partial(Shard.ids_in_buckets, count=count), partial(shard.refuse_shared_ids, names)
        homes = zip(self._cluster.homes(self._shards), self._shards, strict=True)
        lists = [at_home(home, split, one) for home, one in homes]
        buckets = [[task("vecsearch-ids", itemgetter(n), one) for one in lists] for n in range(count)]
        self._now(list, [task("vecsearch-clashes", check, *bucket) for bucket in buckets])

    def _now(self, work: Callable[..., Any], *inputs: Any) -> Any:
        return self._cluster.started(task("vecsearch-gather", work, *inputs))()

    def __len__(self) -> int:
        return self._size

    def __repr__(self) -> str:
        shards, width = len(self._shards), self.dimensions or "any"
        return (
            f"<ShardedIndex: {len(self):,} vectors in {shards:,} shards, {width} dimensions, {self.metric}>"
        )

    @property
    def metric(self) -> str:
        return self._metric.name

    @property
    def dimensions(self) -> int | None:
        return self._width

    def search(self, queries: Any, k: int | None = None, **options: Unpack[ShardOptions]) -> Any:
        """The `k` (10) nearest items to each query: a `Found`, or for a Dask array of queries a `ShardedFound`."""
        wanted = self._wanted(k, options)
        if isinstance(queries, arrays().Array):
            return self._search_chunks(queries, wanted, options.get("exclude"))
        matrix = as_matrix("the queries", queries, self._width, may_be_one=True)
        exclude = _Exclusions(options.get("exclude"), len(matrix), len(self))

        def answer(start: int, stop: int, homes: list[str | None]) -> Task:
            batch = shard.queries_at(matrix, np.arange(start, stop), self._metric, exclude.of(start, stop))
            return self._answer(task("vecsearch-queries", partial(_same, batch), priority=1), wanted, homes)

        return self._in_turn(answer, self._batches(range(len(matrix))), wanted).found()

    def knn_graph(self, k: int | None = None, **options: Unpack[ShardOptions]) -> "csr_matrix":
        """A square sparse matrix over all rows in order, in this process. Each has the scores of `k` (10) others."""
        wanted, exclude = self._wanted(k, options), _Exclusions(options.get("exclude"), len(self), len(self))
        owners = {part: number for number, span in enumerate(self._spans) for part in self._batches(span)}

        def answer(start: int, stop: int, homes: list[str | None]) -> Task:
            number, rows = owners[start, stop], range(start, stop)
            ask = partial(
                Shard.as_queries, first=self._spans[number].start, rows=rows, exclude=exclude.of(start, stop)
            )
            batch = at_home(homes[number], ask, self._shards[number], priority=1)
            return self._answer(batch, wanted, homes, is_stored=True)

        return self._in_turn(answer, list(owners), wanted).hits.graph(np.arange(len(self)))

    def _wanted(self, k: int | None, options: ShardOptions) -> Wanted:
        wanted = Wanted.of(k, 10, options, ShardOptions, self._metric)
        one_of("engine", wanted.engine, ENGINE_NAMES)
        thread_count(wanted.threads)
        return wanted

    def _batches(self, rows: range) -> list[tuple[int, int]]:
        return spans(rows.stop, _FLOATS_A_BATCH // (self._width or 1), rows.start) or [(0, 0)]

    def _in_turn(
        self, answer: Callable[..., Task], batches: list[tuple[int, int]], wanted: Wanted
    ) -> Matches:
        """A few batches are under way at a time, or the queries would pile up on the slowest worker."""
        waiting, parts = deque[tuple[int, Callable[[], Matches]]](), []
        for number, (start, stop) in enumerate(batches, 1):
            one = answer(start, stop, self._cluster.homes(self._shards))
            waiting.append((stop, self._cluster.started(one)))
            while len(waiting) >= (_BATCHES_UNDER_WAY if number < len(batches) else 1):
                done, result = waiting.popleft()
                parts.append(result())
                if wanted.progress is not None:
                    wanted.progress(done, batches[-1][1])
        return shard.joined(*parts)

    def _search_chunks(self, queries: Any, wanted: Wanted, excluded: Any) -> ShardedFound:
        if wanted.progress is not None:
            raise InputError("A search of a Dask array returns at once. Dask's dashboard shows its progress.")
        queries = queries[None] if queries.ndim == 1 else queries
        if excluded is not None and isnan(queries.shape[0]):
            queries = queries.copy().compute_chunk_sizes()
        chunks, sizes = _row_chunks("The queries", queries), queries.chunks[0]
        exclude, homes = _Exclusions(excluded, sum(sizes), len(self)), self._cluster.homes(self._shards)
        answers = []
        for number, span in enumerate(pairwise([0, *accumulate(sizes)])):
            name = f"chunk {number} of the queries"
            check = partial(shard.queries_of_chunk, name, self._width, self._metric, exclude.of(*span))
            batch = task("vecsearch-queries", check, chunks[number])
            answers.append(self._answer(batch, wanted, homes, abreast=len(chunks)))
        answers = self._cluster.kept(answers)
        width = min(wanted.k or 0, self._neighbours)
        is_even = wanted.threshold is None and wanted.engine in ENGINES
        shape = (width,) if is_even and width + exclude.most <= self._neighbours else ()

        def array(name: str, dtype: type) -> Any:
            cut = partial(shard.as_chunk, name, width if shape else None)
            return array_of(name, cut, answers, (sizes, *zip(shape)), dtype if shape else object)

        ids = array("ids", object if self._has_strings else np.int64)
        return ShardedFound(
            ids, array("scores", np.float32), lambda: self._now(shard.joined, *answers).found()
        )

    def _answer(
        self, batch: Task, wanted: Wanted, homes: list[str | None], is_stored: bool = False, abreast: int = 1
    ) -> Task:
        """Each worker takes a batch through its shards one after another. What the workers found is then merged."""
        wanted, least = wanted._replace(progress=None), None
        if self._metric is COSINE and not is_stored and wanted.threshold is not None and wanted.threshold < 1:
            # As in `RowIndex.search`, a cosine may fall short of the threshold by its rounding.
            wanted, least = wanted._replace(threshold=wanted.threshold - RESCALING_ERROR), wanted.threshold
        search = partial(Shard.search, is_counted=self._is_counted, wanted=wanted, abreast=abreast)
        so_far: dict[str | None, Task] = {}
        for home, span, one in zip(homes, self._spans, self._shards, strict=True):
            earlier = [so_far[home]] if home in so_far else []
            so_far[home] = at_home(home, partial(search, span=span), one, batch, *earlier)
        parts = list(so_far.values())
        while len(parts) > _PARTS_A_MERGE:
            groups = (parts[start:stop] for start, stop in spans(len(parts), _PARTS_A_MERGE))
            parts = [task("vecsearch-merge", partial(shard.merged, wanted.k), *group) for group in groups]
        return task("vecsearch-merge", partial(shard.finished, wanted, least), *parts)


class _Exclusions:
    """A caller's `exclude` as arrays, which are quick to send: ids or a mask, for all queries or for each."""

    def __init__(self, exclude: Any, queries: int, rows: int) -> None:
        exclude, self._rows = reusable(exclude), rows
        self._is_each = is_one_a_query(exclude, queries, "exclude")
        listed = list(exclude) if self._is_each else [] if exclude is None else [exclude]
        distinct = {key: self._array(one) for key, one in {id(one): one for one in listed}.items()}
        self._arrays = [distinct[id(one)] for one in listed]
        counts = (one.sum() if one.dtype == np.bool_ else len(one) for one in distinct.values())
        self.most = int(max(counts, default=0))
        """The rows that a query can lose."""

    def _array(self, chosen: Any) -> Any:
        if not is_mask(chosen):
            return chosen.ids if isinstance(chosen, Subset) else as_ids("exclude", chosen)
        if (shape := np.shape(chosen)) != (self._rows,):
            raise InputError(
                f"A mask needs one value for each of the {self._rows:,} items, but exclude has the shape {shape}"
            )
        return np.asarray(chosen, np.bool_)

    def of(self, start: int, stop: int) -> Any:
        return self._arrays[start:stop] if self._is_each else next(iter(self._arrays), None)


def _same(value: Any) -> Any:
    return value


def _shared(summaries: dict[str, Summary], what: str, remedy: str) -> Any:
    """The value on which all shards that have one agree."""
    values = {value: name for name, one in summaries.items() if (value := getattr(one, what)) is not None}
    if len(values) > 1:
        (one, first), (other, second), *_ = values.items()
        raise InputError(f"The {what} of {first} is {one}, but that of {second} is {other}. {remedy}")
    return next(iter(values), None)


def _row_chunks(name: str, array: Any) -> list[Task]:
    if array.ndim != 2:
        raise InputError(f"{name} must be a matrix with one vector a row, but the shape is {array.shape}")
    if array.numblocks[1] > 1 and isnan(array.shape[1]):
        array = array.copy().compute_chunk_sizes()
    return list((array.rechunk({1: -1}) if array.numblocks[1] > 1 else array).to_delayed()[:, 0])


def _id_chunks(ids: Any, sizes: tuple[int, ...]) -> list[Task]:
    """`ids` cut as the vectors are. Where the sizes are unknown, they must be a Dask array that already is."""
    ids = ids if isinstance(ids, arrays().Array) else arrays().from_array(as_ids("ids", ids), -1, name=False)
    if ids.ndim == 1 and ids.shape[0] == sum(sizes):
        ids = ids.rechunk((sizes,))
    elif not isnan(ids.shape[0] + sum(sizes)):
        raise InputError(f"There are {ids.size:,} ids but {sum(sizes):,} vectors")
    if ids.numblocks != (len(sizes),):
        raise InputError(
            "Where the chunks' sizes are unknown, ids must be a Dask array with the vectors' chunks"
        )
    return list(ids.to_delayed())
