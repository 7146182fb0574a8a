"""Cuts UTF-8 text into words. Punctuation is never a word, and spelling and case are left as they are."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError
from vecsearch.runtime.arrays import Bytes, Ints
from vecsearch.runtime.bits import MASK_BYTES, bytes_between, signed
from vecsearch.runtime.jit import inlined, kernel
from vecsearch.runtime.lanes import lowest_bit
from vecsearch.text.characters import (
    ALONE,
    DIGIT_JOINER,
    END,
    GAP,
    JOINER,
    LAST_CODE,
    LETTER,
    SUFFIX,
    character_classes,
)

Places: TypeAlias = npt.NDArray[np.uint32]

MAX_BYTES = 2**31
PADDING = bytes(MASK_BYTES)
"""Follows all text, so that kernels may read a few bytes past any word."""
_LOWER_CASE, _UPPER_CASE, _DIGITS = tuple(b"az"), tuple(b"AZ"), tuple(b"09")
_SPACE, _UNDERSCORE = b" _"


class Tokens(NamedTuple):
    """Word `t` is `data[spans[t, 0]:spans[t, 1]]`. Line `i` holds words `offsets[i]` to `offsets[i + 1]`."""

    data: Bytes
    spans: Places
    offsets: Ints

    def words(self) -> list[list[str]]:
        """Each line's words, as strings."""
        data, offsets = self.data.tobytes(), self.offsets.tolist()
        words = [data[start:stop].decode(errors="replace") for start, stop in self.spans.tolist()]
        return [words[offsets[line] : offsets[line + 1]] for line in range(len(offsets) - 1)]


def split_lines(text: bytes, classes: Bytes | None = None) -> Tokens:
    """The words of each line of UTF-8 text. The last line needs no newline."""
    classes = character_classes("\n") if classes is None else classes
    data = _padded(text, b"\n" * (text[-1:] not in (b"", b"\n")))
    return _split(data, classes, int(np.count_nonzero(data == ord("\n"))))


def split_texts(texts: Sequence[str], cut_unspaced: bool = False) -> Tokens:
    """The words of each string, which counts as one line whatever it holds."""
    return _split(_joined(texts), character_classes("\0", cut_unspaced), len(texts))


def whole_words(words: Sequence[str], offsets: Ints | None = None) -> Tokens:
    """Strings that are words already, uncut. `offsets` groups them into lines."""
    return _cut_at_ends(_joined(words), offsets)


def ended_words(text: str) -> Tokens:
    """`whole_words` for words that are joined already, with a NUL after each."""
    return _cut_at_ends(_padded(text.encode(errors="replace"), b""), None)


def _cut_at_ends(data: Bytes, offsets: Ints | None) -> Tokens:
    ends = np.flatnonzero(data[: -len(PADDING)] == 0)
    spans = np.zeros((len(ends), 2), np.uint32)
    spans[:, 1], spans[1:, 0] = ends, ends[:-1] + 1
    return Tokens(data, spans, np.array([0, len(ends)]) if offsets is None else offsets)


def _joined(texts: Sequence[str]) -> Bytes:
    """The strings in UTF-8, each followed by a NUL and with none inside."""
    data = _padded("\0".join(texts).encode(errors="replace"), b"\0" * bool(texts))
    if len(data) - np.count_nonzero(data) != len(texts) + len(PADDING):
        return _joined([text.replace("\0", " ") for text in texts])
    return data


def _padded(text: bytes, end: bytes) -> Bytes:
    if len(text) > MAX_BYTES:
        raise InputError(f"{len(text):,} bytes of text in one piece: the limit is {MAX_BYTES:,}. Cut it up.")
    return np.frombuffer(text + (end + PADDING), np.uint8)


def _split(data: Bytes, classes: Bytes, lines: int) -> Tokens:
    size = len(data) - len(PADDING)
    edges, offsets = np.empty(size + 2, np.uint32), np.zeros(lines + 1, np.int64)
    count = _find_edges(data, size, classes, edges, offsets)
    return Tokens(data, edges[:count].reshape(-1, 2), offsets)


@inlined
def _character(data: Bytes, at: int, classes: Bytes) -> tuple[int, int]:
    """The class and the length of the character at byte `at`. A byte that starts none is a gap."""
    lead = signed(data[np.uint64(at)])
    if lead < 0x80:
        return classes[np.uint64(lead)], 1
    second = signed(data[np.uint64(at + 1)]) ^ 0x80
    if lead < 0xC2 or second > 0x3F:
        return GAP, 1
    if lead < 0xE0:
        return classes[np.uint64((lead & 0x1F) << 6 | second)], 2
    third = signed(data[np.uint64(at + 2)]) ^ 0x80
    if third > 0x3F:
        return GAP, 1
    if lead < 0xF0:
        code, size = (lead & 0xF) << 12 | second << 6 | third, 3
    else:
        fourth = signed(data[np.uint64(at + 3)]) ^ 0x80
        if fourth > 0x3F:
            return GAP, 1
        code, size = (lead & 0xF) << 18 | second << 12 | third << 6 | fourth, 4
    if code < 0x800 or code >= 2 * LAST_CODE:
        return GAP, size
    return classes[np.uint64(min(code, LAST_CODE))], size


@inlined
def _is_digit(byte: int) -> bool:
    return _DIGITS[0] <= byte <= _DIGITS[1]


@inlined
def _plain_run(data: Bytes, at: int) -> tuple[int, int]:
    """Of the ASCII letters, digits and spaces from `at` on: a bit for each that is no space, and their number."""
    letters = bytes_between(data, at, *_LOWER_CASE) | bytes_between(data, at, *_UPPER_CASE)
    letters |= bytes_between(data, at, *_DIGITS)
    others = ~(letters | bytes_between(data, at, _SPACE, _SPACE))
    return letters, lowest_bit(others | 1 << (MASK_BYTES - 1))


@kernel
def _find_edges(data: Bytes, size: int, classes: Bytes, edges: Places, offsets: Ints) -> int:
    """Write where words start and stop to `edges`, in turn, and return how many edges there are.

    The text ends with an end of line. Runs of plain ASCII, which are most of it, are read as bit masks.
    """
    at = count = line = inside = 0
    while at < size:
        kind, length = _character(data, at, classes)
        if length == 1 and kind == LETTER and data[np.uint64(at)] != _UNDERSCORE:
            letters, length = _plain_run(data, at)
            changes = (letters ^ (letters << 1 | inside)) & ~(-1 << length)
            while changes:
                edges[np.uint64(count)] = at + lowest_bit(changes)
                changes &= changes - 1
                count += 1
            inside, at = letters >> (length - 1) & 1, at + length
            continue
        if kind > LETTER:
            if kind in (ALONE, END):
                edges[count] = at
                count += inside
                inside = 0
                if kind == END:
                    line += 1
                    offsets[line] = count >> 1
                else:
                    edges[count], edges[count + 1] = at, at + length
                    count += 2
                kind = GAP
            elif not inside:
                kind = GAP
            elif kind == JOINER:
                kind = LETTER if _character(data, at + length, classes)[0] == LETTER else GAP
            elif kind == DIGIT_JOINER:
                kind = LETTER if _is_digit(data[at - 1]) and _is_digit(data[at + 1]) else GAP
            else:
                after_one = edges[count - 1] == at - 1 and not _is_digit(data[at - 1])
                continues = after_one or (edges[count - 1] == at - 2 and classes[data[at - 1]] == SUFFIX)
                kind = LETTER if continues and _character(data, at + 1, classes)[0] != LETTER else GAP
        edges[np.uint64(count)] = at
        count += kind ^ inside
        inside = kind
        at += length
    return count
