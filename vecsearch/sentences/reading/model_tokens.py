"""Reads sentences with the tokenizer that came with a Hugging Face table."""

import json
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from vecsearch.errors import InputError, MissingPackageError
from vecsearch.runtime.arrays import Bytes, Floats, Ints, Ragged, distinct_rows
from vecsearch.sentences.reading.terms import FIRST, NAME, Terms
from vecsearch.store.embeddings import Embeddings
from vecsearch.text.characters import is_word

_UNKNOWN, _SIGN, _WORD = range(3)


class ModelTokens:
    """It adds no special tokens and never truncates.

    Punctuation counts, as it does for the model, but a sentence of nothing else has no terms. Where weights
    go by word (`by_word`, or the caller's own), words are tokenized singly, and their tokens inherit them.
    """

    is_full = False

    def __init__(self, embeddings: Embeddings, definition: str, by_word: bool) -> None:
        self._tokenizer, self._unknown = _open_tokenizer(definition, embeddings.name)
        self.composed: list[str] = []
        self._by_word, self._norms = by_word, embeddings.store.norms
        self._kinds: dict[int, int] = {}
        # Some tokenizers take a space as part of the next word, and others put one there themselves.
        alone, spaced, together = (self._ids([text]).values.tolist() for text in ("a", " a", "a a"))
        self._space = " " if alone + spaced == together else ""

    def read_texts(self, texts: Sequence[str]) -> Terms:
        if not self._by_word:
            return self._terms(self._ids(texts))
        words = list(map(str.split, texts))
        return self.read_tokens(list(chain.from_iterable(words)), np.cumsum([0, *map(len, words)]), None)

    def read_tokens(self, tokens: list[str], offsets: Ints, weights: Floats | None) -> Terms:
        sentences = [tokens[start:stop] for start, stop in pairwise(offsets.tolist())]
        if weights is None and not self._by_word:
            return self._terms(self._ids(list(map(" ".join, sentences))))
        ids = self._ids([self._space * (n > 0) + word for one in sentences for n, word in enumerate(one)])
        places = np.fromiter(chain.from_iterable(map(_places, sentences)), np.uint8)
        given = None if weights is None else weights[ids.owners]
        return self._terms(Ragged(ids.offsets[offsets], ids.values), places[ids.owners], given)

    def spell(self, rows: Ints) -> list[str]:
        return [self._tokenizer.decode([row], skip_special_tokens=False).strip() for row in rows.tolist()]

    def _ids(self, texts: Sequence[str]) -> Ragged:
        if not "".join(texts).isascii():  # Also raises the TypeError for an item that is no string.
            texts = [text.encode(errors="replace").decode() for text in texts]
        return Ragged.from_lists(
            [one.ids for one in self._tokenizer.encode_batch(texts, add_special_tokens=False)]
        )

    def _terms(self, ids: Ragged, places: Bytes | None = None, weights: Floats | None = None) -> Terms:
        # One id stands for all those past a table that `limit` cut short.
        distinct, which = distinct_rows(np.minimum(ids.values, len(self._norms)), len(self._norms) + 1)
        kinds, owners = np.array([self._kind(row) for row in distinct.tolist()])[which], ids.owners
        has_word = np.bincount(owners[kinds == _WORD], minlength=len(ids.offsets)) > 0
        kept = (kinds != _UNKNOWN) & has_word[owners]
        found = ids.only(kept)
        return Terms(
            found.values,
            np.ones(len(found.values), np.float32) if weights is None else weights[kept],
            np.zeros(len(found.values), np.uint8) if places is None else places[kept],
            found.offsets,
            len(found.values),
            int(np.count_nonzero(kinds == _UNKNOWN)),
        )

    def _kind(self, row: int) -> int:
        if row not in self._kinds:
            if row in (self._unknown, len(self._norms)) or not self._norms[row]:
                return _UNKNOWN
            (text,) = self.spell(np.array([row]))  # A piece of a character decodes to U+FFFD.
            self._kinds[row] = _WORD if is_word(text) or "\ufffd" in text else _SIGN
        return self._kinds[row]


def _open_tokenizer(definition: str, name: str) -> tuple[Any, int | None]:
    """The tokenizer, with no truncation, padding or dropout, and its id for what it does not know."""
    try:
        import tokenizers
    except ImportError:
        raise MissingPackageError("Encoding with a model's own tokenizer", "hf") from None
    try:
        parsed: dict[str, Any] = {**json.loads(definition), "truncation": None, "padding": None}
        model = parsed["model"]
        model.pop("dropout", None)
        tokenizer: Any = tokenizers.Tokenizer.from_str(json.dumps(parsed))
        if hasattr(tokenizer, "compile"):  # From version 1 of the library on.
            tokenizer = tokenizer.compile()
    except Exception as error:  # The library raises nothing narrower.
        raise InputError(f"The tokenizer of {name} cannot be read: {error}") from None
    unknown = tokenizer.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")
    return tokenizer, unknown


def _places(words: list[str]) -> list[int]:
    places = [NAME * word.lstrip("\"'([“‘")[:1].isupper() for word in words]
    first = next((number for number, word in enumerate(words) if is_word(word)), None)
    if first is not None:
        places[first] = FIRST
    return places
