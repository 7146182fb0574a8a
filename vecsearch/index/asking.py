"""The kinds of question that an index answers, each turned into batches of rows for the engines."""

from collections.abc import Callable
from math import isfinite
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError
from vecsearch.index.lookup import Lookup, as_list, as_matrix, as_words, unit_queries
from vecsearch.index.neighbours import Spelling
from vecsearch.runtime.arrays import Floats, Ints, Mask, Ragged, distinct_rows
from vecsearch.search.request import CANCELLED, Formula, Queries
from vecsearch.store.embeddings import Embeddings

ANALOGY_METHODS = {"3cosadd": Formula.SUM, "3cosmul": Formula.PRODUCT}


class Batch(NamedTuple):
    queries: Queries
    lengths: Floats | None
    """The queries' original lengths, by which a dot product is scaled."""
    excluded: Ragged | None


class Questions(NamedTuple):
    """Questions of one kind. Only one batch at a time is turned into vectors."""

    usable: Mask
    batch: Callable[[Ints], Batch]
    """Makes the batch of the usable questions at these places, which are in order."""
    spell: Callable[[], list[Spelling]] | None = None


def refuse_cancelled(places: Ints, cancelled: Mask) -> None:
    if cancelled.any():
        raise InputError(f"The words of query {places[cancelled.argmax()]} cancel each other out")


def about_vectors(embeddings: Embeddings, vectors: npt.ArrayLike) -> Questions:
    matrix = as_matrix("the queries", vectors, embeddings.store.dimensions)

    def batch(places: Ints) -> Batch:
        unit, lengths = unit_queries(matrix[places[0] : places[-1] + 1], int(places[0]))
        return Batch(Queries(unit), lengths, None)

    return Questions(np.ones(len(matrix), np.bool_), batch)


def about_rows(embeddings: Embeddings, stop: int) -> Questions:
    """The neighbours of each of the first rows."""
    store = embeddings.store

    def batch(rows: Ints) -> Batch:
        return Batch(Queries(store.unit[rows]), store.norms[rows], Ragged.from_matrix(rows[:, None]))

    return Questions(store.norms[:stop] > 0, batch)


def about_words(embeddings: Embeddings, words: list[str], skip: bool) -> Questions:
    lookup = Lookup(embeddings, words, skip)

    def batch(places: Ints) -> Batch:
        rows = lookup.rows[places]
        own = Ragged.from_matrix(rows[:, None]) if rows.min() >= 0 else lookup.own_rows().take(places)
        return Batch(Queries(lookup.unit(places)), lookup.norms[places], own)

    def spell() -> list[Spelling]:
        return [
            word if usable else None for word, usable in zip(lookup.spelled(), lookup.usable, strict=True)
        ]

    return Questions(lookup.usable, batch, spell)


def about_triples(
    embeddings: Embeddings, triples: Any, formula: Formula, skip: bool, by_dot: bool
) -> Questions:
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
    lookup = Lookup(embeddings, list(numbers), skip)
    spellings = embeddings.names.spellings(lookup.words)
    usable = np.logical_and.reduce(lookup.usable[abc], axis=1)

    def batch(places: Ints) -> Batch:
        bca = abc[places][:, (1, 2, 0)]
        distinct, terms = distinct_rows(bca, len(lookup.words))
        weights = np.array((1, 1, -1), np.float32) * (
            lookup.norms[bca] if by_dot else np.ones(bca.shape, np.float32)
        )
        queries = Queries(lookup.unit(distinct), np.ascontiguousarray(terms), weights, formula)
        if not by_dot:
            return Batch(queries, None, spellings.take(bca))
        unit, lengths = queries.summed()
        refuse_cancelled(places, lengths == 0)
        return Batch(Queries(unit), lengths, spellings.take(bca))

    def spell() -> list[Spelling]:
        spelled = lookup.spelled()
        return [
            tuple(spelled[i] for i in line) if ok else None
            for line, ok in zip(abc.tolist(), usable, strict=True)
        ]

    return Questions(usable, batch, spell)


def about_sums(embeddings: Embeddings, positive: Any, negative: Any, skip: bool, by_dot: bool) -> Questions:
    """Weighted sums of words."""
    adding = as_list("positive", positive)
    taking = [()] * len(adding) if negative is None else as_list("negative", negative)
    if len(taking) != len(adding):
        raise InputError(
            f"positive holds {len(adding)} queries but negative {len(taking)}: give one list a query in each"
        )
    sums = [
        _weighted(plus, 1, i) + _weighted(minus, -1, i)
        for i, (plus, minus) in enumerate(zip(adding, taking, strict=True))
    ]
    if not all(sums):
        raise InputError(f"Query {sums.index([])} has no words")
    lookup = Lookup(embeddings, [word for terms in sums for word, _ in terms], skip)
    weights = np.array([weight for terms in sums for _, weight in terms], np.float32)
    if by_dot:
        weights *= lookup.norms
    terms = Ragged.from_lengths(list(map(len, sums)), np.arange(len(weights)))
    usable = np.bincount(terms.owners, ~lookup.usable, len(sums)) == 0
    own_rows = lookup.own_rows()

    def batch(places: Ints) -> Batch:
        some = terms.take(places)
        vectors = np.add.reduceat(lookup.unit(some.values) * weights[some.values, None], some.offsets[:-1])
        cancelled = np.linalg.norm(vectors.astype(np.float64), axis=1) <= CANCELLED * np.add.reduceat(
            np.abs(weights[some.values]), some.offsets[:-1]
        )
        refuse_cancelled(places, cancelled)
        unit, lengths = unit_queries(vectors, int(places[0]))
        rows = own_rows.take(some.values)
        return Batch(Queries(unit), lengths, Ragged(rows.offsets[some.offsets], rows.values))

    def spell() -> list[Spelling]:
        spelled, ends = lookup.spelled(), terms.offsets.tolist()
        return [tuple(spelled[ends[i] : ends[i + 1]]) if ok else None for i, ok in enumerate(usable)]

    return Questions(usable, batch, spell)


def _weighted(terms: Any, sign: int, query: int) -> list[tuple[str, float]]:
    """One query's words, (word, weight) pairs or {word: weight}, as pairs with the weights times `sign`."""
    if isinstance(terms, str):
        raise InputError(f"Each query is a list of words, but query {query} is the string {terms!r:.60}")
    pairs = []
    for term in terms.items() if isinstance(terms, dict) else as_list(f"Query {query}", terms):
        match term:
            case str():
                pairs.append((term, float(sign)))
            case (str(word), Real() as weight) if isfinite(weight):
                pairs.append((word, sign * float(weight)))
            case _:
                raise InputError(
                    f"Query {query} holds {term!r:.60}, which is neither a word nor (word, weight)"
                )
    return pairs
