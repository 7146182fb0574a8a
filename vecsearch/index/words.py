"""`Index`: a vocabulary over rows. It checks input, and turns words into rows and back."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError, UnknownWordError, one_of, whole_number
from vecsearch.index.asking import ANALOGY_METHODS, Asking
from vecsearch.index.changes import Ledger, empty_items
from vecsearch.index.gensim_calls import GensimCalls
from vecsearch.index.inputs import as_matrix, as_words
from vecsearch.index.keywords import SearchOptions, Wanted
from vecsearch.index.lookup import Lookup, find_rows, unknown_word
from vecsearch.index.neighbours import Neighbours
from vecsearch.index.rows import Questions, RowIndex
from vecsearch.runtime.arrays import Floats
from vecsearch.runtime.files import PathLike
from vecsearch.runtime.parallel import Progress, thread_count
from vecsearch.search.approximate.tuning import Tuning
from vecsearch.search.metrics import COSINE
from vecsearch.search.request import EVERY_ROW, Filter, Formula
from vecsearch.store.embeddings import Embeddings
from vecsearch.store.vocabulary import Vocabulary

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix


Terms = Iterable[str | tuple[str, float]] | Mapping[str, float]


class Index(GensimCalls):
    """Words and their vectors, ready to search. Any number of threads may query it at once.

    Searches take the keywords of `SearchOptions`. They look a word up by its exact spelling, else by its
    earliest case variant.
    """

    def __init__(
        self, words: Iterable[str], vectors: npt.ArrayLike | None = None, *, threads: int | None = None
    ) -> None:
        """Index a copy of `vectors`, one row a word. `threads` is the default for every call."""
        if vectors is None:
            raise InputError(
                "An Index takes words and their vectors. For a matrix alone, use vecsearch.VectorIndex."
            )
        ledger = Ledger(empty_items(1, is_unit=True))
        _add(ledger, as_words("words", words), as_matrix("vectors", vectors), thread_count(threads))
        items = ledger.now()
        if not len(items) or not isinstance(vocabulary := items.keys[0], Vocabulary):
            raise InputError("An index needs at least one word")
        self.__setstate__((Embeddings(vocabulary, items.store), threads))

    def __getstate__(self) -> tuple[Embeddings, int | None]:
        return self._embeddings, self._threads

    def __len__(self) -> int:
        return len(self._held)

    def __repr__(self) -> str:
        return f"<Index {self._embeddings.name!r}: {len(self):,} words, {self.dimensions} dimensions>"

    @property
    def words(self) -> Sequence[str]:
        """The words, in row order. The list cannot be changed."""
        return self._embeddings.names.words

    @property
    def dimensions(self) -> int:
        return self._held.dimensions

    def vector(self, word: str) -> Floats:
        """A word's vector at its original length, to float32 rounding."""
        lookup = Lookup(self._embeddings, as_words("word", [word]), skip=True)
        if lookup.rows[0] < 0 and not lookup.usable[0]:
            raise unknown_word(self._embeddings.names, word)
        vector: Floats = lookup.vectors(np.array([0]), as_units=False)[0]
        return vector

    def add(self, words: str | Iterable[str], vectors: npt.ArrayLike) -> None:
        """Add new words after the others. A refused change changes nothing."""
        listed, matrix = as_words("words", words), as_matrix("vectors", vectors, self.dimensions)
        with self._held.lock:
            _add(self._held.ledger(), listed, matrix, thread_count(self._threads))

    def remove(self, words: str | Iterable[str]) -> None:
        """Remove exactly these spellings. Later words move up, so their `ids` change."""
        listed = np.array(as_words("words", words), object)
        with self._held.lock:
            ledger = self._held.ledger()
            for word in listed[ledger.rows(listed) < 0][:1]:
                raise UnknownWordError(f"{word[:200]!r} is not in the vocabulary.")
            if len(set(listed)) >= ledger.size:
                raise InputError("An index needs at least one word")
            ledger.remove(listed)

    def nearest(
        self, words: str | Iterable[str], k: int | None = None, **options: Unpack[SearchOptions]
    ) -> Neighbours:
        """The `k` (10) nearest words to each word. A word is not its own neighbour."""
        wanted = Wanted.of(k, 10, options, SearchOptions)
        return self._answer(lambda asking: asking.words(as_words("words", words)), wanted, options)

    def search(
        self, vectors: npt.ArrayLike, k: int | None = None, **options: Unpack[SearchOptions]
    ) -> Neighbours:
        """The `k` (10) nearest words to each row of a matrix, or to one vector."""
        (embeddings, rows), wanted = self._state(), Wanted.of(k, 10, options, SearchOptions)
        matrix = as_matrix("the queries", vectors, rows.store.dimensions)
        hits = rows.search(matrix, wanted, _filter(embeddings.names, options))
        return Neighbours(hits, embeddings.names.take)

    def analogy(
        self,
        triples: Iterable[Sequence[str]],
        k: int | None = None,
        *,
        method: str = "3cosadd",
        **options: Unpack[SearchOptions],
    ) -> Neighbours:
        """The `k` (1) best answers to "a is to b as c is to ?" for each (a, b, c): by default, b - a + c.

        No spelling of a, b or c is an answer.
        """
        formula = ANALOGY_METHODS[one_of("method", method, ANALOGY_METHODS)]
        wanted = Wanted.of(k, 1, options, SearchOptions)
        if wanted.metric is not COSINE and formula is not Formula.SUM:
            raise InputError(f"{method} is defined on cosines, so it cannot use another metric")
        return self._answer(lambda asking: asking.triples(triples, formula), wanted, options)

    def combine(
        self,
        positive: Iterable[Terms],
        negative: Iterable[Terms] | None = None,
        k: int | None = None,
        **options: Unpack[SearchOptions],
    ) -> Neighbours:
        """The `k` (10) nearest words to weighted sums: query i adds `positive[i]` and subtracts `negative[i]`.

        Each of those is a list of words or (word, weight) pairs. The words themselves are left out.
        """
        wanted = Wanted.of(k, 10, options, SearchOptions)
        return self._answer(lambda asking: asking.sums(positive, negative), wanted, options)

    def knn_graph(self, k: int | None = None, **options: Unpack[SearchOptions]) -> "csr_matrix":
        """A square sparse matrix whose row i holds the scores of word i's `k` (10) neighbours, best first.

        `restrict_vocab` limits both its rows and its columns.
        """
        (embeddings, rows), wanted = self._state(), Wanted.of(k, 10, options, SearchOptions)
        allowed, size = _filter(embeddings.names, options), len(rows.store)
        asking = np.arange(min(allowed.stop or size, size))
        return rows.graph(asking, wanted, allowed).graph(asking)

    def build_approximate(
        self,
        kind: str = "ivf",
        recall: float = 0.95,
        k: int = 10,
        *,
        queries: npt.ArrayLike | None = None,
        threads: int | None = None,
        progress: Progress | None = None,
    ) -> Tuning:
        """Build an "ivf" or "hnsw" index that reaches `recall` at `k`, for searches that name it as `engine`."""
        return RowIndex(self._held.whole(kind == "hnsw").store, self._threads).build_approximate(
            kind, COSINE, recall, k, queries, threads, progress
        )

    def save(self, path: PathLike, *, progress: Progress | None = None) -> None:
        """Write one file that `vecsearch.load` maps in milliseconds. An old file stays whole until the new one is."""
        from vecsearch import formats

        embeddings = self._embeddings
        whole = embeddings.whole()
        RowIndex(whole.store, self._threads).ready_to_save(COSINE, embeddings.store)
        formats.save(whole, path, progress=progress)

    def export(self, path: PathLike, format: str | None = None) -> None:
        """Write the vectors for other programs, in the format that `format` or the file's suffix names."""
        from vecsearch.formats.export import export

        export(self._embeddings, path, format)

    def _answer(
        self, ask: Callable[[Asking], Questions], wanted: Wanted, options: SearchOptions
    ) -> Neighbours:
        embeddings, rows = self._state()
        questions = ask(Asking(embeddings, _skips_unknown(options), wanted.metric.takes_directions))
        hits = rows.answer(questions, wanted, _filter(embeddings.names, options))
        skipped = tuple((~questions.usable).nonzero()[0].tolist())
        return Neighbours(hits, embeddings.names.take, questions.spell, skipped)


def _add(ledger: Ledger, words: list[str], matrix: npt.NDArray[Any], threads: int) -> None:
    if len(words) != len(matrix):
        raise InputError(f"There are {len(words):,} words but {len(matrix):,} vectors")
    ledger.add(matrix, np.array(words, object), threads)


def _skips_unknown(options: SearchOptions) -> bool:
    return "unknown" in options and one_of("unknown", options["unknown"], ("error", "skip")) == "skip"


def _filter(vocabulary: Vocabulary, options: SearchOptions) -> Filter:
    allowed, skip = EVERY_ROW, _skips_unknown(options)
    if (stop := options.get("restrict_vocab")) is not None:
        allowed = Filter(whole_number("restrict_vocab", stop))
    if (candidates := options.get("candidates")) is not None:
        words = as_words("candidates", candidates)
        rows, banned = find_rows(vocabulary, words), np.ones(len(vocabulary), np.bool_)
        if (rows < 0).any() and not skip:
            raise unknown_word(vocabulary, words[rows.argmin()])
        banned[rows[rows >= 0]] = False
        allowed = allowed.banning(banned)
    if (exclude := options.get("exclude")) is not None:
        banned = np.zeros(len(vocabulary), np.bool_)
        banned[vocabulary.spellings(as_words("exclude", exclude)).values] = True
        allowed = allowed.banning(banned)
    return allowed


def index_of(embeddings: Embeddings, threads: int | None = None) -> Index:
    """An index over these very embeddings. `threads` is the default for every call."""
    return Index._of(embeddings, threads)


def contents(index: Index) -> Embeddings:
    """What an index holds, for the package's other parts."""
    if not isinstance(index, Index):
        raise InputError(
            f"The vectors must be an Index, as vecsearch.load returns, not {type(index).__name__}"
        )
    return index._embeddings


def row_index(index: Index) -> RowIndex:
    return RowIndex(contents(index).store, index._threads)


def default_threads(index: Index) -> int | None:
    return index._threads


def threads_for(index: Index, threads: int | None) -> int:
    """The threads for a call on `index` that asks for `threads`."""
    return row_index(index).how(threads=threads).threads
