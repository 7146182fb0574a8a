"""Context counts in NumPy and SciPy alone. On the benchmark's ASCII corpus they find our words."""

import itertools
import re
from collections import defaultdict
from pathlib import Path

import numpy as np
from scipy.sparse import coo_matrix, csr_matrix

WORD = re.compile(r"\w+(?:(?:['.&-]|(?<=\d)[,:](?=\d))\w+)*|\n")


def usual(path, window, min_count):
    """A regular expression finds the words, and SciPy sums the pairs."""
    words, ids, lines = _numbered(WORD.findall(Path(path).read_text().lower()), "\n", min_count)
    rows, columns = map(np.concatenate, zip(*_pairs(ids, lines, window), strict=True))
    forward = coo_matrix((np.ones(len(rows), np.int32), (rows, columns)), shape=(len(words),) * 2).tocsr()
    return words, forward + forward.T


def tuned(path, window, min_count):
    """NumPy blanks the punctuation for `bytes.split`, and sorts the pairs as integers of the least width."""
    words, ids, lines = _numbered(
        _blanked(Path(path).read_bytes()).replace(b"\n", b" \0 ").split(), b"\0", min_count
    )
    kind = np.uint32 if len(words) < 2**16 else np.uint64
    size = kind(len(words))
    keys = np.concatenate([a.astype(kind) * size + b.view(np.uint32) for a, b in _pairs(ids, lines, window)])
    cells, counts = np.unique(keys, return_counts=True)
    starts = cells.searchsorted(np.arange(size + 1, dtype=kind) * size)
    forward = csr_matrix((counts, (cells % size).astype(np.int32), starts), shape=(len(words),) * 2)
    return [word.decode() for word in words], forward + forward.T


def _blanked(text):
    """The text in lower case, with a space for each character that is no part of a word."""
    every = bytes(range(256))
    letters = re.sub(rb"[^\w\n]", b" ", every.lower())
    raw, kept = np.frombuffer(text, np.uint8), np.frombuffer(bytearray(text.translate(letters)), np.uint8)
    at = np.flatnonzero(np.frombuffer(text.translate(bytes(byte in b"'.&-,:" for byte in every)), np.bool_))
    before, after = kept[at - 1], kept[at + 1]
    numeric = np.maximum(before, after) <= ord("9")
    joins = at[(np.minimum(before, after) > ord(" ")) & (numeric | ~np.isin(raw[at], list(b",:")))]
    kept[joins] = raw[joins]
    return kept.tobytes()


def _numbered(tokens, line_end, min_count):
    """The vocabulary by falling count, each token's place in it or -1, and each token's line."""
    numbers = defaultdict(itertools.count(1).__next__, {line_end: 0})
    ids = np.fromiter(map(numbers.__getitem__, tokens), np.int32, len(tokens))
    counts = np.bincount(ids)
    counts[0] = 0
    frequent = np.flatnonzero(counts >= min_count)
    kept, seen = frequent[np.argsort(-counts[frequent], kind="stable")], list(numbers)
    places = np.full(len(counts), -1, np.int32)
    places[kept] = np.arange(len(kept))
    return [seen[number] for number in kept.tolist()], places[ids], np.cumsum(ids == 0, dtype=np.int32)


def _pairs(ids, lines, window):
    known = ids >= 0
    for distance in range(1, window + 1):
        both = known[:-distance] & known[distance:] & (lines[:-distance] == lines[distance:])
        yield ids[:-distance][both], ids[distance:][both]
