"""The kinds of question that are asked in words, each turned into batches of rows."""

from math import isfinite
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError
from vecsearch.index.inputs import as_list, as_words
from vecsearch.index.lookup import Lookup
from vecsearch.index.neighbours import Spelling
from vecsearch.index.rows import Batch, Questions, refuse_cancelled
from vecsearch.runtime.arrays import Floats, Ints, Ragged
from vecsearch.search.request import CANCELLED, Formula, Queries
from vecsearch.store.embeddings import Embeddings

ANALOGY_METHODS = {"3cosadd": Formula.SUM, "3cosmul": Formula.PRODUCT}

_SIGNS = np.array((1, 1, -1), np.float32)


class Asking(NamedTuple):
    """How words become queries."""

    embeddings: Embeddings
    skip: bool
    as_units: bool

    def words(self, words: list[str]) -> Questions:
        lookup = Lookup(self.embeddings, words, self.skip)

        def batch(places: Ints) -> tuple[Queries, Ragged]:
            return Queries(lookup.vectors(places, self.as_units)), lookup.own_rows(places)

        def spell() -> list[Spelling]:
            return [
                word if usable else None for word, usable in zip(lookup.spelled(), lookup.usable, strict=True)
            ]

        return Questions(lookup.usable, batch, spell)

    def triples(self, triples: Any, formula: Formula) -> Questions:
        """a is to b as c is to ?"""
        triples = as_list("triples", triples)
        if len(triples) == 3 and all(isinstance(word, str) for word in triples):
            triples = [triples]
        lines = [line if isinstance(line, tuple) else as_list("A triple", line) for line in triples]
        for place, line in enumerate(lines):
            if len(line) != 3:
                raise InputError(f"analogy takes a list of (a, b, c), but item {place} is {line!r:.80}")
        numbers: dict[str, int] = {}
        words = as_words("The words of the triples", [word for line in lines for word in line])
        abc = np.array([numbers.setdefault(word, len(numbers)) for word in words], np.int64).reshape(-1, 3)
        lookup = Lookup(self.embeddings, list(numbers), self.skip)
        spellings = lookup.vocabulary.spellings(lookup.words)

        def batch(places: Ints) -> tuple[Queries, Ragged]:
            bca = abc[places][:, (1, 2, 0)]
            if self.as_units:
                queries = Queries.of_rows(lookup.unit, np.ascontiguousarray(bca), _SIGNS, formula)
            else:
                vectors, starts = lookup.vectors(bca.ravel(), False), np.arange(0, bca.size, 3)
                queries = weighted_sums(vectors, np.tile(_SIGNS, len(bca)), starts, places, False)
            return queries, spellings.take(bca)

        return _of_terms(lookup, Ragged.from_matrix(abc), batch)

    def sums(self, positive: Any, negative: Any) -> Questions:
        """Weighted sums of words."""
        adding = as_list("positive", positive)
        taking = [()] * len(adding) if negative is None else as_list("negative", negative)
        if len(taking) != len(adding):
            raise InputError(
                f"positive holds {len(adding)} queries but negative {len(taking)}: give one list a query in each"
            )
        sums = [
            _signed(plus, 1, i) + _signed(minus, -1, i)
            for i, (plus, minus) in enumerate(zip(adding, taking, strict=True))
        ]
        if not all(sums):
            raise InputError(f"Query {sums.index([])} has no words")
        lookup = Lookup(self.embeddings, [word for terms in sums for word, _ in terms], self.skip)
        weights = np.array([weight for terms in sums for _, weight in terms])
        terms = Ragged.from_lengths(list(map(len, sums)), np.arange(len(weights)))

        def batch(places: Ints) -> tuple[Queries, Ragged]:
            offsets, words = terms.take(places)
            own, vectors = lookup.own_rows(words), lookup.vectors(words, self.as_units)
            queries = weighted_sums(vectors, weights[words], offsets[:-1], places, self.as_units)
            return queries, Ragged(own.offsets[offsets], own.values)

        return _of_terms(lookup, terms, batch)


def _of_terms(lookup: Lookup, terms: Ragged, batch: Batch) -> Questions:
    """Questions that each have several of the looked-up words."""
    usable = np.bincount(terms.owners, ~lookup.usable[terms.values], len(terms.lengths)) == 0

    def spell() -> list[Spelling]:
        spelled, words, ends = lookup.spelled(), terms.values.tolist(), terms.offsets.tolist()
        return [
            tuple(spelled[word] for word in words[ends[i] : ends[i + 1]]) if ok else None
            for i, ok in enumerate(usable)
        ]

    return Questions(usable, batch, spell)


def weighted_sums(
    vectors: npt.ArrayLike, weights: npt.ArrayLike, starts: Ints, places: Ints, as_units: bool
) -> Queries:
    """One query for each run of terms from `starts` on. Errors name their `places`. In float64, no square overflows."""
    terms = np.array(vectors, np.float64)
    terms *= np.asarray(weights)[:, None]
    sums = np.add.reduceat(terms, starts)
    squares = np.vecdot(sums, sums)
    has_direction = squares > CANCELLED**2 * np.add.reduceat(np.vecdot(terms, terms), starts)
    if not has_direction.all():
        if not np.isfinite(squares).all():
            raise InputError("The query holds NaN or infinity")
        refuse_cancelled(places, has_direction)
    queries: Floats = (sums / np.sqrt(squares)[:, None] if as_units else sums).astype(np.float32)
    return Queries(queries)


def weighted_term(item: Any, kinds: tuple[type, ...], expected: str) -> tuple[Any, float | None]:
    """A term of one of these kinds, or a pair of that and a weight, as (term, its weight if it has one)."""
    if isinstance(item, kinds):
        return item, None
    match item:
        case (term, Real() as weight) if isinstance(term, kinds) and isfinite(weight):
            return term, float(weight)
    raise InputError(f"Each term must be {expected}, or a pair of that and a weight, not {item!r:.60}")


def _signed(terms: Any, sign: int, query: int) -> list[tuple[str, float]]:
    """One query's words, (word, weight) pairs or {word: weight}, as pairs with the weights times `sign`."""
    if isinstance(terms, str):
        raise InputError(f"Each query is a list of words, but query {query} is the string {terms!r:.60}")
    items = terms.items() if isinstance(terms, dict) else as_list(f"Query {query}", terms)
    pairs = (weighted_term(item, (str,), f"a word in query {query}") for item in items)
    return [(word, sign * (1 if weight is None else weight)) for word, weight in pairs]
