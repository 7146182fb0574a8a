"""A saved `VectorIndex`: the sections of a saved index, with ids for words.

This is version 2, and every release must open tests/vectors/version-2.vecsearch. Rows are in the order in which they
were added, and there may be none. It differs from version 1 in these keys of the directory:

    metric   cosine, dot or l2
    next_id  the next default id, from 0 to 2**63. It lies above every integer id that the index ever held
    width    the same as `dimensions`, or null if the index has never had a matrix. `dimensions` is then 1

And in these sections:

    ids      rows int64, if the ids are integers. String ids are in `words`, `offsets` and `table` instead
    vectors  unit vectors under the cosine, and otherwise the vectors as they were given. It is an `IndexFlatIP`
             for every metric
"""

import mmap
from typing import BinaryIO, NamedTuple

import numpy as np

from vecsearch.formats import container, saved
from vecsearch.runtime.files import replacing, writing
from vecsearch.runtime.parallel import Progress
from vecsearch.store.ids import Numbers
from vecsearch.store.items import Items
from vecsearch.store.segment import HEADER_SIZE, MAX_DIMENSIONS, Segment, faiss_header
from vecsearch.store.snapshot import Store
from vecsearch.store.spools import Spool
from vecsearch.text.streams import open_stream

METRIC_NAMES = ("cosine", "dot", "l2")


class Saved(NamedTuple):
    items: Items
    metric: str
    next_id: int
    width: int | None
    """None for an index that has never seen a vector."""


def save(what: Saved, path: str, progress: Progress | None) -> None:
    with replacing(path) as file:
        write(what, file, progress)


def write(what: Saved, file: BinaryIO, progress: Progress | None, is_placed: bool = False) -> None:
    """`what.items` are in one segment."""
    segment, (keys,) = what.items.store.first, what.items.keys
    fields = {"metric": what.metric, "next_id": what.next_id, "width": what.width}
    sections = (
        {"ids": saved.as_bytes(keys.values, "<i8")}
        if isinstance(keys, Numbers)
        else saved.word_sections(keys)
    )
    saved.write(file, segment, fields, sections, progress, is_placed)


class Placing:
    """Vectors on their way into a new file, straight to where a saved index has them."""

    _START = container.HEADER_ROOM + container.offset_after(0, HEADER_SIZE)

    def __init__(self, file: BinaryIO, path: str) -> None:
        self._file, self._path, self._norms, self.rows = file, path, Spool(), 0
        file.write(bytes(self._START + HEADER_SIZE))

    def add(self, part: Segment) -> None:
        with writing(self._path):  # Or the reader that this is called from would blame its own file.
            self._file.write(part.image[HEADER_SIZE:].data)
        self._norms.add(part.norms)
        self.rows += len(part)

    def segment(self, dimensions: int, is_unit: bool) -> Segment:
        """All the parts, mapped."""
        self._file.seek(self._START)
        self._file.write(faiss_header(self.rows, dimensions))
        self._file.flush()
        image = np.frombuffer(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)
        return Segment(image[self._START :], dimensions, self._norms.array(np.float32), is_unit)


def read(path: str) -> Saved:
    """In a saved index of words, those are the ids."""
    with open_stream(path) as stream:
        file = saved.mapped(stream, path)
    metric, next_id = file.fields.get("metric", "cosine"), file.number("next_id", 0, 2**63, default=0)
    if metric not in METRIC_NAMES:
        raise file.damaged("its directory has no valid 'metric'")
    segment = saved.read_segment(file, is_unit=metric == "cosine", is_scattered=True)
    has_numbers = "ids" in file.sections
    keys = (
        Numbers(file.deferred("ids", np.int64, len(segment)))
        if has_numbers
        else saved.SavedVocabulary(file, len(segment))
    )
    width = segment.dimensions if len(segment) else file.number("width", 0, MAX_DIMENSIONS, default=0) or None
    return Saved(Items(Store(segment), keys), metric, next_id, width)
