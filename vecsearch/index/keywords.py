"""The options that every search takes."""

from collections.abc import Iterable, Mapping
from math import isfinite
from typing import Any, NamedTuple, TypedDict

from vecsearch.errors import InputError, UnknownOptionError, is_real, one_of, whole_number
from vecsearch.runtime.parallel import Progress
from vecsearch.search.metrics import COSINE, METRICS, Metric


class RunOptions(TypedDict, total=False):
    threshold: float | None
    """Return the neighbours that score at least this: all of them, unless `k` is given too."""
    engine: str
    threads: int | None
    progress: Progress | None


class ItemOptions(RunOptions, total=False):
    """For a `VectorIndex`. Each is a subset, some ids or a mask, or a list with one of those for each query."""

    candidates: Any
    exclude: Any


class SearchOptions(RunOptions, total=False):
    """For words."""

    restrict_vocab: int | None
    """Only the first N words are candidates."""
    candidates: Iterable[str] | None
    """Only these words are candidates, each in the one spelling that a query would use."""
    exclude: Iterable[str] | None
    """No spelling of these words is a candidate."""
    metric: str
    """"cosine" (the default), or "dot" or "l2" for the product or distance of vectors at their original lengths."""
    unknown: str
    """"error" (the default), or "skip" to leave queries with an unknown word empty, and drop unknown candidates."""


class Wanted(NamedTuple):
    """The options that mean the same in every index, checked."""

    k: int | None
    threshold: float | None = None
    metric: Metric = COSINE
    engine: str = "auto"
    threads: int | None = None
    progress: Progress | None = None

    @property
    def floor(self) -> float | None:
        return None if self.threshold is None else self.metric.floor(self.threshold)

    @classmethod
    def of(
        cls, k: int | None, default_k: int, options: Mapping[str, Any], known: Any, metric: Metric = COSINE
    ) -> "Wanted":
        """`known` is the TypedDict of the options that the call takes."""
        if not options:
            return cls(default_k if k is None else whole_number("k", k), None, metric)
        for name in options.keys() - known.__optional_keys__:
            raise UnknownOptionError(
                f"Unknown option {name!r}. The options are {', '.join(known.__annotations__)}"
            )
        threshold = options.get("threshold")
        if threshold is not None and not (is_real(threshold) and isfinite(threshold)):
            raise InputError(f"threshold must be a finite number, not {threshold!r}")
        return cls(
            whole_number("k", k) if k is not None else default_k if threshold is None else None,
            None if threshold is None else float(threshold),
            METRICS[one_of("metric", options["metric"], METRICS)] if "metric" in options else metric,
            options.get("engine", "auto"),
            options.get("threads"),
            checked_progress(options.get("progress")),
        )


def checked_progress(progress: Any) -> Progress | None:
    if progress is not None and not callable(progress):
        raise UnknownOptionError(f"progress must be a function of (done, total), not {progress!r:.60}")
    return progress  # type: ignore[no-any-return]
