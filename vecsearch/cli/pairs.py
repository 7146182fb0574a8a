"""`vecsearch pairs`."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from vecsearch.cli.options import Source, json_option, many_vectors_option
from vecsearch.cli.output import say
from vecsearch.cli.scoring import (
    Contest,
    Grid,
    finish,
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
    from vecsearch.evaluation.pairs import PairReport


def pair_contests(sets: Sequence[str], encoding: str, **protocol: Any) -> "list[Contest[PairReport]]":
    """With no `sets`, the built-in ones."""
    from vecsearch.evaluation.comparison import compare_pairs
    from vecsearch.evaluation.pairs import BUILT_IN, read_pairs, score_pairs

    read = (read_pairs(source, encoding) for source in sets or BUILT_IN)
    return without_repeats(
        Contest(one.name, one.files, partial(score_pairs, pairs=one, **protocol), compare_pairs)
        for one in read
    )


def pair_summary(contests: "Sequence[Contest[PairReport]]") -> Grid:
    def cells(report: "PairReport") -> list[str]:
        counts = f"{report.answered:,}", f"{report.total:,}"
        return [f"{report.spearman:.4f}", f"{report.pearson:.4f}", *counts, percent(report.coverage)]

    return summary_grid(contests, ["Spearman", "Pearson", "Answered", "Total", "Coverage"], cells)


@click.command()
@click.argument("sets", nargs=-1, metavar="[SET]...")
@matching_options
@json_option
@many_vectors_option
def pairs(sets: tuple[str, ...], sources: list[Source], as_json: bool, **options: Any) -> None:
    """Correlate cosines with people's scores for word pairs.

    A SET is simlex999 (similarity), wordsim353 (relatedness), or a table of two words and a score.
    The default is both built-in sets.
    """
    contests = pair_contests(sets, **options)
    failures = run_contests(sources, contests)
    if as_json:
        print_records(contests)
    else:
        pair_summary(contests).show()
        firsts = [next(iter(contest.reports.values())) for contest in contests if contest.reports]
        for report in firsts:
            if report.unscored:
                say(f"{report.name}: {report.unscored:,} left out for a blank score.")
        for protocol in protocols(contests):
            say(f"Protocol: {protocol}.")
        print_comparisons(contests)
    finish(failures)
