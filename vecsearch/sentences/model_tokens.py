"""Reads sentences with the tokenizer that came with a Hugging Face table."""

import json
import threading
from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np

from vecsearch.arrays import Floats, Ints, Mask, Ragged
from vecsearch.embeddings import Embeddings
from vecsearch.errors import InputError, MissingPackageError
from vecsearch.sentences.characters import is_word
from vecsearch.sentences.terms import FIRST, NAME, Terms

_UNSEEN, _UNKNOWN, _SIGN, _WORD = range(4)


class ModelTokens:
    """A `Reader`. It adds no special tokens and never truncates.

    Punctuation counts, as it does for the model, but a sentence of nothing else has no terms.
    """

    is_full = False

    def __init__(self, embeddings: Embeddings, definition: str, with_places: bool) -> None:
        try:
            from tokenizers import Tokenizer
        except ImportError:
            raise MissingPackageError("Encoding with a model's own tokenizer", "hf") from None
        try:
            self._tokenizer = Tokenizer.from_str(definition)
        except Exception as error:  # The library raises nothing narrower.
            raise InputError(f"The tokenizer of {embeddings.name} cannot be read: {error}") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self.composed: list[str] = []
        self._with_places, self._lock = with_places, threading.Lock()
        # The last entry stands for every id past a table that `limit` cut short.
        self._kinds = np.append(np.where(embeddings.store.norms > 0, _UNSEEN, _UNKNOWN), _UNKNOWN)
        model = json.loads(definition)["model"]
        unknown = (
            self._tokenizer.token_to_id(model["unk_token"]) if model.get("unk_token") else model.get("unk_id")
        )
        if unknown is not None:
            self._kinds.put(unknown, _UNKNOWN, mode="clip")

    def read_texts(self, texts: Sequence[str]) -> Terms:
        "".join(texts)  # Raises the TypeError that tells the caller of items other than strings.
        texts = list(map(_encodable, texts))
        if not self._with_places:
            return self._terms(self._tokenizer.encode_batch_fast(texts, add_special_tokens=False))
        encodings = self._tokenizer.encode_batch(texts, add_special_tokens=False)
        words = [_words_of(text, one) for text, one in zip(texts, encodings, strict=True)]
        return self._terms(encodings, words)

    def read_tokens(self, tokens: list[str], offsets: Ints, weights: Floats | None) -> Terms:
        "".join(tokens)
        words = [list(map(_encodable, tokens[start:stop])) for start, stop in pairwise(offsets.tolist())]
        # Joined, since tokenizers that keep spaces would take separate words for parts of one.
        texts = [" ".join(one) for one in words]
        encodings = self._tokenizer.encode_batch(texts, add_special_tokens=False)
        given = None
        if weights is not None:
            owners = [
                first
                + np.cumsum([len(word) + 1 for word in one]).searchsorted(
                    [end for _, end in found.offsets], "right"
                )
                for first, one, found in zip(offsets.tolist(), words, encodings, strict=False)
            ]
            given = weights[np.concatenate(owners)]
        spelled = [_words_of(text, one) for text, one in zip(texts, encodings, strict=True)]
        return self._terms(encodings, spelled, given)

    def spell(self, rows: Ints) -> list[str]:
        decoded = self._tokenizer.decode_batch(rows[:, None].tolist(), skip_special_tokens=False)
        return [word.strip() for word in decoded]

    def _terms(
        self,
        encodings: list[Any],
        words: list[list[tuple[int, str]]] | None = None,
        given: Floats | None = None,
    ) -> Terms:
        ids = Ragged.from_lists([one.ids for one in encodings])
        kinds, owners = self._kinds_of(ids.values), ids.owners
        has_word: Mask = np.bincount(owners[kinds == _WORD], minlength=len(encodings)) > 0
        kept = (kinds != _UNKNOWN) & has_word[owners]
        places = np.zeros(len(kept), np.uint8)
        if words is not None:
            places[:] = [
                FIRST if number == 0 else NAME * word[:1].isupper() for number, word in chain(*words)
            ]
        weights = np.ones(len(kept), np.float32) if given is None else given
        found = Ragged.from_lengths(np.bincount(owners[kept], minlength=len(encodings)), ids.values[kept])
        unknown = int(np.count_nonzero(kinds == _UNKNOWN))
        return Terms(found.values.astype(np.int32), weights[kept], places[kept], found.offsets, unknown)

    def _kinds_of(self, ids: Ints) -> Ints:
        with self._lock:
            new = np.unique(ids[self._kinds.take(ids, mode="clip") == _UNSEEN])
            # A piece of a character decodes to U+FFFD.
            self._kinds[new] = [
                _WORD if is_word(one) or "\ufffd" in one else _SIGN for one in self.spell(new)
            ]
            return self._kinds.take(ids, mode="clip")


def _encodable(text: str) -> str:
    return text if text.isascii() else text.encode(errors="replace").decode()


def _words_of(text: str, encoding: Any) -> list[tuple[int, str]]:
    """For each token, the number of real words before its word, and the start of that word."""
    words: list[tuple[int, str]] = []
    number, previous = 0, None
    for word, (start, stop) in zip(encoding.word_ids, encoding.offsets, strict=True):
        if words and word == previous and not text[start:stop][:1].isspace():
            words.append(words[-1])
        else:
            words.append((number, text[start:stop].strip()))
            number += is_word(words[-1][1])
        previous = word
    return words
