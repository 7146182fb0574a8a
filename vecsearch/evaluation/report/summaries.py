"""The results of many models on one set, and the tables of them that the terminal and the page both show."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from typing import TYPE_CHECKING, Any, TypeAlias

from vecsearch.evaluation.names import short_names

if TYPE_CHECKING:
    from vecsearch.evaluation.analogies.results import AnalogyReport, Tally
    from vecsearch.evaluation.comparison import Comparison, Difference
    from vecsearch.evaluation.pairs import PairReport
    from vecsearch.evaluation.sts import StsReport
    from vecsearch.index.words import Index

Grid: TypeAlias = list[list[dict[str, str]]]
"""A table as groups of rows. Each row gives its cells by heading."""
NAME_COLUMNS = frozenset(("Set", "Model", "Vectors", "Section", "Weighting", "Verdict", "Against"))
"""These come first, and the others hold numbers."""

_LEAST_P_SHOWN = 0.001


@dataclass
class Contest:
    """One test set, and the reports of the models that could be scored on it, by model."""

    test_set: Any
    score: Callable[["Index", Any], Any]
    compare: Callable[[dict[str, Any]], "Comparison"] | None = None
    is_default: bool = False
    """Nobody asked for this set, so a model that cannot answer it has not failed."""
    reports: dict[str, Any] = field(default_factory=dict)
    comparison: "Comparison | None" = None

    @classmethod
    def of(cls, sets: Iterable[Any], score: Callable[..., Any], compare: Any = None) -> list["Contest"]:
        """One for each distinct set. A shell pattern names both of MSR's files, which are one set."""
        return [cls(one, score, compare) for one in {one.files: one for one in sets}.values()]

    def records(self) -> Iterator[dict[str, Any]]:
        """Each report's `to_dict`, with the model's part of any comparison."""
        whole = self.comparison.to_dict() if self.comparison else {}
        for model, report in self.reports.items():
            record = {**report.to_dict(), "model": model}
            if whole:
                shared = {name: whole[name] for name in ("measure", "common", "caveats")}
                record["comparison"] = shared | whole["models"][model]
            yield record


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


def score_name(k: int) -> str:
    """What the share of correct answers is called, if the best `k` words count."""
    return "Accuracy" if k == 1 else f"Top-{k} score"


def _tally_figures(tally: "Tally", k: int) -> dict[str, str]:
    figures = {
        "Correct": f"{tally.correct:,}",
        "Answered": f"{tally.answered:,}",
        "Total": f"{tally.total:,}",
        score_name(k): _percent(tally.accuracy),
        "Of total": _percent(tally.accuracy_over_all),
    }
    mrr = "-" if tally.mrr is None else f"{tally.mrr:.4f}"
    return figures if k == 1 else {**figures, "Top-1": _percent(tally.accuracy_at_1), "MRR": mrr}


def analogy_figures(report: "AnalogyReport") -> dict[str, str]:
    return _tally_figures(report, report.protocol.k)


def pair_figures(report: "PairReport") -> dict[str, str]:
    return {
        "Spearman": f"{report.spearman:.4f}",
        "Pearson": f"{report.pearson:.4f}",
        "Answered": f"{report.answered:,}",
        "Total": f"{report.total:,}",
        "Coverage": _percent(report.coverage),
    }


def sts_figures(report: "StsReport") -> dict[str, str]:
    return {
        "Weighting": report.weighting,
        "Pairs": f"{report.pairs:,}",
        "Pearson": f"{report.pearson:.4f}",
        "Spearman": f"{report.spearman:.4f}",
        "Coverage": f"{report.coverage:.1%}",
    }


def sections_grid(report: "AnalogyReport") -> Grid:
    """The sections, their groups and the whole set."""
    parts = [part for part in (report.sections, report.groups) if len(part) > 1]
    parts.append({"overall": report})
    k = report.protocol.k
    return [[{"Section": name, **_tally_figures(one, k)} for name, one in part.items()] for part in parts]


def summary_grid(contests: Sequence[Contest], figures: Callable[[Any], dict[str, str]]) -> Grid:
    """One row for each set and model."""
    sets = short_names(contest.test_set.name for contest in contests)
    models = short_names(model for contest in contests for model in contest.reports)
    groups = [
        [{"Set": sets[one.name], "Model": models[model], **figures(one)} for model, one in reports.items()]
        for contest in contests
        if (reports := contest.reports)
    ]
    return groups if len(models) > 1 else [[row for [row] in groups]]


def protocols(contests: Sequence[Contest]) -> list[str]:
    """The protocol, or each model's if they searched different words."""
    used = {model: str(report.protocol) for one in contests for model, report in one.reports.items()}
    if len(set(used.values())) == 1:
        return [*used.values()][:1]
    return [f"{name}: {used[model]}" for model, name in short_names(used).items()]


def verdicts(contests: Sequence[Contest]) -> Iterator[tuple[str, Grid, list[str]]]:
    """Each comparison's title, table and caveats."""
    sets = short_names(contest.test_set.name for contest in contests)
    models = short_names(model for contest in contests for model in contest.reports)
    for contest in contests:
        if one := contest.comparison:
            yield comparison_title(one, sets[one.name]), ranking_grid(contest, models), one.caveats(models)


def comparison_title(comparison: "Comparison", name: str) -> str:
    return f"{name}, on the {comparison.common:,} {comparison.items} that every model can answer"


def _figures(comparison: "Comparison", *values: float | None, sign: str = "") -> str:
    scale, digits = (100, 2) if comparison.measure == "accuracy" else (1, 4)
    return " to ".join(f"{value * scale:{sign}.{digits}f}" for value in values if value is not None)


def _gap_figures(comparison: "Comparison", gap: "Difference | None", heading: str) -> dict[str, str]:
    cells = ["", "", ""]
    if gap is not None and (p := gap.adjusted_p_value) is not None:
        cells = [_figures(comparison, *values, sign="+") for values in ([gap.value], [gap.low, gap.high])]
        cells.append(f"< {_LEAST_P_SHOWN}" if p < _LEAST_P_SHOWN else f"{p:.3f}")
    headings = heading, "Gap's interval", "p (Holm)" if len(comparison.scores) > 2 else "p"
    return dict(zip(headings, cells, strict=True))


def _verdict(gap: "Difference | None") -> str:
    return "best" if gap is None else "worse" if gap.is_significant else "no clear gap"


def ranking_grid(contest: Contest, names: dict[str, str]) -> Grid:
    """The models from best to worst, each against the best."""
    comparison, rows = contest.comparison, []
    assert comparison is not None
    best, measure = comparison.ranking[0], "Spearman"
    if comparison.measure == "accuracy":
        measure = f"{score_name(contest.reports[best].protocol.k)} %"
    for model in comparison.ranking:
        score, gap = comparison.scores[model], comparison.differences[model].get(best)
        row = {measure: _figures(comparison, score.value)}
        if score.low is not None:
            row = {
                "Verdict": _verdict(gap),
                **row,
                "95% interval": _figures(comparison, score.low, score.high),
            }
            row |= _gap_figures(comparison, gap, "Gap to best")
        rows.append({"Model": names[model], **row})
    return [rows]


def other_gaps_grid(comparison: "Comparison", names: dict[str, str]) -> Grid:
    """The tests that the ranking leaves out: each model against every higher one but the best."""
    rows = [
        {"Model": names[lower], "Verdict": _verdict(gap), "Against": names[higher]}
        | _gap_figures(comparison, gap, "Gap")
        for higher, lower in combinations(comparison.ranking[1:], 2)
        if (gap := comparison.differences[lower][higher]).p_value is not None
    ]
    return [rows] if rows else []
