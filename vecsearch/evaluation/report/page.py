"""The report as one HTML page that loads nothing else. All text reaches it escaped, or as JSON data."""

import base64
import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from importlib.resources import files
from string import Template
from typing import Any

from vecsearch.evaluation.names import short_names
from vecsearch.evaluation.report import summaries
from vecsearch.evaluation.report.chart import chart, wrong_answers
from vecsearch.evaluation.report.markup import Html, joined, note, tag
from vecsearch.evaluation.report.summaries import NAME_COLUMNS, Contest, Grid
from vecsearch.text.printable import printable

_MOST_GAPS_UNFOLDED = 10
_SAMPLE_NOTE = "These are the bundled sample vectors: scores on them do not compare with published ones."


def render_page(analogies: list[Contest], pairs: list[Contest], sts: list[Contest], notes: list[str]) -> str:
    analogies, pairs, sts = ([one for one in kind if one.reports] for kind in (analogies, pairs, sts))
    models = short_names(model for one in (*analogies, *pairs, *sts) for model in one.reports)
    kinds = [
        ("analogies", "Analogies", analogies, _analogies),
        ("pairs", "Word pairs", pairs, _pairs),
        ("sentences", "Sentence similarity (STS)", sts, _sentences),
    ]
    links, results = [], []
    for anchor, heading, contests, parts in kinds:
        if contests:
            links.append(tag("a", heading, href=f"#{anchor}"))
            results.append(tag("section", tag("h2", heading), *parts(contests, models), id=anchor))
    if analogies:
        links.append(tag("a", "Wrong answers", href="#wrong"))
    is_sample = any(report.is_sample for one in (*analogies, *pairs) for report in one.reports.values())
    alone = note("There is no comparison, since only one model was scored. Give -v once for each model.")

    folder = files("vecsearch.evaluation.report")
    script = (folder / "page.js").read_text("utf-8")
    data = {
        "models": [printable(name) for name in models.values()],
        "sets": [wrong_answers(contest, name, models) for name, contest in _named(analogies)],
    }
    return Template((folder / "page.html").read_text("utf-8")).substitute(
        style=(folder / "page.css").read_text("utf-8"),
        links=joined(*links),
        warnings=_warnings(notes + [_SAMPLE_NOTE] * is_sample) + alone * (len(models) == 1),
        results="\n".join(results),
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _named(contests: list[Contest]) -> list[tuple[str, Contest]]:
    names = short_names(contest.test_set.name for contest in contests)
    return [(names[contest.test_set.name], contest) for contest in contests]


def _analogies(contests: list[Contest], models: dict[str, str]) -> Iterator[Html]:
    k = next(iter(contests[0].reports.values())).protocol.k
    yield _summary(contests, summaries.analogy_figures)
    yield note(
        f"A question is correct if an expected word is among the best {k:,}." * (k > 1),
        f"“{summaries.score_name(k)}” is Correct / Answered, and “Of total” is Correct / Total.",
        "“Top-1” counts the best word alone, and MRR is the mean of 1 / rank." * (k > 1),
        "A question is not answered if it has an unknown word, or accepts only its own inputs.",
    )
    yield _protocol(contests)
    for number, (name, contest) in enumerate(_named(contests)):
        yield from _comparison(contest, name, models, "no question can be answered by every model")
        yield chart(number, contest, name, models)


def _pairs(contests: list[Contest], models: dict[str, str]) -> Iterator[Html]:
    yield _summary(contests, summaries.pair_figures)
    yield note("Cosines are correlated with people's scores. Pairs with an unknown word are left out.")
    yield _protocol(contests)
    for name, contest in _named(contests):
        yield from _comparison(contest, name, models, "the pairs that every model knows give no correlation")


def _sentences(contests: list[Contest], models: dict[str, str]) -> Iterator[Html]:
    yield _summary(contests, summaries.sts_figures)
    yield note(
        "Each pair's score is the cosine of its pooled word vectors, with each model's default weighting.",
        "Gaps between the models are not tested here." * (len(models) > 1),
    )


def _summary(contests: list[Contest], figures: Callable[[Any], dict[str, str]]) -> Html:
    return _table(summaries.summary_grid(contests, figures))


def _protocol(contests: list[Contest]) -> Html:
    return joined(*(note(f"Protocol: {line}.") for line in summaries.protocols(contests)))


def _comparison(contest: Contest, name: str, models: dict[str, str], obstacle: str) -> Iterator[Html]:
    """The verdicts, or why there are none. `obstacle` is why, if several models were scored on the set."""
    if (comparison := contest.comparison) is None:
        scored, *others = contest.reports
        reason = obstacle if others else f"only {models[scored]} was scored on it"
        yield _warnings([f"No comparison on {name}: {reason}."] * (len(models) > 1))
        return
    yield tag("h3", summaries.comparison_title(comparison, name))
    yield _table(summaries.ranking_grid(contest, models))
    if gaps := summaries.other_gaps_grid(comparison, models):
        unfolded = "" if len(gaps[0]) <= _MOST_GAPS_UNFOLDED else None
        yield tag("details", tag("summary", "Gaps between the other models"), _table(gaps), open=unfolded)
    if comparison.scores[comparison.ranking[0]].low is not None:
        yield note(
            "A model is “worse” if p is below 0.05. Intervals and tests resample word pairs.",
            "p is corrected for comparing every two models, and the intervals are not." * bool(gaps),
        )
    yield _warnings(comparison.caveats(models))


def _table(grid: Grid) -> Html:
    """Each cell carries its heading, which a narrow screen shows in place of the table's head."""

    def kind(heading: str) -> str:
        return heading.lower() if heading in NAME_COLUMNS else "number"

    def line(row: dict[str, str]) -> Html:
        return tag("tr", *(tag("td", cell, class_=kind(name), data_label=name) for name, cell in row.items()))

    head = tag("tr", *(tag("th", name, class_=kind(name)) for name in grid[0][0]))
    return tag("table", tag("thead", head), *(tag("tbody", *map(line, group)) for group in grid))


def _warnings(lines: Sequence[str]) -> Html:
    return joined(*(tag("p", line, class_="warning") for line in lines))
