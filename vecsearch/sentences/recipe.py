"""What a word adds to a sentence: its weight, times its vector after the optional steps.

Every step is done to words, once each, and not to sentences. That costs far less, and it is the same thing,
since pooling is linear. Only that of `usif` is not, so its components are removed from sentences.

For each word, `auto`:

1. Scales the vector to unit length, and whitens it with words weighted by frequency (Yokoi et al. 2024). Only
   half of the mean is removed.
2. Adds a pseudo-random direction, at half the vector's length, that a hash of the first four letters picks.
   For a number it is twice the length, and hashed from all digits. This separates words that only share
   contexts, such as 3 and 30, and draws the forms of one word together.
3. Applies the `sif` weight. Case variants of a common word share its frequency, and a stop word counts as at
   least 0.1% of text.

An unknown word with a digit in it gets such a direction alone, and still counts as unknown. Other unknown words
get none, since that lowers the STS Benchmark score.
"""

import hashlib

import numpy as np

from vecsearch.runtime.arrays import Floats, Ints, Mask
from vecsearch.runtime.caching import cached_property
from vecsearch.sentences.batches import Reader
from vecsearch.sentences.choices import TAKEN_BY
from vecsearch.sentences.fitting import Fitted, component_remover, fit_whitening, moments
from vecsearch.sentences.frequencies import Doubles, frequencies_for
from vecsearch.sentences.pooling import as_table, multiply
from vecsearch.sentences.reading.terms import PLAIN
from vecsearch.sentences.settings import Settings
from vecsearch.sentences.word_lists import stop_form
from vecsearch.store.embeddings import Embeddings
from vecsearch.store.segment import normalize
from vecsearch.text.characters import is_word

FITTED_WORDS = 20_000
"""Whitening and common components are fitted on this many of the commonest words."""
_LEAST_SENTENCES = 100
"""The mean word of a smaller corpus is what it is about, which must not be removed."""

# The constants of the weighting `auto`, which were chosen on the development part of the STS Benchmark.
_CENTRING = 0.5
_STEM_LETTERS = 4
_STEM_STRENGTH = 0.5
_NUMBER_STRENGTH = 2.0
_UNKNOWN_NUMBER_SIZE = 0.75
_LEAST_STOP_SHARE = 1e-3
_DAMPED_WORDS = 2000
_ROOMY_DIMENSIONS = 100
_SIZED_WORDS = 64


class Recipe:
    def __init__(self, embeddings: Embeddings, settings: Settings, fitted: Fitted, reader: Reader) -> None:
        """The steps that `fitted` lacks are fitted on the vocabulary. `self.fitted` has them all."""
        self.embeddings, self.settings = embeddings, settings
        tally, centre, whitening, remover = fitted
        if settings.uses_frequencies:
            self._frequencies = frequencies_for(embeddings, settings, tally)
        if settings.whiten and whitening is None:
            rows, shares = self._commonest()
            centre, whitening = fit_whitening(self._plain(rows, []), shares)
            # What is left of the mean lets any two sentences share a little, as people find that they do.
            centre *= _CENTRING if settings.weighting == "auto" else 1
        self._whitening = None if centre is None or whitening is None else (centre, as_table(whitening))
        self._remover: Floats | None = None
        if settings.components:
            remover = self._predict_remover(reader) if remover is None else remover
            self._remover = as_table(remover)
        self.fitted = Fitted(tally, centre, whitening, remover)

    def _predict_remover(self, reader: Reader) -> Floats:
        """Where there is no corpus: from the expected v vᵀ of a sentence that the frequencies would give."""
        rows, shares = self._commonest()
        vectors, factors = self.vectors(rows, reader)
        if self.settings.by_column:  # A column's length in a sentence is about its root mean square.
            sizes = np.sqrt(np.einsum("w,wd,wd->d", shares, vectors, vectors))
            vectors /= np.where(sizes > 0, sizes, 1)
        vectors *= factors[:, PLAIN, None]
        centre, covariance = moments(vectors, shares)
        moment = np.outer(centre, centre) + covariance / self._frequencies.sentence_length
        return component_remover(moment, self.settings)

    def vectors(self, rows: Ints, reader: Reader) -> tuple[Floats, Doubles]:
        """The vectors of a reader's ascending rows, and the factors that they still need: one, or one a place."""
        settings, size, words = self.settings, len(self.embeddings.store), []
        known = int(rows.searchsorted(size))
        composed = [reader.composed[row - size] for row in rows[known:].tolist()]
        if settings.weighting in TAKEN_BY["stop_words"]:
            words = reader.spell(rows[:known]) + composed
        forms = list(map(stop_form, words))
        stops = np.zeros(len(rows), bool)  # A token table's punctuation counts among them.
        stops[: len(forms)] = [form in settings.stop_words or not is_word(form) for form in forms]
        vectors = self._whitened(rows, composed)
        if settings.weighting == "auto":
            real = known if self.embeddings.subwords is None else len(rows)  # The rest are unknown numbers.
            _add_spelling(vectors[:real], forms[:real])
            if real < len(rows):
                vectors[real:] = 0
                _add_spelling(vectors[real:], forms[real:], _UNKNOWN_NUMBER_SIZE * self._typical_size)
        weights = self._weights(rows, stops, forms).astype(np.float32)[:, None]
        if settings.by_column:
            return vectors, weights.astype(np.float64)
        if self._remover is not None:
            vectors = multiply(vectors, self._remover)
        vectors *= weights
        if settings.weighting != "classes":
            return vectors, np.ones(weights.shape)
        by_place = settings.word_weight, settings.name_weight, settings.first_weight
        return vectors, np.where(stops[:, None], settings.stop_weight, by_place)

    def finish(self, pooled: Floats) -> None:
        """Do to sentences what could not be done to their words."""
        if self._remover is not None and self.settings.by_column:
            means = pooled[:, : len(self._remover)]
            means[:] = multiply(means, self._remover)

    def _whitened(self, rows: Ints, composed: list[str]) -> Floats:
        vectors = self._plain(rows, composed)
        if self._whitening is None:
            return vectors
        centre, table = self._whitening
        return multiply(vectors - centre, table)

    @cached_property
    def _typical_size(self) -> float:
        """The root mean square of a word's columns, by which unknown numbers are sized."""
        rows = np.flatnonzero(self.embeddings.store.norms)
        return float(np.sqrt(np.square(self._whitened(rows[:: len(rows) // _SIZED_WORDS + 1], [])).mean()))

    def _plain(self, rows: Ints, composed: list[str]) -> Floats:
        """The vectors as they are in the file, or for `auto` at unit length."""
        store, subwords = self.embeddings.store, self.embeddings.subwords
        rows = np.minimum(rows, len(store) - 1)
        vectors, norms = store.rows(rows), store.norms[rows]
        if composed and subwords is not None:
            norms[-len(composed) :] = normalize(subwords.vectors(composed), vectors[-len(composed) :])
        if self.settings.weighting != "auto":
            vectors *= norms[:, None]
        return vectors

    def _weights(self, rows: Ints, stops: Mask, forms: list[str]) -> Doubles:
        settings = self.settings
        match settings.weighting:
            case "stopword":
                return np.where(stops, settings.stop_weight, settings.word_weight)
            case "sif":
                return settings.smoothing / (settings.smoothing + self._frequencies.of(rows))
            case "usif":
                return self._usif_smoothing / (self._usif_smoothing / 2 + self._frequencies.of(rows))
            case "tfidf":
                return self._inverse_document_frequency(rows)
            case "auto":
                # "The" is as common as "the", and "And" is common although a vocabulary may lack "and".
                shares: Doubles = np.maximum(self._frequencies.of(rows), stops * _LEAST_STOP_SHARE)
                common = self._common_forms
                np.maximum(shares, [common.get(form, 0.0) for form in forms], out=shares)
                return settings.smoothing / (settings.smoothing + shares)
        return np.ones(len(rows))

    def _inverse_document_frequency(self, rows: Ints) -> Doubles:
        frequencies, tally = self._frequencies, self._frequencies.tally
        if tally is not None:
            places = np.minimum(tally.rows.searchsorted(rows), len(tally.rows) - 1)
            holders: Ints = np.where(tally.rows[places] == rows, tally.holders[places], 0)
            return 1 + np.log((1 + tally.sentences) / (1 + holders))
        shares = np.maximum(frequencies.of(rows), self._least_share)
        with np.errstate(divide="ignore"):
            return 1 - np.log(-np.expm1(frequencies.sentence_length * np.log1p(-shares)))

    @cached_property
    def _common_forms(self) -> dict[str, float]:
        """For the words that are common enough to weigh less, the share of their commonest spelling."""
        rows = self._frequencies.commonest(_DAMPED_WORDS)[::-1]
        words = map(stop_form, self.embeddings.vocabulary.take(rows))
        return dict(zip(words, self._frequencies.of(rows).tolist(), strict=True))

    @cached_property
    def _least_share(self) -> float:
        shares = self._frequencies.shares
        return float(shares[shares > 0].min())

    @cached_property
    def _usif_smoothing(self) -> float:
        """Ethayarajh's (2018) `a`, from the share of words that are commoner than in a random walk."""
        shares = self._frequencies.shares
        size = int(np.count_nonzero(shares))
        threshold = 1 - (1 - 1 / size) ** self._frequencies.sentence_length
        # In a tiny vocabulary no word is that common, and the formula would divide by zero.
        common = min(max(int(np.count_nonzero(shares > threshold)), 1), size - 0.5) / size
        return (1 - common) / (common * size / 2)

    def _commonest(self) -> tuple[Ints, Doubles]:
        frequencies = self._frequencies
        if frequencies.tally is not None and frequencies.tally.sentences < _LEAST_SENTENCES:
            frequencies = frequencies_for(self.embeddings, self.settings)
        rows = np.sort(frequencies.commonest(FITTED_WORDS))
        rows = rows[self.embeddings.store.norms[rows] > 0]
        shares = frequencies.of(rows)
        return rows, shares / (shares.sum() or 1)


def _add_spelling(vectors: Floats, words: list[str], scale: float | None = None) -> None:
    """Add to each vector a direction that a hash of its word's first letters picks, or of a whole number.

    Words that occur in the same contexts have alike vectors, though "3" is not "30" and Syria is not Iraq.
    This sets them apart, and draws the forms of one word together. Few dimensions have less room for it.
    With `scale`, the words are unknown numbers, and that stands for the size of the vectors that they lack.
    """
    dimensions = vectors.shape[1]
    numeric = [scale is not None or word[:1].isdigit() for word in words]
    stems = (word if number else word[:_STEM_LETTERS] for word, number in zip(words, numeric, strict=True))
    size = -(-dimensions // 8)
    digests = b"".join([hashlib.shake_128(stem.encode(errors="replace")).digest(size) for stem in stems])
    bits = np.unpackbits(np.frombuffer(digests, np.uint8).reshape(len(words), size), axis=1, count=dimensions)
    strengths = np.where(numeric, _NUMBER_STRENGTH, _STEM_STRENGTH) * min(dimensions / _ROOMY_DIMENSIONS, 1)
    sizes = np.sqrt(np.square(vectors).mean(axis=1)) if scale is None else scale
    vectors += (2 * bits.view(np.int8) - 1) * (strengths * sizes).astype(np.float32)[:, None]
