"""A test set's lines as arrays of word numbers, which makes reading tens of thousands of them quick."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np

from vecsearch.arrays import Ints, Mask, Ragged
from vecsearch.evaluation.questions import numbered
from vecsearch.evaluation.tables import (
    MAX_TITLE_ROWS,
    SPACES,
    Row,
    excerpt,
    is_comment,
    line_error,
    note_title,
)
from vecsearch.files import PathLike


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
        data = b" " + text.encode("utf-8", "replace") + b"\n"
        distinct, values = numbered(data.split())
        codes = np.frombuffer(data, np.uint8)
        is_space = (codes == ord(" ")) | (codes - np.uint8(ord("\t")) < 5)
        starts = np.flatnonzero(is_space[:-1] > is_space[1:])
        widths = np.diff(starts.searchsorted(np.flatnonzero(codes == ord("\n"))), prepend=0)
        filled = np.flatnonzero(widths)
        return cls(
            [word.decode() for word in distinct], Ragged.from_lengths(widths[filled], values), filled + 1
        )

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
        return self.cells.values[self.cells.offsets[places, None] + np.arange(width)]

    def below_titles(self, path: PathLike, separator: str, form: tuple[str, ...]) -> Ints:
        """The lines of data, which must all have the cells that `form` names."""
        places = np.flatnonzero(~self.comments(separator))
        fits = self.cells.lengths[places] == len(form)
        first = int(fits[: MAX_TITLE_ROWS + 1].argmax()) if len(fits) else 0
        if not fits[first:].all():
            row = self.row(places[first + fits[first:].argmin()])
            raise line_error(path, row.line, f"expected {' and '.join(form)}, not {excerpt(row.cells)}")
        for place in places[:first].tolist():
            note_title(path, self.row(place))
        data: Ints = places[first:]
        return data
