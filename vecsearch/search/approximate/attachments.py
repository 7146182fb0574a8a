"""An approximate index as a segment's attachment: building, opening and carrying it over to changed vectors.

An attachment is a 4-byte length, that many bytes of JSON, and the index's image.
"""

import json
import logging
from functools import partial
from typing import NamedTuple

import numpy as np

from vecsearch.errors import InputError, is_real, whole_number
from vecsearch.runtime.arrays import Bytes, Floats, Ints
from vecsearch.runtime.locks import new_lock
from vecsearch.runtime.parallel import Progress
from vecsearch.search.approximate.hnsw import Graph
from vecsearch.search.approximate.lists import Lists
from vecsearch.search.approximate.proposer import Proposer
from vecsearch.search.approximate.tuning import (
    FEWEST_QUERIES,
    STORED,
    Sample,
    Setting,
    Tuning,
    assured,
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

_converting = new_lock()


class Built(NamedTuple):
    """An attachment, opened."""

    attachment: Bytes
    tuning: Tuning
    proposer: Proposer
    is_carried: bool = False
    """Whether it was built on other rows."""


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
    with _converting:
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
        return Built(attachment, tuning, proposer, header.get("carried") is True)
    except (ValueError, LookupError, TypeError, AttributeError, RuntimeError, MemoryError) as error:
        raise InputError(f"The {kind} index cannot be used ({error!s:.200}). Build it again.") from None


def _attach(segment: Segment, tuning: Tuning, metric: Metric, image: Bytes, is_carried: bool = False) -> None:
    fields = {"version": KINDS[tuning.kind].version, "metric": metric.name, "carried": is_carried}
    header = json.dumps({**fields, "tuning": tuning.to_dict()}).encode()
    header += b" " * (-(len(header) + 4) % 64)
    lead = np.frombuffer(len(header).to_bytes(4, "little") + header, np.uint8)
    segment.attachments[tuning.kind] = np.concatenate((lead, image))


def _reusable(segment: Segment, kind: str, metric: Metric) -> Proposer | None:
    try:
        opened = _open(segment, kind, segment.attachments[kind])
    except (KeyError, InputError):
        return None
    is_fit = isinstance(opened, Built) and opened.proposer.metric is metric and not opened.is_carried
    return opened.proposer if isinstance(opened, Built) and is_fit else None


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
        raise InputError(f"recall must lie between 0 and 1, not {recall!r}. For 1, use the default engine.")
    if (k := whole_number("k", k)) > MAX_TUNED_K:
        raise InputError(f"An approximate index is tuned for a k of at most {MAX_TUNED_K:,}, not {k:,}")
    if not segment.norms.any():
        raise InputError("An approximate index needs some vectors that are not zero")
    if kind == "hnsw" and metric is not COSINE:
        raise InputError(f"An hnsw index takes only the cosine. For {metric.name}, use ivf.")
    if queries is not None and len(queries) < FEWEST_QUERIES:
        raise InputError(f"{len(queries)} queries are too few to tune on. Give a thousand or more, or none.")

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
    settings: dict[str, Setting] = {}
    for group, names in ("words", STORED), ("vectors", list(asked) if queries is None else ["queries"]):
        samples = [trials[name] for name in names]
        can_assure = recall <= min(assured(np.ones(len(sample))) for sample in samples)
        if can_assure and (setting := proposer.tuned(segment, samples, float(recall), threads)):
            settings[group] = setting
    if len(settings) < 2:
        log.warning(
            "A recall of %s cannot be assured here, so the %s engine will search exactly.", recall, kind
        )
    recalls, shares = {}, {}
    for name, sample in checks.items():
        found, shares[name] = np.ones(len(sample)), 1.0
        if setting := settings.get("words" if name in STORED else "vectors"):
            hits, doubtful = proposer.propose(segment, sample.request, setting, k, How(threads=threads))
            found, shares[name] = sample.recalls(hits), len(doubtful) / len(sample)
            found[doubtful] = 1
        recalls[name] = round(float(found.mean()), 4)
    tuning = Tuning(
        kind, k, float(recall), min(recalls.values()), recalls, shares, settings, proposer.nbytes(segment)
    )
    segment.check()
    _attach(segment, tuning, metric, proposer.image)
    report(0, _PROGRESS_TUNED, 1, 1)
    return tuning


def carry(old: Store, new: Segment, threads: int) -> None:
    """Give the inverted lists of `old` to `new`, which has the rows of all its segments that are not removed."""
    if new is not old.first and len(new) and "ivf" in old.first.attachments:
        _, tuning, lists, _ = built(old.first, "ivf", threads)
        assert isinstance(lists, Lists)
        size = len(old.first)
        kept: Ints = np.arange(size) if old.removed is None else np.flatnonzero(~old.removed[:size])
        _attach(new, tuning, lists.metric, lists.extended(new, kept, threads), is_carried=True)


def ready_to_save(segment: Segment, threads: int) -> None:
    """Build the lists' codes, so that a saved index need not."""
    if "ivf" in segment.attachments and isinstance(lists := built(segment, "ivf", threads).proposer, Lists):
        lists.encoded(segment, threads)
