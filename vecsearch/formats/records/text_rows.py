"""word2vec text, fastText .vec, GloVe and tables: each line is a word and its numbers.

`parse_line` defines the format. In large files a kernel takes the ordinary lines, and leaves the rest to it.
"""

import csv
import re
import sys
from collections import Counter
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import NamedTuple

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
_INTEGER = re.compile(rb"[-+]?\d+")
_NO_WORD = re.compile(rb"[ \t][-+.\d]")
_LINE_END = re.compile(rb"\r\n?|\n")
_TYPICAL_COMPRESSION = 3
_NEAR_BYTES = 2**14  # How far to look for a line feed in a file that may have none.
_REMEDY = "Correct or remove the line."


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


class Opening(NamedTuple):
    """What the start of a file says about the rest."""

    promised: int | None
    dimensions: int
    lines: list[bytes]
    """The first few with vectors, `untabled` if there is a `delimiter`."""
    first: int
    """The number of the line that the stream has been moved to."""
    delimiter: str | None = None


class TextLayout(Layout):
    """Lines with or without a header."""

    place = "line"
    cut_from = 40  # A shorter word is more likely Latin-1 that ends in an accented letter.
    most_row_bytes = MAX_LINE_BYTES
    too_long = f"the line is longer than the limit, {MAX_LINE_BYTES:,} bytes."

    def __init__(self, stream: Stream, request: Request, opening: Opening) -> None:
        self.promised, self.dimensions, lines, self.first_place, self._delimiter = opening
        self._stream, self._wordless = stream, request.word_list is not None
        self._tabbed = not self._wordless and is_tabbed(lines, self.dimensions)
        self.format = "GloVe text" if self.promised is None else "word2vec text"
        if self._delimiter or self._wordless:
            self.format = "text table"
        self.least_row_bytes = 2 * self.dimensions
        self.typical_row_bytes = max(sum(map(len, lines)) / max(len(lines), 1), self.least_row_bytes) + 1.0
        size = stream.size or _TYPICAL_COMPRESSION * (stream.source.size or 0)
        self._expected_bytes = min(size, request.wanted(size) * self.typical_row_bytes)

    def cut(self, data: bytearray, filled: int) -> tuple[int, Parse]:
        # A final CR waits for the next chunk, which may begin with its LF.
        end = data.rfind(b"\n", 0, filled) + 1
        end = max(end, data.rfind(b"\r", end, max(filled - 1, 0)) + 1)
        return end, partial(self._parse, data, end)

    def parse_end(self, rest: bytearray) -> Batch:
        return self._parse(rest + b"\n" + bytes(PADDING), len(rest) + 1)

    def _parse(self, data: bytearray, end: int) -> Batch:
        """`data[:end]` is whole lines, and padding follows."""
        if self._delimiter:
            text = b"".join(
                untabled(bytes(line), self._delimiter) + b"\n" for line in data[:end].splitlines()
            )
            data, end = bytearray(text + bytes(PADDING)), len(text)
        batch = self._until_bad_line(data, end)
        if np.isfinite(batch.norms).all():
            return batch
        row = int(np.isfinite(batch.norms).argmin())
        line = [place for place, line in enumerate(data.splitlines()) if line.strip(b" \t")][row]
        word = batch.words.split(b"\n")[row]
        return batch.first(row)._replace(places=line, fault=f"{not_finite(word)} {_REMEDY}")

    def _until_bad_line(self, data: bytearray, end: int) -> Batch:
        vectors = np.empty((end // self.least_row_bytes + 1, self.dimensions), np.float32)
        pieces, at, rows, lines, fault = [], 0, 0, 0, None
        compiled = (
            max(self._expected_bytes, self._stream.position) >= KERNEL_FROM_BYTES or _kernel_is_loaded()
        )
        if compiled:
            from vecsearch.formats.records.text_kernel import parse_plain_lines

            text, spelled = np.frombuffer(data, np.uint8), np.empty(end, np.uint8)
        with np.errstate(over="ignore"):
            while at < end:
                if compiled:
                    at, rows, lines, size = parse_plain_lines(
                        text, at, end, vectors, rows, lines, spelled, self._tabbed, self._wordless
                    )
                    pieces.append(spelled[:size].tobytes())
                    if at == end:
                        break
                stop = data.find(b"\n", at, min(end, at + _NEAR_BYTES))
                if stop < 0 or data.find(b"\r", at, stop) >= 0:
                    stop, after = next(_LINE_END.finditer(data, at, end)).span()
                else:
                    after = stop + 1
                try:
                    word = parse_line(bytes(data[at:stop]), vectors[rows], self._tabbed, self._wordless)
                except LineError as error:
                    fault = f"{error} {_REMEDY}"
                    break
                if word is not None:
                    pieces.append(word + b"\n")
                    rows += 1
                at, lines = after, lines + 1
        unit = vectors[:rows]
        return Batch(b"".join(pieces), unit, normalize(unit, unit), lines, fault)
