"""What a file of vectors holds, and what an index is made of."""

from dataclasses import dataclass, field, fields, replace
from itertools import pairwise
from typing import Any, Protocol

import numpy as np

from vecsearch.runtime.arrays import Ints
from vecsearch.runtime.caching import cached_property
from vecsearch.runtime.checking import Deferred
from vecsearch.store.snapshot import Store
from vecsearch.store.subwords import Subwords
from vecsearch.store.token_names import as_asked
from vecsearch.store.vocabulary import Vocabulary


class Origin(Protocol):
    """The saved index that some embeddings are mapped from."""

    def verify(self) -> None:
        """Check every byte of the file against its checksums."""

    def pickled(self, embeddings: "Embeddings") -> tuple[Any, ...] | None:
        """How to open the file again, in the form of `__reduce__`, if it has a path."""


@dataclass(frozen=True, eq=False)
class Embeddings:
    """Words with their vectors, and whatever else their source knows about them."""

    vocabulary: Vocabulary
    store: Store
    name: str = "vectors"
    """What to call these vectors in output: the path or name that they were loaded by."""
    is_sample: bool = False
    counts: Deferred[Ints | None] = Deferred()  # noqa: RUF009
    """Each word's real count in its corpus. Never invented."""
    tokenizer: str | None = None
    """For a model's token table, its tokenizer in the JSON form of the `tokenizers` library. Ids are rows."""
    subwords: Subwords | None = None
    format: str = "memory"
    """The kind of source, such as "word2vec binary"."""
    integer_keys: bool = False
    """Whether the source had integers for keys, as node2vec models do. Their words are the digits."""
    origin: Origin | None = field(default=None, init=False)
    """Not an argument, so that a copy made by `dataclasses.replace` does not pass for the file."""

    @cached_property
    def names(self) -> Vocabulary:
        """The words as queries and results name them. Only in a table of tokens is that not `vocabulary`."""
        return as_asked(self.vocabulary, self.tokenizer is not None or self.format == "token table")

    @property
    def segment_words(self) -> list[Vocabulary]:
        """The vocabulary, cut as the store is."""
        if len(self.store.segments) == 1:
            return [self.vocabulary]
        return [Vocabulary(self.vocabulary.words[start:stop]) for start, stop in pairwise(self.store.starts)]

    def whole(self) -> "Embeddings":
        """The same in one segment."""
        return (
            replace(self, store=self.store.take(np.arange(len(self.store))))
            if self.store.segments[1:]
            else self
        )

    def __reduce__(self) -> tuple[Any, ...]:
        by_path = None if self.origin is None else self.origin.pickled(self)
        return by_path or (Embeddings, tuple(getattr(self, one.name) for one in fields(self) if one.init))
