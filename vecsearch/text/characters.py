"""What counts as a word, and its normal form."""

import re

from vecsearch.text.folding import normalized

EMOJI = ((0x2600, 0x2767), (0x1F000, 0x1F3FA), (0x1F400, 0x1FAFF))
_WORD_CHARACTER = re.compile(r"[^\W_]|[" + "".join(f"{chr(a)}-{chr(b)}" for a, b in EMOJI) + "]")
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
