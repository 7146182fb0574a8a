"""The entries of a vocabulary that span several words of text: New_York, "new york", or 北京.

A table maps the hash of a run of words to what is known of it. The lower-case run leads the search, one word
at a time, and the run as it is spelled then picks among the vocabulary's spellings.
"""

from functools import partial
from itertools import chain
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from vecsearch.runtime.arrays import Bytes, Ints
from vecsearch.runtime.bits import prefetch, signed
from vecsearch.runtime.jit import inlined, kernel
from vecsearch.runtime.parallel import run_tasks, spans
from vecsearch.store.embeddings import Embeddings
from vecsearch.text.characters import normal_form
from vecsearch.text.splitter import Places, Tokens, character_classes, split_lines, whole_words
from vecsearch.text.word_table import Hashes, Ids, mix, word_key

MAX_WORDS = 16
"""A longer entry is not looked for, so that the time to read text stays in proportion to its length."""

_ABSENT, _PREFIX = -2, -1
_SPELLED = np.uint64(0x5BD1E995)
"""Sets the hash of a run as it is spelled apart from that of the run in lower case."""
_NO_GAP, _SPACE, _STOP_AND_SPACE, _BREAK = map(np.uint64, range(4))
"""A gap is added to the hash of the run before it."""
_NEWLINE, _POINT, _UNDERSCORE = b"\n._"
_AHEAD = 16
_ROWS_AT_ONCE = 50_000


class PhraseTable(NamedTuple):
    """Open addressing, with key 0 for an empty slot. A value is the earliest row, or `_PREFIX`."""

    keys: Hashes
    rows: Ids


NO_PHRASES = PhraseTable(np.zeros(0, np.uint64), np.zeros(0, np.int32))
_tables: WeakKeyDictionary[Embeddings, PhraseTable] = WeakKeyDictionary()


def phrase_table(embeddings: Embeddings, threads: int) -> PhraseTable:
    """The vocabulary's phrases, which all of its encoders share."""
    if embeddings not in _tables:
        pieces = spans(len(embeddings.store), _ROWS_AT_ONCE)
        entries = list(chain.from_iterable(run_tasks(partial(_entries, embeddings), pieces, threads)))
        count = sum(len(keys) for keys, _ in entries)
        size = 1 << (count + count // 8 + 1024).bit_length() if count else 0
        table = PhraseTable(np.zeros(size, np.uint64), np.zeros(size, np.int32))
        for keys, rows in entries if count else ():
            _insert(keys, rows, table)
        _tables[embeddings] = table
    return _tables[embeddings]


def word_hashes(words: list[str]) -> Hashes:
    """For each word, the hashes that `longest_phrase` takes: spelled, lower-case, and both without 's."""
    forms = normal_form("\0".join([*words, ""]))
    stems = forms.replace("'s\0", "\0").replace("'S\0", "\0")
    data, spans, _ = whole_words((forms + forms.lower() + stems + stems.lower()).split("\0")[:-1])
    return _hashes(data, spans).reshape(4, -1).T


def _entries(embeddings: Embeddings, span: tuple[int, int]) -> list[tuple[Hashes, Ids]]:
    """The keys and values for the phrases among some rows."""
    offsets = embeddings.vocabulary.offsets[span[0] : span[1] + 1]
    text = embeddings.vocabulary.blob[offsets[0] : offsets[-1]].copy()
    # Only an underscore, a space or a character of three bytes or more can part the words of a phrase.
    marks = np.flatnonzero((text == ord("_")) | (text == ord(" ")) | (text >= 0xE0))
    chosen = np.zeros(len(offsets) - 1, bool)
    chosen[offsets.searchsorted(marks + offsets[0], "right") - 1] = True
    chosen &= embeddings.store.norms[slice(*span)] > 0
    if not chosen.any():
        return []
    text[text == ord("\n")] = ord(" ")
    text[offsets[1:] - offsets[0] - 1] = ord("\n")
    lines = normal_form(text[chosen.repeat(np.diff(offsets))].tobytes().decode(errors="replace"))
    rows, entries = span[0] + np.flatnonzero(chosen), []
    for spelled, version in ((True, lines), (False, lines.lower())):
        tokens = split_lines(version.encode(), character_classes("\n", cut_unspaced=True, gaps="_"))
        entries.append(_list_runs(tokens, _hashes(tokens.data, tokens.spans), rows, spelled))
    return entries


@inlined
def _gap(data: Bytes, spans: Places, word: int) -> np.uint64:
    """What stands between a word and the one before it."""
    start, stop = signed(spans[word - 1, 1]), signed(spans[word, 0])
    if start == stop:
        return _NO_GAP
    dotted = data[start] == _POINT and stop - start > 1
    for at in range(start + dotted, stop):
        byte = data[at]
        is_hard_space = byte == 0xC2 or (byte == 0xA0 and data[at - 1] == 0xC2)
        if byte > 0x20 and byte != _UNDERSCORE and not is_hard_space:
            return _BREAK
    return _STOP_AND_SPACE if dotted else _SPACE


@inlined
def _slot(keys: Hashes, key: np.uint64) -> np.uint64:
    mask = np.uint64(len(keys) - 1)
    slot = key & mask
    while keys[slot] != 0 and keys[slot] != key:
        slot = (slot + np.uint64(1)) & mask
    return slot


@inlined
def _value(table: PhraseTable, key: np.uint64) -> int:
    slot = _slot(table.keys, key)
    return signed(table.rows[slot]) if table.keys[slot] != 0 else _ABSENT


@kernel
def _hashes(data: Bytes, spans: Places) -> Hashes:
    hashes = np.empty(len(spans), np.uint64)
    for word in range(len(spans)):
        start = signed(spans[word, 0])
        head, tail = word_key(data, start, signed(spans[word, 1]) - start)
        hashes[word] = mix(head, tail)
    return hashes


@kernel
def _list_runs(tokens: Tokens, hashes: Hashes, rows: Ints, spelled: bool) -> tuple[Hashes, Ids]:
    """A key and a value for each line that is a phrase and, unless `spelled`, for each run that starts it."""
    data, spans, offsets = tokens
    keys, values, count = np.empty(len(spans), np.uint64), np.empty(len(spans), np.int32), 0
    for line in range(len(rows)):
        first, last = offsets[line], offsets[line + 1] - 1
        if not 0 < last - first < MAX_WORDS:
            continue
        start, stop = signed(spans[first, 0]), signed(spans[last, 1])
        stop += data[stop] == _POINT
        whole = (start == 0 or data[start - 1] == _NEWLINE) and data[stop] == _NEWLINE
        run, written = hashes[first], count
        for word in range(first + 1, last + 1):
            keys[written], values[written] = run, _PREFIX
            written += not spelled
            gap = _gap(data, spans, word)
            whole &= gap != _BREAK
            run = mix(run + gap, hashes[word])
        keys[written], values[written] = run ^ _SPELLED if spelled else run, rows[line]
        if whole:
            count = written + 1
    return keys[:count].copy(), values[:count].copy()


@kernel
def _insert(new_keys: Hashes, new_rows: Ids, table: PhraseTable) -> None:
    keys, rows = table
    for entry in range(len(new_keys)):
        ahead = new_keys[min(entry + _AHEAD, len(new_keys) - 1)] & np.uint64(len(keys) - 1)
        prefetch(keys, ahead)
        prefetch(rows, ahead)
        slot = _slot(keys, new_keys[entry])
        if keys[slot] == 0 or rows[slot] == _PREFIX:
            keys[slot], rows[slot] = new_keys[entry], new_rows[entry]


@inlined
def _choose(table: PhraseTable, spelled: np.uint64, lower: np.uint64, earliest: int, rarest: int) -> int:
    """The row for a run: as it is spelled, else in lower case, else in any case if that is no rarity.

    Large vocabularies hold many titles. "new york" is New_York, but "red dress" is not Red_Dress.
    """
    row = _value(table, spelled ^ _SPELLED)
    if row < 0:
        row = _value(table, lower ^ _SPELLED)
    return earliest if row < 0 and earliest < rarest else row


@inlined
def longest_phrase(
    tokens: Tokens, ids: Ids, first: int, stop: int, hashes: Hashes, ranks: Ids, table: PhraseTable
) -> tuple[int, int]:
    """The row of the longest phrase from word `first` on, or -1, and the word after it.

    `hashes` and `ranks` go by id. A word's rank is the row before which a phrase is commoner than it.
    """
    best, end = -1, first + 1
    spelled, lower, rarest = hashes[ids[first], 0], hashes[ids[first], 1], ranks[ids[first]]
    for word in range(first + 1, stop):
        known, gap = ids[word], _gap(tokens.data, tokens.spans, word)
        if gap == _BREAK:
            break
        rarest = max(rarest, ranks[known])
        earliest = _ABSENT
        for form in range(2 if hashes[known, 2] != hashes[known, 0] else 0, -1, -2):
            longer = mix(spelled + gap, hashes[known, form])
            longer_lower = mix(lower + gap, hashes[known, form + 1])
            earliest = _value(table, longer_lower)
            row = _choose(table, longer, longer_lower, earliest, rarest) if earliest >= 0 else -1
            if row >= 0:
                best, end = row, word + 1
        if earliest == _ABSENT:
            break
        spelled, lower = longer, longer_lower
    return best, end


@kernel
def mark_starts(hashes: Hashes, keys: Hashes, out: Ids, column: int) -> None:
    """Set a column of `out` to whether each word, in lower case, is the first of some phrase."""
    for word in range(len(hashes)):
        out[word, column] = keys[_slot(keys, hashes[word, 1])] != 0
