"""word2vec text, fastText .vec, GloVe and tables: each line is a word and its numbers.

`parse_line` defines the format. In large files a kernel takes the ordinary lines, and leaves the rest to it.
"""

import csv
import re
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from vecsearch.formats.assembly import named, not_finite, quoted
from vecsearch.formats.records.reader import CHUNK_BYTES, Batch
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
_INTEGER = re.compile(rb"[-+]?\d+")
_NO_WORD = re.compile(rb"[ \t][-+.\d]")
_LINE_END = re.compile(rb"\r\n?|\n")
_PADDING = 16  # The kernel reads eight bytes at a time.


class LineError(ValueError):
    """What is wrong with a line. The caller knows where it is."""


def fields_of(line: bytes) -> list[bytes]:
    fields = line.strip(b" \t").replace(b"\t", b" ").split(b" ")
    return fields if all(fields) else [field for field in fields if field]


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
    if parts and not b"".join(numbers).translate(None, b"0123456789+-.eE"):
        with suppress(ValueError):
            vector[:] = list(map(float, numbers))
            if len(parts) == 1:
                return parts[0]
            if not (wordless or (tabbed and b"\t" in line.strip()) or _runs_into_numbers(parts, numbers)):
                stop = 0
                for part in parts:
                    stop = line.index(part, stop) + len(part)
                return line[:stop].lstrip(b" \t")
    raise LineError(_diagnose(fields, dimensions))


def is_decimal(field: bytes) -> bool:
    """Whether this is a number with a point or an exponent."""
    return bool(_NUMBER.fullmatch(field)) and not _INTEGER.fullmatch(field)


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
        if b"," in field:
            return f"{whole} has {quoted(field)} for a number. Use decimal points and no commas."
        if not _NUMBER.fullmatch(field):
            return not_finite(word) if field[-1:].isalpha() else f"{whole} has {quoted(field)} for a number."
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
    """The numbers on most of these lines. A few may differ, because a word is empty or ends in a number."""
    counts = Counter(filter(None, map(_count_numbers, lines)))
    tied = [count for count in counts if counts[count] == max(counts.values())]
    for count in sorted(tied) * (len(tied) > 1):
        with suppress(LineError), np.errstate(over="ignore"):
            for line in lines:
                parse_line(line, np.empty(count, np.float32), is_tabbed(lines, count))
            return count
    return tied[0] if tied else 0


def is_tabbed(lines: list[bytes], dimensions: int) -> bool:
    """Whether the whole vector comes after a tab on most of these lines."""
    return 2 * sum(len(cut_at_tab(line)[1]) >= dimensions for line in lines) >= max(len(lines), 1)


def _kernel_is_loaded() -> bool:
    return "vecsearch.formats.records.text_kernel" in sys.modules


class _Chunk(NamedTuple):
    data: bytearray
    end: int
    """`data[:end]` is whole lines, and padding follows."""
    compiled: bool
    ragged_end: bool = False
    fault: str | None = None


class TextLayout:
    """Lines with or without a header."""

    place = "line"
    cut_from = 40  # A shorter word is more likely Latin-1 that ends in an accented letter.

    def __init__(
        self,
        stream: Stream,
        request: Request,
        promised: int | None,
        dimensions: int,
        lines: list[bytes],
        first: int,
        delimiter: str | None = None,
    ) -> None:
        """`lines` are the first few with vectors, and the stream is at the start of line `first`.

        A table has a `delimiter`, and its `lines` are `untabled`.
        """
        self.stream, self.promised, self.dimensions, self.first_place = stream, promised, dimensions, first
        self._delimiter, self._wordless = delimiter, request.word_list is not None
        self._tabbed = not self._wordless and is_tabbed(lines, dimensions)
        self.format = "GloVe text" if promised is None else "word2vec text"
        if delimiter or self._wordless:
            self.format = "text table"
        self.least_row_bytes = 2 * dimensions
        self.typical_row_bytes = max(sum(map(len, lines)) / max(len(lines), 1), self.least_row_bytes) + 1.0
        size = stream.size or 3 * (stream.source.size or 0)
        self._expected_bytes = min(size, request.wanted(2**40) * self.typical_row_bytes)

    def chunks(self) -> Iterator[_Chunk]:
        rest = bytearray()
        while True:
            large = max(self._expected_bytes, self.stream.position) >= KERNEL_FROM_BYTES
            compiled = large or _kernel_is_loaded()
            data = bytearray(len(rest) + CHUNK_BYTES + _PADDING)
            data[: len(rest)] = rest
            filled = len(rest) + self.stream.readinto(memoryview(data)[len(rest) : -_PADDING])
            last = filled < len(data) - _PADDING
            # A final CR waits for the next chunk, which may begin with its LF.
            end = data.rfind(b"\n", 0, filled) + 1
            end = max(end, data.rfind(b"\r", end, filled if last else filled - 1) + 1)
            rest = data[end:filled]
            if len(rest) > MAX_LINE_BYTES:
                yield _Chunk(
                    data, end, compiled, fault=f"the line is longer than the limit, {MAX_LINE_BYTES:,} bytes."
                )
                return
            yield _Chunk(data, end, compiled)
            if last:
                if rest:
                    yield _Chunk(rest + b"\n" + bytes(_PADDING), len(rest) + 1, compiled, ragged_end=True)
                return

    def parse(self, chunk: _Chunk) -> Batch:
        if self._delimiter:
            table = chunk.data[: chunk.end].splitlines()
            text = b"".join(untabled(bytes(line), self._delimiter) + b"\n" for line in table)
            chunk = chunk._replace(data=bytearray(text + bytes(_PADDING)), end=len(text))
        vectors = np.empty((chunk.end // self.least_row_bytes + 1, self.dimensions), np.float32)
        words, rows, lines, fault = self._fill(chunk, vectors)
        unit = vectors[:rows]
        norms = normalize(unit, unit)
        if not np.isfinite(norms).all():
            rows = int(np.isfinite(norms).argmin())
            listed = words.split(b"\n")
            words, fault = (
                b"\n".join([*listed[:rows], b""]),
                f"{not_finite(listed[rows])} Correct or remove the line.",
            )
            lines = [place for place, line in enumerate(chunk.data.splitlines()) if line.strip(b" \t")][rows]
        return Batch(words, unit[:rows], norms[:rows], lines, fault or chunk.fault, chunk.ragged_end)

    def _fill(self, chunk: _Chunk, vectors: Floats) -> tuple[bytes, int, int, str | None]:
        """Parse up to the first bad line. Returns the words, the rows, the lines passed and the fault."""
        data, end = chunk.data, chunk.end
        pieces, at, rows, lines, fault = [], 0, 0, 0, None
        if chunk.compiled:
            from vecsearch.formats.records.text_kernel import parse_plain_lines

            text, spelled = np.frombuffer(data, np.uint8), np.empty(end, np.uint8)
        with np.errstate(over="ignore"):
            while at < end:
                if chunk.compiled:
                    at, rows, lines, size = parse_plain_lines(
                        text, at, end, vectors, rows, lines, spelled, self._tabbed, self._wordless
                    )
                    pieces.append(spelled[:size].tobytes())
                    if at == end:
                        break
                stop = data.find(b"\n", at, min(end, at + 2**14))
                if stop < 0 or data.find(b"\r", at, stop) >= 0:
                    stop, after = next(_LINE_END.finditer(data, at, end)).span()
                else:
                    after = stop + 1
                try:
                    word = parse_line(bytes(data[at:stop]), vectors[rows], self._tabbed, self._wordless)
                except LineError as error:
                    fault = f"{error} Correct or remove the line."
                    break
                if word is not None:
                    pieces.append(word + b"\n")
                    rows += 1
                at, lines = after, lines + 1
        return b"".join(pieces), rows, lines, fault
