"""`vecsearch sts`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from vecsearch.cli.options import Source, json_option, many_vectors_option
from vecsearch.cli.output import print_json, say
from vecsearch.cli.scores.scoring import Run, print_grid
from vecsearch.cli.sentences_options import Design, encoder_options
from vecsearch.evaluation.report.summaries import sts_figures

if TYPE_CHECKING:
    from vecsearch.evaluation.sts import StsReport
    from vecsearch.index.words import Index


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@click.option(
    "--gold", metavar="FILE", help="The scores of a file of sentences.  [default: STS.gs.* beside it]"
)
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    default=0.2,
    show_default=True,
    metavar="X",
    help="Count the pairs whose score is off by at most this.",
)
@click.option(
    "--calibrate", metavar="TRAIN", help="Map cosines to the human scale, fitted on this other set."
)
@json_option
@many_vectors_option
@encoder_options(many=True)
def sts(
    files: tuple[str, ...],
    gold: str | None,
    tolerance: float,
    calibrate: str | None,
    as_json: bool,
    sources: list[Source],
    design: Design,
) -> None:
    """Score sentence similarity against human judgements.

    Each FILE is SemEval's STS.input.* file, the STS Benchmark, SICK, or a table of a score and two sentences.
    """
    from vecsearch.evaluation.readers.sts_sets import read_sentence_pairs
    from vecsearch.evaluation.sts import score_sentence_pairs, warn_about_scale

    if gold is not None and len(files) > 1:
        raise click.UsageError("--gold goes with one FILE.")
    sets = [read_sentence_pairs(path, design.encoding, gold) for path in files]
    training = None if calibrate is None else read_sentence_pairs(calibrate, design.encoding)
    for pairs in sets:
        warn_about_scale(pairs, training)
    groups: list[list[StsReport]] = [[] for _ in sets]

    def score(model: str, index: "Index") -> None:
        for encoder in design.encoders(index):
            for pairs, group in zip(sets, groups, strict=True):
                group.append(score_sentence_pairs(encoder, pairs, tolerance, training))

    run = Run(sources)
    run.each_model(score)
    if as_json:
        print_json(report.to_dict() for group in groups for report in group)
    elif any(groups):
        print_grid([[_row(report, len(sources) > 1) for report in group] for group in groups if group])
        for remark in dict.fromkeys(line for group in groups for one in group for line in _remarks(one)):
            say(remark)
    run.finish()


def _row(report: "StsReport", with_vectors: bool) -> dict[str, str]:
    names = {"Set": report.name, "Vectors": report.vectors} if with_vectors else {"Set": report.name}
    return {**names, **sts_figures(report), f"Within {report.tolerance:g}": f"{report.within:.1%}"}


def _remarks(report: "StsReport") -> Iterator[str]:
    if report.unscored:
        yield f"{report.name}: pairs left out for a blank score: {report.unscored:,}."
    if report.empty:
        yield f"{report.name}: sentences with no word in {report.vectors}, scored as 0: {report.empty:,}."
    if fit := report.calibration:
        used = f"{fit.pairs:,} pairs of {fit.name}, leaving out {fit.shared:,} that the two share"
        yield f"{report.name}: calibrated on {used}."
