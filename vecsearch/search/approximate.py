"""Approximate search, on request: a FAISS index proposes rows, and the exact engines' last step ranks them.

A built index is one attachment: a 4-byte length, that many bytes of JSON, and FAISS's serialized form.
"""

import json
import logging
from collections.abc import Mapping, MutableMapping
from dataclasses import replace
from functools import partial
from math import ceil, sqrt
from numbers import Real
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from vecsearch.arrays import Bytes, Ints
from vecsearch.errors import InputError, whole_number
from vecsearch.parallel import Progress, run_tasks, spans
from vecsearch.search import planner
from vecsearch.search.approximate_indexes import KINDS, Proposer
from vecsearch.search.approximate_tuning import Tuning as Tuning
from vecsearch.search.approximate_tuning import tune
from vecsearch.search.finalists import Finalists, best_for_one, best_of
from vecsearch.search.job import Job
from vecsearch.search.openmp import faiss_threads
from vecsearch.search.queries import Formula, Hits, Queries, Selection
from vecsearch.store import Store

log = logging.getLogger(__name__)

MAX_TUNED_K = 1000
_VERSION = 1
_CHUNK_QUERIES = 512
_CHUNK_WORK = 2**18
"""Queries x (breadth + rows asked for) in one FAISS call, so that Ctrl-C is noticed soon."""


class Built:
    """An attachment, opened."""

    def __init__(self, store: Store, kind: str, attachment: Bytes) -> None:
        self.attachment = attachment
        try:
            start = 4 + int.from_bytes(attachment[:4].tobytes(), "little")
            header = json.loads(attachment[4:start].tobytes())
            if header["version"] != _VERSION:
                raise ValueError("a later release of vecsearch made it")
            self.tuning = Tuning(**header["tuning"])
            self.proposer = KINDS[kind](store, attachment[start:])
        except (ValueError, KeyError, TypeError, RuntimeError, MemoryError) as error:
            raise InputError(f"The {kind} index cannot be used ({error!s:.200}). Build it again.") from None
        self._settings: dict[tuple[int, int], tuple[int, Any]] = {}

    def settings(self, k: int, wanted: int) -> tuple[int, Any]:
        """The proposer's settings at the tuned breadth, which is widened for a k above the tuned one."""
        settings = self._settings.get((k, wanted))
        if settings is None:
            breadth = ceil((self.tuning.breadth or 1) * sqrt(max(k / self.tuning.k, 1)))
            settings = self._settings[k, wanted] = self.proposer.settings(breadth, wanted)
        return settings


_opened: WeakKeyDictionary[Store, dict[str, Built]] = WeakKeyDictionary()


def built(store: Store, attachments: Mapping[str, Bytes], kind: str) -> Built:
    """The store's index of this kind, opened once."""
    attachment = attachments.get(kind)
    if attachment is None:
        raise InputError(
            f"These vectors have no {kind} index. Build one with index.build_approximate({kind!r}), "
            f"or with: vecsearch index SOURCE -o FILE --approximate {kind}"
        )
    kinds = _opened.get(store) or _opened.setdefault(store, {})
    if kind not in kinds or kinds[kind].attachment is not attachment:
        kinds[kind] = Built(store, kind, attachment)
    return kinds[kind]


def build(
    store: Store,
    attachments: MutableMapping[str, Bytes],
    kind: str,
    *,
    recall: float,
    k: int,
    threads: int,
    progress: Progress | None = None,
) -> Tuning:
    """Build an index of this kind unless there is one, tune it to `recall` at `k`, and attach it."""
    if not (isinstance(recall, Real) and 0 < recall < 1):
        raise InputError(f"recall must lie between 0 and 1, not {recall!r}. For 1, use the default engine.")
    if (k := whole_number("k", k)) > MAX_TUNED_K:
        raise InputError(f"An approximate index is tuned for a k of at most {MAX_TUNED_K:,}, not {k:,}")
    if not store.norms.any():
        raise InputError("All the vectors are zero, so there is nothing to index")

    def report(first: int, last: int, done: int, total: int) -> None:
        if progress is not None:
            progress(first + (last - first) * done // total, 1000)

    try:
        image = built(store, attachments, kind).proposer.image
    except InputError:
        image = KINDS[kind].build(store, threads, partial(report, 0, 800))
    proposer = KINDS[kind](store, image)

    def search_at(queries: Queries, selection: Selection, breadth: int | None) -> Hits:
        if breadth is None:
            return planner.search(store, queries, selection, "auto", threads)
        selection = selection.for_store(store)
        settings = proposer.settings(breadth, _wanted(store, selection))
        return _search_many(store, proposer, settings, queries, selection, threads, None)

    tuning = tune(store, search_at, kind, float(recall), k, partial(report, 800, 1000))
    if tuning.breadth is None:
        log.warning(
            "No %s setting assures a recall of %s here, so that engine will search exactly.", kind, recall
        )
    header = json.dumps({"version": _VERSION, "tuning": tuning.to_dict()}).encode()
    header += b" " * (-(len(header) + 4) % 64)
    attachments[kind] = np.concatenate(
        (np.frombuffer(len(header).to_bytes(4, "little") + header, np.uint8), image)
    )
    report(0, 1000, 1, 1)
    return tuning


def search(
    store: Store,
    attachments: Mapping[str, Bytes],
    kind: str,
    queries: Queries,
    selection: Selection,
    threads: int = 1,
    progress: Progress | None = None,
) -> Hits:
    """Most of the exact result of `selection`, with exact scores."""
    if selection.k is None:
        raise InputError(
            f"The {kind} engine cannot find all rows above a threshold. Give k too, or use auto."
        )
    if selection.by_dot or queries.formula is not Formula.SUM:
        raise InputError(f"The {kind} engine ranks by one cosine, not by dot product or 3CosMul. Use auto.")
    index = built(store, attachments, kind)
    selection = selection.for_store(store)
    wanted = _wanted(store, selection)
    if index.tuning.breadth is None or not len(queries) or not selection.k or wanted > 4 * MAX_TUNED_K:
        return planner.search(store, queries, selection, "auto", threads, progress)
    settings = index.settings(wanted - _most_excluded(selection), wanted)
    if len(queries) == 1 and progress is None:
        hits = _search_one(Job(store, queries, selection), index.proposer, settings)
        if hits is not None:
            return hits
    return _search_many(store, index.proposer, settings, queries, selection, threads, progress)


def _most_excluded(selection: Selection) -> int:
    excluded = selection.excluded
    if excluded is None:
        return 0
    return len(excluded.values) if len(excluded.offsets) <= 2 else int(excluded.lengths.max())


def _wanted(store: Store, selection: Selection) -> int:
    """How many of the best rows of all to look for, so that k of them may be allowed."""
    k, stop = selection.k or 0, selection.stop or 0
    allowed = stop if selection.banned is None else stop - np.count_nonzero(selection.banned[:stop])
    if allowed < len(store):
        k = ceil(1.5 * k * len(store) / max(allowed, 1))
    return min(k + _most_excluded(selection), len(store))


def _search_one(job: Job, proposer: Proposer, settings: tuple[int, Any]) -> Hits | None:
    """One query without filters, in few NumPy calls. None if it needs the general way."""
    if job.banned is not None or job.stop < len(job.store):
        return None
    with faiss_threads(1):
        found = set(proposer.index.search(job.vectors, settings[0], params=settings[1])[1][0].tolist())
        found.discard(-1)
        if job.excluded is not None:
            found.difference_update(job.excluded.values.tolist())
        if len(found) < (job.k or 1) or min(found) < 0 or max(found) >= job.stop:
            return None
        rows = np.fromiter(found, np.int64, len(found))
        hits = best_for_one(rows, job.score(np.zeros(len(rows), np.int64), rows), job.k)
    return hits if hits.scores[-1] >= job.floor[0] else hits.only(hits.scores >= job.floor[0])


def _search_many(
    store: Store,
    proposer: Proposer,
    settings: tuple[int, Any],
    queries: Queries,
    selection: Selection,
    threads: int,
    progress: Progress | None,
) -> Hits:
    """Queries for which the index proposes fewer than k allowed rows get the exact engine's answer."""
    count, parameters = settings
    breadth = getattr(parameters, "efSearch", 0) or parameters.nprobe
    size = max(1, min(_CHUNK_QUERIES, _CHUNK_WORK // (breadth + count), ceil(len(queries) / threads)))
    chunks, finished = spans(len(queries), size), []

    def answer(span: tuple[int, int]) -> Hits:
        job = Job(store, queries.part(*span), selection.part(*span))
        finalists = Finalists(job)
        with faiss_threads(1):
            rows = proposer.index.search(job.vectors, count, params=parameters)[1]
            if proposer.repeats_rows:
                rows.sort(axis=1)
                rows[:, 1:][rows[:, 1:] == rows[:, :-1]] = -1
            rows[(rows < 0) | (rows >= job.stop)] = -1
            allowed = job.allowed(np.arange(len(job))[:, None], rows)
            short = (allowed.sum(axis=1) < (job.k or 0)) & (job.floor < np.inf)
            allowed[short] = False
            if short.any():
                finalists.add(
                    *_exact_pairs(job, short.nonzero()[0], selection, threads if len(chunks) == 1 else 1)
                )
            finalists.add(allowed.nonzero()[0], rows[allowed])
        finished.append(len(job))
        if progress is not None:
            progress(sum(finished), len(queries))
        return best_of([finalists])

    return Hits.join(run_tasks(answer, chunks, threads))


def _exact_pairs(job: Job, places: Ints, selection: Selection, threads: int) -> tuple[Ints, Ints]:
    """The (query, row) pairs of the exact answers to some of a job's queries."""
    selection = replace(selection, floor=job.floor[places], excluded=job.exclusions.take(places))
    hits = planner.search(job.store, Queries(job.vectors[places]), selection, "auto", threads)
    return places[hits.rows.owners], hits.rows.values
