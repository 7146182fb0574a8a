"""word2vec binary: after a header line, each row is a word, a space and float32 numbers."""

import re
from functools import partial

import numpy as np

from vecsearch.formats.assembly import not_finite, quoted
from vecsearch.formats.records.reader import Batch, Layout, Parse
from vecsearch.store.segment import normalize

MAX_WORD_BYTES = 2**16

_TYPICAL_WORD_BYTES = 10
_HUGE_NORM = 1e9
_LINE_ENDS = re.compile(rb" [\r\n]+")
_REST_OF_WORD = re.compile(rb"[!-~]{1,64} ")
_OUT_OF_STEP = (
    "The row before may have a space in its word, which this format cannot hold, "
    "or the header's dimension may be wrong, or the file is damaged."
)


class BinaryLayout(Layout):
    """Rows with or without a newline after them."""

    format = "word2vec binary"
    place = "row"
    too_long = f"no word ends within {MAX_WORD_BYTES:,} bytes. The file is damaged."

    def __init__(self, promised: int, dimensions: int) -> None:
        self.promised, self.dimensions, self._width = promised, dimensions, 4 * dimensions
        self.least_row_bytes = self._width + 1
        self.typical_row_bytes = self._width + _TYPICAL_WORD_BYTES
        self.most_row_bytes = self._width + MAX_WORD_BYTES

    def cut(self, data: bytearray, filled: int) -> tuple[int, Parse]:
        # `re` steps over a counted run of any bytes without reading it. The second branch takes a cut row.
        row = re.compile(rb"([^ ]{0,%d}+ ).{%d}|.+" % (MAX_WORD_BYTES, self._width), re.DOTALL)
        leads = row.findall(data, 0, filled)
        if leads and not leads[-1]:
            leads.pop()
        return sum(map(len, leads)) + self._width * len(leads), partial(self._parse, data, leads)

    def parse_end(self, rest: bytearray) -> Batch:
        fault = f"the file ends in {len(rest):,} bytes that are no row. {_OUT_OF_STEP}"
        return self._parse(rest, [])._replace(fault=fault if rest.strip() else None)

    def _parse(self, data: bytearray, leads: list[bytes]) -> Batch:
        """`leads` are what stands before each vector: any line end, the word and a space."""
        width, joined = self._width, b"".join(leads)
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
        for row in np.flatnonzero(~(norms < _HUGE_NORM)).tolist():
            word = leads[row].strip()
            if rest := _REST_OF_WORD.match(data, starts[row], starts[row] + width):
                phrase = quoted(word + b" " + rest[0][:-1])
                faults[row] = (
                    f"the word seems to be {phrase}, but this format cannot hold a space. Save it as text."
                )
            elif not np.isfinite(norms[row]):
                faults.setdefault(row, not_finite(word))
        rows = min(faults, default=len(leads))
        batch = Batch(spaced[1:].replace(b" ", b"\n"), unit, norms, rows, faults.get(rows))
        return batch.first(rows) if faults else batch
