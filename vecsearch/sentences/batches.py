"""Callers' sentences and weights -> checked lists, cut into pieces that suit a thread or a stream."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, groupby, islice
from typing import Any, TypeAlias

import numpy as np

from vecsearch.errors import InputError
from vecsearch.index.inputs import as_list
from vecsearch.runtime.arrays import Floats, Ragged
from vecsearch.runtime.parallel import spans
from vecsearch.sentences.reading.terms import Reader, Terms
from vecsearch.sentences.settings import MAX_WEIGHT

Sentence: TypeAlias = str | Sequence[str]
Sentences: TypeAlias = str | Iterable[Sentence]
TokenWeights: TypeAlias = Iterable[Sequence[float]]

_PART_CHARACTERS = 2**18
_PART_SENTENCES = 4096
_BLOCK_CHARACTERS = 2**22
_BLOCK_SENTENCES = 2**15
_TOKEN_CHARACTERS = 6
_SAMPLED_SENTENCES = 32
_LONGEST_STEP = 256
"""The most sentences to take from a stream before their size is known."""


def as_sentences(name: str, sentences: Any) -> list[Any]:
    """A list of the sentences. Its items are checked as they are read, which costs nothing more."""
    if type(sentences) is list:
        return sentences
    _refuse_table(name, sentences)
    if hasattr(sentences, "tolist") and getattr(sentences, "shape", ()) != ():
        return list(sentences.tolist())
    return as_list(name, sentences)


def _refuse_table(name: str, sentences: Any) -> None:
    if hasattr(sentences, "columns"):  # Iterating over a data frame gives the names of its columns.
        raise InputError(f"{name} is a table. Pass the one column that holds the text.")


def _size(sentence: Any) -> int:
    if isinstance(sentence, str):
        return len(sentence)
    return _TOKEN_CHARACTERS * len(sentence) if isinstance(sentence, list | tuple) else 0


def parts(sentences: list[Any]) -> list[tuple[int, int]]:
    """Spans of sentences whose text, words and terms fit a core's cache, going by a sample."""
    if len(sentences) <= 1:
        return [(0, 1)] * len(sentences)
    sample = sentences[:: len(sentences) // _SAMPLED_SENTENCES + 1]
    typical = sum(map(_size, sample)) // len(sample) + 1
    return spans(len(sentences), min(_PART_CHARACTERS // typical + 1, _PART_SENTENCES))


def blocks(sentences: Sentences) -> Iterator[list[Any]]:
    """A stream of sentences as lists of bounded size."""
    _refuse_table("sentences", sentences)
    is_stream = isinstance(sentences, Iterable) and not isinstance(sentences, str | bytes)
    stream = iter(sentences if is_stream else as_list("sentences", sentences))
    block: list[Any] = []
    size, step = 0, 1
    while more := list(islice(stream, step)):
        block += more
        try:
            added = sum(map(len, more))
        except TypeError:  # Reading names the item at fault.
            added = 0
        size += added
        step = min(2 * step, _LONGEST_STEP) if added < _PART_CHARACTERS else 1
        if size >= _BLOCK_CHARACTERS or len(block) >= _BLOCK_SENTENCES:
            yield block
            block, size = [], 0
    if block:
        yield block


def read_part(reader: Reader, sentences: list[Any], weights: list[Any] | None, first: int) -> list[Terms]:
    """The terms of each run of strings or of token lists. Errors count the sentences from `first`."""
    if weights is None:
        try:
            return [reader.read_texts(sentences)]
        except TypeError:
            pass
    start, runs = 0, []
    for kind, group in groupby(sentences, type):
        run = list(group)
        if issubclass(kind, str) and weights is None:
            runs.append(reader.read_texts(run))
        else:
            given = None if weights is None else weights[start : start + len(run)]
            runs.append(_read_token_lists(reader, run, given, first + start))
        start += len(run)
    return runs


def _read_token_lists(reader: Reader, sentences: list[Any], weights: list[Any] | None, first: int) -> Terms:
    if isinstance(sentences[0], str):
        raise InputError(f"weights need each sentence as a list of tokens, but sentence {first} is a string")
    try:
        if isinstance(sentences[0], bytes | dict):
            raise TypeError
        lengths = np.fromiter(map(len, sentences), np.int64, len(sentences))
        given = None if weights is None else _flat_weights(weights, lengths.tolist(), first)
        offsets = Ragged.from_lengths(lengths, lengths).offsets
        return reader.read_tokens(list(chain.from_iterable(sentences)), offsets, given)
    except TypeError:
        for number, one in enumerate(sentences, first):
            is_list = isinstance(one, list | tuple | np.ndarray)
            if not is_list or not all(isinstance(token, str) for token in one):
                raise InputError(
                    f"A sentence is a string or a list of strings, but sentence {number} is {one!r:.60}"
                ) from None
        raise


def _flat_weights(weights: list[Any], lengths: list[int], first: int) -> Floats:
    try:
        if list(map(len, weights)) == lengths:
            flat = np.fromiter(chain.from_iterable(weights), np.float64, sum(lengths))
            if (np.abs(flat) <= MAX_WEIGHT).all():
                return flat.astype(np.float32)
    except (TypeError, ValueError, OverflowError):
        pass
    if len(weights) == 1:
        raise InputError(
            f"Sentence {first} has {lengths[0]} tokens, so it needs as many weights, "
            f"each a number within ±{MAX_WEIGHT:g}, not {weights[0]!r:.60}"
        )
    return np.concatenate([_flat_weights([weights[n]], [lengths[n]], first + n) for n in range(len(weights))])
