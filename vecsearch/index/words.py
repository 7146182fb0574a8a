"""The facade: checks input, turns words into rows and back."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Self, Unpack

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError, one_of, whole_number
from vecsearch.index import asking
from vecsearch.index.gensim_calls import GensimCalls
from vecsearch.index.keywords import SearchOptions, by_dot, selection_for, skips_unknown
from vecsearch.index.lookup import Lookup, as_matrix, as_words, unknown_word
from vecsearch.index.neighbours import Neighbours
from vecsearch.runtime.arrays import Floats, Ragged
from vecsearch.runtime.files import PathLike
from vecsearch.runtime.parallel import Progress, spans, thread_count
from vecsearch.search import planner
from vecsearch.search.approximate import searching as approximate
from vecsearch.search.request import Formula, Hits, Queries, Selection
from vecsearch.store.embeddings import Embeddings
from vecsearch.store.segment import Store
from vecsearch.store.vocabulary import Vocabulary

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

APPROXIMATE_ENGINES = ("hnsw", "ivf")
_ENGINES = planner.ENGINES + APPROXIMATE_ENGINES
_BATCH_FLOATS = 2**23
_RESCALING_ERROR = 2.0**-21
_ONE_VALUE = np.array((0, 1))

Terms = Iterable[str | tuple[str, float]] | Mapping[str, float]


class Index(GensimCalls):
    """Words and their vectors, ready to search. Any number of threads may query it at once.

    Searches take the keywords of `SearchOptions`. They look a word up by its exact spelling, else by its
    earliest case variant.
    """

    def __init__(self, words: Iterable[str], vectors: npt.ArrayLike, *, threads: int | None = None) -> None:
        """Index a copy of `vectors`, one row a word. `threads` is the default for every call."""
        listed, matrix = as_words("words", words), as_matrix("vectors", vectors)
        if len(listed) != len(matrix):
            raise InputError(f"There are {len(listed):,} words but {len(matrix):,} vectors")
        if not listed:
            raise InputError("An index needs at least one word")
        if len(set(listed)) < len(listed):
            word, times = Counter(listed).most_common(1)[0]
            raise InputError(f"Each word may have one vector, but {word!r} occurs {times} times")
        store = Store.from_vectors(matrix, thread_count(threads))
        if not np.isfinite(store.norms).all():
            row = int(np.isfinite(store.norms).argmin())
            raise InputError(f"The vector of {listed[row]!r} (row {row}) holds NaN or infinity as float32")
        self.__setstate__((Embeddings(Vocabulary(listed), store), threads))

    @classmethod
    def _of(cls, embeddings: Embeddings, threads: int | None = None) -> Self:
        thread_count(threads)
        index = cls.__new__(cls)
        index.__setstate__((embeddings, threads))
        return index

    def __getstate__(self) -> tuple[Embeddings, int | None]:
        return self._embeddings, self._threads

    def __setstate__(self, state: tuple[Embeddings, int | None]) -> None:
        self._embeddings, self._threads = state
        self._store = self._embeddings.store

    def __len__(self) -> int:
        return len(self._store)

    def __repr__(self) -> str:
        return f"<Index {self._embeddings.name!r}: {len(self):,} words, {self.dimensions} dimensions>"

    @property
    def words(self) -> Sequence[str]:
        """The words, in row order. The list cannot be changed."""
        return self._vocabulary.words

    @property
    def dimensions(self) -> int:
        return self._store.dimensions

    def vector(self, word: str) -> Floats:
        """A word's vector at its original length, to float32 rounding."""
        lookup = Lookup(self._embeddings, as_words("word", [word]), skip=True)
        if lookup.rows[0] < 0 and not lookup.usable[0]:
            raise unknown_word(self._vocabulary, word)
        vector: Floats = lookup.unit(np.array([0]))[0] * lookup.norms[0]
        return vector

    def nearest(
        self, words: str | Iterable[str], k: int | None = None, **options: Unpack[SearchOptions]
    ) -> Neighbours:
        """The `k` (10) nearest words to each word. A word is not its own neighbour."""
        listed = as_words("words", words)
        if len(listed) == 1 and options.keys() <= {"engine", "threads"}:
            # One known word, asked plainly: the call that loops make, where batching would cost the most.
            row = self._vocabulary.row(listed[0])
            if row >= 0 and self._store.norms[row] > 0:
                own = Ragged(_ONE_VALUE, np.array((row,)))
                selection = Selection(10 if k is None else whole_number("k", k), None, None, None, own)
                query = Queries(self._store.rows(own.values))
                hits = self._run(query, selection, options.get("engine", "auto"), options.get("threads"))
                return Neighbours(hits, self._vocabulary.take, lambda: [*self._vocabulary.take(own.values)])
        return self._answer(
            asking.about_words(self._embeddings, listed, skips_unknown(options)), k, 10, options
        )

    def search(
        self, vectors: npt.ArrayLike, k: int | None = None, **options: Unpack[SearchOptions]
    ) -> Neighbours:
        """The `k` (10) nearest words to each row of a matrix, or to one vector."""
        questions, selection = (
            asking.about_vectors(self._embeddings, vectors),
            selection_for(self._vocabulary, k, 10, options),
        )
        threshold = selection.floor
        if threshold is None or threshold >= 1 or selection.by_dot:
            return Neighbours(self._hits(questions, selection, options), self._vocabulary.take)
        # Scaling a word's vector back to unit length rounds it, which must not cost it the word's neighbours.
        rows, scores = self._hits(questions, replace(selection, floor=threshold - _RESCALING_ERROR), options)
        return Neighbours(Hits(rows, np.maximum(scores, threshold)), self._vocabulary.take)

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
        formula = asking.ANALOGY_METHODS[one_of("method", method, asking.ANALOGY_METHODS)]
        if by_dot(options) and formula is not Formula.SUM:
            raise InputError(f"{method} is defined on cosines, so it cannot use the dot product")
        questions = asking.about_triples(
            self._embeddings, triples, formula, skips_unknown(options), by_dot(options)
        )
        return self._answer(questions, k, 1, options)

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
        questions = asking.about_sums(
            self._embeddings, positive, negative, skips_unknown(options), by_dot(options)
        )
        return self._answer(questions, k, 10, options)

    def knn_graph(self, k: int | None = None, **options: Unpack[SearchOptions]) -> "csr_matrix":
        """A square sparse matrix whose row i holds the scores of word i's `k` (10) neighbours, best first.

        `restrict_vocab` limits both its rows and its columns.
        """
        from scipy.sparse import csr_matrix

        selection = selection_for(self._vocabulary, k, 10, options)
        size = min(selection.stop or len(self), len(self))
        hits = self._hits(asking.about_rows(self._embeddings, size), selection, options)
        return csr_matrix((hits.scores, hits.rows.values, hits.rows.offsets), shape=(size, size))

    def build_approximate(
        self,
        kind: str = "ivf",
        recall: float = 0.95,
        k: int = 10,
        *,
        threads: int | None = None,
        progress: Progress | None = None,
    ) -> approximate.Tuning:
        """Build an "ivf" or "hnsw" index that reaches `recall` at `k`, for searches that name it as `engine`."""
        kind, attachments = one_of("kind", kind, APPROXIMATE_ENGINES), self._embeddings.attachments
        threads = self._thread_count(threads)
        return approximate.build(
            self._store, attachments, kind, recall=recall, k=k, threads=threads, progress=progress
        )

    def save(self, path: PathLike, *, progress: Progress | None = None) -> None:
        """Write one file that `vecsearch.load` maps in milliseconds. An old file stays whole until the new one is."""
        from vecsearch import formats

        planner.fill_caches(self._store, self._thread_count(None))
        formats.save(self._embeddings, path, progress=progress)

    def export(self, path: PathLike, format: str | None = None) -> None:
        """Write the vectors for other programs, in the format that `format` or the file's suffix names."""
        from vecsearch.formats.export import export

        export(self._embeddings, path, format)

    def _thread_count(self, threads: int | None = None) -> int:
        """The threads for a call that asks for `threads`."""
        return thread_count(self._threads if threads is None else threads)

    def _run(
        self,
        queries: Queries,
        selection: Selection,
        engine: str = "auto",
        threads: int | None = None,
        progress: Progress | None = None,
    ) -> Hits:
        """Search in terms of rows. For the package's own use: the arrays are trusted."""
        threads = self._thread_count(threads)
        self._store.guard.check()
        if one_of("engine", engine, _ENGINES) in APPROXIMATE_ENGINES:
            attachments = self._embeddings.attachments
            hits = approximate.search(self._store, attachments, engine, queries, selection, threads, progress)
        else:
            hits = planner.search(self._store, queries, selection, engine, threads, progress)
        self._store.guard.check()
        return hits

    def _answer(
        self, questions: asking.Questions, k: int | None, default_k: int, options: SearchOptions
    ) -> Neighbours:
        hits = self._hits(questions, selection_for(self._vocabulary, k, default_k, options), options)
        skipped = tuple((~questions.usable).nonzero()[0].tolist())
        return Neighbours(hits, self._vocabulary.take, questions.spell, skipped)

    def _hits(self, questions: asking.Questions, selection: Selection, options: SearchOptions) -> Hits:
        """Answer the usable questions a batch at a time. The others get no hits."""
        places = questions.usable.nonzero()[0]
        if not len(places):
            return Hits.none(len(questions.usable))
        progress, parts = options.get("progress"), []
        for start, stop in spans(len(places), max(_BATCH_FLOATS // self.dimensions, 1024)):

            def report(done: int, total: int, start: int = start, stop: int = stop) -> None:
                if progress is not None:
                    progress(start + (stop - start) * done // total, len(places))

            batch = questions.batch(places[start:stop])
            parts.append(self._batch_hits(batch, selection, options, progress and report))
            summing = batch.queries.terms is not None and batch.queries.formula is Formula.SUM
            if summing and not parts[-1].rows.lengths.all():  # Engines give no hits to a sum that cancels.
                asking.refuse_cancelled(places[start:stop], batch.queries.summed()[1] == 0)
        hits = Hits.join(parts)
        return hits if len(places) == len(questions.usable) else hits.spread(questions.usable)

    def _batch_hits(
        self, batch: asking.Batch, selection: Selection, options: SearchOptions, progress: Progress | None
    ) -> Hits:
        threshold = selection.floor
        selection = Selection(
            selection.k, threshold, selection.stop, selection.banned, batch.excluded, selection.by_dot
        )
        how = options.get("engine", "auto"), options.get("threads"), progress
        if not selection.by_dot or batch.lengths is None:
            return self._run(batch.queries, selection, *how)
        # Engines take queries no longer than 1. Scaling by a power of two is exact, so no order or tie changes.
        fractions, exponents = np.frexp(batch.lengths)
        with np.errstate(over="ignore"):
            if threshold is not None:
                selection = replace(selection, floor=np.ldexp(np.float32(threshold), -exponents))
            hits = self._run(Queries(batch.queries.basis * fractions[:, None]), selection, *how)
            scores = np.ldexp(hits.scores, exponents[hits.rows.owners])
        if not np.isfinite(scores).all():
            raise InputError(
                "A dot product is too large for float32. Scale the vectors down, or use the cosine."
            )
        return Hits(hits.rows, scores)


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


def default_threads(index: Index) -> int | None:
    return index._threads


def threads_for(index: Index, threads: int | None) -> int:
    """The threads for a call on `index` that asks for `threads`."""
    return index._thread_count(threads)
