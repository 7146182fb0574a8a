"""Indexes of any size and width for benchmarks, made from the real rows of lg.bin."""

from functools import cache

import numpy as np
from parts import vectors_file

import vecsearch
from vecsearch.runtime.arrays import Floats
from vecsearch.runtime.parallel import spans


@cache
def real(name: str = "lg.bin", limit: int | None = None) -> vecsearch.Index:
    return vecsearch.load(vectors_file(name), limit=limit)


def numbered(vectors: Floats, threads: int | None = None) -> vecsearch.Index:
    """An index whose words are made from the row numbers."""
    return vecsearch.Index([f"w{row}" for row in range(len(vectors))], vectors, threads=threads)


def stand_in(rows: int, dimensions: int = 300, threads: int | None = None) -> vecsearch.Index:
    """Real rows if there are enough. Otherwise they are repeated, or projected at random, with noise added."""
    unit, random = real()._embeddings.store.unit, np.random.default_rng(0)
    width = unit.shape[1]
    if rows <= len(unit) and dimensions == width:
        return numbered(unit[:rows], threads)
    projection = random.standard_normal((width, dimensions), np.float32) / np.float32(dimensions**0.5)
    noise = random.standard_normal((2**16, dimensions), np.float32) * np.float32(0.4 / dimensions**0.5)
    vectors = np.empty((rows, dimensions), np.float32)
    for start, stop in spans(rows, 2**14):
        some = unit[np.arange(start, stop) % len(unit)]
        vectors[start:stop] = some if dimensions == width else some @ projection
        vectors[start:stop] += noise[random.integers(len(noise), size=stop - start)]
    return numbered(vectors, threads)
