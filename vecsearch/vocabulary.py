"""Words <-> rows, by exact spelling or with case folded."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np

from vecsearch.arrays import Ints, Ragged


def fold(word: str) -> str:
    """The form that a word's spellings share, whatever their case and however accents are composed."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", word).casefold())


class Vocabulary:
    """Distinct words, in row order."""

    def __init__(self, words: list[str]) -> None:
        self.words = words

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {word: row for row, word in enumerate(self.words)}

    @cached_property
    def _spellings(self) -> dict[str, list[int]]:
        spellings: dict[str, list[int]] = {}
        for row, word in enumerate(self.words):
            spellings.setdefault(fold(word), []).append(row)
        return spellings

    def row(self, word: str) -> int:
        """The row of exactly this spelling, or -1."""
        return self._rows.get(word, -1)

    def rows(self, words: Iterable[str]) -> Ints:
        """`row` for each word."""
        return np.fromiter(map(self.row, words), np.int64)

    def spellings(self, words: Sequence[str]) -> Ragged:
        """For each word, the rows of all words that fold to the same form, earliest first."""
        return Ragged.from_lists([self._spellings.get(fold(word), ()) for word in words])

    def take(self, rows: Ints) -> list[str]:
        """The words at these rows."""
        return [self.words[row] for row in rows.tolist()]

    def suggest(self, word: str) -> list[str]:
        """Up to three words that are spelled nearly like `word`."""
        return difflib.get_close_matches(word, self.words, 3)
