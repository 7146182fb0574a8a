"""gensim's calls, with its arguments and results. docs/gensim.md lists where they differ on purpose."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import isfinite, sqrt
from numbers import Real
from types import MappingProxyType
from typing import Any, Self, TypeAlias

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError, MissingPackageError, UnknownWordError, whole_number
from vecsearch.index.lookup import as_list, as_matrix, unit_queries, unknown_word
from vecsearch.runtime.arrays import Floats, Ragged
from vecsearch.runtime.caching import cached_property
from vecsearch.runtime.parallel import thread_count
from vecsearch.search.job import Job, pair_cosines
from vecsearch.search.request import CANCELLED, Formula, Hits, Queries, Selection
from vecsearch.store.embeddings import Embeddings
from vecsearch.store.segment import Store
from vecsearch.store.vocabulary import Vocabulary

log = logging.getLogger(__name__)

Key: TypeAlias = str | int | np.integer[Any]
"""A word, or the number of its row."""
Term: TypeAlias = Key | npt.NDArray[Any]
Terms: TypeAlias = Term | Iterable[Term | tuple[Term, float]] | None

_FIRST = np.zeros(1, np.int64)
_WHOLE_TYPES = (int, np.integer)
_KEY_TYPES = (str, *_WHOLE_TYPES)
_TERM_TYPES = (*_KEY_TYPES, np.ndarray)


class EmptyListError(InputError, ZeroDivisionError):
    """`n_similarity` has no words to average. gensim raises ZeroDivisionError."""


class GensimCalls(ABC):
    """The part of `Index` that stands in for gensim's `KeyedVectors`. Only exact spellings match."""

    _embeddings: Embeddings
    _store: Store

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return self._embeddings.names

    @classmethod
    @abstractmethod
    def _of(cls, embeddings: Embeddings, threads: int | None = None) -> Self: ...

    @abstractmethod
    def _run(self, queries: Queries, selection: Selection, engine: str = "auto") -> Hits: ...

    @classmethod
    def from_gensim(cls, vectors: Any, *, threads: int | None = None) -> Self:
        """An index with a copy of a gensim model's, or `KeyedVectors`', words and vectors."""
        from vecsearch.formats.gensim_models import convert

        return cls._of(convert(vectors, threads=thread_count(threads)), threads)

    def to_gensim(self) -> Any:
        """A `KeyedVectors` with a copy of the vectors at their original lengths, and any word counts."""
        vectors = keyed_vectors(self._vocabulary.words, self._store.unit * self._store.norms[:, None])
        self._store.guard.check()
        if self._embeddings.counts is not None:
            vectors.expandos["count"] = np.array(self._embeddings.counts)
        return vectors

    def to_faiss(self) -> Any:
        """A FAISS `IndexFlatIP` with its own copy of the unit vectors. Its ids are our rows."""
        index = flat_index(self._store.unit)
        self._store.guard.check()
        return index

    @property
    def vector_size(self) -> int:
        return self._store.dimensions

    @property
    def index_to_key(self) -> Sequence[str]:
        return self._vocabulary.words

    @cached_property
    def key_to_index(self) -> Mapping[str, int]:
        return MappingProxyType({word: row for row, word in enumerate(self._vocabulary.words)})

    def __iter__(self) -> Iterator[str]:
        return iter(self._vocabulary.words)

    def __contains__(self, key: object) -> bool:
        """Whether `index[key]` has a vector to give, which with fastText's subwords it has for any word."""
        return self._row(key) >= 0 or (isinstance(key, str) and self._embeddings.subwords is not None)

    def __getitem__(self, keys: Key | Iterable[Key]) -> Floats:
        """A word's vector at its original length, or a matrix for a list of words."""
        if isinstance(keys, _KEY_TYPES):
            return self.get_vector(keys)
        vectors = [self.get_vector(key) for key in as_list("The words", keys)]
        return np.array(vectors, np.float32).reshape(-1, self._store.dimensions)

    def get_vector(self, key: Key, norm: bool = False) -> Floats:
        """A word's vector: at its original length, or with `norm` at unit length."""
        row, store = self._row(key), self._store
        if row < 0:
            row, store = 0, self._composed(key)
        vector: Floats = store.rows(row) if norm else store.rows(row) * store.norms[row]
        return vector

    def most_similar(
        self,
        positive: Terms = None,
        negative: Terms = None,
        topn: int | None = 10,
        clip_start: int = 0,
        clip_end: int | None = None,
        restrict_vocab: int | None = None,
        indexer: Any = None,
    ) -> Any:
        """The `topn` (word, cosine) pairs nearest to a sum of words, vectors and (either, weight) pairs.

        With `topn=None`, an array of every candidate's cosine. `indexer` is the name of one of our
        engines, such as "hnsw", or one of gensim's indexers.
        """
        vectors, weights, own = self._terms(positive, negative)
        query = vectors[0][None] if own and weights == [1] else _unit_sum(vectors, weights)
        if restrict_vocab:
            clip_start, clip_end = 0, restrict_vocab
        elif isinstance(clip_end, _WHOLE_TYPES) and -len(self._store) < clip_end < 0:
            clip_end += len(self._store)
        if indexer is None or isinstance(indexer, str):
            return self._ranked(Queries(query), own, topn, clip_start, clip_end, indexer or "auto")
        if not hasattr(indexer, "most_similar"):
            raise InputError(
                f"indexer must be an engine's name or one of gensim's indexers, not {indexer!r:.60}"
            )
        if topn is None:
            return self._ranked(Queries(query), own, topn, clip_start, clip_end)
        return indexer.most_similar(query[0], topn)

    def most_similar_cosmul(
        self,
        positive: Terms = None,
        negative: Terms = None,
        topn: int | None = 10,
        restrict_vocab: int | None = None,
    ) -> Any:
        """`most_similar` by Levy and Goldberg's 3CosMul. It takes no weights."""
        vectors, signs, own = self._terms(positive, negative, weighted=False)
        if signs[0] < 0:
            raise InputError("most_similar_cosmul needs at least one positive word")
        basis = np.array(vectors) if len(own) == len(vectors) else unit_queries(np.array(vectors))[0]
        queries = Queries(basis, np.arange(len(basis))[None], np.array([signs], np.float32), Formula.PRODUCT)
        return self._ranked(queries, own, topn, 0, restrict_vocab)

    def similar_by_word(self, word: Key, topn: int | None = 10, restrict_vocab: int | None = None) -> Any:
        return self.most_similar([word], None, topn, restrict_vocab=restrict_vocab)

    def similar_by_key(self, key: Key, topn: int | None = 10, restrict_vocab: int | None = None) -> Any:
        return self.similar_by_word(key, topn, restrict_vocab)

    def similar_by_vector(
        self, vector: npt.ArrayLike, topn: int | None = 10, restrict_vocab: int | None = None
    ) -> Any:
        return self.most_similar([self._as_vector(vector)], None, topn, restrict_vocab=restrict_vocab)

    def similarity(self, w1: Key, w2: Key) -> np.float32:
        """The cosine between two words, to the bit as a search scores it."""
        left, right = (self.get_vector(word, norm=True)[None] for word in (w1, w2))
        cosine: np.float32 = pair_cosines(left, _FIRST, right, _FIRST)[0]
        return cosine

    def distance(self, w1: Key, w2: Key) -> np.float32:
        return 1 - self.similarity(w1, w2)

    def n_similarity(self, ws1: Iterable[Term], ws2: Iterable[Term]) -> np.float32:
        """The cosine between the means of two lists of words. Unknown words are left out."""
        sums = np.zeros(self._store.dimensions), np.zeros(self._store.dimensions)
        for total, terms in zip(sums, (as_list("ws1", ws1), as_list("ws2", ws2)), strict=True):
            if not terms:
                raise EmptyListError("n_similarity needs at least one word in each list")
            for term in terms:
                if isinstance(term, np.ndarray):
                    total += self._as_vector(term)
                elif term in self:
                    total += self.get_vector(term)
        lengths = sqrt(sums[0].dot(sums[0]) * sums[1].dot(sums[1]))
        if not isfinite(lengths):
            raise InputError("A vector given to n_similarity holds NaN or infinity")
        return np.float32(lengths and sums[0].dot(sums[1]) / lengths)

    def doesnt_match(self, words: Iterable[str]) -> str:
        """The word that is furthest from the mean of all. Unknown words are left out, with a warning."""
        listed = as_list("words", words)
        known: list[str] = [word for word in listed if word in self]
        if not known:
            raise InputError(f"doesnt_match needs a word that is in the vocabulary, but got {listed!r:.200}")
        if len(known) < len(listed):
            log.warning("Left out, as they have no vector: %s", [word for word in listed if word not in self])
        unit = np.array([self.get_vector(word, norm=True) for word in known])
        centrality = (unit @ unit.sum(axis=0)).tolist()
        return min(zip(centrality, known, strict=True))[1]

    def _row(self, key: object) -> int:
        if isinstance(key, str):
            return self._vocabulary.row(key)
        if (
            self._embeddings.integer_keys
            and isinstance(key, _KEY_TYPES)
            and (row := self._vocabulary.row(str(key))) >= 0
        ):
            return row
        return int(key) if isinstance(key, _KEY_TYPES) and 0 <= int(key) < len(self._store) else -1

    def _composed(self, key: object) -> Store:
        """The vector of a word outside the vocabulary, from its subwords."""
        if not isinstance(key, str):
            raise UnknownWordError(
                f"{key!r:.60} is neither a word nor a row from 0 to {len(self._store) - 1:,}"
            )
        if self._embeddings.subwords is None:
            raise unknown_word(self._vocabulary, key)
        return Store.from_vectors(self._embeddings.subwords.vectors([key]))

    def _as_vector(self, vector: npt.ArrayLike) -> npt.NDArray[Any]:
        if type(vector) is np.ndarray and vector.dtype == np.float32 and vector.shape == (self.vector_size,):
            return vector
        matrix = as_matrix("the query", vector, self._store.dimensions)
        if len(matrix) != 1:
            raise InputError(f"Expected one vector, not {len(matrix)}. `search` takes a matrix of queries.")
        line: npt.NDArray[Any] = matrix[0]
        return line

    def _terms(
        self, positive: Terms, negative: Terms, weighted: bool = True
    ) -> tuple[list[npt.NDArray[Any]], list[float], list[int]]:
        """Each term's vector (a word's at unit length) and weight, and the rows of the words among them."""
        vectors, weights, own = [], [], []
        for sign, terms in ((1.0, positive), (-1.0, negative)):
            for item in _listed(terms):
                term, weight = (item, sign) if isinstance(item, _TERM_TYPES) else _pair(item, weighted)
                weights.append(weight)
                if isinstance(term, np.ndarray):
                    vectors.append(self._as_vector(term))
                elif (row := self._row(term)) < 0:
                    vectors.append(self._composed(term).unit[0])
                elif self._store.zero_rows is None or self._store.norms[row]:
                    vectors.append(self._store.rows(row))
                    own.append(row)
                else:
                    raise InputError(f"The vector of {term!r} is all zeros, so it has no neighbours")
        if not vectors:
            raise InputError("Give at least one word or vector, as positive or negative")
        return vectors, weights, own

    def _ranked(
        self, query: Queries, own: list[int], topn: Any, start: int, stop: int | None, engine: str = "auto"
    ) -> Any:
        """gensim's result for one query, among rows `start` to `stop`."""
        size, banned = len(self._store), None
        stop = min(whole_number("restrict_vocab or clip_end", stop), size) if stop else size
        if start:
            start = min(whole_number("clip_start", start, 0), stop)
            banned = np.arange(size) < start
        if topn is None:
            scores = Job(self._store, query, Selection(None, None, stop)).score_all(start, stop)[:, 0]
            self._store.guard.check()
            return scores
        if isinstance(topn, _WHOLE_TYPES) and topn < 1:
            return []
        excluded = Ragged(np.array((0, len(own))), np.array(own)) if own else None
        hits = self._run(query, Selection(whole_number("topn", topn), None, stop, banned, excluded), engine)
        return list(zip(self._vocabulary.take(hits.rows.values), hits.scores.tolist(), strict=True))


def _unit_sum(vectors: list[npt.NDArray[Any]], weights: list[float]) -> Floats:
    """The weighted sum at unit length, as a matrix of one row. In float64, no square overflows."""
    terms = np.array(vectors, np.float64)
    terms *= np.array(weights)[:, None]
    total = np.add.reduce(terms)
    length = sqrt(total.dot(total))
    if length <= CANCELLED * sqrt(np.vdot(terms, terms)) and isfinite(length):
        raise InputError("The query is all zeros, or its terms cancel out, so it has no neighbours")
    if not isfinite(length):
        raise InputError("The query holds NaN or infinity")
    unit: Floats = (total / length).astype(np.float32)[None]
    return unit


def _listed(terms: Any) -> Sequence[Any]:
    if type(terms) is list:
        return terms
    if terms is None:
        return ()
    if isinstance(terms, _KEY_TYPES) or (isinstance(terms, np.ndarray) and terms.ndim == 1):
        return (terms,)
    return as_list("positive and negative", terms)


def _pair(item: Any, weighted: bool) -> tuple[Any, float]:
    """A (term, weight) pair. As in gensim, the weight is not negated for standing among the negatives."""
    match item:
        case (term, Real() as weight) if weighted and isinstance(term, _TERM_TYPES) and isfinite(weight):
            return term, float(weight)
    expected = "a word, a NumPy vector or a pair of either and a weight" if weighted else "a word or a vector"
    raise InputError(f"Each term must be {expected}, not {item!r:.60}")


def keyed_vectors(words: Iterable[str], matrix: Floats) -> Any:
    """gensim's `KeyedVectors` over `matrix` itself."""
    try:
        from gensim.models import KeyedVectors
    except ImportError:
        raise MissingPackageError("to_gensim", "gensim") from None

    vectors = KeyedVectors(matrix.shape[1])
    vectors.index_to_key = list(words)
    vectors.key_to_index = {word: row for row, word in enumerate(vectors.index_to_key)}
    vectors.vectors = matrix
    return vectors


def flat_index(matrix: Floats) -> Any:
    """A FAISS `IndexFlatIP` with a copy of `matrix`."""
    import faiss

    index = faiss.IndexFlatIP(matrix.shape[1])
    index.add(matrix)
    return index
