"""Ids <-> rows, for one segment. Strings are a `Vocabulary`, and integers these."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from vecsearch.runtime.arrays import Ints
from vecsearch.runtime.caching import cached_property
from vecsearch.runtime.parallel import spans
from vecsearch.store.spools import Spool, empty
from vecsearch.store.vocabulary import Vocabulary, is_rising

Ids: TypeAlias = npt.NDArray[Any]
"""int64, or objects that are all strings."""

IDS_AT_ONCE = 2**16


class Numbers:
    """Distinct integers, in row order."""

    def __init__(self, values: Ints | Callable[[], Ints]) -> None:
        self._values = values

    def __reduce__(self) -> tuple[Any, ...]:
        return Numbers, (self.values,)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def values(self) -> Ints:
        return self._values() if callable(self._values) else self._values

    @cached_property
    def _sorted(self) -> tuple[Ints, Ints | None]:
        """The values in order, and their rows unless that is their order already."""
        if is_rising(self.values):
            return self.values, None
        order = self.values.argsort(kind="stable")
        return self.values[order], order

    def rows(self, ids: Ids) -> Ints:
        """Each id's row, or -1."""
        values, order = self._sorted
        if not len(values):
            return np.full(len(ids), -1)
        places = np.minimum(values.searchsorted(ids), len(values) - 1)
        return np.where(values[places] == ids, places if order is None else order[places], -1)

    def take(self, rows: Ints) -> Ints:
        return self.values[rows]

    def repeats(self) -> Ints:
        """The rows whose id is also in an earlier row."""
        values, order = self._sorted
        return values[:0] if order is None else order[1:][values[1:] == values[:-1]]


Keys: TypeAlias = Numbers | Vocabulary


def keys_of(ids: Ids) -> Keys:
    return Vocabulary(ids.tolist()) if ids.dtype == object else Numbers(ids)


def ids_at(keys: Keys, rows: Ints) -> Ids:
    return keys.take(rows) if isinstance(keys, Numbers) else np.array(keys.take(rows), object)


def in_runs(ids: Any) -> Iterator[Any]:
    return (ids[start:stop] for start, stop in spans(len(ids), IDS_AT_ONCE))


class IdSpool:
    """Ids of one type that come a run at a time. Once all are there, a slice of it is an array."""

    def __init__(self) -> None:
        self._count, self._data, self._offsets = 0, Spool(), Spool()
        self._offsets.add(np.zeros(1, np.int64))
        self.dtype: np.dtype[Any] = np.dtype(np.int64)

    def __len__(self) -> int:
        return self._count

    def add(self, ids: Ids) -> None:
        if self._count and not len(ids):  # Whatever its type.
            return
        self._count, self.dtype = self._count + len(ids), ids.dtype
        if isinstance(keys := keys_of(ids), Vocabulary):
            self._offsets.add(keys.offsets[1:] + self._data.size)
        self._data.add(keys.blob if isinstance(keys, Vocabulary) else ids)

    @cached_property
    def keys(self) -> Keys:
        if self.dtype == object:
            return Vocabulary.from_blob(self._data.array(), self._offsets.array(np.int64))
        return Numbers(self._data.array(self.dtype))

    def __getitem__(self, part: slice) -> Ids:
        if isinstance(self.keys, Numbers):
            return self.keys.values[part]
        return np.array(self.keys.between(*part.indices(len(self))[:2]).words, object)

    def repeated(self) -> Any:
        """An id that is there more than once, or None."""
        if isinstance(self.keys, Vocabulary):
            return next(iter(self.keys.take(self.keys.repeats()[:1])), None)
        if not is_rising(self.keys.values):
            ordered = empty(len(self), self.dtype)
            ordered[:] = self.keys.values
            ordered.sort()
            for these, later in zip(in_runs(ordered[:-1]), in_runs(ordered[1:]), strict=True):
                if (same := these == later).any():
                    return these.item(same.argmax())
        return None
