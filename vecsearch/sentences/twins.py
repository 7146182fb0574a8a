"""Twins: lines with the same words and signs, in any order. Vectors cannot tell, as they leave some out."""

from typing import NamedTuple

import numpy as np

from vecsearch.runtime.arrays import Bytes, Floats, Ints, Ragged
from vecsearch.runtime.jit import kernel
from vecsearch.text.splitter import whole_words
from vecsearch.text.word_table import Hashes, mix

_CLOSING = np.isin(np.arange(256), list(b".,:;!?"))
_COLUMNS = 64


class Twins(NamedTuple):
    """The twins of line `i` are `rows[starts[i]:starts[i] + counts[i]]`, in the corpus's order."""

    rows: Ints
    starts: Ints
    counts: Ints

    @classmethod
    def find(cls, corpus: Hashes, keys: Hashes | None, most: int | None) -> "Twins":
        """The first `most` in the corpus for each of `keys`, or without those for each line, before it."""
        rows = np.flatnonzero(corpus if keys is None else np.isin(corpus, keys[keys != 0]))
        rows = rows[corpus[rows].argsort(kind="stable")]
        ordered = corpus[rows]
        if keys is None:
            starts, stops = np.zeros((2, len(corpus)), np.int64)
            starts[rows], stops[rows] = ordered.searchsorted(ordered), np.arange(len(rows))
        else:
            starts, stops = ordered.searchsorted(keys), ordered.searchsorted(keys, "right")
        return cls(rows, starts, np.minimum(stops - starts, min(most or len(rows), len(rows))))

    def of(self, lines: slice) -> Ragged:
        starts, counts = self.starts[lines], self.counts[lines]
        places = np.arange(counts.sum()) + (starts + counts - counts.cumsum()).repeat(counts)
        return Ragged.from_lengths(counts, self.rows[places])


def twin_keys(texts: list[str], vectors: Floats) -> Hashes:
    """A hash that twins share, or 0 for a blank line.

    A word is all between spaces, less the punctuation that closes it. Where order changes the vector, as it
    does in a phrase, lines are no twins, which the signs of its first columns show.
    """
    keys = np.zeros(len(texts), np.uint64)
    data, spans, _ = whole_words(texts)
    _add_keys(data, spans[:, 1].astype(np.int64), vectors, keys)
    return keys


@kernel
def _add_keys(data: Bytes, ends: Ints, vectors: Floats, keys: Hashes) -> None:
    none, start = np.uint64(0), 0
    for line in range(len(keys)):
        signs = total = run = word = none
        for column in range(min(vectors.shape[1], _COLUMNS)):
            signs |= np.uint64(vectors[line, column] > 0) << np.uint64(column)
        for at in range(start, ends[line] + 1):
            byte = data[np.uint64(at)]
            lead = at - (byte == 0xA0)  # A no-break space is C2 A0.
            if byte > 0x20 and not (byte >= 0xA0 and data[lead] == 0xC2 and data[lead + 1] == 0xA0):
                run = (run ^ np.uint64(byte)) * np.uint64(0x9E3779B97F4A7C15)
                run ^= run >> np.uint64(29)
                word = word if _CLOSING[byte] else run
            elif run:
                total += mix(word or run, signs)
                run = word = none
        keys[line], start = total, ends[line] + 1
