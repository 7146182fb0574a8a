"""The report as one HTML page that loads nothing else. All text reaches it escaped, or as JSON data."""

import base64
import hashlib
import json
from collections.abc import Callable, Sequence
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

import numpy as np

from vecsearch.evaluation.analogies.results import Tally
from vecsearch.evaluation.analogies.word_forms import is_near_miss
from vecsearch.evaluation.matching import first_values
from vecsearch.evaluation.names import short_names
from vecsearch.evaluation.report import summaries
from vecsearch.evaluation.report.summaries import (
    NAME_COLUMNS,
    Contest,
    Grid,
    protocols,
    summary_grid,
    verdicts,
)
from vecsearch.text.printable import printable

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7f7f7f", "#b8a800")
_GOLDEN_ANGLE_DEGREES = 137.5
_SAMPLE_NOTE = "These are the bundled sample vectors: scores on them do not compare with published ones."
_COMPARISON_NOTE = (
    "Intervals and tests resample word pairs, since questions that share a pair are not independent. "
    "p is corrected for comparing every two models, and the intervals are not."
)


def render_page(analogies: list[Contest], pairs: list[Contest], sts: list[Contest], notes: list[str]) -> str:
    analogies, pairs, sts = ([one for one in kind if one.reports] for kind in (analogies, pairs, sts))
    models = short_names(model for one in (*analogies, *pairs, *sts) for model in one.reports)
    sets = short_names(contest.test_set.name for contest in analogies)
    rules, parts = [], []
    if analogies:
        rules += [
            f"Analogies: {one}. Questions with an unknown word are counted apart."
            for one in protocols(analogies)
        ]
        parts.append(_results("Analogies", analogies, summaries.analogy_figures))
        parts.append(_tag("p", _COMPARISON_NOTE, 'class="note"') * any(one.comparison for one in analogies))
        parts += [_chart(n, one, sets[one.test_set.name], models) for n, one in enumerate(analogies)]
    if pairs:
        rules += [f"Word pairs: {one}. Pairs with an unknown word are left out." for one in protocols(pairs)]
        parts.append(_results("Word pairs", pairs, summaries.pair_figures))
    if sts:
        rules.append(
            "Sentences: the cosine of their pooled word vectors, with each model's default weighting."
        )
        parts.append(_results("Sentence similarity (STS)", sts, summaries.sts_figures))
    is_sample = any(report.is_sample for one in (*analogies, *pairs) for report in one.reports.values())

    folder = files("vecsearch.evaluation.report")
    script = (folder / "page.js").read_text("utf-8")
    wrong = [_wrong_answers(one, sets[one.test_set.name], models) for one in analogies]
    return Template((folder / "page.html").read_text("utf-8")).substitute(
        protocol="".join(_tag("li", line) for line in rules),
        warnings=_warnings(notes + [_SAMPLE_NOTE] * is_sample),
        results="\n".join(parts),
        data=json.dumps(wrong, separators=(",", ":")).replace("<", "\\u003c"),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _tag(name: str, text: str, attributes: str = "") -> str:
    return f"<{name}{' ' * bool(attributes)}{attributes}>{escape(printable(text))}</{name}>"


def _table(grid: Grid) -> str:
    def line(tag: str, row: dict[str, str]) -> str:
        cells = (_tag(tag, cell, 'class="number"' * (name not in NAME_COLUMNS)) for name, cell in row.items())
        return f"<tr>{''.join(cells)}</tr>"

    head = line("th", {name: name for name in grid[0][0]})
    bodies = "".join(f"<tbody>{''.join(line('td', row) for row in group)}</tbody>" for group in grid)
    return f'<div class="wide"><table><thead>{head}</thead>{bodies}</table></div>'


def _warnings(lines: Sequence[str]) -> str:
    return "".join(_tag("p", line, 'class="warning"') for line in lines)


def _results(heading: str, contests: list[Contest], figures: Callable[[Any], dict[str, str]]) -> str:
    tests = (_tag("h3", title) + _table(grid) + _warnings(notes) for title, grid, notes in verdicts(contests))
    return _tag("h2", heading) + _table(summary_grid(contests, figures)) + "".join(tests)


def _colour(number: int) -> str:
    """Past the palette, hues a golden angle apart, darker and lighter than it in turn."""
    if number < len(_COLOURS):
        return _COLOURS[number]
    return f"hsl({number * _GOLDEN_ANGLE_DEGREES % 360:g} 80% {(22, 80)[number % 2]}%)"


def _chart(number: int, contest: Contest, heading: str, models: dict[str, str]) -> str:
    """Bars of accuracy: a cluster for each section and group, a bar for each model."""
    colours = {model: _colour(list(models).index(model)) for model in contest.reports}

    def cluster(label: str, tallies: list[Tally]) -> str:
        bars = []
        for model, tally in zip(contest.reports, tallies, strict=True):
            title = escape(printable(f"{models[model]}: {tally.correct:,} of {tally.answered:,} answered"))
            style = f"width:{tally.accuracy or 0:.2%};background:{colours[model]}"
            figure = "none answered" if tally.accuracy is None else f"{tally.accuracy:.1%}"
            bars.append(f'<div class="bar" title="{title}"><i style="{style}"></i>{figure}</div>')
        return f'<div class="cluster">{label}<div class="bars">{"".join(bars)}</div></div>'

    reports, clusters = list(contest.reports.values()), []
    for place, name in enumerate(reports[0].sections):
        link = _tag("a", name, f'href="#wrong" data-set="{number}" data-section="{place}"')
        clusters.append(cluster(link, [report.sections[name] for report in reports]))
    for name in reports[0].groups:
        clusters.append(cluster(_tag("b", name), [report.groups[name] for report in reports]))
    clusters.append(cluster("<b>overall</b>", reports))
    legend = "".join(
        f'<span><i style="background:{colour}"></i>{escape(printable(models[model]))}</span>'
        for model, colour in colours.items()
    )
    title = _tag("h3", f"{heading}: accuracy by section")
    return f'{title}<p class="legend">{legend}</p><div class="chart">{"".join(clusters)}</div>'


def _wrong_answers(contest: Contest, name: str, names: dict[str, str]) -> dict[str, Any]:
    """As columns of numbers, since ten models get half a million BATS questions wrong. See page.js."""
    questions, models = contest.test_set, []
    for model, report in contest.reports.items():
        outcome = report.predictions
        wrong = np.flatnonzero(outcome.answered & (outcome.ranks == 0))
        predicted = first_values(outcome.hits.rows, -1)[wrong].tolist()
        near = [
            int(word >= 0 and is_near_miss(outcome.found[word], questions.answer_words[expected]))
            for word, expected in zip(predicted, questions.expected[wrong].tolist(), strict=True)
        ]
        columns = {"questions": wrong.tolist(), "predicted": predicted, "near": near}
        models.append({"name": names[model], "found": outcome.found, **columns})
    return {
        "name": name,
        "words": questions.words,
        "answers": questions.answer_words,
        "sectionNames": questions.section_names,
        "sections": questions.sections.tolist(),
        "inputs": questions.inputs.ravel().tolist(),
        "expected": questions.expected.tolist(),
        "models": models,
    }
