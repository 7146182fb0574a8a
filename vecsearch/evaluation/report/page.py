"""The report as one HTML page that loads nothing else. All text reaches it escaped, or as JSON data."""

import base64
import hashlib
import json
from collections.abc import Sequence
from html import escape
from importlib.resources import files
from string import Template
from typing import TYPE_CHECKING, Any

import numpy as np

from vecsearch.evaluation.analogies.results import AnalogyReport, Tally
from vecsearch.evaluation.analogies.word_forms import is_near_miss
from vecsearch.evaluation.names import short_names
from vecsearch.evaluation.pairs import PairReport
from vecsearch.evaluation.report.contests import Contest
from vecsearch.evaluation.report.summaries import (
    Grid,
    analogy_figures,
    pair_figures,
    protocols,
    sts_figures,
    summary_grid,
    verdicts,
)
from vecsearch.text.printable import printable

if TYPE_CHECKING:
    from vecsearch.evaluation.sts import StsReport

# Okabe and Ito's palette, which colour-blind readers can tell apart, and three more.
_COLOURS = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#7f7f7f",
    "#b8a800",
    "#6a4fb3",
    "#8c564b",
)
_GOLDEN_ANGLE_DEGREES = 137.5
_SAMPLE_NOTE = "These are the bundled sample vectors: scores on them do not compare with published ones."
_COMPARISON_NOTE = (
    "Intervals and tests resample word pairs, since questions that share a pair are not independent. "
    "p is corrected for comparing every two models, and the intervals are not."
)


def render_page(
    analogies: Sequence[Contest[AnalogyReport]],
    pairs: Sequence[Contest[PairReport]],
    sentences: "Sequence[Contest[StsReport]]",
    notes: Sequence[str],
) -> str:
    analogies, pairs, sentences = _scored(analogies), _scored(pairs), _scored(sentences)
    models = short_names(model for one in (*analogies, *pairs, *sentences) for model in one.reports)
    sets = short_names(contest.name for contest in analogies)
    rules, parts = [], []
    if analogies:
        rules += [
            f"Analogies: {one}. Questions with an unknown word are counted apart."
            for one in protocols(analogies)
        ]
        parts += [
            "<h2>Analogies</h2>",
            _table(summary_grid(analogies, analogy_figures)),
            _verdicts(analogies),
            _tag("p", _COMPARISON_NOTE, 'class="note"') * any(one.comparison for one in analogies),
        ]
        parts += [
            _chart(number, contest, sets[contest.name], models) for number, contest in enumerate(analogies)
        ]
    if pairs:
        rules += [f"Word pairs: {one}. Pairs with an unknown word are left out." for one in protocols(pairs)]
        parts += ["<h2>Word pairs</h2>", _table(summary_grid(pairs, pair_figures)), _verdicts(pairs)]
    if sentences:
        rules.append(
            "Sentences: the cosine of their pooled word vectors, with each model's default weighting."
        )
        parts += ["<h2>Sentence similarity (STS)</h2>", _table(summary_grid(sentences, sts_figures))]
    warnings = list(notes)
    if any(report.is_sample for one in (*analogies, *pairs) for report in one.reports.values()):
        warnings.append(_SAMPLE_NOTE)

    folder = files("vecsearch.evaluation.report")
    script = (folder / "page.js").read_text("utf-8")
    data = json.dumps(
        [_wrong_answers(one, sets[one.name], models) for one in analogies], separators=(",", ":")
    )
    return Template((folder / "page.html").read_text("utf-8")).substitute(
        protocol="".join(_tag("li", line) for line in rules),
        warnings=_warnings(warnings),
        results="\n".join(parts),
        data=data.replace("<", "\\u003c"),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _scored(contests: Sequence[Contest[Any]]) -> list[Contest[Any]]:
    return [contest for contest in contests if contest.reports]


def _tag(name: str, text: str, attributes: str = "") -> str:
    return f"<{name}{' ' * bool(attributes)}{attributes}>{escape(printable(text))}</{name}>"


def _table(grid: Grid) -> str:
    def line(tag: str, cells: Sequence[str]) -> str:
        kinds = ('class="number"' * (column >= grid.text_columns) for column in range(len(cells)))
        return (
            "<tr>" + "".join(_tag(tag, cell, kind) for cell, kind in zip(cells, kinds, strict=True)) + "</tr>"
        )

    bodies = "".join(
        "<tbody>" + "".join(line("td", row) for row in group) + "</tbody>" for group in grid.groups
    )
    return f'<div class="wide"><table><thead>{line("th", grid.header)}</thead>{bodies}</table></div>'


def _warnings(lines: Sequence[str]) -> str:
    return "".join(_tag("p", line, 'class="warning"') for line in lines)


def _verdicts(contests: Sequence[Contest[Any]]) -> str:
    return "".join(
        _tag("h3", one.title) + _table(one.grid) + _warnings(one.caveats) for one in verdicts(contests)
    )


def _colour(number: int) -> str:
    """Past the palette, hues a golden angle apart, darker and lighter than it in turn."""
    if number < len(_COLOURS):
        return _COLOURS[number]
    return f"hsl({number * _GOLDEN_ANGLE_DEGREES % 360:g} 80% {(22, 80)[number % 2]}%)"


def _chart(number: int, contest: Contest[AnalogyReport], heading: str, models: dict[str, str]) -> str:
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

    reports = list(contest.reports.values())
    clusters = [
        cluster(
            _tag("a", name, f'href="#wrong" data-set="{number}" data-section="{place}"'),
            [report.sections[name] for report in reports],
        )
        for place, name in enumerate(reports[0].sections)
    ]
    totals = [
        cluster(_tag("b", name), [report.groups[name] for report in reports]) for name in reports[0].groups
    ]
    totals.append(cluster("<b>overall</b>", [*reports]))
    legend = "".join(
        f'<span><i style="background:{colour}"></i>{escape(printable(models[model]))}</span>'
        for model, colour in colours.items()
    )
    return (
        _tag("h3", f"{heading}: accuracy by section")
        + f'<p class="legend">{legend}</p><div class="chart">{"".join(clusters + totals)}</div>'
    )


def _wrong_answers(contest: Contest[AnalogyReport], name: str, names: dict[str, str]) -> dict[str, Any]:
    """As columns of numbers, since ten models get half a million BATS questions wrong. See page.js."""
    questions = next(iter(contest.reports.values())).predictions.questions
    models = []
    for model, report in contest.reports.items():
        outcome = report.predictions
        wrong = np.flatnonzero(outcome.answered & (outcome.ranks == 0))
        best = np.append(outcome.hits.rows.values, -1)[outcome.hits.rows.offsets[wrong]]
        predicted = np.where(outcome.hits.rows.lengths[wrong] > 0, best, -1).tolist()
        guesses = list(zip(predicted, questions.expected[wrong].tolist(), strict=True))
        near = {
            (word, expected)
            for word, expected in set(guesses)
            if word >= 0 and is_near_miss(outcome.found[word], questions.answer_words[expected])
        }
        models.append(
            {
                "name": names[model],
                "found": outcome.found,
                "questions": wrong.tolist(),
                "predicted": predicted,
                "near": [int(guess in near) for guess in guesses],
            }
        )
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
