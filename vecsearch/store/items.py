"""Vectors with ids at one moment, and the next such moment after some were added or removed."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from vecsearch.runtime.arrays import Ints, Mask
from vecsearch.runtime.caching import cached_property
from vecsearch.store.ids import Ids, Keys, Numbers, ids_at, keys_of
from vecsearch.store.segment import Segment
from vecsearch.store.snapshot import Store

_GROWTH = 4
"""Each segment is over this many times the size of the next, so they are few, and a row is seldom copied."""
_FEWEST_ROWS = 256
_MOST_REMOVED = 1 / 4


class _Part(NamedTuple):
    segment: Segment
    keys: Keys
    removed: Mask


class Items:
    """A store, and the ids of each of its segments. A removed row keeps its id, which a later row may have too."""

    def __init__(self, store: Store, *keys: Keys) -> None:
        self.store, self.keys, self.has_strings = store, keys, not isinstance(keys[0], Numbers)
        self.routines: dict[object, Callable[[Any], Any]] = {}
        """What single queries keep for later ones."""

    def __reduce__(self) -> tuple[type["Items"], tuple[object, ...]]:
        return Items, (self.store, *self.keys)

    def __len__(self) -> int:
        return len(self.store) - self._removed_count

    @cached_property
    def _removed_count(self) -> int:
        return 0 if self.store.removed is None else int(np.count_nonzero(self.store.removed))

    @cached_property
    def live(self) -> Ints:
        """The rows that are not removed: the items, in the order in which they were added."""
        return (
            np.arange(len(self.store)) if self.store.removed is None else np.flatnonzero(~self.store.removed)
        )

    @cached_property
    def live_ids(self) -> Ids:
        ids = self.ids(self.live)
        ids.flags.writeable = False
        return ids

    def rows(self, ids: Ids) -> Ints:
        """Each id's row, or -1."""
        rows = np.full(len(ids), -1)
        if (ids.dtype == object) == self.has_strings:
            for keys, start in zip(self.keys, self.store.starts, strict=False):
                found = keys.rows(ids)
                np.add(found, start, out=rows, where=found >= 0)
            if self.store.removed is not None:
                rows[self.store.removed[rows]] = -1
        return rows

    def ids(self, rows: Ints) -> Ids:
        if len(self.keys) == 1:
            return ids_at(self.keys[0], rows)
        ids, starts = np.empty(len(rows), object if self.has_strings else np.int64), self.store.starts
        for keys, start, stop in zip(self.keys, starts, starts[1:], strict=False):
            inside = (rows >= start) & (rows < stop)
            ids[inside] = ids_at(keys, rows[inside] - start)
        return ids

    def changed(self, added: list[tuple[Segment, Keys]], gone: list[int]) -> "Items":
        """With segments appended and rows removed. Small segments are merged, and holey ones are copied."""
        segments = [*self.store.segments, *(segment for segment, _ in added)]
        ends = np.cumsum(list(map(len, segments)))
        removed = np.zeros(ends[-1], np.bool_)
        removed[: len(self.store)] = False if self.store.removed is None else self.store.removed
        removed[gone] = True
        keys = [*self.keys, *(keys for _, keys in added)]
        parts = list(map(_Part, segments, keys, np.split(removed, ends[:-1])))
        # An approximate index knows its segment's rows by number, so that one stays as it is.
        kept, pinned = len(self.keys), int(bool(self.store.first.attachments))
        holey = (
            n
            for n in range(pinned, kept)
            if np.count_nonzero(parts[n].removed) > _MOST_REMOVED * len(segments[n])
        )
        kept = next(holey, kept)
        while pinned < kept < len(parts) and len(segments[kept - 1]) <= max(
            _GROWTH * (ends[-1] - ends[kept - 1]), _FEWEST_ROWS
        ):
            kept -= 1
        rest = [part for part in parts[kept:] if not part.removed.all()]
        return _of_parts(parts[:kept] + ([_merged(rest or parts[-1:])] if rest or not kept else []))

    def whole(self) -> "Items":
        """The same items in one segment, with no removed row. Attachments do not come along."""
        if len(self.keys) == 1 and self.store.removed is None:
            return self
        return Items(self.store.take(self.live), keys_of(self.live_ids))


def _merged(parts: list[_Part]) -> _Part:
    if len(parts) == 1 and not parts[0].removed.any():
        return parts[0]
    rows = [np.flatnonzero(~part.removed) for part in parts]
    segment = Segment.joined([part.segment.view(some) for part, some in zip(parts, rows, strict=True)])
    ids = np.concatenate([ids_at(part.keys, some) for part, some in zip(parts, rows, strict=True)])
    return _Part(segment, keys_of(ids), np.zeros(len(ids), np.bool_))


def _of_parts(parts: list[_Part]) -> Items:
    segments, keys, masks = zip(*parts, strict=True)
    removed = np.concatenate(masks)
    return Items(Store(*segments, removed=removed if removed.any() else None), *keys)
