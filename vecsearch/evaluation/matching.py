"""Which rows a test set's words stand for."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np

from vecsearch.errors import InputError, whole_number
from vecsearch.runtime.arrays import Ints, Ragged
from vecsearch.store.embeddings import Embeddings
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

    def applied_to(self, embeddings: Embeddings) -> Self:
        """The protocol with the words that `embeddings` really has."""
        size, pieces = len(embeddings.store), embeddings.names.pieces
        stop = min(self.restrict_vocab or size, size)
        words = stop if pieces is None else stop - int(pieces[:stop].sum())
        return replace(self, restrict_vocab=stop, candidates=words)


class Matches:
    """Where `words` are among the first `stop` rows. A zero vector or a piece of a word is no match."""

    def __init__(self, embeddings: Embeddings, protocol: Matching, words: Sequence[str]) -> None:
        self.words, self.stop = words, protocol.restrict_vocab or len(embeddings.store)
        found = embeddings.names.spellings(words)
        keep = (found.values < self.stop) & (embeddings.store.norms[found.values] > 0)
        if (pieces := embeddings.names.pieces) is not None:
            keep &= ~pieces[found.values]
        if protocol.case_sensitive:
            both = zip(found.owners.tolist(), embeddings.names.texts(found.values), strict=True)
            keep &= np.array([normalized("NFC", words[n]) == normalized("NFC", one) for n, one in both], bool)
        self.spellings = found.only(keep)  # All the rows of each word.
        self.rows = first_values(self.spellings, -1)  # The earliest of them, which stands for the word.

    def earliest(self, rows: Ints) -> Ints:
        """For each of `rows`, the earliest row of the word that it spells, or -1 if that is none of `words`."""
        earliest = np.full(self.stop, -1)
        earliest[self.spellings.values] = self.rows[self.spellings.owners]
        return earliest[rows]

    def missing(self, used: Ints) -> tuple[str, ...]:
        """The words in `used` that have no row, the most used first."""
        uses = np.bincount(used.ravel(), minlength=len(self.words)) * (self.rows < 0)
        return tuple(self.words[word] for word in np.argsort(-uses, kind="stable")[: np.count_nonzero(uses)])


def first_values(lists: Ragged, otherwise: int) -> Ints:
    """The first value of each list that has one."""
    return np.where(lists.lengths > 0, np.append(lists.values, otherwise)[lists.offsets[:-1]], otherwise)


def nothing_known(model: str, what: str, missing: Sequence[str]) -> InputError:
    """The error for a set of which a model can answer nothing."""
    examples = ", ".join(repr(word[:40]) for word in missing[:8])
    return InputError(f"{model} can answer no {what}. Among the missing words: {examples}.")
