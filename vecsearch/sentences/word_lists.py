"""The files that an encoder's options name: stop words, and word counts."""

import logging
import math
import re

from vecsearch.errors import InputError
from vecsearch.runtime.files import PathLike
from vecsearch.text.lines import open_text

log = logging.getLogger(__name__)

_SAMPLED_LINES = 1000
_MOST_TITLE_LINES = 10
_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_COUNT = re.compile(r"\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")


def read_stop_words(path: PathLike, encoding: str = "utf-8") -> list[str]:
    """The words of a file, parted by white space, commas or semicolons. `#` starts a comment."""
    with open_text(path, encoding) as file:
        cells = (line.partition("#")[0].replace(",", " ").replace(";", " ").split() for line in file)
        return [word.strip('"') for line in cells for word in line]


def read_counts(path: PathLike, encoding: str = "utf-8") -> dict[str, float]:
    """A file with a word and its count on each line, in either order, and perhaps lines of titles above."""
    with open_text(path, encoding) as file:
        lines = [(number, line.strip(" \t\n").rstrip(",;")) for number, line in enumerate(file, 1)]
    lines = [(number, line) for number, line in lines if line]
    sample = [line for _, line in lines[:_SAMPLED_LINES]]
    layouts = [(separator, first) for first in (False, True) for separator in "\t;, "]
    layout = max(layouts, key=lambda one: sum(_entry(line, *one) is not None for line in sample))
    counts: dict[str, float] = {}
    for place, (number, line) in enumerate(lines):
        entry = _entry(line, *layout)
        if entry is not None:
            counts[entry[0]] = counts.get(entry[0], 0) + entry[1]
        elif not line.startswith("# "):
            if counts or place >= _MOST_TITLE_LINES or line[-1].isdigit():
                raise InputError(f"{path}, line {number}: expected a word and its count, not {line!r:.70}")
            log.warning("%s, line %d: read %.70r as a title or a header.", path, number, line)
    if not any(counts.values()):
        raise InputError(
            f"{path} holds no counts. Each line should be a word and its count, such as 'the 1200'."
        )
    return counts


def _entry(line: str, separator: str, count_first: bool) -> tuple[str, float] | None:
    word, _, count = line.partition(separator)[::-1] if count_first else line.rpartition(separator)
    word, count = word.strip(" \t"), count.strip(' \t"')
    if not word or not _COUNT.fullmatch(count) or not math.isfinite(float(count)):
        return None
    if separator == ";" and _THOUSANDS.fullmatch(count):
        return None
    if len(word) > 2 and word[0] == word[-1] == '"':
        return word[1:-1].replace('""', '"'), float(count)
    # A separator inside a word means a third column, and then which one holds the count is a guess.
    return None if separator in word.strip(separator) else (word, float(count))
