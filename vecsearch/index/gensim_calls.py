"""gensim's calls, with its arguments and results. docs/gensim.md lists where they differ on purpose."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import isfinite, sqrt
from typing import Any, Self, TypeAlias

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError, MissingPackageError, UnknownWordError, whole_number
from vecsearch.index.asking import weighted_sums, weighted_term
from vecsearch.index.held import Held
from vecsearch.index.inputs import as_list, as_matrix, checked_queries
from vecsearch.index.lookup import unknown_word
from vecsearch.index.rows import RowIndex
from vecsearch.runtime.arrays import Floats, Ragged
from vecsearch.runtime.checking import ALL
from vecsearch.runtime.parallel import thread_count
from vecsearch.search.metrics import pair_cosines
from vecsearch.search.request import Filter, Formula, How, Queries, Request
from vecsearch.search.searching import every_score, search
from vecsearch.store.embeddings import Embeddings
from vecsearch.store.segment import Segment
from vecsearch.store.snapshot import Store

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


class GensimCalls:
    """The part of `Index` that stands in for gensim's `KeyedVectors`. Only exact spellings match."""

    _held: Held
    _threads: int | None

    @classmethod
    def _of(cls, embeddings: Embeddings, threads: int | None = None) -> Self:
        thread_count(threads)
        index = cls.__new__(cls)
        index.__setstate__((embeddings, threads))
        return index

    def __setstate__(self, state: tuple[Embeddings, int | None]) -> None:
        self._held, self._threads = Held(state[0]), state[1]

    @property
    def _embeddings(self) -> Embeddings:
        return self._held.now()

    def _state(self) -> tuple[Embeddings, RowIndex]:
        embeddings = self._embeddings
        return embeddings, RowIndex(embeddings.store, self._threads)

    @classmethod
    def from_gensim(cls, vectors: Any, *, threads: int | None = None) -> Self:
        """An index with a copy of a gensim model's, or `KeyedVectors`', words and vectors."""
        from vecsearch.formats.gensim_models import convert

        return cls._of(convert(vectors, threads=thread_count(threads)), threads)

    def to_gensim(self) -> Any:
        """A `KeyedVectors` with a copy of the vectors at their original lengths, and any word counts."""
        embeddings = self._embeddings
        vectors = keyed_vectors(embeddings.names.words, embeddings.store.originals(ALL))
        if embeddings.counts is not None:
            vectors.expandos["count"] = np.array(embeddings.counts)
        return vectors

    def to_faiss(self) -> Any:
        """A FAISS `IndexFlatIP` with its own copy of the unit vectors. Its ids are our rows."""
        index = flat_index(self._embeddings.store.unit)
        self._embeddings.store.check()
        return index

    @property
    def vector_size(self) -> int:
        return self._held.dimensions

    @property
    def index_to_key(self) -> Sequence[str]:
        return self._embeddings.names.words

    @property
    def key_to_index(self) -> Mapping[str, int]:
        """It cannot be changed. Its copies are plain dictionaries."""
        return self._embeddings.names.word_rows

    def __iter__(self) -> Iterator[str]:
        return iter(self._embeddings.names.words)

    def __contains__(self, key: object) -> bool:
        """Whether `index[key]` has a vector to give, which with fastText's subwords it has for any word."""
        return key in self._held if isinstance(key, str) else _row(self._embeddings, key) >= 0

    def __getitem__(self, keys: Key | Iterable[Key]) -> Floats:
        """A word's vector at its original length, or a matrix for a list of words."""
        if isinstance(keys, _KEY_TYPES):
            return self.get_vector(keys)
        vectors = [self.get_vector(key) for key in as_list("The words", keys)]
        return np.array(vectors, np.float32).reshape(-1, self._embeddings.store.dimensions)

    def get_vector(self, key: Key, norm: bool = False) -> Floats:
        """A word's vector: at its original length, or with `norm` at unit length."""
        embeddings = self._embeddings
        row = _row(embeddings, key)
        row, store = (row, embeddings.store) if row >= 0 else (0, _composed(embeddings, key))
        return store.rows(row) if norm else store.originals(row)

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
        embeddings, rows = self._state()
        vectors, weights, own = _terms(embeddings, positive, negative)
        query = Queries(vectors[0][None])
        if not own or weights != [1]:
            query = weighted_sums(vectors, weights, _FIRST, _FIRST, as_units=True)
        if restrict_vocab:
            clip_start, clip_end = 0, restrict_vocab
        elif isinstance(clip_end, _WHOLE_TYPES) and -len(embeddings.store) < clip_end < 0:
            clip_end += len(embeddings.store)
        if not (indexer is None or isinstance(indexer, str)):
            if not hasattr(indexer, "most_similar"):
                raise InputError(
                    f"indexer must be an engine's name or one of gensim's indexers, not {indexer!r:.60}"
                )
            if topn is not None:
                return indexer.most_similar(query.basis[0], topn)
        how = rows.how(indexer if isinstance(indexer, str) else "auto")
        return _ranked(embeddings, query, own, topn, slice(clip_start, clip_end), how)

    def most_similar_cosmul(
        self,
        positive: Terms = None,
        negative: Terms = None,
        topn: int | None = 10,
        restrict_vocab: int | None = None,
    ) -> Any:
        """`most_similar` by Levy and Goldberg's 3CosMul. It takes no weights."""
        embeddings, rows = self._state()
        vectors, signs, own = _terms(embeddings, positive, negative, weighted=False)
        if signs[0] < 0:
            raise InputError("most_similar_cosmul needs at least one positive word")
        basis = np.array(vectors)
        if len(own) < len(vectors):
            basis = checked_queries(basis, np.arange(len(basis)), as_units=True)
        query = Queries(basis, np.arange(len(basis))[None], np.array([signs], np.float32), Formula.PRODUCT)
        return _ranked(embeddings, query, own, topn, slice(0, restrict_vocab), rows.how())

    def similar_by_word(self, word: Key, topn: int | None = 10, restrict_vocab: int | None = None) -> Any:
        return self.most_similar([word], None, topn, restrict_vocab=restrict_vocab)

    def similar_by_key(self, key: Key, topn: int | None = 10, restrict_vocab: int | None = None) -> Any:
        return self.similar_by_word(key, topn, restrict_vocab)

    def similar_by_vector(
        self, vector: npt.ArrayLike, topn: int | None = 10, restrict_vocab: int | None = None
    ) -> Any:
        return self.most_similar(
            [_as_vector(vector, self.vector_size)], None, topn, restrict_vocab=restrict_vocab
        )

    def similarity(self, w1: Key, w2: Key) -> np.float32:
        """The cosine between two words, to the bit as a search scores it."""
        left, right = (self.get_vector(word, norm=True)[None] for word in (w1, w2))
        cosine: np.float32 = pair_cosines(left, _FIRST, right, _FIRST)[0]
        return cosine

    def distance(self, w1: Key, w2: Key) -> np.float32:
        return 1 - self.similarity(w1, w2)

    def n_similarity(self, ws1: Iterable[Term], ws2: Iterable[Term]) -> np.float32:
        """The cosine between the means of two lists of words. Unknown words are left out."""
        sums = np.zeros(self._embeddings.store.dimensions), np.zeros(self._embeddings.store.dimensions)
        for total, terms in zip(sums, (as_list("ws1", ws1), as_list("ws2", ws2)), strict=True):
            if not terms:
                raise EmptyListError("n_similarity needs at least one word in each list")
            for term in terms:
                if isinstance(term, np.ndarray):
                    total += _as_vector(term, self.vector_size)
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


def _row(embeddings: Embeddings, key: object) -> int:
    if isinstance(key, str):
        return embeddings.names.row(key)
    if not isinstance(key, _WHOLE_TYPES):
        return -1
    row = embeddings.names.row(str(key)) if embeddings.integer_keys else -1
    return int(key) if row < 0 <= int(key) < len(embeddings.store) else row


def _composed(embeddings: Embeddings, key: object) -> Store:
    """The vector of a word outside the vocabulary, from its subwords."""
    if not isinstance(key, str):
        raise UnknownWordError(
            f"{key!r:.60} is neither a word nor a row from 0 to {len(embeddings.store) - 1:,}"
        )
    if embeddings.subwords is None:
        raise unknown_word(embeddings.names, key)
    return Store(Segment.from_vectors(embeddings.subwords.vectors([key])))


def _as_vector(vector: npt.ArrayLike, width: int) -> npt.NDArray[Any]:
    matrix = as_matrix("the query", vector, width)
    if len(matrix) != 1:
        raise InputError(f"Expected one vector, not {len(matrix)}. `search` takes a matrix of queries.")
    line: npt.NDArray[Any] = matrix[0]
    return line


def _terms(
    embeddings: Embeddings, positive: Terms, negative: Terms, weighted: bool = True
) -> tuple[list[npt.NDArray[Any]], list[float], list[int]]:
    """Each term's vector (a word's at unit length) and weight, and the rows of the words among them.

    As in gensim, a weight is not negated for standing among the negatives.
    """
    store, vectors, weights, own = embeddings.store, [], [], []
    for sign, terms in ((1.0, positive), (-1.0, negative)):
        for item in _listed(terms):
            term, weight = weighted_term(item, _TERM_TYPES, "a word or a NumPy vector")
            if weight is not None and not weighted:
                raise InputError(f"Each term must be a word or a vector, not {item!r:.60}")
            weights.append(sign if weight is None else weight)
            if isinstance(term, np.ndarray):
                vectors.append(_as_vector(term, store.dimensions))
            elif (row := _row(embeddings, term)) < 0:
                vectors.append(_composed(embeddings, term).rows(0))
            elif store.norms[row]:
                vectors.append(store.rows(row))
                own.append(row)
            else:
                raise InputError(f"The vector of {term!r} is all zeros, so it has no neighbours")
    if not vectors:
        raise InputError("Give at least one word or vector, as positive or negative")
    return vectors, weights, own


def _ranked(embeddings: Embeddings, query: Queries, own: list[int], topn: Any, clip: slice, how: How) -> Any:
    """gensim's result for one query, among the rows in `clip`."""
    store, size = embeddings.store, len(embeddings.store)
    stop = min(whole_number("restrict_vocab or clip_end", clip.stop), size) if clip.stop else size
    start = min(whole_number("clip_start", clip.start, 0), stop) if clip.start else 0
    if topn is None:
        return every_score(store, query)[start:stop]
    if isinstance(topn, _WHOLE_TYPES) and topn < 1:
        return []
    excluded = Ragged(np.array((0, len(own))), np.array(own)) if own else None
    allowed = Filter(stop, np.arange(size) < start if start else None, excluded)
    hits = search(store, Request(query, whole_number("topn", topn), allowed), how)
    return list(zip(embeddings.names.take(hits.rows.values), hits.scores.tolist(), strict=True))


def _listed(terms: Any) -> Sequence[Any]:
    if type(terms) is list:
        return terms
    if terms is None:
        return ()
    if isinstance(terms, _KEY_TYPES) or (isinstance(terms, np.ndarray) and terms.ndim == 1):
        return (terms,)
    return as_list("positive and negative", terms)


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
