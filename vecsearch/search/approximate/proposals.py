"""Approximate search, on request: a FAISS index proposes rows, and the exact engines' last step ranks them.

A built index is one attachment: a 4-byte length, that many bytes of JSON, and FAISS's serialized form.
"""

import json
import logging
from functools import partial
from math import ceil, sqrt
from typing import NamedTuple

import numpy as np

from vecsearch.errors import InputError, is_real, whole_number
from vecsearch.runtime.arrays import Bytes, Floats, Ints, Ragged
from vecsearch.runtime.parallel import Progress, run_tasks, spans
from vecsearch.search.approximate.indexes import KINDS, Probing, Proposer
from vecsearch.search.approximate.tuning import Setting, Tuning, tune
from vecsearch.search.job import LOWEST, Job
from vecsearch.search.metrics import COSINE
from vecsearch.search.planner import search_segment
from vecsearch.search.ranking import rank
from vecsearch.search.request import Formula, How, Request
from vecsearch.search.result import Hits
from vecsearch.store.segment import Segment

log = logging.getLogger(__name__)

MAX_TUNED_K = 1000
_MOST_WANTED = 4 * MAX_TUNED_K
_VERSION = 1
_CHUNK_QUERIES = 512
_CHUNK_WORK = 2**18
"""Queries x `Probing.work` in one FAISS call, so that Ctrl-C is noticed soon."""
_SPARE_UNDER_A_FILTER = 1.5
_PROGRESS_BUILT, _PROGRESS_TUNED = 800, 1000


class Built(NamedTuple):
    """An attachment, opened."""

    attachment: Bytes
    tuning: Tuning
    proposer: Proposer


def built(segment: Segment, kind: str) -> Built:
    """The segment's index of this kind, opened once."""
    attachment = segment.attachments.get(kind)
    if attachment is None:
        raise InputError(
            f"These vectors have no {kind} index. Build one with index.build_approximate({kind!r}), "
            f"or with: vecsearch index SOURCE -o FILE --approximate {kind}"
        )
    opened: Built | None = segment.notes.get(kind)
    if opened is None or opened.attachment is not attachment:
        opened = segment.notes[kind] = _open(segment, kind, attachment)
    return opened


def _open(segment: Segment, kind: str, attachment: Bytes) -> Built:
    try:
        start = 4 + int.from_bytes(attachment[:4].tobytes(), "little")
        header = json.loads(attachment[4:start].tobytes())
        if header["version"] != _VERSION:
            raise ValueError("a later release of vecsearch made it")
        return Built(attachment, Tuning.from_dict(header["tuning"]), KINDS[kind](segment, attachment[start:]))
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError, MemoryError) as error:
        raise InputError(f"The {kind} index cannot be used ({error!s:.200}). Build it again.") from None


def build(
    segment: Segment, kind: str, recall: float, k: int, threads: int, progress: Progress | None
) -> Tuning:
    """Build an index of this kind unless there is one, tune it to `recall` at `k`, and attach it."""
    if not (is_real(recall) and 0 < recall < 1):
        raise InputError(f"recall must lie between 0 and 1, not {recall!r}. For 1, use the default engine.")
    if (k := whole_number("k", k)) > MAX_TUNED_K:
        raise InputError(f"An approximate index is tuned for a k of at most {MAX_TUNED_K:,}, not {k:,}")
    if not segment.norms.any():
        raise InputError("All the vectors are zero, so there is nothing to index")

    def report(first: int, last: int, done: int, total: int) -> None:
        if progress is not None:
            progress(first + (last - first) * done // total, _PROGRESS_TUNED)

    try:
        image = built(segment, kind).proposer.image
    except InputError:
        image = KINDS[kind].build(segment, threads, partial(report, 0, _PROGRESS_BUILT))
    proposer = KINDS[kind](segment, image)

    search_with = partial(_search, segment, proposer, k, how=How(threads=threads))
    tuning_progress = partial(report, _PROGRESS_BUILT, _PROGRESS_TUNED)
    tuning = tune(segment, search_with, kind, float(recall), k, proposer.costs(k), tuning_progress)
    if not tuning.settings:
        log.warning(
            "No sample can assure a recall of %s, so the %s engine will search exactly.", recall, kind
        )
    segment.check()
    header = json.dumps({"version": _VERSION, "tuning": tuning.to_dict()}).encode()
    header += b" " * (-(len(header) + 4) % 64)
    segment.attachments[kind] = np.concatenate(
        (np.frombuffer(len(header).to_bytes(4, "little") + header, np.uint8), image)
    )
    report(0, _PROGRESS_TUNED, 1, 1)
    return tuning


def search(segment: Segment, request: Request, how: How) -> Hits:
    """Most of the exact result, with exact scores. `how.engine` is the kind of index."""
    if request.k is None:
        raise InputError(
            f"The {how.engine} engine cannot find all rows above a threshold. Give k too, or use auto."
        )
    if request.metric is not COSINE or request.queries.formula is not Formula.SUM:
        raise InputError(
            f"The {how.engine} engine ranks by one cosine, not by dot product, L2 or 3CosMul. Use auto."
        )
    _, tuning, proposer = built(segment, how.engine)
    setting = tuning.settings.get("words" if _are_words(segment, request) else "vectors")
    return _search(segment, proposer, tuning.k, setting, request, how._replace(engine="auto"))


def _are_words(segment: Segment, request: Request) -> bool:
    """Whether each query is the one row that it excludes."""
    queries, excluded = request.queries, request.filter.excluded
    if queries.terms is not None or excluded is None or len(excluded.values) != len(queries):
        return False
    return segment.rows(excluded.values).tobytes() == queries.basis.tobytes()


def _search(
    segment: Segment, proposer: Proposer, tuned_k: int, setting: Setting | None, request: Request, how: How
) -> Hits:
    """The index takes the queries a chunk at a time. Then the exact engine takes the doubtful ones together."""
    size, count, k = len(segment), len(request.queries), request.k or 0
    stop, banned, excluded, _, listed = request.filter
    allowed = size if stop is None else min(stop, size)
    allowed -= 0 if banned is None else int(np.count_nonzero(banned[:allowed]))
    # So many of the best rows of all that enough of them should be allowed.
    thinning = 1 if allowed == size else _SPARE_UNDER_A_FILTER * size / max(allowed, 1)
    wanted = ceil(max(k, tuned_k) * thinning)
    spare = 0 if excluded is None else len(excluded.values) if count <= 1 else int(excluded.lengths.max())
    if (
        setting is None
        or wanted + spare > min(allowed, _MOST_WANTED)
        or 2 * allowed < size
        or not count
        or listed
    ):
        return search_segment(segment, request, how)
    probing = proposer.probing(ceil(setting.breadth * sqrt(wanted / tuned_k)), wanted + spare)
    request, doubtful, finished = request.for_segment(segment), [], []
    if count == 1 and request.floor is None and request.filter.before is None and how.progress is None:
        rows, scores = _ranked_proposals(Job(segment, request), proposer, probing)
        if len(rows) >= max(k, tuned_k) and scores[tuned_k - 1] > np.float32(setting.cut):
            return Hits(Ragged(np.array((0, k)), rows[:k]), scores[:k])
        return search_segment(segment, request, how)

    def answer(span: tuple[int, int]) -> Hits:
        job = Job(segment, request if span == (0, count) else request.take(slice(*span)))
        rows, scores = _scored_proposals(job, proposer, probing)
        ordered = np.sort(scores, axis=1)
        # An index misses most when even its best answers score low.
        sure = (ordered[:, -tuned_k] > np.float32(setting.cut)) & (ordered[:, -k] > LOWEST)
        doubtful.extend((span[0] + (~sure).nonzero()[0]).tolist())
        kept = scores >= np.maximum(job.floor, ordered[:, -k])[:, None]
        if how.progress is not None:
            finished.append(len(job))
            how.progress(max(sum(finished) - len(doubtful), 0), count)
        return rank([(kept.nonzero()[0], rows[kept], scores[kept])], len(job), k)

    chunk = max(1, min(_CHUNK_QUERIES, _CHUNK_WORK // probing.work, ceil(count / how.threads)))
    hits = Hits.join(run_tasks(answer, spans(count, chunk), how.threads))
    if doubtful:
        places = np.sort(doubtful)
        hits = hits.replacing(places, search_segment(segment, request.take(places), How(threads=how.threads)))
        if how.progress is not None:
            how.progress(count, count)
    return hits


def _ranked_proposals(job: Job, proposer: Proposer, probing: Probing) -> tuple[Ints, Floats]:
    """One query's allowed rows and their scores, best first. Sets take 20 us less than the arrays of a batch."""
    proposed = set(proposer.propose(job.vectors, probing)[0].tolist())
    proposed.difference_update(() if job.excluded is None else job.excluded.values.tolist())
    rows = np.array([row for row in proposed if 0 <= row < job.stop], np.int64)
    rows = rows if job.banned is None else rows[~job.banned[rows]]
    scores = job.score(np.zeros(len(rows), np.int64), rows)
    order = np.lexsort((rows, -scores))
    return rows[order], scores[order]


def _scored_proposals(job: Job, proposer: Proposer, probing: Probing) -> tuple[Ints, Floats]:
    """For each query, a line of rows and their final scores. Repeats and rows not allowed score -inf."""
    rows = proposer.propose(job.vectors, probing)
    rows.sort(axis=1)
    allowed = job.allowed(np.arange(len(job))[:, None], rows)
    allowed[:, 1:] &= rows[:, 1:] != rows[:, :-1]
    scores = np.full(rows.shape, -np.inf, np.float32)
    scores[allowed] = job.score(allowed.nonzero()[0], rows[allowed])
    return rows, scores
