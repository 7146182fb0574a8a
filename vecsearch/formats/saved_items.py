"""A saved `VectorIndex`: the sections of a saved index, with ids for words."""

from typing import NamedTuple

import numpy as np

from vecsearch.formats import saved
from vecsearch.runtime.parallel import Progress
from vecsearch.store.ids import Numbers
from vecsearch.store.items import Items
from vecsearch.store.segment import MAX_DIMENSIONS
from vecsearch.store.snapshot import Store
from vecsearch.text.streams import open_stream

METRIC_NAMES = ("cosine", "dot", "l2")


class Saved(NamedTuple):
    items: Items
    metric: str
    next_id: int
    width: int | None
    """None for an index that has never seen a vector."""


def save(what: Saved, path: str, progress: Progress | None) -> None:
    """`what.items` are in one segment."""
    segment, (keys,) = what.items.store.first, what.items.keys
    fields = {"metric": what.metric, "next_id": what.next_id, "width": what.width}
    sections = (
        {"ids": saved.as_bytes(keys.values, "<i8")}
        if isinstance(keys, Numbers)
        else saved.word_sections(keys)
    )
    saved.write(path, segment, fields, sections, progress)


def read(path: str) -> Saved:
    """In a saved index of words, those are the ids."""
    with open_stream(path) as stream:
        file = saved.mapped(stream, path)
    metric, next_id = file.fields.get("metric", "cosine"), file.number("next_id", 0, 2**63, default=0)
    if metric not in METRIC_NAMES:
        raise file.damaged("its directory has no valid 'metric'")
    segment = saved.read_segment(file, is_unit=metric == "cosine")
    has_numbers = "ids" in file.sections
    keys = (
        Numbers(file.deferred("ids", np.int64, len(segment)))
        if has_numbers
        else saved.SavedVocabulary(file, len(segment))
    )
    width = segment.dimensions if len(segment) else file.number("width", 0, MAX_DIMENSIONS, default=0) or None
    return Saved(Items(Store(segment), keys), metric, next_id, width)
