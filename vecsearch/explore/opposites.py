"""The pairs of words that give an axis or an arrow."""

from typing import Any

from vecsearch.errors import InputError
from vecsearch.index.inputs import as_list, as_words


def pair_words(pairs: Any) -> list[str]:
    """The words of a list of pairs, flat: first, second, first, second and so on."""
    words = []
    for place, pair in enumerate(as_list("pairs", pairs)):
        both = as_words("The words of a pair", pair)
        if len(both) != 2:
            raise InputError(
                f'pairs must be a list such as [("good", "bad")], but item {place} is {pair!r:.60}'
            )
        words += both
    return words
