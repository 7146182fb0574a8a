"""What an encoder learns from a corpus, in memory that does not grow with it."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from vecsearch.errors import InputError
from vecsearch.runtime.arrays import Floats, Ints, Ragged
from vecsearch.runtime.blas import single_threaded_blas
from vecsearch.runtime.parallel import run_tasks
from vecsearch.sentences import batches
from vecsearch.sentences.frequencies import Tally
from vecsearch.sentences.projection import Whitening, component_remover
from vecsearch.sentences.reading.terms import Reader
from vecsearch.sentences.settings import Settings

log = logging.getLogger(__name__)

SENTENCES_A_COMPONENT = 20
"""With fewer, a corpus's first component is the meaning of its sentences: a pair would get the cosine -1."""

_NO_WORDS = "The corpus holds no word that the vectors know, so there is nothing to fit on"


class Fitted(NamedTuple):
    """All that an encoder holds beyond its options. Where a step is None, the vocabulary will supply it."""

    tally: Tally | None = None
    whitening: Whitening | None = None
    remover: Floats | None = None


def tally(new_reader: Callable[[], Reader], words: int, sentences: batches.Sentences, threads: int) -> Tally:
    """Count the rows of a vocabulary of `words` in a corpus."""
    occurrences, holders = np.zeros((2, words + 1), np.int64)
    reader, count = new_reader(), 0
    for block in batches.blocks(sentences):
        reader = new_reader() if reader.is_full else reader
        for part in run_tasks(partial(_count, reader, words, block, count), batches.parts(block), threads):
            for rows, held in part:
                np.add.at(occurrences, rows, 1)
                np.add.at(holders, held, 1)
        count += len(block)
    rows = np.flatnonzero(occurrences[:-1])
    if not len(rows):
        raise InputError(_NO_WORDS)
    return Tally(rows, occurrences[rows], holders[rows], count)


def _count(
    reader: Reader, words: int, block: list[Any], first: int, span: tuple[int, int]
) -> list[tuple[Ints, Ints]]:
    """The rows of some sentences: all, and each once a sentence. Row `words` is all composed words."""
    counted = []
    for terms in batches.read_part(reader, block[slice(*span)], None, first + span[0]):
        rows = np.minimum(terms.rows, words, dtype=np.int64)
        pairs = np.sort(Ragged(terms.offsets, rows).owners << 32 | rows)
        counted.append((rows, pairs[np.diff(pairs, prepend=-1) > 0] & 0xFFFFFFFF))
    return counted


def remover(blocks: Iterable[Floats], settings: Settings) -> Floats | None:
    """The matrix that removes the common components of sentence vectors, or None if they are too few to tell."""
    total, count, needed = np.zeros(()), 0, SENTENCES_A_COMPONENT * settings.components
    for vectors in blocks:
        wide = vectors.astype(np.float64)
        total = total + single_threaded_blas(np.matmul)(wide.T, wide)
        count += int(np.count_nonzero(vectors.any(axis=1)))
    if not count:
        raise InputError(_NO_WORDS)
    if count >= needed:
        return component_remover(total, settings)
    log.warning(
        "%d sentences are too few to find common components, so those of the vocabulary are used. It takes %d.",
        count,
        needed,
    )
    return None
