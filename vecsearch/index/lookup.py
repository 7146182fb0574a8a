"""Callers' words -> their rows and vectors."""

import numpy as np

from vecsearch.errors import InputError, UnknownWordError
from vecsearch.runtime.arrays import Floats, Ints, Mask, Ragged
from vecsearch.store.embeddings import Embeddings
from vecsearch.store.segment import Segment
from vecsearch.store.vocabulary import Vocabulary


def unknown_word(vocabulary: Vocabulary, word: str) -> UnknownWordError:
    """The error for a word with no vector, with near spellings."""
    near = vocabulary.suggest(word)
    hint = f" Did you mean {', '.join(map(repr, near))}?" if near else ""
    return UnknownWordError(f"{word[:200]!r} is not in the vocabulary.{hint}")


def find_rows(vocabulary: Vocabulary, words: list[str]) -> Ints:
    """Each word's row by its exact spelling, else by its earliest case variant, else -1."""
    rows = vocabulary.rows(words)
    missing = (rows < 0).nonzero()[0]
    if len(missing):
        variants = vocabulary.spellings([words[place] for place in missing.tolist()])
        found = variants.lengths > 0
        rows[missing[found]] = variants.values[variants.offsets[:-1][found]]
    return rows


class Lookup:
    """The vectors of a list of query words: from the vocabulary, else from subwords.

    A word with no vector, or a zero one, is an error unless `skip`. Then it is False in `usable`.
    """

    def __init__(self, embeddings: Embeddings, words: list[str], skip: bool = False) -> None:
        self.words, self.vocabulary, self.store = words, embeddings.names, embeddings.store
        self.rows = self.vocabulary.rows(words)
        if len(missing := (self.rows < 0).nonzero()[0]):
            self.rows = find_rows(self.vocabulary, words)
            missing = (self.rows < 0).nonzero()[0]
        self.norms, self._missing = self.store.norms[self.rows], missing
        self._composed: Segment | None = None
        if len(self._missing):
            self.norms[self._missing] = 0
            subwords = embeddings.subwords
            if subwords is not None:
                self._composed = Segment.from_vectors(
                    subwords.vectors([words[i] for i in self._missing.tolist()])
                )
                self.norms[self._missing] = self._composed.norms
        self.usable: Mask = self.norms > 0
        if not skip and np.count_nonzero(self.usable) < len(words):
            place = int(self.usable.argmin())
            if self.rows[place] < 0:
                raise unknown_word(self.vocabulary, words[place])
            raise InputError(f"The vector of {words[place]!r} is all zeros, so it has no neighbours")

    def unit(self, places: Ints) -> Floats:
        """The unit vectors of the words at these places in the list."""
        rows = self.rows[places]
        unit = self.store.rows(rows)
        if self._composed is not None:
            unit[rows < 0] = self._composed.floats[self._missing.searchsorted(places[rows < 0])]
        return unit

    def vectors(self, places: Ints, as_units: bool) -> Floats:
        """The same, or else at their original lengths."""
        vectors: Floats = self.unit(places) if as_units else self.unit(places) * self.norms[places, None]
        return vectors

    def own_rows(self, places: Ints) -> Ragged:
        """For each of these words, a list of its row, which is empty for a word outside the vocabulary."""
        own = Ragged(np.arange(len(places) + 1), self.rows[places])
        return own if self._composed is None else own.only(own.values >= 0)

    def spelled(self) -> list[str]:
        """Each word as the vocabulary spells it."""
        spelled = self.vocabulary.take(np.maximum(self.rows, 0))
        for place in self._missing.tolist():
            spelled[place] = self.words[place]
        return spelled
