"""`candidates` and `exclude` of a `VectorIndex`: ids, masks and subsets, for all queries or for each."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from vecsearch.errors import InputError
from vecsearch.index.changes import refuse_unknown
from vecsearch.index.inputs import as_ids
from vecsearch.runtime.arrays import Ints, Mask, Ragged
from vecsearch.runtime.caching import cached_property
from vecsearch.search.request import Filter
from vecsearch.store.ids import Ids, Keys, ids_at, keys_of
from vecsearch.store.items import Items


class Subset:
    """Some ids, ready for many searches. Each counts for as long as the index has an item with that id."""

    def __init__(self, ids: Ids) -> None:
        self.ids = ids
        self.ids.flags.writeable = False
        self._outside: WeakKeyDictionary[Items | Keys, Mask] = WeakKeyDictionary()

    def __len__(self) -> int:
        return len(self.ids)

    def __repr__(self) -> str:
        return f"<Subset of {len(self):,} ids>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Subset, (self.ids,)

    def _rows_outside(self, items: Items) -> Mask:
        """Most segments outlast a change, so their part of the answer is kept too."""
        if (outside := self._outside.get(items)) is None:
            if not (len(self.ids) and len(items)):
                return np.ones(len(items.store), np.bool_)
            _rows(items, self.ids[:1], may_be_unknown=True)  # Refuses the other kind of id.
            outside = np.concatenate([self._segment_outside(keys) for keys in items.keys])
            if items.store.removed is not None:
                outside |= items.store.removed
            self._outside[items] = outside
        return outside

    def _segment_outside(self, keys: Keys) -> Mask:
        if (outside := self._outside.get(keys)) is None:
            if len(keys) < len(self.ids):
                outside = self._keys.rows(ids_at(keys, np.arange(len(keys)))) < 0
            else:
                outside = _all_but(keys.rows(self.ids), len(keys))
            self._outside[keys] = outside
        return outside

    @cached_property
    def _keys(self) -> Keys:
        return keys_of(self.ids)


def _all_but(rows: Ints, size: int) -> Mask:
    outside = np.ones(size, np.bool_)
    outside[rows[rows >= 0]] = False
    return outside


def rows_outside(items: Items, chosen: Any, name: str, may_be_unknown: bool = False) -> Mask:
    """The rows that are not among some ids, a mask over the items, or a subset."""
    if isinstance(chosen, Subset):
        return chosen._rows_outside(items)
    if not is_mask(chosen):
        return _all_but(_rows(items, as_ids(name, chosen), may_be_unknown), len(items.store))
    if (shape := np.shape(chosen)) != (len(items),):
        raise InputError(
            f"A mask needs one value for each of the {len(items):,} items, but {name} has the shape {shape}"
        )
    outside = np.ones(len(items.store), np.bool_)
    outside[slice(None) if items.store.removed is None else items.live] = ~np.asarray(chosen, np.bool_)
    return outside


def filters(items: Items, count: int, candidates: Any, exclude: Any) -> Iterator[tuple[Ints | None, Filter]]:
    """The filter of each group of the `count` queries. None stands for all of them."""
    candidates, exclude, allowed = reusable(candidates), reusable(exclude), Filter()
    if is_one_a_query(exclude, count, "exclude"):
        allowed = Filter(excluded=_row_lists(items, exclude, "exclude", may_be_unknown=True))
    elif exclude is not None:
        allowed = Filter(banned=~rows_outside(items, exclude, "exclude", may_be_unknown=True))
    if not is_one_a_query(candidates, count, "candidates"):
        yield (
            None,
            allowed if candidates is None else allowed.banning(rows_outside(items, candidates, "candidates")),
        )
    elif _has_sets(lists := list(candidates)):
        groups: dict[int, list[int]] = {}
        for query, chosen in enumerate(lists):
            groups.setdefault(id(chosen), []).append(query)
        for queries in map(np.array, groups.values()):
            yield queries, allowed.take(queries).banning(rows_outside(items, lists[queries[0]], "candidates"))
    else:
        yield None, allowed._replace(listed=_row_lists(items, candidates, "candidates", may_be_unknown=False))


def _rows(items: Items, ids: Ids, may_be_unknown: bool) -> Ints:
    if len(ids) and len(items) and (ids.dtype == object) != items.has_strings:
        may_be_unknown = False  # 17 for "17" is a mistake, not an item that is gone.
    rows = items.rows(ids)
    if not may_be_unknown:
        refuse_unknown(items, ids, rows)
    return rows


def _row_lists(items: Items, lists: Any, name: str, may_be_unknown: bool) -> Ragged:
    if isinstance(lists, np.ndarray) and lists.ndim == 2 and lists.dtype != np.bool_:
        ids = Ragged.from_matrix(as_ids(name, lists.ravel()).reshape(lists.shape))
    elif _has_sets(lists):
        rows = [np.flatnonzero(~rows_outside(items, one, name, may_be_unknown)) for one in lists]
        return Ragged.from_lengths(list(map(len, rows)), np.concatenate(rows))
    else:
        lists = [one.tolist() if isinstance(one, np.ndarray) else list(one) for one in lists]
        ids = Ragged.from_lengths(list(map(len, lists)), as_ids(name, list(chain.from_iterable(lists))))
    found = Ragged(ids.offsets, _rows(items, ids.values, may_be_unknown))
    return found.only(found.values >= 0)


def reusable(chosen: Any) -> Any:
    """An array or a list, unless it is a single thing."""
    if isinstance(chosen, Mapping):
        raise InputError(
            "A filter cannot be a dict. Pass a list of ids, or a list with one such list for each query."
        )
    if hasattr(chosen, "__array__"):
        return np.atleast_1d(np.asarray(chosen))
    return list(chosen) if _is_several(chosen) and not isinstance(chosen, Subset | list) else chosen


def _is_several(value: Any) -> bool:
    is_single = isinstance(value, str | bytes) or getattr(value, "ndim", 1) == 0
    return isinstance(value, Subset | Iterable) and not is_single


def is_mask(chosen: Any) -> bool:
    if hasattr(chosen, "__array__"):
        return bool(np.asarray(chosen).dtype == np.bool_)
    return (
        isinstance(chosen, list | tuple)
        and len(chosen) > 0
        and all(isinstance(one, bool | np.bool_) for one in chosen)
    )


def _has_sets(lists: Iterable[Any]) -> bool:
    return any(isinstance(one, Subset) or is_mask(one) for one in lists)


def is_one_a_query(chosen: Any, count: int, name: str) -> bool:
    if not (isinstance(chosen, list | np.ndarray) and len(chosen) and _is_several(chosen[0])):
        return False
    for query, one in enumerate(chosen):
        if not _is_several(one):
            raise InputError(
                f"{name} has {one!r:.60} for query {query}, where the others have lists. For none, use []."
            )
    if len(chosen) != count:
        raise InputError(
            f"{name} must be one list for all queries, or a list for each of the {count:,}, not for {len(chosen):,}"
        )
    return True
