"""Files <-> embeddings."""

import os
from pathlib import Path

import numpy as np

from vecsearch.embeddings import Embeddings
from vecsearch.store import Store
from vecsearch.vocabulary import Vocabulary

DATA = Path(__file__).parents[1] / "data"


def read(source: str | os.PathLike[str] | None = None, *, limit: int | None = None) -> Embeddings:
    """Read the sample, word2vec binary or text, or GloVe."""
    if source is None:
        words = (DATA / "sample.words.txt").read_text("utf-8").split()[:limit]
        store = Store.from_vectors(np.load(DATA / "sample.npy")[:limit])
        return Embeddings(Vocabulary(words), store, "sample", is_sample=True)
    data = Path(source).read_bytes()
    at = data.index(b"\n") + 1
    header = data[:at].split()
    if not str(source).endswith(".bin"):
        lines = data[at * (len(header) == 2) :].splitlines()[:limit]
        vectors = np.array([np.fromstring(line.split(b" ", 1)[1], np.float32, sep=" ") for line in lines])
        words = [line.split(b" ", 1)[0].decode() for line in lines]
        return Embeddings(Vocabulary(words), Store.from_vectors(vectors), str(source))
    rows, dimensions = map(int, header)
    words, vectors = [], np.empty((min(rows, limit or rows), dimensions), np.float32)
    for vector in vectors:
        space = data.index(b" ", at)
        words.append(data[at:space].lstrip(b"\n").decode())
        vector[:] = np.frombuffer(data, np.float32, dimensions, space + 1)
        at = space + 1 + 4 * dimensions
    return Embeddings(Vocabulary(words), Store.from_vectors(vectors), str(source))
