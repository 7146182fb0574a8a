"""How common each word is: from a corpus, from counts, from its rank, or else guessed from its length."""

import logging
import math
import numbers
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError
from vecsearch.index.inputs import as_words
from vecsearch.index.lookup import find_rows
from vecsearch.runtime.arrays import Ints
from vecsearch.runtime.files import PathLike
from vecsearch.sentences.settings import Counts, Settings
from vecsearch.store.embeddings import Embeddings
from vecsearch.store.vocabulary import Vocabulary
from vecsearch.text.lines import open_text

log = logging.getLogger(__name__)

Doubles: TypeAlias = npt.NDArray[np.float64]

SENTENCE_LENGTH = 11
"""The words in a sentence, where no corpus tells."""

_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_COUNT = re.compile(r"\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")


@dataclass(frozen=True, eq=False)
class Tally:
    """The rows that a corpus uses: how often each occurs, and in how many sentences."""

    rows: Ints
    occurrences: Ints
    holders: Ints
    sentences: int


@dataclass(frozen=True, eq=False)
class Frequencies:
    """Each row's share of running text. A last entry, of zero, is for words outside the vocabulary."""

    shares: Doubles
    tally: Tally | None = None

    @property
    def sentence_length(self) -> float:
        return (
            SENTENCE_LENGTH
            if self.tally is None
            else int(self.tally.occurrences.sum()) / self.tally.sentences
        )

    def of(self, rows: Ints) -> Doubles:
        return self.shares.take(rows, mode="clip")

    def commonest(self, count: int) -> Ints:
        """Up to `count` rows that occur, the commonest first."""
        # Any `count` rows give a bound, and the first ones a tight bound where the words are in order.
        rows = np.flatnonzero(self.shares >= max(self.shares[:count].min(), 1e-300))
        if len(rows) > count:
            rows = rows[self.shares[rows] >= np.partition(self.shares[rows], -count)[-count]]
        return rows[np.argsort(-self.shares[rows], kind="stable")[:count]]


def frequencies_for(
    embeddings: Embeddings, settings: Settings, counts: Mapping[str, float] | None, tally: Tally | None
) -> Frequencies:
    """From the first source that there is: given counts, a corpus, the vectors' own counts, or the order."""
    vocabulary = embeddings.vocabulary
    shares = np.zeros(len(vocabulary) + 1)
    if counts is not None:
        _spread_counts(vocabulary, counts, shares)
        return Frequencies(shares)
    if tally is not None:
        shares[tally.rows] = tally.occurrences
    elif embeddings.counts is not None and embeddings.counts.any():
        shares[:-1] = embeddings.counts
    elif (
        ordered := embeddings.tokenizer is None and in_frequency_order(vocabulary)
    ) or settings.weighting != "auto":
        if not ordered:
            log.warning(
                "The words of %s are not in order of frequency, so their ranks make poor frequencies. "
                "Give counts, fit on a corpus, or use the weighting auto.",
                embeddings.name,
            )
        np.divide(1, np.arange(1, len(shares)), out=shares[:-1])
    else:
        log.warning(
            "The words of %s are not in order of frequency, so the weights need no rank: they come from stop "
            "words and word length. Word counts (--counts, or counts= in Python) would give better ones.",
            embeddings.name,
        )
        shares[:-1] = _guessed_shares(vocabulary, settings.stop_words)
    shares /= shares.sum()
    return Frequencies(shares, tally)


def in_frequency_order(vocabulary: Vocabulary) -> bool:
    """False if the first words are in alphabetical order, or no shorter than the rest.

    In every language, the commonest words are short.
    """
    size = len(vocabulary)
    head = vocabulary.take(np.arange(min(size, 1000)))
    if size >= 8:
        for words in (head, [word.casefold() for word in head]):
            rising = sum(first < second for first, second in pairwise(words)) / (len(words) - 1)
            if not 0.1 < rising < 0.9:
                return False
    first, offsets = min(size // 10, 300), vocabulary.offsets
    return first < 50 or bool(offsets[first] / first < 0.9 * offsets[-1] / size)


def _guessed_shares(vocabulary: Vocabulary, stop_words: frozenset[str]) -> Doubles:
    """Stop words make up half of a text, and among the others a word is rarer the longer it is."""
    lengths = np.diff(vocabulary.offsets) - 1
    shares: Doubles = 1 / np.bincount(lengths)[lengths] / np.maximum(lengths, 4) ** 2
    stops = np.unique(vocabulary.spellings(sorted(stop_words)).values)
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


def checked_counts(source: Counts) -> dict[str, float]:
    """Word -> count, from a mapping or a file."""
    if isinstance(source, str | os.PathLike):
        return read_counts(source)
    if not hasattr(source, "items"):
        raise InputError(
            f"counts must be a path or a mapping of words to counts, not {type(source).__name__}"
        )
    counts = dict(source.items())
    as_words("The keys of counts", counts)
    for word, count in counts.items():
        if not isinstance(count, numbers.Real) or not 0 <= float(count) < 1e100:
            raise InputError(f"The count of {word!r:.60} must be a number, at least 0, not {count!r:.60}")
    if not any(counts.values()):
        raise InputError("counts must hold some count above 0")
    return {word: float(count) for word, count in counts.items()}


def read_counts(path: PathLike, encoding: str = "utf-8") -> dict[str, float]:
    """A file with a word and its count on each line, in either order, and perhaps lines of titles above."""
    with open_text(path, encoding) as file:
        lines = [(number, line.strip(" \t\n").rstrip(",;")) for number, line in enumerate(file, 1)]
    lines = [(number, line) for number, line in lines if line]
    sample = [line for _, line in lines[:1000]]
    layouts = [(separator, first) for first in (False, True) for separator in "\t;, "]
    layout = max(layouts, key=lambda one: sum(_entry(line, *one) is not None for line in sample))
    counts: dict[str, float] = {}
    for place, (number, line) in enumerate(lines):
        entry = _entry(line, *layout)
        if entry is not None:
            counts[entry[0]] = counts.get(entry[0], 0) + entry[1]
        elif (counts or place >= 10 or line[-1].isdigit()) and not line.startswith("# "):
            raise InputError(f"{path}, line {number}: expected a word and its count, not {line!r:.70}")
        elif not line.startswith("# "):
            log.warning("%s, line %d: read %.70r as a title or a header.", path, number, line)
    if not any(counts.values()):
        raise InputError(
            f"{path} holds no counts. Each line should be a word and its count, such as 'the 1200'."
        )
    return counts


def _entry(line: str, separator: str, count_first: bool) -> tuple[str, float] | None:
    word, _, count = line.partition(separator)[::-1] if count_first else line.rpartition(separator)
    word, count = word.strip(" \t"), count.strip(' \t"')
    if not word or not _COUNT.fullmatch(count) or not math.isfinite(float(count)):
        return None
    if separator == ";" and _THOUSANDS.fullmatch(count):
        return None
    if len(word) > 2 and word[0] == word[-1] == '"':
        return word[1:-1].replace('""', '"'), float(count)
    # A separator inside a word means a third column, and then which one holds the count is a guess.
    return None if separator in word.strip(separator) else (word, float(count))
