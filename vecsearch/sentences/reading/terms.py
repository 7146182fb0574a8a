"""What sentences become before they are pooled, and what turns them into it."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from vecsearch.runtime.arrays import Bytes, Floats, Ints
from vecsearch.text.word_table import Ids

PLAIN, NAME, FIRST = range(3)
"""A term's place: a name is capitalized within its sentence, and the first word is never one."""


class Terms(NamedTuple):
    """The words that were found, in order. Sentence `i` holds terms `offsets[i]` to `offsets[i + 1]`."""

    rows: Ids
    """Rows of the vocabulary. Those past its end stand for the reader's `composed` words."""
    weights: Floats
    """The caller's weights, or ones."""
    places: Bytes
    offsets: Ints
    unknown: int
    """How many more words had no vector."""
    hashed: int = 0
    """How many of the terms are unknown numbers, which have only a hashed direction."""


class Reader(Protocol):
    """Finds the terms of sentences. Any number of threads may call it at once."""

    composed: list[str]
    """The words outside the vocabulary that it has met, whose vectors come from subwords or a hash."""

    @property
    def is_full(self) -> bool:
        """Whether it remembers so much that a new one should take over."""

    def read_texts(self, texts: Sequence[str]) -> Terms: ...

    def read_tokens(self, tokens: list[str], offsets: Ints, weights: Floats | None) -> Terms:
        """The terms of sentences that `offsets` cuts out of `tokens`. `weights` lies beside those."""

    def spell(self, rows: Ints) -> list[str]:
        """The words that these rows of the vocabulary stand for, as text would spell them."""
