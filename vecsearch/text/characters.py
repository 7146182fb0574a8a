"""What each character means to the word splitter, and the normal form of a word."""

import re
import unicodedata
from functools import cache

import numpy as np

from vecsearch.runtime.arrays import Bytes
from vecsearch.text.folding import normalized

GAP = 0
LETTER = 1
"""Letters, digits, combining marks and the underscore."""
JOINER = 2
"""Part of a word when it stands between two letters: don't, e-mail, U.S, AT&T."""
DIGIT_JOINER = 3
"""Part of a word when it stands between two digits: 1,000 and 9:30."""
SUFFIX = 4
"""Part of a word after a single letter: C++ and F#."""
ALONE = 5
"""A word by itself, such as an emoji."""
END = 6
"""Ends a line."""

LAST_CODE = 0x20000
"""Stands for itself and the rare ideographs after it."""

_EMOJI = ((0x2600, 0x2767), (0x1F000, 0x1F3FA), (0x1F400, 0x1FAFF))
_WORD_CHARACTER = re.compile(r"[^\W_]|[" + "".join(f"{chr(a)}-{chr(b)}" for a, b in _EMOJI) + "]")
_VARIATION_SELECTORS = slice(0xFE00, 0xFE10)
# Thai and Lao, Myanmar, Khmer, kana, and the blocks of Han.
_UNSPACED = (
    (0x0E00, 0x0EFF),
    (0x1000, 0x109F),
    (0x1780, 0x17FF),
    (0x3005, 0x30FF),
    (0x3400, 0x9FFF),
    (0xF900, 0xFAFF),
    (LAST_CODE, LAST_CODE),
)
APOSTROPHES = "'’‘`\u00b4\u02bc"
"""The last is also a letter in some languages, so it may end a word."""
_PLAIN = dict.fromkeys(APOSTROPHES[1:], "'") | {"\u2010": "-", "\u2011": "-", "\u00ad": "", "\u2060": ""}


def normal_form(word: str) -> str:
    """`word` with composed accents, plain apostrophes and hyphens, and no soft hyphen."""
    if word.isascii():
        return word.replace("`", "'")
    for fancy, plain in _PLAIN.items():
        word = word.replace(fancy, plain)
    return normalized("NFC", word)


def is_word(text: str) -> bool:
    """Whether `text` is more than punctuation, signs and spaces."""
    return text.isalnum() or _WORD_CHARACTER.search(text) is not None


@cache
def _common_classes() -> Bytes:
    characters = np.arange(LAST_CODE + 1, dtype=np.uint32).view("U1")
    classes: Bytes = np.strings.isalnum(characters).astype(np.uint8)
    others = np.flatnonzero(classes[:0x1F000] == GAP).tolist()
    classes[[code for code in others if unicodedata.category(chr(code))[0] == "M"]] = LETTER
    classes[_VARIATION_SELECTORS] = GAP
    for first, last in _EMOJI:
        classes[first : last + 1] = ALONE
    for kind, members in (
        (LETTER, "_"),
        (JOINER, APOSTROPHES[:-1] + "-.&\u2010\u2011\u00ad\u2060\u200c\u200d·"),
        (DIGIT_JOINER, ",:"),
        (SUFFIX, "+#"),
    ):
        classes[[ord(member) for member in members]] = kind
    return classes


@cache
def character_classes(end: str, cut_unspaced: bool = False, gaps: str = "") -> Bytes:
    """The class of each code point up to `LAST_CODE`, where the character `end` ends a line.

    With `cut_unspaced`, each letter of a script that is written without spaces is a word by itself.
    The characters of `gaps` are never part of a word.
    """
    classes = _common_classes().copy()
    if cut_unspaced:
        for first, last in _UNSPACED:
            block = classes[first : last + 1]
            block[block == LETTER] = ALONE
    classes[[ord(gap) for gap in gaps]] = GAP
    classes[ord(end)] = END
    return classes
