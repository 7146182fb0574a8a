"""`SentenceEncoder`: sentences -> the weighted means of their word vectors."""

import copy
import logging
import operator
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from importlib import import_module
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError, one_of
from vecsearch.index.inputs import as_list
from vecsearch.index.words import Index, contents, threads_for
from vecsearch.runtime.arrays import Floats
from vecsearch.runtime.files import PathLike
from vecsearch.runtime.locks import new_lock
from vecsearch.runtime.parallel import Progress, run_tasks, spans, thread_count
from vecsearch.search.metrics import pair_cosines
from vecsearch.sentences import batches, fitting, saving
from vecsearch.sentences.batches import Sentences, TokenWeights, as_sentences
from vecsearch.sentences.line_files import as_corpus
from vecsearch.sentences.reading.lexicon import Lexicon
from vecsearch.sentences.reading.model_tokens import ModelTokens
from vecsearch.sentences.reading.phrases import NO_PHRASES, phrase_table
from vecsearch.sentences.reading.terms import Reader
from vecsearch.sentences.recipe import Recipe
from vecsearch.sentences.settings import Counts, Settings, WordList
from vecsearch.sentences.workspace import Workspace
from vecsearch.store.embeddings import Embeddings
from vecsearch.store.segment import normalize

log = logging.getLogger(__name__)

_PAIRS_AT_ONCE = 2**14


class Coverage(NamedTuple):
    """How much of some sentences the vectors know."""

    sentences: int = 0
    empty: int = 0
    """The sentences with no known word, whose vectors are zero."""
    found: int = 0
    unknown: int = 0

    @property
    def unknown_share(self) -> float:
        """The share of the words that have no vector."""
        return self.unknown / max(self.found + self.unknown, 1)

    def plus(self, other: "Coverage") -> "Coverage":
        return Coverage(*map(operator.add, self, other))

    def warn(self, what: str = "sentences") -> None:
        if self.empty:
            share = f"{self.empty:,} of {self.sentences:,}"
            log.warning("No known word, and so a zero vector: %s %s.", share, what)


class SentenceEncoder:
    """Turns strings, or lists of tokens, into vectors. A sentence's vector never depends on its batch.

    Any number of threads may use it at once. It is a scikit-learn transformer, without importing that.
    """

    _output: str | None = None

    def __init__(
        self,
        index: Index,
        weighting: str = "auto",
        *,
        stop_words: WordList | None = None,
        stop_weight: float | None = None,
        word_weight: float | None = None,
        first_weight: float | None = None,
        name_weight: float | None = None,
        smoothing: float | None = None,
        counts: Counts | None = None,
        components: int = 0,
        whiten: bool | None = None,
        pooling: str = "mean",
        phrases: bool = True,
        threads: int | None = None,
    ) -> None:
        """docs/sentences.md describes the options. None stands for the weighting's default."""
        self._configure({name: value for name, value in locals().items() if name != "self"})

    def _configure(self, options: dict[str, Any], embeddings: Embeddings | None = None) -> None:
        """The encoder works on `embeddings` from now on. By default they are what the index holds now."""
        embeddings = embeddings or contents(options["index"])
        thread_count(options["threads"])
        if isinstance(options["stop_words"], Iterator):
            options["stop_words"] = list(options["stop_words"])
        self._settings = Settings.check(options, embeddings.store.dimensions)
        self._options, self._embeddings = options, embeddings
        self._restart(fitting.Fitted())

    def _restart(self, fitted: fitting.Fitted) -> None:
        self._fitted, self._lock = fitted, new_lock()
        self._current: Workspace | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lock": None, "_current": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=new_lock())

    def __repr__(self) -> str:
        return (
            f"<SentenceEncoder {self.weighting} on {self._embeddings.name!r}: {self.dimensions} dimensions>"
        )

    @property
    def index(self) -> Index:
        index: Index = self._options["index"]
        return index

    @property
    def weighting(self) -> str:
        return self._settings.weighting

    @property
    def dimensions(self) -> int:
        """The width of a sentence's vector."""
        return self._embeddings.store.dimensions * (2 if self._settings.with_maximum else 1)

    @property
    def threads(self) -> int:
        return threads_for(self.index, self._options["threads"])

    @property
    def learns(self) -> bool:
        """Whether `fit` has anything to learn under these options."""
        return self._settings.counts_words or self._settings.components > 0

    def encode(
        self, sentences: Sentences, weights: TokenWeights | None = None, *, progress: Progress | None = None
    ) -> Floats:
        """One float32 row a sentence. One with no known word gets zeros, and a warning counts those.

        `weights` gives each token of each sentence a factor, on top of the weighting's.
        """
        listed = as_sentences("sentences", sentences)
        vectors = np.empty((len(listed), self.dimensions), np.float32)
        self._encode(listed, vectors, weights, progress).warn()
        return vectors

    def encode_into(
        self,
        sentences: Sentences,
        out: Floats,
        weights: TokenWeights | None = None,
        *,
        progress: Progress | None = None,
    ) -> Coverage:
        """`encode` into an array of the caller's. It returns what was found, and gives no warning."""
        listed = as_sentences("sentences", sentences)
        shape = len(listed), self.dimensions
        is_floats = isinstance(out, np.ndarray) and out.dtype == np.float32
        if not (is_floats and out.shape == shape and out.flags.carray):
            raise InputError(f"out must be a writable, C-contiguous float32 array of shape {shape}")
        return self._encode(listed, np.asarray(out), weights, progress)

    def _encode(
        self,
        sentences: list[Any],
        out: Floats,
        weights: TokenWeights | None = None,
        progress: Progress | None = None,
        first: int = 0,
    ) -> Coverage:
        listed = None if weights is None else as_list("weights", weights)
        if listed is not None and len(listed) != len(sentences):
            raise InputError(f"There are {len(sentences):,} sentences but {len(listed):,} lists of weights")

        def encode_part(span: tuple[int, int]) -> Coverage:
            workspace, (start, stop), runs = self._workspace(), span, []
            given = None if listed is None else listed[start:stop]
            for terms in batches.read_part(workspace.reader, sentences[start:stop], given, first + start):
                count = len(terms.offsets) - 1
                empty = workspace.pool(terms, out[start : start + count])
                runs.append(
                    Coverage(count, empty, len(terms.rows) - terms.hashed, terms.unknown + terms.hashed)
                )
                start += count
            if progress is not None:
                progress(stop, len(sentences))
            return reduce(Coverage.plus, runs)

        parts = batches.parts(sentences)
        if len(parts) == 1:
            return encode_part(parts[0])
        return reduce(Coverage.plus, run_tasks(encode_part, parts, self.threads), Coverage())

    def encode_stream(
        self, sentences: Sentences | PathLike, *, done: Callable[[Coverage], None] | None = None
    ) -> Iterator[Floats]:
        """The vectors of any number of sentences, or of a file's lines, a block at a time.

        At the end, `done` is called with what was found.
        """
        coverage = Coverage()
        for block in batches.blocks(as_corpus(sentences)):
            vectors = np.empty((len(block), self.dimensions), np.float32)
            coverage = coverage.plus(self._encode(block, vectors, first=coverage.sentences))
            yield vectors
        coverage.warn()
        if done is not None:
            done(coverage)

    def similarity(self, left: Sentences, right: Sentences) -> Floats:
        """The cosine of each pair of sentences. It is 0 where either has no known word."""
        cosines, coverage = self.compare(left, right)
        coverage.warn()
        return cosines

    def compare(self, left: Sentences, right: Sentences) -> tuple[Floats, Coverage]:
        """`similarity` with what was found, and with no warning."""
        sides = as_sentences("left", left), as_sentences("right", right)
        if len(sides[0]) != len(sides[1]):
            raise InputError(
                f"Pairs need as many sentences left as right, not {len(sides[0]):,} and {len(sides[1]):,}"
            )
        cosines, coverage = np.empty(len(sides[0]), np.float32), Coverage()
        room = np.empty((2, min(len(cosines), _PAIRS_AT_ONCE), self.dimensions), np.float32)
        for start, stop in spans(len(cosines), _PAIRS_AT_ONCE):
            both = room[:, : stop - start]
            for side, vectors in zip(sides, both, strict=True):
                coverage = coverage.plus(self._encode(side[start:stop], vectors, first=start))
                normalize(vectors, vectors)
            pairs = np.arange(stop - start)
            cosines[start:stop] = pair_cosines(both[0], pairs, both[1], pairs)
        return cosines, coverage

    def known_words(self, sentences: Sentences) -> list[list[str]]:
        """The words that each sentence is pooled from, as the vocabulary spells them."""
        listed, reader = as_sentences("sentences", sentences), self._workspace().reader
        known, size = [], len(self._embeddings.store)
        for start, stop in batches.parts(listed):
            for terms in batches.read_part(reader, listed[start:stop], None, start):
                rows = terms.rows.astype(np.int64)
                words = self._embeddings.names.take(np.minimum(rows, size - 1))
                for place in np.flatnonzero(rows >= size).tolist():
                    words[place] = reader.composed[rows[place] - size]
                known += [words[first:last] for first, last in pairwise(terms.offsets.tolist())]
        return known

    def fit(self, sentences: Sentences | PathLike, y: object = None) -> Self:
        """Learn word frequencies and common components from sentences or a file, where the options use them.

        The weighting `auto` keeps the vocabulary's frequencies. `y` is scikit-learn's, and is unused.
        """
        sentences, settings, fitted = as_corpus(sentences), self._settings, fitting.Fitted()
        if not self.learns:
            return self
        if settings.counts_words:
            if settings.components and isinstance(sentences, Iterator):
                sentences = list(sentences)  # It is read twice.
            size = len(self._embeddings.store)
            fitted = fitting.Fitted(fitting.tally(self._new_reader, size, sentences, self.threads))
        if settings.components:
            plain = copy.copy(self)
            plain._settings, plain._fitted = replace(settings, components=0, with_maximum=False), fitted
            remover = fitting.remover(plain.encode_stream(sentences), settings)
            fitted = plain._fitted._replace(remover=remover)
        self._restart(fitted)
        return self

    def snapshot(self) -> Self:
        """A copy that goes on encoding as this one does now, whatever is fitted or set on this one later."""
        workspace, twin = self._workspace(), copy.copy(self)
        twin._current = workspace
        return twin

    def save(self, path: PathLike) -> None:
        """Write the options and all that was fitted. The word vectors are not part of it."""
        self._workspace()
        options = {name: value for name, value in self._options.items() if name not in ("index", "threads")}
        if options["stop_words"] is not None:
            options["stop_words"] = sorted(self._settings.stop_words)
        options["counts"] = self._settings.counts
        saving.write(path, saving.Saved(self._embeddings, options, self._fitted, self._settings.by_column))

    @classmethod
    def load(cls, path: PathLike, index: Index, *, threads: int | None = None) -> Self:
        """The encoder that `save` wrote, on the same vectors."""
        saved, encoder = saving.read(path, contents(index)), cls(index, threads=threads)
        encoder._embeddings = saved.embeddings
        encoder.set_params(**saved.options)._fitted = saved.fitted
        encoder._settings = replace(encoder._settings, by_column=saved.by_column)
        return encoder

    def _new_reader(self) -> Reader:
        embeddings = self._embeddings
        if embeddings.tokenizer is not None:
            return ModelTokens(embeddings, embeddings.tokenizer, by_word=self.weighting == "classes")
        phrases = phrase_table(embeddings, self.threads) if self._settings.phrases else NO_PHRASES
        return Lexicon(embeddings, phrases, hash_numbers=self.weighting == "auto")

    def _workspace(self) -> Workspace:
        """The workspace, made on first use and again whenever it is full."""
        with self._lock:
            if self._current is None:
                reader = self._new_reader()
                recipe = Recipe(self._embeddings, self._settings, self._fitted, reader)
                self._fitted, self._current = recipe.fitted, Workspace(recipe, reader)
            elif self._current.is_full:
                self._current = Workspace(self._current.recipe, self._new_reader())
            return self._current

    # The rest is what scikit-learn asks of a transformer.

    def transform(self, sentences: Sentences) -> Any:
        """`encode`, in the container that `set_output` chose."""
        return self._contained(self.encode(sentences), sentences)

    def fit_transform(self, sentences: Sentences | PathLike, y: object = None) -> Any:
        listed = as_sentences("sentences", as_corpus(sentences))
        return self._contained(self.fit(listed).encode(listed), sentences)

    def set_output(self, *, transform: str | None = None) -> Self:
        """Choose what `transform` and `fit_transform` return. Until then, scikit-learn's configuration does."""
        if transform is not None:
            self._output = one_of("transform", transform, ("default", "pandas", "polars"))
        return self

    def _contained(self, vectors: Floats, sentences: Any) -> Any:
        sklearn = sys.modules.get("sklearn")  # Until it is imported, nobody has configured it.
        output = self._output or (sklearn.get_config()["transform_output"] if sklearn else "default")
        if output == "default":
            return vectors
        library, columns = import_module(output), self.get_feature_names_out().tolist()
        if output == "polars":
            return library.DataFrame(vectors, columns, orient="row")
        labels = sentences.index if isinstance(sentences, library.Series) else None
        return library.DataFrame(vectors, labels, columns, copy=False)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return dict(self._options)

    def set_params(self, **options: Any) -> Self:
        """Change options. What was fitted is forgotten only if it depends on one that changed."""
        if unknown := options.keys() - self._options.keys():
            raise InputError(
                f"SentenceEncoder has no option {min(unknown)}. It has: {', '.join(self._options)}"
            )
        if not options:
            return self
        old = copy.copy(self)
        self._configure({**self._options, **options}, None if "index" in options else self._embeddings)
        if self._embeddings is old._embeddings and self._settings.shaping_fit == old._settings.shaping_fit:
            self._fitted = old._fitted
            self._settings = replace(self._settings, by_column=old._settings.by_column)
        return self

    def get_feature_names_out(self, input_features: object = None) -> npt.NDArray[np.object_]:
        return np.array([f"sentenceencoder{column}" for column in range(self.dimensions)], object)

    def __sklearn_clone__(self) -> Self:
        """An unfitted copy that shares the index, which scikit-learn would copy."""
        clone = copy.copy(self)
        clone._fitted = fitting.Fitted()
        return clone

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        return Tags(
            estimator_type=None,
            target_tags=TargetTags(required=False),
            transformer_tags=TransformerTags(preserves_dtype=[]),
            requires_fit=False,
            input_tags=InputTags(one_d_array=True, two_d_array=False, string=True),
        )
