"""An index's vectors at one moment: segments one after another, less the rows that were removed."""

from itertools import accumulate
from typing import Any

import numpy as np

from vecsearch.runtime.arrays import Floats, Ints, Mask
from vecsearch.runtime.caching import cached_property
from vecsearch.runtime.checking import ALL, Rows
from vecsearch.store.segment import Segment


class Store:
    """It never changes, so a search sees one state. Rows count on through the segments, removed ones too."""

    def __init__(self, *segments: Segment, removed: Mask | None = None) -> None:
        self.segments, self.removed, self.first = segments, removed, segments[0]
        self.dimensions, self.is_unit = self.first.dimensions, self.first.is_unit
        self.starts = [0, *accumulate(map(len, segments))]

    def __len__(self) -> int:
        return self.starts[-1]

    def __getstate__(self) -> dict[str, Any]:
        return vars(Store(*self.segments, removed=self.removed))

    @cached_property
    def norms(self) -> Floats:
        """The vectors' original lengths."""
        return np.concatenate([one.norms for one in self.segments]) if self.segments[1:] else self.first.norms

    @property
    def unit(self) -> Floats:
        """All the rows, which in a saved index means reading them all."""
        return self.rows(ALL)

    def rows(self, rows: Rows) -> Floats:
        """As `Segment.rows`."""
        if len(self.segments) == 1:
            return self.first.rows(rows)
        wanted = (
            np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else np.asarray(rows) % len(self)
        )
        floats = np.empty((*wanted.shape, self.dimensions), np.float32)
        for segment, start in zip(self.segments, self.starts, strict=False):
            inside = (wanted >= start) & (wanted < start + len(segment))
            floats[inside] = segment.rows(wanted[inside] - start)
        return floats

    def originals(self, rows: Rows) -> Floats:
        """A copy of some vectors at their original lengths."""
        vectors: Floats = self.rows(rows) * (self.norms[rows, None] if self.is_unit else np.float32(1))
        self.check()
        return vectors

    def check(self) -> None:
        """Raise if a file behind these vectors has changed."""
        self.first.check()  # Later segments were added in memory.

    def take(self, rows: Ints) -> "Store":
        """A copy of some rows, which are in order."""
        parts = np.split(rows, rows.searchsorted(self.starts[1:-1]))
        views = zip(self.segments, parts, self.starts, strict=False)
        return Store(Segment.joined([segment.view(part - start) for segment, part, start in views]))
