"""Adding and removing. A change is checked and noted at once, and takes effect when the items are next read."""

from collections.abc import Callable
from typing import Any

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError, UnknownIdError
from vecsearch.index.inputs import refuse_width
from vecsearch.runtime.arrays import Ints
from vecsearch.runtime.locks import new_lock
from vecsearch.store.ids import Ids, Keys, in_runs, keys_of
from vecsearch.store.items import Items
from vecsearch.store.segment import MAX_ROWS, Segment
from vecsearch.store.snapshot import Store

MAX_LENGTH = 1e18
"""Of a vector that is held as it was given. Two such still have a squared distance that float32 can hold."""
_MOST_WAITING_ROWS = 1024
_LARGEST_ID = 2**63 - 1


def empty_items(dimensions: int, is_unit: bool, ids: Ids | None = None) -> Items:
    """`ids`, if given, set the kind of id."""
    segment = Segment.from_vectors(np.empty((0, dimensions)), is_unit=is_unit)
    return Items(Store(segment), keys_of(np.empty(0, np.int64) if ids is None else ids[:0]))


def refuse_unknown(items: Items, ids: Ids, rows: Ints) -> None:
    if len(rows) and rows.min() < 0:
        is_unlike = len(items) and items.has_strings != (ids.dtype == object)
        hint = f": its ids are {'strings' if items.has_strings else 'integers'}" if is_unlike else ""
        raise UnknownIdError(f"The index has no item with the id {ids.item(rows.argmin())!r:.200}{hint}")


def refuse_unusable(segment: Segment, ids: Ids | None, first_row: int = 0) -> None:
    if not np.isfinite(segment.norms).all():
        row, fault = int(np.isfinite(segment.norms).argmin()), "holds NaN or infinity as float32"
    elif not segment.is_unit and segment.longest > MAX_LENGTH:
        row = int(segment.norms.argmax())
        fault = f"is too large: under dot and l2, the limit is a length of {MAX_LENGTH:g}"
    else:
        return
    place = f"row {first_row + row}"
    which = f"in {place}" if ids is None else f"of {ids.item(row)!r:.200} ({place})"
    raise InputError(f"The vector {which} {fault}")


def refuse_too_many(rows: int) -> None:
    if rows > MAX_ROWS:
        raise InputError(f"An index holds at most {MAX_ROWS:,} vectors")


def unmatched(ids: int, vectors: int, where: str = "") -> InputError:
    return InputError(f"There are {ids:,} ids but {vectors:,} vectors{where}")


def repeated(twice: Any, ids: Any) -> InputError:
    count = sum(np.count_nonzero(run == twice) for run in in_runs(ids))
    return InputError(f"Each id or word may have one vector, but {twice!r:.200} occurs {count} times")


class Ledger:
    """The items of an index that any thread may change. A refused change leaves no trace."""

    def __init__(self, items: Items, next_id: int = 0, width: int | None = None) -> None:
        """`next_id` lies above every integer id that was ever used. `width` is None until there is a matrix."""
        self.next_id, self._lock = next_id, new_lock()
        self.width = items.store.dimensions if len(items.store) else width
        self._begin(items)

    def _begin(self, items: Items) -> None:
        self._items = items
        self._added: list[tuple[Segment, Keys]] = []
        self._gone: list[int] = []
        self._moved: dict[Any, int] = {}
        """The row, or -1, of each id that a waiting change is about."""
        self._end, self.size = len(items.store), len(items)

    def __reduce__(self) -> tuple[Any, ...]:
        return Ledger, self.state()

    def state(self) -> tuple[Items, int, int | None]:
        """The items with every change so far, the next id and the width."""
        with self._lock:
            if self._added or self._gone:
                self._begin(self._items.changed(self._added, self._gone))
            return self._items, self.next_id, self.width

    def now(self) -> Items:
        return self.state()[0]

    def replace(self, change: Callable[[Items], Items]) -> Items:
        """Hold the same items in another way."""
        with self._lock:
            self._begin(change(self.now()))
            return self._items

    def rows(self, ids: Ids) -> Ints:
        """Each id's row once the waiting changes are made, or -1."""
        with self._lock:
            rows = self._items.rows(ids)
            if self._moved:
                rows[:] = [
                    self._moved.get(one, row) for one, row in zip(ids.tolist(), rows.tolist(), strict=True)
                ]
            return rows

    def add(self, matrix: npt.NDArray[Any], ids: Ids | None, threads: int) -> Ids:
        """Without `ids`, they count on. The first matrix sets the width, and the first items the kind of id."""
        if ids is not None and len(ids) != len(matrix):
            raise unmatched(len(ids), len(matrix))
        if matrix.shape == (0, 0):
            return np.empty(0, np.int64)
        segment = Segment.from_vectors(matrix, threads, self._items.store.is_unit)
        with self._lock:
            refuse_width("the vectors", matrix, self.width)
            is_counted = ids is None
            ids = self._counted_ids(len(matrix)) if ids is None else ids
            keys = keys_of(ids.copy())
            refuse_unusable(segment, ids)
            if not is_counted:
                self._refuse_taken(ids, keys)
            refuse_too_many(self._end + len(ids))
            if not self.size:
                self._begin(empty_items(segment.dimensions, segment.is_unit, ids))
            self.width = segment.dimensions
            if len(ids):
                self._note(segment, keys, ids)
        return ids

    def _counted_ids(self, count: int) -> Ints:
        if self.size and self._items.has_strings:
            raise InputError("The ids of this index are strings, so new vectors need ids too")
        if self.next_id + count - 1 > _LARGEST_ID:
            raise InputError("The ids have reached the largest int64, so new vectors need ids of their own")
        return self.next_id + np.arange(count) if count else np.empty(0, np.int64)

    def _refuse_taken(self, ids: Ids, keys: Keys) -> None:
        if len(ids) and self.size and self._items.has_strings != (ids.dtype == object):
            kind = "strings" if self._items.has_strings else "integers"
            raise InputError(f"The ids of this index are {kind}, unlike {ids.item(0)!r:.200}")
        if len(ids) > 1 and len(repeats := keys.repeats()):
            raise repeated(ids.item(repeats[0]), ids)
        if len(ids) and self.size and (rows := self.rows(ids)).max() >= 0:
            raise InputError(
                f"{ids.item(rows.argmax())!r:.200} is in the index already. To replace it, remove it first."
            )

    def _has_room(self, rows: int) -> bool:
        return self._end - len(self._items.store) + len(self._gone) + rows <= _MOST_WAITING_ROWS

    def _note(self, segment: Segment, keys: Keys, ids: Ids) -> None:
        if self._has_room(len(ids)):
            self._moved.update(zip(ids.tolist(), range(self._end, self._end + len(ids)), strict=True))
            self._added.append((segment, keys))
            self._end, self.size = self._end + len(ids), self.size + len(ids)
        else:
            self._begin(self._items.changed([*self._added, (segment, keys)], self._gone))
        if ids.dtype != object:
            self.next_id = max(self.next_id, int(ids.max()) + 1)

    def remove(self, ids: Ids, may_be_unknown: bool = False) -> None:
        """An id may be named twice."""
        with self._lock:
            rows = self.rows(ids)
            if not may_be_unknown:
                refuse_unknown(self._items, ids, rows)
            gone = list(set(rows.tolist()) - {-1})
            if self._has_room(len(gone)):
                self._gone += gone
                self._moved.update(dict.fromkeys(ids[rows >= 0].tolist(), -1))
                self.size -= len(gone)
            else:
                self._begin(self._items.changed(self._added, self._gone + gone))
