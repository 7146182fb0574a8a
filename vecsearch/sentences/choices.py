"""The weightings and which options each takes. The command line reads these without importing NumPy."""

from collections.abc import Mapping
from typing import Any

WEIGHTINGS = ("auto", "stopword", "mean", "sum", "tfidf", "sif", "usif", "classes")
POOLINGS = ("mean", "mean+max")

TAKEN_BY = {
    "stop_words": ("auto", "stopword", "classes"),
    "stop_weight": ("stopword", "classes"),
    "word_weight": ("stopword", "classes"),
    "first_weight": ("classes",),
    "name_weight": ("classes",),
    "smoothing": ("auto", "sif"),
    "counts": ("auto", "tfidf", "sif", "usif"),
}


def applies(option: str, weighting: str, options: Mapping[str, Any]) -> bool:
    """Whether an option has an effect. Whitening and components use frequencies under any weighting."""
    if option == "counts" and (options.get("whiten") or options.get("components")):
        return True
    return weighting in TAKEN_BY.get(option, WEIGHTINGS)
