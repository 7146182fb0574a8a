"""`SentenceEncoder`: sentences -> the weighted means of their word vectors."""

import copy
import logging
import operator
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError
from vecsearch.index.words import Index, contents, threads_for
from vecsearch.runtime.arrays import Floats, Ints
from vecsearch.runtime.files import PathLike
from vecsearch.runtime.locks import new_lock
from vecsearch.runtime.parallel import Progress, run_tasks, spans, thread_count
from vecsearch.search.metrics import pair_cosines
from vecsearch.sentences import batches, first_sample, fitting, saving
from vecsearch.sentences.batches import Sentences, TokenWeights, as_sentences
from vecsearch.sentences.frequencies import checked_counts
from vecsearch.sentences.line_files import as_corpus
from vecsearch.sentences.reading.lexicon import Lexicon
from vecsearch.sentences.reading.model_tokens import ModelTokens
from vecsearch.sentences.reading.phrases import NO_PHRASES, phrase_table
from vecsearch.sentences.reading.terms import Reader
from vecsearch.sentences.recipe import Recipe
from vecsearch.sentences.settings import Counts, Settings, WordList
from vecsearch.sentences.workspace import Workspace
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
            log.warning(
                "No known word, and so a zero vector: %s of %s %s.",
                f"{self.empty:,}",
                f"{self.sentences:,}",
                what,
            )


class SentenceEncoder:
    """Turns strings, or lists of tokens, into vectors. A sentence's vector never depends on its batch.

    Any number of threads may use it at once. It is a scikit-learn transformer, without importing that.
    """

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

    def _configure(self, options: dict[str, Any]) -> None:
        index = options["index"]
        if not isinstance(index, Index):
            raise InputError(f"index must be an Index, as vecsearch.load returns, not {type(index).__name__}")
        thread_count(options["threads"])
        if isinstance(options["stop_words"], Iterator):
            options["stop_words"] = list(options["stop_words"])
        settings = Settings.check(options, index.dimensions)
        counts = None if options["counts"] is None else checked_counts(options["counts"])
        self.__setstate__((options, settings, counts, fitting.Fitted()))

    def __getstate__(self) -> tuple[Any, ...]:
        return self._options, self._settings, self._counts, self._fitted

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._options: dict[str, Any] = state[0]
        self._settings: Settings = state[1]
        self._counts: dict[str, float] | None = state[2]
        self._fitted: fitting.Fitted = state[3]
        self._lock = new_lock()
        self._current: Workspace | None = None

    def __repr__(self) -> str:
        name = contents(self.index).name
        return f"<SentenceEncoder {self.weighting} on {name!r}: {self.dimensions} dimensions>"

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
        return self.index.dimensions * (2 if self._settings.with_maximum else 1)

    @property
    def threads(self) -> int:
        return threads_for(self.index, self._options["threads"])

    @property
    def learns(self) -> bool:
        """Whether `fit` has anything to learn under these options."""
        return self._counts_words or self._settings.components > 0

    @property
    def _counts_words(self) -> bool:
        return self._settings.uses_frequencies and self.weighting != "auto" and self._counts is None

    def encode(
        self, sentences: Sentences, weights: TokenWeights | None = None, *, progress: Progress | None = None
    ) -> Floats:
        """One float32 row a sentence. One with no known word gets zeros, and a warning counts those.

        `weights` gives each token of each sentence a factor, on top of the weighting's.
        """
        listed = as_sentences("sentences", sentences)
        vectors = np.empty((len(listed), self.dimensions), np.float32)
        self._encode(listed, vectors, batches.as_weights(weights, listed), progress=progress).warn()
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
        if not (
            isinstance(out, np.ndarray)
            and out.shape == shape
            and out.dtype == np.float32
            and out.flags.carray
        ):
            raise InputError(f"out must be a writable, C-contiguous float32 array of shape {shape}")
        return self._encode(listed, np.asarray(out), batches.as_weights(weights, listed), progress=progress)

    def _encode(
        self,
        sentences: list[Any],
        out: Floats,
        weights: list[Any] | None = None,
        first: int = 0,
        progress: Progress | None = None,
    ) -> Coverage:
        def encode_part(span: tuple[int, int]) -> Coverage:
            workspace, part, coverage = self._workspace(), slice(*span), Coverage()
            given = None if weights is None else weights[part]
            for start, terms in batches.read_part(workspace.reader, sentences[part], given, first + span[0]):
                count = len(terms.offsets) - 1
                workspace.pool(terms, out[start - first : start - first + count])
                empty = int(np.count_nonzero(terms.offsets[1:] == terms.offsets[:-1]))
                found, unknown = len(terms.rows) - terms.hashed, terms.unknown + terms.hashed
                coverage = coverage.plus(Coverage(count, empty, found, unknown))
            if progress is not None:
                progress(span[1], len(sentences))
            return coverage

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
        for block in batches.blocks("sentences", as_corpus(sentences)):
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
        listed, reader, size = as_sentences("sentences", sentences), self._workspace().reader, len(self.index)
        known = []
        for start, stop in batches.parts(listed):
            for _, terms in batches.read_part(reader, listed[start:stop], None, start):
                rows: Ints = terms.rows.astype(np.int64)
                words = contents(self.index).names.take(np.minimum(rows, size - 1))
                for place in np.flatnonzero(rows >= size).tolist():
                    words[place] = reader.composed[rows[place] - size]
                known += [words[first:last] for first, last in pairwise(terms.offsets.tolist())]
        return known

    def fit(self, sentences: Sentences | PathLike, y: object = None) -> Self:
        """Learn word frequencies and common components from sentences or a file, where the options use them.

        The weighting `auto` keeps the vocabulary's frequencies. `y` is scikit-learn's, and is unused.
        """
        sentences = as_corpus(sentences)
        if not self.learns:
            return self
        settings, fresh, counts_words = self._settings, copy.copy(self), self._counts_words
        if counts_words and settings.components and isinstance(sentences, Iterator):
            sentences = list(sentences)  # It is read twice.
        tally = (
            fitting.tally(self._new_reader, len(self.index), sentences, self.threads)
            if counts_words
            else None
        )
        fresh._fitted = fitting.Fitted(tally)
        if settings.components:
            fresh._settings = replace(settings, with_maximum=False)
            recipe = fresh._recipe(fresh._new_reader()).with_whitening()
            fresh._current = Workspace(recipe, fresh._new_reader())
            moment = fitting.moment(fresh.encode_stream(sentences), settings.components)
            fresh._fitted = fitting.Fitted(tally, recipe.whitening, recipe.with_remover(moment).remover)
        self.__setstate__((self._options, settings, self._counts, fresh._fitted))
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
        options["counts"] = self._counts
        saving.write(path, contents(self.index), options, self._fitted, self._settings.by_column)

    @classmethod
    def load(cls, path: PathLike, index: Index, *, threads: int | None = None) -> Self:
        """The encoder that `save` wrote, on the same vectors."""
        index = first_sample.index_for(path, index)
        encoder = cls(index, threads=threads)
        options, fitted, by_column = saving.read(os.fspath(path), contents(index))
        encoder.set_params(**options)._fitted = fitted
        encoder._settings = replace(encoder._settings, by_column=by_column)
        return encoder

    def _new_reader(self) -> Reader:
        embeddings = contents(self.index)
        if embeddings.tokenizer is not None:
            return ModelTokens(embeddings, embeddings.tokenizer, by_word=self.weighting == "classes")
        phrases = phrase_table(embeddings, self.threads) if self._settings.phrases else NO_PHRASES
        return Lexicon(embeddings, phrases, hash_numbers=self.weighting == "auto")

    def _recipe(self, reader: Reader) -> Recipe:
        """The recipe as far as its frequencies."""
        recipe = Recipe(contents(self.index), self._settings, reader.spell)
        return recipe.with_frequencies(self._counts, self._fitted.tally)

    def _workspace(self) -> Workspace:
        """The workspace, made on first use and again whenever it is full."""
        with self._lock:
            if self._current is None:
                reader, (tally, whitening, remover) = self._new_reader(), self._fitted
                recipe = self._recipe(reader)
                recipe = (
                    recipe.with_whitening() if whitening is None else replace(recipe, whitening=whitening)
                )
                recipe = recipe.with_remover() if remover is None else replace(recipe, remover=remover)
                self._fitted = fitting.Fitted(tally, recipe.whitening, recipe.remover)
                self._current = Workspace(recipe, reader)
            elif self._current.is_full:
                reader = self._new_reader()
                self._current = Workspace(replace(self._current.recipe, spell=reader.spell), reader)
            return self._current

    # The rest is what scikit-learn asks of a transformer.

    def transform(self, sentences: Sentences) -> Floats:
        return self.encode(sentences)

    def fit_transform(self, sentences: Sentences | PathLike, y: object = None) -> Floats:
        listed = as_sentences("sentences", as_corpus(sentences))
        return self.fit(listed).encode(listed)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return dict(self._options)

    def set_params(self, **options: Any) -> Self:
        """Change options. What was fitted is forgotten only if it depends on one that changed."""
        if unknown := options.keys() - self._options.keys():
            raise InputError(
                f"SentenceEncoder has no option {min(unknown)}. It has: {', '.join(self._options)}"
            )
        if options:
            old = copy.copy(self)
            self._configure({**self._options, **options})
            if (
                contents(self.index) is contents(old.index)
                and self._counts == old._counts
                and self._settings.shaping_fit == old._settings.shaping_fit
            ):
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
