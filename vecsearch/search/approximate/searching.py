"""Approximate search, on request: a FAISS index proposes rows, and the exact engines' last step ranks them.

A built index is one attachment: a 4-byte length, that many bytes of JSON, and FAISS's serialized form.
"""

import json
import logging
from collections.abc import Mapping, MutableMapping
from functools import partial
from math import ceil, sqrt
from numbers import Real
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from vecsearch.errors import InputError, whole_number
from vecsearch.runtime.arrays import Bytes, Floats, Ints
from vecsearch.runtime.parallel import Progress, run_tasks, spans
from vecsearch.search import planner
from vecsearch.search.approximate.indexes import KINDS, Proposer, Request
from vecsearch.search.approximate.tuning import Setting, tune
from vecsearch.search.approximate.tuning import Tuning as Tuning
from vecsearch.search.job import Job, pair_cosines
from vecsearch.search.ranking import Finalists, best_for_one, best_of
from vecsearch.search.request import Formula, Hits, Queries, Selection
from vecsearch.store.segment import Store

log = logging.getLogger(__name__)

MAX_TUNED_K = 1000
_MOST_WANTED = 4 * MAX_TUNED_K
_VERSION = 1
_CHUNK_QUERIES = 512
_CHUNK_WORK = 2**18
"""Queries x `Request.work` in one FAISS call, so that Ctrl-C is noticed soon."""


class Built(NamedTuple):
    """An attachment, opened."""

    attachment: Bytes
    tuning: Tuning
    proposer: Proposer


class _Pass(NamedTuple):
    """One way to ask the index, and the test that its answers must pass."""

    proposer: Proposer
    request: Request
    rank: int
    cut: float
    """The answer at `rank` (counted from 1) has to score more than this."""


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
        kinds[kind] = _open(store, kind, attachment)
    return kinds[kind]


def _open(store: Store, kind: str, attachment: Bytes) -> Built:
    try:
        start = 4 + int.from_bytes(attachment[:4].tobytes(), "little")
        header = json.loads(attachment[4:start].tobytes())
        if header["version"] != _VERSION:
            raise ValueError("a later release of vecsearch made it")
        return Built(attachment, Tuning.from_dict(header["tuning"]), KINDS[kind](store, attachment[start:]))
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError, MemoryError) as error:
        raise InputError(f"The {kind} index cannot be used ({error!s:.200}). Build it again.") from None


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

    def search_with(queries: Queries, selection: Selection, setting: Setting | None) -> Hits:
        if setting is None:
            return planner.search(store, queries, selection, "auto", threads)
        return _search(store, proposer, setting, k, queries, selection, threads, None)

    tuning = tune(store, search_with, kind, float(recall), k, proposer.costs(k), partial(report, 800, 1000))
    if not tuning.settings:
        log.warning(
            "No sample can assure a recall of %s, so the %s engine will search exactly.", recall, kind
        )
    store.guard.check()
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
    _, tuning, proposer = built(store, attachments, kind)
    setting = tuning.settings.get("words" if _are_words(store, queries, selection) else "vectors")
    if setting is None:
        return planner.search(store, queries, selection, "auto", threads, progress)
    return _search(store, proposer, setting, tuning.k, queries, selection, threads, progress)


def _are_words(store: Store, queries: Queries, selection: Selection) -> bool:
    """Whether each query is the one row that it excludes."""
    if queries.terms is not None or selection.excluded is None:
        return False
    own = selection.excluded.values
    return len(own) == len(queries.basis) and store.rows(own).tobytes() == queries.basis.tobytes()


def _search(
    store: Store,
    proposer: Proposer,
    setting: Setting,
    tuned_k: int,
    queries: Queries,
    selection: Selection,
    threads: int,
    progress: Progress | None,
) -> Hits:
    size, k, excluded = len(store), selection.k or 0, selection.excluded
    allowed = size if selection.stop is None else min(selection.stop, size)
    if selection.banned is not None:
        allowed -= int(np.count_nonzero(selection.banned[:allowed]))
    # So many of the best rows of all that enough of them should be allowed.
    wanted = max(k, tuned_k) if allowed == size else ceil(1.5 * max(k, tuned_k) * size / max(allowed, 1))
    breadth = setting.breadth if wanted == tuned_k else ceil(setting.breadth * sqrt(wanted / tuned_k))
    if excluded is not None:
        wanted += len(excluded.values) if len(excluded.offsets) <= 2 else int(excluded.lengths.max())
    if wanted > min(allowed, _MOST_WANTED) or 2 * allowed < size or not len(queries):
        return planner.search(store, queries, selection, "auto", threads, progress)
    attempt = _Pass(proposer, proposer.request(breadth, wanted), tuned_k, setting.cut)
    if len(queries) > 1 or allowed < size or selection.floor is not None or progress is not None:
        return _search_many(store, attempt, queries, selection.for_store(store), threads, progress)
    vector, length = (queries.basis, 1) if queries.terms is None else queries.summed()
    hits = _search_one(store, attempt, vector, selection) if length else None
    return planner.search(store, queries, selection, "auto", threads) if hits is None else hits


def _search_one(store: Store, attempt: _Pass, vector: Floats, selection: Selection) -> Hits | None:
    """One query without filters, in few NumPy calls, since the index has just emptied the processor's caches."""
    k, excluded = selection.k or 0, selection.excluded
    found = set(attempt.proposer.propose(vector, attempt.request).tolist()[0])
    found.difference_update((-1,), () if excluded is None else excluded.values.tolist())
    listed = sorted(found)
    if len(listed) < max(k, attempt.rank) or listed[0] < 0 or listed[-1] >= len(store):
        return None
    rows = np.array(listed)
    store.guard.check(rows)
    scores = pair_cosines(vector, np.zeros(len(rows), np.int64), store.unchecked, rows)
    hits = best_for_one(rows, scores, max(k, attempt.rank))
    # Zero rows score 0 but are not allowed.
    if not hits.scores.item(attempt.rank - 1) > attempt.cut or not hits.scores.item(-1) > 0:
        return None
    return hits if k >= attempt.rank else best_for_one(rows, scores, k)


def _search_many(
    store: Store,
    attempt: _Pass,
    queries: Queries,
    selection: Selection,
    threads: int,
    progress: Progress | None,
) -> Hits:
    """The index takes the queries a chunk at a time. Then the exact engine takes the doubtful ones together."""
    count = len(queries)
    size = max(1, min(_CHUNK_QUERIES, _CHUNK_WORK // attempt.request.work, ceil(count / threads)))
    doubtful, finished = np.zeros(count, np.bool_), []

    def answer(span: tuple[int, int]) -> Hits:
        job = Job(store, queries.part(*span), selection.part(*span))
        rows, scores = _scored_proposals(job, attempt)
        sure = (scores > -np.inf).sum(axis=1) >= (job.k or 0)
        sure &= np.partition(scores, -attempt.rank)[:, -attempt.rank] > np.float32(attempt.cut)
        doubtful[slice(*span)] = ~sure & (job.floor < np.inf)
        kept = sure[:, None] & (scores > -np.inf)
        finalists = Finalists(job)
        finalists.add(kept.nonzero()[0], rows[kept], scores[kept])
        finished.append(len(job) - int(doubtful[slice(*span)].sum()))
        if progress is not None:
            progress(sum(finished), count)
        return best_of([finalists])

    hits = Hits.join(run_tasks(answer, spans(count, size), threads))
    if not doubtful.any():
        return hits
    places = doubtful.nonzero()[0]
    exact = planner.search(store, queries.take(places), selection.take(places), "auto", threads)
    if progress is not None:
        progress(count, count)
    return hits.replacing(places, exact)


def _scored_proposals(job: Job, attempt: _Pass) -> tuple[Ints, Floats]:
    """For each query, a line of rows and their final scores. Repeats and rows not allowed score -inf."""
    rows = attempt.proposer.propose(job.vectors, attempt.request)
    rows.sort(axis=1)
    rows[:, 1:][rows[:, 1:] == rows[:, :-1]] = -1
    rows[(rows < 0) | (rows >= job.stop)] = -1
    allowed = job.allowed(np.arange(len(job))[:, None], rows)
    scores = np.full(rows.shape, -np.inf, np.float32)
    scores[allowed] = job.score(allowed.nonzero()[0], rows[allowed])
    return rows, scores
