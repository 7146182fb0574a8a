"""word2vec text, fastText .vec, GloVe and tables: each line is a word and its numbers.

`parse_line` defines the format. In large files a kernel takes the ordinary lines, and leaves the rest to it.
"""

import csv
import math
import re
import struct
import sys
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import takewhile

import numpy as np

from vecsearch.formats.assembly import named, not_finite, quoted
from vecsearch.formats.records.reader import PADDING, Batch, Layout, Parse
from vecsearch.formats.request import Request
from vecsearch.runtime.arrays import Floats
from vecsearch.store.segment import normalize
from vecsearch.text.streams import Stream

MAX_LINE_BYTES = 2**23
KERNEL_FROM_BYTES = 2**24
"""Below this, Python is done before Numba has started."""

NUMBER_LIKE = re.compile(rb"[-+]?(?:[.,]?\d[\d.,]*+(?:e[-+]?\d+)?|nan|inf|infinity),?", re.IGNORECASE)
"""A number, or what its writer meant for one."""

_NUMBER = re.compile(rb"[-+]?(?:\d++\.?\d*+|\.\d++)(?:[eE][-+]?\d++)?")
_NUMERALS = b"0123456789+-.eE"
_OVERFLOW = 2.0**128 - 2.0**103  # The least that float32 rounds to infinity.
_NO_WORD = re.compile(rb"[ \t][-+.\d]")
_LINE = re.compile(rb"([^\r\n]*+)(?:\r\n?|\n)")
_TYPICAL_COMPRESSION = 3


class LineError(ValueError):
    """What is wrong with a line. The caller knows where it is."""


def fields_of(line: bytes) -> list[bytes]:
    return list(filter(None, line.replace(b"\t", b" ").split(b" ")))


def untabled(line: bytes, delimiter: str) -> bytes:
    """A table's row with tabs between its cells, and without their quotes."""
    if b'"' in line:
        with suppress(csv.Error):  # A lone quote is a word.
            cells = next(csv.reader([line.decode("latin-1")], delimiter=delimiter, strict=True))
            return "\t".join(cells).encode("latin-1")
    return line if delimiter == " " else line.replace(delimiter.encode(), b"\t")


def cut_at_tab(line: bytes) -> tuple[bytes, list[bytes]]:
    """What stands before the first tab inside a line, and the fields after it."""
    word, _, rest = line.lstrip(b" \t").partition(b"\t")
    return word.rstrip(b" "), fields_of(rest)


def parse_line(line: bytes, vector: Floats, tabbed: bool = False, wordless: bool = False) -> bytes | None:
    """Write a line's numbers to `vector` and return its word, or None if the line is blank.

    In a `tabbed` file, the first tab ends the word. A `wordless` one has only numbers.
    """
    dimensions = len(vector)
    word, fields = cut_at_tab(line) if tabbed else (b"", [])
    fields = [word, *fields] if fields else fields_of(line)
    if not fields:
        return None
    if wordless or (len(fields) == dimensions and _NO_WORD.match(line)):
        fields.insert(0, b"")
    parts, numbers = fields[:-dimensions], fields[-dimensions:]
    with suppress(ValueError):
        values = list(map(float, numbers))
        if parts and not b"".join(numbers).translate(None, _NUMERALS) and math.hypot(*values) < _OVERFLOW:
            struct.pack_into(f"{dimensions}f", vector.data, 0, *values)
            if len(parts) == 1:
                return parts[0]
            if not (wordless or (tabbed and b"\t" in line.strip()) or _runs_into_numbers(parts, numbers)):
                return b"".join(re.split(rb"([ \t]+)", line.lstrip(b" \t"))[: 2 * len(parts) - 1])
    raise LineError(_diagnose(fields, dimensions))


def is_decimal(field: bytes) -> bool:
    """Whether this is a number with a point or an exponent."""
    return bool(_NUMBER.fullmatch(field)) and not field.lstrip(b"+-").isdigit()


def _trailing_numbers(fields: list[bytes]) -> list[bytes]:
    """The fields at the end that look like numbers. The first field is always part of the word."""
    return list(takewhile(NUMBER_LIKE.fullmatch, fields[:0:-1]))[::-1]


def _runs_into_numbers(parts: list[bytes], numbers: list[bytes]) -> bool:
    """Whether the end of a word with spaces could as well be more of the vector. "apollo 11" could not."""
    if len(parts) > len(numbers) > 3 and all(map(_NUMBER.fullmatch, parts[1 : len(numbers)])):
        return True  # Two rows have lost the newline between them.
    extra = list(filter(_NUMBER.fullmatch, _trailing_numbers(parts)))
    return bool(extra) and (any(map(is_decimal, extra)) or not any(map(is_decimal, numbers)))


def _diagnose(fields: list[bytes], dimensions: int) -> str:
    numbers = _trailing_numbers(fields)
    word = b" ".join(fields[: len(fields) - len(numbers)])
    whole, first = named(word), named(fields[0])
    for field in numbers[-dimensions:]:
        if not (_NUMBER.fullmatch(field) or field[-1:].isalpha()):
            return f"{whole} has {quoted(field)} for a number. Use decimal points and no commas."
    if not math.hypot(*map(float, numbers[-dimensions:])) < _OVERFLOW:
        return not_finite(word)
    if len(numbers) == dimensions:
        return f"{first} has {len(fields) - 1:,} fields after it where {dimensions:,} are expected."
    if len(numbers) < dimensions < len(fields) and (numbers or _NUMBER.fullmatch(fields[1])):
        return f"{first} has {quoted(fields[-len(numbers) - 1])} for a number."
    return f"{whole} has {len(numbers):,} number(s) where {dimensions:,} are expected."


def _count_numbers(line: bytes) -> int:
    """Those after the word's tab, unless tabs divide the numbers and one of them stands before the first."""
    word, fields = cut_at_tab(line)
    if not fields or (is_decimal(word.rpartition(b" ")[2]) and line.count(b"\t") >= len(fields)):
        return len(_trailing_numbers(fields_of(line)))
    return len(_trailing_numbers([word, *fields]))


def count_dimensions(lines: list[bytes]) -> int:
    """The numbers on most of these lines. A few may seem to have more, because a word ends in a number."""
    worded = [line for line in lines if not _NO_WORD.match(line)]
    counts = Counter(filter(None, map(_count_numbers, worded or lines)))
    return max(sorted(counts), key=counts.__getitem__, default=0)


def is_tabbed(lines: list[bytes], dimensions: int) -> bool:
    """Whether the whole vector comes after a tab on most of these lines."""
    return 2 * sum(len(cut_at_tab(line)[1]) >= dimensions for line in lines) >= max(len(lines), 1)


def _kernel_is_loaded() -> bool:
    return "vecsearch.formats.records.text_kernel" in sys.modules


class TextLayout(Layout):
    """Lines with or without a header."""

    place = "line"
    cut_from = 40  # A shorter word is more likely Latin-1 that ends in an accented letter.
    most_row_bytes = MAX_LINE_BYTES
    too_long = f"the line is longer than the limit, {MAX_LINE_BYTES:,} bytes."

    def __init__(
        self, stream: Stream, request: Request, lines: list[bytes], dimensions: int, delimiter: str = ""
    ) -> None:
        """`lines` are the first few with vectors, `untabled` if there is a `delimiter`."""
        self.dimensions, self._delimiter = dimensions, delimiter
        self._stream, self._wordless = stream, request.word_list is not None
        self._tabbed = not self._wordless and is_tabbed(lines, self.dimensions)
        self.format = "text table" if delimiter or self._wordless else "GloVe text"
        self.least_row_bytes = 2 * self.dimensions
        self.typical_row_bytes = max(sum(map(len, lines)) / max(len(lines), 1), self.least_row_bytes) + 1.0
        size = stream.size or _TYPICAL_COMPRESSION * (stream.source.size or 0)
        self._expected_bytes = min(size, request.wanted(size) * self.typical_row_bytes)

    def cut(self, data: bytearray, filled: int) -> tuple[int, Parse]:
        undecided = filled == len(data) - PADDING  # A final CR waits for the LF that may follow it.
        end = data.rfind(b"\n", 0, filled) + 1
        end = max(end, data.rfind(b"\r", end, filled - undecided) + 1)
        return end, partial(self._parse, data, end)

    def parse_end(self, rest: bytearray) -> Batch:
        return self._parse(rest + b"\n" + bytes(PADDING), len(rest) + 1)

    def _parse(self, data: bytearray, end: int) -> Batch:
        """`data[:end]` is whole lines, and padding follows."""
        if self._delimiter:
            cells = (untabled(line, self._delimiter) for line in bytes(data[:end]).splitlines())
            data = bytearray(b"\n".join([*cells, bytes(PADDING)]))
            end = len(data) - PADDING
        vectors = np.empty((end // self.least_row_bytes + 1, self.dimensions), np.float32)
        pieces, at, rows, lines, fault = [], 0, 0, 0, None
        is_large = max(self._expected_bytes, self._stream.position) >= KERNEL_FROM_BYTES
        if compiled := is_large or _kernel_is_loaded():
            from vecsearch.formats.records.text_kernel import parse_plain_lines

            text, spelled = np.frombuffer(data, np.uint8), np.empty(end, np.uint8)
        while at < end:
            if compiled:
                at, rows, lines, size = parse_plain_lines(
                    text, at, end, vectors, rows, lines, spelled, self._tabbed, self._wordless
                )
                pieces.append(spelled[:size].tobytes())
            if (line := _LINE.match(data, at, end)) is None:
                break
            try:
                word = parse_line(line[1], vectors[rows], self._tabbed, self._wordless)
            except LineError as error:
                fault = f"{error} Correct or remove the line."
                break
            if word is not None:
                pieces.append(word + b"\n")
                rows += 1
            at, lines = line.end(), lines + 1
        unit = vectors[:rows]
        return Batch(b"".join(pieces), unit, normalize(unit, unit), lines, fault)
