"""word2vec binary: after a header line, each row is a word, a space and float32 numbers."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vecsearch.formats.assembly import not_finite, quoted
from vecsearch.formats.records.reader import CHUNK_BYTES, Batch
from vecsearch.store.segment import normalize
from vecsearch.text.streams import Stream

MAX_WORD_BYTES = 2**16

_LINE_ENDS = re.compile(rb" [\r\n]+")
_REST_OF_WORD = re.compile(rb"[!-~]{1,64} ")
_OUT_OF_STEP = (
    "The row before may have a space in its word, which this format cannot hold, "
    "or the header's dimension may be wrong, or the file is damaged."
)


class _Chunk(NamedTuple):
    data: bytearray
    leads: list[bytes]
    """What stands before each vector: any line end, the word and a space."""
    fault: str | None = None
    ragged_end: bool = False


class BinaryLayout:
    """Rows with or without a newline after them."""

    format = "word2vec binary"
    place = "row"
    first_place = 1
    cut_from = 0

    def __init__(self, stream: Stream, promised: int, dimensions: int) -> None:
        self.stream, self.dimensions = stream, dimensions
        self.promised: int | None = promised
        self.least_row_bytes = 4 * dimensions + 1
        self.typical_row_bytes = 4 * dimensions + 10.0

    def chunks(self) -> Iterator[_Chunk]:
        width = 4 * self.dimensions
        # `re` steps over a counted run of any bytes without reading it. The second branch takes a cut row.
        row = re.compile(rb"([^ ]{0,%d}+ ).{%d}|.+" % (MAX_WORD_BYTES, width), re.DOTALL)
        rest = bytearray()
        while True:
            data = bytearray(len(rest) + CHUNK_BYTES)
            data[: len(rest)] = rest
            end = len(rest) + self.stream.readinto(memoryview(data)[len(rest) :])
            leads = row.findall(data, 0, end)
            if leads and not leads[-1]:
                leads.pop()
            rest = data[sum(map(len, leads)) + width * len(leads) : end]
            if len(rest) > MAX_WORD_BYTES + width:
                yield _Chunk(
                    data, leads, f"no word ends within {MAX_WORD_BYTES:,} bytes. The file is damaged."
                )
                return
            if end < len(data):
                fault = f"the file ends in {len(rest):,} bytes that are no row. {_OUT_OF_STEP}"
                yield _Chunk(data, leads, fault, True) if rest.strip() else _Chunk(data, leads)
                return
            yield _Chunk(data, leads)

    def parse(self, chunk: _Chunk) -> Batch:
        data, leads, fault, ragged_end = chunk
        width, joined = 4 * self.dimensions, b"".join(leads)
        spaces = np.flatnonzero(np.frombuffer(joined, np.uint8) == ord(" "))
        starts = spaces + 1 + width * np.arange(len(leads))
        windows = np.ndarray(max(len(data) - width + 1, 0), f"V{width}", data, strides=(1,))
        unit = windows[starts].view(np.float32).reshape(len(leads), self.dimensions)
        norms = normalize(unit, unit)

        spaced = (b" " + joined).replace(b" \n", b" ")
        if b"\n" in spaced or b"\r" in spaced:
            spaced = _LINE_ENDS.sub(b" ", spaced)
        faults = {}
        if b"\n" in spaced:
            row = spaced.count(b" ", 1, spaced.index(b"\n"))
            faults[row] = f"{quoted(leads[row][:-1])} is no word. {_OUT_OF_STEP}"
        # Letters make huge floats, so only such rows can begin with the rest of a word.
        for row in np.flatnonzero(~(norms < 1e9)).tolist():
            word = leads[row].strip()
            if rest := _REST_OF_WORD.match(data, starts[row], starts[row] + width):
                phrase = quoted(word + b" " + rest[0][:-1])
                faults[row] = (
                    f"the word seems to be {phrase}, but this format cannot hold a space. Save it as text."
                )
            elif not np.isfinite(norms[row]):
                faults.setdefault(row, not_finite(word))
        rows = min(faults, default=len(leads))
        if faults:
            fault, ragged_end = faults[rows], False
            spaced = b" ".join([*spaced.split(b" ")[: rows + 1], b""])
        return Batch(spaced[1:].replace(b" ", b"\n"), unit[:rows], norms[:rows], rows, fault, ragged_end)
