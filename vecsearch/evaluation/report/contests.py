"""Scores many models on many sets, with one model in memory at a time."""

import gc
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from vecsearch.errors import VecsearchError

if TYPE_CHECKING:
    from vecsearch.evaluation.comparison import Comparison
    from vecsearch.index.words import Index


class _Report(Protocol):
    def to_dict(self) -> dict[str, Any]: ...


R = TypeVar("R", bound=_Report)


@dataclass
class Contest(Generic[R]):
    """One test set, and the reports of the models that could be scored on it, by model."""

    name: str
    files: Sequence[Path]
    score: Callable[["Index"], R]
    compare: Callable[[Mapping[str, R]], "Comparison"] | None = None
    reports: dict[str, R] = field(default_factory=dict)
    comparison: "Comparison | None" = None
    is_default: bool = False
    """Nobody asked for this set, so a model that cannot answer it has not failed."""
    skipped: list[str] = field(default_factory=list)

    def records(self) -> Iterator[dict[str, Any]]:
        """Each report's `to_dict`, with the model's part of any comparison."""
        for model, report in self.reports.items():
            record = {**report.to_dict(), "model": model}
            if self.comparison:
                record["comparison"] = self.comparison.facts() | self.comparison.for_model(model)
            yield record


def without_repeats(contests: Iterable[Contest[R]]) -> list[Contest[R]]:
    """A shell pattern names both of MSR's files, which are one set."""
    distinct: dict[tuple[Path, ...], Contest[R]] = {}
    for contest in contests:
        distinct.setdefault(tuple(contest.files), contest)
    return list(distinct.values())


@dataclass
class Run:
    """Goes on after a failure. `tell` hears of each as it happens."""

    models: Mapping[str, Callable[[], "Index"]]
    """What loads each model, by its name."""
    tell: Callable[[str], None]
    failures: list[str] = field(default_factory=list)

    def fail(self, message: str) -> None:
        self.tell(f"Error: {message}")
        self.failures.append(message)

    def each_model(self, work: Callable[[str, "Index"], None]) -> None:
        for place, (model, load) in enumerate(self.models.items()):
            if place:
                gc.collect()
            try:
                work(model, load())
            except VecsearchError as error:
                self.fail(str(error))
            except MemoryError:
                self.fail(f"{model} does not fit in memory. --limit reads only its first words.")

    def hold(self, contests: Sequence[Contest[Any]]) -> None:
        """Fill in the reports and comparisons."""

        def score(model: str, index: "Index") -> None:
            for contest in contests:
                try:
                    contest.reports[model] = contest.score(index)
                except VecsearchError as error:
                    if contest.is_default:
                        contest.skipped.append(f"The default set {contest.name} is skipped: {error}")
                        self.tell(contest.skipped[-1])
                    else:
                        self.fail(str(error))

        self.each_model(score)
        if not (self.failures or any(contest.reports for contest in contests)):
            self.fail("no default set can be scored. Name a set in the language of the vectors.")
        for contest in contests:
            if contest.compare is not None and len(contest.reports) > 1:
                try:
                    contest.comparison = contest.compare(contest.reports)
                except VecsearchError as error:
                    self.tell(f"Warning: no comparison. {error}")
