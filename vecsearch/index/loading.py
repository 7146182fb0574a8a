"""Any source of vectors -> an index: `vecsearch.load`, and the work of `VectorIndex.build`."""

import codecs
import os
import threading
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO

import numpy as np

from vecsearch.errors import InputError, one_of, whole_number
from vecsearch.formats import saved_items, sources
from vecsearch.formats.request import Request
from vecsearch.index.changes import refuse_too_many, refuse_unusable, repeated, unmatched
from vecsearch.index.inputs import as_ids, as_matrix, as_path, ids_in_file, metric_for_file, refuse_unordered
from vecsearch.index.rows import RowIndex
from vecsearch.index.words import Index, index_of
from vecsearch.runtime.arrays import Floats
from vecsearch.runtime.checking import Guard, Rows
from vecsearch.runtime.files import PathLike, replacing
from vecsearch.runtime.parallel import Progress, spans, thread_count
from vecsearch.search.metrics import METRICS
from vecsearch.store.ids import IDS_AT_ONCE, Ids, IdSpool, in_runs
from vecsearch.store.items import Items
from vecsearch.store.segment import Segment
from vecsearch.store.snapshot import Store
from vecsearch.store.spools import spilling

_FLOATS_AT_ONCE = 2**21
_STAGES = 4
"""Progress counts each row once as it is read, twice while its codes are made, and once as the file is finished."""


def load(
    source: PathLike | None = None,
    *,
    limit: int | None = None,
    threads: int | None = None,
    progress: Progress | None = None,
    encoding: str = "utf-8",
    word_list: PathLike | None = None,
    documents: bool = False,
    allow_pickle: bool = False,
) -> Index:
    """Read vectors into an index. With no source, the bundled sample.

    `source` is a file (see docs/formats.md), a model's folder, "gensim:NAME" or "hf:OWNER/NAME".
    Only those two kinds of name use the network.

    `limit` reads only the first rows. `threads` serves the reading, and is the index's default afterwards.
    `encoding` is that of the words. `word_list` names the rows of a bare matrix. `documents` picks the
    document vectors of a Doc2Vec model. gensim's own files need `allow_pickle`: loading them runs code.
    """
    name = None if source is None else as_path("source", source)
    request = Request(
        name or "sample",
        None if limit is None else whole_number("limit", limit),
        thread_count(threads),
        progress,
        _word_encoding(encoding),
        None if word_list is None else as_path("word_list", word_list),
        documents,
        allow_pickle,
    )
    return index_of(sources.read(name, request), threads=threads)


def _word_encoding(encoding: str) -> str:
    """The codec's own name, followed by ":replace" if that was given."""
    name = str(encoding).removesuffix(":replace")
    replace = str(encoding).removeprefix(name)
    try:
        if b"a 0.5\n".decode(name) == "a 0.5\n":
            return codecs.lookup(name).name + replace
    except (LookupError, ValueError):
        pass
    raise InputError(
        f"The encoding of vectors must extend ASCII, as utf-8 and cp1252 do, but {encoding!r} does not"
    )


def build(
    source: Any, path: str, metric: str | None, ids: Any, threads: int | None, progress: Progress | None
) -> None:
    """The vectors go straight into the new file. All else is derived from a map of them, and saved as ever."""
    from vecsearch.formats.matrix_files.kinds import is_piped

    if path != "-" and is_piped(path):
        raise InputError(f"An index is built in a file, which {path} is not")
    files = (one.filename if isinstance(one, np.memmap) else one for one in (source, ids))
    if sources.is_input(path, *(os.fspath(one) for one in files if isinstance(one, str | os.PathLike))):
        raise InputError(f"{path} is an input of this build. Choose another path for the index.")
    metric = None if metric is None else one_of("metric", metric, METRICS)
    with spilling(path), replacing(path) as file:
        _Building(file, path, metric, thread_count(threads), progress).run(source, ids)


class _Building:
    def __init__(
        self, file: BinaryIO, path: str, metric: str | None, threads: int, progress: Progress | None
    ) -> None:
        self.file, self.path, self.metric, self.threads, self.progress = file, path, metric, threads, progress
        self.ids, self.next_id = IdSpool(), 0
        self.width: int | None = None
        self.segment: Segment | None = None

    def run(self, source: Any, ids: Any) -> None:
        from vecsearch.formats import matrix_files
        from vecsearch.formats.matrix_files.kinds import is_saved

        named, own_metric = ids_in_file(ids), None
        if isinstance(source, str | os.PathLike):
            if is_saved(name := as_path("source", source)) and ids is None:
                saved = saved_items.read(name)
                self.metric, self.next_id = self.metric or saved.metric, saved.next_id
                if saved.items.store.is_unit == METRICS[self.metric].takes_directions:  # No bit need change.
                    return self._write(saved._replace(metric=self.metric), is_placed=False)
            source, own_ids, own_metric = matrix_files.read(name, named, gather=self._gather)
            ids = own_ids if ids is None or named else ids
        elif named:
            raise InputError(f"ids={named!r} names a column or a file, so the source must be a file too")
        if ids is not None:
            refuse_unordered(ids)
            is_sliced = isinstance(ids, range | IdSpool) or (isinstance(ids, np.ndarray) and ids.ndim == 1)
            for run in in_runs(ids if is_sliced else as_ids("ids", ids)):
                self._add_ids(as_ids("ids", run))
            self._refuse_repeats()
        if self.segment is None and len(getattr(source, "shape", ())) == 2:
            rows = source.shape[0]
            if ids is not None and len(self.ids) != rows:
                raise unmatched(len(self.ids), rows)
            self._gather(_blocks(source) if rows else [source], rows, own_metric)
        elif self.segment is None:
            self._gather(self._batches(source, may_have_ids=ids is None), 0, None)
        assert self.segment is not None and self.metric is not None
        rows = len(self.segment)
        if ids is None and len(self.ids):
            self._refuse_repeats()
        elif ids is None:
            for start, stop in spans(rows, IDS_AT_ONCE):
                self._add_ids(np.arange(start, stop))
        if len(self.ids) != rows:
            raise unmatched(len(self.ids), rows)
        items = Items(Store(self.segment), self.ids.keys)
        return self._write(saved_items.Saved(items, self.metric, self.next_id, self.width), is_placed=True)

    def _batches(self, source: Any, may_have_ids: bool) -> Iterator[Any]:
        """The matrices, whose ids are set aside."""
        if not isinstance(source, Iterable):
            raise InputError(f"source must be a path, a matrix or batches, not {type(source).__name__}")
        rows = 0
        for number, batch in enumerate(source):
            vectors, ids = batch if isinstance(batch, tuple) and len(batch) == 2 else (batch, None)
            if isinstance(vectors, str | os.PathLike):
                raise InputError(
                    f"Batch {number} must be a matrix, not {vectors!r:.60}. An index is built from one file. "
                    "ShardedIndex searches a list of them."
                )
            matrix = as_matrix(f"batch {number}", vectors, self.width, may_be_one=True)
            if ids is not None:
                if not may_have_ids:
                    raise InputError(f"Batch {number} has ids of its own, so ids= cannot be given too")
                refuse_unordered(ids)
                if len(ids := as_ids(f"The ids of batch {number}", ids)) != len(matrix):
                    raise unmatched(len(ids), len(matrix), f" in batch {number}")
                self._add_ids(ids)
            rows += len(matrix)
            if may_have_ids and len(self.ids) not in (0, rows):
                raise InputError(
                    f"All batches must have ids, or none, but batch {number} is unlike those before"
                )
            yield matrix

    def _add_ids(self, ids: Ids) -> None:
        if len(ids) and len(self.ids) and ids.dtype != self.ids.dtype:
            raise InputError(
                f"ids must be all integers (int64) or all strings, but there is {ids.item(0)!r:.60} among them"
            )
        self.ids.add(ids)
        if len(ids) and ids.dtype != object:
            self.next_id = max(self.next_id, int(ids.max()) + 1)

    def _refuse_repeats(self) -> None:
        if (twice := self.ids.repeated()) is not None:
            raise repeated(twice, self.ids)

    def _gather(self, batches: Iterable[Any], rows: int, metric: str | None) -> Floats:
        """See `matrix_files.choice.Gather`."""
        self.metric = metric_for_file(self.metric, metric)
        is_unit, placing = METRICS[self.metric].takes_directions, saved_items.Placing(self.file, self.path)
        for batch in batches:
            matrix = as_matrix("the vectors", batch, self.width)
            self.width = None if matrix.shape == (0, 0) else matrix.shape[1]
            for block in _blocks(matrix):
                part = Segment.from_vectors(block, self.threads, is_unit)
                refuse_unusable(part, None, placing.rows)
                refuse_too_many(max(rows, placing.rows + len(part)))
                placing.add(part)
                if self.progress is not None:
                    self.progress(placing.rows, _STAGES * rows)
        self.segment = placing.segment(self.width or 1, is_unit)
        return self.segment.floats

    def _write(self, saved: saved_items.Saved, is_placed: bool) -> None:
        store, progress = saved.items.store, self.progress
        if progress is not None and is_placed:
            store.first.guard = _Counting(len(store), progress)
        RowIndex(store, self.threads).ready_to_save(METRICS[saved.metric], store)
        total = _STAGES * len(store)
        last = progress and (lambda done, of: progress(total - len(store) * (of - done) // of, total))
        saved_items.write(saved, self.file, last, is_placed)


def _blocks(matrix: Any) -> Iterator[Any]:
    rows, width = matrix.shape
    return (matrix[start:stop] for start, stop in spans(rows, _FLOATS_AT_ONCE // (width + 1) + 1))


class _Counting(Guard):
    """A guard is told of the rows that are read, which shows how far their codes have come."""

    def __init__(self, rows: int, progress: Progress) -> None:
        self._rows, self._done, self._progress, self._lock = rows, rows, progress, threading.Lock()

    def check(self, rows: Rows | None = None) -> None:
        if rows is not None:
            count = len(range(self._rows)[rows]) if isinstance(rows, slice) else np.size(rows)
            with self._lock:
                self._done = min(self._done + count, (_STAGES - 1) * self._rows)
                self._progress(self._done, _STAGES * self._rows)
