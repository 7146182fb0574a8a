"""What the commands that score many models on many sets share: the loop, the options and the verdicts."""

import gc
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import click

from vecsearch.cli.options import Command, Source, encoding_option, restrict_vocab_option
from vecsearch.cli.output import note, print_json, print_table, say
from vecsearch.errors import VecsearchError

if TYPE_CHECKING:
    from vecsearch.evaluation.comparison import Comparison, Estimate
    from vecsearch.index.words import Index

R = TypeVar("R")

FAILED = 2


def matching_options(command: Command) -> Command:
    """`restrict_vocab`, `case_sensitive` and `encoding`."""
    case = click.option("--case-sensitive", is_flag=True, help="Match words only in the case that they have.")
    return restrict_vocab_option("300000")(case(encoding_option(command)))


class Grid(NamedTuple):
    """A table for the terminal or the page. Its first `text_columns` hold names, the others numbers."""

    header: Sequence[str]
    groups: Sequence[Sequence[Sequence[str]]]
    text_columns: int = 1

    def show(self) -> None:
        print_table(self.header, *self.groups, text_columns=self.text_columns)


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


def without_repeats(contests: Iterable[Contest[R]]) -> list[Contest[R]]:
    """A shell pattern names both of MSR's files, which are one set."""
    distinct: dict[tuple[Path, ...], Contest[R]] = {}
    for contest in contests:
        distinct.setdefault(tuple(contest.files), contest)
    return list(distinct.values())


def inputs_of(sources: Sequence[Source], contests: Sequence[Contest[Any]]) -> list[str | Path | None]:
    return [*(source.path for source in sources), *(file for contest in contests for file in contest.files)]


def run_contests(sources: Sequence[Source], contests: Sequence[Contest[Any]]) -> list[str]:
    """Fill in the reports and comparisons, with one model in memory at a time. Returns what went wrong.

    Each failure is reported as it happens, and ends the command only if nothing at all was scored.
    """
    from vecsearch.evaluation.comparison import distinct_names

    failures: list[str] = []

    def fail(message: str) -> None:
        note(f"Error: {message}")
        failures.append(message)

    def score_model(source: Source, model: str) -> None:
        index = source.load()
        for contest in contests:
            try:
                contest.reports[model] = contest.score(index)
            except VecsearchError as error:
                if contest.is_default:
                    contest.skipped.append(f"The default set {contest.name} is skipped: {error}")
                    note(contest.skipped[-1])
                else:
                    fail(str(error))

    names = distinct_names(source.path or "sample" for source in sources)
    for place, (source, model) in enumerate(zip(sources, names, strict=True)):
        if place:
            gc.collect()
        try:
            score_model(source, model)
        except VecsearchError as error:
            fail(str(error))
        except MemoryError:
            fail(f"{model} does not fit in memory. --limit reads only its first words.")
    if not any(contest.reports for contest in contests):
        if not failures:
            fail("no default set can be scored. Name a set in the language of the vectors.")
        raise click.exceptions.Exit(FAILED)
    for contest in contests:
        if contest.compare is not None and len(contest.reports) > 1:
            try:
                contest.comparison = contest.compare(contest.reports)
            except VecsearchError as error:
                note(f"Warning: no comparison. {error}")
    return failures


def finish(failures: Sequence[str]) -> None:
    """A script must be able to tell that some results are missing."""
    if failures:
        raise click.exceptions.Exit(FAILED)


def print_records(contests: Sequence[Contest[Any]]) -> None:
    """One JSON line for each model and set, with the model's part of any comparison."""
    records = []
    for contest in contests:
        for model, report in contest.reports.items():
            records.append({**report.to_dict(), "model": model})
            if comparison := contest.comparison:
                facts = {
                    "measure": comparison.measure,
                    "common": comparison.common,
                    "caveats": comparison.caveats(),
                }
                records[-1]["comparison"] = {**facts, **comparison.for_model(model)}
    print_json(records)


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


def short_names(paths: Iterable[str]) -> dict[str, str]:
    """For tables: as few of the paths' last parts as tell them all apart."""
    parts = {path: Path(path).parts for path in paths}
    for depth in range(1, max(map(len, parts.values()), default=0)):
        short = {path: str(Path(*own[-depth:])) for path, own in parts.items()}
        if len(set(short.values())) == len(short):
            return short
    return {path: path for path in parts}


def protocols(contests: Sequence[Contest[Any]]) -> list[str]:
    """The protocol, or each model's if they searched different words."""
    used = {model: str(report.protocol) for one in contests for model, report in one.reports.items()}
    if len(set(used.values())) == 1:
        return [*used.values()][:1]
    return [f"{name}: {used[model]}" for model, name in short_names(used).items()]


def summary_grid(
    contests: Sequence[Contest[R]], header: Sequence[str], cells: Callable[[R], list[str]]
) -> Grid:
    """One row for each set and model."""
    sets = short_names(contest.name for contest in contests)
    models = short_names(model for contest in contests for model in contest.reports)
    groups = [
        [[sets[contest.name], models[model], *cells(report)] for model, report in contest.reports.items()]
        for contest in contests
        if contest.reports
    ]
    return Grid(["Set", "Model", *header], groups if len(models) > 1 else [[row for [row] in groups]], 2)


def comparison_title(comparison: "Comparison", name: str) -> str:
    return f"{name}, on the {comparison.common:,} {comparison.items} that every model can answer"


def comparison_caveats(comparison: "Comparison") -> list[str]:
    return comparison.caveats(short_names(comparison.scores))


def comparison_grid(comparison: "Comparison") -> Grid:
    """The models from best to worst, each against the best."""
    is_accuracy = comparison.measure == "accuracy"
    scale, digits = (100, 2) if is_accuracy else (1, 4)

    def figure(value: float, sign: str = "") -> str:
        return f"{value * scale:{sign}.{digits}f}"

    def interval(estimate: "Estimate", sign: str = "") -> str:
        low, high = estimate.low, estimate.high
        return "" if low is None or high is None else f"{figure(low, sign)} to {figure(high, sign)}"

    best, names, rows = comparison.ranking[0], short_names(comparison.scores), []
    for model in comparison.ranking:
        score, gap = comparison.scores[model], comparison.differences[model].get(best)
        rows.append([names[model], figure(score.value), interval(score)])
        if gap is None or gap.adjusted_p_value is None:
            rows[-1] += ["", "", "", "best"]
            continue
        p_value = "< 0.001" if gap.adjusted_p_value < 0.001 else f"{gap.adjusted_p_value:.3f}"
        verdict = "worse" if gap.is_significant else "no clear gap"
        rows[-1] += [figure(gap.value, "+"), interval(gap, "+"), p_value, verdict]
    measure = "Accuracy %" if is_accuracy else "Spearman"
    if comparison.scores[best].low is None:
        return Grid(["Model", measure], [[row[:2] for row in rows]])
    return Grid(["Model", measure, "95% interval", "Gap to best", "95% interval", "p", "Verdict"], [rows])


def print_comparisons(contests: Sequence[Contest[Any]]) -> None:
    for contest in contests:
        if contest.comparison:
            say()
            say(comparison_title(contest.comparison, contest.name) + ":")
            comparison_grid(contest.comparison).show()
            for caveat in comparison_caveats(contest.comparison):
                say(caveat)
