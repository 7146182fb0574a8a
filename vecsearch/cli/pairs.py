"""`vecsearch pairs`."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import click

from vecsearch.cli.options import Source, json_option, many_vectors_option
from vecsearch.cli.scoring import (
    finish,
    matching_options,
    print_conclusions,
    print_grid,
    print_records,
    run_contests,
)
from vecsearch.evaluation.report.contests import Contest, without_repeats
from vecsearch.evaluation.report.summaries import pair_figures, summary_grid

if TYPE_CHECKING:
    from vecsearch.evaluation.pairs import PairReport


def pair_contests(sets: Sequence[str], encoding: str, **protocol: Any) -> "list[Contest[PairReport]]":
    """With no `sets`, the built-in ones."""
    from vecsearch.evaluation.comparison import compare_pairs
    from vecsearch.evaluation.pairs import score_pairs
    from vecsearch.evaluation.readers.word_pairs import BUILT_IN, read_pairs

    read = (read_pairs(source, encoding) for source in sets or BUILT_IN)
    return without_repeats(
        Contest(one.name, one.files, partial(score_pairs, pairs=one, **protocol), compare_pairs)
        for one in read
    )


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
        print_grid(summary_grid(contests, pair_figures))
        unscored = {one.name: one.unscored for contest in contests for one in contest.reports.values()}
        remarks = (
            f"{name}: {count:,} left out for a blank score." for name, count in unscored.items() if count
        )
        print_conclusions(contests, *remarks)
    finish(failures)
