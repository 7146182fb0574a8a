"""The sparse word-context matrix, and the questions that its rows answer."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_matrix, issparse

from vecsearch.corpus.weighting import WEIGHTINGS, ppmi, tfidf
from vecsearch.errors import InputError, is_real, one_of, whole_number
from vecsearch.index.inputs import as_matrix, as_words
from vecsearch.index.lookup import find_rows, unknown_word
from vecsearch.index.neighbours import Neighbours
from vecsearch.index.words import Index, index_of
from vecsearch.runtime.arrays import Ints, Ragged
from vecsearch.runtime.caching import cached_property
from vecsearch.runtime.parallel import Progress, run_tasks, thread_count
from vecsearch.search.result import Hits
from vecsearch.store.embeddings import Embeddings
from vecsearch.store.segment import Segment
from vecsearch.store.snapshot import Store
from vecsearch.store.vocabulary import Vocabulary

_METRICS = ("cosine", "dot")


class SharedContext(NamedTuple):
    """A context of two words: its cell in each row, and its share of their dot product and cosine."""

    context: str
    first: float
    second: float
    share: float


@dataclass(frozen=True, eq=False, repr=False)
class ContextMatrix:
    """One row for each word and one column for each context. Made by `count_contexts` or `from_counts`.

    A word is looked up by its exact spelling, else by its earliest case variant.
    """

    words: list[str]
    contexts: list[str]
    matrix: Any
    """A SciPy `csr_matrix`: int64 for counts, float64 for weights."""
    word_counts: Ints | None = None
    """How often each word occurs in the corpus."""
    tokens: int | None = None
    """The corpus's length in words, including those that the vocabulary leaves out."""
    weighting: str = "raw"
    threads: int | None = None

    @classmethod
    def from_counts(cls, words: Iterable[str], contexts: Iterable[str], counts: Any) -> Self:
        """A copy of a dense or sparse table of counts, words x contexts."""
        rows, columns = as_words("words", words), as_words("contexts", contexts)
        table = counts if issparse(counts) else as_matrix("counts", counts)
        if table.shape != (len(rows), len(columns)) or 0 in table.shape:
            raise InputError(
                f"There are {len(rows):,} words and {len(columns):,} contexts, but {table.shape} counts"
            )
        if len(set(rows)) < len(rows) or len(set(columns)) < len(columns):
            raise InputError("Each word may have one row, and each context one column")
        matrix = csr_matrix(table.astype(np.int64 if table.dtype.kind in "iub" else np.float64))
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        if not (np.isfinite(matrix.data) & (matrix.data > 0)).all():
            raise InputError("Counts cannot be negative, infinite or NaN")
        return cls(rows, columns, matrix)

    def __len__(self) -> int:
        return len(self.words)

    def __repr__(self) -> str:
        shape = f"{len(self.words):,} words x {len(self.contexts):,} contexts"
        return f"<ContextMatrix, {self.weighting}: {shape}, {self.matrix.nnz:,} non-zero cells>"

    def count(self, word: str, context: str) -> int | float:
        """One cell: a count, or after `weighted` a weight.

        A word that is not in the corpus counts 0. If words were left out, nobody knows, and it is an error.
        """
        is_whole = self.word_counts is not None and self.word_counts.sum() == self.tokens
        (row,) = _rows(self._vocabulary, [word], is_whole)
        (column,) = _rows(self._columns, [context], is_whole)
        return 0 if min(row, column) < 0 else self.matrix[row, column].item()

    def weighted(self, weighting: str, *, smoothing: float | None = None) -> Self:
        """These counts as "raw", "tfidf" or "ppmi" weights.

        A `smoothing` below 1, usually 0.75, lessens PPMI's bias towards rare contexts.
        """
        one_of("weighting", weighting, WEIGHTINGS)
        if self.weighting != "raw":
            raise InputError(f"These are {self.weighting} weights already. Start from the raw counts.")
        if smoothing is not None and not (weighting == "ppmi" and is_real(smoothing) and 0 < smoothing <= 1):
            raise InputError(
                f"smoothing is for ppmi, above 0 and at most 1, not {smoothing!r} for {weighting}"
            )
        if weighting == "raw":
            return self
        matrix = ppmi(self.matrix, smoothing or 1) if weighting == "ppmi" else tfidf(self.matrix)
        return replace(self, matrix=matrix, weighting=weighting)

    def similarity(self, first: str, second: str, *, metric: str = "cosine") -> float:
        """The "cosine" or the "dot" product of two words' rows. An empty row scores 0."""
        one_of("metric", metric, _METRICS)
        pair = self.matrix[_rows(self._vocabulary, [first, second])].astype(np.float64)
        (left, dot), (_, right) = (pair @ pair.T).toarray()
        return float(np.clip(dot / np.sqrt(left * right), -1, 1) if dot and metric == "cosine" else dot)

    def nearest(self, words: str | Iterable[str], k: int = 10, *, metric: str = "cosine") -> Neighbours:
        """The `k` nearest other words to each word, by "cosine" or "dot". Empty rows are left out."""
        one_of("metric", metric, _METRICS)
        k, rows, norms = whole_number("k", k), _rows(self._vocabulary, words), self._norms
        if len(empty := rows[norms[rows] == 0]):
            raise InputError(f"The row of {self.words[empty[0]]!r} is all zeros, so it has no neighbours")
        k = max(0, min(k, int(np.count_nonzero(norms)) - 1))
        by_context, lengths = self._by_context, np.where(norms > 0, norms, 1)
        ids, best = np.empty((len(rows), k), np.int64), np.empty((len(rows), k))

        def fill(query: int) -> None:
            scores = (self.matrix[rows[query]].astype(np.float64) @ by_context).toarray()[0]
            if metric == "cosine":
                np.clip(scores / (lengths * lengths[rows[query]]), -1, 1, out=scores)
            scores[rows[query]] = scores[norms == 0] = -np.inf
            finalists = np.flatnonzero(scores >= np.partition(scores, -k)[-k])
            ids[query] = finalists[np.argsort(-scores[finalists], kind="stable")[:k]]
            best[query] = scores[ids[query]]

        run_tasks(fill, range(len(rows)), thread_count(self.threads))
        flat: Any = best.ravel()
        take = self._vocabulary.take
        return Neighbours(Hits(Ragged.from_matrix(ids), flat), take, lambda: list(take(rows)))

    def shared_contexts(self, first: str, second: str, k: int | None = 10) -> list[SharedContext]:
        """The `k` contexts (None for all) that add most to the similarity of two words."""
        k = None if k is None else whole_number("k", k)
        left, right = self.matrix[_rows(self._vocabulary, [first, second])].toarray()
        products = left.astype(np.float64) * right
        shared, total = np.flatnonzero(products), products.sum()
        return [
            SharedContext(self.contexts[at], left[at].item(), right[at].item(), float(products[at] / total))
            for at in shared[np.argsort(-products[shared], kind="stable")[:k]]
        ]

    def to_index(
        self, dimensions: int = 100, *, power: float = 0.5, seed: int = 0, progress: Progress | None = None
    ) -> Index:
        """Dense vectors from a truncated SVD of the matrix as it stands. Weight it first: PPMI does best.

        Each dimension is scaled by its singular value to the `power`. At 1, the vectors approximate the rows'
        dot products. Lower powers usually agree better with people.
        """
        from vecsearch.corpus.svd import dense_rows

        if whole_number("dimensions", dimensions) > (most := min(self.matrix.shape)):
            raise InputError(f"{self!r} gives at most {most:,} dimensions, not {dimensions:,}")
        if not (is_real(power) and 0 <= power <= 1):
            raise InputError(f"power must be a number from 0 to 1, not {power!r}")
        if not self.matrix.nnz:
            raise InputError(
                f"The {self.weighting} matrix is all zeros: no context sets a word apart. Add text."
            )
        seed, threads = whole_number("seed", seed, 0), thread_count(self.threads)
        rows = dense_rows(self.matrix, int(dimensions), power, seed, threads, progress)
        store = Store(Segment.from_vectors(rows, threads))
        embeddings = Embeddings(
            self._vocabulary, store, name=f"{self.weighting} + SVD", counts=self.word_counts
        )
        return index_of(embeddings, self.threads)

    @cached_property
    def _vocabulary(self) -> Vocabulary:
        return Vocabulary(self.words)

    @cached_property
    def _columns(self) -> Vocabulary:
        return self._vocabulary if self.contexts is self.words else Vocabulary(self.contexts)

    @cached_property
    def _norms(self) -> Any:
        return np.sqrt(self.matrix.power(2, np.float64) @ np.ones(len(self.contexts)))

    @cached_property
    def _by_context(self) -> Any:
        """The transpose, so that a query visits only the words that share a context with it."""
        return self.matrix.T.tocsr().astype(np.float64, copy=False)


def _rows(vocabulary: Vocabulary, words: str | Iterable[str], allow_unknown: bool = False) -> Ints:
    listed = as_words("words", words)
    rows = find_rows(vocabulary, listed)
    if (rows < 0).any() and not allow_unknown:
        raise unknown_word(vocabulary, listed[rows.argmin()])
    return rows
