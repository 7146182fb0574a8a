"""fastText's vectors for character n-grams, which give a vector to any word."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from vecsearch.runtime.arrays import Floats, Ints, Ragged
from vecsearch.runtime.checking import ALL, Guard

MAX_NGRAM = 255


@dataclass(frozen=True, eq=False)
class Subwords:
    """A word's n-grams are those of "<word>", `shortest` to `longest` characters, each hashed to a bucket."""

    buckets: Floats
    shortest: int
    longest: int
    encoding: str = "utf-8"
    """That of the training text: fastText hashes bytes."""
    guard: Guard = field(default_factory=Guard)

    def __reduce__(self) -> tuple[Any, ...]:
        self.guard.check(ALL)
        return Subwords, (self.buckets, self.shortest, self.longest, self.encoding)

    def vectors(self, words: Sequence[str]) -> Floats:
        """For each word, the mean vector of its n-grams: a zero row if it has none."""
        sums, counts = self.sums(words)
        sums /= np.maximum(counts, 1).astype(np.float32)[:, None]
        return sums

    def sums(self, words: Sequence[str | bytes]) -> tuple[Floats, Ints]:
        """For each word, the sum of its n-grams' vectors, and their number."""
        from scipy.sparse import csr_array

        ngrams = self._ngrams(words)
        ones = np.ones(len(ngrams.values), np.float32)
        picks = csr_array((ones, ngrams.values, ngrams.offsets), shape=(len(words), len(self.buckets)))
        self.guard.check(ngrams.values)
        sums = picks @ self.buckets
        self.guard.check()
        return sums, ngrams.lengths

    def _marked(self, word: str | bytes) -> bytes:
        """The bytes of "<word>". There are none for a word that the encoding cannot spell."""
        try:
            spelled = word.encode(self.encoding, "surrogatepass") if isinstance(word, str) else word
        except UnicodeError:
            return b""
        return spelled and b"<%s>" % spelled

    def _ngrams(self, words: Sequence[str | bytes]) -> Ragged:
        """Each word's buckets. All n-grams grow together, a byte at a time, under fastText's FNV-1a hash."""
        marked = list(map(self._marked, words))
        text = np.frombuffer(b"".join(marked), np.int8)
        starts = np.flatnonzero(text >= -64)  # To fastText, lower bytes continue a character.
        widths = np.diff(starts, append=len(text))
        signed = text.astype(np.uint32)
        ends = starts.searchsorted(np.array([len(word) for word in marked], np.int64).cumsum())
        lengths = np.diff(ends, prepend=0)
        room = ends.repeat(lengths) - np.arange(len(starts))

        sizes = range(max(self.shortest, 1), min(self.longest, int(lengths.max(initial=0))) + 1)
        found = np.full((len(starts), len(sizes)), -1, np.int64)
        firsts, hashes = np.arange(len(starts)), np.full(len(starts), 2166136261, np.uint32)
        for size in range(1, sizes.stop):
            fits = room[firsts] >= size
            firsts, hashes = firsts[fits], hashes[fits]
            lasts = firsts + (size - 1)
            hashes = (hashes ^ signed[starts[lasts]]) * np.uint32(16777619)
            wide, byte = np.flatnonzero(widths[lasts] > 1), 1
            while len(wide):
                hashes[wide] = (hashes[wide] ^ signed[starts[lasts[wide]] + byte]) * np.uint32(16777619)
                byte += 1
                wide = wide[widths[lasts[wide]] > byte]
            if size in sizes:
                found[firsts, size - sizes.start] = hashes % np.int64(len(self.buckets))
        if 1 in sizes:  # A marker alone is no n-gram.
            found[(ends - lengths)[lengths > 0], 0] = found[ends[lengths > 0] - 1, 0] = -1
        present = found >= 0
        offsets = np.concatenate(([0], present.sum(axis=1).cumsum()))[np.concatenate(([0], ends))]
        return Ragged(offsets, found[present])
