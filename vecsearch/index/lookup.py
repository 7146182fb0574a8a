"""Callers' words and vectors -> checked rows and unit vectors."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import numpy.typing as npt

from vecsearch.errors import InputError, UnknownWordError
from vecsearch.runtime.arrays import Floats, Ints, Mask, Ragged
from vecsearch.store.embeddings import Embeddings
from vecsearch.store.segment import Store, normalize
from vecsearch.store.vocabulary import Vocabulary


def unknown_word(vocabulary: Vocabulary, word: str) -> UnknownWordError:
    """The error for a word with no vector, with near spellings."""
    near = vocabulary.suggest(word)
    hint = f" Did you mean {', '.join(map(repr, near))}?" if near else ""
    return UnknownWordError(f"{word[:200]!r} is not in the vocabulary.{hint}")


def as_list(name: str, items: Any) -> list[Any]:
    """A list of `items`. A string is one item."""
    if isinstance(items, str):
        return [items]
    if isinstance(items, bytes) or not isinstance(items, Iterable):
        raise InputError(f"{name} must be a list, not {type(items).__name__}")
    return list(items)


def as_words(name: str, words: Any) -> list[str]:
    """A list of strings. A string is one word."""
    listed = as_list(name, words)
    if set(map(type, listed)) <= {str}:
        return listed
    for place, word in enumerate(listed):
        if not isinstance(word, str):
            raise InputError(f"{name} must be strings, but item {place} is {word!r:.60}")
    return list(map(str, listed))


def as_matrix(name: str, vectors: npt.ArrayLike, width: int | None = None) -> npt.NDArray[Any]:
    """`vectors` as a matrix of real numbers, with no copy of one that already is. With `width`, one vector will do."""
    try:
        matrix = np.asarray(vectors)
        if matrix.dtype.kind == "O":
            matrix = matrix.astype(np.float64)
    except (ValueError, TypeError):
        lines: list[Any] = as_list(name, vectors)
        sizes = [len(line) if hasattr(line, "__len__") else 1 for line in lines]
        for row, size in enumerate(sizes):
            if size != (width or sizes[0]):
                raise InputError(f"Row {row} of {name} has {size} numbers, not {width or sizes[0]}") from None
        raise InputError(f"{name} must be a matrix of numbers") from None
    if matrix.dtype.kind not in "fiub":
        raise InputError(f"{name} must be real numbers, not {matrix.dtype}")
    if width is not None and matrix.ndim == 1:
        matrix = matrix[None] if len(matrix) else matrix.reshape(0, width)
    if matrix.ndim != 2:
        raise InputError(f"{name} must be a matrix with one vector a row, but its shape is {matrix.shape}")
    if width is not None and matrix.shape[1] != width:
        raise InputError(
            f"Row 0 of {name} has {matrix.shape[1]} numbers, but the index has {width} dimensions"
        )
    return matrix


def unit_queries(vectors: npt.NDArray[Any], first_row: int = 0) -> tuple[Floats, Floats]:
    """Query vectors at unit length, and their lengths. Errors count rows from `first_row`."""
    unit = np.empty(vectors.shape, np.float32)
    lengths = normalize(vectors, unit)
    usable = (lengths > 0) & (lengths < np.inf)
    if not usable.all():
        row = int(usable.argmin())
        fault = (
            "is all zeros, so it has no direction"
            if lengths[row] == 0
            else "holds NaN or infinity as float32"
        )
        raise InputError(f"The query in row {first_row + row} {fault}")
    return unit, lengths


def find_rows(vocabulary: Vocabulary, words: list[str]) -> Ints:
    """Each word's row by its exact spelling, else by its earliest case variant, else -1."""
    rows = vocabulary.rows(words)
    missing = (rows < 0).nonzero()[0]
    if len(missing):
        variants = vocabulary.spellings([words[place] for place in missing.tolist()])
        found = variants.lengths > 0
        rows[missing[found]] = variants.values[variants.offsets[:-1][found]]
    return rows


class Lookup:
    """The vectors of a list of query words: from the vocabulary, else from subwords.

    A word with no vector, or a zero one, is an error unless `skip`. Then it is False in `usable`.
    """

    def __init__(self, embeddings: Embeddings, words: list[str], skip: bool = False) -> None:
        self.words, self.vocabulary, self.store = words, embeddings.names, embeddings.store
        self.rows = find_rows(self.vocabulary, words)
        self.norms = self.store.norms[self.rows]
        self._missing = (self.rows < 0).nonzero()[0]
        self._composed: Store | None = None
        if len(self._missing):
            self.norms[self._missing] = 0
            subwords = embeddings.subwords
            if subwords is not None:
                self._composed = Store.from_vectors(
                    subwords.vectors([words[i] for i in self._missing.tolist()])
                )
                self.norms[self._missing] = self._composed.norms
        self.usable: Mask = self.norms > 0
        if not skip and not self.usable.all():
            place = int(self.usable.argmin())
            if self.rows[place] < 0:
                raise unknown_word(self.vocabulary, words[place])
            raise InputError(f"The vector of {words[place]!r} is all zeros, so it has no neighbours")

    def unit(self, places: Ints) -> Floats:
        """The unit vectors of the words at these places in the list."""
        rows = self.rows[places]
        unit = self.store.rows(rows)
        if self._composed is not None:
            unit[rows < 0] = self._composed.unit[self._missing.searchsorted(places[rows < 0])]
        return unit

    def own_rows(self) -> Ragged:
        """For each word, a list of its row, which is empty for a word outside the vocabulary."""
        known = self.rows >= 0
        return Ragged.from_lengths(known, self.rows[known])

    def spelled(self) -> list[str]:
        """Each word as the vocabulary spells it."""
        spelled = self.vocabulary.take(np.maximum(self.rows, 0))
        for place in self._missing.tolist():
            spelled[place] = self.words[place]
        return spelled
