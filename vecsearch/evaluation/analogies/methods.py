"""The analogy methods, each as one batch of queries for the search engine."""

import logging
from typing import NamedTuple

import numpy as np

from vecsearch.errors import InputError
from vecsearch.evaluation.analogies.classifier import fit_logistic
from vecsearch.evaluation.analogies.protocol import Protocol
from vecsearch.evaluation.matching import Matches
from vecsearch.evaluation.readers.questions import UNNAMED, AnalogySet
from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.runtime.blas import single_threaded_blas
from vecsearch.runtime.parallel import run_tasks, spans
from vecsearch.search.request import Filter, Formula, How, Queries, Request
from vecsearch.search.result import Hits
from vecsearch.search.searching import search
from vecsearch.store.embeddings import Embeddings
from vecsearch.store.segment import normalize

log = logging.getLogger(__name__)

MAX_LRCOS_PAIRS = 1000
_TERMS_AT_ONCE = 256

_SIGNS = {"3cosadd": (-1, 1, 1), "3cosmul": (-1, 1, 1), "reversed": (1, -1, 1)}


class _Relation(NamedTuple):
    """A section's distinct known pairs, as rows in order, and the distinct `cues` (c) that it asks about."""

    name: str
    sources: Ints
    targets: Ints
    cues: Ints


class Solver:
    """Finds the best rows for questions whose words all have `matches`."""

    def __init__(self, embeddings: Embeddings, matches: Matches, protocol: Protocol, how: How) -> None:
        self.store, self.allowed = embeddings.store, Filter(matches.stop, embeddings.names.pieces)
        self.matches, self.protocol, self.how = matches, protocol, how

    def solve(self, questions: AnalogySet, asked: Ints) -> Hits:
        method, words = self.protocol.method, questions.inputs[asked]
        abc = self.matches.rows[words]
        if method in _SIGNS:
            formula = Formula.PRODUCT if method == "3cosmul" else Formula.SUM
            signs = np.array(_SIGNS[method], np.float32)
            return self._each(Queries.of_rows(self.store.rows, abc, signs, formula), words)
        if method == "pair-direction":
            return self._pair_direction(abc, words)
        if method == "only-c":
            cues, query_of = np.unique(abc[:, 2], return_inverse=True)
            return self._shared(Queries(self.store.rows(cues)), query_of, words)
        relations, query_of = self._relations(questions, asked)
        if not relations:
            return Hits.none(len(abc))
        queries = self._average_offsets(relations) if method == "3cosavg" else self._classifiers(relations)
        usable = query_of >= 0
        return self._shared(queries, query_of[usable], words[usable]).spread(usable)

    def _each(self, queries: Queries, words: Ints) -> Hits:
        """Search one query a question."""
        inputs = None if self.protocol.keep_inputs else self.matches.spellings.take(words)
        return search(
            self.store, Request(queries, self.protocol.k, self.allowed.leaving_out(inputs)), self.how
        )

    def _shared(self, queries: Queries, query_of: Ints, words: Ints) -> Hits:
        """Search queries that serve many questions, deep enough for each question to drop its own inputs."""
        k, dropped = self.protocol.k, words[:, :0] if self.protocol.keep_inputs else words
        spare = int(self.matches.spellings.lengths[dropped].sum(axis=1).max())
        hits = search(self.store, Request(queries, k + spare, self.allowed), self.how).take(query_of)
        inputs = self.matches.rows[dropped.T].repeat(hits.rows.lengths, axis=1)
        hits = hits.only((self.matches.earliest(hits.rows.values) != inputs).all(axis=0))
        return hits.only(np.arange(len(hits.scores)) - hits.rows.offsets[hits.rows.owners] < k)

    def _distinct_pairs(self, pairs: Ints) -> tuple[Ints, Ints, Ints]:
        """The first and the second rows of the distinct pairs, in order, and each pair's place among them."""
        keys, places = np.unique(pairs[:, 0] * self.matches.stop + pairs[:, 1], return_inverse=True)
        return *np.divmod(keys, self.matches.stop), places

    def _with_cues(self, directions: Floats, direction_of: Ints, cues: Ints) -> tuple[Floats, Ints]:
        """The basis and the terms of queries that each combine one of `directions` with a row."""
        distinct, cue_of = np.unique(cues, return_inverse=True)
        basis = np.concatenate((directions, self.store.rows(distinct)))
        return basis, np.column_stack((direction_of, len(directions) + cue_of))

    def _pair_direction(self, abc: Ints, words: Ints) -> Hits:
        a, b, pair_of = self._distinct_pairs(abc)
        offsets = self.store.rows(b) - self.store.rows(a)
        usable = (normalize(offsets, offsets) > 0)[pair_of]  # Equal vectors have no direction between them.
        basis, terms = self._with_cues(offsets, pair_of[usable], abc[usable, 2])
        weights = np.zeros(terms.shape, np.float32)
        for start, stop in spans(len(terms), _TERMS_AT_ONCE):
            weights[start:stop, 0] = np.vecdot(*basis[terms[start:stop].T])
        return self._each(Queries(basis, terms, weights, Formula.DIRECTION), words[usable]).spread(usable)

    def _relations(self, questions: AnalogySet, asked: Ints) -> tuple[list[_Relation], Ints]:
        """Also each asked question's place among all their cues, or -1 if it has no pair to learn from."""
        names, method = questions.section_names, self.protocol.method
        if names == [UNNAMED]:
            log.warning("%s has no sections, so %s takes it as one relation.", questions.name, method)
        by_section = np.split(questions.sections.argsort(), np.bincount(questions.sections).cumsum()[:-1])
        is_asked = np.isin(np.arange(len(questions)), asked)
        relations, query_of, first = [], np.full(len(questions), -1), 0
        for name, members in zip(names, by_section, strict=True):
            pairs = self.matches.rows[questions.quads[members]].reshape(-1, 2)
            sources, targets, _ = self._distinct_pairs(pairs[(pairs >= 0).all(axis=1)])
            cues = pairs[1::2, 0]
            has_examples = (sources.min(initial=self.matches.stop) < cues) | (sources.max(initial=-1) > cues)
            usable = is_asked[members] & has_examples
            if usable.any():
                distinct, cue_of = np.unique(cues[usable], return_inverse=True)
                relations.append(_Relation(f"{name!r} in {questions.name}", sources, targets, distinct))
                query_of[members[usable]], first = first + cue_of, first + len(distinct)
        return relations, query_of[asked]

    def _average_offsets(self, relations: list[_Relation]) -> Queries:
        """c plus the mean of target - source."""
        parts = []
        for _, sources, targets, cues in relations:
            offsets = self.store.rows(targets).astype(np.float64) - self.store.rows(sources)
            sums = np.concatenate((np.zeros_like(offsets[:1]), offsets.cumsum(axis=0)))
            start, stop = (
                sources.searchsorted(cues),
                sources.searchsorted(cues, "right"),
            )  # A cue's own pairs.
            others = (sums[-1] - sums[stop] + sums[start]) / (len(offsets) - (stop - start))[:, None]
            parts.append(self.store.rows(cues) + others)
        vectors = np.concatenate(parts, dtype=np.float32)
        normalize(vectors, vectors)
        return Queries(vectors)

    def _classifiers(self, relations: list[_Relation]) -> Queries:
        """The chance of being a target and not a source or a random word, times the cosine with c."""
        for name, sources, _, cues in relations:
            if (size := max(len(sources), len(cues))) > MAX_LRCOS_PAIRS:
                raise InputError(
                    f"lrcos takes at most {MAX_LRCOS_PAIRS:,} pairs a relation, but {name} has {size:,}. "
                    "Give each relation its own section."
                )
        stop, pieces = self.matches.stop, self.allowed.banned
        words = np.arange(stop) if pieces is None else np.flatnonzero(~pieces[:stop])

        def fit(relation: _Relation) -> Floats:
            _, sources, targets, cues = relation
            noise = np.random.default_rng(self.protocol.seed).choice(words, len(sources))
            samples = self.store.rows(np.concatenate((targets, sources, noise)))
            examples = cues[:, None] != sources  # No pair that starts with the cue is learned from.
            included = np.hstack((examples, examples, np.ones_like(examples)))
            return fit_logistic(samples, np.arange(len(samples)) < len(targets), included)

        fits = np.concatenate(single_threaded_blas(run_tasks)(fit, relations, self.how.threads))
        normals = np.empty_like(fits[:, :-1], order="C")
        weights = np.column_stack((normalize(fits[:, :-1], normals), fits[:, -1]))
        cues = np.concatenate([relation.cues for relation in relations])
        return Queries(*self._with_cues(normals, np.arange(len(fits)), cues), weights, Formula.LOGISTIC)
