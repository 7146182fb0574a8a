"""The tables and verdicts that the terminal and the page both show."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from vecsearch.evaluation.names import short_names
from vecsearch.evaluation.report.contests import Contest, R

if TYPE_CHECKING:
    from vecsearch.evaluation.analogies.results import AnalogyReport, Tally
    from vecsearch.evaluation.comparison import Comparison, Estimate
    from vecsearch.evaluation.pairs import PairReport
    from vecsearch.evaluation.sts import StsReport

_LEAST_P_SHOWN = 0.001


class Grid(NamedTuple):
    """A table. Its first `text_columns` hold names, the others numbers."""

    header: Sequence[str]
    groups: Sequence[Sequence[Sequence[str]]]
    text_columns: int = 1

    @classmethod
    def of(cls, groups: Sequence[Sequence[dict[str, str]]], text_columns: int = 1) -> "Grid":
        """Each row gives its cells by heading."""
        rows = [[list(row.values()) for row in group] for group in groups]
        return cls(list(groups[0][0]), rows, text_columns)


class Verdict(NamedTuple):
    title: str
    grid: Grid
    caveats: list[str]


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


def _tally_figures(tally: "Tally", k: int) -> dict[str, str]:
    figures = {
        "Correct": f"{tally.correct:,}",
        "Answered": f"{tally.answered:,}",
        "Total": f"{tally.total:,}",
        "Accuracy" if k == 1 else f"At {k}": _percent(tally.accuracy),
        "Over all": _percent(tally.accuracy_over_all),
    }
    if k > 1:
        figures |= {
            "At 1": _percent(tally.accuracy_at_1),
            "MRR": "-" if tally.mrr is None else f"{tally.mrr:.4f}",
        }
    return figures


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
    return Grid.of(
        [[{"Section": name, **_tally_figures(one, k)} for name, one in part.items()] for part in parts]
    )


def summary_grid(contests: Sequence[Contest[R]], figures: Callable[[R], dict[str, str]]) -> Grid:
    """One row for each set and model."""
    sets = short_names(contest.name for contest in contests)
    models = short_names(model for contest in contests for model in contest.reports)
    groups = [
        [
            {"Set": sets[one.name], "Model": models[model], **figures(report)}
            for model, report in one.reports.items()
        ]
        for one in contests
        if one.reports
    ]
    return Grid.of(groups if len(models) > 1 else [[row for [row] in groups]], 2)


def protocols(contests: Sequence[Contest[Any]]) -> list[str]:
    """The protocol, or each model's if they searched different words."""
    used = {model: str(report.protocol) for one in contests for model, report in one.reports.items()}
    if len(set(used.values())) == 1:
        return [*used.values()][:1]
    return [f"{name}: {used[model]}" for model, name in short_names(used).items()]


def verdicts(contests: Sequence[Contest[Any]]) -> Iterator[Verdict]:
    sets = short_names(contest.name for contest in contests)
    for contest in contests:
        if one := contest.comparison:
            title = f"{sets[contest.name]}, on the {one.common:,} {one.items} that every model can answer"
            yield Verdict(title, _ranking(one), one.caveats(short_names(one.scores)))


def _ranking(comparison: "Comparison") -> Grid:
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
        p_value = (
            f"< {_LEAST_P_SHOWN}" if gap.adjusted_p_value < _LEAST_P_SHOWN else f"{gap.adjusted_p_value:.3f}"
        )
        verdict = "worse" if gap.is_significant else "no clear gap"
        rows[-1] += [figure(gap.value, "+"), interval(gap, "+"), p_value, verdict]
    measure = "Accuracy %" if is_accuracy else "Spearman"
    if comparison.scores[best].low is None:
        return Grid(["Model", measure], [[row[:2] for row in rows]])
    p = "p (Holm)" if len(rows) > 2 else "p"
    return Grid(["Model", measure, "95% interval", "Gap to best", "95% interval", p, "Verdict"], [rows])
