"""What a word means in a table of tokens, where `Ġking` or `▁king` is the word and `king` ends "walking"."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np

from vecsearch.runtime.arrays import Ints, Ragged
from vecsearch.store.vocabulary import Vocabulary
from vecsearch.text.folding import fold

_SAMPLE_TOKENS = 128
_LEAST_MARKED_SHARE = 0.05
_BYTE_LEVEL, _WORDPIECE = "Ġ(.+)", r"##.+|\[\w+\]"
_SIGNS = {_BYTE_LEVEL: "Ġ", "▁(.+)": "▁", "(.+)</w>": "a</w>", _WORDPIECE: "[UNK]"}
"""The form of a marked token in each notation, and a token that every full table in it has."""

# Byte-level BPE writes a visible byte as in Latin-1, and the other bytes as the characters from U+0100 on.
_TO_LATIN_1 = dict(enumerate([*range(33), *range(127, 161), 173], 0x100))


def as_asked(stored: Vocabulary, is_token_table: bool) -> Vocabulary:
    """`stored` as queries see it. It holds tokens if enough of them have a tokenizer's mark.

    Maltese words start with Ġ and GoogleNews's numbers with ##, so other vectors also need the notation's sign.
    """
    count = min(len(stored), _SAMPLE_TOKENS)
    sample = stored.take(np.arange(count) * len(stored) // count)
    marks = {form: len([*filter(re.compile(form).fullmatch, sample)]) for form in _SIGNS}
    form = max(marks, key=marks.__getitem__)
    if marks[form] < _LEAST_MARKED_SHARE * count or not (is_token_table or stored.row(_SIGNS[form]) >= 0):
        return stored
    if form != _WORDPIECE:
        return _MarkedWords(stored, form)
    stored.pieces = np.array([bool(re.fullmatch(form, token)) for token in stored.words])
    return stored  # Its words have no mark, and so need no other names.


class _MarkedWords(Vocabulary):
    """Tokens of which the words have the mark. Each answers to its text too, in any case.

    A piece answers to "##" and its spelling, and goes by that name if its bare spelling means something else.
    """

    def __init__(self, stored: Vocabulary, form: str) -> None:
        tokens, match = stored.words, re.compile(form, re.DOTALL).fullmatch
        texts = [marked[1] if (marked := match(token)) else token for token in tokens]
        is_piece = [text == token for text, token in zip(texts, tokens, strict=True)]
        if form == _BYTE_LEVEL or ("</w>" in form and "Ġ" in tokens):  # CLIP's tokens are bytes too.
            texts = list(map(_from_bytes, texts))
        self.pieces, self._texts = np.array(is_piece), Vocabulary(texts)
        self._piece_rows = {"##" + token: row for row, token in enumerate(tokens) if is_piece[row]}
        taken = {fold(text) for row, text in enumerate(texts) if not is_piece[row]}
        renamed = {
            row: name
            for name, row in self._piece_rows.items()
            if tokens[row] in self._piece_rows or fold(tokens[row]) in taken
        }
        super().__init__([renamed.get(row, token) for row, token in enumerate(tokens)])
        read = {text: row for row, text in enumerate(texts) if not is_piece[row] or fold(text) not in taken}
        self._known_rows = read | self.word_rows | self._piece_rows

    def _rows_for(self, words: Iterable[str]) -> dict[str, int]:
        return self._known_rows

    def texts(self, rows: Ints) -> list[str]:
        return self._texts.take(rows)

    def spellings(self, words: Sequence[str]) -> Ragged:
        """The words come before the pieces that read the same. A piece's name stands for pieces alone."""
        texts = [word if (row := self.row(word)) < 0 else self._texts.words[row] for word in words]
        owners, rows = (alike := self._texts.spellings(texts)).owners, alike.values
        is_piece = np.asarray(self.pieces)[rows]
        wanted = is_piece | np.array([word not in self._piece_rows for word in words], np.bool_)[owners]
        order = np.lexsort((is_piece, owners))
        return Ragged(alike.offsets, rows[order]).only(wanted[order])

    def suggest(self, word: str) -> list[str]:
        rows = self.rows(self._texts.suggest(word))
        return self.take(rows[rows >= 0])


def _from_bytes(text: str) -> str:
    """The text that byte-level BPE spells so. A part of a character stays an escape, such as \\xc3."""
    with suppress(UnicodeError):  # An added token is plain text.
        return text.translate(_TO_LATIN_1).encode("latin-1").decode(errors="backslashreplace")
    return text
