"""What a word means in a table of tokens, where `Ġking` or `▁king` is the word and `king` ends "walking"."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from vecsearch.runtime.arrays import Ints, Mask, Ragged
from vecsearch.runtime.caching import cached_property
from vecsearch.store.vocabulary import Vocabulary, WordList
from vecsearch.text.folding import fold

_PIECE = "##"
_SAMPLE = 128

# Byte-level BPE writes a visible byte as in Latin-1, and the other bytes as the characters from U+0100 on.
_HIDDEN_BYTES = [*range(33), *range(127, 161), 173]
_TO_LATIN_1 = {256 + place: byte for place, byte in enumerate(_HIDDEN_BYTES)}


class _Notation(NamedTuple):
    word: str
    """How a token that is a word is written."""
    marked: str
    """Matches the tokens that have the notation's mark."""
    sign: str
    """A token that every full table in this notation has."""


_BYTE_LEVEL = _Notation("Ġ{}", "Ġ.", "Ġ")
_WORDPIECE = _Notation("{}", r"##.|\[\w+\]$", "[UNK]")
_NOTATIONS = (_BYTE_LEVEL, _Notation("▁{}", "▁.", "▁"), _Notation("{}</w>", ".+</w>$", "a</w>"), _WORDPIECE)


def as_asked(stored: Vocabulary, is_token_table: bool) -> Vocabulary:
    """`stored` as queries see it. It holds tokens if one in twenty has a tokenizer's mark.

    Maltese words start with Ġ and GoogleNews's numbers with ##, so other vectors also need the notation's sign.
    """
    count = min(len(stored), _SAMPLE)
    sample = stored.take(np.arange(count) * len(stored) // count)
    marks = {one: sum(1 for _ in filter(re.compile(one.marked).match, sample)) for one in _NOTATIONS}
    notation = max(marks, key=marks.__getitem__)
    if 20 * marks[notation] < count or not (is_token_table or stored.row(notation.sign) >= 0):
        return stored
    if notation is not _WORDPIECE:
        return _MarkedWords(stored, notation)
    stored.is_piece = re.compile(notation.marked).match  # Its words have no mark, and so need no view.
    return stored


class _MarkedWords(Vocabulary):
    """Tokens of which the words have the mark. Each answers to its text too, in any case.

    A piece answers to "##" and its spelling, and goes by that name if its bare spelling means something else.
    Look-ups go through the stored table, so the first is as quick as in any vocabulary.
    """

    def __init__(self, stored: Vocabulary, notation: _Notation) -> None:
        self._start(len(stored))
        self._stored, self._is_word = stored, re.compile(notation.marked, re.DOTALL).match
        self._before, self._after = notation.word.split("{}")
        # CLIP's tokens are bytes too, and so include the one for a space.
        self._is_bytes = notation is _BYTE_LEVEL or bool(self._after and stored.row(_BYTE_LEVEL.sign) >= 0)

    @cached_property
    def pieces(self) -> Mask:
        return np.array([not self._is_word(token) for token in self._stored.words])

    @cached_property
    def words(self) -> list[str]:
        return WordList(self.take(np.arange(len(self))))

    def take(self, rows: Ints) -> list[str]:
        tokens = self._stored.take(rows)
        pieces = [token for token in set(tokens) if not self._is_word(token)]
        taken = self._rows_reading(pieces, as_word=True)
        names = {
            piece: _PIECE + piece
            for piece, words in zip(pieces, taken, strict=True)
            if words or self._piece_row(piece) >= 0
        }
        return [names.get(token, token) for token in tokens]

    def texts(self, rows: Ints) -> list[str]:
        return list(map(self._text, self._stored.take(rows)))

    def row(self, word: str) -> int:
        if (row := self._known_rows.get(word)) is None:
            row = self._find(word)
            if row >= 0:
                self._known_rows[word] = row
        return row

    def rows(self, words: Iterable[str]) -> Ints:
        listed = list(words)
        new = [word for word in listed if word not in self._known_rows]
        self._rows_reading(new, as_word=True)  # The stored table remembers, and is far faster in one batch.
        return np.fromiter(map(self.row, listed), np.int64)

    def spellings(self, words: Sequence[str]) -> Ragged:
        """The words come before the pieces that read the same. A piece's name stands for pieces alone."""
        own = list(map(self._named_row, words))
        tokens = self._stored.take(np.maximum(np.array(own, np.int64), 0))
        texts = [
            word if row < 0 else self._text(token)
            for word, row, token in zip(words, own, tokens, strict=True)
        ]
        wholes, parts = self._rows_reading(texts, as_word=True), self._rows_reading(texts, as_word=False)
        lists = []
        for word, row, whole, part in zip(words, own, wholes, parts, strict=True):
            rows = part if self._piece_row(word) >= 0 else whole + part
            lists.append(rows if row < 0 or row in rows else [row])  # Such as a part of a character.
        return Ragged.from_lists(lists)

    def suggest(self, word: str) -> list[str]:
        return self.take(self._stored.rows(self._stored.suggest(self._before + word + self._after)))

    def _find(self, word: str) -> int:
        if (row := self._named_row(word)) >= 0:
            return row
        rows = self._rows_reading([word], as_word=True)[0] or self._rows_reading([word], as_word=False)[0]
        texts = self.texts(np.array(rows, np.int64))
        return rows[texts.index(word)] if word in texts else -1

    def _named_row(self, name: str) -> int:
        """The row of "##" and a piece, or of a token's own spelling unless a word has taken that."""
        if (row := self._piece_row(name)) >= 0:
            return row
        row = self._stored.row(name)
        return (
            row if row < 0 or self._is_word(name) or not self._rows_reading([name], as_word=True)[0] else -1
        )

    def _piece_row(self, name: str) -> int:
        token = name.removeprefix(_PIECE)
        return -1 if token == name or self._is_word(token) else self._stored.row(token)

    def _text(self, token: str) -> str:
        """Without the mark, and with bytes decoded. Part of a character is no text, and stays as it is."""
        text = token.removeprefix(self._before).removesuffix(self._after) if self._is_word(token) else token
        if not self._is_bytes or text.isascii():
            return text
        try:
            return text.translate(_TO_LATIN_1).encode("latin-1").decode()
        except UnicodeError:
            return token

    def _rows_reading(self, texts: Sequence[str], as_word: bool) -> list[list[int]]:
        """For each text, the rows of the words, or else of the pieces, that read like it in any case."""
        before, after = (self._before, self._after) if as_word else ("", "")
        spellings = self._stored.spellings([before + text + after for text in texts])
        found: list[list[int]] = [[] for _ in texts]
        tokens = self._stored.take(spellings.values)
        for place, row, token in zip(
            spellings.owners.tolist(), spellings.values.tolist(), tokens, strict=True
        ):
            if bool(self._is_word(token)) == as_word and (
                not self._is_bytes or token[len(before) :].isascii()
            ):
                found[place].append(row)
        for place, text in enumerate(texts if self._is_bytes else ()):
            if not text.isascii():
                found[place] = self._beyond_ascii.get((as_word, fold(text)), [])
        return found

    @cached_property
    def _beyond_ascii(self) -> dict[tuple[bool, str], list[int]]:
        """Byte-level tokens by their folded text, which folding their spelling does not give."""
        rows: dict[tuple[bool, str], list[int]] = {}
        for row, token in enumerate(self._stored.words):
            if not token.removeprefix(self._before).isascii() and (text := self._text(token)) != token:
                rows.setdefault((bool(self._is_word(token)), fold(text)), []).append(row)
        return rows
