"""Reads sentences against a vocabulary of words.

Python works out each distinct spelling once, however intricate that is. Kernels then only look it up, so
neither the time to start nor the memory depends on the size of the vocabulary.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from vecsearch.runtime.arrays import Bytes, Floats, Ints
from vecsearch.runtime.bits import prefetch, signed
from vecsearch.runtime.jit import kernel
from vecsearch.runtime.locks import new_lock
from vecsearch.sentences.reading.phrases import PhraseTable, longest_phrase, mark_starts, word_hashes
from vecsearch.sentences.reading.spelling import Speller
from vecsearch.sentences.reading.stop_words import STOP_WORDS
from vecsearch.sentences.reading.terms import FIRST, NAME, PLAIN, Terms
from vecsearch.store.embeddings import Embeddings
from vecsearch.text.characters import APOSTROPHES
from vecsearch.text.splitter import Tokens, split_texts, whole_words
from vecsearch.text.word_table import Hashes, Ids, WordTable, grown

_Room: TypeAlias = tuple[Ids, Floats, Bytes, Ints]

MAX_SPELLINGS = 1_000_000
MAX_TEXT_BYTES = 64_000_000

_ROW, _COUNT, _PLACE, _STARTS_PHRASE = range(4)
_AHEAD = 32
_WORDS_AT_ONCE = 2**15
_POSSESSIVES = tuple(f"{apostrophe}s" for apostrophe in APOSTROPHES)
_NO_WEIGHTS = np.empty(0, np.float32)


class _Known(NamedTuple):
    """What is known of each spelling, by its id. `hashes` and `ranks` are for `longest_phrase`."""

    spellings: Ids = np.zeros((0, 4), np.int32)
    """`_ROW` to `_STARTS_PHRASE`. A spelling of one row holds it, and others point into `parts`."""
    parts: Ids = np.zeros(0, np.int32)
    hashes: Hashes = np.zeros((0, 4), np.uint64)
    ranks: Ids = np.zeros(0, np.int32)


class Lexicon:
    """A `Reader`. Its arrays only grow, so a thread can go on with the ones that it took under the lock."""

    def __init__(self, embeddings: Embeddings, phrases: PhraseTable, hash_numbers: bool = False) -> None:
        self._vocabulary, self._phrases = embeddings.vocabulary, phrases
        self._speller = Speller(embeddings, hash_numbers)
        self._table, self._lock = WordTable(), new_lock()
        self.composed = self._speller.composed
        self._learned = self._parts_used = 0
        self.is_full = False
        self._known = _Known()

    def read_texts(self, texts: Sequence[str]) -> Terms:
        return self._read(split_texts(texts, cut_unspaced=True), _NO_WEIGHTS)

    def read_tokens(self, tokens: list[str], offsets: Ints, weights: Floats | None) -> Terms:
        return self._read(whole_words(tokens, offsets), _NO_WEIGHTS if weights is None else weights)

    def spell(self, rows: Ints) -> list[str]:
        return self._vocabulary.take(rows)

    def _read(self, tokens: Tokens, given: Floats) -> Terms:
        with self._lock:
            ids = self._table.add(tokens)
            if len(self._table) > self._learned:
                new = self._table.words(self._learned)
                for start in range(0, len(new), _WORDS_AT_ONCE):
                    self._learn(new[start : start + _WORDS_AT_ONCE])
            known = self._known
        offsets, room = np.zeros(len(tokens.offsets), np.int64), len(ids) + len(ids) // 4 + 8
        while True:
            out = np.empty(room, np.int32), np.empty(room, np.float32), np.empty(room, np.uint8), offsets
            count, unknown = _list_terms(tokens, ids, given, known, self._phrases, out)
            if count <= room:
                break
            room *= 4
        terms = Terms(out[0][:count], out[1][:count], out[2][:count], offsets, unknown)
        has_hashed = self._speller.hashes_numbers and self.composed
        return _without_lone_numbers(terms, len(self._vocabulary)) if has_hashed else terms

    def _learn(self, words: list[str]) -> None:
        found, new = self._speller.rows(words), slice(self._learned, self._learned + len(words))
        counts = found.lengths
        several = found.take(np.flatnonzero(counts > 1))
        used = self._parts_used + len(several.values)
        table, parts, hashes, ranks = self._known
        table, parts = grown(table, new.stop), grown(parts, used)
        parts[self._parts_used : used] = several.values
        spellings = table[new]
        spellings[counts == 1, _ROW] = found.values[found.offsets[:-1][counts == 1]]
        spellings[counts > 1, _ROW] = self._parts_used + several.offsets[:-1]
        spellings[:, _COUNT] = counts
        spellings[:, _PLACE] = [NAME if word[:1].isupper() else PLAIN for word in words]
        if len(self._phrases.keys):
            hashes, ranks = grown(hashes, new.stop), grown(ranks, new.stop)
            hashes[new], ranks[new] = word_hashes(words), self._rank(words)
            mark_starts(hashes[new], self._phrases.keys, spellings, _STARTS_PHRASE)
        self._known = _Known(table, parts, hashes, ranks)
        self._parts_used, self._learned = used, new.stop
        self.is_full = new.stop > MAX_SPELLINGS or self._table.text_size > MAX_TEXT_BYTES

    def _rank(self, words: list[str]) -> Ints:
        """Each word's row as it is spelled. A missing word is the rarest, unless it is a function word."""
        ranks = self._vocabulary.rows([word[:-2] if word.endswith(_POSSESSIVES) else word for word in words])
        for place in np.flatnonzero(ranks < 0).tolist():
            ranks[place] = 0 if words[place].lower() in STOP_WORDS else len(self._vocabulary)
        return ranks


def _without_lone_numbers(terms: Terms, words: int) -> Terms:
    """Count the hashed terms, whose rows start at `words`, and drop them where a sentence has no others."""
    hashed = np.flatnonzero(terms.rows >= words)
    if not len(hashed):
        return terms
    owners, lengths = terms.offsets.searchsorted(hashed, "right") - 1, np.diff(terms.offsets)
    has_word = np.bincount(owners, minlength=len(lengths)) < lengths
    kept = int(np.count_nonzero(has_word[owners]))
    if kept == len(hashed):
        return terms._replace(hashed=kept)
    keep, offsets = has_word.repeat(lengths), np.append(0, (lengths * has_word).cumsum())
    unknown = terms.unknown + len(hashed) - kept
    return Terms(terms.rows[keep], terms.weights[keep], terms.places[keep], offsets, unknown, kept)


@kernel
def _list_terms(
    tokens: Tokens, ids: Ids, given: Floats, lexicon: _Known, phrases: PhraseTable, out: _Room
) -> tuple[int, int]:
    """Fill the arrays of `Terms`. Counts the terms and the unknown words, and stops if the terms do not fit.

    A phrase weighs the mean of its words' `given` weights, and each part of a word weighs what the word does.
    """
    spellings, parts, hashes, ranks = lexicon
    rows, weights, places, offsets = out
    lines, terms, unknown = tokens.offsets, 0, 0
    for line in range(len(lines) - 1):
        word, stop, begun = lines[line], lines[line + 1], False
        while word < stop:
            known = np.uint64(ids[np.uint64(word)])
            prefetch(spellings, spellings.shape[1] * ids[np.uint64(min(word + _AHEAD, len(ids) - 1))])
            row, count, end = signed(spellings[known, _ROW]), signed(spellings[known, _COUNT]), word + 1
            if spellings[known, _STARTS_PHRASE]:
                phrase, end = longest_phrase(tokens, ids, word, stop, hashes, ranks, phrases)
                if phrase >= 0:
                    row, count = phrase, 1
            weight = 1.0
            if len(given):
                weight = 0.0
                for member in range(word, end):
                    weight += given[member] / (end - word)
            if terms + count > len(rows):
                return terms + count, unknown
            for part in range(count):
                term, found = np.uint64(terms), row if count == 1 else parts[row + part]
                rows[term], weights[term] = found, weight
                places[term] = spellings[known, _PLACE] if begun else FIRST
                terms += found >= 0
                unknown += found < 0
            begun |= count > 0
            word = end
        offsets[line + 1] = terms
    return terms, unknown
