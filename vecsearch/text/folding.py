"""The forms that a word's spellings share."""

import re
import unicodedata
from typing import Literal

# Combining marks are not \w, but for two half-width ones.
_MANY_MARKS = re.compile(r"((?:[^\w\0-\x7f]|[\uff9e\uff9f]){32})")


def normalized(form: Literal["NFC", "NFD", "NFKC"], text: str) -> str:
    """`unicodedata.normalize` in linear time. That sorts a run of marks by insertion, so long runs are cut."""
    if len(text) <= 32:
        return unicodedata.normalize(form, text)
    pieces = [*_MANY_MARKS.split(text), ""]
    return "".join(unicodedata.normalize(form, pieces[n] + pieces[n + 1]) for n in range(0, len(pieces), 2))


def fold(word: str) -> str:
    """The form that a word's spellings share, whatever their case and however accents are composed."""
    if word.isascii():
        return word.lower()
    return normalized("NFC", normalized("NFD", word).casefold())
