"""Words <-> rows, by exact spelling or with case folded."""

import unicodedata
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any, Self, TypeAlias
from zlib import crc32

import numpy as np
import numpy.typing as npt

from vecsearch.arrays import Bytes, Ints, Ragged
from vecsearch.errors import InputError
from vecsearch.parallel import spans

Table: TypeAlias = npt.NDArray[np.uint64]

UNICODE_VERSION = unicodedata.unidata_version

_ROW_MASK = 2**32 - 1
_BLOCK = 2**16
_NEWLINE = ord("\n")
_DAMAGED = "The word list of this saved index is damaged. Build it again from its source."


def fold(word: str) -> str:
    """The form that a word's spellings share, whatever their case and however accents are composed."""
    if word.isascii():
        return word.lower()
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", word).casefold())


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _decode(encoded: bytes | memoryview) -> str:
    try:
        return str(encoded, "utf-8", "surrogatepass")
    except UnicodeDecodeError:
        raise InputError(_DAMAGED) from None


def _line_offsets(lines: bytes) -> Ints:
    return np.concatenate(([0], np.flatnonzero(np.frombuffer(lines, np.uint8) == _NEWLINE) + 1))


class Vocabulary:
    """Distinct words, in row order.

    They are held as a list or as one UTF-8 blob, and the other form is made when it is needed. Lookups
    start on a sorted table, which a saved index maps, so the first costs the same in any vocabulary. Once
    they have cost as much as a dictionary would, one is built.
    """

    def __init__(self, words: list[str]) -> None:
        self._start(len(words))
        self.words = words

    def _start(self, size: int) -> None:
        self._size = size
        self._saved_table: Table | None = None
        self._rows: dict[str, int] | None = None
        self._spellings: dict[str, list[int]] = {}
        self._lookups = self._decoded = 0

    @classmethod
    def from_blob(
        cls, blob: Bytes, offsets: Ints, table: Table | None = None, unicode: str = UNICODE_VERSION
    ) -> Self:
        """From arrays, of which nothing is read yet. `unicode` is the version that folded the table's words."""
        vocabulary = cls.__new__(cls)
        vocabulary._start(len(offsets) - 1)
        vocabulary._packed = blob, offsets
        vocabulary._saved_table = table
        if table is not None and unicode == UNICODE_VERSION:
            vocabulary.table = table
        return vocabulary

    @classmethod
    def from_lines(cls, lines: bytes) -> Self:
        """From valid UTF-8 in which a newline ends each word."""
        return cls.from_blob(np.frombuffer(lines, np.uint8), _line_offsets(lines))

    def __len__(self) -> int:
        return self._size

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary.from_blob, self._packed

    @cached_property
    def _packed(self) -> tuple[Bytes, Ints]:
        lines = _encode("\n".join([*self.words, ""]))
        offsets = _line_offsets(lines)
        if len(offsets) != len(self) + 1:  # Some word holds a newline.
            offsets = np.cumsum([0, *(len(_encode(word)) + 1 for word in self.words)], dtype=np.int64)
        return np.frombuffer(lines, np.uint8), offsets

    @property
    def blob(self) -> Bytes:
        """Each word's UTF-8, followed by a newline. Read-only."""
        return self._packed[0]

    @cached_property
    def offsets(self) -> Ints:
        """Word i is `blob[offsets[i]:offsets[i + 1] - 1]`. Read-only and checked: kernels may trust it."""
        blob, offsets = self._packed
        if offsets[0] != 0 or offsets[-1] != len(blob) or not (offsets[1:] > offsets[:-1]).all():
            raise InputError(_DAMAGED)
        offsets.flags.writeable = False
        return offsets

    @cached_property
    def words(self) -> list[str]:
        words = _decode(self.blob.data).split("\n")[:-1]
        if len(words) != len(self):
            blob = self.blob.data
            words = [_decode(blob[start : stop - 1]) for start, stop in pairwise(self.offsets.tolist())]
        return words

    @cached_property
    def table(self) -> Table:
        """For each word, the CRC-32 of its folded UTF-8 times 2**32, plus its row. Sorted."""
        table = np.arange(len(self), dtype=np.uint64)
        for start, stop in spans(len(self), _BLOCK):
            table[start:stop] |= (
                np.fromiter(map(crc32, self._folded(start, stop)), np.uint64, stop - start) << 32
            )
        table.sort()
        return table

    def _folded(self, start: int, stop: int) -> list[bytes]:
        offsets = self.offsets[start : stop + 1]
        lines = self.blob[offsets[0] : offsets[-1]]
        folded = lines.tobytes().lower().split(b"\n")[:-1]
        if len(folded) != stop - start:
            return [_encode(fold(word)) for word in self.words[start:stop]]
        beyond_ascii = np.zeros(stop - start, np.bool_)
        beyond_ascii[offsets.searchsorted(np.flatnonzero(lines >= 128) + offsets[0], "right") - 1] = True
        places = np.flatnonzero(beyond_ascii).tolist()
        together = _encode(fold(_decode(b"\n".join([folded[place] for place in places]))))
        for place, word in zip(places, together.split(b"\n"), strict=False):
            folded[place] = word
        return folded

    def _read(self, rows: list[int]) -> list[str]:
        """The words at `rows`, decoded singly until that has cost as much as decoding them all."""
        self._decoded += len(rows)
        if "words" in self.__dict__ or self._decoded > self._size // 4:
            words = self.words
            return [words[row] for row in rows]
        blob, offsets = (array.data for array in self._packed)
        return [_decode(blob[offsets[row] : offsets[row + 1] - 1]) for row in rows]

    def _spellings_of(self, word: str) -> list[int]:
        rows = self._spellings.get(word)
        if rows is None:
            folded = fold(word)
            # Versions of Unicode agree on ASCII, so any saved table serves for it.
            keys = (
                self.table if self._saved_table is None or not folded.isascii() else self._saved_table
            ).data
            first = crc32(_encode(folded)) << 32
            place, alike = bisect_left(keys, first), []
            while place < self._size and 0 <= (row := keys[place] - first) <= _ROW_MASK:
                if row >= self._size:
                    raise InputError(_DAMAGED)
                alike.append(row)
                place += 1
            rows = [row for row, found in zip(alike, self._read(alike), strict=True) if fold(found) == folded]
            if len(self._spellings) >= 4 * _BLOCK:
                self._spellings.clear()
            self._spellings[word] = rows
        return rows

    def _dictionary(self, lookups: int) -> dict[str, int] | None:
        """Word -> row, if these and earlier lookups make it worth building."""
        if self._rows is None:
            self._lookups += lookups
            if self._lookups > self._size // 16:
                self._rows = dict(zip(self.words, range(self._size), strict=True))
        return self._rows

    def _search(self, word: str) -> int:
        rows = self._spellings_of(word)
        spelled = self._read(rows)
        return rows[spelled.index(word)] if word in spelled else -1

    def row(self, word: str) -> int:
        """The row of exactly this spelling, or -1."""
        rows = self._rows or self._dictionary(1)
        return self._search(word) if rows is None else rows.get(word, -1)

    def rows(self, words: Iterable[str]) -> Ints:
        """`row` for each word."""
        listed = list(words)
        rows = self._rows
        if rows is None:
            distinct = set(listed)
            rows = self._dictionary(len(distinct)) or {word: self._search(word) for word in distinct}
        return np.array([rows.get(word, -1) for word in listed], np.int64)

    def spellings(self, words: Sequence[str]) -> Ragged:
        """For each word, the rows of all words that fold to the same form, earliest first."""
        return Ragged.from_lists([self._spellings_of(word) for word in words])

    def take(self, rows: Ints) -> list[str]:
        """The words at these rows."""
        return self._read(rows.tolist())

    def head(self, size: int) -> "Vocabulary":
        """The first `size` words."""
        blob, offsets = self._packed
        return Vocabulary.from_blob(blob[: offsets[size]], offsets[: size + 1])

    def repeats(self) -> Ints:
        """The rows whose word is also in an earlier row, in order. Readers drop them."""
        tied = np.flatnonzero((self.table[1:] ^ self.table[:-1]) <= _ROW_MASK)
        suspects = np.zeros(len(self), np.bool_)
        suspects[self.table[tied] & _ROW_MASK] = suspects[self.table[tied + 1] & _ROW_MASK] = True
        rows = np.flatnonzero(suspects)
        lines = Ragged(self.offsets, self.blob).take(rows).values.tobytes().split(b"\n")[:-1]  # type: ignore[arg-type]
        words: Sequence[bytes | str] = lines if len(lines) == len(rows) else self.take(rows)
        if len(set(words)) == len(words):
            return rows[:0]
        first: dict[bytes | str, int] = {}
        later = [
            row for row, word in zip(rows.tolist(), words, strict=True) if first.setdefault(word, row) != row
        ]
        return np.array(later, np.int64)

    @cached_property
    def _letter_sets(self) -> npt.NDArray[np.uint32]:
        """For each word, a bit for each letter in it. Only the first million words are ever suggested."""
        sets = np.empty(min(len(self), 16 * _BLOCK), np.uint32)
        for start, stop in spans(len(sets), _BLOCK):
            offsets = self.offsets[start : stop + 1]
            bits = _letter_bits(self.blob[offsets[0] : offsets[-1]])
            sets[start:stop] = np.bitwise_or.reduceat(bits, offsets[:-1] - offsets[0])
        return sets

    def suggest(self, word: str) -> list[str]:
        """Up to three words that are spelled nearly like `word`, the closest and then the earliest first."""
        from difflib import SequenceMatcher

        if not 0 < len(word) <= 100:
            return []
        line = np.frombuffer(_encode(word + "\n"), np.uint8)
        distance = np.bitwise_count(self._letter_sets ^ np.bitwise_or.reduce(_letter_bits(line)))
        near = np.flatnonzero(distance <= 2)
        gaps = np.abs(self.offsets[near + 1] - self.offsets[near] - len(line)) + distance[near]
        rows = sorted({*near[np.argsort(gaps, kind="stable")[:400]].tolist(), *self._spellings_of(word)})
        matcher, likeness = SequenceMatcher(b=fold(word)), {}
        for candidate in self._read(rows):
            matcher.set_seq1(fold(candidate))
            if matcher.real_quick_ratio() >= 0.7 and matcher.quick_ratio() >= 0.7:
                likeness[candidate] = matcher.ratio()
        return [one for one in sorted(likeness, key=lambda one: -likeness[one]) if likeness[one] >= 0.7][:3]


def _letter_bits(lines: Bytes) -> npt.NDArray[np.uint32]:
    """One of 32 bits for each byte, the same for both cases of a letter. None for a newline."""
    return (lines != _NEWLINE).astype(np.uint32) << (lines & 31)
