"""From a word as text spells it to rows of the vocabulary: by case, contraction, compound or subwords."""

import re
from collections.abc import Callable
from itertools import chain

import numpy as np

from vecsearch.index.lookup import find_rows
from vecsearch.runtime.arrays import Ints, Ragged
from vecsearch.store.embeddings import Embeddings
from vecsearch.text.characters import is_word, normal_form
from vecsearch.text.folding import normalized

UNKNOWN = -1

_MOST_CUTS = 5
_LONGEST_COMPOSED = 100
_CONTRACTION = re.compile(r"(.+?)(n't|'(?:s|m|re|ve|ll|d))", re.IGNORECASE)
_DIGIT = re.compile(r"\d")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)+")
# Tried in turn, so that "U.S.-led" keeps its "U.S." and "don't," its contraction.
_CUTS = re.compile(r"""[\s!-&(-\-/:-@\[-`{-~“”„«»…–—·\u200c\u200d]+"""), re.compile(r"\.+")
_IN_FULL = {"n't": "not", "'m": "am", "'re": "are", "'ve": "have", "'ll": "will", "'d": "would", "'s": ""}
_BEFORE_NOT = {"ca": "can", "wo": "will", "sha": "shall", "ai": "is"}


class Speller:
    """Finds the rows for distinct words. It numbers those that need subwords or a hash on from the last row."""

    def __init__(self, embeddings: Embeddings, hash_numbers: bool) -> None:
        self.hashes_numbers = hash_numbers and embeddings.subwords is None
        self.composed: list[str] = []
        self._vocabulary, self._norms = embeddings.vocabulary, embeddings.store.norms
        self._subwords = embeddings.subwords
        self._clitics = {clitic for clitic in _IN_FULL if self._vocabulary.row(clitic) >= 0}

    def rows(self, words: list[str], cuts: int = _MOST_CUTS) -> Ragged:
        """For each word its row, or its parts' rows. Punctuation has none, and a missing word `UNKNOWN`."""
        rows = self._whole(words)
        real = np.fromiter(map(is_word, words), bool, len(words))
        missing = np.flatnonzero((rows < 0) & real)
        parts = {place: self._parts(normal_form(words[place])) for place in missing.tolist()} if cuts else {}
        parts = {place: pieces for place, pieces in parts.items() if pieces}
        self._compose(words, [place for place in missing.tolist() if place not in parts], rows)
        whole = Ragged.from_lengths(real, rows[real])
        if not parts:
            return whole
        pieces = self.rows(list(chain.from_iterable(parts.values())), cuts - 1)
        ends = pieces.offsets[np.cumsum([len(one) for one in parts.values()])]
        both = Ragged(np.r_[whole.offsets, whole.offsets[-1] + ends], np.r_[whole.values, pieces.values])
        choice = np.arange(len(words))
        choice[list(parts)] = len(words) + np.arange(len(parts))
        return both.take(choice)

    def _whole(self, words: list[str]) -> Ints:
        """The row of each word in one piece, by its exact spelling or else the nearest one."""
        exactly = self._vocabulary.rows
        rows = exactly(words)
        missing = np.flatnonzero(rows < 0)
        forms = dict(zip(missing.tolist(), (normal_form(words[n]) for n in missing.tolist()), strict=True))

        def attempt(spellings: dict[int, str], find: Callable[[list[str]], Ints]) -> None:
            left = {place: spelling for place, spelling in spellings.items() if rows[place] < 0}
            if left:
                rows[list(left)] = find(list(left.values()))

        def in_any_case(spellings: list[str]) -> Ints:
            return find_rows(self._vocabulary, spellings)

        # Where these are cut in two, a stray "DON'T" or "GUITAR." is no stand-in for "don't" or "guitar.".
        cut = {
            place: form
            for place, form in forms.items()
            if form.endswith(".") or ("'" in form and self._has_known_clitic(form))
        }
        attempt(cut, exactly)
        attempt({place: form.lower() for place, form in cut.items()}, exactly)
        attempt({place: form for place, form in forms.items() if place not in cut}, in_any_case)
        unusual = {place: form for place, form in forms.items() if not (form.isascii() and form.isalnum())}
        attempt({place: _respelled(form) for place, form in unusual.items() if place not in cut}, in_any_case)
        rows[self._norms[rows] == 0] = UNKNOWN
        return rows

    def _has_known_clitic(self, word: str) -> bool:
        match = _CONTRACTION.fullmatch(word)
        return match is not None and match[2].lower() in self._clitics

    def _parts(self, word: str) -> list[str]:
        """The pieces to look up for a word that is not there whole."""
        if word.isalnum() or _NUMBER.fullmatch(word):
            return []
        for cut in _CUTS:
            if len(pieces := cut.split(word)) > 1:
                return pieces
        if match := _CONTRACTION.fullmatch(word):
            stem, clitic = match[1], match[2].lower()
            if clitic in self._clitics:
                return [stem, clitic]
            return [_BEFORE_NOT.get(stem.lower(), stem) if clitic == "n't" else stem, _IN_FULL[clitic]]
        return word.split("'") if "'" in word else []

    def _compose(self, words: list[str], places: list[int], rows: Ints) -> None:
        if self._subwords is None and not self.hashes_numbers:
            return
        places = [place for place in places if len(words[place]) <= _LONGEST_COMPOSED]
        forms = [normal_form(words[place]) for place in places]
        if self._subwords is None or not forms:
            usable = [_DIGIT.search(form) is not None for form in forms]
        else:
            usable = [bool(vector.any()) for vector in self._subwords.vectors(forms)]
        for place, form, has_vector in zip(places, forms, usable, strict=True):
            if has_vector:
                rows[place] = len(self._norms) + len(self.composed)
                self.composed.append(form)


def _respelled(word: str) -> str:
    """The other way in which a vocabulary is likely to hold a word: U.S., 1000, New_York, or no ligatures."""
    if _NUMBER.fullmatch(word):
        return word.replace(",", "")
    return normalized("NFKC", word).replace(" ", "_") + "." * ("." in word)
