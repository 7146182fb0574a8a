"""`vecsearch analogies`."""

from collections.abc import Sequence
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

import click

from vecsearch.cli.options import Source, engine_option, json_option, many_vectors_option, stacked
from vecsearch.cli.output import progress_bar, say
from vecsearch.cli.scores.scoring import Run, matching_options, print_grid
from vecsearch.evaluation.report.summaries import Contest, analogy_figures, sections_grid, summary_grid

if TYPE_CHECKING:
    from vecsearch.evaluation.analogies.results import AnalogyReport
    from vecsearch.evaluation.readers.questions import AnalogySet
    from vecsearch.index.words import Index

protocol_options = stacked(
    click.option(
        "--method",
        default="3cosadd",
        show_default=True,
        metavar="NAME",
        help="3cosadd, 3cosmul, pair-direction, 3cosavg, lrcos, or a baseline: only-c, reversed.",
    ),
    click.option("-k", "--k", default=1, type=click.IntRange(1), metavar="N", help="The best N words count."),
    click.option("--keep-inputs", is_flag=True, help="Let a, b and c be answers."),
    click.option("--seed", type=click.IntRange(0), metavar="N", help="The seed of lrcos.  [default: 0]"),
    engine_option(),
    matching_options,
)
"""The keywords of `score_analogies`."""


def analogy_contests(sets: Sequence[str], encoding: str, engine: str, **protocol: Any) -> list[Contest]:
    """Read the sets and check the options, so that a mistake shows before any model is loaded."""
    from vecsearch.evaluation.analogies.protocol import Protocol
    from vecsearch.evaluation.analogies.scoring import score_analogies
    from vecsearch.evaluation.comparison import compare_analogies
    from vecsearch.evaluation.readers.analogy_sets import read_analogies

    Protocol(**protocol).check_engine(engine)

    def score(index: "Index", questions: "AnalogySet") -> "AnalogyReport":
        with progress_bar(f"Answering {questions.name}") as progress:
            return score_analogies(index, questions, engine=engine, progress=progress, **protocol)

    return Contest.of([read_analogies(source, encoding) for source in sets], score, compare_analogies)


def _print_sections(model: str, report: "AnalogyReport") -> None:
    caution = " (a sample: scores do not compare with published ones)" * report.is_sample
    say(f"{report.name} on {model}{caution}")
    print_grid(sections_grid(report))
    if report.unknown:
        examples = ", ".join(word[:30] for word in report.missing_words[:5])
        say(f"Not asked: {report.unknown:,} with an unknown word, such as {examples}.")
    if report.self_answering:
        say(f"Not asked: {report.self_answering:,} whose only answers are their own inputs.")


@click.command()
@click.argument("sets", nargs=-1, metavar="[SET]...")
@protocol_options
@click.option("--sections", is_flag=True, help="Show the sections also for several models or sets.")
@click.option("--predictions", metavar="FILE", help="Write every question's answer: .csv, .tsv or .jsonl.")
@json_option
@many_vectors_option
def analogies(
    sets: tuple[str, ...],
    sources: list[Source],
    sections: bool,
    predictions: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Score analogy questions: a is to b as c is to what?

    A SET is google (the default), a file with four words a line, a CSV or TSV table, a BATS folder, or
    MSR's folder or .questions file.
    """
    from vecsearch.evaluation.report.predictions import write_predictions
    from vecsearch.runtime.files import replacing

    if predictions == "-":
        raise click.UsageError("--predictions takes a file: standard output holds the scores.")
    contests = analogy_contests(sets or ["google"], **options)
    run = Run(sources, contests)
    if predictions:
        run.protect_inputs(predictions)
    with replacing(predictions) if predictions else nullcontext() as file:
        run.hold()
        if file and predictions:
            write_predictions(file, predictions, contests, options["k"])
    if as_json:
        run.print_records()
    else:
        reports = [item for contest in contests for item in contest.reports.items()]
        many = len(sources) * len(contests) > 1
        for model, report in reports if sections or not many else []:
            _print_sections(model, report)
            if many:
                say()
        if many:
            print_grid(summary_grid(contests, analogy_figures))
        seconds, answered = sum(one.seconds for _, one in reports), sum(one.answered for _, one in reports)
        run.print_conclusions(f"Time: {seconds:.3g} s, {answered / seconds:,.0f} questions a second.")
    run.finish()
