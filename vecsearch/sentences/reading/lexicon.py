"""Reads sentences against a vocabulary of words.

Python works out each distinct spelling once, however intricate that is. Kernels then only look it up, so
neither the time to start nor the memory depends on the size of the vocabulary.
"""

from collections.abc import Sequence

import numpy as np

from vecsearch.runtime.arrays import Bytes, Floats, Ints
from vecsearch.runtime.jit import kernel
from vecsearch.runtime.locks import new_lock
from vecsearch.sentences.reading.phrases import PhraseTable, longest_phrase, mark_starts, word_hashes
from vecsearch.sentences.reading.spelling import Speller
from vecsearch.sentences.reading.stop_words import STOP_WORDS
from vecsearch.sentences.reading.terms import FIRST, NAME, PLAIN, Terms
from vecsearch.store.embeddings import Embeddings
from vecsearch.text.characters import APOSTROPHES
from vecsearch.text.splitter import Places, Tokens, signed, split_texts, whole_words
from vecsearch.text.word_table import Hashes, Ids, WordTable, grown, prefetch

MAX_SPELLINGS = 1_000_000
MAX_TEXT_BYTES = 64_000_000

# The columns of `Lexicon._spellings`. A spelling of one row holds it, and others point into `_parts`.
_ROW, _COUNT, _PLACE, _STARTS_PHRASE = range(4)
_AHEAD = 32
_WORDS_AT_ONCE = 2**15
_POSSESSIVES = tuple(f"{apostrophe}s" for apostrophe in APOSTROPHES)
_NO_WEIGHTS = np.empty(0, np.float32)


class Lexicon:
    """A `Reader`. Its arrays only grow, so a thread can go on with the ones that it took under the lock."""

    def __init__(self, embeddings: Embeddings, phrases: PhraseTable, hash_numbers: bool = False) -> None:
        self._vocabulary, self._phrases = embeddings.vocabulary, phrases
        self._speller = Speller(embeddings, hash_numbers)
        self._table, self._lock = WordTable(), new_lock()
        self.composed = self._speller.composed
        self._learned = self._parts_used = 0
        self.is_full = False
        self._spellings: Ids = np.zeros((0, 4), np.int32)
        self._parts: Ids = np.zeros(0, np.int32)
        self._hashes: Hashes = np.zeros((0, 4), np.uint64)
        self._ranks: Ids = np.zeros(0, np.int32)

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
            spellings, parts, hashes, ranks = self._spellings, self._parts, self._hashes, self._ranks
        offsets, room = np.zeros(len(tokens.offsets), np.int64), len(ids) + len(ids) // 4 + 8
        while True:
            rows, weights = np.empty(room, np.int32), np.empty(room, np.float32)
            places, (keys, phrases) = np.empty(room, np.uint8), self._phrases
            unknown = _list_terms(
                *tokens,
                ids,
                given,
                spellings,
                parts,
                hashes,
                ranks,
                keys,
                phrases,
                rows,
                weights,
                places,
                offsets,
            )
            if unknown >= 0:
                count = offsets[-1]
                terms = Terms(rows[:count], weights[:count], places[:count], offsets, unknown)
                has_hashed = self._speller.hashes_numbers and self.composed
                return _without_lone_numbers(terms, len(self._vocabulary)) if has_hashed else terms
            room *= 4

    def _learn(self, words: list[str]) -> None:
        found, new = self._speller.rows(words), slice(self._learned, self._learned + len(words))
        counts = found.lengths
        several = found.take(np.flatnonzero(counts > 1))
        used = self._parts_used + len(several.values)
        self._parts = grown(self._parts, used)
        self._parts[self._parts_used : used] = several.values
        self._spellings = grown(self._spellings, new.stop)
        spellings = self._spellings[new]
        spellings[counts == 1, _ROW] = found.values[found.offsets[:-1][counts == 1]]
        spellings[counts > 1, _ROW] = self._parts_used + several.offsets[:-1]
        spellings[:, _COUNT] = counts
        spellings[:, _PLACE] = [NAME if word[:1].isupper() else PLAIN for word in words]
        if len(self._phrases.keys):
            self._hashes, self._ranks = grown(self._hashes, new.stop), grown(self._ranks, new.stop)
            self._hashes[new], self._ranks[new] = word_hashes(words), self._rank(words)
            starts = np.empty(len(words), np.uint8)
            mark_starts(self._hashes[new, 1].copy(), self._phrases.keys, starts)
            spellings[:, _STARTS_PHRASE] = starts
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
    data: Bytes,
    spans: Places,
    lines: Ints,
    ids: Ids,
    given: Floats,
    spellings: Ids,
    parts: Ids,
    hashes: Hashes,
    ranks: Ids,
    phrase_keys: Hashes,
    phrase_rows: Ids,
    rows: Ids,
    weights: Floats,
    places: Bytes,
    offsets: Ints,
) -> int:
    """Fill the arrays of `Terms`. Returns the number of unknown words, or -1 if the arrays are too short.

    A phrase weighs the mean of its words' `given` weights, and each part of a word weighs what the word does.
    """
    terms, unknown, is_plain = 0, 0, len(given) == 0
    for line in range(len(lines) - 1):
        word, stop, begun = lines[line], lines[line + 1], False
        while word < stop:
            known = np.uint64(ids[np.uint64(word)])
            prefetch(spellings, spellings.shape[1] * ids[np.uint64(min(word + _AHEAD, len(ids) - 1))])
            row, count, end = signed(spellings[known, _ROW]), signed(spellings[known, _COUNT]), word + 1
            if (
                count == 1
                and row >= 0
                and is_plain
                and not spellings[known, _STARTS_PHRASE]
                and terms < len(rows)
            ):
                term = np.uint64(terms)
                rows[term], weights[term], places[term] = row, 1, spellings[known, _PLACE] if begun else FIRST
                terms, word, begun = terms + 1, end, True
                continue
            if spellings[known, _STARTS_PHRASE]:
                phrase, end = longest_phrase(
                    data, spans, ids, word, stop, hashes, ranks, phrase_keys, phrase_rows
                )
                if phrase >= 0:
                    row, count = phrase, 1
            weight = 1.0
            if not is_plain:
                weight = 0.0
                for member in range(word, end):
                    weight += given[member] / (end - word)
            if terms + count > len(rows):
                return -1
            for part in range(count):
                term, found = np.uint64(terms), row if count == 1 else parts[row + part]
                rows[term], weights[term] = found, weight
                places[term] = spellings[known, _PLACE] if begun else FIRST
                terms += found >= 0
                unknown += found < 0
            begun |= count > 0
            word = end
        offsets[line + 1] = terms
    return unknown
