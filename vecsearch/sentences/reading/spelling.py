"""From a word as text spells it to rows of the vocabulary: by case, contraction, compound or subwords."""

import re
from functools import partial
from itertools import chain, compress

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
_PLAIN = re.compile(r"[A-Za-z0-9]+")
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
        exactly, in_any_case = self._vocabulary.rows, partial(find_rows, self._vocabulary)
        rows = exactly(words)
        forms = {place: normal_form(words[place]) for place in np.flatnonzero(rows < 0).tolist()}
        cut = {place: forms.pop(place) for place in list(forms) if self._can_be_cut(forms[place])}
        lowered = {place: form.lower() for place, form in cut.items()}
        unusual = {place: _respelled(form) for place, form in forms.items() if not _PLAIN.fullmatch(form)}
        for tried, find in (cut, exactly), (lowered, exactly), (forms, in_any_case), (unusual, in_any_case):
            if left := [place for place in tried if rows[place] < 0]:
                rows[left] = find([tried[place] for place in left])
        rows[self._norms[rows] == 0] = UNKNOWN
        return rows

    def _can_be_cut(self, word: str) -> bool:
        """Where it can, a stray "DON'T" or "GUITAR." is no stand-in for "don't" or "guitar."."""
        match = _CONTRACTION.fullmatch(word) if "'" in word else None
        return word.endswith(".") or (match is not None and match[2].lower() in self._clitics)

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
        forms = {n: normal_form(words[n]) for n in places if len(words[n]) <= _LONGEST_COMPOSED}
        if self._subwords is not None and forms:
            usable = [bool(vector.any()) for vector in self._subwords.vectors(list(forms.values()))]
        else:
            usable = [self.hashes_numbers and bool(_DIGIT.search(form)) for form in forms.values()]
        for place in compress(forms, usable):
            rows[place] = len(self._norms) + len(self.composed)
            self.composed.append(forms[place])


def _respelled(word: str) -> str:
    """The other way in which a vocabulary is likely to hold a word: U.S., 1000, New_York, or no ligatures."""
    if _NUMBER.fullmatch(word):
        return word.replace(",", "")
    return normalized("NFKC", word).replace(" ", "_") + "." * ("." in word)
