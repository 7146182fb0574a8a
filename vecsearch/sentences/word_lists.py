"""The options that are lists, from Python or from a file: stop words, and word counts."""

import logging
import os
import re
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from vecsearch.errors import InputError, is_real
from vecsearch.index.inputs import as_words
from vecsearch.runtime.files import PathLike
from vecsearch.text.characters import normal_form
from vecsearch.text.folding import fold
from vecsearch.text.lines import open_text

log = logging.getLogger(__name__)

WordList: TypeAlias = PathLike | Iterable[str]
Counts: TypeAlias = PathLike | Mapping[str, float]

_MAX_COUNT = 1e100
_SAMPLED_LINES = 1000
_MOST_TITLE_LINES = 10
_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.\d{3}")
_COUNT = re.compile(r"\d+(?:\.\d+)?(?:[eE][-+]?\d+)?")


def stop_form(word: str) -> str:
    return word.lower() if word.isascii() and "`" not in word else fold(normal_form(word))


def read_stop_words(source: WordList, encoding: str = "utf-8") -> frozenset[str]:
    """In their `stop_form`. In a file, white space, commas or semicolons part them, and `#` starts a comment."""
    if isinstance(source, str | os.PathLike):
        with open_text(source, encoding) as file:
            source = [word.strip('"') for word in re.sub(r"#.*|[,;]", " ", file.read()).split()]
    return frozenset(map(stop_form, as_words("stop_words", source)))


def read_counts(source: Counts, encoding: str = "utf-8") -> dict[str, float]:
    """Word -> count, from a mapping or a file."""
    if isinstance(source, str | os.PathLike):
        name, counts = str(source), _counts_in(source, encoding)
    elif hasattr(source, "items"):
        name, counts = "The mapping", dict(source.items())
    else:
        raise InputError(f"counts must be a path or a mapping, not {type(source).__name__}")
    for word in as_words("The keys of counts", counts):
        if not is_real(count := counts[word]) or not 0 <= float(count) < _MAX_COUNT:
            raise InputError(f"The count of {word!r:.60} must be a number, at least 0, not {count!r:.60}")
    if not any(counts.values()):
        raise InputError(f"{name} holds no counts. It needs words with their counts, such as 'the 1200'.")
    return {word: float(count) for word, count in counts.items()}


def _counts_in(path: PathLike, encoding: str) -> dict[str, float]:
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
    return counts


def _entry(line: str, separator: str, count_first: bool) -> tuple[str, float] | None:
    word, _, count = line.partition(separator)[::-1] if count_first else line.rpartition(separator)
    word, count = word.strip(" \t"), count.strip(' \t"')
    if not word or not _COUNT.fullmatch(count) or (separator == ";" and _THOUSANDS.fullmatch(count)):
        return None
    if len(word) > 2 and word[0] == word[-1] == '"':
        return word[1:-1].replace('""', '"'), float(count)
    # A separator inside a word means a third column, and then which one holds the count is a guess.
    return None if separator in word.strip(separator) else (word, float(count))
