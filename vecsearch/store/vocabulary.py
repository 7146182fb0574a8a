"""Words <-> rows, by exact spelling or with case folded."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from typing import Any, Self, TypeAlias
from zlib import crc32

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError
from vecsearch.runtime.arrays import Bytes, Ints, Mask, Ragged
from vecsearch.runtime.caching import cached_property
from vecsearch.runtime.parallel import spans
from vecsearch.store.spools import empty
from vecsearch.text.folding import fold

Table: TypeAlias = npt.NDArray[np.uint64]

UNICODE_VERSION = unicodedata.unidata_version

_ROW_MASK = 2**32 - 1
_BLOCK = 2**16
_CALL_COST = 20
"""What a search of the table costs apart from its words, in words."""
_SUGGESTED_WORDS = 2**20
_COMPARED_WORDS = 400
_LEAST_LIKENESS = 0.7
_NEWLINE = ord("\n")
_TAG = rb"(?:[_|/-](?:[A-Z]+|[a-z])|\.[a-z]\.\d+)"
_DAMAGED = "The word list of this saved index is damaged. Build it again from its source."


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _decode(encoded: bytes | memoryview) -> str:
    try:
        return str(encoded, "utf-8", "surrogatepass")
    except UnicodeDecodeError:
        raise InputError(_DAMAGED) from None


def _line_offsets(lines: bytes) -> Ints:
    return np.concatenate(([0], np.flatnonzero(np.frombuffer(lines, np.uint8) == _NEWLINE) + 1))


def is_rising(values: npt.NDArray[Any]) -> bool:
    parts = (values[start : stop + 1] for start, stop in spans(len(values), _BLOCK))
    return all((part[1:] > part[:-1]).all() for part in parts)


def _refuse(*arguments: Any, **keywords: Any) -> Any:
    raise TypeError("An index's words cannot be changed, as they belong to its vectors. Work on a copy.")


class WordList(list[str]):
    """A list that refuses changes. Its copies are plain lists."""

    append = clear = extend = insert = pop = remove = reverse = sort = _refuse
    __delitem__ = __iadd__ = __imul__ = __setitem__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class WordRows(dict[str, int]):
    """The same for a dictionary."""

    clear = pop = popitem = setdefault = update = __delitem__ = __ior__ = __setitem__ = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class Vocabulary:
    """Distinct words, in row order.

    They are held as a list or as one UTF-8 blob, and the other form is made when it is needed. Lookups
    start on a sorted table, which a saved index maps, so the first costs the same in any vocabulary. Once
    they have cost as much as a dictionary would, one is built.
    """

    pieces: Mask | None = None
    """In a table of tokens, the rows that are no words."""

    def __init__(self, words: list[str]) -> None:
        self._start(len(words))
        self.words = WordList(words)

    def _start(self, size: int) -> None:
        self._size = size
        self._known_rows: dict[str, int] = {}
        self._spellings: dict[str, tuple[int, ...]] = {}
        self._lookups = self._decoded = 0

    @classmethod
    def from_blob(cls, blob: Bytes, offsets: Ints) -> Self:
        vocabulary = cls.__new__(cls)
        vocabulary._start(len(offsets) - 1)
        blob.flags.writeable = False
        vocabulary._packed = blob, offsets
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
        if offsets[0] != 0 or offsets[-1] != len(blob) or not is_rising(offsets):
            raise InputError(_DAMAGED)
        offsets.flags.writeable = False
        return offsets

    @cached_property
    def words(self) -> list[str]:
        words = _decode(self.blob.data).split("\n")[:-1]
        if len(words) != len(self):
            blob = self.blob.data
            words = [_decode(blob[start : stop - 1]) for start, stop in pairwise(self.offsets.tolist())]
        return WordList(words)

    @cached_property
    def word_rows(self) -> dict[str, int]:
        return WordRows(zip(self.words, range(self._size), strict=True))

    @cached_property
    def table(self) -> Table:
        """For each word, the CRC-32 of its folded UTF-8 times 2**32, plus its row. Sorted."""
        table = empty(len(self), np.uint64)
        for start, stop in spans(len(self), _BLOCK):
            table[start:stop] = np.arange(start, stop, dtype=np.uint64)
            table[start:stop] |= np.fromiter(map(crc32, self._folded(start, stop)), np.uint64) << 32
        table.sort()
        return table

    def _folded(self, start: int, stop: int) -> list[bytes]:
        offsets = self.offsets[start : stop + 1]
        lines = self.blob[offsets[0] : offsets[-1]]
        folded = lines.tobytes().lower().split(b"\n")[:-1]
        if len(folded) != stop - start:
            return [_encode(fold(word)) for word in self.between(start, stop).words]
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

    def _table_for(self, folded: list[str]) -> Table:
        return self.table

    def _candidates(self, folded: list[str]) -> Iterator[tuple[int, int, str]]:
        """(place in `folded`, row, word) for each word here that has the same hash, earliest first."""
        table, hashes = self._table_for(folded), [crc32(_encode(word)) << 32 for word in folded]
        entries, places, rows = table.data, [], []
        for place, at in enumerate(table.searchsorted(np.array(hashes, np.uint64)).tolist()):
            while at < self._size and (row := entries[at] ^ hashes[place]) <= _ROW_MASK:
                places.append(place)
                rows.append(row)
                at += 1
        if max(rows, default=0) >= self._size:
            raise InputError(_DAMAGED)
        return zip(places, rows, self._read(rows), strict=True)

    def _rows_for(self, words: Iterable[str]) -> dict[str, int]:
        """Word -> row, for at least those of `words` that are in the vocabulary."""
        if "word_rows" in vars(self):
            return self.word_rows
        new = [word for word in set(words) if word not in self._known_rows]
        if new:
            self._lookups += len(new) + _CALL_COST
            if self._lookups > self._size // 4:
                return self.word_rows
            found = {word: row for _, row, word in self._candidates(list(map(fold, new)))}
            self._known_rows.update({word: found.get(word, -1) for word in new})
        return self._known_rows

    def row(self, word: str) -> int:
        """The row of exactly this spelling, or -1."""
        return (self._known_rows if word in self._known_rows else self._rows_for([word])).get(word, -1)

    def rows(self, words: Iterable[str]) -> Ints:
        """`row` for each word."""
        listed = list(words)
        rows = self._rows_for(listed)
        return np.array([rows.get(word, -1) for word in listed], np.int64)

    def spellings(self, words: Sequence[str]) -> Ragged:
        """For each word, the rows of all words that fold to the same form, earliest first."""
        known = self._spellings
        if len(known) > 4 * _BLOCK:
            known = self._spellings = {}
        new = [word for word in set(words) if word not in known]
        if new:
            folded = list(map(fold, new))
            found: list[tuple[int, ...]] = [()] * len(new)
            for place, row, word in self._candidates(folded):
                if word == new[place] or fold(word) == folded[place]:
                    found[place] += (row,)
            known.update(zip(new, found, strict=True))
        return Ragged.from_lists([known[word] for word in words])

    def take(self, rows: Ints) -> list[str]:
        """The words at these rows."""
        return self._read(rows.tolist())

    def texts(self, rows: Ints) -> list[str]:
        """The same as they read in a text, without a tokenizer's marks."""
        return self.take(rows)

    def between(self, start: int, stop: int) -> "Vocabulary":
        blob, offsets = self._packed
        return Vocabulary.from_blob(
            blob[offsets[start] : offsets[stop]], offsets[start : stop + 1] - offsets[start]
        )

    def repeats(self) -> Ints:
        """The rows whose word is also in an earlier row, in order. Readers drop them."""
        cuts = self.table.searchsorted(self.table[_BLOCK::_BLOCK] >> 32 << 32)  # Equal hashes stay together.
        return np.sort(np.concatenate([self._repeats(part) for part in np.split(self.table, cuts)]))

    def _repeats(self, table: Table) -> Ints:
        is_tied = np.zeros(len(table) + 1, np.bool_)
        is_tied[1:-1] = (table[1:] ^ table[:-1]) <= _ROW_MASK
        rows = (table[is_tied[1:] | is_tied[:-1]] & _ROW_MASK).astype(np.int64)
        lines = Ragged(self.offsets, self.blob).take(rows).values.tobytes().split(b"\n")[:-1]  # type: ignore[arg-type]
        words: Sequence[bytes | str] = lines if len(lines) == len(rows) else self.take(rows)
        seen: dict[bytes | str, int] = {}
        firsts = np.fromiter(map(seen.setdefault, words, rows.tolist()), np.int64)
        return rows[np.flatnonzero(firsts != rows)]

    @cached_property
    def _letter_sets(self) -> npt.NDArray[np.uint32]:
        """For each word that may be suggested, a bit for each letter in it."""
        offsets = self.offsets[: _SUGGESTED_WORDS + 1]
        return np.bitwise_or.reduceat(_letter_bits(self.blob[: offsets[-1]]), offsets[:-1])

    def _tagged(self, word: str) -> list[str]:
        """The first keys that are `word` with a tag: cat_NOUN, cat|NOUN, cat-n, cat.n.01, /c/en/cat, en:cat."""
        ends: list[int] = []
        for form in {word, word.lower(), word.capitalize()}:
            text = re.escape(_encode(form))  # Looking behind only after the text keeps the search fast.
            keys = re.finditer(rb"%b(?<![^\n/:]%b)%b?\n" % (text, text, _TAG), self.blob.data)
            ends += [key.end() for key in islice(keys, 3)]
        return self.take(np.unique(self.offsets.searchsorted(ends)) - 1)

    def suggest(self, word: str) -> list[str]:
        """Up to three words that are `word` with a tag or are spelled nearly like it, the closest first."""
        from difflib import SequenceMatcher

        if not 0 < len(word) <= 100:
            return []
        line = np.frombuffer(_encode(word + "\n"), np.uint8)
        distance = np.bitwise_count(self._letter_sets ^ np.bitwise_or.reduce(_letter_bits(line)))
        near = np.flatnonzero(distance <= 2)
        gaps = np.abs(self.offsets[near + 1] - self.offsets[near] - len(line)) + distance[near]
        rows = np.union1d(near[gaps.argsort(kind="stable")[:_COMPARED_WORDS]], self.spellings([word]).values)
        matcher, likeness = SequenceMatcher(b=fold(word)), {}
        for candidate in self.take(rows):
            matcher.set_seq1(fold(candidate))
            if matcher.quick_ratio() >= _LEAST_LIKENESS and (ratio := matcher.ratio()) >= _LEAST_LIKENESS:
                likeness[candidate] = ratio
        likeness |= dict.fromkeys(self._tagged(word), 0.99)  # Only another case of the word is closer.
        return sorted(likeness, key=lambda one: -likeness[one])[:3]


def _letter_bits(lines: Bytes) -> npt.NDArray[np.uint32]:
    """One of 32 bits for each byte, the same for both cases of a letter. None for a newline."""
    bits: npt.NDArray[np.uint32] = (lines != _NEWLINE).astype(np.uint32) << (lines & 31)
    return bits
