"""The analogy methods, each as one batch of queries for the search engine."""

import logging
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vecsearch.errors import InputError
from vecsearch.evaluation.analogies.classifier import fit_logistic
from vecsearch.evaluation.analogies.protocol import Protocol
from vecsearch.evaluation.readers.questions import UNNAMED, AnalogySet
from vecsearch.runtime.arrays import Floats, Ints, Mask, Ragged
from vecsearch.runtime.blas import single_threaded_blas
from vecsearch.runtime.parallel import run_tasks
from vecsearch.search.request import Filter, Formula, How, Queries, Request
from vecsearch.search.result import Hits
from vecsearch.search.searching import search
from vecsearch.store.segment import normalize
from vecsearch.store.snapshot import Store

log = logging.getLogger(__name__)

MAX_LRCOS_PAIRS = 1000
_TERMS_AT_ONCE = 256

_SIGNS = {"3cosadd": (-1, 1, 1), "3cosmul": (-1, 1, 1), "reversed": (1, -1, 1)}


class _Relation(NamedTuple):
    """A section's distinct known pairs, as rows, and the questions that ask about each of its `cues` (c)."""

    name: str
    sources: Ints
    targets: Ints
    cues: Ints
    questions: Ints
    cue_of_question: Ints

    @property
    def examples(self) -> Mask:
        """Cues x pairs: what may be learned from. No pair that starts with the cue is among it."""
        allowed: Mask = self.cues[:, None] != self.sources
        return allowed


@dataclass(frozen=True)
class Solver:
    """Finds the best rows for the questions `asked`, whose words all have `rows`."""

    questions: AnalogySet
    asked: Ints
    rows: Ints
    spellings: Ragged
    protocol: Protocol
    store: Store
    allowed: Filter
    """Which rows are candidates."""
    how: How

    @property
    def size(self) -> int:
        return self.allowed.stop or 0

    def solve(self) -> Hits:
        method = self.protocol.method
        words = self.questions.inputs[self.asked]
        abc = self.rows[words]
        if method in _SIGNS:
            formula = Formula.PRODUCT if method == "3cosmul" else Formula.SUM
            return self._each(
                Queries.of_rows(self.store.rows, abc, np.array(_SIGNS[method], np.float32), formula), words
            )
        if method == "pair-direction":
            return self._pair_direction(abc, words)
        if method == "only-c":
            cues, query_of = np.unique(abc[:, 2], return_inverse=True)
            return self._shared(Queries(self.store.rows(cues)), query_of, words)
        relations = self._relations(abc[:, 2])
        query_of, first = np.full(len(abc), -1), 0
        for relation in relations:
            query_of[relation.questions] = first + relation.cue_of_question
            first += len(relation.cues)
        if not relations:
            return Hits.none(len(abc))
        queries = self._average_offsets(relations) if method == "3cosavg" else self._classifiers(relations)
        return self._shared(queries, query_of, words)

    def _each(self, queries: Queries, words: Ints) -> Hits:
        """Search one query a question."""
        excluded = None if self.protocol.keep_inputs else self.spellings.take(words)
        return search(
            self.store, Request(queries, self.protocol.k, self.allowed.leaving_out(excluded)), self.how
        )

    def _shared(self, queries: Queries, query_of: Ints, words: Ints) -> Hits:
        """Search queries that serve many questions, deep enough for each question to drop its own inputs."""
        k, keep_inputs = self.protocol.k, self.protocol.keep_inputs
        spare = 0 if keep_inputs else int(self.spellings.lengths[words].sum(axis=1).max())
        hits = _take(search(self.store, Request(queries, k + spare, self.allowed), self.how), query_of)
        if keep_inputs:
            return hits
        earliest = earliest_rows(self.rows, self.spellings, self.size)[hits.rows.values]
        a, b, c = (column.repeat(hits.rows.lengths) for column in self.rows[words].T)
        hits = hits.only((earliest != a) & (earliest != b) & (earliest != c))
        return hits.only(np.arange(len(hits.scores)) - hits.rows.offsets[hits.rows.owners] < k)

    def _pair_direction(self, abc: Ints, words: Ints) -> Hits:
        pairs, pair_of = np.unique(abc[:, 0] * self.size + abc[:, 1], return_inverse=True)
        offsets = self.store.rows(pairs % self.size) - self.store.rows(pairs // self.size)
        usable = (normalize(offsets, offsets) > 0)[pair_of]  # Equal vectors have no direction between them.
        cues, cue_of = np.unique(abc[usable, 2], return_inverse=True)
        basis = np.concatenate((offsets, self.store.rows(cues)))
        terms = np.column_stack((pair_of[usable], len(offsets) + cue_of))
        weights = np.zeros(terms.shape, np.float32)
        for start in range(0, len(terms), _TERMS_AT_ONCE):
            offset, cue = terms[start : start + _TERMS_AT_ONCE].T
            weights[start : start + _TERMS_AT_ONCE, 0] = np.vecdot(basis[offset], basis[cue])
        hits = self._each(Queries(basis, terms, weights, Formula.DIRECTION), words[usable])
        return _take(hits, np.where(usable, usable.cumsum() - 1, -1))

    def _relations(self, cues: Ints) -> list[_Relation]:
        questions, size = self.questions, self.size
        if questions.section_names == [UNNAMED]:
            log.warning(
                "%s has no sections, so %s takes it as one relation.", questions.name, self.protocol.method
            )
        count = len(questions.section_names)
        relations = []
        for name, members, asked in zip(
            questions.section_names,
            _by_section(questions.sections, count),
            _by_section(questions.sections[self.asked], count),
            strict=True,
        ):
            pairs = self.rows[questions.quads[members]].reshape(-1, 2)
            pairs = pairs[(pairs >= 0).all(axis=1)]
            sources, targets = np.divmod(np.unique(pairs[:, 0] * size + pairs[:, 1]), size)
            if len(asked) and sources[0] == sources[-1]:
                asked = asked[cues[asked] != sources[0]]  # These have no other pair to learn from.
            if len(asked):
                distinct, cue_of = np.unique(cues[asked], return_inverse=True)
                relations.append(_Relation(name, sources, targets, distinct, asked, cue_of))
        return relations

    def _average_offsets(self, relations: list[_Relation]) -> Queries:
        """c plus the mean of target - source."""
        parts = []
        for relation in relations:
            offsets = self.store.rows(relation.targets).astype(np.float64) - self.store.rows(relation.sources)
            sums = np.concatenate((np.zeros_like(offsets[:1]), offsets.cumsum(axis=0)))
            # The sources are sorted, so a cue's own pairs lie together.
            start, stop = (relation.sources.searchsorted(relation.cues, side) for side in ("left", "right"))
            others = (sums[-1] - sums[stop] + sums[start]) / (len(offsets) - (stop - start))[:, None]
            parts.append((self.store.rows(relation.cues) + others).astype(np.float32))
        vectors = np.concatenate(parts)
        normalize(vectors, vectors)
        return Queries(vectors)

    def _classifiers(self, relations: list[_Relation]) -> Queries:
        """The chance of being a target and not a source or a random word, times the cosine with c."""
        for relation in relations:
            if (size := max(len(relation.sources), len(relation.cues))) > MAX_LRCOS_PAIRS:
                raise InputError(
                    f"lrcos takes at most {MAX_LRCOS_PAIRS:,} pairs a relation, but {relation.name!r} in "
                    f"{self.questions.name} has {size:,}. Give each relation its own section."
                )

        stop = self.size
        words = (
            np.arange(stop) if self.allowed.banned is None else np.flatnonzero(~self.allowed.banned[:stop])
        )

        def fit(relation: _Relation) -> Floats:
            size, examples = len(relation.sources), relation.examples
            noise = words[np.random.default_rng(self.protocol.seed).integers(len(words), size=size)]
            samples = self.store.rows(np.concatenate((relation.targets, relation.sources, noise)))
            included = np.hstack((examples, examples, np.ones_like(examples)))
            return np.column_stack(fit_logistic(samples, np.arange(3 * size) < size, included)).astype(
                np.float32
            )

        fits = np.concatenate(single_threaded_blas(run_tasks)(fit, relations, self.how.threads))
        normals = np.empty((len(fits), self.store.dimensions), np.float32)
        weights = np.column_stack((normalize(fits[:, :-1], normals), fits[:, -1]))
        cues, cue_of = np.unique(
            np.concatenate([relation.cues for relation in relations]), return_inverse=True
        )
        terms = np.column_stack((np.arange(len(fits)), len(fits) + cue_of))
        return Queries(np.concatenate((normals, self.store.rows(cues))), terms, weights, Formula.LOGISTIC)


def earliest_rows(rows: Ints, spellings: Ragged, size: int) -> Ints:
    """For each of `size` rows, the earliest row of the test word that it spells, or -1."""
    earliest = np.full(size, -1)
    earliest[spellings.values] = rows[spellings.owners]
    return earliest


def _by_section(sections: Ints, count: int) -> list[Ints]:
    order = np.argsort(sections, kind="stable")
    return np.split(order, np.bincount(sections, minlength=count).cumsum()[:-1])


def _take(hits: Hits, queries: Ints) -> Hits:
    """The hits of the given queries. -1 stands for a query without any."""
    offsets = np.append(hits.rows.offsets, len(hits.scores))
    places = Ragged(offsets, np.arange(len(hits.scores))).take(
        np.where(queries < 0, len(offsets) - 2, queries)
    )
    return Hits(Ragged(places.offsets, hits.rows.values[places.values]), hits.scores[places.values])
