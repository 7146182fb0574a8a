"""A test set's lines as arrays of word numbers, which makes reading tens of thousands of them quick."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain

import numpy as np

from vecsearch.evaluation.readers.questions import numbered
from vecsearch.evaluation.readers.tables import (
    MAX_TITLE_ROWS,
    SPACES,
    Row,
    excerpt,
    is_comment,
    is_title,
    line_error,
    note_title,
)
from vecsearch.runtime.arrays import Ints, Mask, Ragged
from vecsearch.runtime.caching import cached_property
from vecsearch.runtime.files import PathLike

_KEY_BYTES = 16
_KEY_MASKS = (255 * np.tri(_KEY_BYTES + 1, _KEY_BYTES, -1, np.uint8)).view(np.uint64)
_SLOT_BITS = 17


def _number_words(data: bytes, starts: Ints, stops: Ints) -> tuple[list[str], Ints]:
    """`numbered` for the words at these places in `data`, which holds no NUL and ends in padding.

    One word of each hash slot leads, and short words with the same bytes follow it. Only the rest, which
    are few, become Python objects.
    """
    lengths = np.minimum(stops - starts, _KEY_BYTES)
    windows = np.ndarray(len(data) - _KEY_BYTES + 1, f"V{_KEY_BYTES}", data, strides=(1,))
    keys = windows[starts].view(np.uint64).reshape(-1, 2)
    keys &= _KEY_MASKS.take(lengths, axis=0)
    mixed = keys[:, 0] * np.uint64(0x9E3779B97F4A7C15) + keys[:, 1] * np.uint64(0xC2B2AE3D27D4EB4F)
    slots = (mixed >> np.uint64(64 - _SLOT_BITS)).view(np.int64)
    places = np.arange(len(starts))
    table = np.empty(2**_SLOT_BITS, np.int64)
    table[slots[::-1]] = places[::-1]
    leaders = table[slots]
    differs = keys.take(leaders, axis=0) != keys
    apart = np.flatnonzero(differs[:, 0] | differs[:, 1] | (lengths == _KEY_BYTES))
    leaders[apart] = apart
    own = np.flatnonzero(leaders == places)
    words, numbers = numbered(
        [data[start:stop] for start, stop in zip(starts[own].tolist(), stops[own].tolist(), strict=True)]
    )
    places[own] = numbers
    return [word.decode() for word in words], places[leaders]


@dataclass(frozen=True)
class Lines:
    """The lines that are not blank: their numbers in the file, and their cells as places in `words`."""

    words: list[str]
    cells: Ragged
    numbers: Ints

    @classmethod
    def of_rows(cls, rows: list[Row]) -> "Lines":
        words, values = numbered(list(chain.from_iterable(row.cells for row in rows)))
        cells = Ragged.from_lengths([len(row.cells) for row in rows], values)
        return cls(words, cells, np.array([row.line for row in rows], np.int64))

    @classmethod
    def of_text(cls, text: str) -> "Lines":
        """Split at ASCII white space, with no Python step for each line, which would rival the search."""
        data = b"".join((b" ", text.encode("utf-8", "replace"), b"\n" * _KEY_BYTES))
        codes = np.frombuffer(data, np.uint8)
        is_space = (codes == ord(" ")) | (codes - np.uint8(ord("\t")) < 5)
        edges = np.flatnonzero(is_space[:-1] != is_space[1:]) + 1
        starts, stops = edges[::2].copy(), edges[1::2]
        words, values = _number_words(data, starts, stops)
        widths = np.diff(starts.searchsorted(np.flatnonzero(codes == ord("\n"))), prepend=0)
        filled = np.flatnonzero(widths)
        return cls(words, Ragged.from_lengths(widths[filled], values), filled + 1)

    def __len__(self) -> int:
        return len(self.numbers)

    def row(self, place: int) -> Row:
        cells = self.cells.part(place, place + 1).values.tolist()
        return Row(int(self.numbers[place]), [self.words[word] for word in cells])

    @cached_property
    def uses(self) -> Ints:
        """How often each word occurs."""
        return np.bincount(self.cells.values)

    def recurring(self, place: int) -> int:
        """How many of a line's words other lines have too."""
        own = Counter(self.cells.part(place, place + 1).values.tolist())
        return sum(times for word, times in own.items() if self.uses[word] > times)

    def starting(self, test: Callable[[str], bool]) -> Mask:
        """The lines whose first word passes `test`."""
        passes = np.fromiter(map(test, self.words), np.bool_, len(self.words))
        return passes[self.cells.values[self.cells.offsets[:-1]]]

    def comments(self, separator: str) -> Mask:
        """A `Table` has dropped its comments already, and its cells may be a lone `#`."""
        return self.starting(is_comment) if separator == SPACES else np.zeros(len(self), np.bool_)

    def matrix(self, places: Ints, width: int) -> Ints:
        """The first `width` cells of the given lines."""
        starts = self.cells.offsets[places]
        return np.column_stack([self.cells.values[starts + column] for column in range(width)])

    def below_titles(self, path: PathLike, separator: str, form: tuple[str, ...]) -> Ints:
        """The lines of data, which must all have the cells that `form` names."""
        places = np.flatnonzero(~self.comments(separator))
        fits = self.cells.lengths[places] == len(form)
        first = int(fits[: MAX_TITLE_ROWS + 1].argmax()) if len(fits) else 0
        first = next((n for n in range(first) if not is_title(self.row(places[n]).cells, len(form))), first)
        if not fits[first:].all():
            row = self.row(places[first + fits[first:].argmin()])
            raise line_error(path, row.line, f"expected {' and '.join(form)}, not {excerpt(row.cells)}")
        for place in places[:first].tolist():
            note_title(path, self.row(place))
        return places[first:]
