"""`vecsearch analogies`."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from vecsearch.cli.options import (
    Command,
    Source,
    engine_option,
    json_option,
    many_vectors_option,
    refuse_overwrite,
)
from vecsearch.cli.output import progress_bar, say
from vecsearch.cli.scoring import (
    Contest,
    Grid,
    finish,
    inputs_of,
    matching_options,
    percent,
    print_comparisons,
    print_records,
    protocols,
    run_contests,
    summary_grid,
    without_repeats,
)

if TYPE_CHECKING:
    from vecsearch.evaluation.analogies.results import AnalogyReport, Tally
    from vecsearch.evaluation.readers.questions import AnalogySet
    from vecsearch.index.words import Index

_OPTIONS = (
    click.option(
        "--method",
        default="3cosadd",
        show_default=True,
        metavar="NAME",
        help="3cosadd, 3cosmul, pair-direction, 3cosavg, lrcos, or a baseline: only-c, reversed.",
    ),
    click.option(
        "-k",
        "--k",
        default=1,
        type=click.IntRange(1),
        metavar="N",
        help="Count an answer among the best N words.",
    ),
    click.option("--keep-inputs", is_flag=True, help="Let a, b and c be answers."),
    click.option("--seed", type=click.IntRange(0), metavar="N", help="The seed of lrcos.  [default: 0]"),
    engine_option(),
)


def protocol_options(command: Command) -> Command:
    """The keywords of `score_analogies`."""
    command = matching_options(command)
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def analogy_contests(
    sets: Sequence[str], encoding: str, engine: str, **protocol: Any
) -> "list[Contest[AnalogyReport]]":
    """Read the sets and check the options, so that a mistake shows before any model is loaded."""
    from vecsearch.evaluation.analogies.protocol import Protocol
    from vecsearch.evaluation.analogies.scoring import score_analogies
    from vecsearch.evaluation.comparison import compare_analogies
    from vecsearch.evaluation.readers.analogy_sets import read_analogies

    Protocol(**protocol).check_engine(engine)

    def score(questions: "AnalogySet", index: "Index") -> "AnalogyReport":
        with progress_bar(f"Answering {questions.name}") as progress:
            return score_analogies(index, questions, engine=engine, progress=progress, **protocol)

    read = (read_analogies(source, encoding) for source in sets)
    return without_repeats(
        Contest(one.name, one.files, partial(score, one), compare_analogies) for one in read
    )


def _header(k: int) -> list[str]:
    counts = ["Correct", "Answered", "Total"]
    return [*counts, "Accuracy", "Over all"] if k == 1 else [*counts, f"At {k}", "Over all", "At 1", "MRR"]


def _cells(tally: "Tally", k: int) -> list[str]:
    cells = [f"{count:,}" for count in (tally.correct, tally.answered, tally.total)]
    cells += [percent(tally.accuracy), percent(tally.accuracy_over_all)]
    return (
        cells
        if k == 1
        else [*cells, percent(tally.accuracy_at_1), "-" if tally.mrr is None else f"{tally.mrr:.4f}"]
    )


def analogy_summary(contests: "Sequence[Contest[AnalogyReport]]", k: int) -> Grid:
    return summary_grid(contests, _header(k), partial(_cells, k=k))


def _print_time(reports: "Sequence[AnalogyReport]") -> None:
    seconds, answered = sum(one.seconds for one in reports), sum(one.answered for one in reports)
    say(f"Time: {seconds:.3g} s, {answered / seconds:,.0f} questions a second.")


def _print_sections(model: str, report: "AnalogyReport") -> None:
    k = report.protocol.k
    parts = [part for part in (report.sections, report.groups) if len(part) > 1]
    groups = [[[name, *_cells(tally, k)] for name, tally in part.items()] for part in parts]
    say(
        f"{report.name} on {model}"
        + " (a sample: scores do not compare with published ones)" * report.is_sample
    )
    Grid(["Section", *_header(k)], [*groups, [["overall", *_cells(report, k)]]]).show()
    if report.unknown:
        examples = ", ".join(word[:30] for word in report.missing_words[:5])
        say(f"Not asked: {report.unknown:,} with an unknown word, such as {examples}.")
    if report.self_answering:
        say(f"Not asked: {report.self_answering:,} whose only answers are their own inputs.")


@click.command()
@click.argument("sets", nargs=-1, metavar="[SET]...")
@protocol_options
@click.option(
    "--sections", is_flag=True, help="Show the sections also when there are several models or sets."
)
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
    from vecsearch.cli.analogies_csv import write_predictions
    from vecsearch.runtime.files import replacing

    if predictions == "-":
        raise click.UsageError("--predictions takes a file: standard output holds the scores.")
    contests = analogy_contests(sets or ["google"], **options)
    if predictions:
        refuse_overwrite(predictions, *inputs_of(sources, contests))
    with replacing(predictions) if predictions else nullcontext() as file:
        failures = run_contests(sources, contests)
        if file and predictions:
            write_predictions(file, predictions, contests, options["k"])
    if as_json:
        print_records(contests)
    else:
        reports = [item for contest in contests for item in contest.reports.items()]
        many = len(sources) * len(contests) > 1
        for model, report in reports if sections or not many else []:
            _print_sections(model, report)
            if many:
                say()
        if many:
            analogy_summary(contests, options["k"]).show()
        for protocol in protocols(contests):
            say(f"Protocol: {protocol}.")
        _print_time([report for _, report in reports])
        print_comparisons(contests)
    finish(failures)
