"""Pools the terms of sentences, over a compact table of the words that have occurred."""

import numpy as np

from vecsearch.runtime.arrays import Floats, Ints, Mask
from vecsearch.runtime.jit import kernel
from vecsearch.runtime.locks import new_lock
from vecsearch.runtime.parallel import spans
from vecsearch.sentences.pooling import RUN, Pooling, empty_table, pool
from vecsearch.sentences.reading.terms import Reader, Terms
from vecsearch.sentences.recipe import Recipe
from vecsearch.text.word_table import Ids, grown

MAX_TABLE_BYTES = 512 * 2**20
_PIECE_BYTES = 64 * 2**20
"""The vectors of the terms that are pooled at once take at most this."""
_FIRST_TABLE_BYTES = 2**20
_FLOATS_AT_ONCE = 2**17


class Workspace:
    """A reader, and each word's finished vector once some sentence has needed it.

    All of this is a cache: a new workspace gives the same bits. Its arrays only grow, so a thread can go on
    with the ones that it took under the lock.
    """

    def __init__(self, recipe: Recipe, reader: Reader) -> None:
        self.recipe, self.reader = recipe, reader
        self._words, self._dimensions = len(recipe.embeddings.store), recipe.embeddings.store.dimensions
        settings = recipe.settings
        self._how = Pooling(settings.weighting != "sum", settings.with_maximum, settings.by_column)
        by_place = settings.word_weight, settings.name_weight, settings.first_weight
        self._by_place = np.array(by_place, np.float32)
        self._lock = new_lock()
        self._clear()
        self._piece = max(_PIECE_BYTES // self._table.strides[0] // RUN, 1) * RUN

    def _clear(self) -> None:
        self._slots: Ids = np.zeros(self._words, np.int32)  # By row. Slot 0 is for none.
        self._used = 1
        self._table = empty_table(1, self._dimensions)
        self._stops: Mask = np.zeros(1, bool)
        self._weights: Floats = np.zeros(1, np.float32)

    @property
    def is_full(self) -> bool:
        return self._used * self._table.strides[0] > MAX_TABLE_BYTES or self.reader.is_full

    def pool(self, terms: Terms, out: Floats) -> int:
        """Fill `out` with the sentences' vectors. Returns how many of them have no terms."""
        pool_terms = self._pool if len(terms.rows) <= self._piece else self._pool_in_pieces
        empty = pool_terms(terms, np.empty((3, self._table.shape[1]), np.float32), out)
        self.recipe.finish(out)
        return empty

    def _pool_in_pieces(self, terms: Terms, totals: Floats, out: Floats) -> int:
        """The same bits, with a table that starts over before one text of ever new words can fill memory."""
        offsets, used = terms.offsets, self._used
        line = start = empty = 0
        while line < len(out):
            with self._lock:
                if self._used > used + self._piece:
                    self._clear()
                    used = 0
            whole = int(offsets.searchsorted(start + self._piece, "right")) - 1
            part = slice(start, offsets[whole] if whole > line else start + self._piece)
            stop = max(whole, line + 1)
            own = offsets[line : stop + 1] - start
            piece = Terms(terms.rows[part], terms.weights[part], terms.places[part], own, 0)
            empty += self._pool(piece, totals, out[line:stop])
            line, start = whole, part.stop
        return empty

    def _pool(self, terms: Terms, totals: Floats, out: Floats) -> int:
        settings, weights = self.recipe.settings, terms.weights
        with self._lock:
            slots = self._slots_of(terms.rows)
            table, stops, by_slot = self._table, self._stops, self._weights
        if settings.by_column:
            weights = weights * by_slot[slots]
        if settings.weighting == "classes":
            weights = weights * np.where(stops[slots], settings.stop_weight, self._by_place[terms.places])
        return pool(table, slots, weights, terms.offsets, self._how, totals, out)

    def _slots_of(self, rows: Ids) -> Ids:
        self._slots = grown(self._slots, self._words + len(self.reader.composed))
        slots = np.empty(len(rows), np.int32)
        if _gather(self._slots, rows, slots):
            new = np.unique(rows[slots == 0]).astype(np.int64)
            self._reserve(self._used + len(new))
            for start, stop in spans(len(new), max(_FLOATS_AT_ONCE // self._dimensions, 1)):
                self._add(new[start:stop])
            _gather(self._slots, rows, slots)
        return slots

    def _reserve(self, rows: int) -> None:
        if rows > len(self._table):
            # Pages that are never written cost nothing, so the table grows in few, long steps.
            row_bytes = self._table.strides[0]
            roomy = _FIRST_TABLE_BYTES if rows * row_bytes < _FIRST_TABLE_BYTES else MAX_TABLE_BYTES * 5 // 4
            size = max(min(roomy // row_bytes, len(self._slots) + 1), 2 * rows)
            table = empty_table(size, self._dimensions)
            table[: self._used] = self._table[: self._used]
            self._table, self._stops = table, grown(self._stops, len(table))
            self._weights = grown(self._weights, len(table))

    def _add(self, rows: Ints) -> None:
        vectors, weights, stops = self.recipe.vectors(rows, self.reader)
        if not self.recipe.settings.by_column:
            vectors *= weights[:, None]
        new = slice(self._used, self._used + len(rows))
        self._table[new, : self._dimensions], self._table[new, self._dimensions :] = vectors, 0
        self._stops[new], self._weights[new] = stops, weights
        self._used = new.stop
        self._slots[rows] = np.arange(new.start, new.stop)


@kernel
def _gather(slots_by_row: Ids, rows: Ids, slots: Ids) -> bool:
    """`slots = slots_by_row[rows]`. Returns whether some row has no slot."""
    missing = False
    for term in range(len(rows)):
        slot = slots_by_row[np.uint64(rows[term])]
        slots[term] = slot
        missing |= slot == 0
    return missing
