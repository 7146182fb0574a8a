"""An encoder's state, and the compact table of the words that have occurred, over which it pools."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from vecsearch.runtime.arrays import Bytes, Floats, Ints
from vecsearch.runtime.jit import kernel
from vecsearch.runtime.locks import new_lock
from vecsearch.runtime.parallel import spans
from vecsearch.sentences.batches import Reader
from vecsearch.sentences.fitting import Fitted
from vecsearch.sentences.pooling import RUN, Pooling, empty_table, pool
from vecsearch.sentences.reading.lexicon import Lexicon
from vecsearch.sentences.reading.model_tokens import ModelTokens
from vecsearch.sentences.reading.phrases import NO_PHRASES, phrase_table
from vecsearch.sentences.reading.terms import PLACES, Terms
from vecsearch.sentences.recipe import Recipe
from vecsearch.sentences.settings import Settings
from vecsearch.store.embeddings import Embeddings
from vecsearch.text.word_table import Ids, grown

MAX_TABLE_BYTES = 512 * 2**20
_PIECE_BYTES = 64 * 2**20
"""The vectors of the terms that are pooled at once take at most this."""
_GROWTH = 32
"""Pages that are never written cost nothing, so the table grows in few, long steps."""
_FLOATS_AT_ONCE = 2**17


@dataclass(eq=False)
class Model:
    """All that decides a sentence's vector. An encoder that changes takes a new one, so copies can share it."""

    embeddings: Embeddings
    settings: Settings
    fitted: Fitted

    def __post_init__(self) -> None:
        self._lock = new_lock()
        self._current: Workspace | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self.embeddings, self.settings, self.fitted)

    def new_reader(self, threads: int) -> Reader:
        embeddings, weighting = self.embeddings, self.settings.weighting
        if embeddings.tokenizer is not None:
            return ModelTokens(embeddings, embeddings.tokenizer, by_word=weighting == "classes")
        phrases = phrase_table(embeddings, threads) if self.settings.phrases else NO_PHRASES
        return Lexicon(embeddings, phrases, hash_numbers=weighting == "auto")

    def workspace(self, threads: Callable[[], int]) -> "Workspace":
        """The workspace, made on first use and again whenever it is full. Only then are the threads counted."""
        with self._lock:
            if (old := self._current) is not None and not old.is_full:
                return old
            reader = self.new_reader(threads())
            recipe = old.recipe if old else Recipe(self.embeddings, self.settings, self.fitted, reader)
            self.fitted, self._current = recipe.fitted, Workspace(recipe, reader)
            return self._current


class Workspace:
    """A reader, and each word's finished vector once some sentence has needed it.

    All of this is a cache: a new workspace gives the same bits. Its arrays only grow, so a thread can go on
    with the ones that it took under the lock.
    """

    def __init__(self, recipe: Recipe, reader: Reader) -> None:
        self.recipe, self.reader, self._lock, settings = recipe, reader, new_lock(), recipe.settings
        self._words, self._dimensions = len(recipe.embeddings.store), recipe.embeddings.store.dimensions
        self._how = Pooling(settings.weighting != "sum", settings.with_maximum, settings.by_column)
        self._has_factors = settings.by_column or settings.weighting == "classes"
        self._clear()
        self._piece = max(_PIECE_BYTES // self._table.strides[0] // RUN, 1) * RUN

    def _clear(self) -> None:
        self._slots: Ids = np.zeros(self._words, np.int32)  # By row. Slot 0 is for none.
        self._used = 1
        self._table, self._factors = empty_table(1, self._dimensions), np.zeros((1, PLACES), np.float32)

    @property
    def is_full(self) -> bool:
        return self._used * self._table.strides[0] > MAX_TABLE_BYTES or self.reader.is_full

    def pool(self, terms: Terms, out: Floats) -> int:
        """Fill `out` with the sentences' vectors. Returns how many of them have no terms.

        It goes piece by piece, and the table starts over before one text of ever new words can fill memory.
        """
        offsets, used, totals = terms.offsets, self._used, np.empty((3, self._table.shape[1]), np.float32)
        if len(terms.rows) <= self._piece:
            empty = self._pool_piece(terms, slice(None), offsets, totals, out)
        else:
            line = start = empty = 0
            while line < len(out):
                with self._lock:
                    if self._used > used + self._piece:
                        self._clear()
                        used = 0
                whole = int(offsets.searchsorted(start + self._piece, "right")) - 1
                part = slice(start, offsets[whole] if whole > line else start + self._piece)
                stop = max(whole, line + 1)
                empty += self._pool_piece(
                    terms, part, offsets[line : stop + 1] - start, totals, out[line:stop]
                )
                line, start = whole, part.stop
        self.recipe.finish(out)
        return empty

    def _pool_piece(self, terms: Terms, part: slice, offsets: Ints, totals: Floats, out: Floats) -> int:
        rows, given, places = terms.rows[part], terms.weights[part], terms.places[part]
        with self._lock:
            self._slots = grown(self._slots, self._words + len(self.reader.composed))
            slots, weights, is_whole = _weigh(
                rows, given, places, self._slots, self._factors, self._has_factors
            )
            if not is_whole:
                self._learn(np.unique(rows[slots == 0]))
                slots, weights, _ = _weigh(rows, given, places, self._slots, self._factors, self._has_factors)
            table = self._table
        return pool(table, slots, weights, offsets, self._how, totals, out)

    def _learn(self, new: Ints) -> None:
        if (needed := self._used + len(new)) > len(self._table):
            roomy = min(_GROWTH * needed, MAX_TABLE_BYTES // self._table.strides[0])
            table = empty_table(max(roomy, 2 * needed), self._dimensions)
            table[: self._used] = self._table[: self._used]
            self._table, self._factors = table, grown(self._factors, len(table))
        for start, stop in spans(len(new), max(_FLOATS_AT_ONCE // self._dimensions, 1)):
            free = slice(self._used, self._used + stop - start)
            vectors, self._factors[free] = self.recipe.vectors(new[start:stop], self.reader)
            self._table[free, : self._dimensions], self._table[free, self._dimensions :] = vectors, 0
            self._used = free.stop
            self._slots[new[start:stop]] = np.arange(free.start, free.stop)


@kernel
def _weigh(
    rows: Ints, given: Floats, places: Bytes, slot_of: Ids, factors: Floats, has_factors: bool
) -> tuple[Ids, Floats, bool]:
    """Each term's slot and weight, and whether all have a slot."""
    slots, weights, is_whole = np.empty(len(rows), np.int32), np.empty(len(rows), np.float32), True
    for term in range(len(rows)):
        slots[term] = slot = slot_of[np.uint64(rows[term])]
        weights[term] = given[term] * factors[np.uint64(slot), places[term]] if has_factors else given[term]
        is_whole &= slot != 0
    return slots, weights, is_whole
