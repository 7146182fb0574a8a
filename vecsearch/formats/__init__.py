"""Files <-> embeddings."""

import os

import numpy as np

from vecsearch.embeddings import Embeddings
from vecsearch.store import Store
from vecsearch.vocabulary import Vocabulary


def read(source: str | os.PathLike[str] | None = None, *, limit: int | None = None) -> Embeddings:
    """Read a word2vec binary file."""
    with open(source or "", "rb") as file:
        rows, dimensions = map(int, file.readline().split())
        data = file.read()
    words, vectors, at = [], np.empty((min(rows, limit or rows), dimensions), np.float32), 0
    for vector in vectors:
        space = data.index(b" ", at)
        words.append(data[at:space].lstrip(b"\n").decode())
        vector[:] = np.frombuffer(data, np.float32, dimensions, space + 1)
        at = space + 1 + 4 * dimensions
    return Embeddings(Vocabulary(words), Store.from_vectors(vectors), str(source))
