"""One analogy set as bars, and as the wrong answers that the bars open. See page.js."""

from typing import Any

import numpy as np

from vecsearch.evaluation.analogies.results import AnalogyReport, Tally
from vecsearch.evaluation.analogies.word_forms import near_answer
from vecsearch.evaluation.matching import first_values
from vecsearch.evaluation.report.markup import Html, joined, note, tag
from vecsearch.evaluation.report.summaries import Contest, score_name
from vecsearch.text.printable import printable

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#7f7f7f", "#b8a800")
_GOLDEN_ANGLE_DEGREES = 137.5
_FEW_QUESTIONS = 30
"""A bar that rests on fewer is hollow."""


def _colour(number: int) -> str:
    """Past the palette, hues a golden angle apart, darker and lighter than it in turn."""
    if number < len(_COLOURS):
        return _COLOURS[number]
    return f"hsl({number * _GOLDEN_ANGLE_DEGREES % 360:g} 80% {(22, 80)[number % 2]}%)"


def _parts(report: AnalogyReport) -> list[Tally]:
    """The whole set, its groups and its sections. Links and the page's menu number them alike."""
    return [report, *(one for kind in (report.groups, report.sections) for one in kind.values())]


def chart(number: int, contest: Contest, name: str, models: dict[str, str]) -> Html:
    """A cluster for each part of the set, with a bar for each model."""
    numbers = {model: list(models).index(model) for model in contest.reports}
    keys = {model: str(n + 1) * (len(models) > 1) for model, n in numbers.items()}
    parts = {model: _parts(report) for model, report in contest.reports.items()}
    first = next(iter(contest.reports.values()))

    def cluster(place: int, tally: Tally) -> Html:
        label, bars = tally.name if place else "overall", []
        link = {"href": "#wrong", "data_set": number, "data_section": place}
        for model, n in numbers.items():
            own = parts[model][place]
            share = "" if own.accuracy is None else f"{own.accuracy:.1%}"
            counts = f"{own.correct:,} of {own.answered:,}" if own.answered else "none answered"
            fill = tag("i", style=f"width:{own.accuracy or 0:.2%}")
            cells = tag("span", keys[model]), tag("span", fill), tag("span", share), tag("span", counts)
            spoken = f"{models[model]}, {label}: {share} {counts}"
            kind = "bar few" if own.answered < _FEW_QUESTIONS else "bar"
            looks = {"class_": kind, "style": f"--colour:{_colour(n)}", "title": models[model]}
            bars.append(tag("a", *cells, **link, data_model=n, aria_label=spoken, **looks))
        size = tag("span", f"{tally.total:,} question{'s' * (tally.total != 1)}", class_="note")
        return tag("div", tag("p", tag("a", label, **link), size), *bars, class_="cluster")

    whole, *rest = [cluster(*item) for item in enumerate(_parts(first))]
    groups, sections = rest[: len(first.groups)], rest[len(first.groups) :]
    legend = (
        tag("li", tag("i", style=f"--colour:{_colour(n)}"), tag("b", keys[model]), tag("span", models[model]))
        for model, n in numbers.items()
    )
    past_the_chart = tag("a", "wrong answers", href="#wrong", data_set=number, data_section=0)
    has_few = any(0 < one.answered < _FEW_QUESTIONS for own in parts.values() for one in own)
    return joined(
        tag("h3", f"{name}: {score_name(first.protocol.k).lower()} by section"),
        note(
            "A bar shows how many are correct, of the questions that its model can answer.",
            "These may differ between models: the chart is not limited to shared questions."
            * (len(numbers) > 1),
            f"A hollow bar rests on fewer than {_FEW_QUESTIONS} questions." * has_few,
        ),
        tag("p", "Choose a bar or a section to see its ", past_the_chart, ".", class_="note on-screen"),
        tag("ul", *legend, class_="legend"),
        tag("div", whole, *groups * (len(groups) > 1), class_="chart totals"),
        tag("div", *sections * (len(sections) > 1), class_="chart"),
    )


def wrong_answers(contest: Contest, name: str, models: dict[str, str]) -> dict[str, Any]:
    """As columns of numbers, since ten models get half a million BATS questions wrong."""
    questions, listed = contest.test_set, []
    for model, report in contest.reports.items():
        outcome = report.predictions
        wrong = np.flatnonzero(outcome.answered & (outcome.ranks == 0))
        predicted = first_values(outcome.hits.rows, -1)[wrong].tolist()
        near = [
            near_answer(outcome.found[word], questions.answer_words[expected]) if word >= 0 else 0
            for word, expected in zip(predicted, questions.expected[wrong].tolist(), strict=True)
        ]
        columns = {"questions": wrong.tolist(), "predicted": predicted, "near": near}
        listed.append({"number": list(models).index(model), "found": _texts(outcome.found), **columns})
    names, groups = questions.section_names, next(iter(contest.reports.values())).groups
    members = [
        range(len(names)),
        *([n for n, one in enumerate(names) if questions.groups.get(one) == group] for group in groups),
        *([n] for n in range(len(names))),
    ]
    parts = zip(_texts(["All", *groups, *names]), members, strict=True)
    return {
        "name": printable(name),
        "words": _texts(questions.words),
        "answers": list(map(_texts, questions.answer_words)),
        "parts": [{"name": part, "sections": list(sections)} for part, sections in parts],
        "sectionNames": _texts(names),
        "sections": questions.sections.tolist(),
        "inputs": questions.inputs.ravel().tolist(),
        "expected": questions.expected.tolist(),
        "models": listed,
    }


def _texts(words: list[str]) -> list[str]:
    return list(map(printable, words))
