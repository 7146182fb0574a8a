"""The embeddings of an `Index`, as words are added and removed."""

from dataclasses import replace

import numpy as np

from vecsearch.errors import InputError
from vecsearch.index.changes import Ledger
from vecsearch.index.rows import RowIndex
from vecsearch.runtime.locks import new_lock
from vecsearch.store.embeddings import Embeddings
from vecsearch.store.items import Items
from vecsearch.store.vocabulary import Vocabulary


class Held:
    """Changes wait in a ledger, so a run of them costs one new vocabulary. Rows stay the words' places."""

    def __init__(self, embeddings: Embeddings) -> None:
        self._embeddings, self.lock = embeddings, new_lock()
        self._ledger: Ledger | None = None
        self.dimensions = embeddings.store.dimensions

    def __len__(self) -> int:
        ledger = self._ledger
        return len(self._embeddings.store) if ledger is None else ledger.size

    def __contains__(self, word: str) -> bool:
        """Whether there is a vector for a word. Like `len`, it lets changes go on waiting."""
        ledger, embeddings = self._ledger, self._embeddings
        row = embeddings.names.row(word) if ledger is None else ledger.rows(np.array([word], object))[0]
        return bool(row >= 0) or embeddings.subwords is not None

    def ledger(self) -> Ledger:
        """Hold `lock` while using it."""
        embeddings = self._embeddings
        if self._ledger is None:
            if embeddings.names is not embeddings.vocabulary or embeddings.tokenizer is not None:
                raise InputError("The rows of a token table are its tokenizer's ids, so it cannot be changed")
            self._ledger = Ledger(Items(embeddings.store, *embeddings.segment_words))
        return self._ledger

    def whole(self, is_rebuilding_hnsw: bool) -> Embeddings:
        """Hold the vectors in one segment from now on."""
        with self.lock:
            self._embeddings = (before := self.now()).whole()
            RowIndex(self._embeddings.store).inherit(before.store, is_rebuilding_hnsw)
            return self._embeddings

    def now(self) -> Embeddings:
        if self._ledger is not None:
            with self.lock:
                if self._ledger is not None:
                    self._embeddings, self._ledger = _changed(self._embeddings, self._ledger), None
        return self._embeddings


def _changed(old: Embeddings, ledger: Ledger) -> Embeddings:
    items = ledger.now()
    if items.store is old.store:
        return old
    if items.store.removed is not None:
        items, before = items.whole(), items.store
        RowIndex(items.store).inherit(before)
    words, counts = items.live_ids.tolist(), old.counts
    if counts is not None:  # The corpus never had a new word.
        counts = np.append(counts, 0)[old.vocabulary.rows(words)]
    return replace(old, vocabulary=Vocabulary(words), store=items.store, counts=counts, is_sample=False)
