"""An approximate index as a segment's attachment: building, opening and carrying it over to changed vectors.

An attachment is a 4-byte length, that many bytes of JSON, and the index's image.
"""

import json
import logging
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from vecsearch.errors import InputError, is_real, whole_number
from vecsearch.runtime.arrays import Bytes, Floats
from vecsearch.runtime.locks import new_lock
from vecsearch.runtime.parallel import Progress
from vecsearch.search.approximate.hnsw import Graph
from vecsearch.search.approximate.lists import Lists
from vecsearch.search.approximate.proposer import Proposer
from vecsearch.search.approximate.tuning import (
    FEWEST_QUERIES,
    STORED,
    Doubles,
    Sample,
    Setting,
    Tuning,
    assured,
    falls_short,
    requests,
)
from vecsearch.search.metrics import COSINE, METRICS, Metric
from vecsearch.search.request import How
from vecsearch.store.segment import Segment
from vecsearch.store.snapshot import Store

log = logging.getLogger(__name__)

KINDS: dict[str, type[Proposer]] = {"hnsw": Graph, "ivf": Lists}
MAX_TUNED_K = 1000

_PROGRESS_BUILT, _PROGRESS_TUNED = 750, 1000
_MOST_ADDED_SHARE, _MOST_ADDED_ROWS = 1 / 8, 2**14

_building = new_lock()


class Built(NamedTuple):
    """An attachment, opened."""

    attachment: Bytes
    tuning: Tuning
    proposer: Proposer


def built(segment: Segment, kind: str, threads: int) -> Built:
    """The segment's index of this kind, opened once."""
    attachment = segment.attachments.get(kind)
    if attachment is None:
        raise InputError(
            f"These vectors have no {kind} index. Build one with index.build_approximate({kind!r}), "
            f"or with: vecsearch index SOURCE -o FILE --approximate {kind}"
        )
    opened: Built | Tuning | None = segment.notes.get(kind)
    if isinstance(opened, Built) and opened.attachment is attachment:
        return opened
    if isinstance(opened := _open(segment, kind, attachment), Built):
        segment.notes[kind] = opened
        return opened
    with _building:
        if segment.attachments[kind] is attachment:
            log.warning("Converting an %s index of vecsearch 0.1.0. Save the index to keep the result.", kind)
            build(segment, kind, COSINE, opened.target, opened.k, None, threads, None)
    return built(segment, kind, threads)


def _open(segment: Segment, kind: str, attachment: Bytes) -> Built | Tuning:
    """Of an image in an earlier format, only what it was tuned for is of use."""
    try:
        start = 4 + int.from_bytes(attachment[:4].tobytes(), "little")
        header = json.loads(attachment[4:start].tobytes())
        if header["version"] > KINDS[kind].version:
            raise ValueError("a later release of vecsearch made it")
        tuning = Tuning.from_dict(header["tuning"])
        if header["version"] < KINDS[kind].version:
            return tuning
        proposer = KINDS[kind](segment, METRICS[header.get("metric", "cosine")], attachment[start:])
        return Built(attachment, tuning, proposer)
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError, MemoryError) as error:
        raise InputError(f"The {kind} index cannot be used ({error!s:.200}). Build it again.") from None


def _attach(segment: Segment, tuning: Tuning, metric: Metric, image: Bytes) -> None:
    fields = {"version": KINDS[tuning.kind].version, "metric": metric.name}
    header = json.dumps({**fields, "tuning": tuning.to_dict()}).encode()
    header += b" " * (-(len(header) + 4) % 64)
    lead = np.frombuffer(len(header).to_bytes(4, "little") + header, np.uint8)
    segment.attachments[tuning.kind] = np.concatenate((lead, image))


def _reusable(segment: Segment, kind: str, metric: Metric) -> Proposer | None:
    with suppress(KeyError, InputError):
        if isinstance(opened := _open(segment, kind, segment.attachments[kind]), Built):
            proposer = opened.proposer
            if proposer.metric is metric and proposer.covered == proposer.built_on == len(segment):
                return proposer
    return None


def build(
    segment: Segment,
    kind: str,
    metric: Metric,
    recall: float,
    k: int,
    queries: Floats | None,
    threads: int,
    progress: Progress | None,
) -> Tuning:
    """Build an index of this kind unless there is one, tune it to `recall` at `k`, and attach it."""
    if not (is_real(recall) and 0 < recall < 1):
        raise InputError(
            f"recall must be a number between 0 and 1, not {recall!r}. For 1, use the default engine."
        )
    if (k := whole_number("k", k)) > MAX_TUNED_K:
        raise InputError(f"An approximate index is tuned for a k of at most {MAX_TUNED_K:,}, not {k:,}")
    if not segment.norms.any():
        raise InputError("An approximate index needs some vectors that are not zero")
    if kind == "hnsw" and metric is not COSINE:
        raise InputError(f"An hnsw index takes only the cosine. For {metric.name}, use ivf.")
    if queries is not None and len(queries) < FEWEST_QUERIES:
        raise InputError(f"{len(queries)} queries are too few to tune on. Give a few thousand.")

    def report(first: int, last: int, done: int, total: int) -> None:
        if progress is not None:
            progress(first + (last - first) * done // total, _PROGRESS_TUNED)

    asked = requests(segment, metric, k, queries)
    for request in asked.values():
        metric.prepared(segment, request.queries.basis)
    proposer = _reusable(segment, kind, metric) or KINDS[kind](
        segment, metric, KINDS[kind].build(segment, threads, partial(report, 0, _PROGRESS_BUILT))
    )
    trials, checks = {}, {}
    for done, (name, request) in enumerate(asked.items(), 1):
        count = len(request.queries)
        trials[name] = Sample(segment, request.take(slice(0, 2 * count // 3)), threads)
        checks[name] = Sample(segment, request.take(slice(2 * count // 3, count)), threads)
        report(_PROGRESS_BUILT, _PROGRESS_TUNED, done, len(asked) + 1)
    settings, recalls, shares = {}, dict.fromkeys(asked, 1.0), dict.fromkeys(asked, 1.0)
    for group, names in ("words", STORED), ("vectors", list(asked) if queries is None else ["queries"]):
        samples, setting = [trials[name] for name in names], None
        if proposer.can_run() and recall <= min(assured(np.ones(len(sample))) for sample in samples):
            setting = proposer.tuned(segment, samples, float(recall), threads)
        own = {name: checks[name] for name in names if (name in STORED) == (group == "words")}
        measured = {
            name: _measured(segment, proposer, setting, one, threads) for name, one in own.items() if setting
        }
        if setting and not any(falls_short(found, recall) for found, _ in measured.values()):
            settings[group] = setting
            for name, (found, shares[name]) in measured.items():
                recalls[name] = round(float(found.mean()), 4)
    if len(settings) < 2:
        cause = f"A recall of {recall} cannot be assured from so few, or so alike, vectors or queries"
        cause = cause if proposer.can_run() else "This processor has no byte products"
        which = {(): "", ("words",): " for other vectors than its own", ("vectors",): " for its own rows"}
        log.warning("%s, so the %s engine will search exactly%s.", cause, kind, which[tuple(settings)])
    nbytes = proposer.nbytes(segment) if proposer.can_run() else len(proposer.image)
    tuning = Tuning(kind, k, float(recall), min(recalls.values()), recalls, shares, settings, nbytes)
    segment.check()
    _attach(segment, tuning, metric, proposer.image)
    report(0, _PROGRESS_TUNED, 1, 1)
    return tuning


def _measured(
    segment: Segment, proposer: Proposer, setting: Setting, sample: Sample, threads: int
) -> tuple[Doubles, float]:
    """Each query's recall, and the share of them that the exact engine answers."""
    hits, doubtful = proposer.propose(
        segment, sample.request, setting, sample.request.k or 0, How(threads=threads)
    )
    found = sample.recalls(hits)
    found[doubtful] = 1
    return found, len(doubtful) / len(sample)


def _deserve_lists(added: int, index: Built) -> bool:
    """Added rows are searched exactly while they are few, as clusters of other rows may not suit them at all.

    The queries that the user tuned on are gone, so nothing can then be tuned in their place.
    """
    is_many = added > max(index.proposer.covered * _MOST_ADDED_SHARE, _MOST_ADDED_ROWS)
    return is_many and isinstance(index.proposer, Lists) and "queries" not in index.tuning.recalls


def _build_alike(segment: Segment, index: Built, threads: int) -> None:
    build(segment, "ivf", index.proposer.metric, index.tuning.target, index.tuning.k, None, threads, None)


def for_added(index: Built, segment: Segment, threads: int) -> Built | None:
    """The index of a later segment than the one that has `index`. None if it is to be searched exactly."""
    if not (_deserve_lists(len(segment), index) and segment.longest):
        return None
    with _building:
        if "ivf" not in segment.attachments:
            _build_alike(segment, index, threads)
    return built(segment, "ivf", threads)


def carry(old: Store, new: Segment, threads: int) -> None:
    """Give the inverted lists of `old` to `new`, which has the rows of all its segments that are not removed."""
    if new is not old.first and new.longest and "ivf" in old.first.attachments:
        index = built(old.first, "ivf", threads)
        lists = index.proposer
        assert isinstance(lists, Lists)
        kept = Lists(new, lists.metric, lists.without(old.removed))
        if _deserve_lists(len(new) - kept.covered, index._replace(proposer=kept)):
            _build_alike(new, index, threads)
        else:
            _attach(new, index.tuning, lists.metric, kept.image)


def ready_to_save(segment: Segment, threads: int) -> None:
    """Build the lists' codes, so that a saved index need not."""
    if "ivf" in segment.attachments and isinstance(lists := built(segment, "ivf", threads).proposer, Lists):
        lists.encoded(segment, threads)
