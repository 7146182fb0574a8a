"""Which rows a test set's words stand for."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from vecsearch.errors import InputError, whole_number
from vecsearch.index.words import Index, contents
from vecsearch.runtime.arrays import Ints, Ragged
from vecsearch.text.folding import normalized

DEFAULT_VOCABULARY = 300_000


@dataclass(frozen=True)
class Matching:
    """The part of a protocol that analogies and word pairs share."""

    restrict_vocab: int | None
    case_sensitive: bool
    candidates: int | None = field(default=None, kw_only=True)
    """In a result, how many words were searched: in a table of tokens, fewer than `restrict_vocab`."""

    def __post_init__(self) -> None:
        given: Any = self.restrict_vocab
        size = None if given in (None, "all") else whole_number("restrict_vocab", given)
        object.__setattr__(self, "restrict_vocab", size)

    def __str__(self) -> str:
        words = "all words" if self.restrict_vocab is None else f"first {self.restrict_vocab:,} words"
        if self.candidates not in (None, self.restrict_vocab):
            words = f"the {self.candidates:,} words among the first {self.restrict_vocab:,} tokens"
        return f"{words}, case {'sensitive' if self.case_sensitive else 'folded'}"

    def to_dict(self) -> dict[str, Any]:
        """The keywords that ask for this protocol."""
        return {name: value for name, value in asdict(self).items() if name != "candidates"}

    def applied_to(self, index: Index) -> Self:
        """The protocol with the words that `index` really has."""
        if not isinstance(index, Index):
            raise InputError(f"The vectors must be an Index, from vecsearch.load, not {type(index).__name__}")
        stop, pieces = self.stop(index), contents(index).names.pieces
        words = stop if pieces is None else stop - int(pieces[:stop].sum())
        return replace(self, restrict_vocab=stop, candidates=words)

    def stop(self, index: Index) -> int:
        return min(self.restrict_vocab or len(index), len(index))

    def match(self, index: Index, words: Sequence[str]) -> tuple[Ints, Ragged]:
        """Each word's earliest row or -1, and all its rows. A zero vector or a piece of a word is no match."""
        spellings = contents(index).names.spellings(words)
        keep = (spellings.values < self.stop(index)) & (contents(index).store.norms[spellings.values] > 0)
        if (pieces := contents(index).names.pieces) is not None:
            keep &= ~pieces[spellings.values]
        if self.case_sensitive:
            found = zip(spellings.owners.tolist(), contents(index).names.texts(spellings.values), strict=True)
            keep &= np.array([_composed(words[word]) == _composed(other) for word, other in found], np.bool_)
        spellings = spellings.only(keep)
        known = spellings.lengths > 0
        rows = np.full(len(words), -1)
        rows[known] = spellings.values[spellings.offsets[:-1][known]]
        return rows, spellings

    def nothing_known(self, index: Index, what: str, missing: Sequence[str]) -> InputError:
        """The error for a set of which `index` can answer nothing."""
        return InputError(
            f"{contents(index).name} can answer no {what} ({self}). "
            f"Among the missing words: {', '.join(repr(word[:40]) for word in missing[:8])}."
        )


def missing_words(words: Sequence[str], used: Ints, rows: Ints) -> tuple[str, ...]:
    """The words in `used` that have no row, the most used first."""
    uses = np.bincount(used.ravel(), minlength=len(words)) * (rows < 0)
    order = np.argsort(-uses, kind="stable")[: np.count_nonzero(uses)]
    return tuple(words[word] for word in order.tolist())


def _composed(word: str) -> str:
    return normalized("NFC", word)
