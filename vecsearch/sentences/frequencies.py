"""How common each word is: from a corpus, from counts, from its rank, or else guessed from its length."""

import logging
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError
from vecsearch.index.lookup import find_rows
from vecsearch.runtime.arrays import Ints
from vecsearch.sentences.settings import Settings
from vecsearch.store.embeddings import Embeddings
from vecsearch.store.vocabulary import Vocabulary

log = logging.getLogger(__name__)

Doubles: TypeAlias = npt.NDArray[np.float64]

SENTENCE_LENGTH = 11
"""The words in a sentence, where no corpus tells."""
_SAMPLED_WORDS = 1000
_FEWEST_SORTED = 8
_ALPHABETICAL = 0.9
"""Words are in alphabetical order if this share of them rises, or falls."""
_HEAD_WORDS = 50, 300
"""The fewest and the most of the first tenth of a vocabulary whose lengths are compared with the rest."""
_SHORTER = 0.9
_POORLY_RANKED = "their ranks make poor frequencies. Give counts, fit on a corpus, or use the weighting auto."
_GUESSED = "the weights need no rank: they come from stop words and word length. Give counts for better ones."


class Tally(NamedTuple):
    """The rows that a corpus uses: how often each occurs, and in how many sentences."""

    rows: Ints
    occurrences: Ints
    holders: Ints
    sentences: int


class Frequencies(NamedTuple):
    """Each row's share of running text. A last entry, of zero, is for words outside the vocabulary."""

    shares: Doubles
    tally: Tally | None = None

    @property
    def sentence_length(self) -> float:
        tally = self.tally
        return SENTENCE_LENGTH if tally is None else int(tally.occurrences.sum()) / tally.sentences

    def of(self, rows: Ints) -> Doubles:
        return self.shares.take(rows, mode="clip")

    def commonest(self, count: int) -> Ints:
        """Up to `count` rows that occur, the commonest first."""
        rows = np.flatnonzero(self.shares)
        return rows[np.argsort(-self.shares[rows], kind="stable")[:count]]


def frequencies_for(embeddings: Embeddings, settings: Settings, tally: Tally | None = None) -> Frequencies:
    """From the first source that there is: given counts, a corpus, the vectors' own counts, or the order."""
    vocabulary = embeddings.vocabulary
    shares = np.zeros(len(vocabulary) + 1)
    if settings.counts is not None:
        _spread_counts(vocabulary, settings.counts, shares)
        return Frequencies(shares)
    if tally is not None:
        shares[tally.rows] = tally.occurrences
    elif embeddings.counts is not None and embeddings.counts.any():
        shares[:-1] = embeddings.counts
    else:
        ordered = embeddings.tokenizer is None and in_frequency_order(vocabulary)
        if not ordered:
            remedy = _GUESSED if settings.weighting == "auto" else _POORLY_RANKED
            log.warning("The words of %s are not in order of frequency, so %s", embeddings.name, remedy)
        by_rank = ordered or settings.weighting != "auto"
        shares[:-1] = 1 / np.arange(1, len(shares)) if by_rank else _guessed_shares(vocabulary, settings)
    shares /= shares.sum()
    return Frequencies(shares, tally)


def in_frequency_order(vocabulary: Vocabulary) -> bool:
    """False if the first words are in alphabetical order, or no shorter than the rest.

    In every language, the commonest words are short.
    """
    size = len(vocabulary)
    head = vocabulary.take(np.arange(min(size, _SAMPLED_WORDS)))
    if size >= _FEWEST_SORTED:
        for words in (head, [word.casefold() for word in head]):
            rising = sum(first < second for first, second in pairwise(words)) / (len(words) - 1)
            if max(rising, 1 - rising) >= _ALPHABETICAL:
                return False
    first, offsets = min(size // 10, _HEAD_WORDS[1]), vocabulary.offsets
    return first < _HEAD_WORDS[0] or bool(offsets[first] / first < _SHORTER * offsets[-1] / size)


def _guessed_shares(vocabulary: Vocabulary, settings: Settings) -> Doubles:
    """Stop words make up half of a text, and among the others a word is rarer the longer it is."""
    lengths = np.diff(vocabulary.offsets) - 1
    shares: Doubles = 1 / np.bincount(lengths)[lengths] / np.maximum(lengths, 4) ** 2
    stops = np.unique(vocabulary.spellings(sorted(settings.stop_words)).values)
    shares[stops] = shares.sum() / max(len(stops), 1)
    return shares


def _spread_counts(vocabulary: Vocabulary, counts: Mapping[str, float], shares: Doubles) -> None:
    """Counts are often of lower-cased text, so a spelling without one gets that of its commonest variant."""
    words, values = list(counts), np.fromiter(counts.values(), np.float64, len(counts))
    rows = find_rows(vocabulary, words)
    np.add.at(shares, rows[rows >= 0], values[rows >= 0])
    if not shares.any():
        raise InputError(f"None of the counted words, such as {words[0]!r:.60}, is in the vocabulary")
    variants = vocabulary.spellings([words[place] for place in np.flatnonzero(rows >= 0).tolist()])
    uncounted = shares[variants.values] == 0
    np.maximum.at(shares, variants.values[uncounted], values[rows >= 0][variants.owners[uncounted]])
    shares /= values.sum()
