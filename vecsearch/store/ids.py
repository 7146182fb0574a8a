"""Ids <-> rows, for one segment. Strings are a `Vocabulary`, and integers these."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from vecsearch.runtime.arrays import Ints
from vecsearch.runtime.caching import cached_property
from vecsearch.store.vocabulary import Vocabulary

Ids: TypeAlias = npt.NDArray[Any]
"""int64, or objects that are all strings."""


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
        if (self.values[1:] > self.values[:-1]).all():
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
