"""The index that the public ones are layers over. It knows rows, and neither ids nor words."""

import logging
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError, one_of
from vecsearch.index.inputs import as_matrix, checked_queries
from vecsearch.index.keywords import Wanted, checked_progress
from vecsearch.runtime.arrays import Ints, Mask, Ragged
from vecsearch.runtime.parallel import Progress, spans, thread_count
from vecsearch.search.approximate import attachments
from vecsearch.search.approximate.tuning import Tuning
from vecsearch.search.engines.small import MOST_FLOATS
from vecsearch.search.metrics import COSINE, L2, Metric
from vecsearch.search.ranking import pairs_of, rank
from vecsearch.search.request import Filter, Formula, How, Queries, Request
from vecsearch.search.result import Hits
from vecsearch.search.screen.codes import row_codes
from vecsearch.search.searching import ENGINE_NAMES, best_order, graph, routine, search
from vecsearch.store.snapshot import Store

log = logging.getLogger(__name__)

_BATCH_FLOATS, _LEAST_BATCH = 2**23, 1024
_PAIRS_BATCH = 2048
RESCALING_ERROR = 2.0**-21

Batch: TypeAlias = Callable[[Ints], tuple[Queries, Ragged | None]]
"""The queries for the usable questions at some places, which are in order, and the rows that each leaves out."""


class Questions(NamedTuple):
    """Questions of one kind. Only one batch at a time is turned into vectors."""

    usable: Mask
    batch: Batch
    spell: Callable[[], list[Any]] | None = None
    """Gives each question as the index spells it."""


class RowIndex(NamedTuple):
    """One state of some vectors, and the threads that searches use by default."""

    store: Store
    threads: int | None = None

    def how(self, engine: str = "auto", threads: int | None = None, progress: Progress | None = None) -> How:
        threads = thread_count(self.threads if threads is None else threads)
        return How(one_of("engine", engine, ENGINE_NAMES), threads, progress)

    def answer(self, questions: Questions, wanted: Wanted, allowed: Filter) -> Hits:
        """Answer the usable questions a batch at a time, with scores as users get them. The others get no hits."""
        places, how = questions.usable.nonzero()[0], self.how(wanted.engine, wanted.threads)
        floor, parts = wanted.floor, []
        for start, stop in spans(len(places), max(_BATCH_FLOATS // self.store.dimensions, _LEAST_BATCH)):
            if wanted.progress is not None:
                how = how._replace(progress=_share_of(wanted.progress, start, stop, len(places)))
            queries, own = questions.batch(some := places[start:stop])
            own_filter = allowed.take(some).leaving_out(own)
            parts.append(
                search(self.store, Request(queries, wanted.k, own_filter, wanted.metric, floor), how)
            )
            is_sum = queries.terms is not None and queries.formula is Formula.SUM
            if is_sum and not parts[-1].rows.lengths.all():  # Engines give no hits to a sum that cancels.
                refuse_cancelled(some, queries.summed()[1] > 0)
        hits = Hits.join(parts) if parts else Hits.none(0)
        hits = Hits(hits.rows, wanted.metric.shown(hits.scores))
        return hits if len(places) == len(questions.usable) else hits.spread(questions.usable)

    def search(
        self, matrix: npt.NDArray[Any], wanted: Wanted, allowed: Filter, some: Ints | None = None
    ) -> Hits:
        """The neighbours of each row of a caller's matrix, or of `some`."""
        metric, threshold, is_unit = wanted.metric, wanted.threshold, self.store.is_unit
        if (
            some is None
            and threshold is None
            and len(matrix) <= _LEAST_BATCH
            and not (metric is L2 and is_unit)
        ):
            queries = Queries(checked_queries(matrix, None, metric.takes_directions, not is_unit))
            how = self.how(
                wanted.engine, wanted.threads, wanted.progress
            )  # One batch, with nothing around it.
            rows, scores = search(self.store, Request(queries, wanted.k, allowed, metric), how)
            return Hits(rows, metric.shown(scores))
        asked = np.arange(len(matrix)) if some is None else some
        threads = self.how(threads=wanted.threads).threads

        def batch(places: Ints) -> tuple[Queries, None]:
            vectors = checked_queries(matrix, asked[places], metric.takes_directions, not is_unit, threads)
            return Queries(vectors), None

        questions = Questions(np.ones(len(asked), np.bool_), batch)
        # Unit vectors and their lengths hold a vector only to rounding, which must not cost it its neighbours.
        if metric is COSINE and threshold is not None and threshold < 1:
            hits = self.answer(questions, wanted._replace(threshold=threshold - RESCALING_ERROR), allowed)
            return _rounded(hits, hits.scores < threshold, threshold, metric)
        if metric is L2 and is_unit:
            radius = (
                threshold
                if threshold is None
                else threshold + RESCALING_ERROR * float(self.store.norms.max())
            )
            hits = self.answer(questions, wanted._replace(threshold=radius), allowed)
            hits = _rounded(hits, hits.scores <= RESCALING_ERROR * self.store.norms[hits.rows.values], 0, L2)
            return hits if threshold is None else hits.only(hits.scores <= threshold)
        return self.answer(questions, wanted, allowed)

    def routine(self, wanted: Wanted) -> Callable[[npt.NDArray[Any]], Hits]:
        """`search` for one query after another, with no threshold and no filter, of a store that suits the metric."""
        metric, query = wanted.metric, Queries(np.empty((1, self.store.dimensions), np.float32))
        answer = routine(
            self.store, Request(query, wanted.k, metric=metric), self.how(wanted.engine, wanted.threads)
        )
        as_units = metric.takes_directions

        def search(matrix: npt.NDArray[Any]) -> Hits:
            hits = answer(checked_queries(matrix, None, as_units, not as_units))
            return Hits(hits.rows, metric.shown(hits.scores)) if metric.is_distance else hits

        return search

    def stored(self, rows: Ints, metric: Metric) -> Questions:
        """Rows as questions. Each leaves itself out, and one without a direction is not asked."""

        def batch(places: Ints) -> tuple[Queries, Ragged]:
            vectors = self.store.rows if metric.takes_directions else self.store.originals
            return Queries(vectors(rows[places])), Ragged.from_matrix(rows[places, None])

        return Questions((self.store.norms[rows] > 0) | (not self.store.is_unit), batch)

    def graph(self, rows: Ints, wanted: Wanted, allowed: Filter) -> Hits:
        """The neighbours of `rows`, which are all that are not removed, up to the filter's `stop`."""
        hits = self._symmetric(wanted, allowed) if all(part is None for part in allowed[1:]) else None
        if hits is not None:
            return hits if len(hits.rows.lengths) == len(rows) else hits.take(rows)
        if (order := best_order(self.store, rows, self.how(wanted.engine, wanted.threads))) is None:
            return self.answer(self.stored(rows, wanted.metric), wanted, allowed)
        hits = self.answer(self.stored(rows[order], wanted.metric), wanted, allowed.take(order))
        return hits.take(order.argsort())

    def _symmetric(self, wanted: Wanted, allowed: Filter) -> Hits | None:
        """The neighbours of every row, if they can be found by working out each pair once."""
        metric, none = wanted.metric, Queries(np.empty((0, self.store.dimensions), np.float32))
        request = Request(none, wanted.k, allowed, metric, wanted.floor)
        hits = graph(self.store, request, self.how(wanted.engine, wanted.threads, wanted.progress))
        return hits and Hits(hits.rows, metric.shown(hits.scores))

    def earlier(self, asked: Mask, wanted: Wanted) -> Iterator[tuple[slice, Hits]]:
        """For runs of rows, the neighbours of each that is `asked` among the rows before it. That halves the work."""
        if wanted.k is None and (hits := self._symmetric(wanted, Filter())) is not None:
            yield (
                slice(0, len(asked)),
                hits.only((hits.rows.values < hits.rows.owners) & asked[hits.rows.owners]),
            )
            return
        spare = None
        if wanted.k is not None and self.store.removed is None:  # Ties go to the earliest copies of a vector.
            spare = np.concatenate([segment.earlier_copies for segment in self.store.segments]) >= wanted.k
        for start, stop in spans(len(asked), _PAIRS_BATCH):
            rows = np.arange(start, stop)
            questions = self.stored(rows, wanted.metric)
            questions = questions._replace(usable=questions.usable & asked[rows])
            hits = self.answer(questions, wanted._replace(progress=None), Filter(stop, spare, before=rows))
            yield slice(start, stop), hits
            if wanted.progress is not None:
                wanted.progress(stop**2, len(asked) ** 2)

    def build_approximate(
        self,
        kind: str,
        metric: Metric,
        recall: float,
        k: int,
        queries: npt.ArrayLike | None,
        threads: int | None,
        progress: Progress | None,
    ) -> Tuning:
        kind, threads = one_of("kind", kind, attachments.KINDS), self.how(threads=threads).threads
        if queries is not None:
            matrix = as_matrix("the queries", queries, self.store.dimensions)
            queries = checked_queries(matrix, None, metric.takes_directions, not self.store.is_unit)
        return attachments.build(
            self.store.first, kind, metric, recall, k, queries, threads, checked_progress(progress)
        )

    def inherit(self, before: Store, is_rebuilding_hnsw: bool = False) -> None:
        """These vectors are those of `before`, brought into one segment. Carry over what was built on them."""
        attachments.carry(before, self.store.first, self.how().threads)
        if (
            not is_rebuilding_hnsw
            and "hnsw" in before.first.attachments.keys() - self.store.first.attachments.keys()
        ):
            log.warning("The hnsw index is dropped, as the vectors have changed. Build it again.")

    def ready_to_save(self, metric: Metric, before: Store) -> None:
        """`inherit`, and build what a saved index should carry so that its first large search starts at once."""
        self.inherit(before)
        attachments.ready_to_save(self.store.first, self.how().threads)
        if len(self.store.first) * self.store.dimensions > MOST_FLOATS:
            row_codes(self.store.first, metric, True, self.how().threads)


def refuse_cancelled(places: Ints, has_direction: Mask) -> None:
    if not has_direction.all():
        raise InputError(
            f"Query {places[has_direction.argmin()]} is all zeros, or its terms cancel each other out"
        )


def _rounded(hits: Hits, which: Mask, score: float, metric: Metric) -> Hits:
    """Give some hits this score. They then tie, so they go in row order."""
    if not which.any():
        return hits
    scores, sign = np.where(which, np.float32(score), hits.scores), -1 if metric.is_distance else 1
    rows, scores = rank([pairs_of(Hits(hits.rows, sign * scores))], len(hits.rows.lengths), None)
    return Hits(rows, sign * scores)


def _share_of(progress: Progress, start: int, stop: int, total: int) -> Progress:
    return lambda done, of: progress(start + (stop - start) * done // of, total)
