"""An encoder's options, checked and with their defaults filled in."""

import numbers
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from vecsearch.errors import InputError, one_of, whole_number
from vecsearch.files import PathLike, open_text
from vecsearch.lookup import as_words
from vecsearch.sentences.characters import normal_form
from vecsearch.sentences.choices import POOLINGS, WEIGHTINGS
from vecsearch.sentences.stop_words import STOP_WORDS
from vecsearch.vocabulary import fold

WordList: TypeAlias = PathLike | Iterable[str]
Counts: TypeAlias = PathLike | Mapping[str, float]

MAX_WEIGHT = 1e9
MAX_PROJECTED_DIMENSIONS = 8192
_MAX_WHITENED_BY_DEFAULT = 2048

_BY_FREQUENCY = ("auto", "sif", "usif", "tfidf")
_DEFAULT_WEIGHTS = {
    "stopword": {"stop_weight": 0.5, "word_weight": 2.0},
    "classes": {"stop_weight": 0.5, "word_weight": 2.0, "first_weight": 2.0, "name_weight": 3.0},
    "auto": {"smoothing": 1e-3},
    "sif": {"smoothing": 1e-3},
}
_NUMBERS = ("stop_weight", "word_weight", "first_weight", "name_weight", "smoothing")


@dataclass(frozen=True)
class Settings:
    weighting: str
    stop_words: frozenset[str]
    """In the form that `stop_form` gives."""
    components: int
    whiten: bool
    with_maximum: bool
    phrases: bool
    stop_weight: float = 1
    word_weight: float = 1
    first_weight: float = 1
    name_weight: float = 1
    smoothing: float = 1

    @classmethod
    def check(cls, options: Mapping[str, Any], dimensions: int) -> "Settings":
        """The settings for `SentenceEncoder`'s keywords. One that would have no effect is an error."""
        weighting = one_of("weighting", options["weighting"], WEIGHTINGS)
        weights = dict(_DEFAULT_WEIGHTS.get(weighting, {}))
        for name in _NUMBERS:
            if options[name] is not None:
                _require(name, weighting, [one for one, names in _DEFAULT_WEIGHTS.items() if name in names])
                weights[name] = _weight(name, options[name], least=1e-12 if name == "smoothing" else 0)
        stop_words = STOP_WORDS
        if options["stop_words"] is not None:
            _require("stop_words", weighting, ["auto", "stopword", "classes"])
            stop_words = _stop_words(options["stop_words"])
        components = whole_number("components", options["components"], 0)
        if components >= dimensions:
            raise InputError(f"components must be fewer than the {dimensions} dimensions, not {components}")
        by_default = weighting == "auto" and dimensions <= _MAX_WHITENED_BY_DEFAULT
        whiten = by_default if options["whiten"] is None else _flag("whiten", options["whiten"])
        if (whiten or components) and dimensions > MAX_PROJECTED_DIMENSIONS:
            raise InputError(
                f"whiten and components work up to {MAX_PROJECTED_DIMENSIONS:,} dimensions, not {dimensions:,}"
            )
        if options["counts"] is not None and not (whiten or components):
            _require("counts", weighting, _BY_FREQUENCY)
        with_maximum = one_of("pooling", options["pooling"], POOLINGS) == "mean+max"
        phrases = _flag("phrases", options["phrases"])
        return cls(weighting, stop_words, components, whiten, with_maximum, phrases, **weights)

    @property
    def uses_frequencies(self) -> bool:
        return self.weighting in _BY_FREQUENCY or self.whiten or self.components > 0


def stop_form(word: str) -> str:
    return fold(normal_form(word))


def _require(name: str, weighting: str, fitting: Iterable[str]) -> None:
    if weighting not in fitting:
        raise InputError(
            f"{name} has no effect on the weighting {weighting}. It is for {', '.join(fitting)}."
        )


def _weight(name: str, value: Any, least: float) -> float:
    if not isinstance(value, numbers.Real) or not least <= float(value) <= MAX_WEIGHT:
        raise InputError(f"{name} must be a number from {least:g} to {MAX_WEIGHT:g}, not {value!r}")
    return float(value)


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, numbers.Integral | bool) and type(value).__name__ != "bool":
        raise InputError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def read_stop_words(path: PathLike, encoding: str = "utf-8") -> list[str]:
    """The words of a file, parted by white space, commas or semicolons. `#` starts a comment."""
    with open_text(path, encoding) as file:
        cells = (line.partition("#")[0].replace(",", " ").replace(";", " ").split() for line in file)
        return [word.strip('"') for line in cells for word in line]


def _stop_words(source: WordList) -> frozenset[str]:
    words = (
        read_stop_words(source) if isinstance(source, str | os.PathLike) else as_words("stop_words", source)
    )
    return frozenset(map(stop_form, words))
